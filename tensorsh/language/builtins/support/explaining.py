"""Run something op by op, with each op followed in f64."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorsh.core.errors import TensorshError
from tensorsh.core.progress import progress
from tensorsh.diagnosis.explanation.explainer import Explainer
from tensorsh.diagnosis.explanation.steps import Explanation
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.context import Context
from tensorsh.runtime.lazy import changed


def explained(
    context: Context,
    evaluate: Callable[[], Any],
    depth: int | None = None,
    inputs: Sequence[Tensor] = (),
) -> Explanation:
    """Graph mode would fuse the steps away, and gives the same bits, so they run one by one.

    The report says if no op reads one of the `inputs`, as when Python code hands it to NumPy.
    """
    if depth is not None and depth < 0:
        raise TensorshError(f"`depth` must be 0 or more, not {depth}")
    with progress(None, "steps", "explain") as advance:
        explainer = Explainer(context, changed(context.runtime, "pynative"), advance, inputs)
        with context.using(explainer):
            return explainer.report(evaluate(), depth)

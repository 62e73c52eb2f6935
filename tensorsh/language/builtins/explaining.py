"""Run something op by op, with each op followed in f64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorsh.render.reports.explanations  # noqa: F401
from tensorsh.diagnosis.explanation.steps import Explainer, Explanation
from tensorsh.runtime.context import Context
from tensorsh.runtime.lazy import changed


def explained(context: Context, evaluate: Callable[[], Any]) -> Explanation:
    """Graph mode would fuse the steps away, and gives the same bits, so they run one by one."""
    explainer = Explainer(changed(context.runtime, "pynative"), len(context.site.calls))
    with context.using(explainer):
        return explainer.report(evaluate())

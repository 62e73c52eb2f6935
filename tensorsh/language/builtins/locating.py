"""The first node that is wrong"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tensorsh.core.arithmetic import EXACT
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Report
from tensorsh.ir.tensor import Tensor
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host
from tensorsh.runtime.values import Function, describe

_MODEL_SUFFIXES = (".onnx", ".pt2")


@host("f(x) = sum(tanh(x)); g(x) = sum(tanh(1.01 * x)); locate(g, f, f32([1, 2, 3])).first")
def locate(context: Context, got: Any, want: Any, /, *inputs: Any, **named: Any) -> Report:
    """The first node of the model or function `want` at which `got` has an error of its own that
    rounding does not explain.

    `got` is another model or function, a dump of activations, or a framework such as
    "onnxruntime". `save("bug.onnx", report)` writes that node with its inputs.
    """
    with context.switched(mode="pynative", arithmetic=EXACT), context.using(context.runtime):
        return _located(context, got, want, inputs, named)


def _located(
    context: Context, got: Any, want: Any, inputs: Sequence[Any], named: Mapping[str, Any]
) -> Report:
    from tensorsh.bridges.models.model import Model
    from tensorsh.bridges.targets import Settings, Target
    from tensorsh.diagnosis.location import activations, location, runtimes
    from tensorsh.diagnosis.location.recording import Recording
    from tensorsh.files.collection import Collection

    want = context.apply("model", want) if isinstance(want, str) else want
    if not isinstance(want, Function):
        raise TensorshError(f"`want` must be a model or a function, not {describe(want)}")
    got = _opened(context, got) if isinstance(got, str) else got
    is_results = isinstance(got, tuple | list) and all(isinstance(x, Tensor) for x in got)
    if not (is_results or isinstance(got, Function | Collection | Target | Tensor)):
        raise TensorshError(
            f"`got` cannot be {describe(got)}",
            'give a model, a function, a dump of activations, or a framework such as "onnxruntime"',
        )
    random_state = context.random_state
    recording = Recording(context, want, inputs, named)
    if isinstance(got, Target):
        return runtimes.locate_in(got, recording, Settings())
    if isinstance(got, Collection):
        return location.locate(recording, activations.of_dump(got, recording))
    if not isinstance(got, Function):
        outputs = [got] if isinstance(got, Tensor) else got
        return location.locate(recording, activations.of_outputs(outputs, recording))
    model = got if isinstance(got, Model) else None
    if model and recording.inputs and not {x.name for x in model.inputs} & {*recording.inputs}:
        inputs, named = list(recording.inputs.values()), {}  # A converter has renamed them.
    context.random_state = random_state
    theirs = activations.of_recording(Recording(context, got, inputs, named))
    return location.locate(recording, theirs, model)


def _opened(context: Context, text: str) -> Any:
    """A framework, a model or a dump. A framework's name comes before a folder of that name."""
    from tensorsh.diagnosis.location.runtimes import target_named
    from tensorsh.files.source import expanded
    from tensorsh.language.builtins.files import collection_of

    if text.lower().endswith(_MODEL_SUFFIXES):
        return context.apply("model", text)
    if not os.path.isfile(expanded(text)):
        try:
            return target_named(text)
        except TensorshError as error:
            if not os.path.isdir(expanded(text)):
                error.cause = f"`{text}` is neither a file nor a framework"
                raise
    return collection_of(context, text)

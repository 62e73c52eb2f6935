"""Run a graph on one target. Whatever goes wrong there is an answer too."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorsh.bridges.python_source import Job, python_job
from tensorsh.bridges.targets import Settings, Target, adapter_of, takes_onnx, variable_for
from tensorsh.bridges.translation import Missing
from tensorsh.bridges.workers import worker_for
from tensorsh.core import dtypes
from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.core.extras import extra
from tensorsh.ir.graph import Graph
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import open_device
from tensorsh.runtime.context import Context
from tensorsh.runtime.lazy import LazyRuntime
from tensorsh.runtime.runtime import Runtime


class Answer(NamedTuple):
    target: Target
    outputs: list[Tensor]  # On the CPU. Empty after a failure.
    failure: str | None = None
    version: str | None = None
    formulas: tuple[str, ...] = ()


def run_in_tensorsh(graph: Graph, target: Target, settings: Runtime) -> Answer:
    try:
        kind = LazyRuntime if target.mode == "graph" else Runtime
        arithmetic = Arithmetic(target.arithmetic) if target.arithmetic else settings.arithmetic
        runtime = kind(open_device(target.device), settings.threads, arithmetic)
        outputs = graph.run(runtime)
        runtime.flush()
        return Answer(target, [y.to(open_device("cpu")) for y in outputs])
    except TensorshError as error:
        return Answer(target, [], error.cause)
    except MemoryError:
        return Answer(target, [], "out of memory")


class Request:
    """A graph, made ready for a framework. Sending it touches no device, so any thread may."""

    def __init__(self, context: Context, graph: Graph, framework: str, settings: Settings) -> None:
        self.seconds = settings.seconds
        self.failure: str | None = None
        self.text = ""
        self.derived: list[str] = []
        try:
            self.python, job = _python(framework, settings), _job(context, graph, framework)
        except TensorshError as error:
            self.failure = error.cause if isinstance(error, Missing) else _with_hint(error)
            return
        self.text, self.derived = job.text, job.derived
        inputs = {f"x{at}": x for at, x in enumerate(job.inputs)}
        self._content = _content(job.program, inputs, job.dtypes)

    def send(self, target: Target) -> Answer:
        if self.failure:
            return Answer(target, [], self.failure)
        answer = _ask(self.python, target, self._content, self.seconds)
        return answer if answer.failure else answer._replace(formulas=tuple(self.derived))


def run_onnx_file(
    path: str, inputs: Mapping[str, Tensor], target: Target, settings: Settings
) -> Answer:
    try:
        python = _python(target.framework, settings)
    except Missing as error:
        return Answer(target, [], error.cause)
    content = _content(path, inputs, {x.dtype for x in inputs.values()})
    return _ask(python, target, content, settings.seconds)


def _python(framework: str, settings: Settings) -> str:
    if python := settings.python(framework):
        return python
    raise Missing(f"not installed here; name its Python in {variable_for(framework)}")


def _content(program: Any, inputs: Mapping[str, Tensor], used: Iterable[DType]) -> dict[str, Any]:
    arrays = [(x.dtype.long_name, x.shape, x.stored().tobytes(), key) for key, x in inputs.items()]
    return {"program": program, "inputs": arrays, "dtypes": sorted(x.long_name for x in used)}


def _ask(python: str, target: Target, request: Mapping[str, Any], seconds: float) -> Answer:
    worker = None
    try:
        worker = worker_for(python, target.framework, target.device)
        kind, content = worker.ask({**request, "mode": target.mode}, seconds)
        if kind != "done":
            raise Missing(f"no dtype {dtypes.named(content)}" if kind == "no dtype" else content)
        return Answer(target, [_tensor(*array[:3]) for array in content], None, worker.version)
    except TensorshError as error:
        return Answer(target, [], error.cause, worker.version if worker else None)


def _job(context: Context, graph: Graph, framework: str) -> Job:
    if not takes_onnx(framework):
        return python_job(context, graph, framework, adapter_of(framework))
    extra("onnx", "onnx", "building its model")
    from tensorsh.bridges.onnx_model.model import build, text_of
    from tensorsh.bridges.onnx_model.writer import Writer

    writer = Writer(context, literal=True)
    model = build("function", writer, graph, [f"y{k}" for k in range(len(graph.outputs))])
    inputs = list(writer.inputs.values())
    used = {x.dtype for x in inputs} | {x.dtype for x in graph.outputs}
    return Job(model.SerializeToString(), inputs, used, text_of(model), list(writer.derived))


def _tensor(name: str, shape: tuple[int, ...], data: bytes) -> Tensor:
    dtype = dtypes.named(name)
    stored = np.frombuffer(data, np.uint8 if dtype is dtypes.bool_ else dtype.storage)
    stored = stored.astype(dtype.storage, copy=False).reshape(shape)
    return Tensor.of(stored, dtype, open_device("cpu"))


def _with_hint(error: TensorshError) -> str:
    return f"{error.cause}; {error.hint}" if error.hint else error.cause

"""A PyTorch module or function as a model, through `torch.export`."""

from __future__ import annotations

import contextlib
import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from traceback import StackSummary
from typing import Any
from unittest.mock import patch

import torch
from torch._decomp import decomposition_table
from torch._export.serde import serialize
from torch.export import ExportedProgram
from torch.fx.experimental.proxy_tensor import PythonKeyTracer

from tensorsh.bridges.models.model import Model
from tensorsh.bridges.torch_import.building import Unsupported, build, rewritten
from tensorsh.bridges.torch_import.program import Program
from tensorsh.bridges.torch_import.table import converter_of
from tensorsh.core.dtypes import DType
from tensorsh.core.errors import TensorshError
from tensorsh.files.entry import Entry
from tensorsh.ir.arguments import like
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels import open_device
from tensorsh.kernels.narrow import HostArray
from tensorsh.runtime.libraries import tensor_of

_LIBRARIES = (torch.__path__[0] + os.sep, contextlib.__file__)
_HINT = "PyTorch cannot decompose these into ops that tensorsh has"


def exported_model(source: Any, examples: Sequence[Any], named: Mapping[str, Any]) -> Model:
    """The model of a module, a function or an exported program."""
    name = getattr(source, "__name__", type(source).__name__)
    if not isinstance(source, ExportedProgram):
        source = _exported(name, source, examples, named)
    elif examples or named:
        raise TensorshError("an exported program takes no example inputs")
    program = _program(source)
    body = rewritten(program)
    if program.refusals and not any("in training" in x for x in program.refusals):
        source = _decomposed(source)
        program = _program(source)
        body = rewritten(program)
    if program.refusals:
        raise Unsupported(f"`{name}`", program.refusals, _HINT)
    return build(name, program, body, _weights(source, program))


class _Function(torch.nn.Module):  # type: ignore[misc]
    """`torch.export` takes only modules, and names the inputs by the parameters of `forward`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        if isinstance(owner := getattr(function, "__self__", None), torch.nn.Module):
            self.module = owner
        self.forward = function


def _exported(
    name: str, source: Any, examples: Sequence[Any], named: Mapping[str, Any]
) -> ExportedProgram:
    module = source if isinstance(source, torch.nn.Module) else _Function(source)
    device = next((x.device for x in module.parameters()), None)
    positional, keywords = _theirs((tuple(examples), named), device)
    try:
        with patch.object(PythonKeyTracer, "_filter_traceback_frames", _users_frames):
            return torch.export.export(module, positional, keywords, strict=False)
    except Exception as error:  # It runs the user's code, which may raise anything.
        cause = f"{type(error).__name__}: {error}".strip().splitlines()[0][:400]
        hint = "pass `use_cache=False`" if "Cache" in cause else None
        if not hint and len(examples) == 1 and type(examples[0]) is tuple:
            hint = "give the example inputs one by one, as in `model(module, x, y)`"
        raise TensorshError(f"`torch.export` cannot trace `{name}`: {cause}", hint) from error


def _users_frames(_: Any, stack: StackSummary) -> StackSummary:
    """PyTorch records only the lines of methods named `forward`, and so none of a helper's."""
    inside = takewhile(lambda frame: frame.filename != __file__, reversed(stack))
    frames = [x for x in inside if x.name == "forward" or not x.filename.startswith(_LIBRARIES)]
    return StackSummary.from_list(frames[::-1])


def _theirs(value: Any, device: torch.device | None) -> Any:
    if isinstance(value, Tensor):
        words = torch.tensor(value.stored(), device=device)
        return words.view(_theirs(value.dtype, device))
    if isinstance(value, DType):
        if not hasattr(torch, value.long_name):
            raise TensorshError(f"PyTorch has no {value}", "cast it first")
        return getattr(torch, value.long_name)
    if isinstance(value, Mapping):
        return {key: _theirs(item, device) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return like(value, [_theirs(item, device) for item in value])
    return value


def _program(exported: ExportedProgram) -> Program:
    """It goes through the JSON of `torch.export.save`, so one importer serves files too."""
    try:
        serializer = serialize.GraphModuleSerializer(exported.graph_signature, [])
        module = serialize._dataclass_to_dict(serializer.serialize(exported.graph_module))
    except serialize.SerializeError as error:
        raise TensorshError(f"PyTorch cannot write out this program: {error!s:.200}") from error
    out_spec = json.dumps([1, _tree(exported.call_spec.out_spec)])
    module["module_call_graph"] = [{"signature": {"out_spec": out_spec}}]
    ranges = serialize.serialize_range_constraints(exported.range_constraints)
    return Program(
        {
            "graph_module": module,
            "range_constraints": serialize._dataclass_to_dict(ranges),
            "torch_version": torch.__version__,
        }
    )


def _tree(spec: Any) -> dict[str, Any]:
    """PyTorch's own writer refuses classes that were not registered with it."""
    keys = getattr(spec.context, "_fields", spec.context)
    return {
        "type": None if spec.is_leaf() else "node",
        "context": [*map(str, keys)] if isinstance(keys, list | tuple) else None,
        "children_spec": [*map(_tree, spec.children())],
    }


def _decomposed(exported: ExportedProgram) -> ExportedProgram:
    """Decompose only the ops that have no converter."""

    def is_ours(op: Any) -> bool:
        name = op.overloadpacket.__name__
        return op.namespace == "aten" and converter_of(name, op._overloadname) is not None

    core = torch.export.default_decompositions().materialize()
    every = {op: f for op, f in decomposition_table.items() if hasattr(op, "overloadpacket")}
    table = {op: f for op, f in (every | core).items() if not is_ours(op)}
    try:
        with warnings.catch_warnings(action="ignore"):
            return exported.run_decompositions(table)
    except Exception:  # The unsupported ops are then reported as they are.
        return exported


class _Snapshot(Entry):
    def __init__(self, name: str, tensor: Tensor) -> None:
        super().__init__(name, tensor.dtype, tensor.shape)
        self._tensor = tensor

    def read(self) -> HostArray:
        return self._tensor.stored()


def _weights(exported: ExportedProgram, program: Program) -> dict[str, Entry]:
    """Copies, because training changes the module's weights. Tied weights share one."""
    tensors: dict[str, Any] = {**exported.state_dict, **exported.constants}
    copies: dict[Any, Tensor] = {}
    entries: dict[str, Entry] = {}
    for name in program.weights.values():
        x = tensors[name]
        key = x.device, x.data_ptr(), x.dtype, x.shape, x.stride()
        if key not in copies:
            copies[key] = tensor_of(x, open_device("cpu"))
        entries[name] = _Snapshot(name, copies[key])
    return entries

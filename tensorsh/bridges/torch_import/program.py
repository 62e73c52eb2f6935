"""The JSON form of an exported program, as records. Nothing in it is evaluated."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from tensorsh.core import dtypes
from tensorsh.core.dtypes import DType
from tensorsh.core.source import Source, Span
from tensorsh.files.formats.pytorch.exported import DTYPES
from tensorsh.ir.arguments import leaves

Json = Any

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n(?!\s*File ")\s*(.*)')
_GENERATED = re.compile(r"(^|[/\\])torch[/\\](nn[/\\]|fx[/\\]|_)|^<eval_with_key>")
_NAMES_F32 = re.compile(r"\bfloat32\b|\btorch\.float\b")
_LAST_LINE = 100_000
_STRIDED = 7
# These choose where and how a tensor is stored, and leave its values alone.
_PLACEMENT = frozenset("device layout pin_memory memory_format non_blocking".split())
_WEIGHT_NAMES = {
    "parameter": "parameter_name",
    "buffer": "buffer_name",
    "tensor_constant": "tensor_constant_name",
}


class Ref(NamedTuple):
    """A value of the program. Its name begins with "%", so that no weight or input has it."""

    name: str


class Meta(NamedTuple):
    """What PyTorch recorded of a tensor. Where a size is dynamic, it is the example's."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...] = ()
    offset: int = 0
    formulas: tuple[str | None, ...] = ()  # The dynamic sizes, as SymPy writes them.


class OpCall(NamedTuple):
    op: str  # "add" for ATen's `add.Tensor`. An op of another namespace keeps that.
    overload: str
    arguments: dict[str, Any]  # By their names in the op's schema, and in its order.
    outputs: tuple[str, ...]
    name: str  # Its module's path, or its own name in the top module.
    module: str
    span: Span | None
    names_f32: bool = False  # Whether its source is `.float()`, or has `float32` in its line.

    @property
    def operand(self) -> Any:
        return next(iter(self.arguments.values()), None)

    def on(self, operand: str) -> OpCall:
        """The same call with another first argument."""
        return self._replace(arguments=self.arguments | {next(iter(self.arguments)): Ref(operand)})


class Body(NamedTuple):
    inputs: list[str]
    calls: list[OpCall]
    outputs: list[Any]


class Program:
    """`refusals` lists its unsupported features, so that one error can name them all."""

    def __init__(self, fields: Json) -> None:
        module = fields["graph_module"]
        self.version = str(fields.get("torch_version", ""))
        self.metas: dict[str, Meta] = {}
        self.refusals: list[str] = []
        self.ranges = {
            symbol: (bounds["min_val"], bounds["max_val"])
            for symbol, bounds in fields["range_constraints"].items()
        }
        self._scopes = 0
        self.body = self._body(module["graph"], "%")
        self.inputs: list[str] = []
        self.weights: dict[str, str] = {}  # The name that each value has among the weights.
        signature = module["signature"]
        for value, spec in zip(self.body.inputs, signature["input_specs"], strict=True):
            ((kind, detail),) = spec.items()
            if kind in _WEIGHT_NAMES:
                self.weights[value] = str(detail[_WEIGHT_NAMES[kind]])
            elif kind == "user_input" and value:
                self.inputs.append(value)
            elif kind not in ("user_input", "constant_input"):
                self.refusals.append(f"an input that is a {kind}")
        # The other outputs are new values for buffers, and a model keeps no state.
        specs = zip(self.body.outputs, signature["output_specs"], strict=True)
        results = [x for x, spec in specs if {"user_output", "loss_output"} & spec.keys()]
        names = _output_names(module["module_call_graph"], len(results))
        self.outputs = [(name, x) for name, x in zip(names, results, strict=True) if x is not None]

    def _body(self, graph: Json, scope: str) -> Body:
        for name, meta in graph["tensor_values"].items():
            self.metas[scope + name] = self._meta(meta)
        inputs = [self._argument(x, scope) for x in graph["inputs"]]
        body = Body(
            [x.name if type(x) is Ref else "" for x in inputs],
            [self._call(node, scope) for node in graph["nodes"]],
            [self._argument(x, scope) for x in graph["outputs"]],
        )
        _check_order(body)
        return body

    def _call(self, node: Json, scope: str) -> OpCall:
        target = node["target"].removeprefix("torch.ops.")
        op, _, overload = target.rpartition(".") if target.count(".") > 1 else (target, "", "")
        arguments = {
            x["name"] or str(at): self._argument(x["arg"], scope)
            for at, x in enumerate(node["inputs"])
            if x["name"] not in _PLACEMENT
        }
        results = [self._argument(x, scope) for x in node["outputs"]]
        results = [y for x in results for y in (x if type(x) is list else [x])]
        outputs = tuple(x.name if type(x) is Ref else "" for x in results)
        metadata = node["metadata"]
        innermost = metadata.get("nn_module_stack", ",,").rpartition(";")[2]
        module = innermost.split(",")[1] if "," in innermost else ""
        own = node.get("name") or (outputs[0].rpartition("%")[2] if outputs else op)
        span = _span(metadata.get("stack_trace", ""))
        is_float = metadata.get("torch_fn", "").endswith(".float")
        names_f32 = is_float or bool(span and _NAMES_F32.search(span.text))
        op = op.removeprefix("aten.")
        return OpCall(op, overload, arguments, outputs, module or str(own), module, span, names_f32)

    def _argument(self, argument: Json, scope: str) -> Any:
        ((kind, value),) = argument.items()
        match kind.removeprefix("as_"):
            case "none":
                return None
            case "tensor":
                return Ref(scope + value["name"])
            case "name":
                return Ref(scope + value)
            case "tensors":
                return [Ref(scope + x["name"]) for x in value]
            case "sym_int" | "sym_bool" | "sym_float" | "optional_tensor":
                return self._argument(value, scope)
            case "sym_ints" | "sym_bools" | "sym_floats" | "optional_tensors":
                return [self._argument(x, scope) for x in value]
            case "float":  # JSON has no inf or NaN, so those are strings.
                return float(value)
            case "floats":
                return [*map(float, value)]
            case "int" | "ints" | "bool" | "bools" | "string" | "strings":
                return value
            case "scalar_type":
                return self._dtype(value)
            case "graph":
                self._scopes += 1
                return self._body(value["graph"], f"%{self._scopes}%")
        self.refusals.append(f"an argument that is a {kind.removeprefix('as_')}")
        return None

    def _meta(self, meta: Json) -> Meta:
        if meta["layout"] != _STRIDED:
            self.refusals.append("sparse tensors")
        return Meta(
            self._dtype(meta["dtype"]),
            tuple(map(_example, meta["sizes"])),
            tuple(map(_example, meta["strides"])),
            _example(meta["storage_offset"]),
            tuple(str(x["as_expr"]["expr_str"]) if "as_expr" in x else None for x in meta["sizes"]),
        )

    def _dtype(self, code: int) -> DType:
        name = DTYPES.get(code, f"PyTorch type {code}")
        if name not in dtypes.BY_NAME or name.startswith("complex"):
            self.refusals.append(f"tensors of {name}")
        return dtypes.BY_NAME.get(name, dtypes.f32)


def reads(arguments: Iterable[Any]) -> list[str]:
    return [x.name for x in leaves(list(arguments), Ref)]


def _check_order(body: Body) -> None:
    """Each value must be given once, before it is read."""
    known = set(body.inputs)
    steps = [(call.arguments.values(), call.outputs) for call in body.calls]
    for arguments, outputs in [*steps, (body.outputs, ())]:
        if not known.issuperset(reads(arguments)) or any(x and x in known for x in outputs):
            raise ValueError("a value is out of order")
        known.update(outputs)


def _example(size: Json) -> int:
    """A data-dependent size has no example. Any size above 1 gives the same layout."""
    known = size["as_expr"]["hint"] if "as_expr" in size else size
    return int(known["as_int"]) if known else 2


@lru_cache(maxsize=1024)
def _span(stack_trace: str) -> Span | None:
    """The innermost line outside PyTorch. The trace holds its text, so no file is opened."""
    frames = _FRAME.findall(stack_trace)
    frames = [x for x in frames if not _GENERATED.search(x[0])] or frames
    if not frames or not frames[-1][2]:
        return None
    file, line, text = frames[-1]
    file = re.sub(r".*[/\\](site|dist)-packages[/\\]", "", file)
    return _line(file, min(int(line), _LAST_LINE), text)


@lru_cache(maxsize=1024)
def _line(file: str, number: int, text: str) -> Span:
    source = Source("\n" * (number - 1) + text, file)
    return Span(source, max(number - 1, 0), len(source.text))


def _output_names(modules: Json, count: int) -> list[str]:
    """From the keys of the dicts that the module returns, or else by position."""
    signature = modules[0]["signature"] if modules else None
    names = list(_paths(json.loads(signature["out_spec"])[1], ())) if signature else []
    if len(names) != count:
        names = [*map(str, range(count))]
    if count == 1 and names[0] in ("", "0"):
        return ["output"]
    return [f"output_{name}" if name[:1].isdigit() else name for name in names]


def _paths(tree: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[str]:
    if tree["type"] is None:
        yield "_".join(path)
    children, keys = tree["children_spec"], tree["context"]
    keys = json.loads(keys) if isinstance(keys, str) and keys.startswith("[") else keys
    is_named = isinstance(keys, list) and len(keys) == len(children)
    for at, child in enumerate(children):
        key = keys[at] if is_named and isinstance(keys[at], str) else str(at)
        yield from _paths(child, (*path, key))

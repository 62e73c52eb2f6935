"""ONNX's graphs and functions as nodes of a model."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from tensorsh.bridges.models.execution import Execution, Operation
from tensorsh.bridges.onnx_import.control import Body, Bound
from tensorsh.bridges.onnx_import.converter import Converter, NodeInfo, type_name
from tensorsh.bridges.onnx_import.folding import folded, is_small
from tensorsh.bridges.onnx_import.table import converters
from tensorsh.core import limits
from tensorsh.core.errors import TensorshError
from tensorsh.files.entry import Entry, Unsupported
from tensorsh.files.formats.onnx import TYPES, WIDENED, Reader
from tensorsh.files.formats.protobuf import Span
from tensorsh.files.source import Source
from tensorsh.ir.tensor import Tensor

_MOST_NODES = 1_000_000  # Functions that call each other can be far larger than their file.
_PLAIN = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}


def opsets_of(message: Any) -> dict[str, int]:
    return {_domain(x.domain): x.version for x in message.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class _Message(Source):
    """A tensor inside a node. Its external data, if any, lies beside the model."""

    def __init__(self, model: Source, data: bytes) -> None:
        self.path, self.referred, self._descriptor = model.path, model.referred, None
        self.data, self.size = data, len(data)

    def read_into(self, buffer: Any, offset: int) -> None:
        view = memoryview(buffer)
        view[:] = self.data[offset : offset + len(view)]


class Importer:
    """What the graphs of one file share. Each value has a name that is unique among them all."""

    def __init__(self, reader: Reader, functions: Iterable[Any] = ()) -> None:
        self.reader = reader
        self.functions = {(x.domain, x.name, x.overload): x for x in functions}
        self.weights: dict[str, Entry] = {}
        self.constants: dict[str, Any] = {}  # Small arrays, which are built into their readers.
        self.types: dict[str, str] = {}  # The stated types of the integers of under 8 bits.
        self.refusals = Counter[str]()
        self.uses = Counter[str]()
        self.count = 0

    def entry(self, tensor: Any) -> Entry:
        message = _Message(self.reader.source, tensor.SerializeToString())
        reader = Reader(message)
        reader.others = self.reader.others
        return reader.tensor(Span(0, message.size), "")


class Scope:
    """A graph, or one call of a function. `names` maps its own names to the model's."""

    def __init__(
        self,
        importer: Importer,
        opsets: Mapping[str, int],
        names: ChainMap[str, str] | None = None,
        prefix: str = "",
        given: Mapping[str, Any] | None = None,
        depth: int = 0,
    ) -> None:
        importer.reader.source.check_limit(depth, limits.NESTING, "levels of nesting")
        self.importer, self.opsets, self.prefix, self.depth = importer, opsets, prefix, depth
        self.names = ChainMap[str, str]() if names is None else names
        self.given = given or {}  # In a function: the attributes of its call.

    def define(self, name: str) -> str:
        if not name:
            return ""
        unique = base = self.prefix + name
        while self.importer.uses[unique]:
            self.importer.uses[base] += 1
            unique = f"{base}#{self.importer.uses[base]}"
        self.importer.uses[unique] += 1
        self.names[name] = unique
        return unique

    def add_constant(self, name: str, entry: Entry, is_weight: bool = False) -> None:
        importer, unique = self.importer, self.define(name)
        if isinstance(entry, Unsupported):
            importer.refusals[f"tensors of {entry.stored_as}"] += 1
        elif is_small(entry.dtype, entry.size):
            importer.constants[unique] = entry.read()
        if is_weight or unique not in importer.constants:
            importer.weights[unique] = entry.named(unique)
        if entry.stored_as in WIDENED:
            importer.types[unique] = entry.stored_as

    def body(self, graph: Any, inputs: Sequence[Any]) -> Body:
        for tensor in graph.initializer:
            self.add_constant(tensor.name, self.importer.entry(tensor), is_weight=True)
        for tensor in graph.sparse_initializer:
            self.add_constant(tensor.values.name, Unsupported("", "sparse values", ()))
        parameters = tuple(self.define(x.name) for x in inputs)
        for name, x in zip(parameters, inputs, strict=True):
            if (stated := type_name(x.type.tensor_type.elem_type)) in WIDENED:
                self.importer.types[name] = stated
        nodes = self.nodes(graph.node)
        outputs = tuple(self._known(x.name) for x in graph.output)
        nodes += self._constants(outputs)
        made = {*parameters, *(name for node in nodes for name in node.outputs), ""}
        read = [*(name for node in nodes for name in node.inputs), *outputs]
        outer = [x for x in dict.fromkeys(read) if x not in made]
        types = tuple(x.type.tensor_type for x in graph.output)
        return Body(tuple(nodes), parameters, outputs, tuple(outer), types)

    def nodes(self, messages: Sequence[Any]) -> list[Operation]:
        return [x for at in _in_order(messages) for x in self._node(messages[at], at)]

    def call(
        self, function: Any, name: str, inputs: Sequence[str], attributes: Mapping[str, Any]
    ) -> tuple[list[Operation], list[str]]:
        """The nodes of one call of a function, and the names of its results."""
        names = ChainMap(dict.fromkeys(function.input, ""))
        names.update(zip(function.input, inputs, strict=False))
        given = {**{x.name: x for x in function.attribute_proto}, **attributes}
        opsets = {**self.opsets, **opsets_of(function)}
        scope = Scope(self.importer, opsets, names, f"{name}/", given, self.depth + 1)
        nodes = scope.nodes(function.node)
        results = [names.get(x, "") for x in function.output]
        return nodes + scope._constants(results), results

    def _constants(self, names: Iterable[str]) -> list[Operation]:
        """Nodes for the results that are small constants, since no reader has those built in."""
        values = self.importer.constants
        return [
            Operation(x, "Constant", (), (x,), lambda _, value=values[x]: value)
            for x in names
            if x in values
        ]

    def _known(self, name: str) -> str:
        if name and name not in self.names:
            raise self.importer.reader.source.damaged(f"nothing in its graph makes `{name}`")
        return name and self.names[name]

    def _node(self, node: Any, position: int) -> list[Operation]:
        importer, domain = self.importer, _domain(node.domain)
        importer.count += 1
        importer.reader.source.check_limit(importer.count, _MOST_NODES, "nodes")
        op = f"{domain}.{node.op_type}" if domain else node.op_type
        name = self.prefix + (node.name or f"{node.op_type}_{position}").removeprefix(
            "/" * bool(self.prefix)
        )
        inputs = [self._known(x) for x in node.input]
        while inputs and not inputs[-1]:
            inputs.pop()
        messages = {
            x.name: self.given[x.ref_attr_name] if x.ref_attr_name else x
            for x in node.attribute
            if not x.ref_attr_name or x.ref_attr_name in self.given
        }
        if function := importer.functions.get((node.domain, node.op_type, node.overload)):
            nodes, results = self.call(function, name, inputs, messages)
            outputs = tuple(map(self.define, node.output))
            return [*nodes, Operation(name, op, tuple(results), outputs, lambda _, *x: x)]
        if op == "Constant" and len(messages) == len(node.output) == 1:
            self._constant(node.output[0], *messages.popitem())
            return []
        attributes = {key: self._attribute(x) for key, x in messages.items()}
        outputs = tuple(map(self.define, node.output))
        step = _Step(self, op, node, name, inputs, outputs, messages, attributes)
        if refusal := step.refusal():
            importer.refusals[refusal] += 1
        self._follow_types(op, inputs, outputs, attributes)
        read = ("" if x in importer.constants else x for x in inputs)
        outer = (x for body in step.bodies.values() for x in body.outer)
        inner = tuple(x for body in step.bodies.values() for x in body.nodes)
        pinned = bool(step.converter and step.converter.pinned)
        return [Operation(name, op, (*read, *outer), outputs, step, None, pinned, inner)]

    def _constant(self, name: str, key: str, attribute: Any) -> None:
        if key in _PLAIN:
            array = np.array(helper.get_attribute_value(attribute), _PLAIN[key])
            entry = self.importer.entry(onnx.numpy_helper.from_array(array))
        elif key == "value":
            entry = self.importer.entry(attribute.t)
        else:
            entry = Unsupported(name, "sparse values" if "sparse" in key else "string", ())
        self.add_constant(name, entry)

    def _attribute(self, attribute: Any) -> Any:
        if attribute.type == AttributeProto.GRAPH:
            names, depth = self.names.new_child(), self.depth + 1
            scope = Scope(self.importer, self.opsets, names, self.prefix, self.given, depth)
            return scope.body(attribute.g, attribute.g.input)
        if attribute.type == AttributeProto.TENSOR:
            entry = self.importer.entry(attribute.t)
            return entry.read() if is_small(entry.dtype, entry.size) else entry
        if attribute.type == AttributeProto.STRINGS:
            return [x.decode(errors="replace") for x in attribute.strings]
        value = helper.get_attribute_value(attribute) if attribute.type else None
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _follow_types(
        self, op: str, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, Any]
    ) -> None:
        code = attributes.get("to" if op == "Cast" else "output_dtype")
        model = {"CastLike": 1, "QuantizeLinear": 2, "Identity": 0, "Reshape": 0, "Transpose": 0}
        source = inputs[model[op] :][:1] if op in model else ()
        stated = type_name(code) if code else self.importer.types.get("".join(source))
        if stated in WIDENED and outputs:
            self.importer.types[outputs[0]] = stated


class _Step:
    """What one node computes: on the host, by its converter, or else by ONNX's expansion of it."""

    def __init__(
        self,
        scope: Scope,
        op: str,
        node: Any,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        messages: Mapping[str, Any],
        attributes: Mapping[str, Any],
    ) -> None:
        self.scope, self.op, self.name, self.inputs = scope, op, name, inputs
        self.domain, self.op_type = _domain(node.domain), node.op_type
        self.messages, self.attributes = messages, attributes
        self.opset = scope.opsets.get(self.domain, 1)
        self.converter: Converter | None = converters().get(op)
        self.bodies = {key: x for key, x in attributes.items() if isinstance(x, Body)}
        self.constants = [scope.importer.constants.get(x) for x in inputs]
        self.types = tuple(map(scope.importer.types.get, inputs))
        self.wanted = tuple(map(bool, outputs))
        self._expansions: dict[Any, tuple[list[Operation], list[str], list[str]]] = {}

    def refusal(self) -> str | None:
        reason = self.converter.refusal(self.inputs, self.attributes) if self.converter else ""
        if reason is None:
            return None
        self.converter, schema = None, _expandable(self.domain, self.op_type, self.opset)
        if schema and self.messages.keys() <= schema.attributes.keys():
            return None
        return f"{self.op} {reason}".strip()

    def __call__(self, execution: Execution, *values: Any) -> Any:
        inputs = [x if c is None else c for x, c in zip(values, self.constants, strict=False)]
        if (result := folded(self.op, inputs, self.attributes)) is not None:
            return result
        attributes, outer = dict(self.attributes), iter(values[len(inputs) :])
        for key, body in self.bodies.items():
            attributes[key] = Bound(execution, body, {name: next(outer) for name in body.outer})
        call = NodeInfo(execution, self.opset, self.wanted, self.types)
        try:
            result = self.converter(call, inputs, attributes) if self.converter else NotImplemented
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise TensorshError(f"its inputs or attributes are not valid: {error}") from error
        if result is NotImplemented:
            return self._expanded(execution, list(map(execution.as_read, inputs)))
        if any(self.wanted[len(result) if isinstance(result, tuple) else 1 :]):
            raise TensorshError(f"tensorsh cannot give all {len(self.wanted)} of its outputs")
        return result

    def _expanded(self, execution: Execution, inputs: Sequence[Any]) -> tuple[Any, ...]:
        key = tuple(_type_of(x).SerializeToString() for x in inputs)
        if key not in self._expansions:
            self._expansions[key] = self._expansion(key)
        nodes, parameters, results = self._expansions[key]
        values = dict(zip(parameters, inputs, strict=True))
        return tuple(execution.run(nodes, values, results, expands=True))

    def _expansion(self, types: Sequence[bytes]) -> tuple[list[Operation], list[str], list[str]]:
        """Some bodies depend on the types of the inputs, which are known only now."""
        schema = _expandable(self.domain, self.op_type, self.opset)
        if schema is None:
            raise TensorshError("tensorsh cannot run it with these inputs and attributes")
        defaults = {key: x.default_value for key, x in schema.attributes.items()}
        messages = {key: x for key, x in defaults.items() if x.type} | dict(self.messages)
        outputs = [f"output{k}" * wanted for k, wanted in enumerate(self.wanted)]
        node = helper.make_node(self.op_type, self.inputs, outputs, domain=self.domain)
        for key, message in messages.items():
            node.attribute.append(message)
            node.attribute[-1].name = key
        function = _function(schema, self.opset, node, types)
        importer = Importer(self.scope.importer.reader)
        importer.functions = self.scope.importer.functions
        scope = Scope(importer, self.scope.opsets, depth=self.scope.depth)
        parameters = [x and scope.define(f"{self.name}/{k}") for k, x in enumerate(self.inputs)]
        importer.types = {x: name for x, name in zip(parameters, self.types, strict=True) if name}
        nodes, results = scope.call(function, self.name, parameters, messages)
        if importer.refusals:
            raise TensorshError(f"its expansion needs {', '.join(importer.refusals)}")
        weights = [
            Operation(x, "Constant", (), (x,), lambda run, e=entry: e.take(run.context.runtime))
            for x, entry in importer.weights.items()
        ]
        return weights + nodes, parameters, results


@cache
def _expandable(domain: str, op_type: str, opset: int) -> Any:
    """The op's schema, if ONNX defines the op by others."""
    try:
        schema: Any = onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None
    return schema if schema.has_function or schema.has_context_dependent_function else None


def _function(schema: Any, opset: int, node: Any, types: Sequence[bytes]) -> Any:
    versions = schema.all_function_opset_versions
    version = max((x for x in versions if x <= opset), default=min(versions))
    try:
        if version in schema.function_opset_versions:
            data = schema.get_function_with_opset_version(version)
        else:
            text = node.SerializeToString()
            data = schema.get_context_dependent_function_with_opset_version(version, text, types)
    except Exception as error:  # Its C++ has several kinds.
        raise TensorshError(f"onnx cannot expand it: {error}") from None
    if not data:
        raise TensorshError("onnx cannot expand it with these inputs and attributes")
    return onnx.FunctionProto.FromString(data)


def _type_of(value: Any) -> Any:
    if not isinstance(value, Tensor | np.ndarray):
        return onnx.TypeProto()
    if isinstance(value, Tensor):
        code = TYPES.index(value.dtype.name) if value.dtype.name in TYPES else 0
    else:
        code = helper.np_dtype_to_tensor_dtype(
            np.dtype("i8" if value.dtype == "O" else value.dtype)
        )
    return helper.make_tensor_type_proto(code, [x if type(x) is int else None for x in value.shape])


def _in_order(nodes: Sequence[Any]) -> Iterator[int]:
    """Each after those that it reads. ONNX asks for that order, but some tools do not keep it."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    seen = set[int]()
    stack = [(at, False) for at in reversed(range(len(nodes)))]
    while stack:
        at, is_ready = stack.pop()
        if is_ready:
            yield at
        elif at not in seen:
            seen.add(at)
            stack += [(at, True), *((makers[x], False) for x in _reads(nodes[at]) if x in makers)]


def _reads(node: Any) -> Iterator[str]:
    yield from node.input
    for graph in (x.g for x in node.attribute if x.type == AttributeProto.GRAPH):
        own = {x.name for x in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [
            *(x.name for x in graph.output),
            *(x for inner in graph.node for x in _reads(inner)),
        ]
        yield from (x for x in read if x not in own)

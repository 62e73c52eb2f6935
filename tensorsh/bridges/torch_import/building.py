"""A program's calls as the nodes of a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tensorsh.bridges.models.execution import Execution, Operation
from tensorsh.bridges.models.model import Model, Port
from tensorsh.bridges.torch_import.converter import Converter, unchanged
from tensorsh.bridges.torch_import.functional import functional
from tensorsh.bridges.torch_import.program import Body, Meta, OpCall, Program, Ref, reads
from tensorsh.bridges.torch_import.promotion import Upcasts, operand_casts
from tensorsh.bridges.torch_import.sizes import SizeCheck, parsed
from tensorsh.bridges.torch_import.table import converter_of
from tensorsh.core.dtypes import f32
from tensorsh.core.errors import TensorshError
from tensorsh.files.entry import Entry
from tensorsh.ir.ambient import ops
from tensorsh.ir.arguments import replaced
from tensorsh.ir.tensor import Tensor


class Unsupported(TensorshError):
    def __init__(self, name: str, refusals: Sequence[str], hint: str) -> None:
        counts = Counter(refusals).items()
        listed = ", ".join(what + f" x{n}" * (n > 1 and " " not in what) for what, n in counts)
        in_training = any("in training" in what for what in refusals)
        hint = "call `eval()` on the module first" if in_training else hint
        super().__init__(f"{name} has what tensorsh cannot run: {listed}", hint)


def rewritten(program: Program) -> Body:
    """The program's functional form, from the user's inputs to the user's outputs."""
    return functional(program, program.body._replace(outputs=[x for _, x in program.outputs]))


def build(name: str, program: Program, body: Body, weights: Mapping[str, Entry]) -> Model:
    builder = _Builder(program)
    inputs = [builder.port(x.removeprefix("%"), x) for x in program.inputs]
    used = {*reads(body.outputs), *(x for c in body.calls for x in reads(c.arguments.values()))}
    entries = {
        builder.named(weight, value): weights[weight]
        for value, weight in program.weights.items()
        if value in used
    }
    nodes = [*builder.size_check(inputs)]
    outputs, copies = list[Port](), list[OpCall]()
    for (output, _), result in zip(program.outputs, body.outputs, strict=True):
        if type(result) is Ref and result.name not in builder.names:
            outputs.append(builder.port(output, result.name))
            continue
        own = f"%output%{len(copies)}"  # It is a constant, or has a name already.
        if type(result) is Ref and result.name in program.metas:
            program.metas[own] = program.metas[result.name]
        copies.append(OpCall("alias", "default", {"self": result}, (own,), output, "", None))
        outputs.append(builder.port(output, own))
    nodes += builder.nodes([*body.calls, *copies])
    origin = f"PyTorch {program.version.partition('+')[0]}".strip()
    return Model(name, inputs, outputs, nodes, entries, origin)


class _Builder:
    def __init__(self, program: Program) -> None:
        self.program, self.metas = program, program.metas
        self.names: dict[str, str] = {}  # What the model calls a value, if not by its own name.
        self._taken: set[str] = set()
        self._upcasts = Upcasts(self.metas, [*program.weights])

    def named(self, name: str, value: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        self.names[value] = name
        return name

    def port(self, name: str, value: str) -> Port:
        if (meta := self.metas.get(value)) is None:
            return Port(self.named(name, value), None, ())
        sizes = zip(meta.shape, meta.formulas, strict=True)
        shape = [str(parsed(formula) or "?") if formula else n for n, formula in sizes]
        return Port(self.named(name, value), meta.dtype, tuple(shape))

    def size_check(self, ports: Sequence[Port]) -> list[Operation]:
        dynamic = [
            (port.name, [parsed(x) if x else None for x in self.metas[value].formulas])
            for port, value in zip(ports, self.program.inputs, strict=True)
            if value in self.metas and any(self.metas[value].formulas)
        ]
        check, names = SizeCheck(dynamic, self.program.ranges), tuple(x for x, _ in dynamic)
        return [Operation("inputs", "check_sizes", names, (), check)] if dynamic else []

    def nodes(self, calls: Sequence[OpCall]) -> list[Operation]:
        return [node for call in calls if (node := self._node(call))]

    def _node(self, call: OpCall) -> Operation | None:
        """None for a call that only renames its operand."""
        converter = converter_of(call.op, call.overload)
        assert converter
        in_f32 = self._upcasts.add(call, converter)
        if converter.function is unchanged:
            call = call._replace(arguments={"self": call.operand})
            if self._only_renames(call):
                self.names[call.outputs[0]] = self._name(call.operand.name)
                return None
        branches = {k: self._branch(x) for k, x in call.arguments.items() if type(x) is Body}
        compute = _Compute(
            call._replace(arguments=call.arguments | branches), converter, self.metas
        )
        return Operation(
            call.name,
            call.op,
            tuple(map(self._name, compute.inputs)),
            tuple(map(self._name, call.outputs)),
            compute,
            call.span,
            inner=tuple(node for branch in branches.values() for node in branch.nodes),
            dtype=f32 if in_f32 else None,
        )

    def _only_renames(self, call: OpCall) -> bool:
        """An output of the model has its name already, and needs a node to give it."""
        (output,), operand = call.outputs, call.operand
        if type(operand) is not Ref or output in self.names or operand.name not in self.metas:
            return False
        return self.metas[operand.name].dtype is self.metas[output].dtype

    def _branch(self, body: Body) -> _Branch:
        nodes = self.nodes(body.calls)
        outputs = [self._name(x.name) if type(x) is Ref else "" for x in body.outputs]
        return _Branch(body.inputs, nodes, outputs)

    def _name(self, value: str) -> str:
        return self.names.get(value, value)


class _Branch:
    """A branch or a loop's body. It captures nothing: all that it reads is passed in."""

    def __init__(self, inputs: list[str], nodes: list[Operation], outputs: list[str]) -> None:
        self.inputs, self.nodes, self.outputs = inputs, nodes, outputs

    def __call__(self, execution: Execution, *values: Any) -> list[Any]:
        return execution.run(self.nodes, dict(zip(self.inputs, values, strict=True)), self.outputs)


class _Compute:
    """One call. All that the recorded types decide is worked out once, here."""

    def __init__(self, call: OpCall, converter: Converter, metas: Mapping[str, Meta]) -> None:
        self.inputs = list(dict.fromkeys(reads(call.arguments.values())))
        self._function = converter.function
        self._results = [(bool(x), metas.get(x)) for x in call.outputs]
        self._positional, self._named = converter.spread(call.arguments)
        self._variable = [k for k, x in self._named.items() if reads([x])]
        parameters = converter.signature.parameters
        result = next((meta for _, meta in self._results if meta), None)
        if "dtype" in parameters and result:
            self._named.setdefault("dtype", result.dtype)
        self._takes_execution = "execution" in parameters
        self._casts = operand_casts(call, metas) if converter.traits.promotes else {}
        operands = [metas[x] for x in self.inputs if x in metas]
        # `astype` may have changed a float, and then the result's dtype follows the operands'.
        floats = {x.dtype for x in operands if x.dtype.is_float} | {*self._casts.values()}
        self._follows = (
            floats.pop() if len(floats) == 1 and self._function is not unchanged else None
        )
        # To PyTorch, a tensor with no axes has the axis 0 or -1 as well.
        first = metas.get(call.operand.name) if type(call.operand) is Ref else None
        takes_axis = bool({"dim", "dims"} & parameters.keys()) and "unsqueeze" not in call.op
        self._lifts = takes_axis and first is not None and not first.shape

    def __call__(self, execution: Execution, *inputs: Any) -> tuple[Any, ...]:
        values = dict(zip(self.inputs, inputs, strict=True))
        for name, dtype in self._casts.items():
            values[name] = ops.cast(values[name], dtype)
        if self._lifts:
            values |= {k: x[None] for k, x in values.items() if type(x) is Tensor and not x.ndim}

        def filled(argument: Any) -> Any:
            return replaced(argument, Ref, lambda x: values[x.name])

        named = self._named | {k: filled(self._named[k]) for k in self._variable}
        if self._takes_execution:
            named["execution"] = execution
        results = self._function(*map(filled, self._positional), **named)
        results = results if isinstance(results, tuple | list) else (results,)
        return tuple(
            self._finished(y, meta) if wanted else None
            for y, (wanted, meta) in zip(results, self._results, strict=False)
        )

    def _finished(self, y: Any, meta: Meta | None) -> Any:
        y = y() if callable(y) else y
        if meta is None:
            return y
        if type(y) is not Tensor or not (
            y.dtype is meta.dtype or (y.dtype.is_float and meta.dtype is self._follows)
        ):
            y = ops.cast(y, meta.dtype)
        return ops.reshape(y, meta.shape) if self._lifts else y

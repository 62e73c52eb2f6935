"""Rewrite a program so that no op changes a tensor.

An in-place op gives a new value, which later reads take. If its target is a view, the base gets a
new value too: the same views, applied to the base's flat positions, say where to write. Any other
view of that base is taken again when it is next read.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorsh.bridges.torch_import.converter import Converter, unchanged
from tensorsh.bridges.torch_import.program import Body, Meta, OpCall, Program, Ref, reads
from tensorsh.bridges.torch_import.table import converter_of, functional_name
from tensorsh.core.dtypes import i64
from tensorsh.ir.arguments import replaced

_NO_GRAD, _AUTOCAST = "higher_order.wrap_with_set_grad_enabled", "higher_order.wrap_with_autocast"


def functional(program: Program, body: Body) -> Body:
    """Drops dead calls too. Unsupported ops are added to `program.refusals`."""
    rewriter = _Rewriter(program)
    rewriter.add(body.calls)
    outputs = rewriter.resolved(body.outputs)
    return Body(body.inputs, _live(rewriter.calls, outputs), outputs)


class _Rewriter:
    def __init__(self, program: Program) -> None:
        self.program, self.metas = program, program.metas
        self.calls: list[OpCall] = []
        self._same: dict[str, Any] = {}  # Other names for a value.
        self._contents: dict[str, str] = {}  # The value that a tensor now holds, if it has changed.
        self._views: dict[str, tuple[str, OpCall]] = {}  # Each one's parent, and how it is taken.
        self._taken_from: dict[str, str] = {}  # What its parent held at that time.

    def add(self, calls: Sequence[OpCall]) -> None:
        for call in calls:
            arguments = replaced([*call.arguments.values()], Ref, self._canonical)
            call = call._replace(arguments=dict(zip(call.arguments, arguments, strict=True)))
            if call.op in (_NO_GRAD, _AUTOCAST):
                self._inline(call)
                continue
            converter = converter_of(call.op, call.overload)
            refusal = converter.refusal(call) if converter else call.op
            if converter is None or refusal:
                self.program.refusals.append(refusal or "")
            elif functional_name(call.op) == "as_strided":
                self._as_strided(call)
            elif self._aliases(call, converter):
                self._view(call)
            elif functional_name(call.op) != call.op:
                self._write(call)
            else:
                self._emit(call)

    def resolved(self, arguments: list[Any]) -> list[Any]:
        canonical = replaced(arguments, Ref, self._canonical)
        result: list[Any] = replaced(canonical, Ref, lambda x: Ref(self._read(x.name)))
        return result

    def _canonical(self, x: Ref) -> Any:
        return self._same.get(x.name, x)

    def _emit(self, call: OpCall) -> OpCall:
        arguments = [
            functional(self.program, x) if type(x) is Body else x
            for x in self.resolved([*call.arguments.values()])
        ]
        self.calls.append(
            call._replace(arguments=dict(zip(call.arguments, arguments, strict=True)))
        )
        return self.calls[-1]

    def _inline(self, call: OpCall) -> None:
        arguments = [*call.arguments.values()]
        at = next(at for at, x in enumerate(arguments) if type(x) is Body)
        body = arguments[at]
        if call.op == _AUTOCAST and arguments[2]:
            self.program.refusals.append("autocast")
        self._same.update(zip(body.inputs, arguments[at + 1 :], strict=True))
        self.add(body.calls)
        for name, result in zip(call.outputs, body.outputs, strict=False):
            result = self._canonical(result) if type(result) is Ref else result
            detaches = call.op == _NO_GRAD and not arguments[0]
            if detaches and name in self.metas and self.metas[name].dtype.is_float:
                self._view(_another(call, "detach", name, self=result))
            else:
                self._same[name] = result

    def _aliases(self, call: OpCall, converter: Converter) -> bool:
        if converter.traits.aliases != "if_possible":
            return converter.traits.aliases == "always"
        before, after = self.metas[call.operand.name], self.metas[call.outputs[0]]
        copies = call.arguments.get("copy") or before.dtype is not after.dtype
        return not copies and _runs(before) == _runs(after)

    def _view(self, call: OpCall) -> None:
        taken = self._emit(call)
        for name in call.outputs:
            self._views[name] = call.operand.name, taken
            self._taken_from[name] = taken.operand.name

    def _as_strided(self, call: OpCall) -> None:
        """Its strides count stored elements, so it is a view of the base in memory order."""
        base, _ = self._path(call.operand.name)
        meta, offset = self.metas[base], self.metas[call.operand.name].offset
        order = sorted(range(len(meta.shape)), key=lambda axis: -meta.strides[axis])
        shape, strides = (tuple(x[k] for k in order) for x in (meta.shape, meta.strides))
        stored = Meta(meta.dtype, shape, strides)
        if (
            meta.offset
            or any(meta.formulas)
            or [step for _, step in _runs(stored)] not in ([], [1])
        ):
            self.program.refusals.append("as_strided of a dynamic or sliced tensor")
        in_order = self._fresh(base, stored)
        self._view(_another(call, "permute", in_order, self=Ref(base), dims=order))
        call = call.on(in_order)._replace(op="as_strided")
        if call.arguments.get("storage_offset") is None:
            call.arguments["storage_offset"] = offset
        self._view(call)

    def _read(self, name: str) -> str:
        if name in self._views:
            parent, call = self._views[name]
            if (now := self._read(parent)) != self._taken_from[name]:
                self._contents[name] = self._again(call, name, now, self.metas[name])
                self._taken_from[name] = now
        return self._contents.get(name, name)

    def _again(self, view: OpCall, name: str, operand: str, meta: Meta) -> str:
        """Apply a view again to another operand, for one of its outputs."""
        fresh = self._fresh(name, meta)
        outputs = tuple(fresh if x == name else "" for x in view.outputs)
        self.calls.append(view.on(operand)._replace(outputs=outputs))
        return fresh

    def _write(self, call: OpCall) -> None:
        target = call.operand.name
        (value,) = self._emit(call).outputs
        fresh = self._fresh(value, self.metas[target])
        self.calls[-1] = self.calls[-1]._replace(outputs=(fresh,))
        self._same[value] = Ref(target)
        base, path = self._path(target)
        if path:
            old = Ref(self._read(base))
            positions = self._fresh(base, self.metas[base]._replace(dtype=i64))
            self.calls.append(_another(call, "tensorsh.positions", positions, self=old))
            for name, view in path:
                converter = converter_of(view.op, view.overload)
                if self.metas[name].dtype is not self.metas[base].dtype:
                    self.program.refusals.append(f"{call.op} of a view in another dtype")
                elif converter and converter.function is not unchanged:
                    meta = self.metas[name]._replace(dtype=i64)
                    positions = self._again(view, name, positions, meta)
            new = self._contents[base] = self._fresh(base, self.metas[base])
            where = {"index": Ref(positions), "source": Ref(fresh)}
            self.calls.append(_another(call, "put", new, self=old, **where))
            self._taken_from[target] = self._read(self._views[target][0])
        self._contents[target] = fresh

    def _path(self, name: str) -> tuple[str, list[tuple[str, OpCall]]]:
        """A tensor's base, and the views that lead from there to it."""
        path = []
        while name in self._views:
            path.append((name, self._views[name][1]))
            name = self._views[name][0]
        return name, path[::-1]

    def _fresh(self, name: str, meta: Meta) -> str:
        fresh = f"{name}'{len(self.metas)}"
        self.metas[fresh] = meta
        return fresh


def _another(call: OpCall, op: str, output: str, /, **arguments: Any) -> OpCall:
    """Another op at the same place in the source."""
    return call._replace(op=op, overload="default", arguments=arguments, outputs=(output,))


def _runs(meta: Meta) -> list[tuple[int, int]]:
    """The sizes and strides of its axes, merged where they follow one another in memory."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(meta.shape, meta.strides, strict=True):
        if runs and runs[-1][1] == size * stride:
            runs[-1] = runs[-1][0] * size, stride
        elif size != 1:
            runs.append((size, stride))
    return runs


def _live(calls: Sequence[OpCall], outputs: list[Any]) -> list[OpCall]:
    """An output that nothing reads loses its name."""
    needed, kept = set(reads(outputs)), []
    for call in reversed(calls):
        converter = converter_of(call.op, call.overload)
        if needed.intersection(call.outputs) or (converter and converter.traits.has_effect):
            kept.append(call._replace(outputs=tuple(x * (x in needed) for x in call.outputs)))
            needed.update(reads(call.arguments.values()))
    return kept[::-1]

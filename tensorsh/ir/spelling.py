"""How ONNX and the frameworks write an op. Exporters read it forwards, and importers backwards.

A spelling is a Python expression over the op's parameters, such as `Elu(x, alpha=alpha)`.

- A bare name stands for a call on the parameters that have no default.
- A parameter that a spelling leaves out must be at its default.
- `A if CONDITION; B` gives alternatives. The first that fits is taken.
- Beside the parameters it may use `result`, `axes` (`axis` as a tuple), `count` (the elements
  along those axes), and the functions of the op's module whose names begin with `_`.
- For a framework that takes only tensors, `number(b)` leaves a number as it is. `listed(q)` leaves
  a list as it is.
"""

from __future__ import annotations

import ast
import inspect
import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from tensorsh.core.dim import DynamicSizeError
from tensorsh.ir.op import AnyOp
from tensorsh.kernels.node import Node

MARKERS = ("number", "listed")


class Spelling:
    def __init__(self, op: AnyOp, text: str) -> None:
        body, _, condition = text.strip().partition(" if ")
        if all(map(str.isidentifier, body.split("."))):
            required = [x.name for x in op.parameters if x.default is inspect.Parameter.empty]
            body += f"({', '.join(required)})"
        self.op = op
        self.tree = ast.parse(body, mode="eval").body
        self.condition = ast.parse(condition or "True", mode="eval").body
        used = {x.id for part in (self.tree, self.condition) for x in _names(part)}
        used |= {"axis"} if used & {"axes", "count"} else set()
        self._left_out = [
            x for x in op.parameters if x.name not in used and "result.shape" not in body
        ]

    @property
    def function(self) -> str | None:
        """The foreign op, if the spelling is one call of it."""
        if not isinstance(self.tree, ast.Call):
            return None
        calls = (x for x in ast.walk(self.tree) if isinstance(x, ast.Call))
        names = [name for x in calls if (name := ast.unparse(x.func)) not in MARKERS]
        return names[0] if len(names) == 1 else None

    def fits(self, fields: Mapping[str, Any]) -> bool:
        """Whether it says what these arguments ask for, at every size."""
        try:
            at_default = all(fields[x.name] == x.default for x in self._left_out)
            return at_default and bool(self.evaluate(self.condition, fields))
        except DynamicSizeError:
            return False

    def evaluate(self, part: ast.expr, names: Mapping[str, Any]) -> Any:
        """The value of a part of the spelling. Its text comes from the op's record alone."""
        return eval(_compiled(part), self.op.function.__globals__, names)

    def read(self, positional: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any] | None:
        """Our arguments, by name, for a call of `function`. None if it is not this spelling."""
        call = self.tree
        assert isinstance(call, ast.Call)
        slots: dict[Any, ast.expr] = {**dict(enumerate(call.args))}
        slots |= {x.arg: x.value for x in call.keywords}
        ours = {x.name: x.name for x in self.op.parameters}
        ours.setdefault("axes", "axis")
        arguments = {}
        for place, value in [*enumerate(positional), *keywords.items()]:
            slot = slots.get(place)
            slot = slot.args[0] if isinstance(slot, ast.Call) else slot
            if isinstance(slot, ast.Name) and slot.id in ours:
                arguments[ours[slot.id]] = value
            elif not (isinstance(slot, ast.Constant) and slot.value == value):
                return None
        return arguments


@cache
def spellings(op: AnyOp, target: str) -> list[Spelling]:
    return [Spelling(op, text) for text in op.foreign.get(target, "").split(";") if text]


def fields_of(op: AnyOp, arguments: Sequence[Any], result: Node) -> dict[str, Any]:
    """What a spelling's names stand for. Parameters after the `arguments` have their defaults."""
    fields = {x.name: x.default for x in op.parameters} | {"result": result}
    fields |= {x.name: value for x, value in zip(op.parameters, arguments, strict=False)}
    if "axis" in fields and isinstance(x := fields.get("x"), Node):
        axis: Any = range(x.ndim) if fields["axis"] is None else fields["axis"]
        axes = fields["axes"] = (axis,) if isinstance(axis, int) else tuple(axis)
        fields["count"] = math.prod(x.shape[k] for k in axes if -x.ndim <= k < x.ndim)
    return fields


def _names(tree: ast.expr) -> list[ast.Name]:
    return [x for x in ast.walk(tree) if isinstance(x, ast.Name)]


@cache
def _compiled(tree: ast.expr) -> Any:
    return compile(ast.Expression(tree), "<spelling>", "eval")

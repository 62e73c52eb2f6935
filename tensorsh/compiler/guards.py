"""Errors that depend on values, such as a zero divisor.

A guard runs as soon as its op is met, in either mode. So it is never removed, merged or reordered,
while the op that it protects is as free to fuse as any other.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorsh.compiler.views import fill, reduce
from tensorsh.core.dtypes import u8
from tensorsh.kernels.node import Node, rewrite, select, topological


class Guard(NamedTuple):
    failed: Node  # One element, not zero on failure.
    culprit: Node  # One element, which fills the `{}` of the cause.
    cause: str
    hint: str | None


def checked(
    value: Node, wrong: Node, cause: str, hint: str | None = None, culprit: Node | None = None
) -> Node:
    """`value`, provided that no element of `wrong` is true."""
    failed = reduce("max", wrong.convert(u8))
    if culprit is not None:
        culprit = reduce("max", select(wrong, fill(culprit, wrong.shape), culprit.dtype.min))
    args = (value, failed, culprit or failed)
    return Node("check", args, value.dtype, value.shape, (cause, hint))


def separate_guards(outputs: Sequence[Node]) -> tuple[Sequence[Node], list[Guard]]:
    """The outputs without their `check` nodes, and the guards that those stood for."""
    guards = []

    def separate(node: Node) -> Node:
        if node.op != "check":
            return node
        guards.append(Guard(node.args[1], node.args[2], *node.error))
        return node.args[0]

    if any(node.op == "check" for node in topological(outputs)):
        outputs = rewrite(outputs, separate)
    return outputs, guards

"""Passes over a primitive graph. Each is pure, takes linear time, and changes no bit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import accumulate
from operator import mul

from tensorsh.compiler import views
from tensorsh.compiler.complexes import without_round_trip
from tensorsh.kernels.node import Node, rewrite, topological
from tensorsh.kernels.primitives import ELEMENTWISE, FUSIBLE, REDUCTIONS, VIEWS

Chain = tuple[Node, ...]  # Views to apply, first to last.
_LONGEST_CHAIN = 4


def eliminate_common_subexpressions(outputs: Sequence[Node]) -> list[Node]:
    """Compute each value once. Numbers stay apart, so that a kernel never depends on them."""
    seen: dict[Hashable, Node] = {}

    def merge(node: Node) -> Node:
        # Reshaping what is not fresh may copy it, and so decide the layout that BLAS sees.
        if node.op == "reshape" and not _may_copy(node.args[0]):
            node = _view_of(node.args[0], node)
        node = without_round_trip(node)
        if node.op == "constant":
            return seen.setdefault(node, node)
        return seen.setdefault((node.op, node.dtype, node.shape, node.args, node.attr), node)

    return rewrite(outputs, merge)


def _may_copy(node: Node) -> bool:
    return node.op == "reshape" and node.args[0].op not in FUSIBLE


def sink_views(outputs: Sequence[Node]) -> list[Node]:
    """Turn `view(f(x, y))` into `f(view(x), view(y))`, so that `f` fuses with the view's readers.

    A view moves only into work that nothing else reads, so nothing is computed twice.
    """
    order = topological(outputs)
    chains = _choose_chains(order, outputs)
    built: dict[Node, Node] = {}

    def operand(arg: Node, chain: Chain) -> Node:
        """`arg` seen through `chain`, which it may have taken on already."""
        node = built[arg]
        for view in () if chains.get(arg) else chain:
            node = _view_of(node, view)
        return node

    for node in order:
        chain = chains.get(node)
        if chain is None or (not chain and node.op in FUSIBLE):
            built[node] = node.with_args(tuple(built[arg] for arg in node.args))
        elif node.op not in FUSIBLE:
            built[node] = operand(node.args[0], _prepend(node, chain))
        else:
            spread = (Node("broadcast", (), node.dtype, node.shape, None, node.origin), *chain)
            args = tuple(
                operand(arg, chain if arg.shape == node.shape else spread if arg.shape else ())
                for arg in node.args
            )
            built[node] = node.with_args(args, chain[-1].shape)
    return [built[node] for node in outputs]


def _choose_chains(order: list[Node], outputs: Sequence[Node]) -> dict[Node, Chain]:
    """The views that each moving view, and each node that they move into, is to take on."""
    follows_reduction: set[Node] = set()
    rearranged: set[Node] = set()  # Views whose layout is not that of a fresh result.
    for node in order:
        elementwise = node.op in ELEMENTWISE
        if node.op in REDUCTIONS or (elementwise and not follows_reduction.isdisjoint(node.args)):
            follows_reduction.add(node)
        inherits = node.op in VIEWS and node.args[0] in rearranged
        if inherits or node.op == "transpose" or _may_copy(node):
            rearranged.add(node)

    # What each reader wants: a chain, which may be empty, or None if it needs memory.
    wanted: defaultdict[Node, set[Chain | None]] = defaultdict(set)
    for node in outputs:
        wanted[node].add(None)
    chains: dict[Node, Chain] = {}
    for node in reversed(order):
        requests = wanted.pop(node)
        chain = (next(iter(requests)) if len(requests) == 1 else None) or ()
        if node.op in ("reshape", "transpose", "slice") and len(chain) < _LONGEST_CHAIN:
            # Moving a view that is kept would change the layout that BLAS sees, unless a slice.
            if None not in requests or (node.op == "slice" and node not in rearranged):
                chains[node] = chain
                wanted[node.args[0]].add(_prepend(node, chain))
                continue
        elif chain and node not in follows_reduction and _can_take(node, chain):
            chains[node] = chain
            for arg in node.args:
                wanted[arg].add(chain if arg.shape == node.shape else ())
            continue
        for arg in node.args:
            wanted[arg].add(() if node.op in FUSIBLE else None)
    return chains


def _can_take(node: Node, chain: Chain) -> bool:
    if node.op not in ELEMENTWISE:
        return False
    if all(arg.shape in (node.shape, ()) for arg in node.args):
        return True
    # Merging axes of a broadcast operand would copy it at full size.
    shapes = [node.shape, *(view.shape for view in chain)]
    return all(
        view.op != "reshape" or {*accumulate(before, mul)} <= {1, *accumulate(view.shape, mul)}
        for before, view in zip(shapes, chain, strict=False)
    )


def _prepend(view: Node, chain: Chain) -> Chain:
    if view.op == "reshape" and chain and chain[0].op == "reshape":
        return chain[1:] if chain[0].shape == view.args[0].shape else chain
    return (view, *chain)


def _view_of(node: Node, view: Node) -> Node:
    if view.op != "reshape":
        return Node(view.op, (node,), node.dtype, view.shape, view.attr, view.origin)
    folded = views.reshape(node, view.shape)
    if folded.op == "reshape" and folded is not node:
        folded.origin = view.origin
    return folded

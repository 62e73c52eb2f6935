"""Match the tensors of `got` with those of `want`: by name, and else by value.

Values are matched against what `want` computes from the tensors that are already paired. So the
error of a wrong node does not hide the tensors after it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, islice, permutations
from operator import mul
from typing import Literal, NamedTuple

import numpy as np

from tensorsh.bridges.models.casting import COMPUTED
from tensorsh.diagnosis.location.activations import Activations, narrowest
from tensorsh.diagnosis.location.distances import chance, distance, sketch
from tensorsh.diagnosis.location.recording import Recording
from tensorsh.ir.tensor import Tensor
from tensorsh.ir.value import Value
from tensorsh.kernels.node import Shape

_NEAR = 0.15  # A share of the distance between unrelated tensors.
_TIGHT_EPS, _LEAST_TIGHT = 4, 1e-4  # A distance that rounding could well make.
_MOST_TRIALS, _TRIALS_OF_A_TENSOR = 48, 4
_MOST_PERMUTED_AXES = 5
_WRAPPERS = {"module", "_orig_mod"}  # What DataParallel and torch.compile put in a module's path.


class Match(NamedTuple):
    item: int  # Its index among got's activations.
    tensor: Tensor  # In want's layout. Only an output is paired in spite of its shape.
    by: Literal["name", "position", "value"]


Matches = dict[Value, Match]
Tensors = Mapping[Value, Tensor]


def matched(want: Recording, got: Activations) -> Matches:
    """In the order that `want` computes them."""
    matcher = _Matcher(want, got)
    fixed = matcher.by_name()
    pairs = matcher.grown(fixed)
    while len(pairs) < len(got.items) and (found := matcher.resumed(fixed, pairs)):
        fixed |= found
        pairs = matcher.grown(fixed)
    pairs = matcher.as_rounded(pairs)
    return {x: pairs[x] for x in want.points if x in pairs}


class _Matcher:
    def __init__(self, want: Recording, got: Activations) -> None:
        self.want, self.items = want, got.items
        self.precision = narrowest(got.precision, *(x.value.dtype for x in want.outputs))
        self.order = {x: at for at, x in enumerate(want.points)}
        self.alike = defaultdict[tuple[int, bool], list[Value]](list)
        for x in want.points:
            self.alike[_kind(want.tensors[x])].append(x)
        self.sketches = [sketch(x.tensor) for x in got.items]
        self.chances = list(map(chance, self.sketches))

    def by_name(self) -> Matches:
        want, names, pairs = self.want, _Names(self.want), Matches()
        outputs = {x.name: x.value for x in want.outputs if x.name}
        for at, x in enumerate(self.items):
            if x.counterpart:
                pairs[x.counterpart] = Match(at, x.tensor, "name")
        ends = {at: x for at, x in enumerate(self.items) if x.output is not None}
        same_names = all(x.name in outputs for x in ends.values())
        if same_names or len(ends) == len(want.outputs):
            for at, x in ends.items():
                value = outputs[x.name] if same_names else want.outputs[x.output or 0].value
                laid = self._laid_out(x.tensor, want.tensors[value])
                by: Literal["name", "position"] = "name" if same_names else "position"
                pairs[value] = Match(at, x.tensor if laid is None else laid, by)
        named, taken = Matches(), {x.item for x in pairs.values()}
        # A node's own name comes before that of a module around it.
        found = [(names.lookup(x.name, x.node), at) for at, x in enumerate(self.items)]
        for (_, values), at in sorted(found, key=lambda entry: entry[0][0]):
            tensor = self.items[at].tensor
            options = [
                (x, Match(at, laid, "name"))
                for x in values
                if at not in taken and x not in pairs
                if (laid := self._laid_out(tensor, want.tensors[x])) is not None
            ]
            if options:
                value, pair = min(options, key=lambda x: self._gap(x[0], x[1], want.tensors))
                named.setdefault(value, pair)
        return pairs | {x: y for x, y in named.items() if not self._misleads(x, named)}

    def grown(self, fixed: Matches) -> Matches:
        """With every pair that values give. A loose one may be where an error begins, so those
        after it wait for the next round."""
        pairs, loose = dict(fixed), 1
        while len(pairs) < len(self.items):
            own = self._rerun(pairs)
            found = sorted(self._nearest(pairs, own).items(), key=lambda x: self.order[x[0]])
            waiting = [x for x, pair in found if not self._is_tight(x, pair, own)]
            pairs |= {x: pair for x, pair in found if x not in waiting[loose:]}
            if not waiting:
                break
            loose *= 2
        return pairs

    def resumed(self, fixed: Matches, pairs: Matches) -> Matches:
        """A tensor that is too wrong to be recognised, found by its making later ones right."""
        want, own = self.want, self._rerun(pairs)
        sure = {x: y for x, y in pairs.items() if x in fixed or self._is_tight(x, y, own)}
        off = [x for x in want.points if x in pairs and not self._is_tight(x, pairs[x], own)]
        if off:
            lost = want.inside(want.subgraph(off[0], pairs))
        else:
            ends = [x.value for x in want.outputs if x.value not in pairs]
            before = {y.value for x in pairs for y in want.inside(want.subgraph(x, pairs))}
            after = {y.value for x in ends for y in want.inside(want.subgraph(x, pairs))} - before
            lost = [y for x, y in want.points.items() if x in after]
        spare = self._spare(pairs)
        for value, pair in islice(self._trials([x.value for x in lost], pairs), _MOST_TRIALS):
            trial = sure | {value: pair}
            own = self._rerun(trial)
            gained = sum(self._is_tight(*x, own) for x in self._nearest(trial, own).items())
            mended = off and self._is_tight(off[0], pairs[off[0]], own)
            if mended or (not off and 2 * gained >= len(spare) - 1 and gained):
                return {value: pair}
        return {}

    def as_rounded(self, pairs: Matches) -> Matches:
        """Where got also has a tensor cast to a narrower float, later nodes may have read that
        copy. It stands for the tensor, so that they are not blamed for the cast's rounding."""
        apply, pairs = self.want.context.apply, dict(pairs)
        spare = defaultdict[int, list[int]](list)
        for at in self._spare(pairs):
            if self.items[at].tensor.dtype in COMPUTED:
                spare[self.items[at].tensor.size].append(at)
        for value, pair in pairs.items():
            x = pair.tensor
            if not x.dtype.is_float or value in self.want.graph.outputs:
                continue
            dtypes = {self.items[at].tensor.dtype for at in spare[x.size]}
            rounded = {y: apply("cast", x, y) for y in dtypes if y.eps > x.dtype.eps}
            sketches = {y: sketch(copy) for y, copy in rounded.items()}
            for at in spare[x.size]:
                other = self.items[at].tensor
                if other.dtype in rounded and (sketches[other.dtype] == self.sketches[at]).all():
                    pairs[value] = Match(at, apply("reshape", other, x.shape), pair.by)
                    spare[x.size].remove(at)
                    break
        return pairs

    def _trials(self, lost: Sequence[Value], pairs: Matches) -> Iterator[tuple[Value, Match]]:
        """The nearest spare tensor of each shape, and those that got computes first."""
        spare = self._spare(pairs)
        for value in (x for x in lost if x not in pairs and x.dtype.is_float):
            options = [
                Match(at, x, "value")
                for at in spare
                if (x := self.items[at].tensor).shape == value.shape and x.dtype.is_float
            ]
            nearest = sorted(options, key=lambda x: self._gap(value, x, self.want.tensors))[:1]
            chosen = {x.item: x for x in (*nearest, *options)}
            yield from ((value, x) for x in islice(chosen.values(), _TRIALS_OF_A_TENSOR))

    def _nearest(self, pairs: Matches, own: Tensors) -> Matches:
        """The spare tensors whose nearest is near and free. Ties go by shape, and then by order."""
        tables, options = {}, []
        for at in self._spare(pairs):
            tensor = self.items[at].tensor
            if not (values := self.alike.get(kind := _kind(tensor))) or not self.chances[at]:
                continue
            if kind not in tables:
                tables[kind] = np.stack([sketch(own[x]) for x in values])
            gaps = distance(tables[kind], self.sketches[at])
            if gaps.min() <= _NEAR * self.chances[at]:
                best = (values[k] for k in np.flatnonzero(gaps == gaps.min()))
                options += [(gaps.min(), x.shape != tensor.shape, at, x) for x in best]
        found, taken = Matches(), set()
        for *_, at, value in sorted(options, key=lambda x: x[:2]):
            if at not in taken and value not in pairs and value not in found:
                tensor = self.want.context.apply("reshape", self.items[at].tensor, value.shape)
                found[value] = Match(at, tensor, "value")
                taken.add(at)
        return found

    def _misleads(self, value: Value, named: Matches) -> bool:
        """Whether it is plainly another tensor, as where two tools number theirs differently."""
        tensors, pair = self.want.tensors, named[value]
        if self._gap(value, pair, tensors) <= _NEAR * self.chances[pair.item]:
            return False
        twins = [x for x in self.alike[_kind(pair.tensor)] if self._is_tight(x, pair, tensors)]
        return bool(twins) and not any(
            x in named and self._is_tight(x, named[x], tensors) for x in twins
        )

    def _spare(self, pairs: Matches) -> list[int]:
        taken = {x.item for x in pairs.values()}
        return [at for at in range(len(self.items)) if at not in taken]

    def _rerun(self, pairs: Matches) -> Tensors:
        return self.want.rerun({x: y.tensor for x, y in pairs.items() if y.tensor.shape == x.shape})

    def _gap(self, value: Value, pair: Match, own: Tensors) -> float:
        if own[value].size != pair.tensor.size:
            return 1
        return float(distance(sketch(own[value]), sketch(pair.tensor)))

    def _is_tight(self, value: Value, pair: Match, own: Tensors) -> bool:
        eps = narrowest(self.precision, pair.tensor.dtype, value.dtype).eps
        limit = min(max(_TIGHT_EPS * eps, _LEAST_TIGHT), _NEAR * self.chances[pair.item])
        return self._gap(value, pair, own) <= limit

    def _laid_out(self, x: Tensor, like: Tensor) -> Tensor | None:
        """With its axes merged, split or permuted, as from NHWC, to the other's shape."""
        if _kind(x) != _kind(like):
            return None
        if x.shape == like.shape:
            return x
        apply = self.want.context.apply
        options: list[Tensor] = [apply("reshape", x, like.shape)] * _regroups(x.shape, like.shape)
        for axes in permutations(range(x.ndim)) if x.ndim <= _MOST_PERMUTED_AXES else ():
            if tuple(x.shape[k] for k in axes) == like.shape:
                options.append(apply("transpose", x, axes))
        return min(options, key=lambda y: float(distance(sketch(y), sketch(like))), default=None)


class _Names:
    """What a name of `got` may stand for: a tensor, a node, or a module's result."""

    def __init__(self, want: Recording) -> None:
        self.tensors = {x.name: x.value for x in want.points.values() if x.name}
        self.nodes = defaultdict[str, list[Value]](list)
        self.modules = defaultdict[tuple[str, ...], list[Value]](list)
        paths = {x: _path(point.node) for x, point in want.points.items()}
        readers = defaultdict[Value, list[tuple[str, ...]]](list)
        for x, path in paths.items():
            for operand in want.subgraph(x, paths).inputs:
                readers[operand].append(path)
        for x in want.graph.outputs:
            readers[x].append(())
        # In a function, a label is source text, which may stand for many ops.
        for x, point in reversed(want.points.items()):
            if point.name or (x.source and x.source.site.name):
                self.nodes[point.node].append(x)
                for module in (paths[x][: k + 1] for k in range(len(paths[x]))):
                    if any(path[: len(module)] != module for path in readers[x]):
                        self.modules[module].append(x)

    def lookup(self, name: str, node: str) -> tuple[int, list[Value]]:
        """How indirect the name is, and the tensors that it may mean."""
        if name in self.tensors:
            return 0, [self.tensors[name]]
        if node:  # A model's node may keep its name while it gives another tensor.
            return 0, []
        path = _path(name)
        # A hook may be given a tuple, whose first item is then "name.0".
        options = [self.modules.get(path), self.nodes.get(name)]
        options += [self.modules.get(path[:-1]) if path[-1:] in (("0",), ("output",)) else None]
        return 1 + (name not in self.nodes), next(filter(None, options), [])


def _path(name: str) -> tuple[str, ...]:
    return tuple(x for x in re.split(r"[/.:]", name) if x and x not in _WRAPPERS)


def _kind(x: Tensor) -> tuple[int, bool]:
    return x.size, x.dtype.is_float


def _regroups(a: Shape, b: Shape) -> bool:
    cuts, others = ({1, *accumulate(shape, mul)} for shape in (a, b))
    return cuts <= others or others <= cuts

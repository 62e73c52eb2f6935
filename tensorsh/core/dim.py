"""Sizes that are symbols, for a function that is traced before its sizes are known.

A `Dim` is no `int`, so whatever needs its value fails, and nothing can fix a size unnoticed.
Integer arithmetic is kept as a polynomial, in which equal sizes have one form.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn, TypeVar

from tensorsh.core.errors import TensorshError

T = TypeVar("T")
Size = Any  # An int or a Dim. Code that computes with sizes need not know which.

_LONGEST_TEXT = 20_000
_MOST_PATHS = 500
_MOST_CONDITIONS = 100_000
_PROOF_DEPTH = 4


class DynamicSizeError(TensorshError):
    def __init__(self, cause: str, hint: str | None = None) -> None:
        super().__init__(cause, hint or "state the size as a number in the parameter's annotation")


class Atom:
    """A factor that is not a polynomial: a named size, or a function of sizes and numbers."""

    def __init__(self, function: str, operands: tuple[Any, ...] = (), kind: type = int) -> None:
        self.function, self.operands, self.kind = function, operands, kind
        self.text = f"{function}({', '.join(map(repr, operands))})" if operands else function

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    @property
    def is_nonnegative(self) -> bool:
        if not self.operands or self.function == "broadcast" or self.kind is bool:
            return True
        if self.function == "remainder":
            return nonnegative(self.operands[1])
        combine = {"maximum": any, "minimum": all, "floor_divide": all}.get(self.function)
        return combine is not None and combine(map(nonnegative, self.operands))


Terms = dict[tuple[Atom, ...], int]  # The coefficient of each product of atoms.


def _with_numbers(method: Callable[[Dim, Any], T]) -> Callable[[Dim, Any], T]:
    """Defer to the other operand, such as a tensor, unless it is a number."""
    return lambda x, other: (
        method(x, other) if isinstance(other, Dim | int | float) else NotImplemented
    )


class Dim:
    """A number that depends on named sizes. One whose `kind` is not int is a single atom."""

    def __init__(self, terms: Terms, kind: type = int) -> None:
        self.terms, self.kind = terms, kind
        products = (
            "*".join([str(c)] * (c != 1 or not atoms) + [x.text for x in atoms])
            for atoms, c in terms.items()
        )
        self.text = " + ".join(sorted(products, reverse=True)).replace("+ -", "- ")
        if len(self.text) > _LONGEST_TEXT:
            raise DynamicSizeError("this arithmetic on a dynamic size is too long to follow")

    @property
    def atom(self) -> Atom | None:
        """Its only atom, if it has one term with one factor and the coefficient 1."""
        ((atoms, coefficient), *others) = self.terms.items()
        return atoms[0] if len(atoms) == coefficient == 1 and not others else None

    @property
    def name(self) -> str | None:
        """Its name, if it is a symbol."""
        return self.text if self.atom and not self.atom.operands else None

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __index__(self) -> NoReturn:
        raise DynamicSizeError(f"this needs the value of the dynamic size `{self}`")

    @_with_numbers
    def __add__(self, other: Size) -> Size:
        if float in (self.kind, kind_of(other)):
            return applied("add", self, other, kind=float)
        terms = dict(self.terms)
        for atoms, coefficient in _terms(other).items():
            terms[atoms] = terms.get(atoms, 0) + coefficient
        return _from_terms(terms)

    @_with_numbers
    def __mul__(self, other: Size) -> Size:
        if float in (self.kind, kind_of(other)):
            return applied("multiply", self, other, kind=float)
        terms: Terms = {}
        for ours, a in _terms(self).items():
            for theirs, b in _terms(other).items():
                atoms = tuple(sorted(ours + theirs, key=lambda x: x.text))
                terms[atoms] = terms.get(atoms, 0) + a * b
        return _from_terms(terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    @_with_numbers
    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    @_with_numbers
    def __truediv__(self, other: Size) -> Size:
        return applied("divide", self, other, kind=float)

    def __rtruediv__(self, other: Size) -> Size:
        return applied("divide", other, self, kind=float)

    def __ceil__(self) -> Size:
        return converted(applied("ceil", self, kind=self.kind), int)

    @_with_numbers
    def __floordiv__(self, other: Size) -> Size:
        return _divmod(self, other)[0]

    def __rfloordiv__(self, other: Size) -> Size:
        return _divmod(other, self)[0]

    @_with_numbers
    def __mod__(self, other: Size) -> Size:
        return _divmod(self, other)[1]

    def __rmod__(self, other: Size) -> Size:
        return _divmod(other, self)[1]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Dim | int | float):
            return False
        if same(self, other):
            return True
        if kind_of(other) is float or self.kind is not int:
            return _undecided("order", f"{self} == {other}")
        if differ(self, other):
            return False
        is_empty = same(other, 0) and "remainder" not in self.text
        return _undecided("empty" if is_empty else "equal", repr(sorted((self.text, repr(other)))))

    def __bool__(self) -> bool:
        return self != 0

    @_with_numbers
    def __lt__(self, other: Size) -> bool:
        return _less(self, other)

    @_with_numbers
    def __gt__(self, other: Size) -> bool:
        return _less(other, self)

    @_with_numbers
    def __le__(self, other: Size) -> bool:
        return not _less(other, self)

    @_with_numbers
    def __ge__(self, other: Size) -> bool:
        return not _less(self, other)


def symbol(name: str) -> Dim:
    return applied(name)


def applied(function: str, *operands: Any, kind: type = int) -> Dim:
    """The symbolic result of the elementwise op of this name."""
    return Dim({(Atom(function, operands, kind),): 1}, kind)


def kind_of(number: Any) -> type:
    return number.kind if type(number) is Dim else type(number)


def converted(size: Dim, kind: type) -> Dim:
    """`int(size)` or `float(size)`."""
    return size if size.kind is kind else applied(kind.__name__, size, kind=kind)


def maximum(a: Size, b: Size) -> Size:
    """`max`, without a branch."""
    return _extreme(max, a, b)


def minimum(a: Size, b: Size) -> Size:
    return _extreme(min, a, b)


def _extreme(choose: Callable[..., Size], a: Size, b: Size) -> Size:
    if Dim not in (type(a), type(b)):
        return choose(a, b)
    for low, high in ((a, b), (b, a)):
        if nonnegative(high - low):
            return high if choose is max else low
    kind = float if float in (kind_of(a), kind_of(b)) else int
    return applied(f"{choose.__name__}imum", a, b, kind=kind)


def same(a: Any, b: Any) -> bool:
    """Whether two sizes or shapes are equal, whatever their symbols stand for."""
    return repr(a) == repr(b)


def differ(a: Size, b: Size) -> bool:
    """Whether two sizes are unequal, whatever their symbols stand for."""
    return nonnegative(a - b - 1) or nonnegative(b - a - 1)


def broadcast(a: Size, b: Size) -> Size:
    """The size that two broadcast to."""
    for x, y in ((a, b), (b, a)):
        if type(x) is not Dim:
            return y if x == 1 else x
        joined = x.atom.operands if x.atom and x.atom.function == "broadcast" else ()
        if repr(y) in map(repr, (x, *joined)):
            return x
    return applied("broadcast", *sorted((a, b), key=repr))


def nonnegative(x: Size, depth: int = _PROOF_DEPTH) -> bool:
    """Whether `x >= 0` can be proved for all values of its symbols."""
    if type(x) is not Dim:
        return bool(x >= 0)
    if all(c > 0 and all(a.is_nonnegative for a in atoms) for atoms, c in x.terms.items()):
        return x.kind is not float
    for atoms, c in x.terms.items():  # Put a bound in the place of one atom.
        if not depth or len(atoms) != 1 or atoms[0].kind is not int:
            continue
        function, operands = atoms[0].function, atoms[0].operands
        rest = x - Dim({atoms: c})
        if function in ("maximum", "minimum"):
            combine = any if (function == "maximum") == (c > 0) else all
            return combine(nonnegative(rest + c * bound, depth - 1) for bound in operands)
        if function == "floor_divide" and type(k := operands[1]) is int and k > 0:
            bound = operands[0] - (k - 1) * (c > 0)
            return nonnegative(k * rest + c * bound + k - 1, depth - 1)
        if function == "remainder" and c < 0 and nonnegative(operands[1]):
            return nonnegative(rest + c * operands[1], depth - 1)
    return False


def _terms(x: Size) -> Terms:
    if kind_of(x) not in (int, bool):
        raise DynamicSizeError("this needs the value of a dynamic size")
    return x.terms if type(x) is Dim else {(): int(x)}


def _from_terms(terms: Terms) -> Size:
    terms = {atoms: c for atoms, c in terms.items() if c}
    return Dim(terms) if terms.keys() - {()} else terms.get((), 0)


def _divmod(a: Size, b: Size) -> tuple[Size, Size]:
    """Divide the terms that are multiples of `b`. The remainder becomes an atom."""
    if same(a, b):
        return 1, 0
    ((divisor, scale), *others) = _terms(b).items()
    if not scale:
        raise TensorshError("integer division by zero")
    whole: Terms = {}
    for atoms, c in _terms(a).items():
        left = list(atoms)
        if (
            not others
            and not c % scale
            and all(atoms.count(x) >= divisor.count(x) for x in divisor)
        ):
            for atom in divisor:
                left.remove(atom)
            whole[tuple(left)] = c // scale
    quotient = _from_terms(whole)
    rest = a - quotient * b
    if type(rest) is not Dim and (not rest or type(b) is not Dim):
        return (quotient + rest // b, rest % b) if rest else (quotient, 0)
    return quotient + applied("floor_divide", rest, b), applied("remainder", rest, b)


def _less(a: Size, b: Size) -> bool:
    if float not in (kind_of(a), kind_of(b)):
        if nonnegative(b - a - 1):
            return True
        if nonnegative(a - b):
            return False
    return _undecided("order", f"{a} < {b}")


class Steps(NamedTuple):
    """A `range` whose start or length is dynamic."""

    start: Size
    step: int
    length: Size


def positions(size: Size, part: slice = slice(None)) -> Any:
    """`range(size)[part]`."""
    if Dim not in map(type, (size, part.start, part.stop)):
        return range(size)[part]
    if part.start is part.stop is part.step is None:
        return Steps(0, 1, size)
    step = 1 if part.step is None else operator.index(part.step)
    low, high = (0, size) if step > 0 else (-1, size - 1)
    start, stop = (
        default if bound is None else minimum(maximum(from_start(bound, size), low), high)
        for bound, default in zip(
            (part.start, part.stop), (low, high) if step > 0 else (high, low), strict=True
        )
    )
    return Steps(start, step, maximum(-((start - stop) // step), 0))


def position(size: Size, index: Size) -> Any:
    """The range of one index, which is within bounds."""
    start = from_start(index, size)
    return Steps(start, 1, 1) if type(start) is Dim else range(start, start + 1)


def length(steps: range | Steps) -> Size:
    return steps.length if isinstance(steps, Steps) else len(steps)


def from_start(index: Size, size: Size) -> Size:
    """A negative index counts from the end."""
    return index + size * minimum(maximum(-index, 0), 1)


_Condition = tuple[str, str]  # Its kind, and its text.


class _Path:
    """One path through a function: an outcome for each comparison that cannot be proved."""

    def __init__(self, given: dict[_Condition, bool]) -> None:
        self.answers = dict(given)
        self.asked: list[_Condition] = []


_path: ContextVar[_Path | None] = ContextVar("path", default=None)


def _undecided(kind: str, text: str) -> bool:
    path = _path.get()
    if path is None:
        raise DynamicSizeError("a dynamic size cannot be exported where it is used in a condition")
    if len(path.asked) > _MOST_CONDITIONS:
        raise DynamicSizeError("this repeats a step a dynamic number of times")
    path.asked.append((kind, text))
    return path.answers.setdefault((kind, text), False)


def outcomes(function: Callable[[], T]) -> Iterator[T]:
    """What a lowering gives on each path that its sizes may take without an error.

    Both sides of `<` are followed. A branch on `==` must be a check, or a shortcut for a special
    size such as 0 or 1, so sizes count as unequal unless that is an error.
    """
    pending: list[dict[_Condition, bool]] = [{}]
    failure, succeeded = None, False
    for _ in range(_MOST_PATHS):
        given = pending.pop()
        path, error = _Path(given), None
        token = _path.set(path)
        try:
            result = function()
        except DynamicSizeError:
            raise
        except TensorshError as caught:
            failure = error = caught
        finally:
            _path.reset(token)
        answers = list(path.answers.items())
        for at, (condition, _) in enumerate(answers[len(given) :], len(given)):
            was_check = error and condition == path.asked[-1] and condition[0] == "equal"
            if was_check or condition[0] == "order":
                pending.append(dict([*answers[:at], (condition, True)]))
        if error is None:
            succeeded = True
            yield result
        if not pending:
            if failure and not succeeded:
                raise failure
            return
    raise DynamicSizeError("this takes too many branches on a dynamic size")


def _integer_power(a: Size, b: Size) -> Size:
    if type(b) is Dim or b > 64:
        hint = "its value could be past 64 bits; for a power, make the base a float"
        raise DynamicSizeError("this integer arithmetic on a dynamic size has no limit", hint)
    return math.prod([a] * b) if b >= 0 else applied("power", a, float(b), kind=float)


# The ops on integers that keep to polynomials.
ARITHMETIC: dict[str, Callable[..., Size]] = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul},
    **{"floor_divide": operator.floordiv, "remainder": operator.mod, "negative": operator.neg},
    **{"maximum": maximum, "minimum": minimum, "power": _integer_power},
    "square": lambda x: x * x,
    "left_shift": lambda a, b: a * _integer_power(2, b),
}
COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)

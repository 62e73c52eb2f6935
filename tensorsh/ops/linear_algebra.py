"""Linear algebra"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal, NamedTuple

from tensorsh.compiler import views
from tensorsh.compiler.casts import cast
from tensorsh.compiler.complexes import conjugate, parts
from tensorsh.compiler.constants import number
from tensorsh.compiler.guards import checked
from tensorsh.compiler.promotion import Operand, as_node, compute_dtype, float_dtype
from tensorsh.compiler.sums import exact_sum
from tensorsh.core.arithmetic import EXACT
from tensorsh.core.dtypes import DType, f64, widest
from tensorsh.core.errors import TensorshError
from tensorsh.ir.ambient import ops
from tensorsh.ir.arguments import like
from tensorsh.ir.op import AnyOp, composite, known_as, op
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.node import Node, Shape, broadcast_shapes, select
from tensorsh.ops.algorithms.library_calls import any_of, has_non_finite, library_call, nan_where
from tensorsh.ops.creation import diagonal_offsets

# Whether a pivot comes out as exactly zero depends on the library's order of operations. So a
# matrix counts as singular once rounding its elements could change its determinant by this part.
_SINGULAR = 1 / 4


class _Matrices:
    """A tensor as a flat batch of finite matrices in 64 bits, and the way back."""

    def __init__(
        self,
        name: str,
        a: Operand,
        dtype: DType | None = None,
        square: bool = True,
        triangle: str | None = None,
    ) -> None:
        """With a `triangle`, "L" or "U", they are the Hermitian matrices that it stands for."""
        if len(a.shape) < 2 or (square and a.shape[-1] != a.shape[-2]):
            kind = "a square matrix" if square else "a matrix"
            raise TensorshError(f"`{name}` takes {kind} or a batch of them, not shape {a.shape}")
        self.dtype, self.batch = dtype or float_dtype(a), a.shape[:-2]
        compute_dtype(self.dtype)  # Raises for a dtype that is only for storage.
        self.rows, self.columns = a.shape[-2:]
        x = views.reshape(as_node(a, widest(self.dtype)), (math.prod(self.batch), *a.shape[-2:]))
        offset, zero = diagonal_offsets(a.shape[-2:], 0)
        if triangle:
            mirrored = conjugate(views.transpose(x, (0, 2, 1)))
            x = select(offset < zero if triangle == "L" else offset > zero, x, mirrored)
            x = select(offset.eq(zero), cast(parts(x)[0], x.dtype), x)
        self.non_finite = has_non_finite(x, (1, 2))
        self.node = select(self.non_finite, cast(offset.eq(zero), x.dtype), x)

    def call(self, name: str, *shapes: Shape, **options: Any) -> list[Node]:
        return library_call(f"linalg.{name}", [self.node], self.node.dtype, shapes, **options)

    def result(self, x: Node) -> Node:
        """Rounded, in the batch's shape."""
        x = nan_where(views.reshape(self.non_finite, x.shape[:1] + (1,) * (x.ndim - 1)), x)
        dtype = self.dtype if x.dtype.is_complex else self.dtype.part
        return views.reshape(cast(x, dtype), (*self.batch, *x.shape[1:]))

    def unless(self, wrong: Node, x: Node, fault: str, hint: str) -> Node:
        which = "matrix {} of the batch" if self.batch else "this matrix"
        places = views.positions(wrong.shape, [0])
        return checked(x, wrong, f"{which} is {fault}", hint, places)

    def inverse(self) -> Node:
        return self.call("inv", self.node.shape[1:])[0]

    def are_singular(self, inverse: Node) -> Node:
        """The terms' magnitudes add up to the determinant's condition number, which no scaling of
        rows or columns changes. Each row and column of them adds up to 1, if that is an inverse."""
        terms = parts(self.node * views.transpose(inverse, (0, 2, 1)))
        condition = exact_sum(reduce(Node.__add__, map(abs, terms)), (1, 2), f64)
        sums = (exact_sum(terms[0], [axis], f64) for axis in (1, 2))
        misses = [any_of(~(abs(total - 1) < _SINGULAR), (1, 2)) for total in sums]
        return reduce(Node.__or__, misses, ~(condition * f64.eps < _SINGULAR))

    def unless_singular(self, x: Node, inverse: Node) -> Node:
        fault = "singular, to the precision of f64"
        return self.unless(self.are_singular(inverse), x, fault, "`svd` shows its rank")


def _defvjp_in_f64(record: AnyOp) -> Callable[[Callable[..., Any]], None]:
    """Like the op itself, its derivative computes in 64 bits and is rounded once."""

    def define(derivative: Callable[..., Any]) -> None:
        def widened(dy: Any, y: Any, *arguments: Any) -> Any:
            tensors = [x for x in arguments if isinstance(x, Tensor)]
            dtype = max((widest(x.dtype) for x in tensors), key=lambda wide: wide.bits)
            if any(x.dtype is not dtype for x in tensors):
                arguments = tuple(ops.cast(x, dtype) if type(x) is Tensor else x for x in arguments)
                y = record(*arguments)
                dy = _widened(dy) if isinstance(dy, Tensor) else like(dy, list(map(_widened, dy)))
            return derivative(dy, y, *arguments)

        record.defvjp(widened)

    return define


def _widened(x: Tensor) -> Tensor:
    return ops.cast(x, widest(x.dtype))


def _product(*factors: Tensor) -> Tensor:
    """Whatever arithmetic is being emulated."""
    return reduce(lambda a, b: ops.matmul(a, b, arithmetic=EXACT), factors)


def _adjoint(x: Tensor) -> Tensor:
    return ops.conj(x.mT) if x.dtype.is_complex else x.mT


def _on_diagonal(x: Tensor) -> Tensor:
    return ops.eye(x.shape[-1], dtype="bool")


def _ratio(x: Tensor, gap: Tensor) -> Tensor:
    """Equal or zero values do no harm where no gradient arrives at their vectors."""
    return x / ops.where((gap == 0) & (x == 0), 1, gap)


@known_as("linalg.solve if len(b.shape) != len(a.shape) - 1", numpy="linalg.solve", mindspore="")
@op("opaque", "solve(f32([[2, 1], [1, 3]]), [3, 5])", takes_complex=True, by_library=True)
def solve(a: Operand, b: Operand) -> Node:
    """The `x` for which `a @ x` is `b`: a vector, or matrices. A singular `a` is an error."""
    matrices, is_vector = _Matrices("solve", a, float_dtype(a, b)), len(b.shape) == 1
    mismatch = f"cannot solve shapes {a.shape} and {b.shape}"
    if b.shape[-2:][:1] != (matrices.rows,):
        hint = "for a batch of vectors, write `solve(a, b[..., None])[..., 0]`"
        cause = f"{mismatch}: `b` must have {matrices.rows} rows"
        raise TensorshError(cause, hint if b.shape == a.shape[:-1] else None)
    try:
        batch = broadcast_shapes(matrices.batch, b.shape[:-2])
    except TensorshError:
        raise TensorshError(f"{mismatch}: their batch axes do not broadcast") from None

    def flat(x: Node) -> Node:
        x = views.broadcast(x, (*batch, *x.shape[-2:]))
        return views.reshape(x, (math.prod(batch), *x.shape[-2:]))

    sides = as_node(b, matrices.node.dtype)
    sides = flat(views.reshape(sides, (matrices.rows, 1)) if is_vector else sides)
    lost = has_non_finite(sides, [1])
    operands = flat(views.reshape(matrices.node, a.shape)), select(lost, 0, sides)
    (x,) = library_call("linalg.solve", operands, sides.dtype, [sides.shape[1:]])
    lost |= flat(views.reshape(matrices.non_finite, (*matrices.batch, 1, 1)))
    x = cast(nan_where(lost, matrices.unless_singular(x, matrices.inverse())), matrices.dtype)
    return views.reshape(x, (*batch, *b.shape[-2:]))


@_defvjp_in_f64(solve)
def _(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    dy, y = (x[..., None] if b.ndim == 1 else x for x in (dy, y))
    db = solve(_adjoint(a), dy)
    return -_product(db, _adjoint(y)), db[..., 0] if b.ndim == 1 else db


@known_as("linalg.inv", mindspore="")
@op("opaque", "inv(f32([[1, 2], [3, 4]]))", takes_complex=True, by_library=True)
def inv(a: Node) -> Node:
    """The inverse of each matrix. A singular one is an error."""
    matrices = _Matrices("inv", a)
    inverse = matrices.inverse()
    return matrices.result(matrices.unless_singular(inverse, inverse))


_defvjp_in_f64(inv)(lambda dy, y, a: -_product(_adjoint(y), dy, _adjoint(y)))


@known_as("linalg.det", onnx="Det", mindspore="")
@op("opaque", "det(f32([[1, 2], [3, 4]]))", takes_complex=True, by_library=True)
def det(a: Node) -> Node:
    """The determinant of each matrix."""
    matrices = _Matrices("det", a)
    if not matrices.rows:
        return views.fill(number(1, matrices.dtype), matrices.batch)
    return matrices.result(*matrices.call("det", ()))


@det.defvjp
def _(dy: Tensor, y: Tensor, a: Tensor) -> Tensor:
    return dy[..., None, None] * _adjoint(adjugate(_widened(a)))


@composite("opaque", "", listed=False, takes_complex=True, by_library=True)
def adjugate(a: Tensor) -> Tensor:
    """`det(a) * inv(a)`, in a form that holds for a singular matrix too."""
    u, s, vh = svd(a)
    others = ops.prod(ops.where(_on_diagonal(a), 1, s[..., None, :]), -1)
    turn = (det(u) * det(vh))[..., None, None]
    return turn * _adjoint(_product(u * others[..., None, :], vh))


@adjugate.defvjp
def _(dy: Tensor, y: Tensor, a: Tensor) -> Tensor:
    inverse, y = _adjoint(inv(a)), _adjoint(y)
    return ops.sum(dy * inverse.mT, (-2, -1), keepdims=True) * y - _product(inverse, dy, y)


@known_as("linalg.cholesky; linalg.cholesky(a, upper=upper)", mindspore="")
@op("opaque", "cholesky(f32([[4, 2], [2, 10]]))", takes_complex=True, by_library=True)
def cholesky(a: Node, upper: bool = False) -> Node:
    """The lower triangular `L` for which `L @ conj(L.mT)` is `a`, or with `upper`, `conj(L.mT)`.

    It reads only that triangle of `a`. A matrix that is not positive definite is an error.
    """
    matrices = _Matrices("cholesky", a, triangle="U" if upper else "L")
    (factor,) = matrices.call("cholesky", a.shape[-2:])
    pivots, wanted = (views.diagonal(parts(x)[0], 1, 2) for x in (factor, matrices.node))
    # CuPy leaves a factorisation unfinished without a word, and then its rows have wrong lengths.
    squares = reduce(Node.__add__, [part * part for part in parts(factor)])
    lengths = views.reshape(exact_sum(squares, [2], f64), wanted.shape)
    sound = (pivots > 0) & (abs(lengths - wanted) <= wanted * 1e-6)
    wrong = views.reshape(any_of(~sound, [1]), matrices.non_finite.shape)
    wrong |= matrices.are_singular(matrices.inverse())
    factor = matrices.unless(wrong, factor, "not positive definite", "`eigh` shows its eigenvalues")
    return matrices.result(conjugate(views.transpose(factor, (0, 2, 1))) if upper else factor)


@_defvjp_in_f64(cholesky)
def _(dy: Tensor, y: Tensor, a: Tensor, upper: bool) -> Tensor:
    dy, y = (_adjoint(x) if upper else x for x in (dy, y))
    inverse, inner = inv(y), ops.tril(_product(_adjoint(y), dy))
    return _product(_adjoint(inverse), (inner + _adjoint(ops.tril(inner, -1))) / 2, inverse)


class QR(NamedTuple):
    Q: Node
    R: Node


@known_as("linalg.qr(a, mode) if mode != 'r'", numpy="linalg.qr(a, mode)", mindspore="")
@op("opaque", "qr(f32([[3, 1], [4, 2]]))", takes_complex=True, by_library=True)
def qr(a: Node, mode: Literal["reduced", "complete", "r"] = "reduced") -> QR | Node:
    """`Q`, with orthonormal columns, and an upper triangular `R`, whose product is `a`.

    With "complete", `Q` is square. With "r", the result is `R` alone.
    """
    matrices = _Matrices("qr", a, square=False)
    m, n = a.shape[-2:]
    k = m if mode == "complete" else min(m, n)
    if mode == "r":
        return matrices.result(*matrices.call("qr", (k, n), mode=mode))
    if not n:
        return QR(_identities(matrices, m, k), matrices.result(*matrices.call("qr", (k, n))))
    return QR(*map(matrices.result, matrices.call("qr", (m, k), (k, n), mode=mode)))


def _identities(matrices: _Matrices, *shape: int) -> Node:
    """The factors of empty matrices, which not every library takes."""
    offset, zero = diagonal_offsets(shape, 0)
    return views.fill(cast(offset.eq(zero), matrices.dtype), (*matrices.batch, *shape))


@_defvjp_in_f64(qr)
def _(dy: Any, y: Any, a: Tensor, mode: str) -> Tensor:
    m, n = a.shape[-2:]
    if mode == "complete" and m > n:
        raise TensorshError(
            f'`qr` of a {m} by {n} matrix has no derivative in mode "complete"',
            'the last columns of `Q` are arbitrary; use mode "reduced"',
        )
    q, r = qr(a) if mode == "r" else y
    dq, dr = (ops.zeros_like(q), dy) if mode == "r" else dy
    inner = _product(dr, _adjoint(r)) - _product(_adjoint(q), dq)
    back, half = _adjoint(inv(r[..., :m])), ops.where(_on_diagonal(inner), 0.5, 1.0)
    if m >= n:
        upper = ops.triu(inner) * half
        return _product(_product(q, upper + _adjoint(upper)) + dq, back)
    square = _product(q, ops.tril(_adjoint(inner) - inner) * half, back)
    return ops.pad(square, [*[(0, 0)] * (a.ndim - 1), (0, n - m)]) + _product(q, dr)


class SVD(NamedTuple):
    U: Node
    S: Node
    Vh: Node


@known_as(
    numpy="linalg.svd(a, full_matrices, compute_uv)",
    torch="linalg.svd(a, full_matrices); linalg.svdvals if not compute_uv and full_matrices",
)
@op("opaque", "svd(f32([[3, 0], [4, 5]])).S", takes_complex=True, by_library=True)
def svd(a: Node, full_matrices: bool = True, compute_uv: bool = True) -> SVD | Node:
    """`U`, the singular values `S` from the largest down, and `Vh`: `(U * S) @ Vh` is `a`.

    With `full_matrices`, `U` and `Vh` are square. Without `compute_uv`, the result is `S` alone.
    """
    matrices = _Matrices("svd", a, square=False)
    m, n = a.shape[-2:]
    k = min(m, n)
    left, right = ((m, m), (n, n)) if full_matrices else ((m, k), (k, n))
    if not compute_uv or not k:
        s = matrices.result(parts(*matrices.call("svd", (k,), compute_uv=False))[0])
        return (
            SVD(_identities(matrices, *left), s, _identities(matrices, *right)) if compute_uv else s
        )
    u, s, vh = matrices.call("svd", left, (k,), right, full_matrices=full_matrices)
    return SVD(*map(matrices.result, (u, parts(s)[0], vh)))


@_defvjp_in_f64(svd)
def _(dy: Any, y: Any, a: Tensor, full_matrices: bool, compute_uv: bool) -> Tensor:
    if not compute_uv:
        u, _, vh = svd(a, False)
        return _product(u * dy[..., None, :], vh)
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    (u, du), (v, dv) = [x.U[..., :k] for x in (y, dy)], [_adjoint(x.Vh)[..., :k] for x in (y, dy)]
    row, column = y.S[..., None, :], y.S[..., None]
    within_u, within_v = _product(_adjoint(u), du), _product(_adjoint(v), dv)
    turn_u, turn_v = (x - _adjoint(x) for x in (within_u, within_v))
    diagonal = _on_diagonal(turn_u)
    gaps = ops.where(diagonal, 1, (row - column) * (row + column))
    phases = _ratio(ops.where(diagonal, turn_u, 0), 2 * row)
    inner = ops.where(
        diagonal, dy.S[..., None] + phases, _ratio(turn_u * row + column * turn_v, gaps)
    )
    da = _product(u, inner, _adjoint(v))
    if m > n:
        return da + _product(_ratio(du - _product(u, within_u), row), _adjoint(v))
    return da + _product(u, _adjoint(_ratio(dv - _product(v, within_v), row))) if m < n else da


class Eigenpairs(NamedTuple):
    eigenvalues: Node
    eigenvectors: Node


@known_as("linalg.eigh(a, UPLO)", jax="linalg.eigh(a, UPLO, symmetrize_input=False)", mindspore="")
@op("opaque", "eigh(f32([[2, 1], [1, 2]])).eigenvalues", takes_complex=True, by_library=True)
def eigh(a: Node, UPLO: Literal["L", "U"] = "L") -> Eigenpairs:
    """The `eigenvalues` of a symmetric or Hermitian matrix from the lowest up, and its
    `eigenvectors` as columns. It reads only the lower triangle, or with "U" the upper."""
    matrices = _Matrices("eigh", a, triangle=UPLO)
    values, vectors = matrices.call("eigh", a.shape[-1:], a.shape[-2:])
    return Eigenpairs(matrices.result(parts(values)[0]), matrices.result(vectors))


@_defvjp_in_f64(eigh)
def _(dy: Any, y: Any, a: Tensor, UPLO: str) -> Tensor:
    (values, vectors), diagonal = y, _on_diagonal(a)
    within = _product(_adjoint(vectors), dy.eigenvectors)
    gaps = ops.where(diagonal, 1, values[..., None, :] - values[..., None])
    turn = _ratio((within - _adjoint(within)) / 2, gaps)
    return _product(
        vectors, ops.where(diagonal, dy.eigenvalues[..., None], turn), _adjoint(vectors)
    )

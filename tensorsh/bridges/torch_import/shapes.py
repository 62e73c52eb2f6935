"""Views, joins, padding and new tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from tensorsh.bridges.torch_import.converter import at, imports
from tensorsh.core import dim as sizes
from tensorsh.core.dim import Size
from tensorsh.core.dtypes import DType
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor

Sizes = Sequence[Size]

_TO_THE_END = 2**63 - 1


def _view(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return imports(names, aliases="always")


def _reshape(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return imports(names, aliases="if_possible")


_view("view _unsafe_view")(lambda x, size: ops.reshape(x, size))
_view("view.dtype")(lambda x, dtype: ops.bitcast(x, dtype))
_reshape("reshape")(lambda x, shape: ops.reshape(x, shape))
_reshape("view_as reshape_as")(lambda x, other: ops.reshape(x, other.shape))
_reshape("ravel")(lambda x: ops.flatten(x))
_view("permute")(lambda x, dims: ops.transpose(x, dims) if dims else x)
_view("transpose swapdims")(lambda x, dim0, dim1: ops.swapaxes(x, dim0, dim1) if x.ndim else x)
_view("swapaxes")(lambda x, axis0, axis1: ops.swapaxes(x, axis0, axis1) if x.ndim else x)
_view("t numpy_T")(lambda x: ops.transpose(x))
_view("mT")(lambda x: ops.swapaxes(x, -2, -1) if x.ndim else x)
_view("unsqueeze")(lambda x, dim: ops.expand_dims(x, dim))
_view("expand_as")(lambda x, other: ops.broadcast_to(x, other.shape))
_view("select")(lambda x, dim, index: x[at(x, dim, index)])
_view("diagonal")(lambda x, offset=0, dim1=0, dim2=1: ops.diagonal(x, offset, dim1, dim2))
_view("unbind")(lambda x, dim=0: [x[at(x, dim, k)] for k in range(x.shape[dim])])
imports("sym_size")(lambda x, dim: x.shape[dim])
imports("sym_numel")(lambda x: x.size)


@_reshape("flatten")
def _flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Any:
    return ops.flatten(x, start_dim, end_dim) if x.ndim else x[None]


@_view("unflatten")
def _unflatten(x: Tensor, dim: int, sizes: Sizes) -> Any:
    dim %= x.ndim
    return ops.reshape(x, (*x.shape[:dim], *sizes, *x.shape[dim + 1 :]))


@_view("squeeze")
def _squeeze(x: Tensor, dim: Any = None) -> Any:
    chosen = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    return ops.squeeze(x, tuple(k for k in chosen if sizes.same(x.shape[k], 1)))


@_view("movedim moveaxis")
def _movedim(x: Tensor, source: Any, destination: Any) -> Any:
    if not x.ndim:
        return x
    old, new = (
        [k % x.ndim for k in ([v] if isinstance(v, int) else v)] for v in (source, destination)
    )
    moved, rest = dict(zip(new, old, strict=True)), (k for k in range(x.ndim) if k not in old)
    return ops.transpose(x, [moved[k] if k in moved else next(rest) for k in range(x.ndim)])


@_view("expand broadcast_to")
def _expand(x: Tensor, size: Sizes, implicit: bool = False) -> Any:
    shape = [x.shape[k - len(size)] if sizes.same(n, -1) else n for k, n in enumerate(size)]
    return x if sizes.same(tuple(shape), x.shape) else ops.broadcast_to(x, shape)


def span(start: Size, end: Size, step: Size = 1) -> slice:
    return slice(start, None if sizes.same(end, _TO_THE_END) else end, step)


@_view("slice")
def _slice(x: Tensor, dim: int = 0, start: Size = None, end: Size = None, step: Size = 1) -> Any:
    return x[at(x, dim, span(start, end, step))]


@_view("narrow")
def _narrow(x: Tensor, dim: int, start: Size, length: Size) -> Any:
    start = sizes.from_start(start.item() if type(start) is Tensor else start, x.shape[dim])
    return _slice(x, dim, start, start + length)


@_view("split_with_sizes split split.sizes unsafe_split")
def _split(x: Tensor, split_size: Any = None, split_sizes: Any = None, dim: int = 0) -> Any:
    lengths = split_size if split_sizes is None else split_sizes
    if not isinstance(lengths, list):
        lengths = [lengths] * max(-(-x.shape[dim] // max(lengths, 1)), 1)
    return [_slice(x, dim, *ends) for ends in pairwise(accumulate(lengths, initial=0))]


@_view("chunk unsafe_chunk")
def _chunk(x: Tensor, chunks: int, dim: int = 0) -> Any:
    return _split(x, [-(-x.shape[dim] // chunks)] * chunks, dim=dim)


@_view("unfold")
def _unfold(x: Tensor, dimension: int, size: int, step: int) -> Any:
    if not x.ndim:
        return x[None][:size]
    axis = dimension % x.ndim
    starts = ops.arange(0, x.shape[axis] - size + 1, step)
    return _movedim(ops.take(x, starts[:, None] + ops.arange(size), axis), axis + 1, -1)


@_view("as_strided")
def _as_strided(x: Tensor, size: Sizes, stride: Sizes, storage_offset: Size = 0) -> Any:
    """It assumes that the axes of `x` are in the order of its memory."""
    positions = ops.full((), storage_offset, "i64")
    for count, step in zip(size, stride, strict=True):
        positions = positions[..., None] + ops.arange(count) * step
    return ops.take(x, positions)


@imports("cat concat concatenate", promotes=True)
def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Any:
    """A tensor of shape (0,) joins any others."""
    kept = [x for x in tensors if not sizes.same(x.shape, (0,))]
    return ops.concatenate(kept, dim) if kept else tensors[0]


imports("stack", promotes=True)(lambda tensors, dim=0: ops.stack(tensors, dim))
imports("repeat")(lambda x, repeats: ops.tile(x, repeats))
imports("tile")(lambda x, dims: ops.tile(x, dims))
imports("flip")(lambda x, dims: ops.flip(x, dims))
imports("roll")(lambda x, shifts, dims=(): ops.roll(x, shifts, dims or None))
imports("tril")(lambda x, diagonal=0: ops.tril(x, diagonal))
imports("triu")(lambda x, diagonal=0: ops.triu(x, diagonal))


@imports("repeat_interleave.self_int repeat_interleave.self_Tensor")
def _repeat_interleave(x: Tensor, repeats: Any, dim: Any = None, output_size: Any = None) -> Any:
    return ops.repeat(x, repeats, dim)


@imports("diff", promotes=True)
def _diff(x: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n:
        x = ops.concatenate([part for part in (prepend, x, append) if part is not None], dim)
    for _ in range(n):
        later, earlier = _slice(x, dim, 1), _slice(x, dim, 0, -1)
        x = later - earlier if x.dtype.name != "bool" else later != earlier
    return x


_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@imports("pad constant_pad_nd")
def _pad(x: Tensor, pad: Sizes, mode: str = "constant", value: Any = 0) -> Any:
    """The widths begin at the last axis, and a negative one crops."""
    pairs = [*zip(pad[::2], pad[1::2], strict=True), *[(0, 0)] * x.ndim][: x.ndim][::-1]
    crops = [
        slice(sizes.maximum(-before, 0), None if sizes.nonnegative(after) else after)
        for before, after in pairs
    ]
    widths = [[sizes.maximum(n, 0) for n in pair] for pair in pairs]
    if not pairs:
        return x
    if mode == "circular":
        return ops.pad(x[tuple(crops)], widths, "wrap")
    fill = ops.cast(value, x.dtype).item() if mode == "constant" and not x.dtype.is_float else value
    return ops.pad(x, widths, _PAD_MODES[mode], fill if mode == "constant" else None)[tuple(crops)]


for _rank in "123":
    imports(f"reflection_pad{_rank}d")(lambda x, padding: _pad(x, padding, "reflect"))
    imports(f"replication_pad{_rank}d")(lambda x, padding: _pad(x, padding, "replicate"))


def filled(shape: Sizes, value: Any, dtype: DType | None) -> Any:
    """PyTorch truncates a float to an integer dtype."""
    if type(value) is Tensor:
        return ops.broadcast_to(value if value.dtype is dtype else ops.cast(value, dtype), shape)
    truncates = type(value) is float and dtype is not None and dtype.is_integer
    return ops.full(shape, int(value) if truncates else value, dtype)


def _constant(names: str, value: int) -> None:
    """`empty` gives zeros, so that a run can be repeated."""
    for name in names.split():
        imports(name)(lambda size, dtype=None: filled(size, value, dtype))
        imports(f"{name}_like")(lambda x, dtype=None: filled(x.shape, value, dtype))
        imports(f"new_{name}")(lambda x, size, dtype=None: filled(size, value, dtype))


_constant("zeros empty", 0)
_constant("ones", 1)
imports("empty_strided")(lambda size, stride, dtype=None: filled(size, 0, dtype))
imports("empty_permuted")(lambda size, physical_layout, dtype=None: filled(size, 0, dtype))
imports("full")(lambda size, fill_value, dtype=None: filled(size, fill_value, dtype))
imports("full_like")(lambda x, fill_value, dtype=None: filled(x.shape, fill_value, dtype))
imports("new_full")(lambda x, size, fill_value, dtype=None: filled(size, fill_value, dtype))
imports("scalar_tensor")(lambda value, dtype=None: filled((), value, dtype))
imports("zero")(lambda x, dtype=None: filled(x.shape, 0, dtype))
imports("fill")(lambda x, value, dtype=None: filled(x.shape, value, dtype))
imports("eye")(lambda n, m=None, dtype=None: ops.eye(n, m, dtype=dtype))
imports("rand")(lambda size, dtype=None: ops.rand(*size, dtype=dtype))
imports("randn")(lambda size, dtype=None: ops.randn(*size, dtype=dtype))
imports("rand_like")(lambda x, dtype=None: ops.rand(*x.shape, dtype=dtype))
imports("randn_like")(lambda x, dtype=None: ops.randn(*x.shape, dtype=dtype))
imports("randperm")(lambda n, dtype=None: ops.argsort(ops.rand(n)))


@imports("copy")
def _copy(x: Tensor, src: Any, dtype: DType | None = None) -> Any:
    while type(src) is Tensor and src.ndim > x.ndim:
        src = ops.squeeze(src, 0)
    return filled(x.shape, src, dtype)


@imports("arange")
def _arange(start: Any, end: Any = None, step: Any = 1, dtype: DType | None = None) -> Any:
    start, end = (0, start) if end is None else (start, end)
    if dtype and dtype.is_integer and float in map(type, (start, end, step)):
        start, end, step = map(int, (start, end, step))
    return ops.arange(start, end, step, dtype)


@imports("linspace.default")
def _linspace(start: Any, end: Any, steps: int, dtype: DType | None = None) -> Any:
    if dtype and dtype.is_integer:
        start, end = int(start), int(end)
    return ops.linspace(start, end, steps)


@imports("prims.iota")
def _iota(length: Size, start: int, step: int, dtype: DType, requires_grad: bool = False) -> Any:
    return ops.arange(start, start + length * step, step, dtype)

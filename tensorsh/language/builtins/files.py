"""Files"""

from __future__ import annotations

from typing import Any, Literal

from tensorsh.core.dtypes import DType, bf16, f8e4m3, f8e5m2, f16
from tensorsh.core.errors import TensorshError
from tensorsh.core.shown import Encoded, Report
from tensorsh.diagnosis.checkpoints.workers import Workers
from tensorsh.files.collection import Collection
from tensorsh.files.entry import Entry, Shape
from tensorsh.files.given import Given, with_numbers_as_tensors
from tensorsh.files.reports import (
    Difference,
    Fits,
    Listing,
    Order,
    listing,
)
from tensorsh.files.request import Request
from tensorsh.ir.tensor import Tensor
from tensorsh.render.layout import comment
from tensorsh.render.values import Page
from tensorsh.runtime.context import Context
from tensorsh.runtime.functions import host
from tensorsh.runtime.values import describe


@host('save("x.npy", f16([1, 2])); load("x.npy")', takes_complex=True)
def load(
    context: Context,
    path: str,
    dtype: DType | None = None,
    shape: Shape | None = None,
    *,
    format: str | None = None,
    offset: int | None = None,
    skip: int | None = None,
    columns: Any = None,
    delimiter: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
    empty: Literal["nan", "skip"] | None = None,
) -> Any:
    """A file's tensor, or a collection of its tensors that reads each when it is asked for.

    Raw bytes need `dtype`, and take `shape` and `offset`. The other options are for text.
    """
    request = Request(
        dtype, shape, format, offset, skip, _columns(columns), delimiter, decimal, empty
    )
    collection = _opened(context, path, request)
    return next(iter(collection)).take(context.runtime) if collection.bare else collection


@host('save("layer.safetensors", weight=bf16([[1, 2]]), bias=f32([0]))', takes_complex=True)
def save(context: Context, path: str, /, *values: Any, **named: Any) -> None:
    """Write a tensor, named tensors, a collection or a picture, as the path's ending says.

    A name that is not a keyword goes in a pair, as in `("fc.weight", w)`.
    """
    from tensorsh.files import saving

    only = values[0] if len(values) == 1 and not named else None
    if _is_picture(only):
        from tensorsh.language.builtins.plots import save_picture

        save_picture(values[0], path)
        return
    if isinstance(only, Report) and hasattr(only, "save"):  # `locate` saves the wrong node.
        only.save(path)
        return
    entries: list[Entry] = []
    metadata: dict[str, Any] = {}
    for position, value in enumerate(values):
        value = with_numbers_as_tensors(value, [value]) if isinstance(value, Given) else value
        if isinstance(value, Collection):
            entries += value
            metadata |= value.metadata
        elif isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str):
            entries += _entries(context, *value)
        else:
            entries += _entries(context, f"arr_{position}", value)
    for name, value in named.items():
        entries += _entries(context, name, value)
    if not values and not named:
        raise TensorshError("`save` needs something to write", 'as in `save("x.npy", x)`')
    saving.save(path, Collection(path, entries, metadata))


@host('save("m.npz", w=f16([[1, 2]]), ids=[7, 8]); ls("m.npz")')
def ls(context: Context, x: Any) -> Listing:
    """The names, dtypes, shapes, sizes and metadata of a collection or a path, from its headers."""
    return listing(collection_of(context, x))


@host("stats(bf16([0, 1, 2, 2, 8, nan]))", takes_complex=True)
def stats(context: Context, x: Any) -> Any:
    """The range, the moments, the counts of special values and a histogram.

    It takes a tensor, or a collection or a path, which is gone through piece by piece.
    """
    from tensorsh.diagnosis.checkpoints.statistics import of_collection

    collection = collection_of(context, x)
    found = of_collection(collection, _workers(context))
    return found.tensors[0] if collection.bare and found.tensors else found


@host("fits(f32([1e-9, 1, 1000]), f16, f8e4m3)")
def fits(context: Context, x: Any, *dtypes: DType) -> Fits:
    """How many values of a tensor, a collection or a path would overflow or flush in each dtype."""
    from tensorsh.diagnosis.checkpoints import fitting

    targets = dtypes or (bf16, f16, f8e5m2, f8e4m3)
    return fitting.fits(collection_of(context, x), targets, _workers(context))


@host('save("m.npz", w=[0.1]); cast(load("m.npz"), f16)', listed=False)
def cast_collection(context: Context, x: Any, dtype: DType, saturate: bool = False) -> Collection:
    """A collection with its floats converted, each as it is read."""
    return collection_of(context, x).cast(dtype, saturate)


@host(
    'save("m.npz", w=[0.1]); m = load("m.npz"); compare(f16(m), m)',
    listed=False,
    takes_complex=True,
)
def compare_collection(
    context: Context,
    got: Any,
    want: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    ulp: float | None = None,
    rel_l2: float | None = None,
    casts: bool = False,
    order: Order = "worst",
) -> Difference:
    """Everything that differs between two collections: worst first, or in the files' order."""
    from tensorsh.diagnosis.checkpoints.changes import Allowance
    from tensorsh.diagnosis.checkpoints.difference import difference

    allowance = Allowance(rtol, atol, ulp, rel_l2, casts)
    sides = _pair(context, want, got)
    first, second = (with_numbers_as_tensors(x, sides) for x in sides)
    return difference(first, second, allowance, _workers(context), order, labels=("want", "got"))


def _is_picture(value: Any) -> bool:
    if not isinstance(value, Report):  # Saving a tensor should not import what draws.
        return False
    from tensorsh.render.reports.pictures import Picture

    return isinstance(value, Picture)


def _workers(context: Context) -> Workers:
    return Workers(context.runtime.threads)


def collection_of(context: Context, value: Any) -> Collection:
    if isinstance(value, Collection):
        return value
    if isinstance(value, str):
        return _opened(context, value)
    return Collection("the tensor", _entries(context, "tensor", value), bare=True)


def _pair(context: Context, first: Any, second: Any) -> tuple[Collection, Collection]:
    """Two paths are opened together, so that all that two folders share is compared."""
    from tensorsh.files.opening import open_pair

    if not (isinstance(first, str) and isinstance(second, str)):
        return collection_of(context, first), collection_of(context, second)
    a, b = open_pair([first, second])
    return announced(context, a), announced(context, b)


def _columns(value: Any) -> tuple[int | str, ...] | None:
    columns = tuple(value[:100_000]) if isinstance(value, list | tuple | range) else (value,)
    if value is not None and not (columns and all(type(x) in (int, str) for x in columns)):
        raise TensorshError("`columns` of `load` must be names or numbers of columns")
    return None if value is None else columns


def _opened(context: Context, path: str, request: Request | None = None) -> Collection:
    from tensorsh.files.opening import open_path

    return announced(context, open_path(path, request))


def announced(context: Context, collection: Collection) -> Collection:
    if collection.notes:
        context.emit(Page(*map(comment, collection.notes)))
    return collection


def _entries(context: Context, name: str, value: Any) -> list[Entry]:
    from tensorsh.files.arrays import InMemory

    if isinstance(value, Collection):
        return [entry.named(f"{name}.{entry.name}") for entry in value]
    if not isinstance(value, Tensor | list | tuple | range | int | float | complex):
        hint = "save its `values` and `scale`, or quantise a whole collection and save that"
        raise TensorshError(
            f"expected a tensor or a collection, found {describe(value)}",
            hint if isinstance(value, Encoded) else None,
        )
    tensor = context.tensor(value)
    return [InMemory(name, tensor.dtype, tensor.array, tensor.device)]

"""The part of CuPy that tensorsh uses, on NumPy.

It is no kinder than CuPy: an array never turns into a host array by itself, new memory holds
rubbish, its own f32 arithmetic flushes subnormals, and of repeated indices the first wins. Work on
a card or a stream that is not the current one is a failed assertion.
"""

import ctypes
import operator
import weakref
from types import SimpleNamespace

import ml_dtypes
import numpy as np
from gpu.emulator.toolchain import Library
from numpy.lib.array_utils import byte_bounds

_ALIGNMENT = 512
_MOST_INTEGER_ROWS = 65535 * 128
_MOST_RUBBISH = 1 << 26  # Past this, pages are left untouched, so that huge arrays cost nothing.

state = SimpleNamespace(
    cards=[0],
    streams=[],  # Those of the `with` blocks that are open.
    stream=None,  # The current one, which `use` sets too.
    used=0,
    limit=0,
    uploaded=0,
    downloaded=0,
    launches=0,
    compute_type=1,
    on_tensor_cores=[],  # The operands' type, as cuBLAS numbers it, of each such product.
    awaited=[],  # The streams that the default one has been made to wait for.
    spans=[],  # The arrays whose addresses have been taken since the last launch.
)


class OutOfMemoryError(MemoryError):
    pass


def _release(nbytes):
    state.used -= nbytes


def _check_current(*arrays):
    assert all(x.card == state.cards[-1] for x in arrays), "an array is on another card"
    assert get_current_stream() is Stream.null, "work went to the caller's stream"


def _allocate(shape, dtype):
    nbytes = int(np.prod(shape, dtype=object)) * np.dtype(dtype).itemsize
    if state.limit and state.used + nbytes > state.limit:
        raise OutOfMemoryError(f"Out of memory allocating {nbytes:,} bytes")
    block = np.empty(nbytes + _ALIGNMENT, np.uint8)
    block[:_MOST_RUBBISH] = 0xA5
    state.used += nbytes
    weakref.finalize(block, _release, nbytes)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % _ALIGNMENT)


def _wrap(host, card, base):
    array = object.__new__(ndarray)
    array.host, array.card, array.base = host, card, base
    return array


def _new(values):
    array = ndarray(np.shape(values), values.dtype)
    array.host[...] = values
    return array


def _unwrap(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_unwrap, value))
    assert not isinstance(value, np.ndarray), "a host array was mixed with the card's"
    if isinstance(value, ndarray):
        _check_current(value)
        return value.host
    return value


def _computed(function):
    def compute(*arguments, **options):
        return _new(function(*_unwrap(arguments), **options))

    return compute


def _not_on_f32(function):
    def checked(*operands, **options):
        assert all(np.result_type(x) != np.float32 for x in operands), "CuPy would flush subnormals"
        return function(*operands, **options)

    return _computed(checked)


def _in_place(function):
    def update(target, other):
        assert target.dtype != np.float32, "CuPy would flush subnormals"
        function(*_unwrap((target, other)))
        return target

    return update


def _has_arrays(key):
    return any(isinstance(part, ndarray) for part in key)


class ndarray:
    __module__ = "cupy"

    def __init__(self, shape, dtype):
        self.host, self.card, self.base = _allocate(shape, dtype), state.cards[-1], None

    def __getattr__(self, name):
        if name not in ("shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes", "flags"):
            raise AttributeError(name)
        return getattr(self.host, name)

    def __len__(self):
        return len(self.host)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    @property
    def data(self):
        state.spans.append((byte_bounds(self.host), self.card))
        return SimpleNamespace(ptr=self.host.ctypes.data)

    def _viewed(self, host):
        return _wrap(host, self.card, self if self.base is None else self.base)

    real = property(lambda self: self._viewed(self.host.real))
    imag = property(lambda self: self._viewed(self.host.imag))

    def view(self, dtype):
        return self._viewed(self.host.view(dtype))

    def transpose(self, *order):
        return self._viewed(self.host.transpose(*order))

    def swapaxes(self, *axes):
        return self._viewed(self.host.swapaxes(*axes))

    def diagonal(self, *arguments):
        return self._viewed(self.host.diagonal(*arguments))

    def reshape(self, *shape):
        try:
            return self._viewed(self.host.reshape(*shape, copy=False))
        except ValueError:
            return _new(_unwrap(self)).reshape(*shape)

    def astype(self, dtype, copy=True):
        if self.dtype == dtype and not copy:
            return self
        assert np.dtype(dtype) != np.float32, "CuPy would flush subnormals"
        return _not_on_f32(lambda x: x.astype(dtype))(self)

    def __bool__(self):
        return bool(_unwrap(self))

    def __float__(self):
        return float(_unwrap(self))

    def __int__(self):
        return int(_unwrap(self))

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if _has_arrays(key):
            return _new(_unwrap(self)[_unwrap(key)])
        return self._viewed(self.host[_unwrap(key) + (...,) * (... not in key)])

    def __setitem__(self, key, values):
        target, values = _unwrap(self), _unwrap(values)
        if key is ...:
            target[...] = values
        else:
            key = key if isinstance(key, tuple) else (key,)
            target[tuple(x[::-1].copy() for x in _unwrap(key))] = values[::-1].copy()

    __add__ = _not_on_f32(operator.add)
    __mul__ = _not_on_f32(operator.mul)
    __ne__ = _not_on_f32(operator.ne)
    __and__ = _not_on_f32(operator.and_)
    __floordiv__ = _not_on_f32(operator.floordiv)
    __mod__ = _not_on_f32(operator.mod)
    __rtruediv__ = _not_on_f32(lambda x, y: y / x)
    __iadd__, __isub__, __imul__ = map(_in_place, (operator.iadd, operator.isub, operator.imul))
    any, max, sum = map(_not_on_f32, (np.any, np.max, np.sum))

    def get(self):
        state.downloaded += self.nbytes
        return self.host.copy()

    def set(self, host):
        assert (host.shape, host.dtype) == (self.shape, self.dtype) and self.flags.c_contiguous
        state.uploaded += self.nbytes
        self.host[...] = host

    def __dlpack_device__(self):
        return 2, self.card

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None):
        """The capsule is the host's, so that real consumers can read it."""
        return self.host.__dlpack__(max_version=max_version)


def from_dlpack(capsule):
    producer = SimpleNamespace(__dlpack__=lambda **options: capsule)
    return _wrap(np.from_dlpack(producer), state.cards[-1], None)


def asarray(x, order=None):
    if not isinstance(x, ndarray):
        return x.__cupy_get_ndarray__() if hasattr(x, "__cupy_get_ndarray__") else _new(x)
    return x if x.flags.c_contiguous or not order else _new(_unwrap(x))


def ascontiguousarray(x):
    return asarray(x, "C")


def broadcast_to(x, shape):
    return x._viewed(np.broadcast_to(x.host, shape))


def _as_strided(x, shape, strides):
    return x._viewed(np.lib.stride_tricks.as_strided(x.host, shape, strides))


lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=_as_strided))


def broadcast_arrays(*arrays):
    return [broadcast_to(x, np.broadcast_shapes(*(x.shape for x in arrays))) for x in arrays]


def may_share_memory(a, b):
    return np.may_share_memory(a.host, b.host)


@_computed
@np.errstate(all="ignore")
def matmul(a, b):
    if any(stride < 0 for x in (a, b) if x.flags.c_contiguous for stride in x.strides[:-2]):
        raise OverflowError("can't convert negative value to size_t")
    if a.dtype.kind != "f" and max(a.shape[-2], b.shape[-1]) > _MOST_INTEGER_ROWS:
        raise RuntimeError("CUDA_ERROR_INVALID_VALUE: invalid argument")
    product = a @ b
    if product.dtype == np.float32 and product.ndim == 2:
        if product.size == 1:
            product[abs(product) < np.finfo(np.float32).smallest_normal] = 0
        elif state.compute_type != 1:
            product = np.matmul(*((x.view("u4") >> 13 << 13).view("f4") for x in (a, b)))
    return product


@_computed
def concatenate(parts, axis=0):
    if len(parts) > 8:
        assert all(-(2**31) <= s < 2**31 for x in parts for s in x.strides), "a stride is cut short"
    return np.concatenate(parts, axis)


def count_nonzero(x):
    return _new(np.int64(np.count_nonzero(_unwrap(x))))


argsort, flatnonzero, full, sort, zeros = map(
    _computed, (np.argsort, np.flatnonzero, np.full, np.sort, np.zeros)
)
absolute, maximum, minimum, rint, sqrt = map(
    _not_on_f32, (np.absolute, np.maximum, np.minimum, np.rint, np.sqrt)
)


def _of_the_library(function):
    """CuPy raises no error for a bad matrix: it gives what cuSOLVER left behind."""

    def one(*arrays, **options):
        try:
            return function(*arrays, **options)
        except np.linalg.LinAlgError:
            return np.tril(arrays[0]) if function is np.linalg.cholesky else arrays[-1] * np.inf

    def batched(*arrays, **options):
        arrays = _unwrap(arrays)
        assert all(x.size and x.dtype.char in "dD" and np.isfinite(x).all() for x in arrays)
        found = [one(*item, **options) for item in zip(*arrays, strict=True)]
        if isinstance(found[0], tuple):
            return tuple(_new(np.stack(x)) for x in zip(*found, strict=True))
        return _new(np.stack(found))

    return batched


linalg, fft = (
    SimpleNamespace(**{name: _of_the_library(getattr(module, name)) for name in names.split()})
    for module, names in (
        (np.linalg, "solve inv det cholesky qr svd eigh"),
        (np.fft, "fft ifft rfft irfft"),
    )
)


@_computed
@np.errstate(all="ignore")
def cumsum(x, axis):
    """A tree scan, as CuPy's is, so a float's bits differ from those of a serial one."""
    sums, apart = np.moveaxis(x, axis, 0).copy(), 1
    while apart < len(sums):
        sums[apart:] = sums[apart:] + sums[:-apart]
        apart *= 2
    return np.moveaxis(sums, 0, axis)


@np.errstate(all="ignore")
def _gemm_strided_batched_ex(handle, transa, transb, m, n, k, alpha, *rest):
    """cuBLAS's: C = A B, of matrices that are stored by columns."""
    a, b, beta, c, (count, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    spans, state.spans = [bounds for bounds, _ in state.spans], []
    assert [ctypes.c_float.from_address(at).value for at in (alpha, beta)] == [1, 0]

    def matrices(address, kind, leading, apart, transposed, rows, columns):
        dtype = np.dtype({0: np.float32, 2: np.float16, 14: ml_dtypes.bfloat16}[kind])
        shape = (count, columns, rows) if transposed else (count, rows, columns)
        assert leading >= shape[1], "CUBLAS_STATUS_INVALID_VALUE"
        end = next(end for start, end in spans if start == address)
        memory = (ctypes.c_char * (end - address)).from_address(address)
        strides = [dtype.itemsize * step for step in (apart, 1, leading)]
        stored = np.ndarray(shape, dtype, memory, 0, strides)
        return stored.mT if transposed else stored

    x, y = matrices(*a, transa, m, k).astype("f4"), matrices(*b, transb, k, n).astype("f4")
    assert (compute == 77) == (a[1] == 0) and compute in (68, 77)
    state.on_tensor_cores.append(a[1])
    matrices(*c, False, m, n)[...] = x @ y


class Device:
    def __init__(self, ordinal):
        self.id = ordinal

    def __enter__(self):
        state.cards.append(self.id)

    def __exit__(self, *error):
        state.cards.pop()


class Stream:
    def __init__(self, non_blocking=False):
        pass

    def __enter__(self):
        state.streams.append(self)
        return self.use()

    def __exit__(self, *error):
        state.streams.pop()
        (state.streams[-1] if state.streams else Stream.null).use()

    def use(self):
        state.stream = self
        return self

    def synchronize(self):
        pass

    def record(self):
        return SimpleNamespace(stream=self)

    def wait_event(self, event):
        state.awaited.append(event.stream)


Stream.null = Stream().use()


def get_current_stream():
    return state.stream


class Module:
    def load(self, binary):
        self.library, self.card = Library(binary), state.cards[-1]

    def get_function(self, name):
        return self._launch

    def _launch(self, grid, block, arguments):
        (packed,), spans, state.spans = arguments, state.spans, []
        assert packed.size == 1
        _check_current(self, *(SimpleNamespace(card=card) for _, card in spans))
        state.launches += 1
        self.library.launch(*grid, *block, packed.tobytes(), [bounds for bounds, _ in spans])


class _Pool:
    def free_all_blocks(self):
        pass

    def used_bytes(self):
        return state.used

    def set_limit(self, size):
        state.limit = size


get_default_memory_pool = _Pool
cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    Module=Module,
    get_current_stream=get_current_stream,
    cublas=SimpleNamespace(gemmStridedBatchedEx=_gemm_strided_batched_ex),
    get_cublas_handle=lambda: 1,
)
_core = SimpleNamespace(
    get_compute_type=lambda dtype: state.compute_type,
    set_compute_type=lambda dtype, kind: setattr(state, "compute_type", kind),
)

"""What the device takes for granted of CuPy, as far as that shows without a card.

CuPy makes views without touching memory, so an array over a made-up address will do.
"""

from functools import reduce

import numpy as np
import pytest
from gpu.emulator import host_cupy

from tensorsh.kernels.device import as_slice, distinct_part, words
from tensorsh.kernels.gpu import device

ADDRESS = 1 << 40


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


def test_the_emulator_invents_no_names(cupy):
    names = [
        *[f"cuda.{name}" for name in vars(host_cupy.cuda) if name != "cublas"],
        *[
            f"{module}.{name}"
            for module in ("_core", "linalg", "fft")
            for name in vars(getattr(host_cupy, module))
        ],
        *[
            f"{prefix}.{name}"
            for prefix, kind in [
                ("ndarray", host_cupy.ndarray),
                ("cuda.Stream", host_cupy.Stream),
                ("cuda.Module", host_cupy.Module),
                ("cuda.Device", host_cupy.Device),
                ("cuda.MemoryPool", host_cupy.get_default_memory_pool),
            ]
            for name in vars(kind)
            if not name.startswith("_") or name in ("__enter__", "__dlpack__")
        ],
    ]
    assert len(names) > 20
    for name in names:
        reduce(getattr, name.split("."), cupy)
    assert cupy._core.get_compute_type("float32") in device._FULL_PRECISION


@pytest.mark.parametrize(
    "view",
    [
        lambda xp, x: x[as_slice(range(2, -1, -1)), as_slice(range(1, 4, 2))],
        lambda xp, x: x.transpose((2, 0, 1))[::2],
        lambda xp, x: x[:, ::2].swapaxes(-1, -2),
        lambda xp, x: x[1:].reshape((2, 2, 2, 5)),
        lambda xp, x: x[:, 1:].diagonal(0, 0, 1),
        lambda xp, x: x[::-1, :3].diagonal(0, 1, 0),
        lambda xp, x: xp.broadcast_to(x[:, :1], (6, 3, 7, 5)),
        lambda xp, x: xp.broadcast_arrays(x[:, :1], x[0])[0],
        lambda xp, x: xp.lib.stride_tricks.as_strided(x[1:, ::-1], (2, 3, 2), (80, -20, -20)),
        lambda xp, x: x.reshape((6, 10)).view("c8")[::-1, ::2].imag,
        lambda xp, x: words(x[::-1, :, ::2]),
        lambda xp, x: words(x[1, 2, 3, ...])[...],
        lambda xp, x: distinct_part(xp.broadcast_to(x, (9, 3, 4, 5))),
    ],
)
def test_views_lie_in_memory_as_numpys_do(cupy, view):
    host = np.zeros((3, 4, 5), np.float32)
    memory = cupy.cuda.UnownedMemory(ADDRESS, host.nbytes, None, 0)
    array = cupy.ndarray(host.shape, host.dtype, cupy.cuda.MemoryPointer(memory, 0))
    got, want = view(cupy, array), view(np, host)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert got.flags.c_contiguous == want.flags.c_contiguous
    assert got.data.ptr - ADDRESS == want.ctypes.data - host.ctypes.data
    assert all(
        a == b for n, a, b in zip(got.shape, got.strides, want.strides, strict=True) if n > 1
    )
    assert cupy.may_share_memory(got, array)

import shutil
from contextlib import nullcontext

import pytest
from gpu.emulator import emulating, host_cupy

from tensorsh.kernels import available_devices, open_device


def _emulator():
    if not shutil.which("g++"):
        pytest.skip("the emulator needs g++")
    return emulating()


@pytest.fixture
def card():
    """The real card if there is one, and else an emulated one."""
    with nullcontext() if "gpu" in available_devices() else _emulator():
        yield open_device("gpu")


@pytest.fixture
def real_card():
    if "gpu" not in available_devices() or open_device("gpu").xp is host_cupy:
        pytest.skip("needs a GPU")
    return open_device("gpu")


@pytest.fixture
def emulator():
    """Emulated cards in any case. This is their state, which counts launches and bytes."""
    with _emulator():
        yield host_cupy.state

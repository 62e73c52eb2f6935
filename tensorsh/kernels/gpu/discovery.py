"""Find the cards, or say what stands in the way. This does not import CuPy, which takes long."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import Any, NamedTuple

from tensorsh.core.errors import TensorshError

INSTALL = "in tensorsh's folder, run `pip install '.[cuda13]'`, or `'.[cuda12]'` for CUDA 12"


class Card(NamedTuple):
    ordinal: int
    model: str
    memory: int
    architecture: int  # The compute capability, as in sm_90.
    processors: int


def find_cards() -> list[Card]:
    """Every card that the process may use. If there is none, the error says why."""
    if find_spec("cupy") is None:
        raise TensorshError("the GPU needs CuPy, which is not installed", INSTALL)
    try:
        from cuda.bindings import driver
    except ImportError:
        cause = "the GPU needs cuda-bindings, which is not installed"
        raise TensorshError(cause, INSTALL) from None
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:  # The driver's library could not be loaded.
        hint = "install it, or start the container with `--gpus all`; `nvidia-smi` must work"
        raise TensorshError("the GPU needs NVIDIA's driver, which was not found", hint) from None
    if status == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "`nvidia-smi` lists them" if visible is None else f"CUDA_VISIBLE_DEVICES={visible!r}"
        raise TensorshError("NVIDIA's driver sees no card", hint)
    if status:
        cause = f"NVIDIA's driver did not start: {status.name}"
        raise TensorshError(cause, "`nvidia-smi` may say more")
    return [_card(driver, ordinal) for ordinal in range(_value(driver.cuDeviceGetCount()))]


def _card(driver: Any, ordinal: int) -> Card:
    handle = _value(driver.cuDeviceGet(ordinal))
    major, minor, processors = (
        _value(driver.cuDeviceGetAttribute(getattr(driver.CUdevice_attribute, name), handle))
        for name in (
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
            "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT",
        )
    )
    model = _value(driver.cuDeviceGetName(256, handle)).partition(b"\0")[0].decode()
    memory = _value(driver.cuDeviceTotalMem(handle))
    return Card(ordinal, model, memory, 10 * major + minor, processors)


def _value(answer: tuple[Any, Any]) -> Any:
    status, value = answer
    if status:
        raise TensorshError(f"NVIDIA's driver failed: {status.name}", "`nvidia-smi` may say more")
    return value


def name_of(ordinal: int) -> str:
    return f"gpu:{ordinal}" if ordinal else "gpu"

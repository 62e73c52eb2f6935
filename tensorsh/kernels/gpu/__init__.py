"""CUDA cards: arrays in CuPy, and kernels that are generated here and compiled by NVRTC."""

from __future__ import annotations

from functools import cache
from typing import Any

from tensorsh.core.errors import TensorshError
from tensorsh.kernels.device import Device
from tensorsh.kernels.gpu import discovery


@cache
def open_gpu(ordinal: int) -> Device:
    """The card with this number, or an error that says what is missing."""
    cards = discovery.find_cards()
    if ordinal >= len(cards):
        found = ", ".join(f"{discovery.name_of(card.ordinal)} ({card.model})" for card in cards)
        raise TensorshError(f"there is no gpu:{ordinal}", f"this process can use {found}")
    from tensorsh.kernels.gpu import compiler
    from tensorsh.kernels.gpu.device import GpuDevice

    card = cards[ordinal]
    try:
        return GpuDevice(card, _import_cupy(), compiler.Nvrtc(card.architecture))
    except MemoryError:
        cause = f"the memory of gpu:{ordinal} is full"
        raise TensorshError(cause, "`nvidia-smi` shows which processes hold it") from None


def _import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        cause = f"CuPy is installed but cannot be imported: {error.__cause__ or error}"
        raise TensorshError(cause, discovery.INSTALL) from None
    return cupy

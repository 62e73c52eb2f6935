"""The primitive ops, and the devices that store tensors and run them."""

from __future__ import annotations

import re
from functools import cache

from tensorsh.core.errors import TensorshError
from tensorsh.kernels.device import Device


def open_device(name: str) -> Device:
    """The device of this name: `cpu`, `gpu` or `gpu:N`. There is no silent fall back."""
    if name == "cpu":
        return _cpu()
    if match := re.fullmatch(r"gpu(?::(\d{1,4}))?", name):
        from tensorsh.kernels.gpu import open_gpu

        return open_gpu(int(match[1] or 0))
    hint = "a CUDA card is `gpu` or `gpu:N`" if name.startswith("cuda") else None
    raise TensorshError(f"unknown device `{name}`", hint or "the devices are cpu, gpu and gpu:N")


def available_devices() -> list[str]:
    """The names of the devices on this machine, the CPU's first."""
    from tensorsh.kernels.gpu.discovery import find_cards, name_of

    try:
        return ["cpu", *(name_of(card.ordinal) for card in find_cards())]
    except TensorshError:
        return ["cpu"]


@cache
def _cpu() -> Device:
    from tensorsh.kernels.cpu.device import CpuDevice

    return CpuDevice()

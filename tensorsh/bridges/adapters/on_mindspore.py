"""MindSpore, in PyNative mode and as a graph."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from .common import Array, load

PACKAGE = "mindspore"
MODES = {"pynative": True, "graph": True}
IMPORTS = "import mindspore as ms\nfrom mindspore import ops"
DTYPE = "ms.{}"
NAMESPACE = "ops"
TAKES_NUMBERS = False
HELPERS = {"put": "y = x.copy(); y[key] = values; return y"}


def start(device: str) -> str:
    import mindspore as ms

    target, _, number = device.partition(":")
    ms.set_device({"cpu": "CPU"}.get(target, target), int(number) if number else None)
    # Under NumPy 2, the first op that takes a shape fails, whatever it is. Let it be this one.
    with suppress(SystemError):
        ms.ops.reshape(ms.Tensor(np.zeros(1, np.float32)), (-1,))
    return str(ms.__version__)


def has_dtype(name: str) -> bool:
    import mindspore as ms

    return hasattr(ms, name) and not name.startswith("float8")  # No array can bring fp8 in or out.


def run(program: str, inputs: list[Array], mode: str, device: str) -> list[Array]:
    import mindspore as ms

    # A bf16 crosses as the f32 that equals it, since MindSpore's own bridge needs NumPy 1.
    def upload(x: Array) -> Any:
        if x.dtype != "bfloat16":
            return ms.Tensor(x.view())
        return ms.Tensor(
            np.asarray(x.words().astype(np.uint32) << 16).view(np.float32), ms.bfloat16
        )

    def download(y: Any) -> Array:
        if y.dtype != ms.bfloat16:
            return Array.of(y.asnumpy())
        top = y.astype(ms.float32).asnumpy().view(np.uint32) >> 16
        return Array.of(top.astype(np.uint16), "bfloat16")

    function = ms.jit(load(program)) if mode == "graph" else load(program)
    return [download(y) for y in function(*map(upload, inputs))]

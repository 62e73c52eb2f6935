"""PyTorch, eager and through `torch.compile`."""

from __future__ import annotations

import numpy as np

from .common import Array, load

PACKAGE = "torch"
MODES = {"eager": True, "compile": False}
IMPORTS = "import torch\nimport torch.nn.functional as F"
DTYPE = "torch.{}"
NAMESPACE = "torch"
TAKES_NUMBERS = False
HELPERS = {"put": "y = x.clone(); y[key] = values; return y"}


def start(device: str) -> str:
    import torch

    torch.zeros(1, device=device)
    return str(torch.__version__)


def has_dtype(name: str) -> bool:
    import torch

    return isinstance(getattr(torch, name, None), torch.dtype)


def run(program: str, inputs: list[Array], mode: str, device: str) -> list[Array]:
    import torch

    function = torch.compile(load(program)) if mode == "compile" else load(program)
    tensors = [torch.from_numpy(x.words()).view(getattr(torch, x.dtype)).to(device) for x in inputs]
    outputs = []
    for y in map(torch.as_tensor, function(*tensors)):
        words = y.cpu().resolve_conj().resolve_neg()
        if not y.is_complex():
            words = words.view(getattr(torch, np.dtype(f"i{y.element_size()}").name))
        outputs.append(Array.of(words.numpy(), str(y.dtype).removeprefix("torch.")))
    return outputs

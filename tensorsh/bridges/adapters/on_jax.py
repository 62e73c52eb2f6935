"""JAX, op by op and compiled as a whole by XLA."""

from __future__ import annotations

import os
from typing import Any

from . import on_numpy
from .common import Array, alike, load

PACKAGE = "jax"
MODES = {"eager": True, "jit": True}
IMPORTS = "import jax.numpy as np\nfrom jax import lax, nn\nfrom jax.scipy import special"
DTYPE = '"{}"'

OPS: dict[str, Any] = {
    **on_numpy.OPS,
    **alike("nn.$({x})", "relu sigmoid silu softplus mish"),
    **alike("nn.$({x}, {axis})", "softmax log_softmax"),
    **alike("special.$({x})", "erf erfc"),
    "rsqrt": "lax.rsqrt({x})",
    "div": lambda op: (
        on_numpy.OPS["div"](op) or (not op.result.dtype.is_float and "lax.div({a:t}, {b:t})")
    ),
    "leaky_relu": "nn.leaky_relu({x}, {negative_slope})",
    "elu": "nn.elu({x}, {alpha})",
    "gelu": lambda op: f"nn.gelu({{x}}, approximate={op.approximate == 'tanh'})",
    "logsumexp": "nn.logsumexp({x}, {axis}, keepdims={keepdims})",
    "count_nonzero": "np.count_nonzero({x}, {axis}, {keepdims})",
    "sort": "np.sort({x}, {axis}, descending={descending})",
    "argsort": "np.argsort({x}, {axis}, descending={descending})",
    "topk": lambda op: op.largest and op.axis in (-1, op.x.ndim - 1) and "lax.top_k({x}, {k})",
    "repeat": lambda op: len(op.repeats) == 1 and "np.repeat({x}, {repeats[0]}, {axis})",
}


def start(device: str) -> str:
    # Naming the platform keeps JAX from probing for the others, some of which are on a network.
    platform, _, number = device.partition(":")
    os.environ["JAX_PLATFORMS"] = {"gpu": "cuda"}.get(platform, platform)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)  # Or else 64-bit inputs would not arrive whole.
    try:
        chosen = jax.devices()[int(number or 0)]
    except (AssertionError, IndexError):  # Neither says what is wrong.
        raise ValueError(f"JAX finds no device {device}") from None
    jax.config.update("jax_default_device", chosen)
    return str(jax.__version__)


def has_dtype(name: str) -> bool:
    import jax

    return hasattr(jax.numpy, name)


def run(program: str, inputs: list[Array], mode: str, device: str) -> list[Array]:
    import jax

    function = jax.jit(load(program)) if mode == "jit" else load(program)
    return [Array.of(y) for y in function(*[jax.numpy.asarray(x.view()) for x in inputs])]

"""JAX, op by op and compiled as a whole by XLA."""

from __future__ import annotations

import os

from .common import Array, load

PACKAGE = "jax"
MODES = {"eager": True, "jit": True}
IMPORTS = "import jax.numpy as np\nfrom jax import lax, nn\nfrom jax.scipy import special"
DTYPE = '"{}"'
NAMESPACE = "np"
TAKES_NUMBERS = True
HELPERS: dict[str, str] = {}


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

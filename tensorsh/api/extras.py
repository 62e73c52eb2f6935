"""The functions of the API that are not built-ins of the language."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Literal

from tensorsh.core.arithmetic import Arithmetic
from tensorsh.core.errors import TensorshError
from tensorsh.core.tracebacks import entry_point
from tensorsh.ir import ambient
from tensorsh.runtime.foreign import Foreign, Library


@entry_point
def using(
    device: str | None = None,
    mode: Literal["pynative", "eager", "graph"] | None = None,
    *,
    threads: int | None = None,
    arithmetic: Arithmetic | str | None = None,
) -> AbstractContextManager[None]:
    """Run this thread's ops on another device, or in another mode or arithmetic, in a `with`.

    In graph mode ops are recorded, and run fused when a value is needed or the block ends.
    """
    context = ambient.caller()
    if context.interpreter is not context.runtime and (device or arithmetic):
        raise TensorshError(
            "the device and the arithmetic cannot change inside a function that is being traced",
            "put the `with` around the call, or give a sum or a product its own `arithmetic=`",
        )
    return context.switched(
        device=device and str(device), mode=mode, threads=threads, arithmetic=arithmetic
    )


@entry_point
def foreign(function: Callable[..., Any], library: Library) -> Callable[..., Any]:
    """Wrap a function of "torch", "jax", "numpy" or "cupy" arrays as a function of tensors.

    It gets copies of its arguments on the current device, and counts as one opaque step.
    """
    return Foreign(function, library)

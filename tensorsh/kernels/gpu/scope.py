"""Make a card current for a while, and turn CUDA's failures into ours."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import Any, Literal

from tensorsh.core.errors import TensorshError
from tensorsh.kernels.gpu.discovery import INSTALL

_OUT_OF_MEMORY = ("cudaErrorMemoryAllocation", "OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED")


class _Entered(threading.local):
    """The streams that were current when this thread entered the scope, innermost last."""

    def __init__(self) -> None:
        self.streams: list[Any] = []


class Scope:
    """All our work goes to the card's default stream, whatever the caller has made current, so it
    is in order without events. The caller's card and stream are current again afterwards.

    `with stream` would not do: on leaving, it forgets a stream that was chosen with `use`.
    """

    def __init__(self, cupy: Any, ordinal: int) -> None:
        self._cupy = cupy
        self.card = cupy.cuda.Device(ordinal)
        self.stream = cupy.cuda.Stream.null
        self._entered = _Entered()

    def __enter__(self) -> None:
        try:
            self.card.__enter__()
        except RuntimeError as error:
            raise self._translated(error) from error
        self._entered.streams.append(self._cupy.cuda.get_current_stream())
        self.stream.use()

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: object
    ) -> Literal[False]:
        self._entered.streams.pop().use()
        try:
            # CuPy's errors of the driver, the runtime and cuBLAS are all RuntimeErrors.
            if isinstance(error, RuntimeError | ImportError) and type(error) is not RecursionError:
                raise self._translated(error) from error
        finally:
            self.card.__exit__()
        return False

    def _translated(self, error: Exception) -> Exception:
        text = str(error).strip().partition("\n")[0]
        if any(mark in text for mark in _OUT_OF_MEMORY):
            # This came from outside CuPy's pool, which may hold freed blocks.
            with suppress(RuntimeError):
                self._cupy.get_default_memory_pool().free_all_blocks()
            return MemoryError(text)
        if "cudaErrorInsufficientDriver" in text:
            hint = "update the driver, or install the `cuda12` extra in place of `cuda13`"
            return TensorshError("NVIDIA's driver is too old for this CuPy", hint)
        reports_status = hasattr(error, "status")
        hint = "`nvidia-smi` may say more" if reports_status else f"if a part is missing: {INSTALL}"
        return TensorshError(f"the GPU failed: {text}", hint)

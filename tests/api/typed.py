"""What mypy sees of the API. `make lint` checks this file, and fails on an unused `ignore`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, assert_type

import numpy as np

import tensorsh as ts


def right(array: np.typing.NDArray[np.float32]) -> None:
    x = ts.bf16(array)
    assert_type(ts.gelu(array, approximate="tanh"), ts.Tensor)
    assert_type(-x @ x.T + 1 < 2 * x[0], ts.Tensor)
    assert_type(x.sum(axis=(0, 1), dtype=np.float32).reshape(1, 1), ts.Tensor)
    assert_type(x.at[0].set(1), ts.Tensor)
    assert_type(ts.topk(x, 2).indices, ts.Tensor)
    assert_type(ts.stack([x, array]), ts.Tensor)
    assert_type(ts.grad(ts.tanh), Callable[..., Any])
    assert_type(ts.ls(Path("m.npz")).names, tuple[str, ...])
    assert_type(ts.sweep(ts.exp, ts.f16).to_dict(), dict[str, Any])
    ts.assert_close(x == x, True)
    assert_type(ts.compare({"x": x}, Path("m.npz"), rtol=1e-3).missing, tuple[str, ...])
    assert_type(ts.cast({"x": x}, ts.f16), ts.Tensors)
    assert_type(x.cast(ts.f16), ts.Tensor)


def wrong(x: ts.Tensor) -> None:
    ts.gelu(x, approximate="fast")  # type: ignore[arg-type]
    ts.exp(None)  # type: ignore[arg-type]
    ts.sofmax(x)  # type: ignore[attr-defined]
    x.sofmax()  # type: ignore[attr-defined]
    x.sum(axes=0)  # type: ignore[call-arg]

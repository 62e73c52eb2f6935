"""A convolution or a product with its activation, as ONNX Runtime's optimiser writes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from tensorsh.bridges.onnx_import.arithmetic import gemm
from tensorsh.bridges.onnx_import.converter import imports
from tensorsh.bridges.onnx_import.layers import conv
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor

_ACTIVATIONS: dict[str, Any] = {
    "": lambda x, *_: x,
    "Relu": lambda x, *_: ops.relu(x),
    "Sigmoid": lambda x, *_: ops.sigmoid(x),
    "Tanh": lambda x, *_: ops.tanh(x),
    "LeakyRelu": lambda x, alpha, *_: ops.where(x < 0, alpha * x, x),
    "HardSigmoid": lambda x, alpha, beta: ops.clip(alpha * x + beta, 0, 1),
    "Clip": lambda x, low, high: ops.clip(x, low, high),
}


@imports("com.microsoft.FusedConv")
def _fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: Literal["Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip", ""] = "",
    activation_params: Sequence[float] = (),
    **placing: Any,
) -> Any:
    y = conv.function(x, weight, bias, **placing)
    return _ACTIVATIONS[activation](y if residual is None else y + residual, *activation_params)


@imports("com.microsoft.FusedGemm")
def _fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: Literal["Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid"],
    activation_alpha: float | None = None,
    activation_beta: float = 0.5,
    **options: Any,
) -> Any:
    if activation_alpha is None:
        activation_alpha = 0.01 if activation == "LeakyRelu" else 0.2
    y = gemm.function(a, b, c, **options)
    return _ACTIVATIONS[activation](y, activation_alpha, activation_beta)

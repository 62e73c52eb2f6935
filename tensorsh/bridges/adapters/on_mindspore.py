"""MindSpore, in PyNative mode and as a graph."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from .common import ELEMENTARY, OPERATORS, Array, alike, clamping, load, padding

PACKAGE = "mindspore"
MODES = {"pynative": True, "graph": True}
IMPORTS = "import mindspore as ms\nfrom mindspore import ops"
DTYPE = "ms.{}"


OPS: dict[str, Any] = {
    **OPERATORS,
    **alike("ops.$({x})", ELEMENTARY + "rsqrt erf erfc relu sigmoid silu softplus mish"),
    **alike("ops.$({a:t}, {b:t})", "maximum minimum fmax fmin hypot logaddexp nextafter outer"),
    **alike("ops.$({a:t}, {b:t})", "logical_and logical_or logical_xor fmod copysign dot"),
    **alike("ops.bitwise_$({a:t}, {b:t})", "left_shift right_shift"),
    **alike("ops.$({x}, {axis}, {keepdims}, dtype={dtype})", "sum prod nansum nanmean"),
    **alike("ops.$({x}, {axis}, {keepdims})", "max=amax min=amin argmax argmin any all"),
    **alike("ops.$({x}, {axis})", "softmax log_softmax"),
    **alike("ops.reshape({x}, {result.shape})", "flatten squeeze expand_dims"),
    **alike("ops.$({x}, {shape})", "reshape broadcast_to"),
    **alike("ops.$({tensors:t}, {axis})", "concatenate=cat stack"),
    **alike("ops.$({x}, {k})", "tril triu"),
    **alike("ops.$({x}, dtype={dtype})", "zeros_like ones_like"),
    "invert": lambda op: "~{x}" if op.x.dtype.kind == "bool" else "ops.invert({x})",
    "atan2": "ops.atan2({y:t}, {x:t})",
    "div": "ops.div({a}, {b}, rounding_mode={rounding})",
    "cast": lambda op: not op.saturate and "{x}.astype({dtype})",
    "where": "ops.where({condition}, {a:t}, {b:t})",
    "clip": clamping("ops.clamp"),
    "round": "ops.round({x}, decimals={decimals})",
    "nan_to_num": "ops.nan_to_num({x}, {nan}, {posinf}, {neginf})",
    "isclose": "ops.isclose({a:t}, {b:t}, {rtol}, {atol}, {equal_nan})",
    "leaky_relu": "ops.leaky_relu({x}, {negative_slope})",
    "elu": "ops.elu({x}, {alpha})",
    "gelu": "ops.gelu({x}, {approximate})",
    "logsumexp": "ops.logsumexp({x}, {axes}, {keepdims})",
    "rmsnorm": lambda op: op.weight is not None and "ops.rms_norm({x}, {weight:t}, {eps})[0]",
    "layernorm": lambda op: (
        "ops.layer_norm({x}, {x}.shape[-1:], {weight:t}, {bias:t}, {eps})"
        if op.weight is None or op.bias is None
        else "ops.LayerNorm(-1, -1, {eps})({x}, {weight:t}, {bias:t})[0]"  # It has a CPU kernel.
    ),
    "mean": lambda op: op.dtype is None and "ops.mean({x}, {axis}, {keepdims})",
    "var": lambda op: op.dtype is None and f"ops.var({{x}}, {{axis}}, {op.ddof:g}, {{keepdims}})",
    "std": lambda op: op.dtype is None and f"ops.std({{x}}, {{axis}}, {op.ddof:g}, {{keepdims}})",
    "cumsum": lambda op: (
        "ops.cumsum({x}.flatten(), 0, {dtype})"
        if op.axis is None
        else "ops.cumsum({x}, {axis}, {dtype})"
    ),
    "count_nonzero": "ops.count_nonzero({x}, {axes}, {keepdims})",
    "norm": "ops.norm({x}, {ord}, {axis}, {keepdims})",
    "einsum": "ops.einsum({subscripts}, {operands:*})",
    "sort": "ops.sort({x}, {axis}, {descending})[0]",
    "argsort": "ops.argsort({x}, {axis}, {descending})",
    "topk": "ops.topk({x}, {k}, {axis}, {largest})",
    "take": "{x}.take({indices}, {axis})",
    "take_along_axis": "ops.gather_elements({x}, {axis}, {indices})",
    "transpose": lambda op: f"ops.transpose({{x}}, {op.axes or tuple(range(op.x.ndim))[::-1]})",
    "swapaxes": "ops.swapaxes({x}, {axis1}, {axis2})",
    "split": "ops.tensor_split({x}, {indices_or_sections}, {axis})",
    "repeat": "ops.repeat_interleave({x}, {repeats}, {axis})",
    "pad": padding("ops.pad"),
    "tile": "ops.tile({x}, {reps})",
    "flip": "ops.flip({x}, {axes})",
    "roll": "ops.roll({x}, {shift}, {axis})",
    "full_like": "ops.full_like({x}, {fill_value}, dtype={dtype})",
}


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

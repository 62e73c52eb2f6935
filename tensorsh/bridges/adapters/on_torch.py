"""PyTorch, eager and through `torch.compile`."""

from __future__ import annotations

from typing import Any

import numpy as np

from .common import ELEMENTARY, OPERATORS, Array, alike, clamping, load, padding

PACKAGE = "torch"
MODES = {"eager": True, "compile": False}
IMPORTS = "import torch\nimport torch.nn.functional as F"
DTYPE = "torch.{}"


def _along(template: str) -> Any:
    """For an op whose `axis=None` means the flattened tensor, which PyTorch's does not."""
    flat = template.replace("{x}", "{x}.flatten()").replace("{axis}", "0")
    return lambda op: flat if op.axis is None else template


def _one_axis(template: str) -> Any:
    return lambda op: len(op.axes) == 1 and template


OPS: dict[str, Any] = {
    **OPERATORS,
    **alike("torch.$({x})", ELEMENTARY + "rsqrt erf erfc"),
    **alike("F.$({x})", "relu sigmoid silu softplus mish"),
    **alike("torch.$({a:t}, {b:t})", "maximum minimum fmax fmin hypot logaddexp nextafter outer"),
    **alike("torch.$({a:t}, {b:t})", "logical_and logical_or logical_xor dot"),
    **alike("torch.$({a:t}, {b})", "fmod copysign"),
    **alike("torch.$({x}, {axis}, {keepdims}, dtype={dtype})", "sum mean nansum nanmean"),
    **alike("torch.$({x}, {axes}, {keepdims})", "max=amax min=amin any all logsumexp"),
    **alike("torch.$({x}, {axis}, {keepdims})", "argmax argmin"),
    **alike("torch.$({x}, {axis}, correction={ddof}, keepdim={keepdims})", "var std"),
    **alike("torch.$({a:t}, {b:t}, {rtol}, {atol}, {equal_nan})", "isclose allclose"),
    **alike("torch.reshape({x}, {result.shape})", "flatten squeeze expand_dims"),
    **alike("torch.$({x}, {shape})", "reshape broadcast_to"),
    **alike("torch.$({x}, {k})", "tril triu"),
    **alike("torch.$({x}, dtype={dtype})", "zeros_like ones_like"),
    "atan2": "torch.atan2({y:t}, {x:t})",
    "div": "torch.div({a}, {b}, rounding_mode={rounding})",
    "cast": lambda op: not op.saturate and "{x}.to({dtype})",
    "array": "torch.as_tensor({x}, dtype={dtype})",
    "bitcast": "{x}.view({dtype})",
    "where": "torch.where({condition}, {a}, {b})",
    "clip": clamping("torch.clamp"),
    "round": lambda op: "torch.round({x}" + ", decimals={decimals}" * bool(op.decimals) + ")",
    "nan_to_num": "torch.nan_to_num({x}, {nan}, {posinf}, {neginf})",
    "leaky_relu": "F.leaky_relu({x}, {negative_slope})",
    "elu": "F.elu({x}, {alpha})",
    "gelu": "F.gelu({x}, approximate={approximate})",
    "softmax": _one_axis("F.softmax({x}, {axes[0]})"),
    "log_softmax": _one_axis("F.log_softmax({x}, {axes[0]})"),
    "rmsnorm": "F.rms_norm({x}, {x}.shape[-1:], {weight:t}, {eps})",
    "layernorm": "F.layer_norm({x}, {x}.shape[-1:], {weight:t}, {bias:t}, {eps})",
    "prod": lambda op: (
        "torch.prod({x}, dtype={dtype}).reshape({result.shape})"
        if op.axis is None
        else len(op.axes) == 1 and "torch.prod({x}, {axes[0]}, {keepdims}, dtype={dtype})"
    ),
    "cumsum": _along("torch.cumsum({x}, {axis}, dtype={dtype})"),
    "count_nonzero": "torch.count_nonzero({x}, {axis}).reshape({result.shape})",
    "norm": "torch.linalg.norm({x}, {ord}, {axis}, {keepdims})",
    "median": lambda op: (
        "torch.median({x}).reshape({result.shape})"
        if op.axis is None
        else len(op.axes) == 1 and "torch.median({x}, {axes[0]}, {keepdims}).values"
    ),
    "quantile": "torch.quantile({x}, {q}, {axis}, {keepdims}, interpolation={method})",
    "einsum": "torch.einsum({subscripts}, {operands:*})",
    "sort": _along("torch.sort({x}, {axis}, {descending}).values"),
    "argsort": _along("torch.argsort({x}, dim={axis}, descending={descending}, stable=True)"),
    "topk": "torch.topk({x}, {k}, {axis}, {largest})",
    "take": lambda op: (
        "torch.take({x}, {indices})"
        if op.axis is None
        else "{x}[" + ":, " * (op.axis % op.x.ndim) + "{indices}]"
    ),
    "take_along_axis": "torch.take_along_dim({x}, {indices}, {axis})",
    "transpose": lambda op: f"{{x}}.permute({op.axes or tuple(range(op.x.ndim))[::-1]})",
    "swapaxes": "torch.swapaxes({x}, {axis1}, {axis2})",
    "concatenate": "torch.cat({tensors:t}, {axis})",
    "stack": "torch.stack({tensors:t}, {axis})",
    "split": "torch.tensor_split({x}, {indices_or_sections}, {axis})",
    "repeat": "torch.repeat_interleave({x}, torch.tensor({repeats}, device={x}.device), {axis})",
    "pad": padding("F.pad"),
    "tile": "torch.tile({x}, {reps})",
    "flip": "torch.flip({x}, {axes})",
    "roll": lambda op: "torch.roll({x}, {shift}" + ", {axis}" * (op.axis is not None) + ")",
    "full_like": "torch.full_like({x}, {fill_value}, dtype={dtype})",
}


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
        words = y.cpu().view(getattr(torch, np.dtype(f"i{y.element_size()}").name))
        outputs.append(Array.of(words.numpy(), str(y.dtype).removeprefix("torch.")))
    return outputs

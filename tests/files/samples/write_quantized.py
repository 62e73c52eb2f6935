"""Write quantized.safetensors: one weight as each producer packs it, and as it reads it back.

Names are `LAYOUT/TENSOR`, and the metadata has each layout's `quantization_config`. It was run with
auto-gptq 0.7.1, autoawq 0.2.7, bitsandbytes 0.51, compressed-tensors 0.21, nvidia-modelopt 0.49 and
transformers 5.27.
"""

import json
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace

import torch
from safetensors.torch import save_file

torch.manual_seed(0)
WEIGHT = (torch.randn(32, 64) * torch.rand(32, 1) / 20).bfloat16().float()
WEIGHT[3, 16:32] = 0


def folder_of(package):
    return Path(find_spec(package).origin).parent


def linear():
    layer = torch.nn.Linear(64, 32, bias=False)
    layer.weight.data = WEIGHT.clone()
    return layer


def asymmetric(groups, bits):
    """A scale and a zero point for each row of each group of columns."""
    parts = [WEIGHT[:, groups == group] for group in groups.unique()]
    peak = torch.stack([part.abs().amax(1) for part in parts], 1).clamp(min=1e-3)
    zeros = (1 << bits - 1) - torch.randint(0, 2, peak.shape).float()
    return (peak / ((1 << bits - 1) - 1.4)).half().float(), zeros


def gptq(bits, shuffled):
    module = runpy.run_path(folder_of("auto_gptq") / "nn_modules/qlinear/qlinear_cuda.py")
    layer = module["QuantLinear"](bits, 16, 64, 32, False, weight_dtype=torch.float32)
    groups = ((torch.randperm(64) if shuffled else torch.arange(64)) // 16).int()
    layer.pack(linear(), *asymmetric(groups, bits), groups)
    layer.scales = layer.scales.float()
    want = layer(torch.eye(64)).T
    parts = {key: getattr(layer, key) for key in ("qweight", "qzeros", "g_idx")}
    config = {"quant_method": "gptq", "bits": bits, "group_size": 16, "desc_act": shuffled}
    return parts | {"scales": layer.scales.half()}, want, config


def awq():
    root = folder_of("awq")
    for name in ("awq", "awq.modules", "awq.modules.linear"):  # Their own would import every model.
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(root.joinpath(*name.split(".")[1:]))]
    from awq.modules.linear.gemm import WQLinear_GEMM, dequantize_gemm

    scales, zeros = (x.T.contiguous() for x in asymmetric(torch.arange(64) // 16, 4))
    layer = WQLinear_GEMM.from_linear(linear(), 4, 16, scales=scales, zeros=zeros)
    want = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, 16).T
    config = {"quant_method": "awq", "bits": 4, "group_size": 16, "version": "gemm"}
    return layer.state_dict(), want, config


def compressed(compressor, **arguments):
    from compressed_tensors import compressors, quantization
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    weights = quantization.QuantizationArgs(**arguments)
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=weights)
    state, groups = {"weight": WEIGHT}, WEIGHT.view(32, -1, weights.group_size or 64)
    if weights.strategy == "tensor_group":
        state["weight_global_scale"] = generate_gparam(WEIGHT.min(), WEIGHT.max())
    state["weight_scale"], state["weight_zero_point"] = calculate_qparams(
        groups.amin(-1), groups.amax(-1), weights, state.get("weight_global_scale")
    )
    state = getattr(compressors, compressor).compress(state, scheme)
    want = getattr(compressors, compressor).decompress(state, scheme)["weight"]
    group = {"weights": weights.model_dump(mode="json")}
    return state, want, {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


def modelopt_nvfp4():
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    q, scale, factor = NVFP4QTensor.quantize(WEIGHT.clone(), 16)
    want = q.dequantize(scale=scale, double_scale=factor, block_sizes={-1: 16})
    parts = {"weight": q._quantized_data, "weight_scale": scale, "weight_scale_2": factor}
    return parts, want, {"quant_method": "modelopt"}


def modelopt_mxfp4():
    from modelopt.torch.quantization.qtensor import MXFP4QTensor

    q, scale = MXFP4QTensor.quantize(WEIGHT.clone(), 32)
    want = q.dequantize(scale=scale, block_sizes={-1: 32})
    return {"weight": q._quantized_data, "weight_scale": scale.view(32, 2)}, want, {}


def gpt_oss():
    """Two experts of 16 outputs each."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    parts = modelopt_mxfp4()[0]
    blocks, scales = parts["weight"].view(2, 16, 2, 16), parts["weight_scale"].view(2, 16, 2)
    want = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    return {"experts.down_proj_blocks": blocks, "experts.down_proj_scales": scales}, want, {}


def finegrained_fp8():
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = {"quant_method": "fp8", "weight_block_size": [16, 32], "scale_fmt": "float"}
    quantizer = SimpleNamespace(quantization_config=SimpleNamespace(**config))
    parts = Fp8Quantize(quantizer).convert({"weight": WEIGHT})
    return parts, Fp8Dequantize(quantizer)._dequantize_one(*parts.values()), config


def nf4(nested):
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    packed, state = quantize_4bit(
        WEIGHT, blocksize=64, quant_type="nf4", compress_statistics=nested
    )
    parts = {f"weight.{key}": value for key, value in state.as_dict(packed=True).items()}
    return {"weight": packed, **parts}, dequantize_4bit(packed, state), {}


FP4 = {"num_bits": 4, "type": "float"}
EXPONENTS = {"strategy": "group", "group_size": 32, "scale_dtype": torch.uint8}
LAYOUTS = {
    "gptq4": gptq(4, False),
    "gptq4 shuffled": gptq(4, True),
    "gptq3": gptq(3, True),
    "gptq8": gptq(8, False),
    "awq": awq(),
    "ct fp8": compressed("FloatQuantizationCompressor", type="float", strategy="channel"),
    "ct int8": compressed("IntQuantizationCompressor", strategy="channel", symmetric=False),
    "ct int4": compressed("PackedQuantizationCompressor", num_bits=4, group_size=16),
    "ct int4 zero": compressed(
        "PackedQuantizationCompressor", num_bits=4, group_size=32, symmetric=False
    ),
    "ct nvfp4": compressed(
        "NVFP4PackedCompressor",
        **FP4,
        strategy="tensor_group",
        group_size=16,
        scale_dtype=torch.float8_e4m3fn,
    ),
    "ct mxfp4": compressed("MXFP4PackedCompressor", **FP4, **EXPONENTS),
    "ct mxfp8": compressed("MXFP8QuantizationCompressor", type="float", **EXPONENTS),
    "modelopt nvfp4": modelopt_nvfp4(),
    "modelopt mxfp4": modelopt_mxfp4(),
    "gpt-oss": gpt_oss(),
    "fp8 blocks": finegrained_fp8(),
    "nf4": nf4(False),
    "nf4 nested": nf4(True),
}
tensors = {"original": WEIGHT.bfloat16()}
for layout, (parts, want, _) in LAYOUTS.items():
    named = {f"{layout}/{name}": x for name, x in (parts | {"want": want}).items()}
    tensors |= {name: x.detach().clone().contiguous() for name, x in named.items()}
configs = {layout: json.dumps(config) for layout, (_, _, config) in LAYOUTS.items()}
save_file(tensors, Path(__file__).with_name("quantized.safetensors"), configs)

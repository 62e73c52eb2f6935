"""OpenVINO, by default and when asked for accuracy: by default it may compute f32 in bf16."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

from .common import Array

PACKAGE = "openvino"
MODES = {"default": True, "accuracy": True}

_ELEMENT_TYPES = {
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bool": "boolean",
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8e4m3",
    "float8_e5m2": "f8e5m2",
}


@cache
def _openvino() -> tuple[Any, Any]:
    # Importing OpenVINO sends an event, unless its telemetry package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino, openvino.Core()


def start(device: str) -> str:
    openvino, core = _openvino()
    core.get_property(device.upper(), "FULL_DEVICE_NAME")
    return str(openvino.__version__).partition("-")[0]


def has_dtype(name: str) -> bool:
    return name in _ELEMENT_TYPES


def run(program: bytes | str, inputs: list[Array], mode: str, device: str) -> list[Array]:
    openvino, core = _openvino()
    types = {name: getattr(openvino.Type, theirs) for name, theirs in _ELEMENT_TYPES.items()}
    names = {kind.get_type_name(): name for name, kind in types.items()}
    settings = {"EXECUTION_MODE_HINT": "ACCURACY"} if mode == "accuracy" else {}
    model = core.compile_model(core.read_model(program), device.upper(), settings)
    request = model.create_infer_request()
    for port in model.inputs:
        # An input whose values are not needed may be gone, so each is found by its name.
        x = next(x for x in inputs if x.name in port.get_names())
        tensor = openvino.Tensor(types[x.dtype], openvino.Shape(x.shape))
        tensor.data.reshape(-1).view("uint8")[:] = memoryview(x.data)
        request.set_tensor(port, tensor)
    request.infer()
    # The tensor's own type is the true one: its NumPy view labels bf16 as float16.
    return [
        Array(names[y.element_type.get_type_name()], tuple(y.shape), y.data.tobytes())
        for y in request.output_tensors
    ]

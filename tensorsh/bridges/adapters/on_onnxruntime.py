"""ONNX Runtime. A device is an execution provider: `cuda` stands for CUDAExecutionProvider."""

from __future__ import annotations

import ctypes
import os

from .common import Array

PACKAGE = "onnxruntime"
MODES = {"": True}

# In the order of ONNX's numbers for them.
_ELEMENT_TYPES = """
    - float32 uint8 int8 uint16 int16 int32 int64 - bool float16 float64 uint32 uint64 - -
    bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
""".split()


def start(device: str) -> str:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    _provider(device)
    return str(onnxruntime.__version__)


def has_dtype(name: str) -> bool:
    return name in _ELEMENT_TYPES


def run(program: bytes | str, inputs: list[Array], mode: str, device: str) -> list[Array]:
    import onnxruntime

    provider, number = _provider(device), device.partition(":")[2]
    options = onnxruntime.SessionOptions()
    if provider != "CPUExecutionProvider":  # The CPU's answer must not pass for the device's.
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = onnxruntime.InferenceSession(
        program, options, [(provider, {"device_id": number} if number else {})]
    )
    session.disable_fallback()
    words = [x.words() for x in inputs]  # The values below only borrow these.
    feeds = {
        port.name: onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
            array, _ELEMENT_TYPES.index(x.dtype)
        )
        for port, x, array in zip(session.get_inputs(), inputs, words)  # noqa: B905
    }
    return [
        Array(
            _ELEMENT_TYPES[y.element_type()],
            tuple(y.shape()),
            ctypes.string_at(y.data_ptr(), y.tensor_size_in_bytes()) if all(y.shape()) else b"",
        )
        for y in session.run_with_ort_values(None, feeds)
    ]


def _provider(device: str) -> str:
    import onnxruntime

    providers = {
        name.removesuffix("ExecutionProvider").lower(): str(name)
        for name in onnxruntime.get_available_providers()
        if not name.startswith("Azure")  # That one is a remote service.
    }
    name = device.partition(":")[0].lower()
    if name not in providers:
        raise ValueError(f"this build has no device {name}, only {', '.join(providers)}")
    return providers[name]

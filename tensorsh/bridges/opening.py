"""Open a model's file, whatever its format."""

from __future__ import annotations

import os

from tensorsh.bridges.models.model import Model
from tensorsh.core.errors import TensorshError
from tensorsh.core.extras import extra
from tensorsh.files.reading import format_of
from tensorsh.files.request import Request
from tensorsh.files.source import Source, expanded


def open_model(path: str) -> Model:
    path = expanded(path)
    if os.path.isdir(path):
        raise TensorshError(f"{path} is a folder, not a model", "name the model's own file")
    source = Source(path)
    kind = format_of(source, Request())
    if kind == "pytorch" and source.read(0, 2) == b"PK":
        from tensorsh.bridges.torch_import.reading import read_exported

        if found := read_exported(source):
            return found
    if kind == "onnx":
        extra("onnx", "onnx", "running an ONNX model")
        from tensorsh.bridges.onnx_import.reading import read_model

        model = read_model(source)
        model.onnx_file = os.path.abspath(path)
        return model
    raise TensorshError(
        f"{path} holds no graph that can be run",
        "a model is an ONNX file or a .pt2 of `torch.export.save`; `load` reads weights alone",
    )

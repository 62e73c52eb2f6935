"""The converter of each of ONNX's ops: written out, or read from the spelling of one of ours."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from tensorsh.bridges.onnx_import.converter import Converter
from tensorsh.ir.op import Op
from tensorsh.ir.spelling import Spelling, spellings
from tensorsh.ir.tensor import Tensor

_WRITTEN = (
    "arithmetic shapes indexing layers sampling recurrent quantization control transformers "
    "spectra fusions"
)
# The ops of these modules equal their ONNX spellings on operands of one dtype, which ONNX requires.
_DERIVED = "arithmetic comparisons elementary floats networks"


@cache
def converters() -> dict[str, Converter]:
    written = _found("bridges.onnx_import", _WRITTEN, Converter)
    derived = [
        _FromSpelling(spelling)
        for op in _found("ops", _DERIVED, Op)
        for spelling in spellings(op, "onnx") or spellings(op, "onnx_nearest")
        if spelling.function
    ]
    return {name: x for x in (*derived, *written) for name in x.names}


def _found(package: str, modules: str, kind: type) -> Iterator[Any]:
    for module in modules.split():
        values = vars(import_module(f"tensorsh.{package}.{module}")).values()
        yield from (x for x in values if isinstance(x, kind))


class _FromSpelling(Converter):
    def __init__(self, spelling: Spelling) -> None:
        def convert(*inputs: Tensor, **attributes: Any) -> Any:
            return spelling.op(**spelling.read(inputs, attributes) or {})

        super().__init__(spelling.function or "", False, convert)
        self.spelling = spelling

    def refusal(self, inputs: Sequence[str], attributes: Mapping[str, Any]) -> str | None:
        if self.spelling.read(inputs, attributes) is not None:
            return None
        return f"with {', '.join(attributes)}" if attributes else f"with {len(inputs)} inputs"

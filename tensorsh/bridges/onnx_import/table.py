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
    "arithmetic shapes indexing layers sampling recurrent quantization control transformers spectra"
)
# An op in these means what its spelling means, once its operands are of one dtype, as ONNX's are.
_SPELT = "arithmetic comparisons elementary error_function floats networks"


@cache
def converters() -> dict[str, Converter]:
    written = _found("bridges.onnx_import", _WRITTEN, Converter)
    spelt = [
        _Spelt(spelling)
        for op in _found("ops", _SPELT, Op)
        for spelling in spellings(op, "onnx") or spellings(op, "onnx_nearest")
        if spelling.function
    ]
    return {name: x for x in (*spelt, *written) for name in x.names}


def _found(package: str, modules: str, kind: type) -> Iterator[Any]:
    for module in modules.split():
        values = vars(import_module(f"tensorsh.{package}.{module}")).values()
        yield from (x for x in values if isinstance(x, kind))


class _Spelt(Converter):
    def __init__(self, spelling: Spelling) -> None:
        def convert(*inputs: Tensor, **attributes: Any) -> Any:
            return spelling.op(**spelling.read(inputs, attributes) or {})

        super().__init__(spelling.function or "", False, convert)
        self.spelling = spelling

    def refusal(self, inputs: Sequence[str], attributes: Mapping[str, Any]) -> str | None:
        if self.spelling.read(inputs, attributes) is not None:
            return None
        return f"with {', '.join(attributes)}" if attributes else f"with {len(inputs)} inputs"

"""GPTQ and AWQ: `qweight`, `qzeros` and `scales`, all as inputs by outputs, in words of i32."""

from __future__ import annotations

import numpy as np

from tensorsh.core.dtypes import i32, u8
from tensorsh.files.quantized.settings import Settings
from tensorsh.files.quantized.weight import (
    Operands,
    Parts,
    Stored,
    UnknownLayout,
    Weight,
    codes,
    groups_of,
    mismatch,
    require,
)
from tensorsh.kernels.narrow import HostArray

SUFFIXES = ("qweight", "qzeros", "scales", "g_idx")

_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]  # The nibble of a word that holds each of its 8 columns.
_CONV1D_MODELS = {"gpt2", "openai-gpt", "imagegpt"}  # Their originals are inputs by outputs too.


class Grouped(Weight):
    """GPTQ packs `qweight` down the inputs, and AWQ along the outputs. That tells them apart."""

    def __init__(self, name: str, parts: Parts, settings: Settings) -> None:
        require({*SUFFIXES[:3]} <= parts.keys(), mismatch(parts))
        words, zeros, scales = (parts[key] for key in SUFFIXES[:3])
        matrices = all(len(x.shape) == 2 for x in (words, zeros, scales))
        require(matrices and words.dtype is zeros.dtype is i32, mismatch(parts))
        count, outputs = scales.shape
        self.bits, rest = divmod(32 * zeros.shape[1], outputs)
        self.is_awq = words.shape[1] != outputs
        if self.is_awq:
            inputs, fits = words.shape[0], self.bits == 4 and words.shape[1] == zeros.shape[1]
        else:
            inputs = 32 * words.shape[0] // max(1, self.bits)
            fits = self.bits in (2, 3, 4, 8) and inputs * self.bits == 32 * words.shape[0]
        fits = fits and not rest and zeros.shape[0] == count and scales.dtype.is_float
        require(fits, mismatch(parts))
        method = "awq" if self.is_awq else "gptq"
        stated = settings.stated("quant_method") & {"awq", "gptq"}
        require(stated <= {method}, f"its shapes are those of {method}, unlike its configuration")
        self.offset = _awq_offset(settings) if self.is_awq else self._gptq_offset(parts, settings)
        self.groups = groups_of(parts.get("g_idx"), (outputs, inputs), (outputs, count))
        runs = self.groups is None
        self.block = settings.block((outputs, inputs), (outputs, count)) if runs else (1, 1)
        self.is_conv1d = bool(settings.stated("model_type") & _CONV1D_MODELS)
        shape = (inputs, outputs) if self.is_conv1d else (outputs, inputs)
        super().__init__(name, f"{method} int{self.bits}", shape, parts)

    def operands(self) -> Operands:
        words, zeros, scales = (self.tensors[key] for key in SUFFIXES[:3])
        values = self._columns(words.read()).T if self.is_awq else codes(words.read().T, self.bits)
        points = (self._columns(zeros.read()) + np.uint8(self.offset)) & ((1 << self.bits) - 1)
        scale, zero = Stored(scales.read(), scales.dtype), Stored(points, u8)
        if not self.is_conv1d:
            scale, zero = (x._replace(array=x.array.T) for x in (scale, zero))
            return Operands(Stored(values, u8), scale, self.block, zero, groups=self.groups)
        if self.groups is not None:
            scale, zero = (x._replace(array=x.array[self.groups]) for x in (scale, zero))
        return Operands(Stored(values.T, u8), scale, self.block[::-1], zero)

    def _columns(self, words: HostArray) -> HostArray:
        found = codes(words, self.bits)
        return found.reshape(-1, 8)[:, _AWQ_PLACES].reshape(found.shape) if self.is_awq else found

    def _gptq_offset(self, parts: Parts, settings: Settings) -> int:
        """The first format stores each zero point less 1, and `gptq_v2` stores it as it is."""
        formats = settings.stated("checkpoint_format", "format")
        if settings.stated("is_marlin_format") == {True} or not formats <= {"gptq", "gptq_v2"}:
            raise UnknownLayout(f"its GPTQ format is {min(map(str, formats), default='marlin')}")
        require(len(formats) < 2, "its configuration names both GPTQ formats")
        if formats or settings.stated("bits", "quant_method"):
            return int(formats != {"gptq_v2"})
        # Symmetric quantisation puts every zero point in the middle of the range.
        points = np.unique(codes(parts["qzeros"].read(), self.bits)).tolist()
        offset = (1 << (self.bits - 1)) - int(points[0])
        reason = "no config.json beside it says whether GPTQ's zero points are stored less 1"
        require(len(points) == 1 and offset in (0, 1), reason)
        return offset


def _awq_offset(settings: Settings) -> int:
    others = settings.stated("version", "format") - {"gemm"}
    require(not others, f"its AWQ version is {min(map(str, others), default='')}, not gemm")
    return 0

"""NF4 and FP4 of bitsandbytes: indices into a table, in blocks that run over the flat weight."""

from __future__ import annotations

import json
import math

import numpy as np

from tensorsh.core.dtypes import f32, u8
from tensorsh.files.quantized.settings import Settings
from tensorsh.files.quantized.weight import (
    Operands,
    Parts,
    Stored,
    UnknownLayout,
    Weight,
    mismatch,
    require,
)

_STATES = (".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4")
SUFFIXES = ("", ".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map", *_STATES)


class Tabled(Weight):
    """Its shape and its block are in a tensor of JSON. Nested scales are themselves quantised."""

    def __init__(self, name: str, parts: Parts, settings: Settings) -> None:
        try:
            (suffix,) = parts.keys() & _STATES
            state = json.loads(parts[suffix].read().tobytes())
            shape, self.side = tuple(map(int, state["shape"])), int(state["blocksize"])
            self.count = -(-math.prod(shape) // self.side)
            needed = {".quant_map": (f32, 16), ".absmax": (f32, self.count)}
            if ".nested_absmax" in parts:
                self.outer, self.offset = (
                    int(state["nested_blocksize"]),
                    float(state["nested_offset"]),
                )
                needed |= {".absmax": (u8, self.count), ".nested_quant_map": (f32, 256)}
                needed[".nested_absmax"] = f32, -(-self.count // self.outer)
            fits = all((parts[key].dtype, parts[key].size) == x for key, x in needed.items())
        except (ValueError, LookupError, TypeError, ArithmeticError):
            raise UnknownLayout(mismatch(parts)) from None
        sizes = min(*shape, self.side) > 0 and 0 < math.prod(shape) <= 2 * parts[""].nbytes
        require(fits and sizes, mismatch(parts))
        super().__init__(name, f"bitsandbytes {suffix[-3:]}", shape, parts)

    def operands(self) -> Operands:
        read = {key: entry.read().reshape(-1) for key, entry in self.tensors.items()}
        pairs, scale = read[""].view(np.uint8), read[".absmax"]
        values = np.stack([pairs >> 4, pairs & 15], axis=1).reshape(-1)  # The high nibble is first.
        if ".nested_absmax" in read:
            outer = read[".nested_absmax"][np.arange(self.count) // self.outer]
            scale = read[".nested_quant_map"][scale] * outer + np.float32(self.offset)
        side = min(self.side, self.size)
        return Operands(
            Stored(np.resize(values, (self.count, side)), u8),
            Stored(scale[:, None], f32),
            (1, side),
            levels=tuple(read[".quant_map"].tolist()),
        )

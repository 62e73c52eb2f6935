"""Copy chosen rows as native code: `kernel(sizes, places, source, target)`.

sizes   the number of rows to copy, the bytes in each, and how many rows ahead to prefetch
places  the rows' numbers in the source

The hardware cannot guess the next row, so a plain copy waits for memory at the start of each.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from tensorsh.kernels.cpu import jit
from tensorsh.kernels.cpu.assembly import Assembly, Value, word
from tensorsh.kernels.cpu.codegen import module
from tensorsh.kernels.cpu.memory import ALIGNMENT, address
from tensorsh.kernels.narrow import HostArray

_PREFETCH_BYTES = 4096


def take(rows: HostArray, places: HostArray, target: HostArray) -> None:
    """All three are C-ordered. Each row of the target starts on a cache line, and bypasses the
    cache."""
    row_bytes = rows[0].nbytes
    sizes = np.array([len(places), row_bytes, -(-_PREFETCH_BYTES // row_bytes)], np.int64)
    _compiled(jit.host()).function(*map(address, (sizes, places, rows, target)))


@cache
def _compiled(processor: jit.Target) -> jit.Compiled:
    code = Assembly()
    source, target = Value("ptr", 1, "%bases"), Value("ptr", 1, "%scratch")
    count, row_bytes, ahead = (code.field("%task", at) for at in range(3))

    def row(base: Value, number: Value) -> Value:
        return code.offset(base, code.binary("mul", number, row_bytes))

    with code.loop(word(0), count, word(1)) as now:
        later = code.intrinsic("smin", code.binary("add", now, ahead), code.binary("sub", count, 1))
        read, fetched = (row(source, code.field("%plan", at)) for at in (now, later))
        written = row(target, now)
        with code.loop(word(0), row_bytes, word(ALIGNMENT)) as at:
            code.prefetch(code.offset(fetched, at))
            line = code.load("i64", ALIGNMENT // 8, code.offset(read, at))
            code.stream(line, code.offset(written, at), ALIGNMENT)
    return jit.Compiled(module(code), processor)

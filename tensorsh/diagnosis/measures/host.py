"""What the tools that measure errors on the host share."""

from __future__ import annotations

import numpy as np

from tensorsh.kernels.narrow import HostArray

# A value below this is an attention mask, or a score plus one. Masks are -10,000, the lowest
# finite float or -inf.
MASK = -9e3


def relative_l2(error: HostArray, want: HostArray) -> float:
    """`norm(error) / norm(want)` of f64 values, scaled so that their squares stay in range."""
    unit = np.abs(want).max(initial=0) or 1
    above, below = (np.sqrt(np.square(x / unit).sum()) for x in (error, want))
    return float(above and above / below)

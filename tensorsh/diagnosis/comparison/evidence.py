"""Whether a prediction of `got` fits a sample better than chance could.

The measure is description length: the bits that it takes to correct the prediction to `got`. A fit
that saves n bits happens by chance about once in 2**n times.
"""

from __future__ import annotations

import numpy as np

from tensorsh.diagnosis.measures.scanning import spacings
from tensorsh.ir.tensor import Tensor
from tensorsh.kernels.narrow import HostArray

ENOUGH_BITS = 20
WITNESSES = 3

_WITNESSES_IN_NOISE = 16
_SIGNAL_TO_NOISE = 16
_MOST_AUTOCORRELATION = 0.3


class Sample:
    """Pairs of `got` and `want` that are finite on both sides, in f64."""

    def __init__(self, got: Tensor, want: Tensor, positions: HostArray) -> None:
        self.dtype = dtype = got.dtype
        a, b = (side.values().astype(np.float64) for side in (got, want))
        finite = np.isfinite(a) & np.isfinite(b)
        self.got, self.want, self.positions = a[finite], b[finite], positions[finite]
        self.ulp = spacings(self.got, dtype) if dtype.is_float else np.ones_like(self.got)
        # Indices of the pairs without their repeats, in order of `want`.
        self.distinct = np.unique(self.want + 1j * self.got, return_index=True)[1]

    def bits(self, predicted: HostArray | float) -> HostArray:
        """What it takes to correct each element. One that rounds to `got` takes nothing."""
        steps = np.rint(np.abs(self.got - predicted) / self.ulp)
        bits: HostArray = np.fmin(np.log2(2 * steps + 1), self.dtype.bits)
        return bits

    def is_evidence(self, predicted: HostArray, parameters: int) -> bool:
        """Whether it saves enough over both "`got` is `want` with noise" and "they are unrelated".

        A fitted parameter can always fit one element, and with it all repeats of that element.
        """
        among = self.distinct if parameters else slice(None)
        cost = self.bits(predicted)[among]
        for guess in (self.want, float(np.median(self.got)), 0.0):
            saved = np.sort(self.bits(guess)[among] - cost)
            if saved[: len(saved) - parameters].sum() < ENOUGH_BITS:
                return False
        return True

    def explains(self, predicted: HostArray, factor: float) -> bool:
        """Whether what is left is so many times less than the error, and than `got`'s spread."""
        left = np.abs(self.got - predicted)
        error, spread = np.abs(self.got - self.want), np.abs(self.got - np.median(self.got))
        return bool(factor * left.sum() <= min(error.sum(), spread.sum()))

    def leaves_noise(self, predicted: HostArray) -> bool:
        """Whether what is left is small, for most elements too, and does not depend on `want`."""
        got, want = self.got[self.distinct], self.want[self.distinct]
        left = got - predicted[self.distinct]
        error, spread = np.abs(got - want), np.abs(got - np.median(got))
        moved = np.abs(predicted - self.want)[self.distinct] > 2 * self.ulp[self.distinct]
        if moved.sum() < _WITNESSES_IN_NOISE or not self.explains(predicted, _SIGNAL_TO_NOISE):
            return False
        if np.mean(4 * np.abs(left[moved]) <= error[moved]) < 0.9:
            return False
        typical_left, typical_spread = np.quantile([np.abs(left[moved]), spread[moved]], 0.75, 1)
        if _SIGNAL_TO_NOISE * typical_left > typical_spread:
            return False
        signs = np.sign(left)  # A curve's residuals keep their sign in runs. Noise does not.
        return bool(np.mean(signs[1:] * signs[:-1]) < _MOST_AUTOCORRELATION)

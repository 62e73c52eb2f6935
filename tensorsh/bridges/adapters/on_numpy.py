"""NumPy, with ml_dtypes for the floats that it lacks."""

from __future__ import annotations

import warnings
from importlib import import_module, util

import numpy as np

from .common import Array, load

PACKAGE = "numpy"
MODES = {"": True}
IMPORTS = "import numpy as np"
DTYPE = '"{}"'
NAMESPACE = "np"
TAKES_NUMBERS = True
HELPERS = {
    "put": "y = np.array(x); y[key] = values; return y",
    "add_at": "y = np.array(x); np.add.at(y, key, values); return y",
}


def start(device: str) -> str:
    if device != "cpu":
        raise ValueError("NumPy runs on the cpu alone")
    warnings.simplefilter("ignore")
    return np.__version__


def has_dtype(name: str) -> bool:
    if name in np.sctypeDict:
        return True
    return bool(util.find_spec("ml_dtypes")) and hasattr(import_module("ml_dtypes"), name)


def run(program: str, inputs: list[Array], mode: str, device: str) -> list[Array]:
    return [Array.of(y) for y in load(program)(*[x.view() for x in inputs])]

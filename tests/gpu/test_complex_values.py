"""A card moves complex values, computes on their parts, and refuses the same matrices."""

import numpy as np
import pytest
from gpu.arrays import on

from tensorsh import TensorshError

PARTS = np.random.default_rng(0).standard_normal((3, 4, 4, 2))


@pytest.mark.parametrize(
    ("source", "dtype"),
    [
        ("z[0] = z[1, ::-1]; z[[2, 2], 1] = 1j; concatenate([z, z[[1, 0]].mT])", "c16"),
        ("z * 1e-40 / z[0] + exp(z)", "c8"),
    ],
)
def test_the_same_bits_as_the_cpu(card, source, dtype):
    z = PARTS.view("c16")[..., 0].astype(dtype)
    assert (
        np.asarray(on("gpu", source, z=z)).tobytes() == np.asarray(on("cpu", source, z=z)).tobytes()
    )


@pytest.mark.parametrize("source", ["svd(z).S", "irfft(z, 5, 1)", "solve(z, z[0])"])
def test_the_libraries_agree(card, source):
    z = PARTS.view("c16")[..., 0].copy()
    z[2, 1, 1] = np.inf
    np.testing.assert_allclose(on("gpu", source, z=z), on("cpu", source, z=z), 1e-12, 1e-12)


@pytest.mark.parametrize("name", ["inv", "cholesky"])
def test_a_bad_matrix_is_an_error_although_cupy_raises_none(card, name):
    with pytest.raises(TensorshError, match="matrix 1 of the batch is"):
        on("gpu", f"{name}(a)", a=np.array([np.eye(2), [[4, 2], [2, 1]]]))

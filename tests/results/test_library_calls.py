"""Linear algebra and Fourier transforms. PyTorch judges them too, in frameworks/test_op_db."""

from pathlib import Path

import numpy as np
import pytest

from tensorsh import TensorshError


def normal(shape, dtype, seed=0):
    parts = np.random.default_rng(seed).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if dtype[0] == "c" else parts[0]).astype(dtype)


SAME_IN_NUMPY = """
solve(a, b); solve(a, b[0, :, 0]); solve(a[0], b); inv(a); det(a); cholesky(p)
cholesky(p, upper=True); abs(qr(b).Q); abs(qr(b, "complete").R); abs(qr(b.mT, "r")); svd(b).S
abs(svd(b.mT, False).Vh); svd(b, compute_uv=False); eigh(a).eigenvalues
abs(eigh(a, "U").eigenvectors); fft(b); ifft(b, 7, 1); fft(a, 3, 0, "ortho")
rfft(a.real, 5, norm="forward"); irfft(b); irfft(b, 9, 1); irfft(a, 2)
"""


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
def test_they_are_numpys_in_64_bits_rounded_once(session, dtype):
    a, b = normal((2, 4, 4), dtype), normal((2, 4, 3), dtype, 1)
    names = {"a": a, "b": b, "p": a @ a.conj().mT + np.eye(4, dtype=dtype)}
    for name, x in names.items():
        session[name] = x
    wide = {name: x.astype(np.result_type(x, "f8")) for name, x in names.items()}
    for formula in SAME_IN_NUMPY.strip().replace("\n", "; ").split("; "):
        got, want = (
            np.asarray(session.eval(formula)),
            eval(formula, vars(np.linalg) | vars(np.fft) | wide),
        )
        assert np.finfo(got.dtype).eps == np.finfo(dtype).eps and got.dtype.kind == want.dtype.kind
        rtol = np.finfo(dtype).eps * (1.5 if "abs" in formula else 0.5)
        np.testing.assert_allclose(got, want, rtol, 1e-12, err_msg=formula)


def test_stft_is_a_transform_of_each_frame(session):
    session["x"] = x = normal((2, 3, 50), "f4")
    session["w"] = w = normal((6,), "f4", 1)
    padded = np.pad(x.astype("f8"), [(0, 0), (0, 0), (4, 4)], "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 8, -1)[..., ::3, :]
    want = np.fft.rfft(frames * np.pad(w, 1)).mT
    np.testing.assert_allclose(session.eval("stft(x, 8, 3, 6, w)"), want, 6e-8, 1e-12)


@pytest.mark.parametrize(
    "formula",
    "solve(a, ones(2)); inv(a); det(a); cholesky(a); qr(a).R; svd(a).U; eigh(a)[0]; "
    "fft(a.reshape(3, 4)); irfft(a.reshape(3, 4))".split("; "),
)
def test_an_item_that_is_not_finite_gives_nan_and_spares_the_rest(session, formula):
    session["a"] = np.array([[[np.inf, 1], [1, 2]], [[2, 1], [1, 2]], [[2, 1], [np.nan, 2]]], "f4")
    got = np.asarray(session.eval(formula))
    assert np.isnan(got[::2]).all() and np.isfinite(got[1]).all()


def test_a_singular_matrix_is_an_error_whatever_its_pivots_round_to(session):
    rng = np.random.default_rng(0)
    for n in (2, 3, 4, 7, 30) * 8:
        factor = rng.integers(-9, 10, (n, n - 1))
        session["a"], session["p"] = factor @ rng.integers(-9, 10, (n - 1, n)), factor @ factor.T
        for source in ("inv(a)", "solve(a, a)", "cholesky(p)"):
            with pytest.raises(TensorshError, match=r"is (singular|not positive definite)"):
                session.eval(source)


def test_a_matrix_that_is_singular_by_its_zeros_is_an_error(session):
    """Elimination fills the zeros with rounding errors, which may then serve as pivots."""
    rng = np.random.default_rng(0)
    for _ in range(40):
        a = rng.standard_normal((5, 5))
        a[:3, 2:] = 0
        session["a"] = rng.permutation(a)
        with pytest.raises(TensorshError, match="is singular"):
            session.eval("inv(a)")


def test_a_matrix_that_is_only_badly_scaled_is_not_singular(session):
    scales = np.array([1e-100, 1, 1e100])
    session["a"] = a = normal((3, 3), "f8")
    session["s"] = scales
    want = np.linalg.inv(a) / scales[:, None]
    np.testing.assert_allclose(session.eval("inv(a * s)"), want, 1e-12)
    np.testing.assert_allclose(session.eval("cholesky(diag(s * s))"), np.diag(scales), 1e-15)


def test_det_has_a_gradient_at_a_singular_matrix(session):
    got = session.eval("grad(det)(f32([[1, 2], [3, 6]]))")
    np.testing.assert_allclose(got, [[6, -3], [-2, 1]], 1e-7)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("inv([eye(2), ones((2, 2))])", "matrix 1 of the batch is singular"),
        ("cholesky([eye(2), eye(2), [[1, 2], [2, 1]]])", "matrix 2 of the batch is not positive"),
        ("det(ones((2, 3)))", r"square matrix or a batch of them, not shape \(2, 3\)"),
        ("svd(ones(3))", r"not shape \(3,\)"),
        ("solve(eye(2), ones(3))", r"\(2, 2\) and \(3,\): `b` must have 2 rows"),
        ("solve(ones((2, 1, 1)), ones((3, 1, 1)))", "batch axes do not broadcast"),
        ("irfft(ones(1))", "`n` of at least 1, not 0"),
        ("stft(ones(4), 8, center=False)", r"8 samples does not fit a signal of shape \(4,\)"),
        ("stft(ones(9), 8, window=ones(4))", r"shape \(8,\), not \(4,\)"),
    ],
)
def test_errors(session, source, cause):
    with pytest.raises(TensorshError, match=cause):
        session.eval(source)


@pytest.mark.frameworks
def test_whispers_front_end_matches_pytorch(session):
    import torch

    session.output = lambda value: None
    session.run((Path(__file__).parents[2] / "examples" / "log_mel.tsh").read_text("utf-8"))
    time, mels = np.arange(16000) / 16000, np.linspace(0, 45.245640471924965, 82)
    audio = (np.sin(9000 * time**2) * 0.3 + normal(time.shape, "f8") * 0.02).astype("f4")
    session["audio"] = audio
    edges = np.where(mels < 15, mels / 0.015, 1000 * np.exp(0.06875177742094912 * (mels - 15)))
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    filters = np.array([np.interp(np.arange(201) * 40, k, [0, 2 / np.ptp(k), 0]) for k in corners])
    x = torch.tensor(audio, dtype=torch.float64, requires_grad=True)
    window = torch.hann_window(400, dtype=torch.float64)
    magnitudes = torch.stft(x, 400, 160, window=window, return_complex=True).abs()
    level = (torch.tensor(filters) @ magnitudes.detach()[:, :-1] ** 2).clamp(min=1e-10).log10()
    want = (torch.maximum(level, level.max() - 8) + 4) / 4
    np.testing.assert_allclose(session.eval("log_mel(audio)"), want, atol=2e-6)

    magnitudes.sum().backward()
    got = session.eval("loss(x) = abs(stft(x, 400, 160, window=hann))\ngrad(loss)(audio)")
    np.testing.assert_allclose(got, x.grad, atol=1e-3)

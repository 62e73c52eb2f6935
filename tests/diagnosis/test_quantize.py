from fractions import Fraction

import gfloat
import ml_dtypes
import numpy as np
import pytest
from gfloat import formats

import tensorsh
from tensorsh import TensorshError
from tensorsh.ops.schemes import NF4

WEIGHTS = (np.random.default_rng(2).standard_t(3, (6, 80)) / 50).astype(np.float32)


def peaks(block):
    """Each element's block's largest magnitude."""
    result = np.empty_like(WEIGHTS)
    for top in range(0, 6, block[0]):
        for left in range(0, 80, block[1]):
            tile = np.s_[top : top + block[0], left : left + block[1]]
            result[tile] = abs(WEIGHTS[tile]).max()
    return result


@pytest.mark.parametrize(
    ("options", "block", "scales"),
    [
        ("", (6, 80), ()),
        ("axis=-1", (1, 80), (6, 1)),
        ("axis=0", (6, 1), (1, 80)),
        ("block=32", (1, 32), (6, 3)),
        ("axis=0, block=4", (4, 1), (2, 80)),
        ("block=(4, 128)", (4, 80), (2, 1)),
    ],
)
@pytest.mark.parametrize(("target", "largest"), [("i8", 127), ("i4", 7), ("f8e4m3", 448)])
def test_values_and_scales_agree_with_numpy(session, options, block, scales, target, largest):
    session["w"] = WEIGHTS
    q = session.eval(f"q = quantize(w, {target}, {options}); q")
    scale = peaks(block) / np.float32(largest)
    scaled = WEIGHTS / scale
    values = (
        scaled.astype(ml_dtypes.float8_e4m3fn) if largest == 448 else np.rint(scaled).astype("i1")
    )
    np.testing.assert_array_equal(q.values, values, strict=True)
    np.testing.assert_array_equal(
        q.scale, scale[:: block[0], :: block[1]].reshape(scales), strict=True
    )
    restored = values.astype(np.float32) * scale
    np.testing.assert_array_equal(session.eval("dequantize(q)"), restored, strict=True)
    assert q.rel_l2 == pytest.approx(
        np.linalg.norm(restored - WEIGHTS) / np.linalg.norm(WEIGHTS), 1e-5
    )
    assert q.bits == pytest.approx((4 if largest == 7 else 8) + 32 * q.scale.size / WEIGHTS.size)


@pytest.mark.parametrize(
    ("arguments", "info"),
    [
        ('"mxfp8"', formats.format_info_mxfp8_e4m3),
        ("f8e5m2, block=32, scale=f8e8m0", formats.format_info_mxfp8_e5m2),
        ('"mxfp6_e2m3"', formats.format_info_mxfp6_e2m3),
        ('"mxfp6_e3m2"', formats.format_info_mxfp6_e3m2),
        ('"mxfp4"', formats.format_info_mxfp4_e2m1),
        ("f4e2m1, block=32", formats.format_info_mxfp4_e2m1),
        ('"mxint8"', formats.format_info_mxint8),
    ],
)
def test_mx_formats_agree_with_gfloat(session, arguments, info):
    x = WEIGHTS.reshape(-1, 32) * np.exp2(np.arange(-70, 80, 10, dtype=np.float32))[:, None]
    x[0], x[1, 0] = 0, 1.99
    session["x"] = x
    want = [gfloat.quantize_block(info, row.astype(float), gfloat.compute_scale_amax) for row in x]
    np.testing.assert_array_equal(
        session.eval(f"q = quantize(x, {arguments}); dequantize(q)"), want
    )
    assert session.eval("q.scale").dtype.name == "f8e8m0"


@pytest.mark.parametrize(
    "source",
    [
        "zeros(4, f32), i8",
        "f16([65504, -65504]), i8, scale=f16",
        "f32([3.4028235e38, 0]), i4",
        "f32([1e-45, -1e-45]), i8",
        "f16([2**-24, 2**-22]), i8, scale=f16",
        "f64([1e300, -1e300]), i8, scale=f64",
    ],
)
def test_the_ends_of_the_range_survive(session, source):
    assert session.eval(f"quantize({source})").rel_l2 < 1e-3


def test_values_and_scales_from_a_file(session):
    session.eval("values = f8e4m3(ones((2, 5))); scale = f32([[1, 2], [3, 4]])")
    restored = session.eval("dequantize(values, bf16, scale, block=3)")
    assert restored.tolist() == [[1, 1, 1, 2, 2], [3, 3, 3, 4, 4]]
    assert session.eval("dequantize(values, scale=scale[:, :1])").tolist() == [[1] * 5, [3] * 5]
    assert session.eval("dequantize(values, f16, scale=7e4)[0, 0]").item() == np.inf


def test_i4_casts_as_other_integers_do(session):
    assert session.eval("i4(f32([-9, -2.7, 7.5, nan]))").tolist() == [-8, -2, 7, 0]
    assert session.eval("i4(i32([8, -9, 7]))").tolist() == [-8, 7, 7]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("quantize(f32([1, nan]), i8)", "NaN or inf has no scale"),
        ('quantize(f32([1, inf]), "mxfp4")', "NaN or inf has no scale"),
        ("quantize(f64([1e300]), i8)", "does not fit f32"),
        ("quantize(zeros(0), i8)", "nothing to quantise"),
        ("quantize(ones(4), u8)", "cannot quantise to u8"),
        ("quantize(ones(4), exp)", "cannot quantise to exp"),
        ("quantize(ones(4), i8, block=0)", "1 or more"),
        ("quantize(ones(4), i8, axis=1)", "out of range"),
        ("quantize(ones(4), i8, scale=i8)", "must be a float"),
        ("dequantize(ones(4))", "give the result of `quantize`"),
        ("dequantize(ones(200), scale=ones(2))", "need `block=`"),
        ("dequantize(ones(200), scale=ones(2), block=32)", r"need scales of shape \(7,\)"),
        ("i4(8)", "does not fit in i4"),
        ("u4(-1)", "does not fit in u4"),
        ("dequantize(ones(4), scale=u8([127]))", r"bitcast\(scale, f8e8m0\)"),
        ("quantize(ones(4), i8, scale=u8(127))", r"bitcast\(scale, f8e8m0\)"),
        ("quantize(ones(4), i8, scale=0.0)", "positive and finite"),
        ("quantize(f32([nan]), i8, scale=1.0)", "i8 has no NaN"),
        ("quantize(f32([1, -inf]), u8, zero=True)", "NaN or inf has no scale"),
        ("quantize(f32([1, nan]), u8, zero=True)", "NaN or inf has no scale"),
        ("quantize(ones(4), f8e4m3, zero=True)", "no zero points"),
        ("quantize(ones(4), u4, zero=8)", "needs a given `scale`"),
        ("quantize(ones(4), u4, scale=1.0, zero=16)", "from 0 to 15"),
        ("quantize(ones(4), i8, global_scale=2)", "nvfp4"),
        ("quantize(ones(4), i8) @ ones(3)", "inner sizes 4 and 3"),
        ("pack([1, 16])", "16 does not fit in 4 bits"),
        ("pack([1, 2, 3])", "not a multiple"),
        ("pack(ones(2))", "not f64"),
        ("unpack(f32([1]))", "words are integers"),
        ("unpack(u8([1]), u8)", "gives u4, i4 or f4e2m1"),
    ],
)
def test_misuse(session, source, message):
    with pytest.raises(TensorshError, match=message):
        session.eval(source)


def test_zero_points_are_those_of_onnx(session):
    from onnx.reference.ops.op_dynamic_quantize_linear import DynamicQuantizeLinear

    for x in (*WEIGHTS, abs(WEIGHTS[0]), -abs(WEIGHTS[1])):
        session["x"] = x
        q, parts = session.eval("quantize(x, u8, zero=True)"), DynamicQuantizeLinear.eval(x)
        for got, want in zip((q.values, q.scale, q.zero), parts, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(("target", "zeros"), [("u4", [[3, 0]]), ("i4", [[-5, -8]])])
def test_zero_points_in_blocks(session, target, zeros):
    q = session.eval(f"q = quantize(f32([[-3, 12, 1, 30, 4]]), {target}, block=3, zero=True); q")
    assert (q.scale.tolist(), q.zero.tolist(), q.rel_l2) == ([[1, 2]], zeros, 0)
    assert q.bits == (5 * 4 + 2 * 32 + 2 * 4) / 5
    restored = session.eval("dequantize(q.values, scale=q.scale, zero=q.zero, block=3)")
    assert restored.tolist() == [[-3, 12, 1, 30, 4]]


@pytest.mark.parametrize(
    ("arguments", "values"),
    [
        ("i8, scale=0.5", [[2, -6], [127, 0]]),
        ("f8e4m3, scale=0.5", [[2, -6], [448, 0.5]]),
        ("u8, scale=0.5, zero=4", [[6, 0], [255, 4]]),
        ("i8, scale=f16([[1], [8]])", [[1, -3], [125, 0]]),
        ("i4, axis=0, scale=f32([100, 1])", [[0, -3], [7, 0]]),
        ('"nvfp4", global_scale=0.25', [[2, -6], [6, 0]]),
    ],
)
def test_static_scales(session, arguments, values):
    q = session.eval(f"quantize(f32([[1, -3], [1000, 0.25]]), {arguments})")
    assert q.values.tolist() == values


@pytest.mark.parametrize(
    ("source", "want"),
    [
        ("pack(u4([1, 2, 15, 0]))", [0x21, 0x0F]),
        ("pack(i4([-1, 2, -8, 7]), u16)", [0x782F]),
        ("pack(arange(8, 16), i32)", [0xFEDCBA98 - 2**32]),
        ("pack(f4e2m1([0.5, -6]))", [0xF1]),
        ("pack([[1, 2], [3, 4]], axis=0)", [[0x31, 0x42]]),
        ("unpack(i32([-0x12345678]))", [8, 8, 9, 10, 11, 12, 13, 14]),
        ("unpack(u8([0x8F]), i4)", [-1, -8]),
        ("unpack(u8([0xF1]), f4e2m1)", [0.5, -6]),
        ("unpack(u8([[0x31, 0x42]]), axis=0)", [[1, 2], [3, 4]]),
    ],
)
def test_packing(session, source, want):
    assert session.eval(source).tolist() == want


def exact(x):
    return np.vectorize(Fraction, [object])(np.array(x.tolist(), object))


def fractions(q):
    """The exact value of each element."""
    if not hasattr(q, "scale"):
        return exact(q)
    blocks = tuple(np.indices(q.shape)[k] // side for k, side in enumerate(q.block))
    blocks = blocks[: q.scale.ndim]
    values = exact(np.array(NF4)[q.values.values()] if "nf4" in repr(q) else q.values)
    values = values if q.zero is None else values - exact(q.zero)[blocks]
    return (
        values * exact(q.scale)[blocks] * (1 if q.global_scale is None else exact(q.global_scale))
    )


PRODUCTS = [
    ("quantize(x, f8e4m3)", "quantize(w, f8e4m3, block=(4, 32)).T"),
    ("quantize(x, u8, axis=-1, zero=True)", "quantize(w, u4, block=24, zero=True).mT"),
    ('quantize(x, "nvfp4")', 'quantize(w, "mxfp4").T'),
    ("x", 'quantize(w, "nf4").T'),
    ("quantize(x[0], i8, block=32)", "quantize(w.T, i8, axis=0)"),
    ("quantize(x, i8, block=(2, 32))", "quantize(w[0], i8, block=48)"),
]


@pytest.mark.parametrize(("left", "right"), PRODUCTS)
def test_a_product_is_exact_and_near_that_in_any_arithmetic(session, left, right):
    session["w"], session["x"] = WEIGHTS, WEIGHTS[:3, ::-1].copy()
    a, b, product = session.eval(f"a = {left}; b = {right}; a, b, a @ b")
    want = (fractions(a) @ fractions(b)).astype(float).astype(np.float32)
    np.testing.assert_array_equal(product, want, strict=True)
    native = session.eval('matmul(a, b, arithmetic="native")')
    np.testing.assert_allclose(native, want, atol=1e-6 * abs(want).max(), strict=True)


def test_a_card_sums_the_stored_values_and_the_scales_come_after(session):
    session.eval("a = quantize(rand(4, 512), f8e4m3); b = quantize(rand(512, 4), f8e4m3)")
    got = session.eval('matmul(a, b, arithmetic="h100")')
    want = session.eval('matmul(a.values, b.values, arithmetic="h100") * (a.scale * b.scale)')
    assert got.tolist() == want.tolist() != session.eval("a @ b").tolist()


def test_an_inf_meets_quantised_weights(session):
    assert session.eval("f32([inf, 1]) @ quantize(f32([1, 0.3]), i8)").item() == np.inf


def test_products_from_python():
    q = tensorsh.quantize(np.float32([[127, -1], [0, 2]]), tensorsh.i8)
    assert (np.float32([1, 10]) @ q).tolist() == [127, 19]
    assert (q @ q.T).tolist() == [[16130, -2], [-2, 4]]


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "body",
    [
        "dequantize(quantize(x, u8, axis=-1, zero=True))",
        "dequantize(quantize(x, i8))",
        'quantize(x, f8e4m3, block=32) @ quantize(w, "nf4").T',
        "unpack(pack(quantize(x, i4, block=16).values), i4)",
    ],
)
def test_exports_with_a_dynamic_batch(session, tmp_path, body):
    import onnxruntime

    session["w"], session["path"] = WEIGHTS, str(tmp_path / "f.onnx")
    session.eval(f'f(x) = {body}\nexport(f, path, x="f32[?, 80]")')
    (got,) = onnxruntime.InferenceSession(session["path"]).run(None, {"x": WEIGHTS})
    np.testing.assert_allclose(got, session.eval("f(w)"), atol=1e-7)

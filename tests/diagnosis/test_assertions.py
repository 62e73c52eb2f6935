import pytest

from tensorsh import TensorshError


@pytest.mark.parametrize(
    "arguments",
    [
        "f16([1, nan]) / 10, [0.1, nan]",
        "[0.1, -0.0], bf16([0.1, -0.0])",
        "f32(nan), -f32(nan)",
        "i32([1, 2]), [1.0, 2.0]",
        "u64([2**64 - 1]), [2**64 - 1]",
        "f32([1]) > 0, [True]",
        "zeros(0), []",
        "ones((2, 3)).shape, (2, 3)",
        "topk(f32([1, 2]), 1), ([2], [1])",
        "f32(1).dtype, f32",
        '"a", "a"',
        "2**70, 2**70",
    ],
)
def test_equal(session, arguments):
    assert session.eval(f"assert_equal({arguments})") is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("f32([1, 0]), [1, -0.0]", r"1 of 2 elements differs; at \[1\] got 0.0, want -0.0"),
        ("f32(1), f64(1)", "dtypes differ: got f32, want f64"),
        ("ones(3), ones((1, 3))", r"shapes differ: got \(3,\), want \(1, 3\)"),
        ("zeros(0), 1", "shapes differ"),
        ("i32([1]), [1.5]", "got 1, want 1.5"),
        ("u8([44]), [300]", "got 44, want 300"),
        ("bool([True]), [2]", "got True, want 2"),
        ("f16(inf), 1e5", "got inf, want 100000.0"),
        ("f16(0), 1e-10", "got 0.0, want 1e-10"),
        ("f4e2m1(6), 100", "got 6.0, want 100"),
        ("i64([2**62 + 1]), [2**62]", "4611686018427387905"),
        ("2**70 + 1, 2**70", "not equal"),
        ("[2**70 + 1], [2**70]", "not equal"),
        ("topk(f32([1, 2]), 1), ([2], [0])", "got 1, want 0"),
        ("f32, f16", "got f32, want f16"),
        ('(f32(1),), ("1",)', "not a string"),
    ],
)
def test_not_equal(session, arguments, message):
    with pytest.raises(TensorshError, match=message):
        session.eval(f"assert_equal({arguments})")


@pytest.mark.parametrize(
    ("passes", "fails"),
    [
        ("f32(100.0001), 100", "f32(100.0002), 100"),
        ("f16(1), f64(1.0009)", "f16(1), f64(1.002)"),
        ("f64(1.015), bf16(1)", "f64(1.02), bf16(1)"),
        ("f8e4m3(1), 1.06", "f8e4m3(1), 1.125"),
        ("u64(2**64 - 1), 2**64 - 1", "u64(2**64 - 1), 2**64 - 2"),
        ("i32([5]), [6], atol=1", "i32([5]), [7], atol=1"),
        ("1e6 + 1, 1e6, rtol=2e-6", "1e-9, 0, rtol=2e-6"),
        ("1e-9, 0, atol=2e-9", "1e6 + 1e-3, 1e6, atol=2e-9"),
        ("f16(1), 1 + 2**-10, ulp=1", "f16(1), 1 + 2**-9, ulp=1.9"),
        ("f16([1, 0]), [1.0009, 1e-4], ulp=1, atol=1e-4", "f16([1, 0]), [1.0009, 1e-4], ulp=1"),
        ("f16(inf), 70000, ulp=1", "f16(inf), 60000, ulp=1e9"),
        ("[100, 1], [100, 0], rel_l2=0.011", "[100, 1], [100, 0], rel_l2=0.009"),
        ("[3, 4.5], [3, 4], rel_l2=0.2, atol=1", "[3, 4.5], [3, 4], rel_l2=0.2, atol=0.1"),
        ("arange(100.0) < 3, 0.0, outliers=0.03", "arange(100.0) < 4, 0.0, outliers=0.03"),
        ("[nan, inf], [nan, inf]", "[nan, inf], [nan, inf], equal_nan=False"),
        ("[5, 1, 1], [1, 1, 1], outliers=0.5", "[nan, 1, 1], [1, 1, 1], outliers=0.5"),
        ("[1e300], [1], rel_l2=inf", "[inf], [1], rel_l2=inf"),
        ("0.0, -0.0", "inf, -inf, rtol=inf"),
        ("ones(5000), 1", "ones(5000), ones(1)"),
        ("zeros(0), zeros(0)", "zeros(0), zeros((0, 1))"),
    ],
)
def test_the_edge_of_each_bound(session, passes, fails):
    session.eval(f"assert_close({passes})")
    with pytest.raises(TensorshError, match=r"not close|shapes differ"):
        session.eval(f"assert_close({fails})")


def test_a_failure_names_the_element_furthest_outside_and_carries_the_report(session):
    session.eval("want = arange(10000.0); got = want; got[9000] += 5; got[20] += 1; got[10] += 0.1")
    with pytest.raises(TensorshError) as caught:
        session.eval("assert_close(got, want, rtol=1e-3)")
    assert "2 of 10,000 elements are outside rtol=0.001; at [20]" in caught.value.cause
    assert caught.value.report.worst == (9000,)
    assert "relative L2" in str(caught.value)


@pytest.mark.parametrize("bound", ["rtol=-1", "atol=nan", "outliers=1", "outliers=5"])
def test_a_bound_that_checks_nothing_is_refused(session, bound):
    with pytest.raises(TensorshError, match=bound.partition("=")[0]):
        session.eval(f"assert_close(1, 1, {bound})")

"""`explain` and `sweep` on functions that are written in Python."""

import math

import numpy as np
import pytest

import tensorsh as ts


def naive(x):
    return x * ts.tanh(ts.log(1 + ts.exp(x)))


def in_numpy(x):
    return np.log(1 + np.asarray(x))


def block(x, w):
    return x * w


def network(x, weights):
    for _ in range(1):
        for layer, w in enumerate(weights):  # noqa: B007
            x = block(x, w)
    return {"output": x}


def test_the_culprit_is_python_source():
    assert ts.explain(naive, ts.f16(-10.6875)).source == "1 + ts.exp(x)"


def test_loop_variables_are_named():
    report = ts.explain(network, ts.f16([1, 1]), weights=[ts.f16([1, 10])] * 8)
    assert (report.culprit, report.path) == ("x * w", "network > _ = 0 > layer = 4 > block")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ts.foreign(in_numpy, "numpy")(x) * 2,
        lambda x: ts.f16(in_numpy(x)) * 2,
        lambda x: x * ((x + 1).min().item() - 1),
    ],
)
def test_what_python_computes_is_not_called_exact(function):
    report = ts.explain(function, ts.f16([1e-4, 1]))
    assert "not measured" in report.unmeasured and math.isnan(report.rel_l2)


def test_numpy_code_is_its_own_reference_in_f64():
    report = ts.sweep(in_numpy, ts.f16, low=0, high=1)
    assert report.want.item() == pytest.approx(math.log1p(report.worst)) and report.got.item() == 0
    assert "ts.explain(in_numpy, ts.f16(" in repr(report)


def test_a_foreign_function_needs_a_reference():
    with pytest.raises(ts.TensorshError, match="ref="):
        ts.sweep(ts.foreign(in_numpy, "numpy"), ts.f16, low=0)

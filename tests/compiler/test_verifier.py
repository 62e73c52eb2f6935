"""The verifier, which the whole suite runs under, rejects each kind of malformed graph."""

import pytest

from tensorsh.compiler import plan
from tensorsh.core.dtypes import bf16, bool_, f32, f64, i32
from tensorsh.kernels import open_device
from tensorsh.kernels.node import Node, apply
from tensorsh.kernels.program import Program
from tensorsh.kernels.verifier import verified


def leaf(dtype, shape=(2, 3)):
    return Node("input", (), dtype, shape, 0)


X = leaf(f32)


@pytest.mark.parametrize(
    ("node", "fault"),
    [
        (Node("add", (X, leaf(f64)), f32, X.shape), "dtypes"),
        (Node("add", (X,), f32, X.shape), "dtypes"),
        (Node("lt", (X, X), f32, X.shape), "dtypes"),
        (leaf(bf16) + 1, "dtypes"),
        (leaf(bf16).convert(f64), "dtypes"),
        (X.convert(bool_), "dtypes"),
        (X.bitcast(f64), "dtypes"),
        (apply("exp", leaf(i32)), "dtypes"),
        (Node("neg", (X,), f32, (3, 2)), "shapes"),
        (Node("reshape", (X,), f32, (5,)), "shapes"),
        (Node("sum", (X,), f32, (2, 1), (0,)), "shapes"),
        (Node("transpose", (X,), f32, (2, 2), (0, 0)), "shapes"),
        (Node("sum", (X,), f32, (2, 1), 1), "attribute"),
        (Node("slice", (X,), f32, (2, 3), (slice(2), slice(3))), "attribute"),
        (Node("neg", (X,), f32, X.shape, 1), "attribute"),
        (Node("pack", (X,), f32, X.shape, bf16), "does not belong"),
    ],
)
def test_a_malformed_graph(node, fault):
    with pytest.raises(AssertionError, match=fault):
        verified([node])


def test_a_malformed_kernel():
    with pytest.raises(AssertionError, match="does not belong"):
        Program.of([Node("reshape", (X,), f32, (6,))])
    with pytest.raises(AssertionError, match="dtypes"):
        Program.of([X & 1])


def test_a_fault_is_caught_before_the_next_pass_can_hide_it(monkeypatch):
    passes = (lambda outputs: [x.with_args(x.args, (7,)) for x in outputs], lambda _: [-X])
    monkeypatch.setattr(plan, "_passes_for", lambda ops: passes)
    with pytest.raises(AssertionError, match="shapes"):
        plan.Plan([-X], open_device("cpu"))

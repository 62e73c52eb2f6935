"""The onnx package's own single-node cases, for every op that tensorsh has."""

import re
import string
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_nodes import SOURCES

from tensorsh import TensorshError
from tensorsh.core import dtypes

pytestmark = pytest.mark.frameworks  # Making the cases takes too long for `make test`.

MANUAL = Path(__file__).parents[2] / "docs" / "onnx.md"

# The cases whose answer in tensorsh is another by its own rules, under the name of the rule.
DIFFERENT = {
    "Integer with float tensor": r"test_pow_types_int\d+_float32",
    "Cast to float": r"test_cast_e8m0_FLOAT(16)?_to_FLOAT8E8M0",
    "No maximum of nothing": r"test_reduce_m(ax|in)_empty_set(_bool)?",
    "No negative padding": r"test_(constant_pad_(negative_pads|to_empty)|negative_pad_\w+)",
}


class Node:
    """One case, with its inputs under the names that `SOURCES` uses."""

    def __init__(self, case):
        (node,) = case.model.graph.node
        ((given, wanted), *_) = case.data_sets
        arrays = iter(map(_array, given))
        self.case, self.op = case, node.op_type
        self.inputs = {
            string.ascii_lowercase[at]: next(arrays) for at, used in enumerate(node.input) if used
        }
        self.names = list(self.inputs)
        self.wanted, self.outputs = list(map(_array, wanted)), len(wanted)
        self.attributes = {x.name: _array(helper.get_attribute_value(x)) for x in node.attribute}

    @property
    def is_float(self):
        return self.inputs["a"].dtype.kind not in "iub"

    def given(self, name, default=None):
        return self.inputs[name].tolist() if name in self.inputs else default

    def named(self, name):
        return name if name in self.inputs else None

    def is_of_known_dtypes(self):
        values = [*self.inputs.values(), *self.wanted]
        return all(
            isinstance(x, np.ndarray | np.generic) and x.dtype.name in dtypes.BY_NAME
            for x in values
        )

    def check(self, session):
        for name, value in self.inputs.items():
            session[name] = value
        source = SOURCES[self.op]
        value = session.eval(source if isinstance(source, str) else source(self, **self.attributes))
        results = value if isinstance(value, tuple) else [value]
        for got, want in zip(map(np.asarray, results), self.wanted, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype.kind in "iub":
                np.testing.assert_array_equal(got, want)
            else:
                exact = self.op.startswith("Cast")
                tolerance = (0, 0) if exact else (self.case.rtol, self.case.atol)
                np.testing.assert_allclose(got.astype(float), want.astype(float), *tolerance)


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value.decode() if isinstance(value, bytes) else value


@cache
def nodes():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    graphs = ((case, case.model.graph.node) for case in cases if "_expanded" not in case.name)
    return [Node(case) for case, found in graphs if len(found) == 1 and found[0].op_type in SOURCES]


def verdict(node):
    if not node.is_of_known_dtypes():
        return "Dtypes"
    rules = (rule for rule, names in DIFFERENT.items() if re.fullmatch(names, node.case.name))
    return next(rules, "passes")


@pytest.mark.parametrize("op", SOURCES)
def test_cases(session, op):
    cases = [node for node in nodes() if node.op == op]
    if not cases:
        pytest.skip(f"onnx {onnx.__version__} has no case of {op}")
    faults = {}
    for node in cases:
        if verdict(node) == "Dtypes":
            continue
        try:
            node.check(session)
            if verdict(node) != "passes":
                faults[node.case.name] = "it is listed as different, but passes"
        except (AssertionError, TensorshError) as error:
            if verdict(node) == "passes":
                faults[node.case.name] = str(error)
    assert not faults, "\n".join(f"{name}: {fault}" for name, fault in faults.items())


def test_the_manual_gives_the_counts():
    text = MANUAL.read_text()
    release = ".".join(onnx.__version__.split(".")[:2])
    if f"onnx {release}" not in text:
        pytest.skip(f"the manual counts the cases of another release than {release}")
    counts = Counter(map(verdict, nodes()))
    assert f"{len(nodes())} cases for {len(SOURCES)} ops" in text
    assert f"{counts.pop('passes')} pass" in text
    for rule, count in counts.items():
        assert f"| {rule} | {count} |" in text
    different = [node.case.name for node in nodes() if verdict(node) in DIFFERENT]
    assert [name for name in different if f"`{name.removeprefix('test_')}`" not in text] == []

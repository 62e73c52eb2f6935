"""The onnx package's own node cases, through `model`."""

import re
import warnings
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tensorsh as ts

pytestmark = pytest.mark.frameworks  # Making the cases takes too long for `make test`.

MANUAL = Path(__file__).parents[2] / "docs" / "onnx.md"

# The cases that do not pass, under the reason that the manual gives.
FAILING = {
    "Training and classical ML": r"(adagrad|adam|(nesterov_)?momentum|ai_onnx_ml)\w*",
    "Images and text": r"(image_decoder|tfidfvectorizer)\w+",
    "Not imported": r"dequantizepacked\w+|melweightmatrix|roialign_mode_max|scan_sum",
    "Noise in the expected values": r"dft_inverse(_opset19)?",
    "Random draws": r"bernoulli\w*|training_dropout(_default)?(_mask)?",
    "Casts out of range": r"cast(like)?_FLOAT(16)?_to_INT[24]\w*",
    "Rounding in an expansion": r"logsoftmax_small_log_probability_.*_expanded(_ver18)?",
    "One ULP of f16": r"attention_4d_causal_fp16_expanded",
    "Padding that is counted": r"averagepool_3d_dilations_large_\w+_is_1_ceil_mode_is_True",
}

GROUPS = 8


def array_of(value):
    value = numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "OSU":
        return None
    if value.dtype.name in ("int2", "int4", "uint2", "uint4"):
        return value.astype(value.dtype.name[:-1] + "8")
    return np.asarray(value)


@cache
def cases():
    """Those whose inputs and outputs are all tensors of numbers."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases()
    return [x for x in found if all(array_of(y) is not None for z in x.data_sets[0] for y in z)]


def check(case, path, as_constants=False):
    model, (given, wanted) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    if as_constants:
        for port, x in zip(model.graph.input, given, strict=True):
            tensor = (
                x if isinstance(x, onnx.TensorProto) else numpy_helper.from_array(np.asarray(x))
            )
            model.graph.initializer.append(tensor)
            model.graph.initializer[-1].name = port.name
    onnx.save(model, path)
    value = ts.model(path)(*([] if as_constants else map(array_of, given)))
    results = value if isinstance(value, tuple) else [value]
    for got, want in zip(map(np.asarray, results), map(array_of, wanted), strict=True):
        rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol  # As in onnx.
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "iub":
            np.testing.assert_array_equal(got, want)
        else:
            tolerance = (0, 0) if case.name.startswith("test_cast") else (rtol, case.atol)
            np.testing.assert_allclose(got.astype(float), want.astype(float), *tolerance)


def reason(case):
    return next((x for x, names in FAILING.items() if re.fullmatch(names, case.name[5:])), None)


def faults(chosen, path, **options):
    found = defaultdict(str)
    for case in chosen:
        try:
            check(case, path, **options)
            if reason(case):
                found[case.name] = "it is listed as failing, but passes"
        except (AssertionError, ts.TensorshError) as error:
            if not reason(case):
                found[case.name] = str(error)
    return "\n".join(f"{name}: {fault}" for name, fault in found.items())


@pytest.mark.parametrize("group", range(GROUPS))
def test_cases(group, tmp_path):
    assert not faults(cases()[group::GROUPS], tmp_path / "case.onnx")


def test_cases_in_graph_mode(tmp_path):
    """One case of each op."""
    chosen = {x.model.graph.node[0].op_type: x for x in cases() if len(x.model.graph.node) == 1}
    with ts.using(mode="graph"):
        assert not faults(chosen.values(), tmp_path / "case.onnx")


def test_cases_of_constants(tmp_path):
    """What is small enough is then computed on the host."""
    from tensorsh.bridges.onnx_import.folding import _FOLDS

    chosen = [x for x in cases() if {y.op_type for y in x.model.graph.node} <= _FOLDS.keys()]
    assert not faults(chosen, tmp_path / "case.onnx", as_constants=True)


def test_the_manual_gives_the_counts():
    text = MANUAL.read_text()
    release = ".".join(onnx.__version__.split(".")[:2])
    if f"onnx {release}" not in text:
        pytest.skip(f"the manual counts the cases of another release than {release}")
    counts = Counter(map(reason, cases()))
    assert f"{len(cases()):,} cases" in text
    assert f"{counts.pop(None):,} pass" in text
    for rule, count in counts.items():
        assert f"| {rule} | {count} |" in text

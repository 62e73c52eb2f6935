"""Values and gradients in f64 on the sample inputs of PyTorch's own tests."""

import warnings
from functools import cache

import numpy as np
import pytest
from op_db_table import ON_COMPLEX, OPS, Differs, without_phases

import tensorsh as ts

pytestmark = pytest.mark.frameworks

MOST_SAMPLES = 60  # Of each op, evenly spread.


@cache
def op_db():
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db}


def samples(op, on_complex):
    import torch

    dtypes = (torch.float64, torch.complex128, torch.int64)[on_complex:]
    dtype = next(x for x in dtypes if x in op.supported_dtypes("cpu"))
    torch.manual_seed(0)
    wants_gradient = op.supports_autograd and dtype is not torch.int64
    found = list(op.sample_inputs("cpu", dtype, requires_grad=wants_gradient))
    return found[:: -(-len(found) // MOST_SAMPLES)]


def converted(value, given):
    """With our tensors and dtypes for PyTorch's. `given` has those that are differentiated."""
    import torch

    if isinstance(value, torch.Tensor):
        return given[id(value)] if id(value) in given else ts.array(value.detach().resolve_conj())
    if isinstance(value, list | tuple):
        items = [converted(item, given) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: converted(item, given) for key, item in value.items()}
    return value


def several(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def check(op, function, sample):
    import torch
    from torch.utils._pytree import tree_leaves

    call = (sample.input, *sample.args), sample.kwargs

    def comparable(result):
        return without_phases(op.name, several(result), getattr(sample.input, "shape", ()))

    def ours(*inputs):
        args, kwargs = converted(call, dict(zip(map(id, leaves), inputs, strict=False)))
        return comparable(function(*args, **kwargs))

    leaves = list({id(x): x for x in tree_leaves(call) if getattr(x, "requires_grad", 0)}.values())
    got, want = ours(), comparable(op(*call[0], **call[1]))
    for mine, theirs in zip(got, want, strict=True):
        assert_near(mine, theirs)
    dys = [torch.randn_like(y) if getattr(y, "requires_grad", False) else None for y in want]
    pairs = [(y, dy) for y, dy in zip(want, dys, strict=True) if dy is not None]
    if pairs:
        outputs, seeds = zip(*pairs, strict=True)
        wanted = torch.autograd.grad(outputs, leaves, seeds, materialize_grads=True)
        found = ts.vjp(ours, converted(tuple(dys), {}), *converted(leaves, {}))
        for mine, theirs in zip(found, wanted, strict=True):
            assert_near(mine, theirs)


def assert_near(got, want):
    want = want.detach().resolve_conj().numpy() if hasattr(want, "detach") else np.asarray(want)
    assert np.shape(got) == want.shape
    np.testing.assert_allclose(np.asarray(got), want, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(
    ("name", "on_complex"), [*((name, False) for name in OPS), *((x, True) for x in ON_COMPLEX)]
)
def test_values_and_gradients(name, on_complex):
    op, checked = op_db()[name], 0
    with warnings.catch_warnings(action="ignore"):
        for sample in samples(op, on_complex):
            try:
                check(op, OPS[name], sample)
                checked += 1
            except Differs:
                continue
            except Exception as error:
                error.add_note(sample.summary())
                raise
    assert checked

"""The converters of ATen's ops, on the sample inputs of PyTorch's own tests.

TENSORSH_OP_DB=all takes every op of the table, with more samples and in more dtypes.
"""

import os
import warnings
from functools import cache

import pytest

import tensorsh as ts
from tensorsh.bridges.torch_import.converter import TABLE
from tensorsh.bridges.torch_import.table import converter_of

pytestmark = pytest.mark.frameworks

EVERYTHING = os.environ.get("TENSORSH_OP_DB") == "all"
# Those whose converters do more than call one op.
USUAL = """
add pow clamp sign addmm einsum var_mean max.reduction_with_dim cdist linalg.vector_norm squeeze
movedim expand split chunk unfold as_strided cat diff constant_pad_nd arange full_like gather
index_put masked_scatter slice_scatter scatter_reduce.mean scatter_reduce.amax native_layer_norm
native_batch_norm nn.functional.pad.reflect nn.functional.embedding_bag nn.functional.elu
nn.functional.conv_transpose1d nn.functional.max_pool1d nn.functional.interpolate.bilinear
nn.functional.scaled_dot_product_attention nn.functional.grid_sample
""".split()
# Their results are random or undefined, or some of their samples cannot be exported or imported.
UNCHECKED = ("empty", "rand", "dropout", "partial_views", "item", "masked_select", "_aa", "narrow")
NOT_IMPORTED = {
    *("_fft_c2r", "_fft_r2c"),  # Complex numbers.
    *("sym_stride", "sym_storage_offset", "sym_is_contiguous", "resize_"),  # Storage.
    *("col2im", "grid_sampler_2d"),  # PyTorch decomposes these.
}


@cache
def op_db():
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db}


def cases():
    if not EVERYTHING:
        return [(name, "float32") for name in USUAL]
    known = {name.partition(".")[0] for name in TABLE}
    names = [
        name
        for name, op in op_db().items()
        if op.name.removeprefix("nn.functional.") in known and not any(x in name for x in UNCHECKED)
    ]
    return [(name, dtype) for name in sorted({*names, *USUAL}) for dtype in ("float32", "int32")]


def is_refused(sample):
    """With a message: a negative `eps`, a grid of three axes, dropout, and tables that change."""
    options = sample.kwargs
    numbers = [x for x in (*sample.args, options.get("eps")) if type(x) is float]
    negative_eps = -0.5 in numbers
    three_axes = getattr(sample.input, "ndim", 0) == 5 and "padding_mode" in options
    return negative_eps or three_axes or options.get("dropout_p") or options.get("max_norm")


@pytest.mark.parametrize(("name", "dtype"), cases())
def test_values_and_dtypes(name, dtype):
    import torch
    from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

    op, dtype = op_db()[name], getattr(torch, dtype)
    if dtype not in op.supported_dtypes("cpu"):
        pytest.skip("PyTorch lacks it")
    if name == "topk" and dtype is torch.int32:
        pytest.skip("PyTorch leaves the order of ties open")
    torch.manual_seed(0)
    samples = [x for x in op.sample_inputs("cpu", dtype) if not is_refused(x)]
    samples = samples[:: -(-len(samples) // (8 if EVERYTHING else 4))]
    leaves, tree = tree_flatten([((x.input, *x.args), x.kwargs) for x in samples])
    places = [at for at, x in enumerate(leaves) if isinstance(x, torch.Tensor)]

    def every_sample(*tensors):
        given = dict(zip(places, tensors, strict=True))
        calls = tree_unflatten([given.get(at, x) for at, x in enumerate(leaves)], tree)
        return tuple(y for args, kwargs in calls for y in tree_leaves(op(*args, **kwargs)))

    inputs = [leaves[at].detach().contiguous() for at in places]
    with warnings.catch_warnings(action="ignore"):
        got = ts.model(every_sample, *inputs)(*inputs)
        want = every_sample(*inputs)
    for mine, theirs in zip(got if isinstance(got, tuple) else [got], want, strict=True):
        mine = torch.from_dlpack(mine)
        torch.testing.assert_close(mine, theirs, rtol=1e-4, atol=1e-4, equal_nan=True)


def test_core_aten_is_covered_with_the_names_of_its_schemas():
    import torch

    lacking = set()
    for schema in torch._C._jit_get_all_schemas():
        space, _, name = schema.name.partition("::")
        overload = schema.overload_name or "default"
        if space != "aten" or name.endswith("backward") or overload == "out":
            continue
        op = getattr(getattr(torch.ops.aten, name, None), overload, None)
        if torch.Tag.core not in getattr(op, "tags", ()):
            continue
        if not (converter := converter_of(name, overload)):
            lacking.add(name)
            continue
        placement = ("device", "layout", "pin_memory", "memory_format", "non_blocking")
        given = {x.name: 0 for x in schema.arguments if x.name not in placement}
        positional, named = converter.spread(given)
        converter.signature.bind(*positional, **named)
    assert lacking == NOT_IMPORTED

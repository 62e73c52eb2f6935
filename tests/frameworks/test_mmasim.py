"""The cards against MMA-Sim, on what no recording covers: overflow, NaN, subnormal results, a
negative accumulator and B200's own instruction for 8 bits and fewer."""

import numpy as np
import pytest
from oracle import assert_same
from tensor_core_model import STORED, cases

import tensorsh

pytestmark = pytest.mark.frameworks

INSTRUCTIONS = [
    ("v100", "MMA", "Volta", "m8n8k4.{c}.{a}.{b}.{c}", "f16"),
    ("a100", "MMA", "Ampere", "m16n8k16.{c}.{a}.{b}.{c}", "f16 bf16"),
    ("a100", "MMA", "Ampere", "m16n8k8.{c}.{a}.{b}.{c}", "tf32"),
    ("ada", "MMA", "Ada Lovelace", "m16n8k16.{c}.{a}.{b}.{c}", "f16 bf16"),
    ("ada", "MMA", "Ada Lovelace", "m16n8k32.{c}.{a}.{b}.{c}", "e4m3 e5m2 e4m3,e5m2"),
    ("h100", "WGMMA", "Hopper", "m64n8k16.{c}.{a}.{b}", "f16 bf16"),
    ("h100", "WGMMA", "Hopper", "m64n8k8.{c}.{a}.{b}", "tf32"),
    ("h100", "WGMMA", "Hopper", "m64n8k32.{c}.{a}.{b}", "e4m3 e5m2 e5m2,e4m3"),
    ("b200", "TCGen05MMA", "Blackwell", "m64n8k16.kind::f16.{c}.{a}.{b}", "f16 bf16"),
    ("b200", "TCGen05MMA", "Blackwell", "m64n8k8.kind::tf32.{c}.{a}.{b}", "tf32"),
    (
        "b200",
        "TCGen05MMA",
        "Blackwell",
        "m64n8k32.kind::f8f6f4.{c}.{a}.{b}",
        "e4m3 e5m2 e3m2 e2m3,e2m1",
    ),
]
OURS = {"e4m3": "f8e4m3", "e5m2": "f8e5m2", "e3m2": "f6e3m2", "e2m3": "f6e2m3", "e2m1": "f4e2m1"}


@pytest.mark.parametrize(
    ("card", "kind", "architecture", "form", "pair", "accumulate"),
    [
        (*instruction, pair, accumulate)
        for *instruction, pairs in INSTRUCTIONS
        for pair in pairs.split()
        for accumulate in (["f32"] if pair in ("bf16", "tf32") else ["f32", "f16"])
    ],
)
def test_an_instruction(card, kind, architecture, form, pair, accumulate):
    torch = pytest.importorskip("torch")
    simulator = pytest.importorskip("mmasim.nv_ptx.sim")
    left, _, right = pair.partition(",")
    unit = getattr(simulator, kind)(
        architecture, form.format(a=left, b=right or left, c=accumulate)
    )
    left, right = OURS.get(left, left), OURS.get(right or left, right or left)
    (a, _, c), (_, b, _) = (cases(name, accumulate, 4000, 2 * unit.k) for name in (left, right))

    def theirs(x, name, dtype):
        if dtype is not torch.uint8:
            return torch.from_numpy(x).to(dtype)
        return torch.from_numpy(x.astype(STORED[name]).view(np.uint8) << 2 * (name == "f4e2m1"))

    want = unit.dpa(
        theirs(a, left, unit.a_type), theirs(b, right, unit.b_type), theirs(c, "", unit.c_type)
    )
    factors = f"{left}(a)[:, None], {right}(b)[..., None], add=c[:, None, None]"
    source = f'matmul({factors}, dtype=f32, arithmetic=arithmetic("{card}", {accumulate}))'
    got = np.asarray(tensorsh.evaluate(source, a=a, b=b, c=c)).ravel()
    assert_same(got, want.float().numpy())

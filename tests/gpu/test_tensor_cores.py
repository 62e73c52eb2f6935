"""The model of a card against that card's own `mma.sync` instruction."""

import numpy as np
import pytest
from oracle import assert_same
from tensor_core_model import STORED, cases

import tensorsh
from tensorsh.kernels.gpu.compiler import Nvrtc

MODELS = {80: "a100", 89: "ada", 90: "h100-sync", 100: "b200-sync"}
INSTRUCTIONS = {  # The terms of one instruction, and PTX's name for the dtype.
    "f16": (16, "f16"),
    "bf16": (16, "bf16"),
    "tf32": (8, "tf32"),
    "f8e4m3": (32, "e4m3"),
    "f8e5m2": (32, "e5m2"),
}
# A warp multiplies 16 rows by 8 columns. Each row and each column is eight 32-bit words.
SOURCE = """
extern "C" __global__ void mma(const unsigned* a, const unsigned* b, float* c) {
  const int line = threadIdx.x / 4, word = threadIdx.x % 4;
  a += blockIdx.x * 128 + line * 8 + word;
  b += blockIdx.x * 64 + line * 8 + word;
  c += blockIdx.x * 128 + line * 8 + word * 2;
  asm("mma.sync.aligned.m16n8kTERMS.row.col.f32.TYPE.TYPE.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[64]), "+f"(c[65])
      : "r"(a[0]), "r"(a[64]), "r"(a[4]), "r"(a[68]), "r"(b[0]), "r"(b[4]));
}
"""
WARPS = 256


def compiled(dtype, architecture):
    terms, name = INSTRUCTIONS[dtype]
    return Nvrtc(architecture).compile(SOURCE.replace("TERMS", str(terms)).replace("TYPE", name))


@pytest.mark.parametrize("dtype", INSTRUCTIONS)
def test_the_instruction_compiles(dtype):
    pytest.importorskip("cuda.bindings.nvrtc")
    assert compiled(dtype, 90).startswith(b"\x7fELF")


@pytest.mark.parametrize("dtype", INSTRUCTIONS)
@pytest.mark.parametrize("kind", ["normal", "extreme"])
def test_the_model_has_the_instructions_bits(real_card, dtype, kind):
    architecture, cupy = real_card.card.architecture, real_card.xp
    if architecture not in MODELS or (architecture == 80 and dtype.startswith("f8")):
        pytest.skip("there is no model of this instruction")
    terms, rng = INSTRUCTIONS[dtype][0], np.random.default_rng(0)
    if kind == "normal":
        a, b, c = (rng.standard_normal(WARPS * n, np.float32) for n in (16 * terms, 8 * terms, 128))
    else:
        a, b, _ = cases(dtype, "f32", WARPS * 16, terms)
        b, c = b[::2], cases(dtype, "f32", WARPS * 128, 1)[2]
    a, b = (x.astype(STORED[dtype]).reshape(WARPS, -1, terms) for x in (a, b))
    c = c.reshape(WARPS, 16, 8)
    module = cupy.cuda.Module()
    module.load(compiled(dtype, architecture))
    arrays = tuple(cupy.asarray(np.ascontiguousarray(x).view(np.uint32)) for x in (a, b, c))
    module.get_function("mma")((WARPS,), (32,), arrays)
    want = arrays[2].get().view(np.float32)
    for device in ("cpu", "gpu"):
        settings = {"device": device, "arithmetic": MODELS[architecture]}
        assert_same(tensorsh.evaluate("matmul(a, b.mT, add=c)", **settings, a=a, b=b, c=c), want)

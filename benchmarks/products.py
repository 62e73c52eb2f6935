"""Matrix products on the CPU in each arithmetic, beside NumPy's f32 product.

    python benchmarks/products.py

It exits with 1 if an emulated card takes over 100 times as long as the native f32 product.
"""

import sys
import tracemalloc
from functools import partial

import numpy as np
from harness import interleaved, machine, milliseconds, on_equal_terms, print_table

import tensorsh
from tensorsh.kernels.cpu import memory

SIDE, ROUNDS, MOST_FOR_A_CARD = 1024, 3, 100
CARDS = [
    ("f16", '"v100"'),
    ("tf32", '"a100"'),
    ("bf16", '"h100"'),
    ("f8e4m3", '"h100"'),
    ("f8e4m3", '"h100-sync"'),
    ("f8e4m3", 'arithmetic("h100", promote=128)'),
]
OTHERS = [
    ("f32", '"native"'),
    ("bf16", '"native"'),
    ("f32", '"exact"'),
    ("bf16", '"exact"'),
    ("f32", "arithmetic()"),
    ("f32", 'arithmetic(order="pairwise")'),
    ("f16", "arithmetic(accumulate=f16)"),
]
SHAPES = [  # The rows, terms and columns, and whether the second operand is transposed.
    (1, 576, 1536, True),
    (128, 576, 1536, True),
    (128, 1536, 576, True),
    (1, 4096, 4096, False),
    (256, 256, 256, False),
    (2048, 8, 2048, False),
    (2048, 64, 2048, False),
    (64, 131072, 64, False),
]
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def product(a, b, dtype, arithmetic, right="b"):
    session = tensorsh.Session()
    session["a"], session["b"] = a, b
    session.eval(f"a, b = {dtype}(a), {dtype}(b)")
    return partial(session.eval, f"matmul(a, {right}, arithmetic={arithmetic})")


def peak_megabytes(call):
    memory._spare.clear()  # Recycled memory would not be counted.
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.0f}"


def arithmetics():
    a, b = normal(SIDE, SIDE), normal(SIDE, SIDE)
    calls = {("f32", "NumPy"): partial(np.matmul, a, b)}
    calls |= {case: product(a, b, *case) for case in OTHERS + CARDS}
    times = interleaved(calls, ROUNDS)
    ratios = {case: time / times[OTHERS[0]] for case, time in times.items()}
    rows = [
        (f"`{how}`", dtype, milliseconds(time), f"{ratios[dtype, how]:.1f}")
        for (dtype, how), time in times.items()
    ]
    print_table(f"{SIDE} cubed", ["Arithmetic", "Operands", "ms", "Over native f32"], rows)
    return max(ratios[case] for case in CARDS)


def shapes():
    rows = []
    for m, k, n, transposed in SHAPES:
        a, b = normal(m, k), normal(n, k) if transposed else normal(k, n)
        calls = {"NumPy f32": partial(np.matmul, a, b.T if transposed else b)}
        for dtype, arithmetic in OTHERS[:4]:
            name = f"{arithmetic[1:-1]} {dtype}"
            calls[name] = product(a, b, dtype, arithmetic, "b.T" if transposed else "b")
        times = interleaved(calls, 3 * ROUNDS)
        shape = f"({m}, {k}) @ " + (f"({n}, {k}).T" if transposed else f"({k}, {n})")
        ratio = times["exact f32"] / times["native f32"]
        rows.append((shape, *(f"{x * 1e3:.2f}" for x in times.values()), f"{ratio:.1f}"))
    print_table("Other shapes", ["ms", *calls, "f32: exact over native"], rows)


def cancelling(binades):
    """Every term has an opposite. The exponents of each operand spread over so many binades."""
    a, b = (
        normal(SIDE, SIDE // 2) * np.exp2(rng.uniform(-0.5, 0.5, (SIDE, SIDE // 2)) * binades)
        for _ in "ab"
    )
    return np.float32(np.hstack([a, -a])), np.float32(np.hstack([b, b]).T)


def hard_inputs():
    ties = np.zeros((SIDE, SIDE), np.float32)
    ties[:, :2] = 1, 2.0**-24
    paired = normal(SIDE, SIDE), normal(SIDE, SIDE)
    paired[0][:, :2], paired[1][1] = (1e30, -1e30), paired[1][0]
    cases = {
        "Random": (normal(SIDE, SIDE), normal(SIDE, SIDE)),
        "Every result is a tie": (ties, np.ones_like(ties)),
        "Terms of 1e30 cancel in every sum": paired,
        "Every term cancels": cancelling(0),
        "The same, over 60 binades": cancelling(60),
        "The same, over 250 binades": cancelling(250),
    }
    calls = {name: product(*pair, "f32", '"exact"') for name, pair in cases.items()}
    times = interleaved(calls, ROUNDS)
    rows = [
        (name, milliseconds(time), f"{time / times['Random']:.1f}", peak_megabytes(calls[name]))
        for name, time in times.items()
    ]
    print_table(f"Exact f32, {SIDE} cubed", ["Operands", "ms", "Over random", "Peak MB"], rows)


if __name__ == "__main__":
    on_equal_terms()
    print(machine())
    slowest_card = arithmetics()
    shapes()
    hard_inputs()
    sys.exit(slowest_card > MOST_FOR_A_CARD)

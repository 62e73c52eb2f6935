"""Graph mode beside CuPy, cupy.fuse, PyTorch, torch.compile and jax.jit on a CUDA card.

usage: python benchmarks/gpu.py [--rounds N] [--rows N] [fused] [ops] [products]

Needs the CUDA builds of torch and jax. Every result is checked against PyTorch's in f64; a peer
that fails or is wrong is left out, with the reason. The exit status is 1 if a target is missed.
"""

import argparse
import os
import statistics
import sys
import tempfile
from functools import partial

from harness import interleaved, machine, print_table, seconds
from workloads import OPS, PRODUCTS, WORKLOADS, array_ops, first, peer_functions, torch_ops

import tensorsh

SECTIONS = ("fused", "ops", "products")
COLUMNS = 4096
TOLERANCE = {"f32": 1e-5, "bf16": 2e-2}
PEERS = ("CuPy", "cupy.fuse", "PyTorch", "torch.compile", "jax.jit")


def fusible_ops(cupy):
    """cupy.fuse has neither `mean` nor `keepdims`."""

    def reduction(function):
        def reduce(x, axis=None, keepdims=False):
            return function(x, axis=1)[:, None] if keepdims else function(x)

        return reduce

    total = reduction(cupy.sum)
    return {
        **array_ops(cupy),
        "max": reduction(cupy.max),
        "sum": total,
        "mean": lambda x, **options: total(x, **options) / COLUMNS,
    }


class Bench:
    """Races on the card in one dtype."""

    def __init__(self, dtype, rounds, cupy, torch, jax):
        self.dtype, self.rounds, self.cupy, self.torch, self.jax = dtype, rounds, cupy, torch, jax
        self.left_out = []

    def finished(self, function, library, inputs):
        """A call on the library's own copies of the inputs, which ends when the card is done."""
        operands = [library.from_dlpack(x) for x in inputs]

        def call():
            result = function(*operands)
            if library is self.jax.numpy:
                return self.jax.block_until_ready(result)
            self.torch.cuda.synchronize()
            return result

        return call

    def check(self, got, want, slack):
        gap = self.torch.from_dlpack(first(got)).double() - want
        error = float(gap.norm() / want.norm())
        assert error < slack * TOLERANCE[self.dtype], f"its relative error is {error:.2g}"

    def race(self, name, ours, peers, inputs):
        """The median seconds of each contender. A peer is a function and its library."""
        held = map(self.torch.from_dlpack, inputs)
        want = first(
            peers["PyTorch"][0](*(x.double() if x.is_floating_point() else x for x in held))
        )
        for call in ours.values():
            self.check(call(), want, slack=1)
        calls = dict(ours)
        for peer, (function, library) in peers.items():
            try:
                call = self.finished(function, library, inputs)
                self.check(call(), want, slack=50)
                calls[peer] = call
            except Exception as error:
                reason = str(error).strip().partition("\n")[0][:120] or type(error).__name__
                self.left_out.append(f"{peer} is left out of {name}: {reason}")
        return interleaved(calls, self.rounds)

    def fused_peers(self, name):
        cupy, torch, jax = self.cupy, self.torch, self.jax
        torch.compiler.reset()

        def written_with(ops):
            return peer_functions(ops)[name]

        return {
            "CuPy": (written_with(array_ops(cupy)), cupy),
            "cupy.fuse": (cupy.fuse(kernel_name=name)(written_with(fusible_ops(cupy))), cupy),
            "PyTorch": (written_with(torch_ops(torch)), torch),
            "torch.compile": (torch.compile(written_with(torch_ops(torch)), dynamic=False), torch),
            "jax.jit": (jax.jit(written_with(array_ops(jax.numpy))), jax.numpy),
        }

    def report(self, title, results, ours):
        """Print a table, and give the ratios of its last row."""
        names = dict.fromkeys(name for times in results.values() for name in times)
        rows = [
            [name, *(f"{t[name] * 1e6:.0f}" if name in t else "" for t in results.values()), ""]
            for name in names
        ]
        for name in ours:
            gains = [min(t[x] for x in PEERS if x in t) / t[name] for t in results.values()]
            mean = f"**{statistics.geometric_mean(gains):.2f}**"
            rows.append([f"fastest peer / {name}", *(f"{gain:.2f}" for gain in gains), mean])
        print_table(f"{title} in {self.dtype}", ["µs", *results, "geometric mean"], rows)
        print("", *(f"- {line}" for line in self.left_out), sep="\n")
        self.left_out.clear()
        return gains


def fused(bench, rows):
    """Print a dtype's table, and give whether it meets every target."""
    session = tensorsh.Session("gpu", "graph")
    for name in "xy":
        session.eval(f"{name} = randn({rows}, {COLUMNS}, dtype={bench.dtype})")
    inputs, results, cold = [session["x"], session["y"]], {}, []
    for name, source in WORKLOADS.items():
        call = partial(session.eval, source)
        cold.append(seconds(call))
        results[name] = bench.race(name, {"tensorsh": call}, bench.fused_peers(name), inputs)
    gains = bench.report("Fused workloads", results, ["tensorsh"])

    copy = bench.finished(bench.torch.clone, bench.torch, inputs[:1])
    copy_rate = 2 * inputs[0].nbytes / interleaved({"copy": copy}, bench.rounds)["copy"]
    arith_rate = 3 * inputs[0].nbytes / results["arith"]["tensorsh"]
    print(f"A copy moves {copy_rate / 1e9:,.0f} GB/s, and arith {arith_rate / 1e9:,.0f} GB/s.")
    print(f"A cold first call takes {min(cold) * 1e3:.0f} to {max(cold) * 1e3:.0f} ms.")
    targets = {
        "Every workload is raced with both compilers": all(
            {"torch.compile", "jax.jit"} <= times.keys() for times in results.values()
        ),
        "The geometric mean is level with the fastest peer": statistics.geometric_mean(gains) >= 1,
        "No workload is under 0.85 of its fastest peer": min(gains) >= 0.85,
        "arith reaches 90% of the copy's bandwidth": arith_rate >= 0.9 * copy_rate,
        "Every cold first call is under 300 ms": max(cold) < 0.3,
    }
    print("", *(f"- {what}: {'yes' if met else 'NO'}" for what, met in targets.items()), sep="\n")
    return all(targets.values())


def race_ops(bench, title, ops, arithmetics):
    """These are checked and timed, and have no targets."""
    results = {}
    for name, op in ops.items():
        sessions = [tensorsh.Session("gpu", "graph", arithmetic=x) for x in arithmetics]
        op.assign_inputs(sessions[0], bench.dtype)
        inputs, ours = [sessions[0][x] for x in op.inputs], {}
        for arithmetic, session in zip(arithmetics, sessions, strict=True):
            for variable, tensor in zip(op.inputs, inputs, strict=True):
                session[variable] = tensor
            ours[arithmetic] = partial(session.eval, op.source)
        peers = {
            "PyTorch": (op.in_torch(bench.torch), bench.torch),
            "jax.jit": (bench.jax.jit(op.in_jax(bench.jax)), bench.jax.numpy),
        }
        results[name] = bench.race(name, ours, peers, inputs)
    bench.report(title, results, arithmetics)


def run(options, cupy, torch, jax):
    """Whether every target is met."""
    met = True
    for dtype in TOLERANCE:
        bench = Bench(dtype, options.rounds, cupy, torch, jax)
        if "fused" in options.sections:
            met &= fused(bench, options.rows)
        if "ops" in options.sections:
            race_ops(bench, "Ops of models", OPS, ["exact"])
        if "products" in options.sections:
            race_ops(bench, "Products", PRODUCTS, ["exact", "native"])
    return met


def main(options):
    # The imports, the card's context and NVRTC's start, which no later call pays again.
    opening = seconds(lambda: tensorsh.Session("gpu", "graph").eval("-arange(3)"))
    import cupy
    import jax
    import torch

    if not torch.cuda.is_available() or jax.default_backend() != "gpu":
        sys.exit("the peers need their CUDA builds: pip install torch 'jax[cuda13]'")
    # Left alone, both would round the f32 operands of some products to tf32.
    torch.backends.cudnn.allow_tf32 = False
    jax.config.update("jax_default_matmul_precision", "highest")
    versions = (f"{module.__name__} {module.__version__}" for module in (cupy, torch, jax))
    print(tensorsh.Session("gpu").runtime.device.card.model, machine(), *versions, sep="; ")
    print(f"\nOpening the card, imports included, takes {opening * 1e3:.0f} ms once.")
    return 0 if run(options, cupy, torch, jax) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", default=SECTIONS, help=", ".join(SECTIONS))
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--rows", type=int, default=32768, help="of the fused workloads")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section is called {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as empty:
        # First calls are cold, and JAX leaves the others some memory.
        os.environ.update(
            TENSORSH_CACHE=empty, CUDA_CACHE_DISABLE="1", XLA_PYTHON_CLIENT_PREALLOCATE="false"
        )
        try:
            sys.exit(main(options))
        except tensorsh.TensorshError as error:
            sys.exit(str(error))

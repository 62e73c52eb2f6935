"""Graph mode beside PyTorch, torch.compile and jax.jit on the CPU.

usage: python benchmarks/cpu.py [OPTIONS] [SECTION or WORKLOAD]...

Needs Linux, torch and jax, and for the chart matplotlib. Each result is checked: graph mode's
against pynative mode's bits, and every contender's against PyTorch's in f64.
"""

import argparse
import os
import statistics
import tempfile
from functools import partial

import jax
import numpy as np
import torch
from harness import interleaved, machine, milliseconds, on_equal_terms, print_table, seconds
from workloads import (
    NAMED,
    OPS,
    OTHERS,
    PRODUCTS,
    WORKLOADS,
    array_ops,
    first,
    peer_functions,
    torch_ops,
)

import tensorsh

PEERS = ("PyTorch", "torch.compile", "jax.jit")
TOLERANCE = {"f32": 1e-5, "bf16": 2e-2}
SAMPLE = 1 << 18  # About so many elements of a result are checked against f64.


def session_with_x_and_y(dtype):
    session = tensorsh.Session(mode="graph")
    session.eval(f"x = randn(4096, 4096, dtype={dtype}); y = randn(4096, 4096, dtype={dtype})")
    return session


def sample(result):
    flat = first(result).reshape(-1)
    some = flat[:: len(flat) // SAMPLE | 1]
    return np.asarray(some.double() if torch.is_tensor(some) else some).astype(np.float64)


class Bench:
    """The inputs in a session, as each library holds them."""

    def __init__(self, session, names, dtype, options):
        self.session, self.dtype, self.options = session, dtype, options
        self.inputs = {name: session[name] for name in names}
        self.torch = [torch.from_dlpack(x) for x in self.inputs.values()]
        self.jax = [jax.numpy.array(np.asarray(x)) for x in self.inputs.values()]
        self.first_calls = []  # What a first call adds, for each race and contender.

    def ours(self, source, mode="graph", arithmetic="exact"):
        session = tensorsh.Session(mode=mode, arithmetic=arithmetic)
        for name, tensor in self.inputs.items():
            session[name] = tensor
        return partial(session.eval, source)

    def race(self, source, in_torch, in_jax, compiled=False, **more):
        """The seconds of each contender. `more` are further calls of ours."""
        calls = {"tensorsh": self.ours(source), **more, "PyTorch": partial(in_torch, *self.torch)}
        if compiled:
            torch.compiler.reset()
            calls["torch.compile"] = partial(torch.compile(in_torch, dynamic=False), *self.torch)
        if in_jax:
            jitted = jax.jit(in_jax)
            calls["jax.jit"] = lambda: jax.block_until_ready(jitted(*self.jax))
        cold = {name: seconds(call) for name, call in calls.items()}
        self.check(source, in_torch, calls)
        times = interleaved(calls, self.options.rounds, self.options.busy)
        self.first_calls.append({name: cold[name] - times[name] for name in calls})
        return times

    def check(self, source, in_torch, calls):
        graph, eager = (first(self.ours(source, mode)()) for mode in ("graph", "pynative"))
        assert np.asarray(graph).tobytes() == np.asarray(eager).tobytes(), f"{source}: modes differ"
        want = sample(in_torch(*(x.double() if x.is_floating_point() else x for x in self.torch)))
        for name, call in calls.items():
            error = np.linalg.norm(sample(call()) - want) / np.linalg.norm(want)
            assert error < TOLERANCE[self.dtype] * (50 if name in PEERS else 1), (source, name)


def report(title, results, ours=("tensorsh",)):
    """A column for each workload. The ratios are above 1 where tensorsh is the faster."""
    names = dict.fromkeys(name for times in results.values() for name in times)
    rows = [[name, *(milliseconds(t.get(name)) for t in results.values()), ""] for name in names]
    for name in ours:
        gains = [min(t[peer] for peer in PEERS if peer in t) / t[name] for t in results.values()]
        mean = f"**{statistics.geometric_mean(gains):.2f}**"
        rows.append([f"fastest peer / {name}", *(f"{gain:.2f}" for gain in gains), mean])
    print_table(title, ["ms", *results, "geometric mean"], rows)


def race_expressions(sources, dtype, options, pynative=False):
    bench, results = Bench(session_with_x_and_y(dtype), "xy", dtype, options), {}
    bench.session.eval("x[:100] * y[:100]")  # The one-time imports, which cpu_limits.py times.
    in_torch = peer_functions(torch_ops(torch), sources)
    in_jax = peer_functions(array_ops(jax.numpy), sources)
    for name, source in sources.items():
        more = {"pynative": bench.ours(source, "pynative")} if pynative else {}
        results[name] = bench.race(source, in_torch[name], in_jax[name], compiled=True, **more)
    return bench, results


def fused(sources, options):
    charted = {}
    for dtype in options.dtypes:
        bench, charted[dtype] = race_expressions(sources, dtype, options, pynative=True)
        report(f"Fused workloads in {dtype}", charted[dtype])
        x = bench.torch[0]
        copy = partial(torch.empty_like(x).copy_, x)
        taken = interleaved({"copy": copy}, options.rounds, options.busy)["copy"]
        print(f"\nPyTorch copies x into a reused buffer in {milliseconds(taken)} ms.")
        for name in ("tensorsh", "torch.compile", "jax.jit"):
            added = [1e3 * extra[name] for extra in bench.first_calls]
            print(f"A first call of {name} adds {min(added):.0f} to {max(added):.0f} ms.")
    if options.chart:
        draw(charted, options.chart)


def others(sources, options):
    for dtype in options.dtypes:
        report(f"Other expressions in {dtype}", race_expressions(sources, dtype, options)[1])


def race_ops(title, ops, options, ours=("tensorsh",)):
    for dtype in options.dtypes:
        results, inputs = {}, None
        for name, op in ops.items():
            if op.inputs != inputs:
                session, inputs = tensorsh.Session(), op.inputs
                op.assign_inputs(session, dtype)
                bench = Bench(session, inputs, dtype, options)
            more = {"native": bench.ours(op.source, arithmetic="native")} if ours[1:] else {}
            in_jax = op.jax and op.in_jax(jax)
            times = bench.race(op.source, op.in_torch(torch), in_jax, **more)
            results[name] = {ours[0]: times.pop("tensorsh"), **times}
        report(f"{title} in {dtype}", results, ours)


def narrow(sources, options):
    sessions = {x: session_with_x_and_y(x) for x in ("bf16", "f16", "f8e4m3", "f8e5m2")}
    results = {}
    for name, source in sources.items():
        calls = {dtype: partial(session.eval, source) for dtype, session in sessions.items()}
        for dtype, session in sessions.items():
            eager = tensorsh.evaluate(source, x=session["x"], y=session["y"])
            assert np.asarray(calls[dtype]()).tobytes() == np.asarray(eager).tobytes(), source
        results[name] = interleaved(calls, options.rounds, options.busy)
    rows = [
        [
            dtype,
            *(f"{milliseconds(t[dtype])} ({t[dtype] / t['bf16']:.2f})" for t in results.values()),
            f"{statistics.geometric_mean(t[dtype] / t['bf16'] for t in results.values()):.2f}",
        ]
        for dtype in sessions
    ]
    print_table("Narrow floats", ["ms (against bf16)", *results, "geometric mean"], rows)


def draw(charted, path):
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    ink = "#7d8590"  # Legible on a light page and on a dark one.
    rcParams.update({"svg.fonttype": "none", "font.family": "sans-serif", "text.color": ink})
    colors = {"tensorsh": "#1f77d0", "torch.compile": "#e8833a", "jax.jit": "#9b72cf"}
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, (dtype, results) in zip(
        figure.subplots(1, 2, sharey=True), charted.items(), strict=True
    ):
        for at, name in enumerate(colors):
            times = [1e3 * t[name] for t in results.values()]
            places = np.arange(len(times)) + (at - 1) * 0.28
            bars = axes.bar(places, times, 0.28, color=colors[name], label=name)
            axes.bar_label(bars, [f"{time:.0f}" for time in times], fontsize=6.5)
        axes.set_xticks(range(len(results)), results, fontsize=9)
        axes.set(title=f"{dtype}, 4096 x 4096: ms, lower is better", yticks=[])
        axes.tick_params(colors=ink, length=0)
        axes.spines[:].set_visible(False)
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=len(colors), frameon=False)
    figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


SECTIONS = {
    "fused": (fused, WORKLOADS),
    "others": (others, OTHERS),
    "named": (partial(race_ops, "Named functions"), NAMED),
    "ops": (partial(race_ops, "Ops of models"), OPS),
    "products": (partial(race_ops, "Products", ours=("exact", "native")), PRODUCTS),
    "narrow": (narrow, WORKLOADS),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    known = [*SECTIONS, *WORKLOADS, *OTHERS, *NAMED, *OPS, *PRODUCTS]
    parser.add_argument("names", nargs="*", default=list(SECTIONS), help=", ".join(known))
    parser.add_argument("--dtypes", nargs="+", default=list(TOLERANCE), choices=TOLERANCE)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, help="how many cores to use; by default all")
    parser.add_argument("--default-allocator", action="store_true", help="leave malloc as it is")
    parser.add_argument("--busy", action="store_true", help="take the least CPU time on one core")
    parser.add_argument("--chart", metavar="FILE.svg")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no section or workload is called {', '.join(sorted(unknown))}")
    on_equal_terms(1 if options.busy else options.threads, options.default_allocator)
    versions = (f"{module.__name__} {module.__version__}" for module in (np, torch, jax))
    allocator = "default" if options.default_allocator else "fair"
    print(machine(), *versions, f"the {allocator} allocator", sep="; ")
    with tempfile.TemporaryDirectory() as empty:
        for cache in ("TORCHINDUCTOR_CACHE_DIR", "TENSORSH_CACHE"):
            os.environ.setdefault(cache, empty)  # So that first calls are cold.
        for section, (run, table) in SECTIONS.items():
            alone = {} if run is narrow else {k: v for k, v in table.items() if k in options.names}
            if chosen := table if section in options.names else alone:
                run(chosen, options)


if __name__ == "__main__":
    main()

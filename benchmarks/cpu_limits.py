"""Graph mode's overheads on the CPU: first calls, small tensors, memory, scaling and Ctrl-C.

usage: python benchmarks/cpu_limits.py

Needs Linux. Each figure that needs a fresh process gets one. NumPy stands beside them for scale.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import interleaved, machine, milliseconds, print_table, seconds
from workloads import WORKLOADS, array_ops, peer_functions

import tensorsh

IN_NUMPY = peer_functions(array_ops(np))
LOOP = """
def f(x):
    a = x
    for _ in range({steps}):
        a = tanh(a * 0.5 + x)
    return a
"""


def session_with(rows, dtype):
    session = tensorsh.Session(mode="graph")
    session.eval(f"x = randn({rows}, 4096, dtype={dtype}); y = randn({rows}, 4096, dtype={dtype})")
    return session


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def fresh(name, contender, dtype):
    """In a process of its own: the imports, the first call, and the memory beyond the tensors."""
    session = session_with(4096, dtype)
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")  # Forget the peak that drawing the inputs left.
    before, start = peak_bytes(), time.perf_counter()
    if contender == "tensorsh":
        session.eval("x[:100].flatten() < 0; mean(x[0]).exp(); None")
        call = partial(session.eval, WORKLOADS[name])
    else:
        call = partial(IN_NUMPY[name], *(np.asarray(session[v]) for v in "xy"))
    imports, loaded, start = time.perf_counter() - start, peak_bytes(), time.perf_counter()
    output = call().nbytes
    first, beyond = time.perf_counter() - start, peak_bytes() - loaded - output
    return {
        "imports": imports,
        "import bytes": loaded - before,
        "first": first - min(seconds(call) for _ in range(5)),
        "beyond": beyond,
    }


def in_a_process(*arguments):
    """Its figures with an empty kernel cache, and its first call in a second process."""
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, __file__, *arguments], {"TENSORSH_CACHE": cache}
        run = partial(subprocess.check_output, command, env=os.environ | environment)
        figures = json.loads(run())
        return figures | {"cached": json.loads(run())["first"] if "NumPy" not in arguments else 0}


def first_calls_and_memory():
    runs = {
        f"{contender} {dtype}": [in_a_process(name, contender, dtype) for name in WORKLOADS]
        for contender, dtype in (("tensorsh", "f32"), ("tensorsh", "bf16"), ("NumPy", "f32"))
    }
    rows = [
        [f"{label} adds, ms: {who}", *(f"{run[key] * 1e3:.0f}" for run in found)]
        for key, label in (("first", "first call"), ("cached", "first call of a second start"))
        for who, found in runs.items()
        if who.startswith("tensorsh")
    ]
    rows += [
        [
            f"peak past inputs and output, MB: {who}",
            *(f"{run['beyond'] / 1e6:.0f}" for run in found),
        ]
        for who, found in runs.items()
    ]
    small, large = session_with(4096, "f32"), session_with(40960, "f32")
    ratios = []
    for source in WORKLOADS.values():
        times = interleaved({s: partial(s.eval, source) for s in (small, large)}, rounds=5)
        ratios.append(f"{times[large] / times[small]:.1f}")
    print_table("Overheads", ["", *WORKLOADS], [*rows, ["time at ten times the size", *ratios]])
    taken, size = (
        np.median([run[key] for run in runs["tensorsh f32"]]) for key in ("imports", "import bytes")
    )
    print(f"\nOne-time imports, LLVM among them: {milliseconds(taken)} ms and {size / 1e6:.0f} MB.")


def small_tensors():
    a, b, c = np.random.default_rng(0).standard_normal((3, 100), np.float32)
    calls = {"NumPy": lambda: a * b + c}
    for mode in ("pynative", "graph"):
        session = tensorsh.Session(mode=mode)
        session["a"], session["b"], session["c"] = a, b, c
        calls[mode] = partial(session.eval, "a*b + c")
        assert np.array_equal(calls[mode](), a * b + c)
    batches = {
        name: lambda call=call: [call() for _ in range(1000)] for name, call in calls.items()
    }
    times = ", ".join(f"{name} {t * 1e3:.1f} µs" for name, t in interleaved(batches, 9).items())
    print(f"`a*b + c` on 100 elements: {times}.")


def long_loop():
    times = {}
    for steps in (1_000, 10_000, 100_000):
        session = tensorsh.Session(mode="graph")
        session.eval(LOOP.format(steps=steps))
        times[steps] = seconds(partial(session.eval, f"f(ones({len(times) + 8}))"))
    listed = ", ".join(f"{steps:,} steps {time:.2f} s" for steps, time in times.items())
    print(f"A loop of `a = tanh(a * 0.5 + x)` in one graph: {listed}.")


def interruption():
    session, sent = session_with(4096, "f32"), []

    def interrupt():
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(1, interrupt).start()
    try:
        session.eval("sin(" * 80 + "f64(x)" + ")" * 80)
    except KeyboardInterrupt:
        print(f"Ctrl-C stops a long kernel after {milliseconds(time.perf_counter() - sent[0])} ms.")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(fresh(*sys.argv[1:])))
    else:
        print(machine())
        first_calls_and_memory()
        small_tensors()
        long_loop()
        interruption()

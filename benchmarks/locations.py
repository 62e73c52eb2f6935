"""`locate` as a classifier, beside a tolerance on each tensor; and its time on MiniLM.

python benchmarks/locations.py [--seeds 1 2] [--form dump] [--list]
python benchmarks/locations.py --minilm
"""

import argparse
import itertools
import tempfile
import time
from collections import Counter

import numpy as np
import onnx
from harness import machine, print_table
from model_corpus import (
    BF16,
    F16,
    F32,
    FAULTS,
    FORMS,
    convnet,
    damaged,
    dump,
    optimised,
    transformer,
)

import tensorsh as ts

FAMILIES = {"transformer": transformer, "convnet": convnet}
RUNTIMES = ("onnxruntime", "openvino")
RTOL = {F32: 1.3e-6, F16: 1e-3, BF16: 1.6e-2}  # Those of `torch.testing.assert_close`.
ATOL = 1e-5
FAULTS_IN_A_FORM = 2  # For each model.


def opened(model, folder, serials=itertools.count()):  # noqa: B008
    onnx.save(model, path := f"{folder}/{next(serials)}.onnx")
    return ts.model(path)


@np.errstate(all="ignore")
def by_tolerance(got, true, eps):
    """The first node whose tensor has its name in `got` and is not close. The last needs none."""
    *_, last = true
    got = {last: list(got.values())[-1], **got}
    for name in (x for x in true if x in got):
        a, b = (np.maximum(x[name].astype(np.float64), -1e4) for x in (got, true))
        if a.shape != b.shape or not np.allclose(a, b, RTOL[eps], ATOL):
            return name.removesuffix("_out")
    return ""


def size_of(fault, true, inputs):
    """The relative L2 error that a fault makes at its own node."""
    model, node = fault
    a, b = (np.maximum(x[f"{node}_out"], -1e4) for x in (dump(model, inputs), true))
    return np.linalg.norm(a - b) / np.linalg.norm(b[b > -1e4])


def trials(family, seed, forms, folder):
    """For each: the form, the fault and its node, locate's report, and the tolerance's node."""
    rng = np.random.default_rng(seed)
    model, inputs = family(rng)
    want, true = opened(model, folder), dump(model, inputs)
    faults = {name: x for name in FAULTS if (x := damaged(model, name, rng))}
    sizes = {name: size_of(x, true, inputs) for name, x in faults.items()}
    for name in (x for x in forms if x in RUNTIMES):
        yield name, "", "", ts.locate(name, want, inputs), None
    for at, (name, (eps, form)) in enumerate(FORMS.items()):
        visible = [x for x in faults if sizes[x] > 4 * eps]  # A smaller one is as good as rounding.
        chosen = np.random.default_rng([seed, at]).permutation(visible)[:FAULTS_IN_A_FORM]
        for fault in ("", *chosen) if name in forms else ():
            source, node = faults.get(fault, (model, ""))
            got = form(source, inputs)
            tensors = got if isinstance(got, dict) else dump(got, inputs)
            report = ts.locate(got if got is tensors else opened(got, folder), want, inputs)
            yield name, fault, node, report, by_tolerance(tensors, true, eps)


def classify(seeds, families, forms, listed):
    counts = Counter()
    for seed, family in itertools.product(seeds, families):
        with tempfile.TemporaryDirectory() as folder:
            for form, fault, node, report, other in trials(family, seed, forms, folder):
                subgraph = next((x.nodes for x in report.rows if x.verdict == "bug"), ())
                outcomes = {"sound": True, "alarm": not report.ok, "other alarm": bool(other)}
                if fault:
                    outcomes = {"faults": True, "missed": report.ok}
                    outcomes |= {"undecided": report.verdict == "inconclusive"}
                    outcomes |= {"placed": node in subgraph, "exact": report.first == node}
                    outcomes |= {"other missed": not other, "other exact": other == node}
                counts.update(
                    (x, key) for key, yes in outcomes.items() if yes for x in (form, "all")
                )
                if listed and (node not in subgraph if fault else not report.ok):
                    print(seed, family.__name__, form, fault, node, report, sep=" | ", flush=True)
    columns = {"Sound": "sound", "False alarms": "alarm", "Faults": "faults", "Missed": "missed"}
    columns |= {"Inconclusive": "undecided"}
    columns |= {"In the first subgraph": "placed", "The exact node": "exact"}
    columns |= {"Tolerance: false alarms": "other alarm", "missed": "other missed"}
    columns |= {"the exact node": "other exact"}
    rows = [[x, *(counts[x, key] for key in columns.values())] for x in (*forms, "all")]
    print_table("The runtimes get no faults and no tolerance.", ["Got", *columns], rows)


def time_minilm(length):
    from huggingface_hub import hf_hub_download

    path, quantised = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{x}.onnx")
        for x in ("model", "model_quantized")
    )
    ids = np.random.default_rng(0).integers(1000, 30000, (1, length))
    inputs, rows = (ids, np.int64(np.arange(length) < length - 3)[None], np.zeros_like(ids)), []
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(optimised(onnx.load(path)), fused := f"{folder}/optimised.onnx")
        for name, got in {
            **{x: x for x in RUNTIMES},
            "optimised": fused,
            "int8": quantised,
        }.items():
            start, cpu = time.perf_counter(), time.process_time()
            report = ts.locate(got, path, *inputs)
            seconds = time.perf_counter() - start, time.process_time() - cpu
            rows.append([name, report.verdict, len(report.rows), *(f"{x:.1f}" for x in seconds)])
    header = ["Got", "Verdict", "Tensors", "Seconds", "CPU seconds, without the runtime's"]
    print_table(f"MiniLM on {length} tokens. {machine()}", header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 103))
    parser.add_argument("--family", nargs="+", default=FAMILIES)
    parser.add_argument("--form", nargs="+", default=[*FORMS, *RUNTIMES])
    parser.add_argument("--list", action="store_true", help="show the wrong reports")
    parser.add_argument("--minilm", type=int, nargs="?", const=32, metavar="TOKENS")
    options = parser.parse_args()
    if options.minilm:
        time_minilm(options.minilm)
    else:
        classify(options.seeds, [FAMILIES[x] for x in options.family], options.form, options.list)


if __name__ == "__main__":
    main()

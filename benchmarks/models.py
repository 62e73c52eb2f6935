"""Whole models in f32 with `native` arithmetic, beside PyTorch eager.

    python benchmarks/models.py [--busy] [NAME...]

It needs the `frameworks` extra, and downloads the models from Hugging Face. It exits with 1 if a
forward pass in either mode takes over twice PyTorch's time, or `explain` over ten times.
"""

import argparse
import sys
from functools import partial

from harness import interleaved, machine, milliseconds, on_equal_terms, print_table

ROUNDS, MOST_FOR_A_PASS, MOST_FOR_EXPLAIN = 3, 2, 10
NAMES = ("MiniLM-onnx", "resnet18", "SmolLM2-prompt", "SmolLM2-token")


def cases(names):
    """Each has PyTorch's module, its inputs, and our model."""
    import pretrained
    from huggingface_hub import hf_hub_download

    import tensorsh as ts

    loaders = pretrained.MODELS | {
        "MiniLM-onnx": pretrained.minilm,
        "SmolLM2-prompt": pretrained.MODELS["SmolLM2-135M"],
        "SmolLM2-token": pretrained.decoding_step,
    }
    for name in names:
        module, inputs = loaders[name]()
        if name == "MiniLM-onnx":
            m = ts.model(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
        else:
            m = ts.model(module, **inputs)
        yield name, module, inputs, m


def measured(module, inputs, m, busy):
    import torch
    from pretrained import MOST_ERROR, first

    import tensorsh as ts

    given = {name: ts.array(x) for name, x in inputs.items()}

    def ours(mode):
        with ts.using(mode=mode, arithmetic="native"):
            return first(m(**given)).array

    def explain():
        with ts.using(arithmetic="native"):
            return ts.explain(m, **given).value

    calls = {"PyTorch": torch.inference_mode()(partial(module, **inputs))}
    calls |= {mode: partial(ours, mode) for mode in ("pynative", "graph")}
    calls["explain"], want = explain, first(calls["PyTorch"]())
    for call in [*calls.values()] * 2:  # The first calls read weights and compile kernels.
        assert ts.compare(first(call()), want).rel_l2 < MOST_ERROR
    return interleaved(calls, ROUNDS, busy)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=NAMES, help="also those of pretrained.py")
    parser.add_argument("--busy", action="store_true", help="use CPU time on one core")
    options = parser.parse_args()
    on_equal_terms(1 if options.busy else None)
    rows, passed = [], True
    for name, *case in cases(options.names):
        times = measured(*case, options.busy)
        ratios = {who: time / times["PyTorch"] for who, time in times.items() if who != "PyTorch"}
        cells = [f"{milliseconds(times[who])} ({ratio:.1f}x)" for who, ratio in ratios.items()]
        rows.append((name, milliseconds(times["PyTorch"]), *cells))
        passed &= max(ratios["pynative"], ratios["graph"]) <= MOST_FOR_A_PASS
        passed &= ratios["explain"] <= MOST_FOR_EXPLAIN
    header = "Model", "PyTorch", "Pynative", "Graph", "`explain`"
    print_table(f"Milliseconds, and multiples of PyTorch's, on {machine()}", header, rows)
    return not passed


if __name__ == "__main__":
    sys.exit(main())

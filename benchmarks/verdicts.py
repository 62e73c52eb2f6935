"""`verify` as a classifier, beside `torch.testing.assert_close` and FlashAttention's rule.

python benchmarks/verdicts.py [--seeds 1 2] [--family attention] [--list] [--time]
"""

import argparse
import time
from collections import Counter

import torch
from kernel_corpus import FAMILIES, cases, flash, written_out

import tensorsh as ts

RULES = ("verify", "assert_close", "twice the plain error")


def several(result):
    return result if isinstance(result, tuple) else (result,)


def trials(case):
    """For each kernel: its name, whether it is sound, and what each rule says of it."""
    results = {name: several(run(*case.inputs)) for name, run in (case.sound | case.broken).items()}
    sound = [results[name] for name in case.sound]
    wide = several(case.formula(*(ts.f64(x) for x in case.inputs)))
    truth, count = [torch.from_dlpack(x) for x in wide], len(wide)
    # One call for all kernels, as they share the formula's random roundings.
    verdicts = ts.verify(
        tuple(x for outputs in results.values() for x in outputs),
        lambda *inputs: several(case.formula(*inputs)) * len(results),
        *case.inputs,
    ).items
    for at, (name, outputs) in enumerate(results.items()):
        if name in case.broken and any(all(map(same, outputs, other)) for other in sound):
            continue  # These inputs do not reach the bug.
        mine = verdicts[at * count : (at + 1) * count]
        passes = (
            all(mine),
            all(map(is_close, outputs, truth)),
            all(map(within_twice, outputs, sound[0], truth)),
        )
        yield name, name in case.sound, passes, max(mine, key=lambda v: (not v.ok, v.excess))


def same(a, b):
    return torch.equal(a.float(), b.float())


def is_close(got, truth):
    try:
        torch.testing.assert_close(got, truth.to(got.dtype))
    except AssertionError:
        return False
    return True


def within_twice(got, plain, truth):
    return bool((got.double() - truth).abs().max() <= 2 * (plain.double() - truth).abs().max())


def classify(seeds, names, listing):
    counts = Counter()
    families = [x for x in FAMILIES if x.__name__ in names]
    for seed in seeds:
        for family, dtype, distribution, case in cases(seed, families):
            for name, sound, passes, verdict in trials(case):
                wrong = [rule for rule, ok in zip(RULES, passes, strict=True) if ok != sound]
                if verdict.verdict == "inconclusive":
                    wrong = ["inconclusive", *(rule for rule in wrong if rule != "verify")]
                counts.update((row, sound, x) for row in (family, "all") for x in ("", *wrong))
                if listing and {"verify", "inconclusive"} & {*wrong}:
                    shape = tuple(case.inputs[0].shape)
                    print(seed, family, dtype, distribution, shape, f"[{name}]", verdict.verdict)
    columns = ("", "verify", "inconclusive", *RULES[1:])
    print("| Family | Runs", " | ".join(columns), "|\n" + "| --- " * 6 + "|")
    for row in [*names, "all"]:
        cells = (f"{counts[row, True, x]:,} / {counts[row, False, x]:,}" for x in columns)
        print(f"| {row} |", " | ".join(cells), "|")
    print("Each cell is sound / broken kernels. A rule's are its false alarms / its misses.")


def time_attention():
    q, k, v = (torch.randn(8, 1024, 64).bfloat16() for _ in range(3))
    out = flash(q, k, v, causal=False)
    for name, formula in (("written out", written_out), ("attention", ts.attention)):
        start = time.perf_counter()
        verdict = ts.verify(out, formula, q, k, v, causal=False).verdict
        print(f"8 x 1024 x 64, {name}: {verdict} in {time.perf_counter() - start:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101])
    parser.add_argument("--family", nargs="+", default=[x.__name__ for x in FAMILIES])
    parser.add_argument("--list", action="store_true", help="list the wrong verdicts of verify")
    parser.add_argument("--time", action="store_true", help="time a large attention instead")
    options = parser.parse_args()
    if options.time:
        time_attention()
    else:
        classify(options.seeds, options.family, options.list)


if __name__ == "__main__":
    main()

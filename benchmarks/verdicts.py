"""`verify` as a classifier, beside `torch.testing.assert_close` and FlashAttention's rule.

python benchmarks/verdicts.py [--seeds 1 2] [--family attention] [--list]
"""

import argparse
from collections import Counter

import torch
from kernel_corpus import FAMILIES, cases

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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101])
    parser.add_argument("--family", nargs="+", default=[x.__name__ for x in FAMILIES])
    parser.add_argument("--list", action="store_true", help="list the wrong verdicts of verify")
    options, counts = parser.parse_args(), Counter()
    families = [x for x in FAMILIES if x.__name__ in options.family]
    for seed in options.seeds:
        for family, dtype, distribution, case in cases(seed, families):
            for name, sound, passes, verdict in trials(case):
                for row in (family, "all"):
                    counts[row, sound] += 1
                    counts.update(
                        (row, sound, rule)
                        for rule, ok in zip(RULES, passes, strict=True)
                        if ok != sound
                    )
                if options.list and passes[0] != sound:
                    shape = tuple(case.inputs[0].shape)
                    print(seed, family, str(dtype)[6:], distribution, shape, f"[{name}]", end=" ")
                    print(
                        verdict.verdict, f"{verdict.excess:.2f} bias {verdict.bias:.2f}", flush=True
                    )
    print("| Kernels | Sound | Broken |", " | ".join(RULES), "|\n" + "| --- " * 6 + "|")
    for row in [*options.family, "all"]:
        wrong = (f"{counts[row, True, rule]}, {counts[row, False, rule]}" for rule in RULES)
        print(f"| {row} | {counts[row, True]} | {counts[row, False]} |", " | ".join(wrong), "|")
    print("Under each rule: false alarms, then bugs missed.")


if __name__ == "__main__":
    main()

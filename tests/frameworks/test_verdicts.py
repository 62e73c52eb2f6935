"""A slice of the corpus of benchmarks/verdicts.py: no false alarm, and nearly every bug found."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.frameworks


def test_sound_and_broken_kernels(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from kernel_corpus import cases
    from verdicts import trials

    found = {True: [], False: []}
    for family, dtype, _, case in cases(0, distributions=["normal"]):
        for name, sound, _, verdict in trials(case):
            found[sound].append((verdict.ok, family, dtype, name))
    assert len(found[True]) > 90
    assert [run for run in found[True] if not run[0]] == []
    assert sum(run[0] for run in found[False]) <= 0.02 * len(found[False])

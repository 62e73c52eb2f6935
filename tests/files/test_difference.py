import math

import ml_dtypes
import numpy as np
import pytest

from tensorsh.diagnosis.checkpoints import deviation
from tensorsh.files.entry import PIECE
from tensorsh.render import to_text
from tensorsh.render.layout import Display

WEIGHT = np.random.default_rng(0).normal(size=(20, 30)).astype("f4")
WEIGHT[0, 0] = 1e-12  # It flushes in f16: the most ULP of any change here, and the least harm.


@pytest.fixture
def compare(run):
    def between(first, second, options=""):
        for path, arrays in (("a", first), ("b", second)):
            run(f'save("{path}.safetensors", {", ".join(f"{x}={x}" for x in arrays)})', **arrays)
        return run(f'compare(load("b.safetensors"), load("a.safetensors"), {options})')

    return between


def with_value(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def test_everything_at_once_and_worst_first(compare):
    half = WEIGHT.astype("f2")
    names = ("same", "noise", "slight", "gross", "poisoned", "turned", "gone")
    second = {
        "same": WEIGHT,
        "noise": half,
        "slight": with_value(half, (3, 4), half[3, 4] + 0.01),
        "gross": with_value(WEIGHT, (19, 2), 50),
        "poisoned": with_value(half, (5, 6), np.nan),
        "turned": WEIGHT.T,
        "new": WEIGHT,
    }
    found = compare(dict.fromkeys(names, WEIGHT), second)
    assert [(x.name, x.kind, x.changed, x.worst) for x in found.changes] == [
        ("gone", "missing", 0, None),
        ("new", "added", 0, None),
        ("turned", "shape", 0, None),
        ("poisoned", "nonfinite", 1, (5, 6)),
        ("gross", "values", 1, (19, 2)),
        ("slight", "values", 1, (3, 4)),
        ("noise", "cast", 0, None),
    ]
    assert (found.ok, found.same, found.casts) == (False, 1, ("noise",))
    gross, error = found.changes[4], 50 - float(WEIGHT[19, 2])
    assert (gross.values, gross.max_abs) == ((WEIGHT[19, 2], 50), error)
    assert gross.rel_l2 == pytest.approx(error / np.linalg.norm(WEIGHT.astype(float)))
    assert "1 tensor is exactly f16 of want" in repr(found)
    assert "1 value flushed to zero" in repr(found)
    assert "different: 7 of 8 tensors, 6 by more than cast noise" in repr(found)


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (WEIGHT, WEIGHT.astype(ml_dtypes.bfloat16), "exactly bf16 of want"),
        (WEIGHT.astype("f2"), WEIGHT, "exactly f16 of got"),
        (WEIGHT, WEIGHT.astype("f2").astype("f4"), "exactly f16 of want, kept as f32"),
        (WEIGHT, WEIGHT.astype(ml_dtypes.float4_e2m1fn), "exactly f4e2m1 of want"),
        (WEIGHT, WEIGHT.astype("f8"), "exactly f64 of want"),
        (WEIGHT, (WEIGHT.view("u4") >> 16).astype("u2").view(ml_dtypes.bfloat16), "truncated"),
        (np.array([1 + 2**-11 + 2**-40]), np.ones(1, "f2"), "through f32"),
        (np.arange(3), np.arange(3, dtype="i4"), "the same in i32 as in i64"),
    ],
)
def test_casts_are_told_from_damage(compare, first, second, words):
    found = compare({"w": first}, {"w": second})
    assert (found.ok, found.damaged, found.casts) == (False, (), ("w",))
    assert words in repr(found)
    assert compare({"w": first}, {"w": second}, "casts=True").ok


@pytest.mark.parametrize("result", [np.inf, 65504])
def test_an_exact_cast_that_overflows_is_damage(compare, result):
    first, second = np.array([1, 1e6], "f4"), np.array([1, result], "f2")
    found = compare({"w": first}, {"w": second}, "casts=True")
    assert (found.ok, found.changes[0].kind, found.changes[0].worst) == (False, "overflow", (1,))


def test_an_exact_cast_that_wipes_a_tensor_out_is_damage(compare):
    found = compare({"w": WEIGHT * 1e-8}, {"w": (WEIGHT * 1e-8).astype("f2")}, "casts=True")
    assert (found.ok, found.changes[0].kind) == (False, "underflow")


def test_a_reset_is_not_taken_for_a_trip_through_another_dtype(compare):
    first = {"bias": WEIGHT[1] * 1e-5, "norm": 1 + WEIGHT[1] / 100}
    second = {"bias": first["bias"] * 0, "norm": np.ones(30, "f4")}
    assert set(compare(first, second, "casts=True").damaged) == {"bias", "norm"}
    trip = WEIGHT.astype(ml_dtypes.float8_e4m3fn).astype("f4")
    assert set(compare(first | {"w": WEIGHT}, second | {"w": trip}).casts) == {"w", "norm"}


@pytest.mark.parametrize(
    ("first", "second", "options", "ok"),
    [
        ([math.nan, math.inf], [-math.nan, math.inf], "", True),
        ([0.0], [-0.0], "", False),
        ([0.0], [-0.0], "atol=0", True),
        ([2**60], [2**60 + 1], "", False),
        ([2**60], [2**60 + 1], "atol=1", True),
        ([1.0], [1.25], "atol=0.25", True),
        ([1.0], [1.25], "atol=0.24", False),
        ([1.0], [1.25], "casts=True", False),
        ([4.0], [5.0], "rtol=0.25", True),
        ([4.0], [5.0], "rtol=0.21", False),
        ([1.0], [1 + 2**-51], "ulp=2", True),
        ([1.0], [1 + 2**-51], "ulp=1", False),
        ([3.0, 4.0], [3.0, 5.0], "rel_l2=0.21", True),
        ([3.0, 4.0], [3.0, 5.0], "rel_l2=0.19", False),
        ([3.0, 4.0], [3.0, 5.0], "atol=1, rel_l2=0.19", False),
        ([3.0, 4.0], [3.0, 5.0], "atol=1, rel_l2=0.19, casts=True", False),
        ([3e300, 4e300], [3e300, 5e300], "rel_l2=0.21", True),
        ([3e-300, 4e-300], [3e-300, 5e-300], "rel_l2=0.19", False),
        ([1e308], [-1e308], "rel_l2=1", False),
        ([1.0], [math.nan], "atol=inf", False),
        ([math.nan], [1.0], "rel_l2=inf", False),
        ([math.inf], [-math.inf], "rtol=inf", False),
    ],
)
def test_tolerances(compare, first, second, options, ok):
    found = compare({"w": np.array(first)}, {"w": np.array(second)}, options)
    assert found.ok == ok
    assert ("w" in found.damaged) != ok
    assert repr(found)


def test_the_place_is_that_of_a_value_outside_the_tolerance(compare):
    found = compare({"w": np.array([1000.0, 1])}, {"w": np.array([1005.0, 2])}, "rtol=0.01")
    assert (found.changes[0].changed, found.changes[0].worst) == (1, (1,))


def test_a_cast_is_held_to_the_tolerance(compare):
    sides = {"w": WEIGHT}, {"w": WEIGHT.astype("f2")}
    assert compare(*sides, "ulp=0.5").ok
    assert "outside atol=1e-06" in repr(compare(*sides, "atol=1e-6"))


def test_damage_in_a_late_piece(compare):
    first = np.resize(WEIGHT, (2, PIECE // 2 + 100))
    second = with_value(with_value(first.astype("f2"), (1, -3), 99), (0, 7), 9)
    (change,) = compare({"w": first}, {"w": second}).changes
    assert (change.changed, change.worst, change.cast) == (
        2,
        (1, PIECE // 2 + 97),
        "f16 of want",
    )


def test_a_report_is_true_if_it_is_ok(run, refusal):
    run('save("a.npz", w=[0.1]); m = load("a.npz")')
    run("assert compare(m, m) and compare(m, f16(m), casts=True) and fits(m, f16)")
    assert "assert" in refusal("assert compare(m, f16(m))")
    assert "assert" in refusal("assert fits([1e5], f16)")


@pytest.mark.parametrize("width", [80, 120])
def test_reports_suit_the_width_and_lose_nothing(run, width):
    names = [f"model.layers.{n}.post_attention_layernorm.weight" for n in range(3)]
    half = WEIGHT.astype("f2")
    np.savez("a.npz", **dict.fromkeys(names, WEIGHT))
    np.savez("b.npz", **dict(zip(names, (half, -half, with_value(half, (3, 4), 9)), strict=True)))
    for source in ('compare(load("b.npz"), "a.npz")', 'stats("a.npz")'):
        text, wide = (to_text(run(source), Display(width=x)) for x in (width, 1000))
        assert max(map(len, text.splitlines())) <= width
        assert sorted(text.split()) == sorted(wide.split())


def test_unreadable_tensors_are_compared_by_their_bytes(run):
    for name, value in (("a", "2020"), ("b", "2020"), ("c", "2021")):
        np.savez(name, z=np.array([value], "datetime64[D]"))
    assert run('compare(load("a.npz"), "b.npz").equal')
    assert run('compare(load("a.npz"), "c.npz").changes[0].kind') == "unreadable"


def test_a_common_prefix_is_pointed_out(run):
    run('save("a.npz", w=1, b=2); a = load("a.npz"); save("b.npz", module=a); b = load("b.npz")')
    assert "got has the same names behind the prefix `module.`" in repr(run("compare(b, a)"))
    assert run('compare(a, b["module"]).equal')


def test_got_comes_first_as_it_does_for_tensors(run):
    run('save("got.npz", w=[3.0], spare=[0]); save("want.npz", w=[2.0], lost=[0])')
    found = run('compare("got.npz", "want.npz")')
    assert (found.missing, found.added) == (("lost",), ("spare",))
    assert found.changes[-1].rel_l2 == run("compare([3.0], [2.0]).rel_l2") == 0.5
    assert "only in want\n  lost" in repr(found)


def test_paths_stand_for_their_files(run):
    run('save("a.npy", f32([1, 2])); save("b.npy", f32([1, 3]))')
    assert run('compare("a.npy", "b.npy").changes[0].worst') == (1,)
    assert run('compare(f32([1, 2]), "a.npy").equal')


def test_small_tensors_share_passes_and_keep_their_own_figures(run, monkeypatch):
    passes, compute = [], deviation.compute
    monkeypatch.setattr(deviation, "compute", lambda *x: passes.append(1) or compute(*x))
    random = np.random.default_rng(1)
    first = {f"t{n}": random.normal(size=33 + n % 90).astype("f4") for n in range(600)}
    edits = (np.copy, lambda x: with_value(x, -1, 9), lambda x: x.astype("f2").astype("f4"))
    second = {name: edits[n % 3](x) for n, (name, x) in enumerate(first.items())}
    np.savez("a.npz", **first)
    np.savez("b.npz", **second)
    found = [x.fields() for x in run('compare("b.npz", "a.npz", order="file")').changes]
    assert [x["kind"] for x in found] == ["values", "cast"] * 200
    assert len(passes) < 30
    for change in found:
        a, b = (side[change["name"]].astype(float) for side in (first, second))
        assert change["mismatches"] == np.count_nonzero(a != b)
        assert change["rel_l2"] == pytest.approx(np.linalg.norm(a - b) / np.linalg.norm(a))
        assert change["kind"] == "cast" or change["worst"] == (a.size - 1,)

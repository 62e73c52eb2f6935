"""Counts, lists and spelling hints in messages."""

from collections.abc import Iterable, Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def abridged(items: Sequence[str], most: int = 3) -> str:
    """The first few items, and how many more there are."""
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)


def did_you_mean(name: str, candidates: Iterable[str]) -> str | None:
    """A hint naming the candidate that `name` is a likely typo of, if there is one."""
    from difflib import get_close_matches

    typed, by_folded = name.lower(), {candidate.lower(): candidate for candidate in candidates}
    edits = 0 if len(typed) < 3 else 1 if len(typed) < 8 else 2
    near = get_close_matches(typed, by_folded, n=20, cutoff=0.6)
    for allowed in range(edits + 1):
        for candidate in near:
            if _within_edits(typed, candidate, allowed):
                return f"did you mean `{by_folded[candidate]}`?"
    return None


def _within_edits(a: str, b: str, edits: int) -> bool:
    """Whether the Damerau-Levenshtein distance is at most `edits`."""
    if a == b or not edits:
        return a == b
    same = next((k for k, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), None)
    if same is None:
        return abs(len(a) - len(b)) <= edits
    a, b = a[same:], b[same:]
    mended = (a[1:], b), (a, b[1:]), (a[1:], b[1:]), (a[1::-1] + a[2:], b)
    return any(_within_edits(x, y, edits - 1) for x, y in mended)

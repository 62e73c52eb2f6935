"""Read the subscripts of `einsum`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tensorsh.core.errors import TensorshError
from tensorsh.kernels.node import Shape

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
_FIRST_SPARE_LETTER = 0x3B1  # The axes of `...` get Greek letters, which a user cannot write.
_MOST_OPERANDS = 32


def parse(subscripts: str, shapes: Sequence[Shape]) -> tuple[list[str], str]:
    """A letter for each axis of each operand, and of the result."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    written = left.split(",")
    if not all(_TERM.fullmatch(term) for term in (*written, output)):
        raise TensorshError(
            f'cannot read the subscripts "{subscripts}"', 'they look like "ij,jk->ik"'
        )
    if len(written) != len(shapes):
        raise TensorshError(f'"{subscripts}" names {len(written)} operands, not {len(shapes)}')
    if len(shapes) > _MOST_OPERANDS:
        raise TensorshError(f"`einsum` has a limit of {_MOST_OPERANDS} operands")
    inputs, widest = [], ""
    for term, shape in zip(written, shapes, strict=True):
        spare = len(shape) - len(term.replace("...", ""))
        if spare < 0 or (spare and "..." not in term):
            raise TensorshError(f'the subscripts "{term}" do not match shape {shape}')
        dots = "".join(chr(_FIRST_SPARE_LETTER + k) for k in reversed(range(spare)))
        inputs.append(term.replace("...", dots))
        widest = max(widest, dots, key=len)
    if not arrow:
        output = "..." + "".join(sorted(k for k in left if k.isalpha() and left.count(k) == 1))
    if widest and "..." not in output:
        raise TensorshError(f'the result of "{subscripts}" needs `...` too')
    output = output.replace("...", widest)
    for letter in output:
        if output.count(letter) > 1 or letter not in "".join(inputs):
            raise TensorshError(f"`{letter}` must be in an operand, and once in the result")
    return inputs, output


def sizes(inputs: Sequence[str], shapes: Sequence[Shape]) -> dict[str, int]:
    """The size of each letter. A size of 1 broadcasts."""
    found: dict[str, tuple[int, Shape]] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        for letter, size in zip(labels, shape, strict=True):
            known, other = found.get(letter, (1, shape))
            if size != known and 1 not in (size, known):
                name = letter if letter.isascii() else "..."
                raise TensorshError(
                    f"`{name}` is {known} in shape {other} but {size} in shape {shape}"
                )
            if known == 1:
                found[letter] = size, shape
    return {letter: size for letter, (size, _) in found.items()}

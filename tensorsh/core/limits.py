"""The stated limits. Each is far above real use; input past one is refused at once."""

from tensorsh.core.errors import TensorshError

NESTING = 100  # Brackets, operators and blocks inside one another.
CALL_DEPTH = 200
INTEGER_BITS = 8192
RANK = 32
SEQUENCE_LENGTH = 1 << 24  # Items of a list or a tuple, and characters of a string.
SCRIPT_BYTES = 1 << 26


def integer_too_large() -> TensorshError:
    return TensorshError(
        f"this integer is past the limit of {INTEGER_BITS} bits",
        "use a float, as in `9.0 ** 400`",
    )

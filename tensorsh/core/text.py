"""Text as a terminal shows it."""


def printable(text: str, keep_lines: bool = False) -> str:
    """Escape control characters, so that text from a user or a file cannot drive a terminal."""
    if text.isprintable():
        return text
    kept = "\n\t\xa0" if keep_lines else "\xa0"
    return "".join(c if c.isprintable() or c in kept else ascii(c)[1:-1] for c in text)


def text_width(text: str) -> int:
    """The number of terminal cells that the text fills."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return max(wcswidth(text), 0) or len(text)

"""Where the numbers of a text file are: its delimiter, its header, its rows and its columns."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from tensorsh.core.errors import TensorshError
from tensorsh.core.phrases import counted, did_you_mean
from tensorsh.files.formats.text.cells import BLANK, is_blank, is_comment, is_value
from tensorsh.files.request import Request
from tensorsh.files.source import Source

Row = tuple[int, list[str]]  # The number of its line, and its cells.

_DELIMITERS = "\t;|, "  # The first wins a tie. A space stands for any run of whitespace.
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 100, 1 << 20
_JUDGED = 4000  # Characters of each line, when choosing the delimiter.
_COLUMNS_HINT = "`columns=` picks the columns that hold numbers, and `skip=` skips lines"


class Table:
    def __init__(self, source: Source, request: Request) -> None:
        self.source, self.request = source, request
        self.passed: dict[int, str] = {}  # The lines that are not data, and what each is.
        self.remarks: list[str] = []
        self.delimiter = request.delimiter or self._likeliest_delimiter()
        rows = self._split(self._lines(), self.delimiter)
        sample = list(_sample(row for row in rows if not _all_blank(row[1])))
        if not sample:
            raise self._numberless()
        picked = self._picked(sample)
        start = self._start(sample, picked)
        self.header_line, self.header = sample[start - 1] if start else (0, [])
        body = sample[start:]
        self.first_line, first = body[0]
        self.passed |= {line: f"a header: {_excerpt(cells)}" for line, cells in sample[:start]}
        self.width = len(first)
        if picked and max(picked) >= self.width:
            raise self.fault(self.first_line, f"it has no column {max(picked)}")
        self._check_decimal_commas(body)
        self.filled = range(self.width) if picked else self._filled_columns(body)
        self.columns = picked or self._without_index(self.filled, body)
        titled = sum(not is_blank(cell) for cell in self.header) == 1 < len(self.filled)
        # Empty rows under a title are a gap. Under the columns' names, they may be rows of NaN.
        self.gap_ends = self.first_line if titled else 0

    def rows(self) -> Iterator[Row]:
        """The rows of data, each with just the cells of `columns`."""
        whole, empty = self.columns == range(self.width), 0
        for line, cells in self._split(self._lines(), self.delimiter):
            if line <= self.header_line:
                continue
            if not cells[0].strip(BLANK) and self.request.empty != "nan" and _all_blank(cells):
                empty = empty or (line if line > self.gap_ends else 0)
                self.passed[line] = "an empty row"
            elif empty and not self.request.empty:
                raise self.fault(
                    empty,
                    "every cell is empty, which may be a row of NaN or just a gap",
                    'say which, with `empty="nan"` or `empty="skip"`',
                )
            else:
                yield line, cells if whole and len(cells) == self.width else self._cut(line, cells)

    def fault(self, line: int, cause: str, hint: str | None = None) -> TensorshError:
        return TensorshError(f"{self.source.path}, line {line}: {cause}", hint)

    def notes(self) -> list[str]:
        passed = [f"line {line} is {what}" for line, what in sorted(self.passed.items())]
        if len(passed) > 4:
            passed[3:] = [f"{len(passed) - 3:,} more lines are not data either"]
        return [f"{self.source.path}: {note}" for note in (*passed, *self.remarks)]

    def _lines(self) -> Iterator[str]:
        """Every line. Those that are not data are blanked, which keeps the line numbers."""
        # A header in another encoding does no harm, and such bytes elsewhere are not a number.
        file = io.TextIOWrapper(self.source.stream(), "utf-8-sig", "replace")
        skip = self.request.skip or 0
        for number, line in enumerate(file, 1):
            if number > skip and is_comment(line):
                self.passed[number] = f"a comment: {_excerpt([line])}"
                line = "\n"
            yield "\n" if number <= skip or not line.strip(" \n\x1a") else line

    def _split(self, lines: Iterable[str], delimiter: str) -> Iterator[Row]:
        if delimiter == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                if cells:
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise self.fault(line, f"it cannot be split ({error})", "is a quote open?") from None

    def _likeliest_delimiter(self) -> str:
        """The delimiter that gives the most all-numeric lines, or else partly numeric ones.

        `csv.Sniffer` counts characters, and so splits `1,5;2,5` at its decimal commas.
        """
        lines = [line[:_JUDGED] for line in islice(filter(str.strip, self._lines()), _SAMPLE_ROWS)]

        def score(delimiter: str) -> tuple[int, int]:
            rows = (cells for line in lines for _, cells in self._split([line], delimiter))
            filled = [[x.strip() for x in row[:40] if not is_blank(x)] for row in rows if row[1:]]
            numeric = [row for row in filled if any(map(is_value, row))]
            # In `1,5 250,5`, the `5 250` is not a number with a thousands separator.
            spaced = " " if delimiter in ",\t" else "\0"
            whole = sum(all(is_value(x) and spaced not in x for x in row) for row in numeric)
            return whole, len(numeric)

        allowed = _DELIMITERS.replace(",", "") if self.request.decimal == "comma" else _DELIMITERS
        return max(allowed, key=score)

    def _numberless(self) -> TensorshError:
        return TensorshError(f"{self.source.path} holds no numbers")

    def _picked(self, sample: list[Row]) -> list[int]:
        wanted = self.request.columns or ()
        names = [column for column in wanted if isinstance(column, str)]
        rows = [[cell.strip(BLANK) for cell in cells] for _, cells in sample]
        header = max(rows, key=lambda row: len(set(names) & set(row)))
        width = len(header if names else rows[-1])
        for column in wanted:
            if column not in (header if isinstance(column, str) else range(-width, width)):
                hint = did_you_mean(column, rows[0]) if isinstance(column, str) else None
                raise TensorshError(
                    f"{self.source.path} has no column `{column}`",
                    hint or f"its {width} columns are numbered from 0",
                )
        return [header.index(x) if isinstance(x, str) else x % width for x in wanted]

    def _start(self, sample: list[Row], picked: list[int]) -> int:
        """How many rows come before the data. Any that might be data is an error."""

        def judged(cells: list[str]) -> list[str]:
            cells = [cells[at] for at in picked if at < len(cells)] if picked else cells
            return [cell for cell in cells if not is_blank(cell)]

        filled = [judged(cells) for _, cells in sample]
        start = next((n for n, row in enumerate(filled) if row and all(map(is_value, row))), None)
        width = 0 if start is None else len(filled[start])
        for at, cells in enumerate(filled[:start]):
            numeric = [is_value(cell) for cell in cells]
            mistyped = all(re.match(r"\W*\d\S*$", cell.strip()) for cell in cells)
            # Just above a lone column, `about 2.5` is more likely a value than a title.
            doubtful = at > 0 or any(re.search(r"\d[.,]\d", cell) for cell in cells)
            in_column = width == 1 and at + 1 == start and doubtful
            title = width not in (0, len(cells)) and not any(numeric[:1]) and not in_column
            if cells and (any(numeric) or mistyped) and not title:
                word = _excerpt([cells[numeric.index(False)]])
                raise self.fault(sample[at][0], f"`{word}` is not a number", _COLUMNS_HINT)
        if start is None:
            raise self._numberless()
        return start + (self.request.skip is None and self._numbers_columns(sample[start:]))

    def _numbers_columns(self, body: list[Row]) -> bool:
        """Whether the first row is the `,0,1,2` that pandas writes above unnamed columns."""
        line, cells = body[0]
        indexed = cells[0] == "" and _counts_up(row[0] for _, row in body[1:])
        if len(body) < 2 or not _counts_up(cells[indexed:]):
            return False
        if not indexed and len(cells) > 1 and all("." in cell for cell in body[1][1]):
            raise self.fault(
                line,
                f"`{_excerpt(cells)}` may be data, or the numbers of the columns",
                f"`skip={line}` drops it, and `skip={line - 1}` keeps it",
            )
        return indexed

    def _filled_columns(self, body: list[Row]) -> range:
        """All but the empty ones at the sides, such as a trailing comma makes."""
        rows = [cells for _, cells in body] + [self.header] * (len(self.header) == self.width)
        filled = [
            at for cells in rows for at, x in enumerate(cells[: self.width]) if x.strip(BLANK)
        ]
        used = range(min(filled), max(filled) + 1)
        if len(used) < self.width:
            self.remarks.append("the empty columns at its side are left out")
        return used

    def _without_index(self, columns: range, body: list[Row]) -> range:
        """pandas writes the numbers of the rows first, under an empty heading."""
        unnamed = len(self.header) == self.width and self.header[0] == "" and len(columns) > 1
        if not (unnamed and _counts_up(cells[0] for _, cells in body)):
            return columns
        self.remarks.append("its first column numbers the rows, and is left out")
        return columns[1:]

    def _cut(self, line: int, cells: list[str]) -> list[str]:
        filled = self.filled
        if len(cells) < filled.stop or not _all_blank(cells[: filled.start] + cells[filled.stop :]):
            found = max((at + 1 for at, cell in enumerate(cells) if cell), default=0)
            raise self.fault(
                line,
                f"it has {counted(found, 'cell')}, but line {self.first_line} has "
                f"{filled.stop}: {_excerpt(cells)}",
                "every row must be as long as the first; `skip=` drops lines at the top",
            )
        return [cells[at] for at in self.columns]

    def _check_decimal_commas(self, body: list[Row]) -> None:
        """`1,5` is two integers, unless something about the file says otherwise."""
        stated = self.request.delimiter or self.request.decimal
        lines = [",".join(cells) for _, cells in body]
        pairs = all(re.fullmatch(r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?", line) for line in lines)
        if stated or self.delimiter != "," or not pairs or len(self.header) > 1:
            return
        odd = any(re.search(r"^-0,|,0\d|^[^,]*$", line) for line in lines)
        for (number, _), line in zip(body, lines, strict=True):
            if "," in line and (odd or self.header):
                raise self.fault(
                    number,
                    f"`{line[:40]}` may be two numbers, or one with a decimal comma",
                    'say which, with `delimiter=","` or `decimal="comma"`',
                )


def _sample(rows: Iterable[Row]) -> Iterator[Row]:
    characters = 0
    for count, row in enumerate(islice(rows, _SAMPLE_ROWS)):
        if characters > _SAMPLE_CHARACTERS and count > 2:
            return
        characters += len(row[1]) + sum(map(len, row[1]))
        yield row


def _all_blank(cells: Iterable[str]) -> bool:
    return all(map(is_blank, cells))


def _counts_up(cells: Iterable[str]) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells))


def _excerpt(cells: list[str]) -> str:
    text = ", ".join(cell.strip() for cell in cells[:30] if cell)
    return text if len(text) <= 50 else f"{text[:49]}…"

"""Which line of a text file holds the names, if any, and where the rows begin."""

import logging
import re
from collections.abc import Sequence

from bigmm.errors import InputError
from bigmm.sources.recipe import Reading
from bigmm.sources.table import EMPTY, TEXT, distinct
from bigmm.sources.text.cells import Record, is_number, records, unfit
from bigmm.sources.text.doubts import FirstLine
from bigmm.sources.text.marks import Split

_TITLE_LINES = 100  # how far down a header is sought, when --lines begins below it


def find_header(
    name: str, split: Split, lines: list[str], skipped: int, reading: Reading
) -> tuple[list[str] | None, int]:
    """Its cells, and the line of the first row. The user's options put `skipped` lines before the rows."""
    if reading.header is not None:
        return _given_header(lines, reading.header, split, if_it_fits=False), skipped + 1
    if reading.lines and reading.lines[0]:
        return _header_above(lines[:skipped], split), skipped + 1
    header, first_line = _Search(name, split, lines, reading).header_and_first_line()
    _refuse_rows_in_title(name, lines[: max(first_line - 1 - bool(header), 0)])
    return header, first_line


class _Search:
    """For the first row of data, and the header above it. No line that may be a row is passed over."""

    def __init__(self, name: str, split: Split, lines: list[str], reading: Reading) -> None:
        self.name, self.split, self.lines, self.reading = name, split, lines, reading
        kinds = [unfit(column, split.gaps) for column in zip(*split.later, strict=True)]
        self.numeric = [j for j, kind in enumerate(kinds) if kind is None]
        self.numeric = self.numeric or [j for j, kind in enumerate(kinds) if kind != TEXT]

    def header_and_first_line(self) -> tuple[list[str] | None, int]:
        found = self.split.records
        values = [cell for cell in found[0].cells if cell not in self.split.gaps] if len(found) == 1 else []
        if not self.numeric or (values and not any(map(is_number, values))):  # words throughout, or names alone
            return (found[0].cells, found[0].next_line) if found else (None, 1)
        start = self._first_row()
        if start < len(found) and self._has_numbers_for_names(found[start], found[start + 1 :], start):
            return found[start].cells, found[start].next_line
        self._refuse_doubtful_title(found[:start], found[start:])
        if start and self._may_be_header(header := found[start - 1]):
            self._refuse_doubtful_header(header, found[: start - 1], found[start:])
            return header.cells, header.next_line
        self._refuse_split_decimals(found[start:])
        first = next(record for record in found if record is found[start] or _is_mostly_numbers(record))
        if start and first is found[start]:
            message = "%s has no header that fits its rows, so the lines above line %d are taken as a title."
            logging.getLogger("bigmm").warning(message, self.name, first.line)
        return None if start else _given_header(self.lines, first.line - 1, self.split, if_it_fits=True), first.line

    def _first_row(self) -> int:
        found = self.split.records
        start = next((i for i, record in enumerate(found) if self._is_row(record)), len(found) - 1)
        # A line of a title, such as "Year,2024", can pass for a row. A line of names soon after it tells.
        for i in range(start + 1, min(start + 12, len(found) // 2 + 1)):
            before = [record for record in found[:i] if len(record.cells) == self.split.width]
            if self._is_all_names(found[i]) and all(map(self._is_sparse, before)):
                return i + 1
        while start and self._is_damaged_row(found[start - 1], found[: start - 1]):
            start -= 1
        return start

    def _is_row(self, record: Record) -> bool:
        """One stray word does not make a header of a row, and nor do gaps."""
        if len(record.cells) != self.split.width:
            return False
        values = [record.cells[j] for j in self.numeric if record.cells[j] not in self.split.gaps]
        if not values:
            return not self._is_sparse(record) or any(record.cells[j] for j in self.numeric)
        return 2 * sum(map(is_number, values)) > len(values)

    def _is_damaged_row(self, record: Record, above: Sequence[Record]) -> bool:
        """Whether it lies under a line of names, and so must be read, and refused, as a row."""
        may_be_row = any(map(is_number, record.cells)) or self._is_sparse(record)
        return may_be_row and not self._is_all_names(record) and any(map(self._is_all_names, above))

    def _is_sparse(self, record: Record) -> bool:
        """Like a title or a key and its value, which a spreadsheet pads to the width of the table."""
        return not any(record.cells[2 if self.split.width > 2 else 1 :]) and self.split.width > 1

    def _is_all_names(self, record: Record) -> bool:
        if len(record.cells) != self.split.width or self._is_sparse(record):
            return False
        cells = [record.cells[j] for j in self.numeric if j or record.cells[j]]
        return bool(cells) and not any(cell in self.split.gaps or is_number(cell) for cell in cells)

    def _may_be_header(self, record: Record) -> bool:
        rows = self.split.records[self.split.records.index(record) + 1 :]
        self._refuse_doubtful_commas(record, rows)
        fits = len(column_names(record.cells, self.split.width, rows)) == self.split.width
        is_title = sum(map(bool, record.cells)) == 1 < len(self.numeric) - 1 or self._may_be_gaps(record)
        return fits and not is_title and (len(record.cells) == self.split.width or not _is_mostly_numbers(record))

    def _may_be_gaps(self, record: Record) -> bool:
        """Whether it has the shape of a row with a label and no values."""
        return len(record.cells) == self.split.width and not any(record.cells[j] for j in self.numeric)

    def _refuse_doubtful_title(self, above: Sequence[Record], rows: Sequence[Record]) -> None:
        if above and rows and above[-1].next_line == rows[0].line and self._may_be_gaps(above[-1]):
            raise InputError(
                f"Line {above[-1].line} of {self.name} may be a title or a row of gaps. Say where the rows begin, "
                f"with --lines {rows[0].line}.. or --lines {next(filter(self._may_be_gaps, above)).line}.."
            )

    def _may_be_one_column(self, rows: Sequence[Record]) -> bool:
        is_guess = self.split.delimiter == "," != self.reading.delimiter
        return is_guess and self.split.width > 1 and all(is_number(",".join(row.cells)) for row in rows)

    def _refuse_doubtful_commas(self, header: Record, rows: Sequence[Record]) -> None:
        if len(header.cells) == 1 and self._may_be_one_column(rows):
            raise self._one_column_or_two("two columns under a title")

    def _refuse_split_decimals(self, rows: Sequence[Record]) -> None:
        """Whole numbers are seldom written as the halves of 4,05 or -0,38 are."""
        if self._may_be_one_column(rows) and any(re.search(r"^-0,|,0\d", ",".join(row.cells)) for row in rows):
            raise self._one_column_or_two("two columns")

    def _refuse_doubtful_header(self, header: Record, above: Sequence[Record], rows: Sequence[Record]) -> None:
        if above and above[-1].next_line == header.line and self._is_all_names(above[-1]):
            raise InputError(
                f"Lines {header.line - 1} and {header.line} of {self.name} both look like column names. Say where "
                f"the names and rows are, such as --header {header.line - 1} --lines {header.line + 1}.. if the "
                f"second holds units, or --header {header.line} if the first is a title."
            )
        if len(header.cells) != self.split.width:
            return
        if _is_mostly_numbers(header) or FirstLine(header, rows, self.numeric, self.split.gaps).may_be_row:
            raise self._names_or_row(header)

    def _has_numbers_for_names(self, record: Record, rows: Sequence[Record], start: int) -> bool:
        if len(record.cells) != self.split.width or (start and self._is_all_names(self.split.records[start - 1])):
            return False
        line = FirstLine(record, rows, self.numeric, self.split.gaps)
        if line.may_be_names and not line.is_names:
            raise self._names_or_row(record)
        return line.is_names

    def _one_column_or_two(self, two: str) -> InputError:
        return InputError(
            f"{self.name} may be one column with decimal commas, or {two}. Say which with --decimal , or --delimiter ,"
        )

    def _names_or_row(self, record: Record) -> InputError:
        return InputError(
            f"Line {record.line} of {self.name} may be column names or a row. "
            f"Say which with --header {record.line} or --header none."
        )


def _refuse_rows_in_title(name: str, title: Sequence[str]) -> None:
    """The last guard against a wrong guess: however it is split, what is passed over must not be mostly numbers."""
    for number, line in enumerate(title, 1):
        words = re.findall(r"[^\s,;|\"]+", line)
        if len(words) > 1 and not line.startswith("#") and 3 * sum(map(is_number, words)) > 2 * len(words):
            raise InputError(
                f"Line {number} of {name} looks like a row, but does not fit those below it. "
                "Say how to read the file with --delimiter, --header or --lines."
            )


def _is_mostly_numbers(record: Record) -> bool:
    return 2 * sum(map(is_number, record.cells)) >= sum(map(bool, record.cells))


def _header_above(skipped: list[str], split: Split) -> list[str] | None:
    """Names just above the rows that --lines chose or, failing that, at the top of the file."""
    for line in len(skipped), *range(1, min(len(skipped), _TITLE_LINES)):
        names = _given_header(skipped, line, split, True)
        if names and 2 * sum(name not in split.gaps for name in names) > len(names) - (not names[0]):
            return names
    return None


def _given_header(lines: list[str], line: int, split: Split, if_it_fits: bool) -> list[str] | None:
    """The names on a line, without the # that NumPy puts before them."""
    text = lines[line - 1].lstrip("# ") if 0 < line <= len(lines) else ""
    cells = next((record.cells for record in records(text, split.delimiter)), None)
    return None if cells and if_it_fits and (len(cells) != split.width or any(map(is_number, cells))) else cells


def column_names(header: list[str], width: int, rows: Sequence[Record]) -> tuple[str, ...]:
    """Rows may end in a separator that the header lacks, or begin with R's row names, which it does not name."""
    cells = [header[0].removeprefix("#").strip() or header[0], *header[1:]]
    while len(cells) > width and not cells[-1]:
        cells.pop()
    if len(cells) == width - 1 and rows:
        if unfit((row.cells[-1] for row in rows), {""}) == EMPTY:
            cells.append("")
        elif _are_row_names([row.cells[0] for row in rows]):
            cells.insert(0, "rownames")
    return tuple(distinct(" ".join(cell.split("\n")) or f"Unnamed: {j}" for j, cell in enumerate(cells)))


def _are_row_names(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and (all(map(str.isdecimal, cells)) or not any(map(is_number, cells)))

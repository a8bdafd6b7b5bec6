"""Whether a first line that holds numbers is names or a row, judged by the cells below it."""

import re
from collections.abc import Collection, Sequence
from itertools import count, pairwise, takewhile

from bigmm.sources.text.cells import Record, is_number

_ENOUGH_ROWS = 10  # to say what is usual in a column
_YEARS = range(1800, 2101)


class FirstLine:
    def __init__(self, record: Record, below: Sequence[Record], numeric: Sequence[int], gaps: Collection[str]) -> None:
        self.cells, self.numeric, self.gaps = record.cells, numeric, gaps
        self.rows = [row.cells for row in below if len(row.cells) == len(self.cells)]
        self.numbers = {j: value for j in numeric if (value := _value(self.cells[j])) is not None}

    @property
    def is_names(self) -> bool:
        """As pandas and R write them: positions, or anything beside the unnamed column of an index."""
        if self.cells[0] or len(self.rows) < 2:
            return self._is_positions
        index = [row[0] for row in self.rows]
        is_counted = len(index) > 2 and index[0] in ("0", "1") and _count_run(index, int(index[0])) == len(index)
        return self._is_positions or is_counted or (all(index) and self.may_be_names)

    @property
    def may_be_names(self) -> bool:
        """Years or wavelengths run one way, and are unlike the values below them."""
        rises = {(a < b) - (a > b) for a, b in pairwise(self.numbers.values())}
        if rises not in ({1}, {-1}):
            return False
        if all(map(self._is_lone_year, self.numbers)):
            return True
        if len(self.rows) < _ENOUGH_ROWS:
            return False
        if _count_run(self.cells, 0) > 2 and (first := self._values(0)) != sorted(first):
            return True  # positions above whole numbers, and no count that goes on down the file
        is_whole = all(self.cells[j].isdecimal() for j in self.numbers)
        has_decimals_below = 2 * sum(map(self._is_whole_above_decimals, self.numbers)) > len(self.numbers)
        return (is_whole and has_decimals_below) or all(map(self._is_far, self.numbers))

    @property
    def may_be_row(self) -> bool:
        """Though it is mostly words: its numbers are like those below, or one word fills the other places."""
        words = [self.cells[j] for j in self.numeric if self._is_word(j)]
        if len(words) > 1 and len(set(words)) == 1 and (self.numbers or len(self.rows) >= _ENOUGH_ROWS):
            return True
        return any(not self._is_far(j) and not self._is_whole_above_decimals(j) for j in self.numbers)

    @property
    def _is_positions(self) -> bool:
        """pandas' 0, 1, 2, perhaps with named columns after them."""
        start = 0 if self.cells[0] else 1
        end = start + _count_run(self.cells[start:], 0)
        if not self.rows or end == start or any(map(is_number, self.cells[end:])):
            return False
        if end < len(self.cells) and (end - start < 2 or all(cell in self.gaps for cell in self.cells[end:])):
            return False
        has_word_above_numbers = any(self._is_word(j) for j in self.numeric if j >= end)
        has_whole_numbers = any(re.fullmatch(r"-?\d+", cell) for row in self.rows for cell in row[start:end])
        return bool(start) or end > 4 or (end > 2 and has_word_above_numbers) or not has_whole_numbers

    def _is_word(self, j: int) -> bool:
        return self.cells[j] not in self.gaps and j not in self.numbers

    def _values(self, j: int) -> list[float]:
        return [value for row in self.rows if (value := _value(row[j])) is not None]

    def _is_far(self, j: int) -> bool:
        values = self._values(j)
        low, high = min(values, default=0), max(values, default=0)
        return not 2 * low - high <= self.numbers[j] <= 2 * high - low

    def _is_whole_above_decimals(self, j: int) -> bool:
        cells = [row[j] for row in self.rows if is_number(row[j])]
        return self.cells[j].isdecimal() and 4 * sum("." in cell or "," in cell for cell in cells) > 3 * len(cells)

    def _is_lone_year(self, j: int) -> bool:
        cells = [row[j] for row in self.rows if is_number(row[j])]
        return _is_year(self.cells[j]) and 2 * sum(map(_is_year, cells)) < len(cells)


def _value(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".")) if is_number(cell) else None
    except ValueError:  # marks of thousands, or Fortran's exponent
        return None


def _is_year(cell: str) -> bool:
    return len(cell) == 4 and cell.isdecimal() and int(cell) in _YEARS


def _count_run(cells: Sequence[str], first: int) -> int:
    """How many of the cells, from the start, count up from `first`."""
    return len(list(takewhile(lambda pair: pair[0] == str(pair[1]), zip(cells, count(first)))))

"""Lines as records, and what their cells look like. This informs guesses and messages; Arrow reads the rows."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from bigmm.sources.table import EMPTY, FLAG, TEXT
from bigmm.sources.text.streams import LONGEST_LINE

GAPS = frozenset(
    ("", "?", "NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "-nan", "NAN", "NULL", "null", "None", "\\N")
)
SPACES = " "  # the delimiter that stands for any run of spaces and tabs

_PLAIN = r"(\d+(\.\d*)?|\d*[.,]\d+)([eEdD][-+]?\d+)?|(?i:inf(inity)?)"
_GROUPED = r"[1-9]\d{0,2}(?P<mark>[,.' \u00a0\u202f])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?"
_NUMBER = re.compile(rf"[-+\u2212]?({_PLAIN}|{_GROUPED})")
_SIMPLE_NUMBERS = re.compile(r"(?:-?+[0-9]++\.?+[0-9]*+(?:e[-+]?[0-9]+)?+\n)*+")

csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


class OpenQuote(Exception):
    """Its argument is the line."""


class Record(NamedTuple):
    line: int  # where it begins, counting from 1
    cells: list[str]
    next_line: int


def records(text: str, delimiter: str, first_line: int = 1, strict: bool = False) -> Iterator[Record]:
    """Those that are not empty. With `strict`, a quote that is left open raises OpenQuote."""
    lines = (single_spaced(text) if delimiter == SPACES else text).split("\n")
    reader, line = csv.reader((f"{ln}\n" for ln in lines), delimiter=delimiter, skipinitialspace=True, strict=strict), 0
    try:
        for cells in reader:
            if any(stripped := list(map(str.strip, cells))) or '"' in lines[line]:
                yield Record(first_line + line, stripped, first_line + reader.line_num)
            line = reader.line_num
    except csv.Error:
        raise OpenQuote(first_line + line) from None


def single_spaced(text: str) -> str:
    """One space between cells, and none at the ends of lines."""
    if '"' in text:
        text = re.sub(r'("[^"\n]*")|[ \t]+', lambda match: match[1] or " ", text)
    else:
        text = text.replace("\t", " ")
        while "  " in text:
            text = text.replace("  ", " ")
    return text.replace("\n ", "\n").replace(" \n", "\n").strip(" ")


def is_marked(record: Record) -> bool:
    return record.cells[0] == "#" or record.cells[0].startswith("# ")


def is_comment(record: Record, kinds: Sequence[str | None], delimiter: str, gaps: Collection[str]) -> bool:
    """A line marked with # is a row all the same, if it has numbers where columns of these kinds do."""
    if not is_marked(record):
        return False
    if len(record.cells) != len(kinds) or (delimiter == SPACES and kinds[0] != TEXT):
        return True
    values = [record.cells[j] for j in range(1, len(kinds)) if kinds[j] is None and record.cells[j] not in gaps]
    return not values or not all(map(is_number, values))


def is_number(cell: str) -> bool:
    """With any marks. Whether they are the file's own is found when it is read."""
    return bool(_NUMBER.fullmatch(cell))


def unfit(cells: Iterable[str], gaps: Collection[str]) -> str | None:
    """None for a column of numbers, even with words among them: those are errors, and no reason to drop it."""
    values = [cell for cell in cells if cell not in gaps]
    if not (words := _words(values)):
        return None if values else EMPTY
    if len(words) == len(values):
        return FLAG if all(word.lower() in ("true", "false") for word in words) else TEXT
    mostly_numbers = 2 * len(words) <= len(values) or 2 * len(set(words)) < len(set(values))
    return None if mostly_numbers else TEXT


def distinct_words(cells: Iterable[str], gaps: Collection[str]) -> set[str]:
    return set(_words([cell for cell in set(cells) if cell not in gaps]))


def _words(cells: list[str]) -> list[str]:
    """Those that are not numbers. Most columns have none, which one match of them all shows much sooner."""
    lines = "\n".join(cells) + "\n"
    if lines.count("\n") == len(cells) and _SIMPLE_NUMBERS.fullmatch(lines):
        return []
    return [cell for cell in cells if not is_number(cell)]

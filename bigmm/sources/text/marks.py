"""Which character separates cells, and which marks decimals."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from bigmm.errors import InputError
from bigmm.sources.recipe import Reading
from bigmm.sources.table import EMPTY, TEXT
from bigmm.sources.text.cells import SPACES, Record, is_comment, is_marked, is_number, records, unfit

_DELIMITERS = ("\t", ";", "|", ",", SPACES)  # those that are rarest within cells come first
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")


class Split:
    """The first lines of a file under one delimiter. Its later half is taken to be rows, not titles."""

    def __init__(self, text: str, delimiter: str, gaps: Collection[str]) -> None:
        self.delimiter, self.gaps = delimiter, gaps
        found = list(records(text, delimiter))
        unmarked = [record for record in found if not is_marked(record)] or found
        later = unmarked[len(unmarked) // 2 :]
        widths = Counter(len(record.cells) for record in later)
        self.width = max(widths, key=lambda width: (widths[width], width), default=0)
        self.is_regular = len(widths) == 1
        self.later = [record.cells for record in later if len(record.cells) == self.width]
        self.kinds = [unfit(column, gaps) for column in zip(*self.later[-30:], strict=True)]  # None for numbers
        self.records = [record for record in found if not is_comment(record, self.kinds, delimiter, gaps)] or found

    @property
    def has_gaps(self) -> bool:
        return EMPTY in self.kinds

    @property
    def has_names(self) -> bool:
        headers = (" ".join(record.cells) for record in self.records[:10] if len(record.cells) == self.width)
        return any(not any(map(is_number, re.split(r"[\s;|]", header))) for header in headers)

    @property
    def merit(self) -> tuple[bool, bool, int]:
        """A mark within text cells splits off a few numbers at most, and does not split the header."""
        return TEXT not in self.kinds, self.has_names, sum(kind != TEXT for kind in self.kinds)


def split(text: str, reading: Reading, gaps: Collection[str]) -> Split:
    """By the delimiter that best makes columns, with numbers in one of them."""
    if reading.delimiter:
        return Split(text, reading.delimiter, gaps)
    delimiters = (d for d in _DELIMITERS if d in text and d != reading.decimal)
    splits = [found for d in delimiters if (found := Split(text, d, gaps)).width > 1]
    if not (with_numbers := [found for found in splits if None in found.kinds]):
        return max([*splits, Split(text, "\t", gaps)], key=lambda found: (found.has_gaps, found.is_regular))
    best = with_numbers[0]
    if best.delimiter in ";|":  # unlike tabs, these are common within cells
        best = max((found for found in with_numbers if found.delimiter != SPACES), key=lambda found: found.merit)
    spaced = Split(text, SPACES, gaps) if best.delimiter in "\t," and (" " in text or "\t" in text) else None
    return spaced if spaced and _is_better(spaced, best) else best


def _is_better(spaced: Split, other: Split) -> bool:
    """Whether the tabs only align columns, or the commas only mark decimals."""
    if not spaced.is_regular or spaced.width < 2:
        return False
    cells = [cell for row in spaced.later for cell in row]
    if other.delimiter == ",":
        with_commas = [cell for cell in cells if "," in cell]
        is_table = other.has_names and other.is_regular
        return not is_table and 2 * sum(map(is_number, with_commas)) > len(with_commas)
    if other.is_regular:
        return spaced.width > other.width and not other.has_names and all(map(is_number, cells))
    return True


def decimal_mark(name: str, rows: Sequence[Record], columns: Sequence[int], usual: str | None) -> str | None:
    """None if the numbers are all whole. `usual` is the mark of the files before this one."""
    written = "".join([row.cells[j] for row in rows for j in columns])
    if "," not in written:
        return "." if "." in written else usual
    marked = ((row.line, row.cells[j]) for row in rows for j in columns if "," in row.cells[j] or "." in row.cells[j])
    numbers = [(line, cell) for line, cell in marked if is_number(cell)]
    votes = Counter(
        max(".,", key=cell.rfind) for _, cell in numbers if {*".,"} < {*cell} or not _MAYBE_THOUSANDS.fullmatch(cell)
    )
    if votes or usual or not (doubtful := [(line, cell) for line, cell in numbers if "," in cell]):
        return votes.most_common(1)[0][0] if votes else usual
    line, cell = doubtful[0]
    raise InputError(
        f"{name} has {cell!r} at line {line}, where the comma may mark decimals or thousands. "
        "Say which with --decimal , or --thousands ,"
    )

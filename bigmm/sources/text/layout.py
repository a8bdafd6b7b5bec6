"""How a text file is laid out, judged from its first lines."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bigmm.errors import InputError
from bigmm.sources.recipe import Reading
from bigmm.sources.source import refuse_too_wide
from bigmm.sources.table import INDEX, made_up_names
from bigmm.sources.text import marks
from bigmm.sources.text.cells import distinct_words, unfit
from bigmm.sources.text.headers import column_names, find_header
from bigmm.wording import counted


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str | None
    first_line: int  # of the rows, counting from 1
    names: tuple[str, ...]
    named: bool
    unfit: tuple[str | None, ...]  # of each column, by its first rows
    has_rows: bool
    unsettled: tuple[str, ...]  # columns of nothing but gaps or one word so far, which may yet hold numbers


def find_layout(name: str, head: str, reading: Reading, gaps: Collection[str], usual_decimal: str | None) -> Layout:
    first_given = reading.lines[0] if reading.lines else None
    lines = head.split("\n")
    skipped = max(reading.header or 0, (first_given or 1) - 1)
    split = marks.split("\n" * skipped + "\n".join(lines[skipped:]), reading, gaps)
    refuse_too_wide(name, split.width)
    header, first_line = find_header(name, split, lines, skipped, reading)
    rows = [record for record in split.records if record.line >= first_line and len(record.cells) == split.width]
    width = split.width or len(header or ())
    names = column_names(header, width, rows) if header else made_up_names(width)
    if len(names) != width:
        raise InputError(
            f"{name} has {counted(len(names), 'name')} for rows of {counted(width, 'cell')}. "
            "Check --header and --delimiter."
        )
    columns = list(zip(*(row.cells for row in rows), strict=True)) or [()] * width
    kinds = tuple(unfit(column, gaps) for column in columns)
    decimal = reading.decimal or {".": ",", ",": "."}.get(reading.thousands or "")
    decimal = decimal or marks.decimal_mark(name, rows, [j for j in range(width) if not kinds[j]], usual_decimal)
    has_rows = any(record.line >= first_line for record in split.records)
    unsettled = tuple(names[j] for j in range(width) if kinds[j] and _is_unsettled(names[j], columns[j], gaps))
    kinds = _with_index_levels(kinds, header or ())
    return Layout(split.delimiter, decimal, first_line, names, bool(header), kinds, has_rows, unsettled)


def _is_unsettled(name: str, column: Sequence[str], gaps: Collection[str]) -> bool:
    return not name.startswith("Unnamed: ") and len(distinct_words(column, gaps)) < 2


def _with_index_levels(kinds: tuple[str | None, ...], header: Sequence[str]) -> tuple[str | None, ...]:
    """pandas leaves each level of an index unnamed. The first is known by its made-up name."""
    n_levels = next((j for j, name in enumerate(header) if name), 0)
    return tuple(INDEX if 0 < j < n_levels else kind for j, kind in enumerate(kinds))

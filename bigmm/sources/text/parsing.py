"""A chunk of text as columns. Arrow parses it; one that Arrow refuses is tidied, and failing that explained."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bigmm.errors import InputError
from bigmm.sources.table import Field, Piece
from bigmm.sources.text import cells
from bigmm.sources.text.layout import Layout
from bigmm.sources.text.numbers import NumberFormat
from bigmm.sources.text.streams import Chunk
from bigmm.wording import counted

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean):?", re.IGNORECASE)
_FOOTER_LINES = 20


@dataclass(frozen=True)
class Parser:
    name: str
    layout: Layout
    numbers: NumberFormat

    def piece(self, chunk: Chunk, first_row: int, numbers: Sequence[Field], verbatim: Sequence[Field]) -> Piece:
        table = self._parsed(chunk, [field.name for field in numbers], [field.name for field in verbatim])
        kept = {field.name: table[field.name].combine_chunks() for field in verbatim}
        piece = Piece(first_row, table.num_rows, {}, kept, partial(self._line_of, chunk))
        piece.numbers.update({f.name: self.numbers.read(table[f.name], f, piece, self.name) for f in numbers})
        return piece

    def count_empty_rows(self, chunk: Chunk) -> int:
        """Those that their writer may have meant as rows of gaps. Other blank lines are not worth a word."""
        if len(self.layout.names) == 1:
            return chunk.text.rstrip().split("\n").count("")
        mark = re.escape(self.layout.delimiter)
        return 0 if self.layout.delimiter == cells.SPACES else len(re.findall(rf"(?m)^ *{mark}[ {mark}]*$", chunk.text))

    def refuse_totals(self, last_chunk: Chunk) -> None:
        """In the last row that has numbers, or in the notes below it."""
        before = last_chunk.text.rstrip(f"\n \t{self.layout.delimiter}")
        for _line in range(_FOOTER_LINES):
            before, _, last = before.rpartition("\n")
            found = [cell for record in cells.records(last, self.layout.delimiter) for cell in record.cells]
            if (label := next(filter(_TOTAL.fullmatch, found), "")) and before and label not in before:
                line = last_chunk.first_line + before.count("\n") + 1
                raise InputError(
                    f"The last row of {self.name}, at line {line}, is marked {label!r}. Leave it out with "
                    f"--lines ..{line - 1}, or keep it with --lines ..{line}."
                )
            if any(map(cells.is_number, found)):
                return

    def _parsed(self, chunk: Chunk, numbers: Sequence[str], verbatim: Sequence[str]) -> pa.Table:
        """Columns of numbers come as floats or, if Arrow cannot read them so, as text."""
        data = cells.single_spaced(chunk.text).encode() if self.layout.delimiter == cells.SPACES else chunk.data
        as_text = dict.fromkeys([*numbers, *verbatim] or self.layout.names[:1], pa.string())
        floats = [] if self.numbers.thousands else [name for name in numbers if name not in verbatim]
        typed = as_text | dict.fromkeys(floats, pa.float64())
        table = self._try_reading(data, typed)
        if table is None or _may_have_empty_rows(table) or (b"#" in data and b"\n# " in b"\n" + data):
            tidy = self._tidied(data.decode()).encode()
            if (table := self._try_reading(tidy, typed)) is None:
                table = self._try_reading(tidy, as_text, in_one_block=True)
        if table is None or (table.num_rows < chunk.n_lines and b'"' in data):  # an open quote swallows later lines
            self._refuse_malformed(chunk, None if table is None else table.num_rows)
        return table

    def _line_of(self, chunk: Chunk, row: int) -> int:
        return next(islice(self._records(chunk), row, None)).line

    def _try_reading(self, data: bytes, types: dict[str, Any], in_one_block: bool = False) -> pa.Table | None:
        block_size = len(data) + 1 if in_one_block else max(2**18, 256 * len(self.layout.names))
        reading = pyarrow.csv.ReadOptions(column_names=self.layout.names, block_size=block_size)
        parsing = pyarrow.csv.ParseOptions(delimiter=self.layout.delimiter, newlines_in_values=b'"' in data)
        converting = pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=list(self.numbers.gaps),
            decimal_point=self.numbers.decimal,
        )
        try:
            return pyarrow.csv.read_csv(pa.BufferReader(data or b"\n"), reading, parsing, converting)
        except pa.ArrowInvalid:
            return None

    @property
    def _has_comments(self) -> bool:
        """A line that begins with "# " may be a row, if the first column is text."""
        return self.layout.unfit[0] is None or self.layout.delimiter == cells.SPACES

    def _is_comment(self, record: cells.Record) -> bool:
        layout = self.layout
        return self._has_comments and cells.is_comment(record, layout.unfit, layout.delimiter, self.numbers.gaps)

    def _tidied(self, text: str) -> str:
        """Without empty rows, comments or spaces before quotes. What is within quotes is left alone."""
        mark = re.escape(self.layout.delimiter)
        has_marks = self._has_comments and "#" in text
        idle = rf"^(?:[ \t{mark}]+{'|(?P<marked>#(?: .*)?)' if has_marks else ''})$"
        if '"' not in text:
            return re.sub(idle, self._kept if has_marks else "", text, flags=re.MULTILINE)
        quoted = rf'(?:^|(?<={mark})) *(?P<quoted>"(?:[^"]|"")*+")'
        return re.sub(f"{quoted}|{idle}", self._kept if has_marks else r"\g<quoted>", text, flags=re.MULTILINE)

    def _kept(self, match: re.Match[str]) -> str:
        if line := match["marked"]:
            return "" if all(map(self._is_comment, cells.records(line, self.layout.delimiter))) else line
        return match.groupdict().get("quoted") or ""

    def _records(self, chunk: Chunk, strict: bool = False) -> Iterator[cells.Record]:
        found = cells.records(chunk.text, self.layout.delimiter, chunk.first_line, strict)
        return (record for record in found if not self._is_comment(record))

    def _refuse_malformed(self, chunk: Chunk, n_rows: int | None) -> None:
        """Python's strict reader must find the rows that Arrow did."""
        width = len(self.layout.names)
        try:
            widths = {record.line: len(record.cells) for record in self._records(chunk, strict=True)}
        except cells.OpenQuote as error:
            raise InputError(f"{self.name} has a quote that is not closed well at line {error}. Correct it.") from None
        if line := next((line for line in widths if widths[line] != width), None):
            raise InputError(
                f"{self.name} has {counted(widths[line], 'cell')} at line {line}, where other rows have {width}; "
                "it may be truncated. Correct the line, or say what to read with --delimiter or --lines FIRST..LAST."
            )
        if len(widths) != n_rows:
            raise InputError(f"{self.name} has stray quotes at line {chunk.first_line} or soon after. Correct them.")


def _may_have_empty_rows(table: pa.Table) -> bool:
    numbers = [column for column in table.columns if pa.types.is_floating(column.type)]
    return not numbers or (all(column.null_count for column in numbers) and pc.coalesce(*numbers).null_count > 0)

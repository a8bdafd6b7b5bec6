"""A text file as a table."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from bigmm.errors import InputError
from bigmm.sources.ahead import one_ahead
from bigmm.sources.files import public
from bigmm.sources.recipe import Reading
from bigmm.sources.table import EMPTY, Field, Piece, Table
from bigmm.sources.text import cells, streams
from bigmm.sources.text.layout import Layout, find_layout
from bigmm.sources.text.numbers import NumberFormat
from bigmm.sources.text.parsing import Parser

_HEAD_LINES, _HEAD_BYTES = 1000, 2**20
_LATER_HEAD_LINES = 30  # for each of a set of files after the first, beyond where that one's rows began


class TextTable(Table):
    typed = False
    layout: Layout

    def __init__(self, path: str, reading: Reading, missing: Sequence[str], before: "TextTable | None") -> None:
        self.path, self.name, self.reading = path, public(path), reading
        gaps = cells.GAPS | {word for word in missing if not cells.is_number(word)}
        head, is_whole = self._head(before.layout.first_line + _LATER_HEAD_LINES if before else _HEAD_LINES)
        self.layout = layout = find_layout(self.name, head, reading, gaps, before.layout.decimal if before else None)
        if not layout.has_rows and not is_whole:
            raise InputError(f"{self.name} has no rows in its first lines. Say where they are with --lines.")
        self.numbers = NumberFormat(layout.decimal or ".", reading.thousands, gaps)
        self.named, self.n_rows, self._head_is_whole = layout.named, None if layout.has_rows else 0, is_whole
        self.fields = [Field(name, np.dtype(float), why) for name, why in zip(layout.names, layout.unfit, strict=True)]

    def pieces(self, numbers: Sequence[Field], verbatim: Sequence[Field], rows: range | None = None) -> Iterator[Piece]:
        parser, last_line = Parser(self.name, self.layout, self.numbers), (self.reading.lines or (None, None))[1]
        row, n_empty, chunk = 0, 0, None
        for chunk in one_ahead(streams.chunks(self.path, self.reading.encoding, self.layout.first_line, last_line)):
            table = parser.parse(chunk, [field.name for field in numbers], [field.name for field in verbatim])
            kept = {field.name: table[field.name].combine_chunks() for field in verbatim}
            piece = Piece(row, table.num_rows, {}, kept, partial(parser.line_of, chunk))
            piece.numbers.update({f.name: self.numbers.read(table[f.name], f, piece, self.name) for f in numbers})
            row += piece.n_rows
            n_empty += parser.count_empty_rows(chunk) if piece.n_rows < chunk.n_lines and numbers else 0
            if piece.n_rows:
                yield piece
        if chunk and numbers and last_line is None:
            parser.refuse_totals(chunk)
        if n_empty:
            logging.getLogger("bigmm").warning("%s: rows with nothing in them are skipped (%d).", self.name, n_empty)

    def unfit(self, field: Field) -> str | None:
        return self._late_starters.get(field.name, field.unfit) if field.unfit == EMPTY else field.unfit

    @cached_property
    def _late_starters(self) -> dict[str, str | None]:
        """What the columns that are empty in the first lines hold further down."""
        found: dict[str, str | None] = {}
        empty = [f for f in self.fields if f.unfit == EMPTY and not f.name.startswith("Unnamed: ")]
        for piece in self.pieces([], empty) if empty and not self._head_is_whole else ():
            for name, values in piece.verbatim.items():
                seen = (value.strip() for value in values.unique()[:_HEAD_LINES].to_pylist())
                if name not in found and (why := cells.unfit(seen, self.numbers.gaps)) != EMPTY:
                    found[name] = why
            if len(found) == len(empty):
                break
        return found

    def _head(self, n_lines: int) -> tuple[str, bool]:
        """The first lines, and whether they are all."""
        first, last = self.reading.lines or (None, None)
        skipped, lines, size, is_whole = max(first or 0, self.reading.header or 0), list[str](), 0, True
        for chunk in streams.chunks(self.path, self.reading.encoding, 1, last, 2**16):
            lines += chunk.text.split("\n")[:-1]
            size += len(chunk.data)
            if len(lines) > skipped + (n_lines if size < _HEAD_BYTES else 5):
                is_whole = False
                break
        head = "\n".join(lines := lines[: skipped + n_lines])
        if not head.strip() and is_whole:
            raise InputError(f"{self.name} is empty.")
        if head.count("\0") > len(lines):
            raise InputError(
                f"{self.name} is neither a format that bigmm reads nor UTF-8 text. For text, give --encoding."
            )
        return head, is_whole

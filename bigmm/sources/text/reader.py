"""A text file as a table."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from bigmm.errors import InputError
from bigmm.sources.credentials import public
from bigmm.sources.recipe import Reading
from bigmm.sources.table import EMPTY, TEXT, Bookmark, Field, Piece, Table
from bigmm.sources.text import cells, streams
from bigmm.sources.text.layout import Layout, find_layout
from bigmm.sources.text.numbers import NumberFormat
from bigmm.sources.text.parsing import Parser
from bigmm.sources.threads import one_ahead

_HEAD_LINES, _HEAD_BYTES = 1000, 2**20
_LATER_HEAD_LINES = 30  # for each of a set of files after the first, beyond where that one's rows began


class TextTable(Table):
    layout: Layout
    _is_blank: bool

    def __init__(self, path: str, reading: Reading, missing: Sequence[str], before: "TextTable | None") -> None:
        self.path, self.name, self.reading = path, public(path), reading
        gaps = cells.GAPS | {word for word in missing if not cells.is_number(word)}
        self._is_first = before is None or before._is_blank
        n_lines = before.layout.first_line + _LATER_HEAD_LINES if before and not self._is_first else _HEAD_LINES
        head, is_whole = self._head(n_lines)
        self.typed = self._is_blank = is_whole and not head.strip()  # with no line to be misread, it can be passed over
        self.layout = layout = find_layout(self.name, head, reading, gaps, before.layout.decimal if before else None)
        if not layout.has_rows and not is_whole:
            raise InputError(f"{self.name} has no rows in its first lines. Say where they are with --lines.")
        self.numbers = NumberFormat(layout.decimal or ".", reading.thousands, gaps)
        self.named, self.n_rows, self._head_is_whole = layout.named, None if layout.has_rows else 0, is_whole

    @cached_property
    def fields(self) -> Sequence[Field]:  # type: ignore[override]
        if self._is_blank:
            raise InputError(f"{self.name} is empty.")
        return [
            Field(name, np.dtype(float), why) for name, why in zip(self.layout.names, self.layout.unfit, strict=True)
        ]

    def pieces(self, numbers: Sequence[Field], verbatim: Sequence[Field], rows: range | None = None) -> Iterator[Piece]:
        return self.pieces_from(numbers, verbatim, (0, 0, *streams.START))

    def pieces_from(self, numbers: Sequence[Field], verbatim: Sequence[Field], bookmark: Bookmark) -> Iterator[Piece]:
        parser, last_line = Parser(self.name, self.layout, self.numbers), (self.reading.lines or (None, None))[1]
        (row, n_empty), start, chunk = bookmark[:2], streams.Position(*bookmark[2:]), None
        chunks = streams.chunks(self.path, self.reading.encoding, self.layout.first_line, last_line, start=start)
        for chunk in one_ahead(chunks):
            piece = replace(parser.piece(chunk, row, numbers, verbatim), position=(n_empty, *chunk.position))
            row += piece.n_rows
            n_empty += parser.count_empty_rows(chunk) if piece.n_rows < chunk.n_lines and numbers else 0
            if piece.n_rows:
                yield piece
        if chunk and numbers and last_line is None:
            parser.refuse_totals(chunk)
        if n_empty:
            logging.getLogger("bigmm").warning("%s: rows with nothing in them are skipped (%d).", self.name, n_empty)

    def unfit(self, field: Field) -> str | None:
        return self._late_starters.get(field.name, field.unfit) if field.unfit in (EMPTY, TEXT) else field.unfit

    @cached_property
    def _late_starters(self) -> dict[str, str | None]:
        """What the columns that begin with nothing but gaps, or one word, hold further down."""
        fields = [f for f in self.fields if f.name in self.layout.unsettled and not self._head_is_whole]
        fields = [f for f in fields if f.unfit == EMPTY or (f.unfit == TEXT and self._is_first)]
        seen: dict[str, set[str]] = {field.name: set() for field in fields}
        unsettled = set(seen)
        for piece in self.pieces([], fields) if fields else ():
            for name in unsettled:
                seen[name] |= {value.strip() for value in piece.verbatim[name].unique()[:_HEAD_LINES].to_pylist()}
            if not (unsettled := {name for name in unsettled if self._may_yet_be_numbers(seen[name])}):
                break
        return {name: cells.unfit(values, self.numbers.gaps) for name, values in seen.items()}

    def _may_yet_be_numbers(self, values: set[str]) -> bool:
        """A word in every row is a label, and not worth reading the whole file twice for."""
        words = cells.distinct_words(values, self.numbers.gaps)
        is_label = words == values and any(letter.isalpha() for word in words for letter in word)
        return len(words) < 2 and not is_label and cells.unfit(values, self.numbers.gaps) is not None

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
        if head.count("\0") > len(lines):
            raise InputError(
                f"{self.name} is neither a format that bigmm reads nor UTF-8 text. For text, give --encoding."
            )
        return head, is_whole

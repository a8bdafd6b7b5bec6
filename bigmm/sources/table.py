"""What every format provides: named columns, read in pieces."""

import difflib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bigmm.errors import InputError
from bigmm.sources.outages import read_patiently
from bigmm.wording import listed

PIECE_BYTES = 2**23

Bookmark = tuple[int, ...]  # the first row of a piece, and whatever else its format needs to find it again

# Why a column is no feature unless it is asked for, in the words of the summary.
TEXT, EMPTY, INDEX, FLAG, TIME = "text", "empty", "a row index", "true or false", "dates or times"

_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|row\.?names|\.\.\.1|__index_level_\d+__|__null_dask_index__")


@dataclass(frozen=True)
class Field:
    """What a file stores under one name: a column or, if it has labels, several side by side."""

    name: str
    dtype: np.dtype | None  # None if it cannot be read as numbers
    unfit: str | None = None  # why it is left out by default
    labels: tuple[str, ...] | None = None
    readable: bool = True  # False if it cannot even be carried through to an output

    @property
    def columns(self) -> tuple[str, ...]:
        return self.labels or (self.name,)


class Column(NamedTuple):
    field: Field
    position: int | None  # among the field's labels


@dataclass(frozen=True, eq=False)
class Piece:
    """Consecutive rows of some fields."""

    first_row: int
    n_rows: int
    numbers: dict[str, np.ndarray]  # with NaN for a gap
    verbatim: dict[str, Any] = field(default_factory=dict)  # as stored, in Arrow or NumPy arrays
    line_of: Callable[[int], int] | None = None
    position: tuple[int, ...] = ()  # in its file, where the row's number is not enough

    @property
    def bookmark(self) -> Bookmark:
        return self.first_row, *self.position

    def place(self, row: int) -> str:
        numbered = f"row {self.first_row + row} (counting from 0)"
        return f"line {self.line_of(row)}, {numbered}" if self.line_of else numbered


class Table(ABC):
    """One file, store or frame. It travels with tasks, so it holds addresses, not open files."""

    name: str
    fields: Sequence[Field]
    n_rows: int | None = None  # unknown for text, until it has been read
    named = True  # False if the names are made up: x0, x1, ...
    typed = True  # False if every value is stored as text
    has_nulls = False  # whether a column of whole numbers may have gaps
    in_memory = False
    is_fast = False  # whether reading it again costs no more than a copy
    seekable = False  # whether reading may begin at any row; other tables are staged
    chunk_edges: Sequence[int] = ()  # rows at which reading is best begun; empty if any will do
    chunks_are_streams = False  # whether a chunk can be read bit by bit, though only from its start
    chunk_bytes = 0  # what must be decoded to read any one value

    @abstractmethod
    def pieces(self, numbers: Sequence[Field], verbatim: Sequence[Field], rows: range | None = None) -> Iterator[Piece]:
        """All rows in order or, of a seekable table, just `rows`."""

    def pieces_from(self, numbers: Sequence[Field], verbatim: Sequence[Field], bookmark: Bookmark) -> Iterator[Piece]:
        """The piece that had this bookmark, and all rows after it."""
        return (piece for piece in self.pieces(numbers, verbatim) if piece.first_row >= bookmark[0])

    def stream(
        self, numbers: Sequence[Field], verbatim: Sequence[Field], at: Bookmark | None = None
    ) -> Iterator[Piece]:
        """All pieces, or those from a bookmark on, through passing failures."""
        pieces: Iterator[Piece] | None = None

        def next_piece() -> Piece | None:
            nonlocal pieces
            going, pieces = pieces, None  # so that after a failure, they are begun anew
            going = going or (self.pieces_from(numbers, verbatim, at) if at else self.pieces(numbers, verbatim))
            piece, pieces = next(going, None), going
            return piece

        # A table that is not seekable is read through one file object, which finds its own place again.
        while piece := read_patiently(self.name, next_piece) if self.seekable else next_piece():
            yield piece
            at = (piece.first_row + piece.n_rows,)

    def unfit(self, field: Field) -> str | None:
        """Why the field is left out by default. A format may look further into the file here, for a fit's sake."""
        return field.unfit

    def check_whole(self, fields: Sequence[Field]) -> None:  # noqa: B027
        """Raise if a part of these fields is absent, where reading them would not show it, or only late."""

    @cached_property
    def columns(self) -> dict[str, Column]:
        found = [
            (label, Column(field, position if field.labels else None))
            for field in self.fields
            for position, label in enumerate(field.columns)
        ]
        return dict(zip(distinct(label for label, _ in found), (column for _, column in found), strict=True))

    def column(self, name: str) -> Column:
        """A column, or a whole field, by name."""
        if name in self.columns:
            return self.columns[name]
        if whole := next((field for field in self.fields if field.name == name), None):
            return Column(whole, None)
        names = list(self.columns)
        close = [n for n in names if n.lower() == name.lower()] or difflib.get_close_matches(name, names[:1000], 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {listed(names)}."
        raise InputError(f"{self.name} has no column {name!r}. {hint}")


def is_index_name(name: str) -> bool:
    """Whether pandas, Dask or R gives this name to a saved row index."""
    return bool(_INDEX_NAME.fullmatch(name))


def made_up_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(count))


def element_names(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"{name}[{j}]" for j in range(count))


def distinct(names: Iterable[str]) -> list[str]:
    """Repeats become a.1, a.2 and so on, as in pandas."""
    repeats: dict[str, int] = {}
    for given in names:
        name = given
        while name in repeats:
            repeats[given] += 1
            name = f"{given}.{repeats[given]}"
        repeats[name] = 0
    return list(repeats)


def spans(rows: range, fields: Sequence[Field], chunk_rows: int = 1) -> Iterator[range]:
    """Cut rows into pieces of a modest size, and of whole chunks."""
    width = sum(len(field.columns) for field in fields)
    step = max(PIECE_BYTES // (8 * max(width, 1)) // chunk_rows, 1) * chunk_rows
    return (rows[start : start + step] for start in range(0, len(rows), step))

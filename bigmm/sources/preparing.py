"""From the pieces of a table to rows of features: gaps, derived columns, the cut on rows, and weights."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bigmm.errors import InputError
from bigmm.sources.expressions import Expression, derivation
from bigmm.sources.recipe import Preparation
from bigmm.sources.source import Rows, describe_excess, find_largest, has_excess
from bigmm.sources.table import Bookmark, Field, Piece, Table

FILE, ROW = "@file", "@row"
_TILE_BYTES = 2**18  # columns are laid side by side in tiles that stay in cache


@dataclass(frozen=True)
class Steps:
    """A preparation, parsed."""

    missing: tuple[float, ...] = ()
    derived: tuple[tuple[str, Expression], ...] = ()
    where: Expression | None = None
    weights: str | None = None

    @classmethod
    def of(cls, preparation: Preparation) -> "Steps":
        missing = []
        for word in preparation.missing:
            with contextlib.suppress(ValueError):  # words are for the reader of text
                missing.append(float(word))
        where = Expression(preparation.where, is_condition=True) if preparation.where else None
        return cls(tuple(missing), tuple(map(derivation, preparation.derive)), where, preparation.weights)

    @property
    def uses_names(self) -> bool:
        return bool(self.derived or self.where or self.weights)

    @property
    def derived_names(self) -> list[str]:
        return [name for name, _ in self.derived]

    def sources_of(self, features: Sequence[str]) -> set[str]:
        """The columns that a table must have for these features to be made."""
        needed = {*features}
        for name, expression in reversed(self.derived):
            needed = needed - {name} | expression.columns
        return needed


class _Run(NamedTuple):
    """Features that lie side by side in one field."""

    first_feature: int
    field: Field
    positions: slice | None


@dataclass(frozen=True, eq=False)
class Preparer:
    """Makes the features of one table. A row that fails the cut is dropped or, if `marks`, given weight 0."""

    table: Table
    features: tuple[str, ...]
    steps: Steps
    marks: bool = False
    keep: tuple[str, ...] = ()

    @property
    def weighted(self) -> bool:
        return bool(self.steps.weights or (self.marks and self.steps.where))

    @property
    def drops_rows(self) -> bool:
        return bool(self.steps.where) and not self.marks

    @cached_property
    def dtype(self) -> np.dtype:
        """Floats, as any column may have gaps, unless a matrix is handed on as it is."""
        dtypes = {run.field.dtype or np.dtype(float) for run in self._runs}
        if self.is_idle and not self.table.has_nulls:
            return dtypes.pop().newbyteorder("=")
        return np.result_type(np.float32, *dtypes, *([float] if self._derived_features else []))

    @cached_property
    def is_idle(self) -> bool:
        """Whether the features are one whole matrix, with nothing to be done to it."""
        return self.steps == Steps() and self.features == self.table.fields[0].labels

    @cached_property
    def number_fields(self) -> list[Field]:
        if self.is_idle:
            return [self.table.fields[0]]
        names, made = [], set[str]()
        for name, expression in self.steps.derived:
            names += [column for column in expression.numbers if column not in made]
            made.add(name)
        later = [*self.features, *(self.steps.where.numbers if self.steps.where else ()), self.steps.weights]
        names += [name for name in later if name is not None and name not in made]
        return list({field.name: field for field in map(self._numeric, names)}.values())

    @cached_property
    def text_fields(self) -> list[Field]:
        expressions = [*(expression for _, expression in self.steps.derived), *filter(None, [self.steps.where])]
        return self._fields([name for expression in expressions for name in expression.texts])

    @cached_property
    def kept_fields(self) -> list[Field]:
        return self._fields([name for name in self.keep if name not in (FILE, ROW)])

    def check(self) -> None:
        """Raise now if a column is absent or of the wrong kind."""
        self.table.check_whole([*self.number_fields, *self.text_fields, *self.kept_fields])

    def pieces(self, rows: range | None = None) -> Iterator[Piece]:
        return self.table.pieces(self.number_fields, self.text_fields, rows)

    def pieces_to_stage(self, bookmark: Bookmark | None) -> Iterator[Piece]:
        """With the columns to keep."""
        return self.table.stream(self.number_fields, self.text_fields + self.kept_fields, bookmark)

    def prepare(self, piece: Piece, checked: bool = False, out: np.ndarray | None = None) -> Rows:
        """`checked` looks for infinite values now, for rows that a later pass could not trace to their file."""
        derived: dict[str, np.ndarray] = {}
        numbers, texts = partial(self._numbers, piece, derived), partial(self._texts, piece)
        for name, expression in self.steps.derived:
            derived[name] = expression.evaluate(piece.n_rows, numbers, texts)
        rows = self._side_by_side(piece, derived, out)
        weights = numbers(self.steps.weights).astype(float, copy=False) if self.steps.weights else None
        passed = self.steps.where.evaluate(piece.n_rows, numbers, texts) if self.steps.where else None
        if passed is not None:
            rows[~passed] = 0
            weights = np.where(passed, 1.0 if weights is None else weights, 0)
        self._check(piece, rows if checked else rows[:0], weights)
        if passed is None or self.marks:
            return Rows(rows, weights)
        return Rows(rows[passed], weights[passed] if self.steps.weights and weights is not None else None)

    def kept(self, piece: Piece) -> Any:
        """An Arrow table."""
        import pyarrow as pa

        made = {
            FILE: lambda: pa.repeat(self.table.name, piece.n_rows),
            ROW: lambda: pa.array(np.arange(piece.first_row, piece.first_row + piece.n_rows)),
        }
        return pa.table({name: made[name]() if name in made else self._verbatim(piece, name) for name in self.keep})

    @cached_property
    def _derived_features(self) -> list[tuple[int, str]]:
        made = set(self.steps.derived_names)
        return [(j, name) for j, name in enumerate(self.features) if name in made]

    @cached_property
    def _runs(self) -> list[_Run]:
        if self.is_idle:
            return [_Run(0, self.table.fields[0], slice(None))]
        runs: list[_Run] = []
        made, previous = set(self.steps.derived_names), None
        for j, name in enumerate(self.features):
            field, position = (None, None) if name in made else self.table.column(name)
            if field and position is not None and previous == (field.name, position - 1):
                runs[-1] = runs[-1]._replace(positions=slice(position - j + runs[-1].first_feature, position + 1))
            elif field:
                runs.append(_Run(j, field, None if position is None else slice(position, position + 1)))
            previous = (field.name, position) if field else None
        return runs

    def _side_by_side(self, piece: Piece, derived: dict[str, np.ndarray], out: np.ndarray | None) -> np.ndarray:
        parts = [(j, derived[name][:, None]) for j, name in self._derived_features]
        for first, field, positions in self._runs:
            parts.append((first, self._with_gaps(piece.numbers[field.name][:, positions])))
        rows = np.empty((piece.n_rows, len(self.features)), self.dtype) if out is None else out
        step = max(_TILE_BYTES // (rows.itemsize * rows.shape[1]), 2048)
        for start in range(0, piece.n_rows, step):
            tile = rows[start : start + step]
            for first, values in parts:
                tile[:, first : first + values.shape[1]] = values[start : start + step]
        return rows

    def _numbers(self, piece: Piece, derived: dict[str, np.ndarray], name: str) -> np.ndarray:
        if name in derived:
            return derived[name]
        field, position = self.table.column(name)
        values = piece.numbers[field.name]
        return self._with_gaps(values if position is None else values[:, position])

    def _with_gaps(self, values: np.ndarray) -> np.ndarray:
        for marker in self.steps.missing:  # compared in the column's own precision, so 99.9 matches a float32
            values = np.where(values == marker, np.nan, values)
        return values

    def _texts(self, piece: Piece, name: str) -> np.ndarray:
        import pyarrow.compute as pc

        texts = pc.utf8_trim_whitespace(self._verbatim(piece, name).cast("string")).fill_null("")
        return np.asarray(texts.cast("binary").to_numpy(zero_copy_only=False), bytes)

    def _verbatim(self, piece: Piece, name: str) -> Any:
        import pyarrow as pa
        import pyarrow.compute as pc

        field, position = self.table.column(name)
        values = piece.verbatim[field.name]
        if not isinstance(values, np.ndarray):
            return values if position is None else pc.list_element(values, position)
        values = values if position is None else values[:, position]
        values = values.astype(values.dtype.newbyteorder("=")) if not values.dtype.isnative else values
        array = pa.array(values.tolist() if values.ndim > 1 or values.dtype.kind in "ST" else values)
        return array.cast("string") if pa.types.is_binary(array.type) else array

    def _check(self, piece: Piece, rows: np.ndarray, weights: np.ndarray | None) -> None:
        if weights is not None and not (valid := (weights >= 0) & (weights < np.inf)).all():
            row = int(valid.argmin())
            raise InputError(
                f"{self.table.name} has the weight {weights[row]} at {piece.place(row)}, column "
                f"{self.steps.weights!r}, but weights must be finite and not negative."
            )
        if has_excess(rows):
            row, j = find_largest(rows)
            raise InputError(
                f"{self.table.name} has {describe_excess(rows[row, j])} at {piece.place(row)}, column "
                f"{self.features[j]!r}. Correct it, or leave such rows out with --where."
            )

    def _fields(self, names: Sequence[str]) -> list[Field]:
        fields = {name: self.table.column(name).field for name in names}
        if unreadable := next((name for name, field in fields.items() if not field.readable), None):
            raise InputError(
                f"Column {unreadable!r} of {self.table.name} is readable only by pandas. Save it as Parquet."
            )
        return list({field.name: field for field in fields.values()}.values())

    def _numeric(self, name: str) -> Field:
        field, position = self.table.column(name)
        if field.dtype is None or (field.labels and position is None):
            raise InputError(f"Column {name!r} of {self.table.name} holds {field.unfit or 'lists'}, not numbers.")
        return field

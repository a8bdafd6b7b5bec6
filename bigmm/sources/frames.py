"""Tables in memory: pandas and Polars frames, Arrow tables, and the partitions of a Dask frame."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigmm.errors import InputError
from bigmm.sources import arrow
from bigmm.sources.table import EMPTY, FLAG, TEXT, Field, Piece, Table, distinct, made_up_names, spans

_NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
_NEARLY_ALL = 0.7


class FrameTable(Table):
    in_memory = has_nulls = True

    def __init__(self, frame: Any, name: str = "X") -> None:
        self.name, self.named = name, not hasattr(frame, "iloc") or any(isinstance(n, str) for n in frame.columns)
        if hasattr(frame, "iloc"):
            names = distinct(map(str, frame.columns)) if self.named else made_up_names(frame.shape[1])
            self._table = pa.table([_from_pandas(values) for _, values in frame.items()], list(names))
        else:
            table = pa.table(frame)
            self._table = table.rename_columns(distinct(table.column_names))
            self._table = self._table.replace_schema_metadata(table.schema.metadata)
        self.n_rows = self._table.num_rows
        fields = arrow.fields_of(self._table.schema, lambda name: self._table[name].drop_null()[:256])
        # In a frame, flags are features, as they are to scikit-learn.
        self.fields = [replace(field, unfit=None) if field.unfit == FLAG else field for field in fields]

    def pieces(self, numbers: Sequence[Field], verbatim: Sequence[Field], rows: range | None = None) -> Iterator[Piece]:
        for span in spans(range(self._table.num_rows), [*numbers, *verbatim]):
            at = span.start
            for batch in self._table.slice(at, len(span)).to_batches():
                yield arrow.piece_of(batch, at, numbers, verbatim, self.name)
                at += batch.num_rows

    def unfit(self, field: Field) -> str | None:
        values = self._table[field.name]
        if field.unfit == TEXT and "string" in str(values.type):
            self._refuse_stray_word(field.name, values.cast(pa.large_string()))
        return EMPTY if values.null_count == len(values) else field.unfit

    def _refuse_stray_word(self, name: str, texts: pa.ChunkedArray) -> None:
        """One word is enough for pandas to read a column of numbers as text."""
        if (pc.mean(pc.match_substring_regex(texts[:1000], _NUMBER)).as_py() or 0) < _NEARLY_ALL:
            return
        if (row := pc.index(pc.match_substring_regex(texts, _NUMBER), False).as_py()) >= 0:
            raise InputError(
                f"{self.name} has {texts[row].as_py()[:60]!r} at row {row} (counting from 0), column {name!r}, "
                "among numbers. Correct it and convert the column, or drop the column."
            )


def _from_pandas(values: Any) -> Any:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of several types
        if values.dropna().map(lambda value: isinstance(value, Number)).all():
            return pa.array(values.to_numpy(float))
        return pa.array(values.map(str, na_action="ignore"), from_pandas=True)


class DaskFrameTable(Table):
    """Its columns are known at once. Its rows are prepared partition by partition, where they are computed."""

    def __init__(self, frame: Any, name: str = "X") -> None:
        self.frame, self.name, empty = frame, name, FrameTable(frame._meta)
        self.named = empty.named
        self.fields = [Field(f.name, None, "Python objects") if f.unfit == EMPTY else f for f in empty.fields]

    def pieces(self, numbers: Sequence[Field], verbatim: Sequence[Field], rows: range | None = None) -> Iterator[Piece]:
        """The pieces of a table whose frame is one computed partition."""
        return FrameTable(self.frame, self.name).pieces(numbers, verbatim)

    def map_partitions(self, prepare: Any, n_columns: int, dtype: np.dtype) -> Any:
        """A Dask array of what `prepare` makes of each partition and its description."""
        import dask

        # The other methods of shuffling give rows in a new order each time, which no checkpoint could match.
        with dask.config.set({"dataframe.shuffle.method": "tasks"}):
            meta = np.empty((0, n_columns), dtype)
            return self.frame.optimize().map_partitions(prepare, meta=meta, enforce_metadata=False)

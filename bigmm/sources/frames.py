"""Tables in memory: pandas and Polars frames, Arrow tables, and the partitions of a Dask frame."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa

from bigmm.sources import arrow
from bigmm.sources.stray_words import FRACTION, NUMBER, refuse_stray_word
from bigmm.sources.table import EMPTY, FLAG, TEXT, Field, Piece, Table, distinct, made_up_names, spans

_OBJECTS = "Python objects"


class FrameTable(Table):
    in_memory = has_nulls = True

    def __init__(self, frame: Any, name: str = "X") -> None:
        self.name, self.named = name, not hasattr(frame, "iloc") or any(isinstance(n, str) for n in frame.columns)
        if hasattr(frame, "iloc"):
            names = distinct(map(str, frame.columns)) if self.named else made_up_names(frame.shape[1])
            self.arrow_table = pa.table([_from_pandas(values) for _, values in frame.items()], list(names))
        else:
            table = pa.table(frame)
            self.arrow_table = table.rename_columns(distinct(table.column_names))
            self.arrow_table = self.arrow_table.replace_schema_metadata(table.schema.metadata)
        self.n_rows = self.arrow_table.num_rows
        fields = arrow.fields_of(self.arrow_table.schema, lambda name: self.arrow_table[name].drop_null()[:256])
        # In a frame, flags are features, as they are to scikit-learn.
        self.fields = [replace(field, unfit=None) if field.unfit == FLAG else field for field in fields]

    def pieces(self, numbers: Sequence[Field], verbatim: Sequence[Field], rows: range | None = None) -> Iterator[Piece]:
        for span in spans(range(self.arrow_table.num_rows), [*numbers, *verbatim]):
            at = span.start
            for batch in self.arrow_table.slice(at, len(span)).to_batches():
                yield arrow.piece_of(batch, at, numbers, verbatim, self.name)
                at += batch.num_rows

    def unfit(self, field: Field) -> str | None:
        values = self.arrow_table[field.name]
        if field.unfit == TEXT:
            refuse_stray_word([values], NUMBER, field.name, self.name)
        return EMPTY if values.null_count == len(values) else field.unfit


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
        self.fields = [Field(f.name, None, _OBJECTS) if f.unfit == EMPTY else f for f in empty.fields]
        self._taken_for_text: list[str] = []

    def unfit(self, field: Field) -> str | None:
        """Whether it is truly text is checked as each partition is computed."""
        if field.unfit in (TEXT, _OBJECTS):
            self._taken_for_text.append(field.name)
        return field.unfit

    def pieces(self, numbers: Sequence[Field], verbatim: Sequence[Field], rows: range | None = None) -> Iterator[Piece]:
        """The pieces of a table whose frame is one computed partition."""
        partition = FrameTable(self.frame, self.name)
        for name in self._taken_for_text:
            refuse_stray_word([partition.arrow_table[name]], FRACTION, name, self.name)
        return partition.pieces(numbers, verbatim)

    def map_partitions(self, prepare: Any, n_columns: int, dtype: np.dtype) -> Any:
        """A Dask array of what `prepare` makes of each partition and its description."""
        import dask

        # The other methods of shuffling give rows in a new order each time, which no checkpoint could match.
        with dask.config.set({"dataframe.shuffle.method": "tasks"}):
            meta = np.empty((0, n_columns), dtype)
            return self.frame.optimize().map_partitions(prepare, meta=meta, enforce_metadata=False)

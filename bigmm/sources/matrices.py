"""A NumPy or Dask matrix as a table, so that its columns can be chosen and prepared."""

from collections.abc import Iterator, Sequence

import numpy as np

from bigmm.sources.arrays import ArraySource
from bigmm.sources.source import Source
from bigmm.sources.table import Field, Piece, Table, made_up_names, spans


class MatrixTable(Table):
    named = False

    def __init__(self, source: Source) -> None:
        self.source, self.name, self.n_rows = source, source.name, source.n_rows
        self.in_memory = isinstance(source, ArraySource)
        self.fields = [Field("", source.dtype, labels=made_up_names(source.n_features))]

    def pieces(self, numbers: Sequence[Field], verbatim: Sequence[Field], rows: range | None = None) -> Iterator[Piece]:
        for span in spans(range(self.source.n_rows), self.fields):
            values = {"": np.asarray(self.source.array[span.start : span.stop])}  # type: ignore[attr-defined]
            yield Piece(span.start, len(span), values, values)

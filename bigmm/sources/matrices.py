"""A NumPy or Dask matrix as a table, so that its columns can be chosen and prepared."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from bigmm.sources.arrays import ArraySource
from bigmm.sources.table import Field, Piece, Table, made_up_names, spans

if TYPE_CHECKING:
    from bigmm.sources.dask_arrays import DaskSource


class MatrixTable(Table):
    named = False

    def __init__(self, source: "ArraySource | DaskSource") -> None:
        self.source, self.name, self.n_rows = source, source.name, source.n_rows
        self.in_memory = isinstance(source, ArraySource)
        self.chunk_edges = () if isinstance(source, ArraySource) else [0, *accumulate(source.array.chunks[0][:-1])]
        self.fields = [Field("", source.dtype, labels=made_up_names(source.n_features))]

    def pieces(self, numbers: Sequence[Field], verbatim: Sequence[Field], rows: range | None = None) -> Iterator[Piece]:
        for span in [rows] if rows else spans(range(self.source.n_rows), self.fields):
            values = {"": np.asarray(self.source.array[span.start : span.stop])}
            yield Piece(span.start, len(span), values, values)

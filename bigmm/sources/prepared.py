"""Sources of prepared rows, for tables that need no staging."""

import copy
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from bigmm.sources.arrays import ArraySource
from bigmm.sources.preparing import Preparer
from bigmm.sources.source import Rows, SeekableSource, Source

_SMALL_CHUNK, _LARGEST_CHUNK, _ENOUGH_CHUNKS = 2**25, 2**27, 64  # bytes, bytes and a count


class PreparedSource(SeekableSource):
    """Each task reads and prepares its own rows of a seekable table."""

    def __init__(self, preparer: Preparer) -> None:
        table = preparer.table
        super().__init__(table.name, (table.n_rows or 0, len(preparer.features)), preparer.dtype)
        self.preparer, self.weighted, self.chunk_bytes = preparer, preparer.weighted, table.chunk_bytes
        self.slow_to_read = not (table.is_fast and preparer.is_idle)

    def starts(self, rows: int, most: int | None) -> Sequence[int]:
        """On the edges of chunks, which may be of any lengths. Short ones are joined, and overlong ones split."""
        if not (edges := self.preparer.table.chunk_edges):
            return super().starts(rows, most)
        longest = max(max(_LARGEST_CHUNK, self.chunk_bytes) // (self.n_features * self.dtype.itemsize), 1)
        starts, at = [], 0
        while at < self.n_rows:
            starts.append(at)
            following = bisect_left(edges, at + rows // 2 + 1)
            at = min(edges[following] if following < len(edges) else self.n_rows, at + min(most or longest, longest))
        return starts

    def read(self, start: int, stop: int) -> np.ndarray | Rows:
        rows, weights = np.empty((stop - start, self.n_features), self.dtype), np.empty((stop - start) * self.weighted)
        for piece in self.preparer.pieces(range(start, stop)):
            if self.preparer.is_idle and piece.n_rows == stop - start:
                return piece.numbers[self.preparer.number_fields[0].name].astype(self.dtype, copy=False)
            span = slice(piece.first_row - start, piece.first_row - start + piece.n_rows)
            if (found := self.preparer.prepare(piece, out=rows[span]).weights) is not None:
                weights[span] = found
        return Rows(rows, weights) if self.weighted else rows


def readable_in_place(preparers: Sequence[Preparer], dtype: np.dtype) -> bool:
    """Whether each row's number is known, and each chunk that is a stream would make a block: small, or one of many."""
    if not all(preparer.table.seekable and not preparer.drops_rows for preparer in preparers):
        return False
    tables, row_bytes = [preparer.table for preparer in preparers], len(preparers[0].features) * dtype.itemsize
    streams = (pairwise([*table.chunk_edges, table.n_rows or 0]) for table in tables if table.chunks_are_streams)
    longest = max((stop - start for chunks in streams for start, stop in chunks), default=0)
    share = sum(table.n_rows or 0 for table in tables) * row_bytes // _ENOUGH_CHUNKS
    return longest * row_bytes <= min(max(share, _SMALL_CHUNK), _LARGEST_CHUNK)


def gathered(preparer: Preparer) -> tuple[Source, Source | None]:
    """The rows and weights of a table in memory."""
    rows, weights = _all_rows(preparer)
    return ArraySource(rows, preparer.table.name), None if weights is None else ArraySource(weights[:, None])


def partitioned(preparer: Preparer) -> tuple[Source, Source | None]:
    """The rows and weights of a Dask frame."""
    from bigmm.sources.dask_arrays import DaskSource, with_known_chunks

    table: Any = preparer.table
    blank, d = copy.copy(table), len(preparer.features)
    blank.frame = None  # so that no task carries the whole graph
    prepare = partial(_partition_rows, replace(preparer, table=blank))
    dtype = np.dtype(float) if preparer.weighted else preparer.dtype
    array = with_known_chunks(table.map_partitions(prepare, d + preparer.weighted, dtype))
    return DaskSource(array[:, :d].astype(preparer.dtype)), DaskSource(array[:, d:]) if preparer.weighted else None


def _all_rows(preparer: Preparer) -> Rows:
    n_rows = preparer.table.n_rows or 0
    rows, weights, at = np.empty((n_rows, len(preparer.features)), preparer.dtype), np.empty(n_rows), 0
    for piece in preparer.pieces():
        part = preparer.prepare(piece, checked=True)
        span = slice(at, at := at + len(part.values))
        rows[span], weights[span] = part.values, 1 if part.weights is None else part.weights
    return Rows(rows[:at], weights[:at] if preparer.weighted else None)


def _partition_rows(preparer: Preparer, partition: Any) -> np.ndarray:
    """With the weights, if there are any, as the last column."""
    table: Any = copy.copy(preparer.table)
    table.frame, table.name, table.n_rows = partition, f"A partition of {table.name}", len(partition)
    rows, weights = _all_rows(replace(preparer, table=table))
    return rows if weights is None else np.column_stack([rows, weights])

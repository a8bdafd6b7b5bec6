"""Sources joined end to end, with optional row weights, and cut into blocks."""

from array import array
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from dask.task_spec import GraphNode, Task

from bigmm.errors import InputError
from bigmm.model.blas import one_blas_thread
from bigmm.sources.arrays import ArraySource
from bigmm.sources.projection import Projection
from bigmm.sources.source import BlockTasks, Graph, Rows, Source, describe_excess, find_largest, has_excess
from bigmm.wording import counted

LEAST_FLOAT32_VALUES = 2**20
_PROJECTED_BYTES = 2**24


@dataclass(frozen=True)
class Place:
    """Where a block begins."""

    source_name: str
    row_in_source: int
    row: int
    columns: tuple[str, ...] | None = None


@dataclass(frozen=True, eq=False)
class Block:
    rows: np.ndarray
    weights: np.ndarray | None
    place: Place

    def __sizeof__(self) -> int:
        """Dask's scheduler goes by this in deciding whether a kept block is worth moving."""
        return self.rows.nbytes

    @property
    def span(self) -> slice:
        return slice(self.place.row, self.place.row + len(self.rows))

    def checked_rows(self) -> np.ndarray:
        """For work that would not notice an infinite value by its result."""
        if has_excess(self.rows):
            raise self.fault()
        return self.rows

    def fault(self) -> InputError:
        """Explain why a result for this block is not finite."""
        row, column = find_largest(self.rows)
        value = self.rows[row, column]
        where = f"row {self.place.row_in_source + row}, column {column} (counting from 0)"
        if self.place.columns:
            where = f"row {self.place.row_in_source + row} (counting from 0), column {self.place.columns[column]!r}"
        return InputError(f"{self.place.source_name} has {describe_excess(value)} at {where}. Remove or replace it.")


@dataclass(frozen=True, eq=False)
class Dataset:
    sources: tuple[Source, ...]
    weights: Source | None = None  # one column, unless the sources bring their own
    columns: tuple[str, ...] | None = None  # of the sources
    projection: Projection | None = None  # of each block, as it is read

    def __post_init__(self) -> None:
        if self.projection and (width := self.sources[0].n_features) != len(self.projection.mean):
            raise InputError.of_width(self.name, width, len(self.projection.mean))
        if not self.n_rows:
            raise InputError(f"{self.name} has no rows.")
        if self.weights is not None and self.weights.n_rows != self.n_rows:
            raise InputError(
                f"Got {counted(self.weights.n_rows, 'weight')} for {counted(self.n_rows, 'row')}; give one a row."
            )

    @property
    def name(self) -> str:
        return self.sources[0].name if len(self.sources) == 1 else "The input"

    @cached_property
    def n_rows(self) -> int:
        return sum(source.n_rows for source in self.sources)

    @property
    def n_features(self) -> int:
        return len(self.projection.axes) if self.projection else self.sources[0].n_features

    @cached_property
    def dtype(self) -> np.dtype:
        return np.result_type(*{source.dtype for source in self.sources}, *[np.float32] * bool(self.projection))

    @property
    def in_memory(self) -> bool:
        return isinstance(self.sources[0], ArraySource)

    @property
    def slow_to_read(self) -> bool:
        return bool(self.projection) or any(source.slow_to_read for source in self.sources)

    @property
    def weighted(self) -> bool:
        return self.weights is not None or any(source.weighted for source in self.sources)

    @cached_property
    def row_bytes(self) -> int:
        return self.n_features * self.dtype.itemsize + 8 * self.weighted

    @property
    def unprojected_bytes(self) -> int:
        """For each row, while it is being projected: as read, and centred."""
        return 2 * self.sources[0].n_features * self.dtype.itemsize if self.projection else 0

    def allows_float32(self, n_fitted: int = 0) -> bool:
        """Whether float32 holds every value exactly, and its speed matters. Fitting many components makes it so."""
        n_values = self.n_rows * self.n_features * max(n_fitted / 16, 1)
        return bool(np.can_cast(self.dtype, np.float32)) and n_values >= LEAST_FLOAT32_VALUES


class _Part(NamedTuple):
    """The blocks of one source."""

    first_block: int
    source: Source
    tasks: BlockTasks


class Blocks:
    """A dataset cut into blocks of about `rows` rows, on the edges of stored chunks unless they exceed `most`.

    There may be millions, so each is no more than a number in an array until its task is asked for.
    """

    def __init__(self, dataset: Dataset, rows: int, most: int | None = None) -> None:
        self.dataset, self.edges = dataset, array("q", [0])
        self._parts: list[_Part] = []
        if dataset.projection:
            room = max(_PROJECTED_BYTES // dataset.unprojected_bytes, 1)
            rows, most = min(rows, room), min(most or 4 * room, 4 * room)
        for source in dataset.sources:
            if edges := array("q", source.starts(rows, most)):
                edges.append(source.n_rows)
                self._parts.append(_Part(len(self), source, source.tasks(edges)))
                self.edges.frombytes((np.asarray(edges)[1:] + self.edges[-1]).tobytes())
        self._weight_tasks = None if dataset.weights is None else dataset.weights.tasks(self.edges)

    def __len__(self) -> int:
        return len(self.edges) - 1

    @cached_property
    def longest(self) -> int:
        return int(np.diff(self.edges).max())

    @cached_property
    def stand_alone(self) -> bool:
        """Whether their tasks depend on no others, as those of a user's Dask array do."""
        return not any(self.task(part.first_block)[1] for part in self._parts)

    def locate(self, index: int) -> tuple[Source, Place]:
        first_block, source, _ = self._part(index)
        row = self.edges[index]
        return source, Place(source.name, row - self.edges[first_block], row, self.dataset.columns)

    def task(self, index: int) -> tuple[GraphNode, Graph]:
        """A task that gives the Block, and the graph that it depends on."""
        part = self._part(index)
        rows, graph = part.tasks(index - part.first_block)
        weights, weights_graph = self._weight_tasks(index) if self._weight_tasks else (None, {})
        block = Task(None, _block, rows, weights, self.locate(index)[1])
        if self.dataset.projection:
            block = Task(None, _projected, block, self.dataset.projection, self.dataset.dtype)
        return block, graph | weights_graph

    def _part(self, index: int) -> _Part:
        return self._parts[bisect_right(self._parts, index, key=lambda part: part.first_block) - 1]


def _block(rows: np.ndarray | Rows, weights: np.ndarray | None, place: Place) -> Block:
    if isinstance(rows, Rows):
        return Block(rows.values, rows.weights, place)
    if weights is not None:
        weights = weights.astype(np.float64, copy=False).ravel()
        if not (weights.min() >= 0 and weights.max() < np.inf):
            row = np.argmin((weights >= 0) & (weights < np.inf))
            raise InputError(
                f"The weight of row {place.row + row} is {weights[row]}, but weights must be finite and not negative."
            )
    return Block(np.asarray(rows), weights, place)


def _projected(block: Block, projection: Projection, real: np.dtype) -> Block:
    with one_blas_thread():  # on a worker, or in a lazy result, nothing else has seen to that
        rows = projection(block.checked_rows(), real)
    return Block(rows, block.weights, replace(block.place, columns=projection.names))

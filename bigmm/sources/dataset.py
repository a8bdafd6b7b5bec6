"""Sources joined end to end, with optional row weights, and cut into blocks."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from dask.task_spec import GraphNode, Task

from bigmm.errors import InputError
from bigmm.sources.source import Graph, Rows, Source, describe_excess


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

    def fault(self) -> InputError:
        """Explain why a result for this block is not finite."""
        magnitudes = np.nan_to_num(np.abs(self.rows, dtype=np.float64), nan=0, posinf=np.inf)
        row, column = np.unravel_index(magnitudes.argmax(), magnitudes.shape)
        value = self.rows[row, column]
        where = f"row {self.place.row_in_source + row}, column {column} (counting from 0)"
        if self.place.columns:
            where = f"row {self.place.row_in_source + row} (counting from 0), column {self.place.columns[column]!r}"
        return InputError(f"{self.place.source_name} has {describe_excess(value)} at {where}. Remove or replace it.")


@dataclass(frozen=True, eq=False)
class Dataset:
    sources: tuple[Source, ...]
    weights: Source | None = None  # one column, unless the sources bring their own
    columns: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if not self.n_rows:
            raise InputError(f"{self.name} has no rows.")
        if self.weights is not None and self.weights.n_rows != self.n_rows:
            raise InputError(f"There are {self.weights.n_rows:,} weights for {self.n_rows:,} rows; give one a row.")

    @property
    def name(self) -> str:
        return self.sources[0].name if len(self.sources) == 1 else "The input"

    @cached_property
    def n_rows(self) -> int:
        return sum(source.n_rows for source in self.sources)

    @property
    def n_features(self) -> int:
        return self.sources[0].n_features

    @cached_property
    def dtype(self) -> np.dtype:
        return np.result_type(*{source.dtype for source in self.sources})

    @property
    def weighted(self) -> bool:
        return self.weights is not None or any(source.weighted for source in self.sources)

    @cached_property
    def row_bytes(self) -> int:
        return self.n_features * self.dtype.itemsize + 8 * self.weighted

    @property
    def allows_float32(self) -> bool:
        """Whether float32 holds every value exactly, and there are enough of them for its speed to matter."""
        return bool(np.can_cast(self.dtype, np.float32)) and self.n_rows * self.n_features >= 2**20


class _Span(NamedTuple):
    source: int
    block_in_source: int
    place: Place


class Blocks:
    """A dataset cut into blocks of about `rows` rows, on the edges of stored chunks unless they exceed `most`."""

    def __init__(self, dataset: Dataset, rows: int, most: int | None = None) -> None:
        self.dataset, self.edges = dataset, [0]
        self._spans: list[_Span] = []
        self._tasks = {}
        for number, source in enumerate(dataset.sources):
            first, starts = self.edges[-1], source.starts(rows, most)
            if starts:
                self._tasks[number] = source.tasks([*starts, source.n_rows])
                places = (Place(source.name, at, first + at, dataset.columns) for at in starts)
                self._spans += [_Span(number, i, place) for i, place in enumerate(places)]
                self.edges += [first + at for at in (*starts[1:], source.n_rows)]
        self._weight_tasks = None if dataset.weights is None else dataset.weights.tasks(self.edges)

    def __len__(self) -> int:
        return len(self._spans)

    @cached_property
    def longest(self) -> int:
        return int(np.diff(self.edges).max())

    def task(self, index: int) -> tuple[GraphNode, Graph]:
        """A task that gives the Block, and the graph that it depends on."""
        span = self._spans[index]
        rows, graph = self._tasks[span.source](span.block_in_source)
        weights, weights_graph = self._weight_tasks(index) if self._weight_tasks else (None, {})
        return Task(None, _block, rows, weights, span.place), graph | weights_graph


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

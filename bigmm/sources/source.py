"""What every source of rows provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import GraphNode, Task

from bigmm.errors import InputError
from bigmm.sources.outages import read_patiently

Graph = dict[Any, Any]
BlockTasks = Callable[[int], tuple[GraphNode, Graph]]  # block number -> its task, and what that depends on

MOST_COLUMNS = 1_000_000
LARGEST_VALUE = 1e120  # its square, summed over any number of rows, is finite


class Rows(NamedTuple):
    values: np.ndarray
    weights: np.ndarray | None


class Source(ABC):
    """A matrix that can be read in runs of rows. It travels with tasks, so it holds addresses, not open files."""

    chunk_bytes = 0  # what must be decoded to read any one value
    slow_to_read = False  # whether its blocks are worth keeping in memory between passes
    weighted = False  # whether its tasks give Rows, with weights, in place of an array

    def __init__(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        refuse_non_matrix(name, shape, dtype)
        self.name, self.dtype = name, dtype.newbyteorder("=")
        self.n_rows, self.n_features = map(int, shape)

    def starts(self, rows: int, most: int | None) -> Sequence[int]:
        """Where blocks of about `rows` rows, and no more than `most`, begin."""
        return range(0, self.n_rows, rows)

    @abstractmethod
    def tasks(self, edges: Sequence[int]) -> BlockTasks:
        """Tasks that read the blocks between consecutive edges."""


class SeekableSource(Source):
    """A source from which any task can read any rows for itself."""

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray | Rows: ...

    def tasks(self, edges: Sequence[int]) -> BlockTasks:
        return lambda i: (Task(None, self._read_patiently, edges[i], edges[i + 1]), {})

    def _read_patiently(self, start: int, stop: int) -> np.ndarray | Rows:
        return read_patiently(self.name, self.read, start, stop)


def refuse_non_matrix(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: {name} holds {dtype}. Give the parts as separate columns.")
    if dtype.kind not in "biuf":
        raise InputError(f"{name} holds values of type {dtype}, but a mixture needs real numbers.")
    if len(shape) != 2:
        remedy = "reshape(-1, 1) if it is one feature" if len(shape) == 1 else "one row for each observation"
        raise InputError(f"{name} has shape {shape}, but a 2D array is needed. Reshape your data: {remedy}.")
    if not shape[1]:
        raise InputError(f"{name} has no columns: 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    refuse_too_wide(name, shape[1])


def refuse_too_wide(name: str, n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise InputError(f"{name} has {n_columns:,} columns, and the limit is {MOST_COLUMNS:,}. Is it transposed?")


def no_weight() -> InputError:
    return InputError("The weights are all zero; at least one must be positive.")


def has_excess(rows: np.ndarray) -> bool:
    """Whether a value is infinite, or too large to be squared. Gaps are passed over."""
    if rows.dtype.kind != "f" or not rows.size:
        return False
    return max(-float(np.fmin.reduce(rows, None)), float(np.fmax.reduce(rows, None))) >= LARGEST_VALUE


def find_largest(rows: np.ndarray) -> tuple[int, int]:
    """The row and column of the first value of the greatest magnitude."""
    return divmod(int(np.nan_to_num(np.abs(rows, dtype=float), posinf=np.inf).argmax()), rows.shape[1])


def describe_excess(value: Any) -> str:
    return "an infinite value" if np.isinf(value) else f"too large a value, {value},"

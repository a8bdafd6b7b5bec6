"""What every source of rows provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from dask.task_spec import GraphNode, Task

from bigmm.errors import InputError

Graph = dict[Any, Any]
BlockTasks = Callable[[int], tuple[GraphNode, Graph]]  # block number -> its task, and what that depends on


class Source(ABC):
    """A matrix that can be read in runs of rows. It travels with tasks, so it holds addresses, not open files."""

    chunk_rows = 1  # rows that are stored, and best read, together
    chunk_bytes = 0  # what must be decoded to read any one value
    slow_to_read = False  # whether its blocks are worth keeping in memory between passes

    def __init__(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        if dtype.kind not in "biuf":
            raise InputError(f"{name} holds values of type {dtype}, but a mixture needs real numbers.")
        if len(shape) != 2:
            remedy = "reshape(-1, 1) if it is one feature" if len(shape) == 1 else "one row for each observation"
            raise InputError(f"{name} has shape {shape}, but a 2D array is needed. Reshape your data: {remedy}.")
        if not shape[1]:
            raise InputError(f"{name} has no columns: its shape is {shape}.")
        self.name, self.dtype = name, dtype.newbyteorder("=")
        self.n_rows, self.n_features = map(int, shape)

    @abstractmethod
    def tasks(self, edges: Sequence[int]) -> BlockTasks:
        """Tasks that read the blocks between consecutive edges."""

    def stamp(self) -> str | None:
        """A string that changes when the files do, or None if there are no files to look at."""
        return None


class SeekableSource(Source):
    """A source from which any task can read any rows for itself."""

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray: ...

    def tasks(self, edges: Sequence[int]) -> BlockTasks:
        return lambda i: (Task(None, self.read, edges[i], edges[i + 1]), {})

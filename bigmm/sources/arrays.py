"""NumPy arrays and memory maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from dask.task_spec import DataNode

from bigmm.errors import InputError
from bigmm.sources.source import BlockTasks, Source


class ArraySource(Source):
    def __init__(self, values: Any, name: str = "X") -> None:
        if hasattr(values, "toarray"):
            raise TypeError(f"{name} is sparse, but a mixture needs dense data. Use {name}.toarray().")
        try:
            array = np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else np.asarray(values)
            self.array = array.astype(float) if array.dtype == object else array
        except ValueError as error:
            raise InputError(f"{name} is not an array of numbers ({error}).") from error
        super().__init__(name, self.array.shape, self.array.dtype)

    def tasks(self, edges: Sequence[int]) -> BlockTasks:
        # A task holds its own slice and no more, in case it is sent to a worker.
        return lambda i: (DataNode(None, self.array[edges[i] : edges[i + 1]]), {})

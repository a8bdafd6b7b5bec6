"""A user's own Dask array, however it is chunked."""

import math
from collections.abc import Sequence

import dask.array as da
import numpy as np
from dask.optimization import cull
from dask.task_spec import Alias

from bigmm.sources.source import BlockTasks, Source


class DaskSource(Source):
    slow_to_read = True

    def __init__(self, array: da.Array, name: str = "X") -> None:
        self.array = with_known_chunks(array)
        super().__init__(name, self.array.shape, array.dtype)
        self.chunk_bytes = int(math.prod(self.array.chunksize)) * self.dtype.itemsize

    def tasks(self, edges: Sequence[int]) -> BlockTasks:
        blocks = self.array.rechunk((tuple(np.diff(edges).tolist()), -1), method="tasks")
        graph = dict(blocks.__dask_graph__())
        return lambda i: (Alias((blocks.name, i, 0)), cull(graph, [(blocks.name, i, 0)])[0])


def with_known_chunks(array: da.Array) -> da.Array:
    """Unknown chunk sizes cost one computation of the array. The user's object is left as it was."""
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array

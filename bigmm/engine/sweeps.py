"""The one driver of every sweep over the rows.

Blocks go through in bounded segments. Each segment is a small Dask graph: a task for each block
and a tree of merges. Its shape never depends on the executor, so neither do the bits of the result.
"""

import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

from dask.task_spec import DataNode, Task, TaskRef

from bigmm.engine.executors import Executor
from bigmm.engine.gpus import on_gpu, pinned
from bigmm.sources.dataset import Block, Blocks
from bigmm.sources.source import Graph

SEGMENT_BLOCKS = 32
_FAN_IN = 4

Result = TypeVar("Result")


class Sweeper:
    """Sweeps one set of blocks any number of times.

    A sweep on a GPU keeps the first `resident_bytes` of them there. The next `kept_bytes` stay in memory.
    """

    def __init__(
        self, blocks: Blocks, executor: Executor, kept_bytes: int = 0, resident_bytes: int | None = None
    ) -> None:
        self.blocks, self.executor = blocks, executor
        self._resident_rows = (resident_bytes or 0) // blocks.dataset.row_bytes
        self._kept_rows = self._resident_rows + kept_bytes // blocks.dataset.row_bytes
        self._keep_in_memory = _same if resident_bytes is None else pinned
        self._kept: dict[int, Any] = {}

    def close(self) -> None:
        self._kept.clear()

    def segments(
        self,
        work: Callable[[Block], Result],
        merge: Callable[..., Result],
        first_block: int = 0,
        length: int = SEGMENT_BLOCKS,
    ) -> Iterator[tuple[int, Result]]:
        """Yield, in order, the number of the block after each segment, and the merged work of its blocks."""
        every = range(len(self.blocks))
        segments = [every[start : start + length] for start in every[first_block::length]]
        if len(segments) == 1:
            yield len(every), self._run(segments[0], work, merge)
            return
        # Later segments start early, so that no slot idles at a boundary or during a checkpoint.
        in_flight = self.executor.slots // length + 2
        waiting, submitter = iter(segments), ThreadPoolExecutor(in_flight, "bigmm-segment")
        running: deque[tuple[int, Future[Result]]] = deque()
        try:
            for _ in segments:
                for segment in islice(waiting, in_flight - len(running)):
                    running.append((segment.stop, submitter.submit(self._run, segment, work, merge)))
                stop, result = running.popleft()
                yield stop, result.result()
        finally:
            submitter.shutdown(wait=False, cancel_futures=True)

    def _run(self, segment: range, work: Callable[[Block], Result], merge: Callable[..., Result]) -> Result:
        name = f"bigmm-{uuid.uuid4().hex}"  # a cluster would answer a reused key with its old result
        graph: Graph = {name: DataNode(name, work)}  # so the model travels once, not with each block
        to_keep = [i for i in segment if i not in self._kept and self.blocks.edges[i + 1] <= self._kept_rows]
        for i in segment:
            block = self._kept.get(i)
            if block is None:
                block, dependencies = self.blocks.task(i)
                graph |= dependencies
            if i in to_keep:
                keep = on_gpu if self.blocks.edges[i + 1] <= self._resident_rows else self._keep_in_memory
                graph[name, "block", i] = Task((name, "block", i), keep, block)
                block = TaskRef((name, "block", i))
            graph[name, 0, i] = Task((name, 0, i), _apply, TaskRef(name), block)
        root = _add_merge_tree(graph, [(name, 0, i) for i in segment], merge)
        result, kept = self.executor.run(graph, root, [(name, "block", i) for i in to_keep])
        self._kept.update(zip(to_keep, kept, strict=True))
        return result


def _add_merge_tree(graph: Graph, keys: list[tuple[str, int, int]], merge: Callable[..., Any]) -> Any:
    while len(keys) > 1:
        groups = [keys[start : start + _FAN_IN] for start in range(0, len(keys), _FAN_IN)]
        keys = [(name, depth + 1, i) for (name, depth, i), *_ in groups]
        for key, group in zip(keys, groups, strict=True):
            graph[key] = Task(key, merge, *map(TaskRef, group))
    return keys[0]


def _apply(work: Callable[[Block], Result], block: Block) -> Result:
    return work(block)


def _same(block: Block) -> Block:
    return block

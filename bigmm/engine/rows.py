"""Sweeps whose results are wanted block by block, in input order."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import xxhash

from bigmm.engine.gpus import GpuNeeds
from bigmm.engine.memory import Needs
from bigmm.engine.passes import BLOCK_BYTES
from bigmm.engine.session import Session
from bigmm.engine.sweeps import SEGMENT_BLOCKS
from bigmm.sources.dataset import Block, Blocks, Dataset

Result = TypeVar("Result")

_WAITING = 7  # results for each running task: those of up to three segments in flight, and of the one being consumed


class RowStream(Generic[Result]):
    """The work on each block, in order. Its result takes `result_bytes` for each row."""

    def __init__(
        self,
        session: Session,
        blocks: Blocks,
        work: Callable[[Block], Result],
        result_bytes: int,
        needs: Needs,
        on_gpu: GpuNeeds | None = None,
    ) -> None:
        self._sweeper = session.sweeper(blocks, replace(needs, per_row=needs.per_row + _WAITING * result_bytes), on_gpu)
        self._work, self._edges = partial(_listed, work), blocks.edges

    @property
    def layout(self) -> str:
        """Two streams with the same one have the same blocks."""
        return xxhash.xxh3_128_hexdigest(np.array(self._edges).data)

    def __iter__(self) -> Iterator[Result]:
        return self.from_row(0)

    def from_row(self, row: int) -> Iterator[Result]:
        """`row` is where a block begins, or the end."""
        if row < self._edges[-1]:
            first, length = self._edges.index(row), min(2 * self._sweeper.executor.slots, SEGMENT_BLOCKS)
            for _, results in self._sweeper.segments(self._work, summed, first, length):
                yield from results


def row_stream(session: Session, dataset: Dataset) -> RowStream[np.ndarray]:
    """The rows themselves."""
    blocks = Blocks(dataset, rows_in_block(dataset.row_bytes))
    return RowStream(session, blocks, Block.checked_rows, dataset.row_bytes, Needs())


def rows_in_block(row_bytes: int) -> int:
    return max(BLOCK_BYTES // row_bytes, 1)


def summed(first: Any, *others: Any) -> Any:
    """A merge for numbers, arrays or lists."""
    return sum(others, first)


def _listed(work: Callable[[Block], Result], block: Block) -> list[Result]:
    return [work(block)]

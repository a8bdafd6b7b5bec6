"""Results with a value for each row, as whole arrays: NumPy's, which threads fill in place, or Dask's lazy ones."""

import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from bigmm.engine.gpus import open_gpu
from bigmm.engine.memory import Needs
from bigmm.engine.resources import Resources
from bigmm.engine.rows import rows_in_block
from bigmm.engine.scoring import Scorer
from bigmm.engine.session import open_session
from bigmm.engine.sweeps import Sweeper
from bigmm.model.blas import one_blas_thread
from bigmm.model.conditionals import imputed
from bigmm.model.drawing import piece_rows
from bigmm.model.evaluation import Evaluator
from bigmm.model.mixture import Mixture
from bigmm.sources.arrays import ArraySource
from bigmm.sources.dataset import Block, Blocks, Dataset
from bigmm.sources.drawn import DrawnSource

_TOO_LITTLE_FOR_THREADS = 2**13  # multiply-adds, which BLAS does on one thread unasked, in less time than asking takes


def gathered(dataset: Dataset, mixture: Mixture, field: str, resources: Resources) -> np.ndarray:
    """One field of RowScores, or the "imputed" rows, as a NumPy array."""
    with open_session(replace(resources, local=True)) as session:
        work = _Field.of(dataset, mixture, field, resources.device)
        blocks = work.scorer.blocks(dataset)
        whole: np.ndarray = np.empty((dataset.n_rows, *work.shape), work.dtype)
        sweeper = session.sweeper(blocks, *work.scorer.needs(blocks))
        _for_each_block(sweeper, lambda block: np.copyto(whole[block.span], work.compute(block)))
    return whole


def lazy(dataset: Dataset, mixture: Mixture, field: str, device: str) -> Any:
    """The same as `gathered`, as a Dask array."""
    import dask.array  # slow to import

    with one_blas_thread():
        work = _Field.of(dataset, mixture, field, device)
    blocks, name = work.scorer.blocks(dataset), f"bigmm-{field}-{uuid.uuid4().hex}"
    graph: dict[Any, Any] = {f"{name}-model": DataNode(f"{name}-model", work)}
    for i in range(len(blocks)):
        key, (block, dependencies) = (name, i, *(0 for _ in work.shape)), blocks.task(i)
        graph |= dependencies | {key: Task(key, _outside_a_session, TaskRef(f"{name}-model"), block)}
    chunks = tuple(stop - start for start, stop in pairwise(blocks.edges))
    return dask.array.Array(graph, name, (chunks, *((width,) for width in work.shape)), dtype=work.dtype)


def drawn(source: DrawnSource, threads: int | None) -> tuple[np.ndarray, np.ndarray]:
    """All of its rows, and the component of each."""
    rows, labels = np.empty((source.n_rows, source.n_features)), np.empty(source.n_rows, np.int64)
    row_bytes = rows.strides[0]
    if rows.size * source.n_features <= _TOO_LITTLE_FOR_THREADS:
        source.draw_into(rows, labels, 0)
    elif len(rows) <= (length := max(rows_in_block(row_bytes), piece_rows(source.mixture))):
        with one_blas_thread():
            source.draw_into(rows, labels, 0)
    else:
        with open_session(Resources(threads, local=True)) as session:
            blocks = Blocks(Dataset((ArraySource(rows),)), length)  # each is a view of its part of the result
            sweeper = session.sweeper(blocks, Needs(per_row=row_bytes))
            _for_each_block(sweeper, lambda block: source.draw_into(block.rows, labels[block.span], block.place.row))
    return rows, labels


def _for_each_block(sweeper: Sweeper, action: Callable[[Block], None]) -> None:
    deque(sweeper.segments(action, lambda *_: None), maxlen=0)


@dataclass(frozen=True, eq=False)
class _Field:
    scorer: Scorer  # which plans the blocks and the memory
    compute: Callable[[Block], np.ndarray]
    shape: tuple[int, ...]  # for one row
    dtype: type = np.float64

    @classmethod
    def of(cls, dataset: Dataset, mixture: Mixture, name: str, device: str) -> "_Field":
        scorer = Scorer.of(dataset, mixture, name in ("probabilities", "imputed"), device)
        if name == "imputed":  # each component's guess, weighted by its probability
            return cls(scorer, partial(_imputed, mixture, scorer.evaluator), (mixture.n_features,))
        shape = (mixture.n_components,) if name == "probabilities" else ()
        return cls(scorer, partial(_scored, scorer, name), shape, np.int64 if name == "labels" else np.float64)


def _scored(scorer: Scorer, name: str, block: Block) -> np.ndarray:
    return getattr(scorer(block), name)


def _imputed(mixture: Mixture, evaluator: Evaluator, block: Block) -> np.ndarray:
    return imputed(mixture, evaluator, block.checked_rows())


def _outside_a_session(work: _Field, block: Block) -> np.ndarray:
    if work.scorer.evaluator.device == "cuda":
        open_gpu()  # nothing has checked the process that computes a lazy result
    with one_blas_thread():
        return work.compute(block)

"""The first pass of a fit: it checks every value, counts the gaps, takes the input's digest and draws the sample."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xxhash

from bigmm.engine.extremes import MOST_COLUMNS, Extremes
from bigmm.engine.memory import Needs
from bigmm.engine.samples import Sample, allocate, pick_rows
from bigmm.engine.session import Session
from bigmm.engine.sweeps import SEGMENT_BLOCKS
from bigmm.errors import InputError
from bigmm.model.gaps import Gaps
from bigmm.sources.dataset import Block, Blocks, Dataset
from bigmm.sources.source import LARGEST_VALUE

_BLOCK_BYTES = 2**22  # digests in stored runs depend on this


@dataclass(frozen=True, eq=False)
class Survey:
    digest: str
    total_weight: float
    gaps: Gaps | None
    sample: Sample


@dataclass(frozen=True, eq=False)
class _Tally:
    """Of rows with a positive weight."""

    n_rows: int
    total_weight: float
    gaps: Gaps | None
    extremes: Extremes

    def __add__(self, other: "_Tally") -> "_Tally":
        gaps = self.gaps + other.gaps if self.gaps and other.gaps else self.gaps or other.gaps
        weight = self.total_weight + other.total_weight
        return _Tally(self.n_rows + other.n_rows, weight, gaps, self.extremes.widened(other.extremes))


@dataclass(frozen=True, eq=False)
class _Findings:
    digest: bytes
    sample: Sample
    tally: _Tally | None


def survey(
    session: Session, dataset: Dataset, stride: int, seed: int, on_disk: bool, on_progress: Callable[[int], None]
) -> Survey:
    """Read all rows once, and keep one in `stride` of those with a positive weight."""
    room = _Room(dataset, -(-dataset.n_rows // stride) + 2 * MOST_COLUMNS, on_disk)
    blocks = Blocks(dataset, max(_BLOCK_BYTES // dataset.row_bytes, 1))
    sweeper = session.sweeper(blocks, Needs(room.resident_bytes, per_row=(8 * dataset.row_bytes + 64) // stride))
    length = min(2 * sweeper.executor.slots * max(stride // 8, 1), max(SEGMENT_BLOCKS, sweeper.executor.slots))
    digest, tally = xxhash.xxh3_128(), None
    for stop, segment in sweeper.segments(_Surveyor(stride, seed), _joined, length=length):
        for found in segment:
            digest.update(found.digest)
            room.add(found.sample.rows, found.sample.weights)
            tally = tally + found.tally if tally and found.tally else tally or found.tally
        on_progress(blocks.edges[stop])
    if tally is None:
        raise InputError("The weights are all zero; at least one must be positive.")
    _refuse_empty_columns(dataset, tally)
    far = tally.extremes.far_beyond(room.filled().rows)
    room.add(tally.extremes.rows[far], tally.extremes.weights[far])
    return Survey(digest.hexdigest(), tally.total_weight, tally.gaps, room.filled(n_rare=len(far)))


class _Room:
    """Space for a sample that arrives in pieces."""

    def __init__(self, dataset: Dataset, n_rows: int, on_disk: bool) -> None:
        self._rows = allocate((n_rows, dataset.n_features), dataset.dtype, on_disk)
        self._weights, self._count = allocate((n_rows,), np.dtype(float), on_disk), 0
        self.resident_bytes = 0 if on_disk else self._rows.nbytes + self._weights.nbytes

    def add(self, rows: np.ndarray, weights: np.ndarray) -> None:
        place = slice(self._count, self._count + len(rows))
        self._rows[place], self._weights[place], self._count = rows, weights, place.stop

    def filled(self, n_rare: int = 0) -> Sample:
        return Sample(self._rows[: self._count], self._weights[: self._count], n_rare)


def _refuse_empty_columns(dataset: Dataset, tally: _Tally) -> None:
    if tally.gaps and tally.n_rows in tally.gaps.by_column:
        j = tally.gaps.by_column.index(tally.n_rows)
        column = repr(dataset.columns[j]) if dataset.columns else f"{j} (counting from 0)"
        raise InputError(f"Column {column} has no values, only gaps. Leave it out with --exclude.")


@dataclass(frozen=True)
class _Surveyor:
    stride: int
    seed: int

    def __call__(self, block: Block) -> list[_Findings]:
        rows, first = np.ascontiguousarray(block.rows, block.rows.dtype.newbyteorder("=")), block.place.row
        if (
            rows.dtype.kind == "f"
            and max(-float(np.fmin.reduce(rows, None)), float(np.fmax.reduce(rows, None))) > LARGEST_VALUE
        ):
            raise block.fault()
        digest = xxhash.xxh3_128(rows.view(np.uint8).data)
        picked = pick_rows(first, first + len(rows), self.stride, self.seed) - first
        if block.weights is None:
            sample = Sample(rows.take(picked, axis=0), np.full(len(picked), float(self.stride)))
            return [_Findings(digest.digest(), sample, _tally(rows, None, first))]
        weights, counted = np.ascontiguousarray(block.weights), block.weights > 0
        digest.update(weights.data)
        picked = picked[counted[picked]]
        sample = Sample(rows.take(picked, axis=0), weights[picked] * self.stride)
        tally = _tally(rows.compress(counted, axis=0), weights[counted], first) if counted.any() else None
        return [_Findings(digest.digest(), sample, tally)]


def _tally(rows: np.ndarray, weights: np.ndarray | None, first_row: int) -> _Tally:
    total_weight = float(len(rows) if weights is None else weights.sum())
    return _Tally(len(rows), total_weight, Gaps.of(rows), Extremes.of(rows, weights, first_row))


def _joined(*parts: list[_Findings]) -> list[_Findings]:
    return [found for part in parts for found in part]

"""The first pass of a fit: it checks every value, takes the digest of the input and draws the sample."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xxhash

from bigmm.engine.memory import Needs
from bigmm.engine.samples import Sample, allocate, pick_rows
from bigmm.engine.session import Session
from bigmm.engine.sweeps import SEGMENT_BLOCKS
from bigmm.errors import InputError
from bigmm.sources.dataset import Block, Blocks, Dataset

_BLOCK_BYTES = 2**22  # digests in stored runs depend on this
_LARGEST_VALUE = 1e120  # its square, summed over any number of rows, is finite
_MOST_EXTREMES = 64  # the columns that may add their extreme rows to the sample


@dataclass(frozen=True, eq=False)
class Survey:
    digest: str
    total_weight: float
    sample: Sample


@dataclass(frozen=True, eq=False)
class _Extremes:
    """For each column, the row with its lowest value; then for each, the row with its highest."""

    numbers: np.ndarray
    rows: np.ndarray
    weights: np.ndarray

    @property
    def reach(self) -> np.ndarray:
        """How far out each row is, in its own column and direction."""
        half = np.arange(len(self.rows) // 2)
        return np.concatenate([-self.rows[half, half].astype(float), self.rows[len(half) + half, half]])

    def widened(self, other: "_Extremes") -> "_Extremes":
        further = other.reach > self.reach
        return _Extremes(
            np.where(further, other.numbers, self.numbers),
            np.where(further[:, None], other.rows, self.rows),
            np.where(further, other.weights, self.weights),
        )


@dataclass(frozen=True, eq=False)
class _Findings:
    digest: bytes
    total_weight: float
    sample: Sample
    extremes: _Extremes | None  # None if every weight in the block is zero


def survey(
    session: Session, dataset: Dataset, stride: int, seed: int, on_disk: bool, on_progress: Callable[[int], None]
) -> Survey:
    """Read all rows once, and keep one in `stride` of those with a positive weight."""
    room = -(-dataset.n_rows // stride) + 2 * _MOST_EXTREMES
    rows = allocate((room, dataset.n_features), dataset.dtype, on_disk)
    weights = allocate((room,), np.dtype(float), on_disk)
    blocks = Blocks(dataset, max(_BLOCK_BYTES // dataset.row_bytes, 1))
    needs = Needs(0 if on_disk else rows.nbytes + weights.nbytes, per_row=(8 * dataset.row_bytes + 64) // stride)
    sweeper = session.sweeper(blocks, needs)
    digest, total_weight, count, extremes = xxhash.xxh3_128(), 0.0, 0, None
    length = min(2 * sweeper.executor.slots * max(stride // 8, 1), max(SEGMENT_BLOCKS, sweeper.executor.slots))
    for stop, segment in sweeper.segments(_Surveyor(stride, seed), _joined, length=length):
        for found in segment:
            digest.update(found.digest)
            total_weight += found.total_weight
            rows[count:][: len(found.sample)], weights[count:][: len(found.sample)] = (
                found.sample.rows,
                found.sample.weights,
            )
            count += len(found.sample)
            if found.extremes:
                extremes = extremes.widened(found.extremes) if extremes else found.extremes
        on_progress(blocks.edges[stop])
    if extremes is None:
        raise InputError("The weights are all zero; at least one must be positive.")
    far = _far_beyond(rows[:count], extremes)
    end = count + len(far)
    rows[count:end], weights[count:end] = extremes.rows[far], extremes.weights[far]
    return Survey(digest.hexdigest(), total_weight, Sample(rows[:end], weights[:end], len(far)))


def extreme_rows(rows: np.ndarray) -> np.ndarray:
    return _find_extremes(rows, np.ones(1), 0).rows


def _far_beyond(rows: np.ndarray, extremes: _Extremes) -> np.ndarray:
    """The extremes that lie well outside the sample's range. A model must make room for them in the end."""
    far = np.arange(len(extremes.rows))
    if len(rows):
        reach = _find_extremes(rows, np.ones(1), 0).reach
        width = np.tile(reach.reshape(2, -1).sum(0), 2)
        far = far[extremes.reach > reach + width / 4]
    return far[np.unique(extremes.numbers[far], return_index=True)[1]]


@dataclass(frozen=True)
class _Surveyor:
    stride: int
    seed: int

    def __call__(self, block: Block) -> list[_Findings]:
        rows, first = np.ascontiguousarray(block.rows, block.rows.dtype.newbyteorder("=")), block.place.row
        if rows.dtype.kind == "f" and not -_LARGEST_VALUE < float(rows.min()) <= float(rows.max()) < _LARGEST_VALUE:
            raise block.fault()
        digest = xxhash.xxh3_128(rows.view(np.uint8).data)
        picked = pick_rows(first, first + len(rows), self.stride, self.seed) - first
        if block.weights is None:
            sample = Sample(rows.take(picked, axis=0), np.full(len(picked), float(self.stride)))
            return [_Findings(digest.digest(), len(rows), sample, _find_extremes(rows, np.ones(1), first))]
        weights, counted = np.ascontiguousarray(block.weights), block.weights > 0
        digest.update(weights.data)
        picked = picked[counted[picked]]
        sample = Sample(rows.take(picked, axis=0), weights[picked] * self.stride)
        extremes = _find_extremes(rows[counted], weights[counted], first) if counted.any() else None
        return [_Findings(digest.digest(), float(weights.sum()), sample, extremes)]


def _find_extremes(rows: np.ndarray, weights: np.ndarray, first_row: int) -> _Extremes:
    """`weights` has one value for each row, or one for all."""
    n_rows, d = rows.shape
    # NumPy reduces long lines many times faster than short ones, so lay 64 rows side by side.
    fold = 64 if n_rows >= 4096 else 1
    body = rows[: n_rows // fold * fold].reshape(-1, fold * d)
    tail = np.arange(len(body) * fold, n_rows)
    found = []
    for extreme, locate in (np.min, np.argmin), (np.max, np.argmax):
        phases = locate(extreme(body, axis=0).reshape(fold, d), axis=0)
        for j, phase in enumerate(phases[:_MOST_EXTREMES]):
            finalists = np.append(locate(body[:, phase * d + j]) * fold + phase, tail)
            found.append(finalists[locate(rows[finalists, j])])
    indices = np.array(found)
    return _Extremes(first_row + indices, rows[indices], np.broadcast_to(weights, n_rows)[indices])


def _joined(*parts: list[_Findings]) -> list[_Findings]:
    return [found for part in parts for found in part]

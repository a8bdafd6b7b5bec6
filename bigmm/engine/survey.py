"""The first pass of a fit: it checks every value, counts the gaps, takes the input's digest and draws the sample."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import xxhash

from bigmm.engine.extremes import MOST_COLUMNS, Extremes
from bigmm.engine.memory import Needs
from bigmm.engine.rows import summed
from bigmm.engine.samples import Sample, SampleRoom, pick_rows
from bigmm.engine.session import Session
from bigmm.engine.sweeps import SEGMENT_BLOCKS
from bigmm.errors import InputError, StorageError
from bigmm.model.gaps import Gaps
from bigmm.sources.dataset import Block, Blocks, Dataset
from bigmm.sources.source import no_weight
from bigmm.storage.encoding import checksum_of
from bigmm.storage.journals import Journal
from bigmm.storage.pace import Pace
from bigmm.storage.work import WorkFolder

_BLOCK_BYTES = 2**22  # digests in stored runs depend on this
_DIGEST_BYTES = 16


@dataclass(frozen=True, eq=False)
class Survey:
    digest: str
    total_weight: float
    gaps: Gaps | None
    sample: Sample
    was_read: bool  # False if all of it came from the work folder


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


@dataclass(frozen=True, eq=False)
class _Progress:
    n_blocks: int = 0
    n_sampled: int = 0
    tally: _Tally | None = None


def survey(
    session: Session,
    dataset: Dataset,
    stride: int,
    seed: int,
    on_disk: bool,
    on_progress: Callable[[int], None],
    work: WorkFolder | None = None,
    identity: str | None = None,
    allows_empty_columns: bool = False,
) -> Survey:
    """Read all rows once, and keep one in `stride` of those with a positive weight.

    With a `work` folder and the input's `identity`, it goes on from where an earlier launch left it.
    """
    room = SampleRoom(-(-dataset.n_rows // stride) + 2 * MOST_COLUMNS, dataset.n_features, dataset.dtype, on_disk)
    blocks = Blocks(dataset, max(_BLOCK_BYTES // dataset.row_bytes, 1))
    layout = stride, seed, dataset.columns, dataset.dtype, dataset.n_rows, dataset.n_features, len(blocks)
    gathered = _Gathered(room, work if identity else None, repr((identity, layout, checksum_of(dataset.projection))))
    if was_read := (first := gathered.done.n_blocks) < len(blocks):
        on_progress(blocks.edges[first])
        sweeper = session.sweeper(blocks, Needs(room.resident_bytes, per_row=(8 * dataset.row_bytes + 64) // stride))
        length = min(2 * sweeper.executor.slots * max(stride // 8, 1), max(SEGMENT_BLOCKS, sweeper.executor.slots))
        for stop, segment in sweeper.segments(_Surveyor(stride, seed), summed, first, length):
            gathered.add(segment, is_last=stop == len(blocks))
            on_progress(blocks.edges[stop])
    if (tally := gathered.done.tally) is None:
        raise no_weight()
    if not allows_empty_columns:
        _refuse_empty_columns(dataset, tally)
    far = tally.extremes.far_beyond(sample.extremes() if len(sample := room.filled()) else None)
    room.add(tally.extremes.rows[far], tally.extremes.weights[far])
    digest = xxhash.xxh3_128_hexdigest(gathered.digests)
    return Survey(digest, tally.total_weight, tally.gaps, room.filled(n_rare=len(far)), was_read)


class _Gathered:
    """The findings so far. Once they have taken long enough to be worth it, the work folder gets a copy."""

    def __init__(self, room: SampleRoom, work: WorkFolder | None, identity: str) -> None:
        self.done, self.digests = _Progress(), bytearray()
        self._room, self._work, self._identity = room, work, identity
        self._journal: Journal | None = None
        self._saved = self.done
        if work and work.exists():
            with self._if_possible():
                self._open(work)
        self._pace = Pace()

    def add(self, segment: list[_Findings], is_last: bool) -> None:
        tally = self.done.tally
        for found in segment:
            self.digests += found.digest
            self._room.add(found.sample.rows, found.sample.weights)
            tally = tally + found.tally if tally and found.tally else tally or found.tally
        self.done = _Progress(self.done.n_blocks + len(segment), len(self._room.filled()), tally)
        if self._work and (self._pace.is_due or (is_last and self._saved.n_blocks)):
            with self._if_possible(), self._pace.saving():
                self._save(self._journal or self._open(self._work))

    @contextlib.contextmanager
    def _if_possible(self) -> Iterator[None]:
        """The fit itself does not need the copy."""
        try:
            yield
        except StorageError as error:
            logging.getLogger("bigmm").warning("The first pass cannot be saved, so a resume would repeat it. %s", error)
            self._work = None

    def _open(self, work: WorkFolder) -> Journal:
        journal = self._journal = work.journal("survey", self._identity)
        if saved := journal.restore(_Progress):
            self.done = self._saved = saved
            self.digests += (journal.folder / "digests").read_bytes()
            self._room.load(journal.folder / "rows", journal.folder / "weights", saved.n_sampled)
        return journal

    def _save(self, journal: Journal) -> None:
        sample, first = self._room.filled(), self._saved.n_sampled
        journal.append("digests", self.digests[_DIGEST_BYTES * self._saved.n_blocks :])
        journal.append("rows", b"")  # there is a file even if the sample has no rows yet
        for start, rows in sample.pieces():
            journal.append("rows", rows[max(first - start, 0) :])
        journal.append("weights", sample.weights[first:])
        journal.commit(self.done)
        self._saved = self.done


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
        rows, first = np.ascontiguousarray(block.checked_rows(), block.rows.dtype.newbyteorder("=")), block.place.row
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

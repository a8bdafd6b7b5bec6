"""Input that tasks cannot read for themselves is decoded once, into a scratch folder."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bigmm.engine.connecting import find_cluster, may_span_machines
from bigmm.engine.memory import format_size
from bigmm.engine.resources import Resources
from bigmm.engine.vetting import Check
from bigmm.sources.dataset import Dataset
from bigmm.sources.opening import Input
from bigmm.sources.table import Bookmark
from bigmm.sources.threads import one_ahead
from bigmm.storage.journals import Journal
from bigmm.storage.scratch import Scratch
from bigmm.storage.staged import StagedColumns, StagedSource
from bigmm.storage.work import WorkFolder

Listener = Callable[[str, int, int], None]  # the stage's name, and its rows done and in all: 0 if that is unknown

_WORTH_A_NOTE = 2**24  # bytes


@dataclass(frozen=True, eq=False)
class Opened:
    dataset: Dataset
    n_rows_cut: int | None  # by --where; None if only a further computation could tell
    given: Input
    scratch: Scratch | None = None  # a temporary folder, which goes with this
    staged_in: Path | None = None

    def kept_columns(self, as_text: bool, first_row: int = 0) -> Callable[[int], dict[str, Any]]:
        """A function that gives so many further rows of the columns to keep. `as_text` leaves text as it is."""
        if not self.given.keep:
            return lambda _: {}
        from bigmm.sources.keeping import KeptColumns  # needs pyarrow

        tables = StagedColumns(self.staged_in) if self.staged_in else _KeptInPlace(self.given)
        return KeptColumns(tables, as_text or all(table.typed for table in self.given.tables), first_row).take

    def __enter__(self) -> "Opened":
        return self

    def __exit__(self, *_: object) -> None:
        """Staged rows go now. Without this, they go with the last reference to the dataset."""
        if self.scratch:
            self.scratch.close()


def scratch_parent(resources: Resources) -> str | None:
    """None stands for the temporary folder, which is not that of a cluster's workers."""
    return resources.scratch or ("." if may_span_machines(resources) else None)


def open_input(
    given: Input,
    resources: Resources,
    on_progress: Listener = lambda *_: None,
    work: WorkFolder | None = None,
    stamp: str | None = None,
) -> Opened:
    """With a `work` folder and the input's `stamp`, staging goes on from where an earlier launch left it."""
    if (dataset := given.in_place()) is not None:
        return Opened(dataset, given.n_rows - dataset.n_rows if given.n_rows else None, given)
    with contextlib.ExitStack() as on_failure, _arrow_threads(resources.local_threads):
        if work and (identity := given.identity(stamp)):
            layout = given.preparers[0].features, given.dtype
            scratch, journal = None, work.journal("staged", repr((identity, layout)))
        else:
            scratch = Scratch(scratch_parent(resources))
            on_failure.callback(scratch.close)
            journal = Journal(scratch.path / "staged", None)
        stager = _Stager(given, journal, on_progress)
        if not resources.workers:
            _vet_cluster(resources, journal.folder)
        rows, n_read = stager.run()
        rows.scratch = scratch
        opened = Opened(given.dataset([rows]), n_read - rows.n_rows, given, scratch, journal.folder)
        on_failure.pop_all()
        return opened


def _vet_cluster(resources: Resources, folder: Path) -> None:
    """Staging may take hours, which would be lost on a cluster that is not there or cannot see the folder."""
    with find_cluster(resources) as cluster:
        if cluster:
            cluster.vet_workers(Check(staging_in=str(folder)))


@dataclass(frozen=True)
class _Progress:
    n_tables: int = 0  # that are done
    bookmark: Bookmark | None = None  # of the next piece
    n_read: int = 0
    n_staged: int = 0


class _Stager:
    def __init__(self, given: Input, journal: Journal, on_progress: Listener) -> None:
        self._given, self._journal, self._on_progress = given, journal, on_progress
        self._done = journal.restore(_Progress) or _Progress()
        shape = self._done.n_staged, len(given.preparers[0].features)
        weighted = any(preparer.weighted for preparer in given.preparers)
        self._rows = StagedSource(journal.folder, given.name, shape, given.dtype, weighted)
        self._n_read, self._n_rows = self._done.n_read, given.n_rows or 0

    def run(self) -> tuple[StagedSource, int]:
        """The staged rows, and how many were read to give them."""
        log, folder, n_tables = logging.getLogger("bigmm"), self._journal.folder.parent, len(self._given.preparers)
        if self._done.n_read:
            log.info("Found %s rows staged already in %s.", f"{self._done.n_read:,}", folder)
        if self._done.n_tables < n_tables:
            for number in range(self._done.n_tables, n_tables):
                self._stage_table(number)
            self._journal.offer(self._done, is_complete=True)
            if self._rows.n_bytes >= _WORTH_A_NOTE:
                log.info("Staged %s in %s, until the job ends.", format_size(self._rows.n_bytes), folder)
        return self._rows, self._n_read

    def _stage_table(self, number: int) -> None:
        preparer, stage = self._given.preparers[number], f"staging in {self._journal.folder.parent}"
        for piece in one_ahead(preparer.pieces_to_stage(self._done.bookmark)):
            self._done = _Progress(number, piece.bookmark, self._n_read, self._rows.n_rows)
            self._journal.offer(self._done)
            self._rows.append(self._journal, preparer.prepare(piece, checked=True))
            if self._given.keep:
                StagedColumns(self._journal.folder).append(self._journal, preparer.kept(piece))
            self._n_read += piece.n_rows
            self._on_progress(stage, self._n_read, self._n_rows)
        self._done = _Progress(number + 1, None, self._n_read, self._rows.n_rows)


@dataclass(frozen=True)
class _KeptInPlace:
    given: Input

    def __iter__(self) -> Iterator[Any]:
        for preparer in self.given.preparers:
            yield from map(preparer.kept, preparer.table.stream([], preparer.kept_fields))


@contextlib.contextmanager
def _arrow_threads(count: int) -> Iterator[None]:
    import pyarrow

    before = pyarrow.cpu_count()
    pyarrow.set_cpu_count(count)
    try:
        yield
    finally:
        pyarrow.set_cpu_count(before)

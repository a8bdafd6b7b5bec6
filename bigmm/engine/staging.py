"""Input that tasks cannot read for themselves is decoded once, into a scratch folder."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from bigmm.engine.memory import format_size
from bigmm.engine.resources import Resources
from bigmm.sources.ahead import one_ahead
from bigmm.sources.dataset import Dataset
from bigmm.sources.opening import Input
from bigmm.storage.scratch import Scratch
from bigmm.storage.staged import StagedColumns, StagedSource

Listener = Callable[[str, int, int], None]  # the stage's name, and its rows done and in all: 0 if that is unknown

_WORTH_A_NOTE = 2**24  # bytes


@dataclass(frozen=True, eq=False)
class Opened:
    dataset: Dataset
    n_rows_cut: int | None  # by --where; None if only a further computation could tell
    given: Input
    scratch: Scratch | None = None

    def kept_columns(self, as_text: bool) -> Callable[[int], dict[str, Any]]:
        """A function that gives so many further rows of the columns to keep. `as_text` leaves text as it is."""
        if not self.given.keep:
            return lambda _: {}
        from bigmm.sources.keeping import KeptColumns  # needs pyarrow

        tables = StagedColumns(self.scratch) if self.scratch else _KeptInPlace(self.given)
        return KeptColumns(tables, as_text or all(table.typed for table in self.given.tables)).take

    def __enter__(self) -> "Opened":
        return self

    def __exit__(self, *_: object) -> None:
        """Staged rows go now. Without this, they go with the last reference to the dataset."""
        if self.scratch:
            self.scratch.close()


def open_input(given: Input, resources: Resources, on_progress: Listener = lambda *_: None) -> Opened:
    if (dataset := given.in_place()) is not None:
        return Opened(dataset, _n_rows(given) - dataset.n_rows if _n_rows(given) else None, given)
    is_remote = resources.scheduler or resources.scheduler_file  # where the temporary folder is not the workers'
    scratch = Scratch(resources.scratch or ("." if is_remote else None))
    with contextlib.ExitStack() as on_failure, _arrow_threads(resources.local_threads):
        on_failure.callback(scratch.close)
        opened = _stage(given, scratch, on_progress)
        on_failure.pop_all()
        return opened


def _stage(given: Input, scratch: Scratch, on_progress: Listener) -> Opened:
    weighted, n_features = any(p.weighted for p in given.preparers), len(given.preparers[0].features)
    rows, kept = StagedSource(scratch, given.name, n_features, given.dtype, weighted), StagedColumns(scratch)
    n_read, n_rows, stage = 0, _n_rows(given), f"staging in {scratch.path}"
    for preparer in given.preparers:
        for piece in one_ahead(preparer.pieces(with_kept=True)):
            rows.append(preparer.prepare(piece, checked=True))
            if given.keep:
                kept.append(preparer.kept(piece))
            n_read += piece.n_rows
            on_progress(stage, n_read, n_rows)
    if rows.n_bytes >= _WORTH_A_NOTE:
        logging.getLogger("bigmm").info("Staged %s in %s, until the job ends.", format_size(rows.n_bytes), scratch.path)
    return Opened(given.dataset([rows]), n_read - rows.n_rows, given, scratch)


def _n_rows(given: Input) -> int:
    """0 if it is unknown."""
    counts = [table.n_rows for table in given.tables]
    return 0 if None in counts else sum(filter(None, counts))


@dataclass(frozen=True)
class _KeptInPlace:
    given: Input

    def __iter__(self) -> Iterator[Any]:
        for preparer in self.given.preparers:
            yield from map(preparer.kept, preparer.table.pieces([], preparer.kept_fields))


@contextlib.contextmanager
def _arrow_threads(count: int) -> Iterator[None]:
    import pyarrow

    before = pyarrow.cpu_count()
    pyarrow.set_cpu_count(count)
    try:
        yield
    finally:
        pyarrow.set_cpu_count(before)

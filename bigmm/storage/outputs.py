"""Row outputs that appear whole or not at all, and replace nothing of the user's."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from bigmm.errors import BigmmError, SettingsError, StorageError
from bigmm.sources.credentials import public
from bigmm.sources.files import absolute
from bigmm.sources.outages import needs_other_input, outage_behind
from bigmm.storage import locks
from bigmm.storage.drafts import Draft
from bigmm.storage.formats import About, Batch, Writer
from bigmm.storage.pace import Pace
from bigmm.storage.places import Place, explained

_WRITERS = {".zarr": "ZarrWriter", ".npy": "NpyWriter", ".parquet": "ParquetWriter", ".csv": "CsvWriter"}


BatchesFrom = Callable[[int], Iterator[Batch]]  # given 0, a row at which a batch began before, or the end


class Origin(NamedTuple):
    """What rows are made from."""

    identity: str | None = None  # all that decides the batches; without it, they are written from the start each time
    check: Callable[[], None] = lambda: None  # raises if the identity no longer holds

    def with_details(self, *details: object) -> "Origin":
        return self._replace(identity=self.identity and repr((self.identity, details)))


def refuse_overlap(output: str, inputs: Iterable[str]) -> None:
    """An output may not be an input, hold one, or lie inside one."""
    target = f"{absolute(output)}/"
    for name in inputs:
        source = f"{absolute(name)}/"
        if source.startswith(target) or target.startswith(source):
            raise StorageError(f"The output {public(output)} overlaps the input {public(name)}. Choose another output.")


def refuse_existing(name: str, kind: str, is_ours: bool, force: bool) -> None:
    """Only what bigmm wrote may be replaced, and only by force."""
    if not is_ours:
        raise StorageError(f"{name} exists, and is not {kind} that bigmm wrote. Choose another output.")
    if not force:
        raise StorageError(f"{name} exists. Pass --force to replace it, or choose another output.")


class Output:
    """Checked when it is made, so that a bad destination is refused before work begins."""

    def __init__(self, path: str, inputs: Iterable[str], force: bool) -> None:
        self.name, self.force = public(path), force
        self._ending = Path(self.name).suffix.lower()
        if self._ending not in _WRITERS:
            raise SettingsError(f"The format of {self.name} is unknown. End its name in one of {', '.join(_WRITERS)}.")
        self.is_text, self.is_matrix = self._ending == ".csv", self._ending == ".npy"
        refuse_overlap(path, inputs)
        self._draft = Draft(Place.at(path))
        self.draft_name = f"{public(absolute(path)).rpartition('/')[0]}/{self._draft.folder.name}"
        self._check_lock: locks.Check | None = None
        with self._explained():
            self._refuse_existing()

    @property
    def n_unlabelled(self) -> int:
        """How many of the rows written have label -1."""
        return self._draft.n_unlabelled

    def check_keeping(self, columns: Sequence[str]) -> None:
        if columns and self.is_matrix:
            raise SettingsError("A .npy file is a plain matrix, with no room for --keep. Write Parquet, CSV or Zarr.")

    @contextlib.contextmanager
    def claimed(self, is_other_work_saved: Callable[[], bool] = lambda: False) -> Iterator[None]:
        """Be the only writer. Writing does this too, but a job with much to do first should be refused at once."""
        with locks.exclusive(self._draft.folder, self.name) as self._check_lock:
            try:
                yield
            except BaseException as error:
                if needs_other_input(error) or not (self._is_saved or is_other_work_saved()):
                    self._remove_draft()
                raise
            else:
                self._remove_draft()
            finally:
                self._check_lock = None

    def write(self, batches: Iterator[Batch], n_rows: int, about: About | None = None) -> None:
        """Write beside the destination, and move into place at the end."""
        self.write_resumably(lambda _: batches, Origin(), n_rows, about or About())

    def write_resumably(self, batches_from: BatchesFrom, origin: Origin, n_rows: int, about: About) -> None:
        """The same, with saves on the way, from the last of which the same work goes on if this is cut short."""
        with contextlib.nullcontext() if self._check_lock else self.claimed():
            draft, pace = self._draft, Pace()
            with self._explained():
                draft.open(self._writer, n_rows, about, origin.identity)
            if draft.rows_done:
                message = "Carrying on with %s after %s rows."
                logging.getLogger("bigmm").info(message, self.name, f"{draft.rows_done:,}")
            for batch in batches_from(draft.rows_done):
                with self._writing():
                    draft.add(batch)
                if origin.identity and pace.is_due:
                    with pace.saving(), self._writing(origin):
                        draft.save()
            with self._writing(origin):
                draft.finish()
                self._refuse_existing()
                draft.publish()

    @property
    def _writer(self) -> type[Writer]:
        """Imported only now, as Arrow is slow to."""
        return getattr(import_module(f"bigmm.storage.{self._ending[1:]}_output"), _WRITERS[self._ending])

    @property
    def _is_saved(self) -> bool:
        with contextlib.suppress(BigmmError), self._explained():
            return self._draft.is_saved()
        return True

    @contextlib.contextmanager
    def _writing(self, to_check: Origin | None = None) -> Iterator[None]:
        assert self._check_lock
        if to_check:
            to_check.check()
        with self._explained():
            self._check_lock()
            yield

    def _remove_draft(self) -> None:
        with contextlib.suppress(BigmmError), self._writing():
            self._draft.clear()
            if self._draft.folder.is_local:
                self._draft.folder.remove()

    def _refuse_existing(self) -> None:
        if self._draft.target.exists() and not self._draft.is_half_published():
            refuse_existing(self.name, "rows", self._is_ours(), self.force)

    def _is_ours(self) -> bool:
        try:
            return self._writer.recognises(self._draft.target)
        except (OSError, ValueError, SyntaxError, KeyError, TypeError) as error:
            if outage_behind(error):
                raise
            return False

    def _explained(self) -> contextlib.AbstractContextManager[None]:
        return explained(f"Cannot write {self.name}")

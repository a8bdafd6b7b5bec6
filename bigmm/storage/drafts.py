"""The hidden folder beside an output where its rows gather, with a note of how many are safe."""

import contextlib
from dataclasses import dataclass

from bigmm.sources.files import ZARR_METADATA
from bigmm.storage.formats import About, Batch, Saved, Writer, length_of
from bigmm.storage.locks import LEASES
from bigmm.storage.notes import read_note, write_note
from bigmm.storage.places import Place
from bigmm.storage.tapes import Lost

_NOTE, _PUBLISHING = "note", "publishing"


@dataclass(frozen=True)
class _Note:
    rows_done: int
    n_unlabelled: int
    saved: Saved


def draft_folder(target: Place) -> Place:
    return target.parent / f".{target.name}.partial"


class Draft:
    """For the holder of the folder's lock."""

    def __init__(self, target: Place) -> None:
        self.target, self.folder = target, draft_folder(target)
        self.rows_done = self.n_unlabelled = 0

    def open(self, kind: type[Writer], n_rows: int, about: About, identity: str | None) -> None:
        """Go on from the last save of the very same work, or else start afresh."""
        self._identity = identity and repr((identity, n_rows, about))
        if self._identity and (note := read_note(self.folder / _NOTE, self._identity, _Note)):
            with contextlib.suppress(Lost):
                self._writer = kind(self.folder, n_rows, about, note.saved)
                self.rows_done, self.n_unlabelled = note.rows_done, note.n_unlabelled
                return
        self.clear()
        self._writer, self.rows_done, self.n_unlabelled = kind(self.folder, n_rows, about, {}), 0, 0

    def add(self, batch: Batch) -> None:
        self._writer.add(batch)
        self.rows_done += length_of(batch)
        self.n_unlabelled += int((batch["label"] < 0).sum()) if "label" in batch else 0

    def save(self) -> None:
        assert self._identity
        write_note(self.folder / _NOTE, self._identity, _Note(self.rows_done, self.n_unlabelled, self._writer.save()))

    def finish(self) -> None:
        self._writer.finish()

    def publish(self) -> None:
        if not self.target.is_local:
            (self.folder / _PUBLISHING).write(b"")
        self._writer.publish(self.target)
        (self.folder / _PUBLISHING).remove()

    def is_saved(self) -> bool:
        return (self.folder / _NOTE).exists()

    def is_half_published(self) -> bool:
        """Whether a job was stopped while it copied a Zarr store to the target, which therefore cannot be opened."""
        if self.target.is_local or not (self.folder / _PUBLISHING).exists():
            return False
        return not {self.target.name, *ZARR_METADATA} & self.target.sizes().keys()

    def clear(self) -> None:
        """The note goes first, so that it never vouches for less than it saw."""
        for name in sorted(self.folder.sizes().keys() - {LEASES, _PUBLISHING}, key=lambda name: name != _NOTE):
            (self.folder / name).remove()

"""Row outputs that appear whole or not at all, and replace nothing of the user's."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bigmm.errors import SettingsError, StorageError
from bigmm.sources.files import absolute, public
from bigmm.storage import durability
from bigmm.storage.formats import FORMATS, About, Batch


def refuse_overlap(output: str, inputs: Iterable[str]) -> None:
    """An output may not be an input, hold one, or lie inside one."""
    target = f"{absolute(output)}/"
    for name in inputs:
        source = f"{absolute(name)}/"
        if source.startswith(target) or target.startswith(source):
            raise StorageError(f"The output {output} overlaps the input {public(name)}. Choose another output.")


class Output:
    """Checked when it is made, so that a bad destination is refused before work begins."""

    def __init__(self, path: str, inputs: Iterable[str], force: bool) -> None:
        ending = Path(path).suffix.lower()
        if ending not in FORMATS:
            raise SettingsError(f"The format of {path} is unknown. End its name in one of {', '.join(FORMATS)}.")
        if "://" in absolute(path):
            raise StorageError(f"Rows can be written only to local paths, not to {path}.")
        self.name, self.path, self.format, self.force = path, Path(absolute(path)), FORMATS[ending], force
        self.is_text = ending == ".csv"
        refuse_overlap(path, inputs)
        self._refuse_existing()

    def check_keeping(self, columns: Sequence[str]) -> None:
        if columns and self.format is FORMATS[".npy"]:
            raise SettingsError("A .npy file is a plain matrix, with no room for --keep. Write Parquet, CSV or Zarr.")

    def write(self, batches: Iterator[Batch], n_rows: int, about: About | None = None) -> None:
        """Write beside the destination, and move into place at the end. A killed job's draft is reused."""
        drafts = self.path.with_name(f".{self.path.name}.partial")
        try:
            drafts.mkdir(parents=True, exist_ok=True)
            with durability.exclusive(drafts, self.name):
                try:
                    self._write_through(drafts, batches, n_rows, about or About())
                finally:
                    shutil.rmtree(drafts, ignore_errors=True)
        except OSError as error:
            raise StorageError(f"Cannot write {self.name} ({error.strerror or error}).") from error

    def _write_through(self, drafts: Path, batches: Iterator[Batch], n_rows: int, about: About) -> None:
        new, old = drafts / "new", drafts / "old"
        for leftover in new, old:
            shutil.rmtree(leftover, ignore_errors=True)
        self.format.write(new, batches, n_rows, about)
        durability.sync_tree(new)
        self._refuse_existing()
        if self.path.is_dir():
            self.path.rename(old)
        new.replace(self.path)
        durability.sync(self.path.parent)

    def _refuse_existing(self) -> None:
        if not os.path.lexists(self.path):
            return
        if not self._is_ours():
            raise StorageError(f"{self.name} exists, and is not rows that bigmm wrote. Choose another output.")
        if not self.force:
            raise StorageError(f"{self.name} exists. Pass --force to replace it, or choose another output.")

    def _is_ours(self) -> bool:
        try:
            return self.format.is_ours(self.path)
        except (OSError, ValueError, SyntaxError, KeyError, TypeError):
            return False

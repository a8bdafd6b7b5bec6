"""A file or folder to write to, on a local disk or behind an fsspec URL."""

import contextlib
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from bigmm.errors import BigmmError, StorageError
from bigmm.sources.access import details, locate
from bigmm.sources.credentials import public, redacted
from bigmm.sources.files import absolute
from bigmm.sources.outages import outage_behind, retried
from bigmm.storage import durability


@contextlib.contextmanager
def explained(failure: str, comfort: str = "") -> Iterator[None]:
    """Around the use of a disk or a server. The cause is dropped if a client's, as that may hold credentials."""
    try:
        yield
    except BigmmError:
        raise
    except Exception as error:
        if outage := outage_behind(error):
            raise StorageError(f"{failure} ({outage.reason}). {outage.remedy}{comfort}") from None
        if not isinstance(error, OSError):
            raise
        message = f"{failure} ({redacted(error.strerror or str(error))}). Fix that and run the command again.{comfort}"
        raise StorageError(message) from (None if error.__cause__ else error)


@dataclass(frozen=True)
class Place:
    """Calls to a server are tried again after a failure that may pass."""

    fs: Any
    path: str

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "Place":
        place = cls(*locate(absolute(path)))
        if not place.is_local and re.search(r"[*?[]", place.path):  # fsspec would remove all that it matches
            raise StorageError(f"{public(os.fspath(path))} has a wildcard in it. Name one run or output.")
        return place

    def __truediv__(self, name: str) -> "Place":
        return Place(self.fs, posixpath.join(self.path, name).rstrip("/"))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Place":
        return Place(self.fs, posixpath.dirname(self.path))

    def exists(self) -> bool:
        return os.path.lexists(self.path) if self.is_local else bool(retried(partial(details, self.fs, self.path)))

    def sizes(self) -> dict[str, int]:
        """Of what lies directly in this folder, by name. A file lists itself."""
        with _unless_absent():
            entries = self.call("ls", detail=True)
            entries = [entry for entry in entries if entry["name"] != f"{self.path}/"]  # a folder's marker in a bucket
            return {posixpath.basename(entry["name"].rstrip("/")): entry["size"] for entry in entries}
        return {}

    def files(self) -> list[str]:
        """At any depth, by path relative to this folder. Some servers also list empty folders, this one included."""
        inside = (path for path in self.call("find") if path.startswith(f"{self.path}/") and not path.endswith("/"))
        return [path.removeprefix(f"{self.path}/") for path in inside]

    def read(self) -> bytes:
        return bytes(self.call("cat_file"))

    def write(self, content: bytes) -> None:
        self.call("pipe_file", content)

    def replace(self, content: bytes) -> None:
        """Whole or not at all, and durably."""
        if self._holds_objects:
            return self.write(content)
        draft = self.parent / f".{self.name[:200]}.{uuid.uuid4().hex[:8]}.partial"
        try:
            draft.write(content)
            draft.move_to(self)
        except BaseException:
            with contextlib.suppress(OSError):
                draft.remove()
            raise

    def move_to(self, target: "Place") -> None:
        """Of a file."""
        if not self.is_local:
            self.call("mv", target.path)
            return
        durability.sync(self.path)
        Path(self.path).replace(target.path)
        durability.sync(target.parent.path)

    def supplant(self, target: "Place") -> None:
        """Move a local folder into place. What was there is left beside where this one was."""
        if target.exists():
            (old := self.parent / "old").remove()
            target.move_to(old)
        self.move_to(target)

    def make_folder(self) -> None:
        if not self._holds_objects:  # where there are no folders, and this would create a bucket
            self.call("makedirs", exist_ok=True)

    def remove(self) -> None:
        with _unless_absent():
            if not self.is_local:
                self.call("rm", recursive=True)
            elif Path(self.path).is_dir():
                shutil.rmtree(self.path)
            else:
                Path(self.path).unlink()

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """A method of the file system, on this path."""
        action = partial(getattr(self.fs, method), self.path, *arguments, **options)
        return action() if self.is_local else retried(action)

    @property
    def _holds_objects(self) -> bool:
        return bool(self.fs.async_impl)  # as fsspec's classes for S3, Google and Azure are


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        if outage_behind(error):
            raise

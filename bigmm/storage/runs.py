"""A run: a Zarr group with the last two checkpoints and, once it is finished, the model's arrays."""

import contextlib
import json
import logging
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from bigmm.errors import StorageError
from bigmm.sources.files import absolute
from bigmm.storage import durability, encoding
from bigmm.storage.encoding import METADATA, Files

FORMAT_VERSION = 1
MODEL_ARRAYS = ("weights", "means", "covariances")
_CHECKPOINTS = "checkpoints"

Value = TypeVar("Value")


class Run:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name, self.path = os.fspath(path), absolute(path)
        self._fs, self._root = url_to_fs(self.path)
        self._is_local = isinstance(self._fs, LocalFileSystem)
        self._is_writer = False
        self._newest_good: int | None = None

    def load(self, kind: type[Value], quietly: bool = False) -> Value:
        """The newest checkpoint that is whole. Safe while a job is writing."""
        if not self._fs.exists(self._root):
            raise StorageError(f"{self.name} does not exist.")
        if (value := self.load_if_any(kind, quietly)) is None:
            raise StorageError(f"{self.name} holds no bigmm run yet. Run the command that fits it.")
        return value

    def load_if_any(self, kind: type[Value], quietly: bool = False) -> Value | None:
        """None if nothing was ever committed here; an error if something else is here."""
        if self.is_vacant():
            return None
        self._check_ownership()
        while True:
            numbers = self._numbers()
            for number in reversed(numbers):
                with contextlib.suppress(encoding.Damaged, FileNotFoundError):
                    value = encoding.decode(self._read(_checkpoint(number)), kind)
                    self._newest_good = number
                    if number != numbers[-1] and not quietly:
                        self._report_passed_over()
                    return value
            if numbers == self._numbers():  # otherwise a running job has moved on meanwhile
                break
        if numbers in ([], [0]) and not self._fs.exists(f"{self._root}/{MODEL_ARRAYS[0]}"):
            return None  # killed before any work was done
        raise StorageError(f"{self.name} is damaged: no checkpoint in it is whole. Restore it, or refit with --force.")

    def check_writable(self) -> None:
        """Raise unless the place is free, or holds a run."""
        if not self.is_vacant():
            self._check_ownership(any_version=True)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Be this run's only writer. A folder that this creates and never fills is removed."""
        self.check_writable()
        created = not self._fs.exists(self._root)
        with self._explained():
            self._fs.makedirs(self._root, exist_ok=True)
        with durability.exclusive(self._root, self.name) if self._is_local else contextlib.nullcontext():
            self._is_writer = True
            try:
                yield
            finally:
                self._is_writer = False
                if created and self._is_local and self._fs.exists(self._root) and not self._fs.ls(self._root):
                    self._fs.rmdir(self._root)

    def save(self, value: Any, model: dict[str, np.ndarray] | None = None) -> None:
        """Commit a checkpoint, and keep only the good one before it. A finished run also gives its `model`."""
        with self._explained():
            if self.is_vacant():
                self._write("", encoding.group_files({"bigmm": {"format_version": FORMAT_VERSION}}))
            if self._newest_good is None:
                self._write(_CHECKPOINTS, encoding.group_files({}))
            if model is not None:
                self.publish(model)
            earlier = self._numbers()
            number = max(earlier, default=-1) + 1
            self._write(_checkpoint(number), encoding.encode(value))
            before, self._newest_good = self._newest_good, number
            for stale in [_checkpoint(n) for n in earlier if n != before] + list(MODEL_ARRAYS * (model is None)):
                self._remove(stale)

    def publish(self, model: dict[str, np.ndarray]) -> None:
        """Put the model's arrays at the root, for readers without bigmm, unless they are there and intact."""
        with self._explained():
            for name, array in model.items():
                if self._read(name) != (files := encoding.array_files(array)):
                    self._remove(name)
                    self._write(name, files)

    def discard(self) -> None:
        """Remove what bigmm wrote here, and leave anything that the user has added. The folder holds the lock."""
        with self._explained():
            self._newest_good = None
            for name in (*MODEL_ARRAYS, _CHECKPOINTS):
                self._remove(name)
            if self._fs.ls(self._root, detail=False) == [f"{self._root}/{METADATA}"]:
                self._fs.rm(f"{self._root}/{METADATA}")

    def is_vacant(self) -> bool:
        if not self._fs.exists(self._root):
            return True
        entries = self._fs.ls(self._root, detail=True)
        killed_at_birth = [(f"{self._root}/{METADATA}", 0)]
        return [(entry["name"], entry["size"]) for entry in entries] in ([], killed_at_birth)

    def _check_ownership(self, any_version: bool = False) -> None:
        try:
            version = json.loads(self._fs.cat_file(f"{self._root}/{METADATA}"))["attributes"]["bigmm"]["format_version"]
        except (OSError, ValueError, KeyError, TypeError):
            raise StorageError(
                f"{self.name} is not a bigmm run, or its {METADATA} is damaged, so it is left alone. Name another path."
            ) from None
        if version != FORMAT_VERSION and not any_version:
            raise StorageError(
                f"{self.name} has format version {version}, which needs a newer bigmm. Upgrade to open it."
            )

    def _report_passed_over(self) -> None:
        still_being_written = self._is_local and not self._is_writer and durability.is_held(self._root)
        if not still_being_written:
            message = "The newest checkpoint of %s is damaged or incomplete; using the one before it."
            logging.getLogger("bigmm").warning(message, self.name)

    def _numbers(self) -> list[int]:
        self._fs.invalidate_cache()
        try:
            names = map(posixpath.basename, self._fs.ls(f"{self._root}/{_CHECKPOINTS}", detail=False))
        except FileNotFoundError:
            return []
        return sorted(int(name) for name in names if name.isdecimal())

    def _read(self, node: str) -> Files:
        folder = f"{self._root}/{node}/"
        return {path.removeprefix(folder): self._fs.cat_file(path) for path in self._fs.find(folder)}

    def _write(self, node: str, files: Files) -> None:
        """Write and sync a node's chunks, and then its metadata: the marker that commits it."""
        folder = posixpath.join(self._root, node)
        for name in sorted(files, key=lambda name: name == METADATA):
            if name == METADATA and len(files) > 1 and self._is_local:
                durability.sync_tree(Path(folder, "c"))
            path = posixpath.join(folder, name)
            self._fs.makedirs(posixpath.dirname(path), exist_ok=True)
            with self._fs.open(path, "wb") as file:
                file.write(files[name])
        if self._is_local:
            for entry in Path(folder, METADATA), Path(folder), Path(folder).parent:
                durability.sync(entry)

    def _remove(self, node: str) -> None:
        folder = f"{self._root}/{node}"
        if self._fs.exists(folder):
            self._fs.rm(folder, recursive=True)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"Cannot write to {self.name} ({error.strerror or error}). Fix that and run the command again; "
                "work already saved is kept."
            ) from error


def _checkpoint(number: int) -> str:
    return f"{_CHECKPOINTS}/{number:08d}"

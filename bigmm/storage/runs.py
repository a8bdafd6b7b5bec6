"""A run: a Zarr group with the last two checkpoints and, once it is finished, the model's arrays."""

import contextlib
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bigmm.errors import StorageError
from bigmm.sources.credentials import public
from bigmm.sources.files import absolute
from bigmm.sources.outages import outage_behind
from bigmm.storage import durability, encoding, locks
from bigmm.storage.encoding import METADATA, Files
from bigmm.storage.places import Place, explained

FORMAT_VERSION = 1
MODEL_ARRAYS = ("weights", "means", "covariances")
_CHECKPOINTS = "checkpoints"

Value = TypeVar("Value")


class Run:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name, self.path = public(os.fspath(path)), absolute(path)
        self._root = Place.at(path)
        self._check_lock: locks.Check | None = None
        self._newest_good: int | None = None

    def load(self, kind: type[Value], quietly: bool = False) -> Value:
        """The newest checkpoint that is whole. Safe while a job is writing."""
        with self._reading():
            if not self._root.exists():
                raise StorageError(f"{self.name} does not exist.")
        if (value := self.load_if_any(kind, quietly)) is None:
            raise StorageError(f"{self.name} holds no bigmm run yet. Run the command that fits it.")
        return value

    def load_if_any(self, kind: type[Value], quietly: bool = False) -> Value | None:
        """None if nothing was ever committed here; an error if something else is here."""
        if self.is_vacant():
            return None
        with self._reading():
            self._check_ownership()
            return self._newest(kind, quietly)

    def check_writable(self) -> None:
        """Raise unless the place is free, or holds a run."""
        if not self.is_vacant():
            with self._reading():
                self._check_ownership(any_version=True)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Be this run's only writer. A folder that this creates and never fills is removed."""
        self.check_writable()
        created = self._root.is_local and not self._root.exists()
        with locks.exclusive(self._root, self.name) as self._check_lock:
            try:
                yield
            finally:
                self._check_lock = None
                if created and not self._root.sizes():
                    self._root.remove()

    def save(self, value: Any, model: dict[str, np.ndarray] | None = None) -> None:
        """Commit a checkpoint, and keep only the good one before it. A finished run also gives its `model`."""
        with self._changing():
            if self._newest_good is None:
                if self.is_vacant():
                    self._write("", encoding.group_files({"bigmm": {"format_version": FORMAT_VERSION}}))
                self._write(_CHECKPOINTS, encoding.group_files({}))
            if model is not None:
                self.publish(model)
            earlier = self._numbers()
            number = max(earlier, default=-1) + 1
            self._write(_checkpoint(number), encoding.encode(value))
            before, self._newest_good = self._newest_good, number
            outdated = self._root.sizes().keys() & MODEL_ARRAYS if model is None else ()
            for stale in [*(_checkpoint(n) for n in earlier if n != before), *outdated]:
                (self._root / stale).remove()

    def publish(self, model: dict[str, np.ndarray]) -> None:
        """Put the model's arrays at the root, for readers without bigmm, unless they are there and intact."""
        with self._changing():
            for name, array in model.items():
                if self._read(name) != (files := encoding.array_files(array)):
                    (self._root / name).remove()
                    self._write(name, files)

    def discard(self) -> None:
        """Remove what bigmm wrote here, and leave anything that the user has added. The folder holds the lock."""
        with self._changing():
            self._newest_good = None
            for name in (*MODEL_ARRAYS, _CHECKPOINTS):
                (self._root / name).remove()
            if list(self._content()) == [METADATA]:
                (self._root / METADATA).remove()

    def is_vacant(self) -> bool:
        with self._reading():
            return self._content() in ({}, {METADATA: 0})  # the second was killed at birth

    def _content(self) -> dict[str, int]:
        return {name: size for name, size in self._root.sizes().items() if name != locks.LEASES}

    def _newest(self, kind: type[Value], quietly: bool) -> Value | None:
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
        if numbers in ([], [0]) and not (self._root / MODEL_ARRAYS[0]).files():  # killed before any work was done
            if self._check_lock:  # so that a second kill at the same moment does not look like damage
                (self._root / _checkpoint(0)).remove()
            return None
        raise StorageError(f"{self.name} is damaged: no checkpoint in it is whole. Restore it, or refit with --force.")

    def _check_ownership(self, any_version: bool = False) -> None:
        try:
            version = json.loads((self._root / METADATA).read())["attributes"]["bigmm"]["format_version"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            if outage_behind(error):
                raise
            raise StorageError(
                f"{self.name} is not a bigmm run, or its {METADATA} is damaged, so it is left alone. Name another path."
            ) from None
        if version != FORMAT_VERSION and not any_version:
            raise StorageError(
                f"{self.name} has format version {version}, which needs a newer bigmm. Upgrade to open it."
            )

    def _report_passed_over(self) -> None:
        still_being_written = not self._check_lock and locks.is_held(self._root)
        if not still_being_written:
            message = "The newest checkpoint of %s is damaged or incomplete; using the one before it."
            logging.getLogger("bigmm").warning(message, self.name)

    def _numbers(self) -> list[int]:
        return sorted(int(name) for name in (self._root / _CHECKPOINTS).sizes() if name.isdecimal())

    def _read(self, node: str) -> Files:
        return {name: (self._root / node / name).read() for name in (self._root / node).files()}

    def _write(self, node: str, files: Files) -> None:
        """Write and sync a node's chunks, and then its metadata: the marker that commits it."""
        folder = self._root / node
        for name in sorted(files, key=lambda name: name == METADATA):
            if name == METADATA and len(files) > 1 and folder.is_local:
                durability.sync_tree(Path(folder.path, "c"))
            (folder / name).parent.make_folder()
            (folder / name).write(files[name])
        if folder.is_local:
            for entry in folder / METADATA, folder, folder.parent:
                durability.sync(entry.path)

    def _reading(self) -> contextlib.AbstractContextManager[None]:
        return explained(f"Cannot read {self.name}")

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        with explained(f"Cannot write to {self.name}", " Work already saved is kept."):
            if self._check_lock:
                self._check_lock()
            yield


def _checkpoint(number: int) -> str:
    return f"{_CHECKPOINTS}/{number:08d}"

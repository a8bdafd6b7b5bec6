"""NumPy's .npy and .npz files. Rows are read, not mapped, so that resident memory stays flat."""

import contextlib
import math
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from bigmm.errors import InputError
from bigmm.sources.access import STREAM_READ, open_file
from bigmm.sources.credentials import public
from bigmm.sources.files import list_files
from bigmm.sources.outages import ReadError
from bigmm.sources.stores.store import Reader, Store, Stored

MAGIC = b"\x93NUMPY"


class Header(NamedTuple):
    """Where and how a file holds an array."""

    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype
    offset: int = 0

    @classmethod
    def of(cls, file: Any, name: str) -> "Header":
        try:
            major, _ = npy_format.read_magic(file)
            read_header = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
            return cls(*read_header(file), file.tell())
        except ReadError:
            raise
        except Exception as error:  # the header is parsed as Python, and fails in as many ways
            raise InputError(f"The header of {name} is damaged. Save or copy the file again.") from error

    def read(self, file: Any, start: int, stop: int, name: str) -> np.ndarray:
        if self.dtype.hasobject:
            raise InputError(f"{name} holds pickled objects, which bigmm never loads. Save them as numbers or strings.")
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype, order="F" if self.by_column else "C")
        lines = [(j * self.shape[0] + start, column) for j, column in enumerate(rows.T)] if self.by_column else []
        for first_value, out in lines or [(start * math.prod(self.shape[1:]), rows)]:
            file.seek(self.offset + first_value * out.itemsize)
            if file.readinto(out.view(np.uint8).data) != out.nbytes:
                raise self.truncated(name)
        return rows

    def truncated(self, name: str) -> InputError:
        return InputError(f"{name} is truncated: it ends before its {self.shape[0]:,} rows do. Copy it again.")


class NpyStore(Store):
    def __init__(self, path: str) -> None:
        self.path, self.name = path, public(path)
        self.is_fast = "://" not in path
        with open_file(path) as file:
            self._header = Header.of(file, self.name)

    def arrays(self) -> dict[str, Stored]:
        return {"": Stored("", self._header.shape, self._header.dtype)}

    @contextlib.contextmanager
    def reading(self) -> Iterator[Reader]:
        with open_file(self.path) as file:
            yield lambda _, start, stop: self._header.read(file, start, stop, self.name)

    def check_whole(self, path: str) -> None:
        size = sum(info["size"] for info in list_files(self.path).values())
        if size < self._header.offset + math.prod(self._header.shape) * self._header.dtype.itemsize:
            raise self._header.truncated(self.name)


class NpzStore(Store):
    seekable = False

    def __init__(self, path: str) -> None:
        self.path, self.name = path, public(path)
        with self._archive() as archive:
            members = (name for name in archive.namelist() if name.endswith(".npy"))
            self._headers = {name[:-4]: Header.of(archive.open(name), f"{self.name}/{name}") for name in members}

    def arrays(self) -> dict[str, Stored]:
        return {path: Stored(path, header.shape, header.dtype) for path, header in self._headers.items()}

    @contextlib.contextmanager
    def reading(self) -> Iterator[Reader]:
        def read(path: str, start: int, stop: int) -> np.ndarray:
            if path not in members:
                members[path] = stack.enter_context(archive.open(f"{path}.npy"))
                if self._headers[path].by_column:  # reading by rows would go back to the start each time
                    unpacked = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                    shutil.copyfileobj(members[path], unpacked)
                    members[path] = unpacked
            return self._headers[path].read(members[path], start, stop, f"{self.name}/{path}")

        members: dict[str, Any] = {}
        with self._archive() as archive, contextlib.ExitStack() as stack:
            yield read

    @contextlib.contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            with open_file(self.path, STREAM_READ) as file, zipfile.ZipFile(file) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise InputError(f"{self.name} is truncated or damaged ({error}). Copy it again.") from error


class ArrayStore(Store):
    """An array of records in this process's memory."""

    in_memory = True

    def __init__(self, array: np.ndarray, name: str) -> None:
        self._array, self.name = array, name

    def arrays(self) -> dict[str, Stored]:
        return {"": Stored("", self._array.shape, self._array.dtype)}

    def reading(self) -> contextlib.AbstractContextManager[Reader]:
        return contextlib.nullcontext(lambda _, start, stop: self._array[start:stop])

"""NumPy's .npy files. Blocks are read, not mapped, so that resident memory stays flat."""

import math
from typing import Any

import numpy as np
from fsspec.core import url_to_fs
from numpy.lib import format as npy_format

from bigmm.errors import InputError
from bigmm.sources.files import stamp_files
from bigmm.sources.source import SeekableSource

MAGIC = b"\x93NUMPY"


class NpySource(SeekableSource):
    def __init__(self, path: str) -> None:
        fs, location = url_to_fs(path)
        with fs.open(location) as file:
            try:
                major, _ = npy_format.read_magic(file)
                read_header = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
                shape, self.by_column, self.stored_dtype = read_header(file)
            except Exception as error:  # the header is parsed as Python, and fails in as many ways
                raise InputError(f"The header of {path} is damaged. Save or copy the file again.") from error
            self.offset = file.tell()
        super().__init__(path, shape, self.stored_dtype)
        self.slow_to_read = "://" in path
        if fs.size(location) < self.offset + math.prod(shape) * self.dtype.itemsize:
            raise self._truncated()

    def read(self, start: int, stop: int) -> np.ndarray:
        fs, location = url_to_fs(self.name)
        rows = np.empty((stop - start, self.n_features), self.stored_dtype, order="F" if self.by_column else "C")
        with fs.open(location) as file:
            if self.by_column:
                for j, column in enumerate(rows.T):
                    self._read_into(file, j * self.n_rows + start, column)
            else:
                self._read_into(file, start * self.n_features, rows)
        return rows

    def stamp(self) -> str | None:
        return stamp_files(self.name)

    def _read_into(self, file: Any, first_value: int, out: np.ndarray) -> None:
        file.seek(self.offset + first_value * out.itemsize)
        if file.readinto(out.view(np.uint8).data) != out.nbytes:
            raise self._truncated()

    def _truncated(self) -> InputError:
        return InputError(f"{self.name} is truncated: it ends before its {self.n_rows:,} rows do. Copy it again.")

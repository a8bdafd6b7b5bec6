"""Weighted samples that stand in for all of the rows."""

import mmap
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np

from bigmm.engine.extremes import Extremes
from bigmm.errors import StorageError
from bigmm.sources.arrays import ArraySource
from bigmm.sources.dataset import Dataset
from bigmm.sources.source import SeekableSource

_PIECE_BYTES = 2**23


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows weighted by how many they stand for. The last `n_rare` are outlying rows, which thinning spares."""

    rows: np.ndarray
    weights: np.ndarray
    n_rare: int = 0
    mapping: mmap.mmap | None = None  # of the file that holds both arrays, if they do not fit the memory budget

    def __len__(self) -> int:
        return len(self.rows)

    def pieces(self) -> Iterator[tuple[int, np.ndarray]]:
        """Runs of rows, each after the number of its first. Only one at a time need be in memory."""
        step = max(_PIECE_BYTES // (self.rows.shape[1] * self.rows.itemsize), 1)
        for start in range(0, len(self), step):
            yield start, self.rows[start : start + step]
            _evict(self.mapping)

    def extremes(self) -> Extremes:
        return reduce(Extremes.widened, (Extremes.of(rows, first_row=start) for start, rows in self.pieces()))

    def thinned(self, stride: int, seed: int, spare: np.ndarray | None = None) -> "Sample":
        """One in `stride` of the ordinary rows. Those whose indices are in `spare` join the rare ones."""
        n_ordinary = len(self) - self.n_rare
        picked = pick_rows(0, n_ordinary, stride, seed + len(self))
        rare = np.arange(n_ordinary, len(self))
        if spare is not None:
            picked, rare = np.setdiff1d(picked, spare, assume_unique=True), np.union1d(spare, rare)
        rows = np.empty((len(picked) + len(rare), self.rows.shape[1]), self.rows.dtype)
        weights = np.empty(len(rows))
        self._take(picked, rows, weights)
        self._take(rare, rows[len(picked) :], weights[len(picked) :])
        weights[: len(picked)] *= stride
        return Sample(rows, weights, len(rare))

    def at_most(self, n_rows: int, seed: int) -> "Sample":
        stride = -(-(len(self) - self.n_rare) // n_rows)
        return self.thinned(stride, seed) if stride > 1 else self

    def as_dataset(self) -> Dataset:
        if self.mapping is None:
            return Dataset((ArraySource(self.rows, "The sample"),), ArraySource(self.weights[:, None]))
        return Dataset((_MappedSource(self.rows, self.mapping),), _MappedSource(self.weights[:, None], self.mapping))

    def _take(self, rising: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> None:
        """Copy the rows of these indices, and their weights, to the start of the arrays."""
        for start, piece in self.pieces():
            own = slice(*np.searchsorted(rising, [start, start + len(piece)]))
            rows[own], weights[own] = self.rows.take(rising[own], axis=0), self.weights[rising[own]]


def pick_rows(start: int, stop: int, stride: int, seed: int) -> np.ndarray:
    """One row at random from each run of `stride`, so that every part of sorted data is seen.

    The choice follows from the seed and the row numbers alone, however the rows are cut into blocks.
    """
    runs = np.arange(start // stride, -(-stop // stride), dtype=np.uint64)
    mixed = (runs + np.random.SeedSequence(seed).generate_state(1, np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    rows = (runs * np.uint64(stride) + (mixed >> np.uint64(16)) % np.uint64(stride)).astype(np.int64)
    return rows[(start <= rows) & (rows < stop)]


class SampleRoom:
    """Space for a sample that arrives in pieces."""

    def __init__(self, n_rows: int, n_features: int, dtype: np.dtype, on_disk: bool) -> None:
        size = n_rows * (8 + n_features * dtype.itemsize)
        self._mapping = _mapped_file(size) if on_disk else None
        self.resident_bytes, self._count = 0 if on_disk else size, 0
        space = np.empty(size, np.uint8) if self._mapping is None else np.frombuffer(self._mapping, np.uint8)
        self._weights, self._rows = space[: 8 * n_rows].view(float), space[8 * n_rows :].view(dtype).reshape(n_rows, -1)

    def add(self, rows: np.ndarray, weights: np.ndarray) -> None:
        place = slice(self._count, self._count + len(rows))
        self._rows[place], self._weights[place], self._count = rows, weights, place.stop
        _evict(self._mapping)

    def load(self, rows: Path, weights: Path, n_rows: int) -> None:
        """Begin with the plain bytes in these files."""
        for path, values in (rows, self._rows), (weights, self._weights):
            with path.open("rb") as file:
                content = values[:n_rows].reshape(-1).view(np.uint8)
                for start in range(0, len(content), _PIECE_BYTES):
                    file.readinto(content[start : start + _PIECE_BYTES].data)
                    _evict(self._mapping)
        self._count = n_rows

    def filled(self, n_rare: int = 0) -> Sample:
        return Sample(self._rows[: self._count], self._weights[: self._count], n_rare, self._mapping)


class _MappedSource(SeekableSource):
    def __init__(self, values: np.ndarray, mapping: mmap.mmap) -> None:
        super().__init__("The sample", values.shape, values.dtype)
        self._values, self._mapping = values, mapping

    def read(self, start: int, stop: int) -> np.ndarray:
        values = self._values[start:stop].copy()
        _evict(self._mapping)
        return values


def _evict(mapping: mmap.mmap | None) -> None:
    """Pages that have been touched would count as the process's memory. The file keeps their content."""
    if mapping is not None:
        mapping.madvise(mmap.MADV_DONTNEED)


def _mapped_file(size: int) -> mmap.mmap:
    """A nameless temporary file, which vanishes with the process."""
    try:
        with tempfile.TemporaryFile() as file:
            if hasattr(os, "posix_fallocate"):  # or a full disk would be a bus error, when a page is first written
                os.posix_fallocate(file.fileno(), 0, size)
            file.truncate(size)
            return mmap.mmap(file.fileno(), size)
    except OSError as error:
        raise StorageError(
            f"Cannot keep the sample in {tempfile.gettempdir()} ({error.strerror}). Raise --memory, or set TMPDIR."
        ) from error

"""Zarr arrays, formats 2 and 3, sharded or not."""

import math
import warnings

import numpy as np
import zarr

from bigmm.errors import InputError
from bigmm.sources.files import list_files, stamp_files
from bigmm.sources.source import SeekableSource

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")


class ZarrSource(SeekableSource):
    slow_to_read = True

    def __init__(self, array: zarr.Array, path: str | None = None) -> None:
        super().__init__(path or "The Zarr array", array.shape, np.dtype(array.dtype))
        self.array, self.path = array, path
        self.chunk_rows = max(min(array.chunks[0], self.n_rows), 1)
        self.chunk_bytes = math.prod(array.chunks) * self.dtype.itemsize

    def read(self, start: int, stop: int) -> np.ndarray:
        try:
            return np.asarray(self.array[start:stop])
        except Exception as error:  # each codec has exceptions of its own
            raise InputError(
                f"Rows {start:,} to {stop - 1:,} of {self.name} cannot be read ({error}). Copy the store again."
            ) from error

    def stamp(self) -> str | None:
        return stamp_files(self.path) if self.path else None


def open_zarr(path: str, array_path: str | None, allow_missing_chunks: bool) -> ZarrSource:
    try:
        node = zarr.open(path, mode="r")
        array = node if isinstance(node, zarr.Array) else _choose_array(node, path, array_path)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The Zarr metadata of {path} cannot be read ({error}).") from error
    location = f"{path}/{array.path}".rstrip("/")
    source = ZarrSource(array, location)
    if not allow_missing_chunks:
        _refuse_missing_chunks(array, location)
    return source


def _choose_array(group: zarr.Group, path: str, wanted: str | None) -> zarr.Array:
    with warnings.catch_warnings(action="ignore"):  # about files that are no part of the hierarchy
        arrays = {name: node for name, node in group.members(max_depth=None) if isinstance(node, zarr.Array)}
    matrices = [name for name, array in arrays.items() if array.ndim == 2] or list(arrays)
    name = wanted.strip("/") if wanted else matrices[0] if len(matrices) == 1 else None
    if name in arrays:
        return arrays[name]
    if not arrays:
        raise InputError(f"{path} is a Zarr group with no array in it.")
    problem = f"has no array {wanted!r}" if wanted else "holds several arrays"
    raise InputError(f"{path} {problem}. Choose one with --array: {', '.join(sorted(arrays)[:20])}.")


def _refuse_missing_chunks(array: zarr.Array, location: str) -> None:
    """An absent chunk reads as the fill value, so a half-copied store would be fitted without complaint."""
    present = {name for name, info in list_files(location).items() if info["size"]}
    grid = [math.ceil(size / step) for size, step in zip(array.shape, array.shards or array.chunks, strict=True)]
    for index in np.ndindex(*grid):
        if (key := array.metadata.encode_chunk_key(index)) not in present:
            raise InputError(
                f"Chunk {key} of {location} is missing, so the store may be half copied. If it is sparse and "
                f"absent chunks do mean {array.fill_value}, pass --allow-missing-chunks."
            )

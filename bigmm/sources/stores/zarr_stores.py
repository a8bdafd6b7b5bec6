"""Zarr arrays and groups, formats 2 and 3, sharded or not."""

import contextlib
import math
import warnings
from typing import Any

import numpy as np
import zarr

from bigmm.errors import InputError
from bigmm.sources.access import locate, zarr_store
from bigmm.sources.credentials import public
from bigmm.sources.files import list_files
from bigmm.sources.stores.store import Reader, Store, Stored


class ZarrStore(Store):
    def __init__(self, opened: dict[str, zarr.Array], name: str, checked_path: str | None = None) -> None:
        """Absent chunks are looked for under `checked_path`."""
        self._opened, self.name, self._checked_path = opened, name, checked_path

    @classmethod
    def at(cls, path: str, allow_missing_chunks: bool) -> "ZarrStore":
        try:
            with warnings.catch_warnings(action="ignore"):  # about files that are no part of the hierarchy
                root = zarr.open(zarr_store(*locate(path), read_only=True), mode="r")
                nodes = [("", root)] if isinstance(root, zarr.Array) else root.members(max_depth=None)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"The Zarr metadata of {public(path)} cannot be read ({error}).") from error
        arrays = {name: node for name, node in sorted(nodes) if isinstance(node, zarr.Array)}
        return cls(arrays, public(path), None if allow_missing_chunks else path)

    def arrays(self) -> dict[str, Stored]:
        return {path: _described(path, array) for path, array in self._opened.items()}

    def reading(self) -> contextlib.AbstractContextManager[Reader]:
        return contextlib.nullcontext(self._read)

    def check_whole(self, path: str) -> None:
        """An absent chunk reads as the fill value, so a half-copied store would be fitted without complaint."""
        if self._checked_path is None:
            return
        opened, location = self._opened[path], f"{self._checked_path}/{path}".rstrip("/")
        present = {name for name, info in list_files(location).items() if info["size"]}
        grid = [math.ceil(size / step) for size, step in zip(opened.shape, opened.shards or opened.chunks, strict=True)]
        for index in np.ndindex(*grid):
            if (key := opened.metadata.encode_chunk_key(index)) not in present:
                raise InputError(
                    f"Chunk {key} of {public(location)} is missing, so the store may be half copied. If it is sparse "
                    f"and absent chunks do mean {opened.fill_value}, pass --allow-missing-chunks."
                )

    def _read(self, path: str, start: int, stop: int) -> np.ndarray:
        try:
            return np.asarray(self._opened[path][start:stop])
        except Exception as error:  # each codec has exceptions of its own
            name = f"{self.name}/{path}".rstrip("/")
            raise InputError(
                f"Rows {start:,} to {stop - 1:,} of {name} cannot be read ({error}). Copy the store again."
            ) from error


def _described(path: str, array: zarr.Array) -> Stored:
    attributes: dict[str, Any] = dict(array.attrs)
    if "_ARRAY_DIMENSIONS" in attributes:  # xarray, which in format 2 means a gap by Zarr's own fill value
        attributes.setdefault("_FillValue", array.metadata.fill_value)
    dimensions = attributes.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None) or ()
    chunks = tuple(max(min(pair), 1) for pair in zip(array.chunks, array.shape, strict=True))
    return Stored(path, array.shape, np.dtype(array.dtype), chunks, attributes, tuple(dimensions))

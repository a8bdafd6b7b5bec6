"""From whatever a user names or passes to a Dataset."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from fsspec.core import url_to_fs

from bigmm.errors import InputError
from bigmm.sources import npy, zarr_stores
from bigmm.sources.arrays import ArraySource
from bigmm.sources.dataset import Dataset
from bigmm.sources.files import absolute
from bigmm.sources.source import Source


@dataclass(frozen=True)
class Recipe:
    """How to open the input again. A run stores it."""

    paths: tuple[str, ...]
    array: str | None = None
    allow_missing_chunks: bool = False

    def open(self) -> Dataset:
        return Dataset(tuple(self._open_path(path) for path in self.paths))

    def _open_path(self, path: str) -> Source:
        fs, location = url_to_fs(path)
        if not fs.exists(location):
            raise InputError(f"{path} does not exist.")
        if fs.isdir(location):
            if any(fs.exists(f"{location}/{name}") for name in zarr_stores.METADATA_FILES):
                return zarr_stores.open_zarr(path, self.array, self.allow_missing_chunks)
        elif fs.head(location, len(npy.MAGIC)) == npy.MAGIC:
            return npy.NpySource(path)
        raise InputError(f"{path} is not an array that bigmm can read. Give a Zarr store or a .npy file.")


def recipe_for(data: Any) -> Recipe | None:
    """The recipe for a path or a list of paths; None for data that is in this process alone."""
    paths = data if isinstance(data, list | tuple) else [data]
    are_paths = paths and all(isinstance(path, str | os.PathLike) for path in paths)
    return Recipe(tuple(map(absolute, paths))) if are_paths else None


def open_data(data: Any, weights: Any = None) -> Dataset:
    recipe = recipe_for(data)
    dataset = recipe.open() if recipe else Dataset((_source(data, "X"),))
    return dataset if weights is None else replace(dataset, weights=_weight_column(weights))


def _source(data: Any, name: str) -> Source:
    if isinstance(data, zarr_stores.zarr.Array):
        return zarr_stores.ZarrSource(data)
    if hasattr(data, "__dask_graph__"):
        from bigmm.sources.dask_arrays import DaskSource  # dask.array is slow to import

        return DaskSource(data.to_dask_array() if hasattr(data, "to_dask_array") else data, name)
    return ArraySource(data, name)


def _weight_column(weights: Any) -> Source:
    if isinstance(weights, zarr_stores.zarr.Array):
        import dask.array

        weights = dask.array.from_zarr(weights)
    weights = weights if hasattr(weights, "rechunk") else np.asarray(weights)
    if weights.ndim != 1:
        raise InputError(f"sample_weight has shape {weights.shape}, but must hold one weight for each row.")
    return _source(weights[:, None], "sample_weight")

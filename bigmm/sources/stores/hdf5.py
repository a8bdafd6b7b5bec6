"""HDF5 files, and so netCDF-4."""

import contextlib
import logging
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import h5py
import numpy as np

from bigmm.errors import InputError
from bigmm.sources.access import open_file
from bigmm.sources.credentials import public
from bigmm.sources.stores.npy import Header
from bigmm.sources.stores.store import Reader, Store, Stored

with contextlib.suppress(ImportError):
    import hdf5plugin  # noqa: F401  (registers Blosc, Zstandard and other filters)


class Hdf5Store(Store):
    def __init__(self, path: str) -> None:
        self.path, self.name = path, public(path)
        self.groups: dict[str, dict[str, Any]] = {}  # the attributes of each
        self._arrays: dict[str, Stored] = {}
        self._plain: dict[str, Header] = {}  # arrays that lie in one piece, and can be read without HDF5's global lock
        with self._file() as file:
            h5py.h5o.visit(file.id, partial(self._note_group, file), info=True)  # visititems would open every array
            for group in "", *self.groups:  # a visit would find each array under just one of its names
                for path in sorted(f"{group}/{name}".lstrip("/") for name in file[group or "/"]):
                    self._note_array(path, self._node(file, path))

    def arrays(self) -> dict[str, Stored]:
        return self._arrays

    @contextlib.contextmanager
    def reading(self) -> Iterator[Reader]:
        def read(path: str, start: int, stop: int) -> np.ndarray:
            if path in self._plain:
                return self._plain[path].read(as_bytes(), start, stop, self.name)
            return _read_rows(as_hdf5()[path], start, stop)

        with contextlib.ExitStack() as stack:
            as_bytes = cache(lambda: stack.enter_context(open_file(self.path)))
            as_hdf5 = cache(lambda: stack.enter_context(self._file()))
            yield read

    def _node(self, file: h5py.File, path: str) -> Any:
        node = None if isinstance(file.get(path, getlink=True), h5py.ExternalLink) else file.get(path)
        if node is None or node.id.fileno != file.id.fileno:
            logging.getLogger("bigmm").warning("%s links to nothing within %s, and is passed over.", path, self.name)
            return None
        return node

    def _note_group(self, file: h5py.File, path: bytes, info: Any) -> None:
        if info.type == h5py.h5o.TYPE_GROUP:
            self.groups[path.decode(errors="surrogateescape")] = _attributes(file[path])

    def _note_array(self, path: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape and not path.startswith("#refs#"):
            dtype = np.dtype(bool) if _is_flag(node.id.get_type()) else node.dtype
            described = (_attributes(node), _dimensions(node)) if len(node.attrs) else ({}, (None,) * node.ndim)
            self._arrays[path] = Stored(path, node.shape, dtype, node.chunks, *described)
            if (offset := _plain_offset(node)) is not None:
                self._plain[path] = Header(node.shape, False, dtype, offset)

    @contextlib.contextmanager
    def _file(self) -> Iterator[h5py.File]:
        try:
            with (
                open_file(self.path) if "://" in self.path else contextlib.nullcontext(self.path) as source,
                h5py.File(source, "r", locking=False) as file,
            ):
                yield file
        except OSError as error:
            lacks_filter = any(word in str(error) for word in ("plugin", "directory", "not registered"))
            remedy = "Its compression may need: pip install 'bigmm[hdf5]'." if lacks_filter else "Copy it again."
            raise InputError(f"{self.name} is truncated, damaged or unreadable ({error}). {remedy}") from error


def _plain_offset(dataset: h5py.Dataset) -> int | None:
    is_plain = dataset.dtype.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    return dataset.id.get_offset() if is_plain and dataset.id.get_storage_size() else None


def _read_rows(dataset: h5py.Dataset, start: int, stop: int) -> np.ndarray:
    stored = dataset.id.get_type()
    members = [stored.get_member_type(i) for i in range(stored.get_nmembers())] if dataset.dtype.names else [stored]
    if dataset.dtype.hasobject or not any(map(_is_flag, members)):
        return np.asarray(dataset[start:stop])
    rows, space = np.empty((stop - start, *dataset.shape[1:]), dataset.dtype), dataset.id.get_space()
    space.select_hyperslab((start, *(0 for _ in rows.shape[1:])), rows.shape)
    dataset.id.read(h5py.h5s.create_simple(rows.shape), space, rows, stored)  # as it lies, with no conversion
    return rows


def _is_flag(stored: Any) -> bool:
    """PyTables, and so pandas, saves booleans as bit fields, which HDF5 cannot always convert."""
    element = stored.get_super() if stored.get_class() == h5py.h5t.ARRAY else stored
    return bool(element.get_class() == h5py.h5t.BITFIELD and element.get_size() == 1)


def _attributes(node: Any) -> dict[str, Any]:
    """Without references to other objects, which mean nothing once the file is closed."""
    found = {}
    for key in node.attrs.keys() - {"DIMENSION_LIST", "REFERENCE_LIST"}:
        with contextlib.suppress(OSError, TypeError):  # of a type that NumPy lacks
            if not isinstance(value := node.attrs[key], h5py.Reference | h5py.Empty):
                found[key] = value
    return found


def _dimensions(dataset: h5py.Dataset) -> tuple[str | None, ...]:
    """The name of the array that labels each."""
    scales = [dataset] if dataset.is_scale else [dimension[0] if len(dimension) else None for dimension in dataset.dims]
    return tuple(None if scale is None else str(scale.name).rpartition("/")[2] for scale in scales)

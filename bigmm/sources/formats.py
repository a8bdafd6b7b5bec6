"""From a file, or an object in memory, to a table. A format's library is imported only when it is needed."""

from typing import TYPE_CHECKING, Any

import zarr

from bigmm.errors import InputError
from bigmm.sources.access import kind_of, open_file
from bigmm.sources.arrays import ArraySource
from bigmm.sources.credentials import public
from bigmm.sources.files import is_zarr
from bigmm.sources.matrices import MatrixTable
from bigmm.sources.outages import read_patiently
from bigmm.sources.recipe import Reading
from bigmm.sources.stores import npy
from bigmm.sources.stores.choosing import choose_table
from bigmm.sources.stores.zarr_stores import ZarrStore
from bigmm.sources.table import Table

if TYPE_CHECKING:
    from bigmm.sources.dask_arrays import DaskSource

_HDF5_MAGIC, _HDF5_OFFSETS = b"\x89HDF\r\n\x1a\n", (0, 512, 1024, 2048)
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"ARROW1": "an Arrow file",
    b"SIMPLE  =": "a FITS file",
    b"CDF\x01": "a netCDF-3 file",
    b"CDF\x02": "a netCDF-3 file",
    b"SQLite format": "a database",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
    b'{"': "JSON",
    b"[{": "JSON",
}


def open_path(path: str, reading: Reading, missing: tuple[str, ...], before: Table | None) -> Table:
    """Files are known by their content, not their names. `before` is the table that this one follows."""
    return read_patiently(public(path), _open_path, path, reading, missing, before)


def _open_path(path: str, reading: Reading, missing: tuple[str, ...], before: Table | None) -> Table:
    if (kind := kind_of(path)) != "file":
        if not (kind or is_zarr(path)):
            raise InputError(f"{public(path)} does not exist, or is a link to something that does not.")
        return choose_table(ZarrStore.at(path, reading.allow_missing_chunks), reading.array)
    with open_file(path) as file:
        start = file.read(_HDF5_OFFSETS[-1] + len(_HDF5_MAGIC))
    if start.startswith(npy.MAGIC):
        return choose_table(npy.NpyStore(path), reading.array)
    if start.startswith(b"PK") and _begins_with_an_array(start):
        return choose_table(npy.NpzStore(path), reading.array)
    if start.startswith(b"PAR1\x15") or path.lower().endswith(".parquet"):
        from bigmm.sources.parquet import ParquetTable

        return ParquetTable(path)
    if any(start.startswith(_HDF5_MAGIC, offset) for offset in _HDF5_OFFSETS):
        from bigmm.sources.stores.pandas_hdf5 import open_hdf5

        return open_hdf5(path, reading.array)
    _refuse_unread(path, start)
    from bigmm.sources.text.reader import TextTable

    return TextTable(path, reading, missing, before if isinstance(before, TextTable) else None)


def open_object(data: Any) -> Table:
    if isinstance(data, zarr.Array):
        return choose_table(ZarrStore({"": data}, "The Zarr array"), None)
    if getattr(getattr(data, "dtype", None), "names", None):
        return choose_table(npy.ArrayStore(data, "X"), None)
    if type(data).__name__ == "LazyFrame":
        raise InputError("X is a Polars LazyFrame. Pass X.collect(), or save it with sink_parquet and pass the path.")
    if hasattr(data, "columns") or hasattr(data, "column_names"):
        from bigmm.sources.frames import DaskFrameTable, FrameTable

        return DaskFrameTable(data) if hasattr(data, "__dask_graph__") else FrameTable(data)
    return MatrixTable(matrix_source(data, "X"))


def matrix_source(data: Any, name: str) -> "ArraySource | DaskSource":
    if hasattr(data, "__dask_graph__"):
        from bigmm.sources.dask_arrays import DaskSource  # dask.array is slow to import

        return DaskSource(data.to_dask_array() if hasattr(data, "to_dask_array") else data, name)
    return ArraySource(data, name)


def _begins_with_an_array(start: bytes) -> bool:
    """Whether the first entry of a zip archive is named as an array."""
    return start[30:][: int.from_bytes(start[26:28], "little")].endswith(b".npy")


def _refuse_unread(path: str, start: bytes) -> None:
    kind = next((kind for magic, kind in _UNREAD.items() if start.startswith(magic)), None)
    if kind := "a workbook" if path.lower().endswith((".xlsx", ".xlsm", ".ods")) else kind:
        raise InputError(f"{public(path)} is {kind}, which bigmm does not read. Save it as Parquet or CSV.")

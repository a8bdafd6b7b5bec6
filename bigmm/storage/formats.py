"""The formats of row outputs. Each can write batches in order, and recognise its own work."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

Batch = dict[str, np.ndarray]  # named columns; a 2D one is a run of numbered columns
MATRIX = "x"  # the name of the only entry in a batch of plain rows

_MARK = {"written_by": "bigmm"}
_NPY_HEADER_BYTES = 320  # valid, but longer than NumPy's own for a matrix, which marks the file


class Format(NamedTuple):
    write: Callable[[Path, Iterator[Batch], int], None]
    is_ours: Callable[[Path], bool]


def _write_zarr(path: Path, batches: Iterator[Batch], n_rows: int) -> None:
    first, start = next(batches), 0
    if MATRIX not in first:
        zarr.create_group(path, attributes=dict(_MARK))
    arrays = {
        name: zarr.create_array(
            path,
            name=None if name == MATRIX else name,
            shape=(n_rows, *values.shape[1:]),
            chunks=values.shape if 2 * len(values) > n_rows or values.nbytes > 2**16 else (2**13, *values.shape[1:]),
            dtype=values.dtype,
            compressors=[Crc32cCodec()],  # compression saves little on floats, and would slow every pass
            attributes=dict(_MARK),
            config={"write_empty_chunks": True},
        )
        for name, values in first.items()
    }
    for batch in chain([first], batches):
        for name, values in batch.items():
            arrays[name][start : start + len(values)] = values
        start += len(values)


def _is_our_zarr(path: Path) -> bool:
    return bool(json.loads((path / "zarr.json").read_bytes())["attributes"] == _MARK)


def _write_npy(path: Path, batches: Iterator[Batch], n_rows: int) -> None:
    with path.open("wb") as file:
        for batch in batches:
            matrix = np.ascontiguousarray(batch[MATRIX] if MATRIX in batch else np.column_stack([*batch.values()]))
            if not file.tell():
                file.write(_npy_header(matrix.dtype.str, (n_rows, matrix.shape[1])))
            file.write(matrix.data)


def _npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    text = repr({"descr": dtype, "fortran_order": False, "shape": shape}).ljust(_NPY_HEADER_BYTES - 11) + "\n"
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode()


def _is_our_npy(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(_NPY_HEADER_BYTES)
    fields = ast.literal_eval(header[10:].decode())
    return header == _npy_header(fields["descr"], fields["shape"])


def _write_parquet(path: Path, batches: Iterator[Batch], n_rows: int) -> None:
    import pyarrow.parquet

    def writer(schema: Any) -> Any:
        return pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=["label"])

    _write_tables(batches, writer)


def _is_our_parquet(path: Path) -> bool:
    import pyarrow.parquet

    return bool(pyarrow.parquet.read_schema(path).metadata == {b"written_by": b"bigmm"})


def _write_csv(path: Path, batches: Iterator[Batch], n_rows: int) -> None:
    import pyarrow.csv

    def writer(schema: Any) -> Any:
        # CSV has no room for a mark, and x0,x1 is a common header. In quotes it is not.
        options = pyarrow.csv.WriteOptions(quoting_header="none" if "label" in schema.names else "needed")
        return pyarrow.csv.CSVWriter(path, schema, write_options=options)

    _write_tables(batches, writer)


def _is_our_csv(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.fullmatch(rb'(label,log_density(,proba_\d+)*|"x0"(,"x\d+")*)\n', file.readline(2**24)))


def _write_tables(batches: Iterable[Batch], open_writer: Callable[[Any], Any]) -> None:
    import pyarrow

    tables = (pyarrow.table(dict(_flat_columns(batch)), metadata=_MARK) for batch in batches)
    first = next(tables)
    with open_writer(first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _flat_columns(batch: Batch) -> Iterator[tuple[str, np.ndarray]]:
    for name, values in batch.items():
        if values.ndim == 1:
            yield name, values
        else:
            prefix = name if name == MATRIX else f"{name}_"
            yield from ((f"{prefix}{j}", column) for j, column in enumerate(values.T))


FORMATS = {
    ".zarr": Format(_write_zarr, _is_our_zarr),
    ".npy": Format(_write_npy, _is_our_npy),
    ".parquet": Format(_write_parquet, _is_our_parquet),
    ".csv": Format(_write_csv, _is_our_csv),
}

"""The formats of row outputs. Each can write batches in order, and recognise its own work."""

import ast
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from bigmm.errors import StorageError
from bigmm.sources.table import made_up_names

Batch = dict[str, Any]  # NumPy results, where a 2D one is a run of numbered columns, and kept Arrow columns
MATRIX = ""  # the name of the only entry in a batch of plain rows

RESULT_NAME = re.compile(r"label|log_density|proba(_\d+)?")

_MARK = {"written_by": "bigmm"}
_NPY_HEADER_BYTES = 320  # valid, but longer than NumPy's own for a matrix, which marks the file


class About(NamedTuple):
    """What is known of plain rows."""

    columns: tuple[str, ...] | None = None
    derived: tuple[str, ...] = ()  # the steps that they have been through, which must not be replayed on them

    @property
    def mark(self) -> dict[str, str]:
        steps = "\n".join(" ".join(step.split()) for step in self.derived)
        return _MARK | ({"derived": steps} if steps else {})


class Format(NamedTuple):
    write: Callable[[Path, Iterator[Batch], int, About], None]
    is_ours: Callable[[Path], bool]


def beside(kept: Batch, results: Batch) -> Batch:
    """The input's columns and then the results. A kept `label` becomes `input_label`."""
    renamed = {f"input_{name}" if RESULT_NAME.fullmatch(name) else name: values for name, values in kept.items()}
    if len(renamed) < len(kept):
        raise StorageError("Two kept columns would both be written as input_NAME. Keep only one of them.")
    return renamed | results


def _write_zarr(path: Path, batches: Iterator[Batch], n_rows: int, about: About) -> None:
    batches = ({name: _as_numpy(name, values) for name, values in batch.items()} for batch in batches)
    first, start = next(batches), 0
    if MATRIX not in first:
        zarr.create_group(path, attributes=dict(_MARK))
    attributes = {**about.mark, "columns": about.columns} if about.columns and MATRIX in first else about.mark
    arrays = {name: _create_array(path, name, values, n_rows, attributes) for name, values in first.items()}
    for batch in chain([first], batches):
        for name, values in batch.items():
            arrays[name][start : start + len(values)] = values
        start += len(values)


def _create_array(path: Path, name: str, first: np.ndarray, n_rows: int, attributes: dict[str, Any]) -> zarr.Array:
    least = min(n_rows, max(2**13 if first.ndim == 1 else 2**22 // first[:1].nbytes, 1))  # whatever the first batch
    return zarr.create_array(
        path,
        name=name.replace("/", "_") or None,
        shape=(n_rows, *first.shape[1:]),
        chunks=(len(first) if first.nbytes > 2**16 else least, *first.shape[1:]),
        dtype=first.dtype,
        compressors=[Crc32cCodec()],  # compression saves little on floats, and would slow every pass
        attributes=dict(attributes),
        config={"write_empty_chunks": True},
    )


def _as_numpy(name: str, values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values
    from pyarrow import types

    if "string" in str(values.type) and not types.is_nested(values.type):
        return np.array(values.cast("string").fill_null("").to_numpy(), np.dtypes.StringDType())
    array = np.asarray(values.to_numpy())
    if array.dtype == object or (values.null_count and types.is_integer(values.type)):
        raise StorageError(f"Zarr cannot hold column {name!r}, of type {values.type} or with gaps. Write Parquet.")
    return array


def _is_our_zarr(path: Path) -> bool:
    """A group is ours only if the user has added nothing to it."""
    metadata = json.loads((path / "zarr.json").read_bytes())
    members = [entry for entry in path.iterdir() if entry.name != "zarr.json" and metadata["node_type"] == "group"]
    return metadata["attributes"].items() >= _MARK.items() and all(map(_is_our_zarr, members))


def _write_npy(path: Path, batches: Iterator[Batch], n_rows: int, about: About) -> None:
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


def _write_parquet(path: Path, batches: Iterator[Batch], n_rows: int, about: About) -> None:
    import pyarrow.parquet

    first = next(tables := _tables(batches, about))
    with pyarrow.parquet.ParquetWriter(path, first.schema, use_dictionary=["label", "@file"]) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _is_our_parquet(path: Path) -> bool:
    import pyarrow.parquet

    return bool((pyarrow.parquet.read_schema(path).metadata or {}).get(b"written_by") == b"bigmm")


def _write_csv(path: Path, batches: Iterator[Batch], n_rows: int, about: About) -> None:
    from bigmm.storage.csv_output import write_csv

    write_csv(path, _tables(batches, about))


def _is_our_csv(path: Path) -> bool:
    from bigmm.storage.csv_output import is_our_csv

    return is_our_csv(path)


def _tables(batches: Iterator[Batch], about: About) -> Iterator[Any]:
    import pyarrow

    return (pyarrow.table(dict(_flat_columns(batch, about)), metadata=about.mark) for batch in batches)


def _flat_columns(batch: Batch, about: About) -> Iterator[tuple[str, Any]]:
    for name, values in batch.items():
        if name == MATRIX:
            yield from zip(about.columns or made_up_names(values.shape[1]), values.T, strict=True)
        elif getattr(values, "ndim", 1) == 1:
            yield name, values
        else:
            yield from ((f"{name}_{j}", column) for j, column in enumerate(values.T))


FORMATS = {
    ".zarr": Format(_write_zarr, _is_our_zarr),
    ".npy": Format(_write_npy, _is_our_npy),
    ".parquet": Format(_write_parquet, _is_our_parquet),
    ".csv": Format(_write_csv, _is_our_csv),
}

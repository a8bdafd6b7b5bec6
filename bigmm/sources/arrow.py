"""Arrow's types as fields, and its arrays as numbers. Parquet files and frames in memory both come this way."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from bigmm.errors import InputError
from bigmm.sources.arrow_arrays import number_dtype, to_numpy
from bigmm.sources.table import EMPTY, FLAG, INDEX, TEXT, TIME, Field, Piece, element_names, is_index_name
from bigmm.wording import counted


def fields_of(schema: pa.Schema, first_values: Callable[[str], Any]) -> list[Field]:
    """`first_values` gives the start of a column, from which the length of its lists is found."""
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    return [_field(f, f.name in index or is_index_name(f.name), first_values) for f in schema]


def piece_of(batch: Any, first_row: int, numbers: Sequence[Field], verbatim: Sequence[Field], name: str) -> Piece:
    piece = Piece(first_row, batch.num_rows, {}, {field.name: batch.column(field.name) for field in verbatim})
    for field in numbers:
        values = batch.column(field.name)
        piece.numbers[field.name] = _list_rows(values, field, piece, name) if field.labels else as_numbers(values)
    return piece


def as_numbers(values: Any) -> np.ndarray:
    if types.is_decimal(values.type):
        values = values.cast(pa.string())  # the direct cast does not always give the nearest float
    return to_numpy(values.cast(pa.float64(), safe=False) if number_dtype(values.type) is None else values)


def _field(stored: pa.Field, is_index: bool, first_values: Callable[[str], Any]) -> Field:
    name, kind = stored.name, getattr(stored.type, "storage_type", stored.type)
    if _is_period(stored) and not is_index:
        return Field(name, None, TIME)
    if _is_list(kind) and (dtype := _dtype(kind.value_type)):
        lengths = [kind.list_size] if types.is_fixed_size_list(kind) else _lengths(first_values(name))
        if len(lengths) == 1 and lengths[0]:
            return Field(name, dtype, labels=element_names(name, lengths[0]))
        return Field(name, None, "lists of varying length" if len(lengths) > 1 else EMPTY)
    return Field(name, _dtype(kind), INDEX if is_index else _unfit(kind))


def _dtype(kind: pa.DataType) -> np.dtype | None:
    if types.is_boolean(kind) or types.is_null(kind):
        return np.dtype(bool)
    if types.is_dictionary(kind):
        return _dtype(kind.value_type)
    return np.dtype(float) if types.is_decimal(kind) else number_dtype(kind)


def _unfit(kind: pa.DataType) -> str | None:
    reasons = (
        (types.is_null, EMPTY),
        (types.is_boolean, FLAG),
        (types.is_temporal, TIME),
        (types.is_nested, "nested values"),
    )
    return next((reason for test, reason in reasons if test(kind)), None if _dtype(kind) else TEXT)


def _is_period(stored: pa.Field) -> bool:
    """pandas stores periods as whole numbers. Until it registers their type, only the metadata names it."""
    noted = (stored.metadata or {}).get(b"ARROW:extension:name")
    return bool(noted == b"pandas.period" or getattr(stored.type, "extension_name", None) == "pandas.period")


def _is_list(kind: pa.DataType) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _lengths(lists: Any) -> list[int]:
    return list(pc.list_value_length(lists).drop_null().unique().to_pylist())


def _list_rows(lists: Any, field: Field, piece: Piece, name: str) -> np.ndarray:
    """A null list is a row of gaps."""
    lists, width = getattr(lists, "storage", lists), len(field.columns)
    if (row := pc.index(pc.not_equal(pc.list_value_length(lists), width), True).as_py()) >= 0:
        raise InputError(
            f"{name} has a list of {counted(len(lists[row]), 'value')} at {piece.place(row)}, "
            f"column {field.name!r}, where others have {width}. Correct it, or leave the column out with --exclude."
        )
    present = as_numbers(lists.flatten()).reshape(-1, width)
    if not lists.null_count:
        return present
    rows = np.full((len(lists), width), np.nan, np.result_type(present.dtype, np.float32))
    rows[lists.is_valid().to_numpy(zero_copy_only=False)] = present
    return rows

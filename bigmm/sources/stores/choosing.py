"""Which arrays of a store make the table: a matrix, an array of records, or a group of columns."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bigmm.errors import InputError
from bigmm.sources.source import refuse_non_matrix
from bigmm.sources.stores.packing import Packing
from bigmm.sources.stores.store import Part, Store, Stored, StoreTable
from bigmm.sources.table import FLAG, INDEX, TEXT, TIME, Field, element_names, made_up_names
from bigmm.wording import counted, listed


def choose_table(store: Store, wanted: str | None) -> StoreTable:
    """`wanted` names an array or a group. Without it, the store must leave no doubt."""
    arrays = _without_bounds(store.arrays(), wanted)
    path = "" if "" in arrays else _only_table(store, arrays) if wanted is None else wanted.strip("/")
    if path in arrays:
        return _array_table(store, arrays[path], arrays)
    members = [array for array in arrays.values() if array.group == path and len(array.shape) in (1, 2)]
    if not members:
        raise InputError(f"{store.name} has no array {wanted!r}. Choose one with --array: {_choices(arrays)}.")
    return StoreTable(store, [part for array in _of_one_length(store, members) for part in parts_of(array)])


def parts_of(array: Stored) -> Iterator[Part]:
    if array.dtype.names is None:
        packing = Packing.of(array.attributes, array.dtype, array.path)
        field = field_of(array.name, packing.dtype if packing else array.dtype, array.shape[1:])
        yield Part(replace(field, unfit=_declared_unfit(array) or field.unfit), array, None, packing)
    for member in array.dtype.names or ():
        yield Part(
            field_of(member, array.dtype[member].base, array.shape[1:] + array.dtype[member].shape), array, member
        )


def field_of(name: str, dtype: np.dtype, row_shape: tuple[int, ...]) -> Field:
    if len(row_shape) > 1 or 0 in row_shape:
        return Field(name, None, "nested values")
    labels = element_names(name, row_shape[0]) if row_shape else None
    unfit = {"b": FLAG, "M": TIME, "m": TIME, "c": "complex numbers"}.get(dtype.kind, TEXT)
    return Field(name, dtype if dtype.kind in "biuf" else None, None if dtype.kind in "iuf" else unfit, labels)


def _without_bounds(arrays: dict[str, Stored], wanted: str | None) -> dict[str, Stored]:
    """By the CF conventions, a coordinate may name an array that holds the edges of its cells."""
    declared = ((a.group, a.attributes.get(key)) for a in arrays.values() for key in ("bounds", "climatology"))
    bounds = {f"{group}/{_as_text(name)}".lstrip("/") for group, name in declared if isinstance(name, str | bytes)}
    bounds -= {(wanted or "").strip("/"), ""}
    return {path: array for path, array in arrays.items() if path not in bounds}


def _declared_unfit(array: Stored) -> str | None:
    if " since " in str(array.attributes.get("units")) or "timedelta" in str(array.attributes.get("dtype")):
        return TIME
    if array.attributes.get("dtype") == "bool":
        return FLAG
    return INDEX if array.dimensions == (array.name,) else None


def _only_table(store: Store, arrays: dict[str, Stored]) -> str:
    """The only matrix or array of records, unless columns outweigh it; or else the only group of columns."""
    tables = [a for a in arrays.values() if a.dtype.names or (len(a.shape) == 2 and a.dtype.kind in "biuf")]
    tables = [a for a in tables if _declared_unfit(a) != TIME]
    columns = [a for a in arrays.values() if len(a.shape) == 1 and a.dtype.kind in "iuf" and not _declared_unfit(a)]
    if len(tables) == 1:
        if _outweighs(tables[0], columns):
            return tables[0].path
    elif len(arrays) == 1:
        return next(iter(arrays))
    elif not tables and len({a.group for a in columns}) == 1 and all(len(a.shape) < 3 for a in arrays.values()):
        return columns[0].group
    if not arrays:
        raise InputError(f"{store.name} has no array in it.")
    raise InputError(
        f"{store.name} holds several arrays. Choose one, or a group of columns, with --array: {_choices(arrays)}."
    )


def _outweighs(table: Stored, columns: Sequence[Stored]) -> bool:
    """Whether the columns are mere notes on the table, such as labels of its rows, and not the data themselves."""
    longer = [column for column in columns if column.shape[0] > table.shape[0]]
    if table.name.lower() in ("x", "data", "features"):
        return all(column.shape == table.shape[1:] for column in longer)  # one value for each of its columns
    beside = Counter(column.group for column in columns if column.shape[0] == table.shape[0])
    return not longer and max(beside.values(), default=0) <= 2


def _choices(arrays: dict[str, Stored]) -> str:
    return listed(sorted({array.group or "/" for array in arrays.values()} | set(arrays)), 20)


def _of_one_length(store: Store, members: Sequence[Stored]) -> list[Stored]:
    """The columns of a group. Coordinates and text of other lengths describe them, and are passed over."""
    columns = [array for array in members if array.dtype.kind in "iufV" and not _declared_unfit(array)] or members
    if odd := next((array for array in columns if array.shape[0] != columns[0].shape[0]), None):
        raise InputError(
            f"In {store.name}, {odd.path} has {counted(odd.shape[0], 'row')} and {columns[0].path} has "
            f"{columns[0].shape[0]:,}, so they are not one table. Choose one with --array."
        )
    return [array for array in members if array.shape[0] == columns[0].shape[0]]


def _array_table(store: Store, array: Stored, arrays: dict[str, Stored]) -> StoreTable:
    if len(array.shape) == 1 and (array.dtype.names or array.path):
        return StoreTable(store, list(parts_of(array)))
    refuse_non_matrix(f"{store.name}/{array.path}".rstrip("/"), array.shape, array.dtype)
    (matrix,), labels = parts_of(array), _labels(store, array, arrays)
    field = replace(matrix.field, unfit=None, labels=labels or made_up_names(array.shape[1]))
    beside = [
        part._replace(field=replace(part.field, unfit=part.field.unfit or f"not part of {array.name}"))
        for other in arrays.values()
        if other.group == array.group and other.shape == array.shape[:1] and not other.dtype.names
        for part in parts_of(other)
    ]
    return StoreTable(store, [matrix._replace(field=field), *beside], named=bool(labels))


def _labels(store: Store, matrix: Stored, arrays: dict[str, Stored]) -> tuple[str, ...] | None:
    """Column names: in an attribute, as `bigmm convert` leaves them, or in xarray's coordinate."""
    names = matrix.attributes.get("columns", ())
    coordinate = arrays.get(f"{matrix.group}/{matrix.dimensions[1]}".lstrip("/")) if matrix.dimensions else None
    if coordinate and coordinate.dtype.kind in "OSTU":
        with store.reading() as read:
            names = read(coordinate.path, 0, coordinate.shape[0])
    if np.shape(names) != matrix.shape[1:]:
        return None
    return tuple(map(_as_text, names))


def _as_text(name: object) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)

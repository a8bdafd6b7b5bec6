"""What pandas saved in HDF5. Its own reader unpickles what it finds, and loads a fixed frame whole."""

import pickletools
import re
from collections.abc import Iterator
from dataclasses import replace

from bigmm.errors import InputError
from bigmm.sources.stores.choosing import choose_table, field_of
from bigmm.sources.stores.hdf5 import Hdf5Store
from bigmm.sources.stores.store import Part, Stored, StoreTable
from bigmm.sources.table import FLAG, INDEX, TEXT, TIME, Field
from bigmm.wording import listed

_CATEGORIES = re.compile(r"/meta/[^/]+/meta$")  # a series that lists the categories of a frame's column
_DECLARED = {"datetime": TIME, "timedelta": TIME, "bool": FLAG, "category": TEXT}


def open_hdf5(path: str, wanted: str | None) -> StoreTable:
    store = Hdf5Store(path)
    kinds = {group: kind for group, found in store.groups.items() if (kind := found.get("pandas_type")) in _LAYOUTS}
    kinds = {g: kind for g, kind in kinds.items() if not _CATEGORIES.search(g)}
    if wanted is None and len(kinds) > 1:
        raise InputError(f"{store.name} holds several frames. Choose one with --array: {listed(sorted(kinds))}.")
    group = next(iter(kinds), None) if wanted is None else wanted.strip("/")
    if group is None or group not in kinds:
        return choose_table(store, wanted)
    try:
        parts, order = _LAYOUTS[kinds[group]](store, group)
    except (KeyError, ValueError) as error:
        raise InputError(
            f"The frame {group} of {store.name} is empty, or has names that bigmm cannot read, such as several "
            "levels of them. Save it as Parquet."
        ) from error
    table = StoreTable(store, parts)
    place = {name: j for j, name in enumerate(order)}  # pandas stores columns by type, not in their order
    table.columns = dict(sorted(table.columns.items(), key=lambda item: place.get(item[0], -1)))
    return table


def _fixed_parts(store: Hdf5Store, group: str) -> tuple[list[Part], list[str]]:
    def names(array: str) -> list[str]:
        with store.reading() as read:
            values = read(f"{group}/{array}", 0, arrays[f"{group}/{array}"].shape[0]).tolist()
        return [value.decode() if isinstance(value, bytes) else str(value) for value in values]

    arrays, parts = store.arrays(), []
    for i in range(store.groups[group]["nblocks"]):
        block = arrays[f"{group}/block{i}_values"]
        field = _block_field(block.name, block, None, names(f"block{i}_items"), str(block.attributes.get("value_type")))
        parts.append(Part(field, block))
    parts += _index_parts(arrays.get(f"{group}/axis1"))
    return sorted(parts, key=lambda part: part.field.dtype is None), names("axis0")


def _series_parts(store: Hdf5Store, group: str) -> tuple[list[Part], list[str]]:
    values, name = store.arrays()[f"{group}/values"], next(_pickled_names(store.groups[group].get("name")), "values")
    field = _block_field(name, values, None, [name], str(values.attributes.get("value_type")))
    return [Part(field, values), *_index_parts(store.arrays().get(f"{group}/index"))], [name]


def _index_parts(index: Stored | None) -> Iterator[Part]:
    if index:
        name = next(_pickled_names(index.attributes.get("name")), "index")
        yield Part(replace(field_of(name, index.dtype, ()), unfit=INDEX), index)


def _table_parts(store: Hdf5Store, group: str) -> tuple[list[Part], list[str]]:
    array = store.arrays()[f"{group}/table"]
    index, *members = array.dtype.names or ()
    parts = [Part(replace(field_of(index, array.dtype[index], ()), unfit=INDEX), array, index)]
    levels = {*_pickled_names(store.groups[group].get("levels", b""))}
    for member in members:
        labels = list(_pickled_names(array.attributes[f"{member}_kind"]))
        declared = f"{array.attributes.get(f'{member}_dtype')} {array.attributes.get(f'{member}_meta')}"
        field = _block_field(member, array, member, labels, declared)
        parts.append(Part(replace(field, unfit=INDEX) if member in levels else field, array, member))
    return parts, list(_pickled_names(store.groups[group]["non_index_axes"]))[1:]


def _block_field(name: str, array: Stored, member: str | None, labels: list[str], declared: str) -> Field:
    dtype = array.dtype[member] if member else array.dtype
    row_shape = dtype.shape if member else array.shape[1:]
    if dtype.hasobject or "category" in declared:
        return Field(name, None, TEXT, tuple(labels), readable=False)  # pickled, or codes that stand for the values
    if len(labels) != (row_shape[0] if row_shape else 1):
        raise ValueError(labels)
    field = field_of(name if row_shape else labels[0], dtype.base, row_shape)
    unfit = next((why for word, why in _DECLARED.items() if word in declared), field.unfit)
    return replace(field, unfit=unfit, labels=tuple(labels) if row_shape else None)


def _pickled_names(attribute: object) -> Iterator[str]:
    """The strings and whole numbers in an attribute, found by reading a pickle's text and not by running it."""
    if not isinstance(attribute, bytes) or not attribute.endswith(b"."):
        yield from [attribute.decode()] if isinstance(attribute, bytes) and attribute else []
        return
    for operation, argument, _ in pickletools.genops(bytes(attribute)):
        if operation.name in ("UNICODE", "STRING", "INT", "LONG"):
            yield str(argument)


_LAYOUTS = {
    b"frame": _fixed_parts,
    b"series": _series_parts,
    b"frame_table": _table_parts,
    b"series_table": _table_parts,
}

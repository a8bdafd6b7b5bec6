"""Rows as CSV that is safe to open in a spreadsheet."""

import logging
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bigmm.errors import StorageError
from bigmm.sources.preparing import FILE, ROW
from bigmm.storage.formats import RESULT_NAME

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^\s*[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*$"

# CSV has no room for a mark. But other writers quote all names, or only those that need it, and bigmm does neither.
_QUOTED = r'"(?:[^"]|"")*",'
_OUR_HEADER = rf'({_QUOTED})*label,log_density(,proba_\d+)*|"[^",]*",({_QUOTED})*[^",]+'


def write_csv(path: Path, tables: Iterator[pa.Table]) -> None:
    first, defused = next(tables), set[str]()
    with path.open("wb") as file:
        file.write(_header(first.column_names, defused).encode())
        for table in chain([first], tables):
            columns = [_as_cells(table[name], name, defused) for name in table.column_names]
            options = pyarrow.csv.WriteOptions(include_header=False)
            pyarrow.csv.write_csv(pa.table(columns, table.column_names), file, options)
    if defused:
        logging.getLogger("bigmm").warning(
            "Text that a spreadsheet would run as a formula gained a leading apostrophe, in column %s. "
            "Write Parquet to keep it unchanged.",
            ", ".join(map(repr, sorted(defused))),
        )


def is_our_csv(path: Path) -> bool:
    with path.open(encoding="utf-8", newline="") as file:
        return bool(re.fullmatch(f"({_OUR_HEADER})\n", file.readline(2**24)))


def _header(names: list[str], defused: set[str]) -> str:
    def quoted(name: str) -> str:
        if name not in (FILE, ROW):
            name = _as_cells(pa.array([name]), name, defused)[0].as_py()
        return '"{}"'.format(name.replace('"', '""'))

    cells = [quoted(name) for name in names]
    if "log_density" in names:
        cells = [name if RESULT_NAME.fullmatch(name) else cell for name, cell in zip(names, cells, strict=True)]
    elif len(names) > 1 and re.fullmatch(r"\w[^\",\r\n]*", names[-1]):
        cells[-1] = names[-1]
    return ",".join(cells) + "\n"


def _as_cells(values: pa.ChunkedArray, name: str, defused: set[str]) -> pa.ChunkedArray:
    if pa.types.is_primitive(values.type) or pa.types.is_decimal(values.type):
        return values
    try:
        texts = values.cast(pa.string())
    except pa.ArrowException:
        raise StorageError(f"CSV cannot hold column {name!r}, of type {values.type}. Write Parquet.") from None
    runs = pc.and_not(pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _NUMBER))
    if not pc.any(runs).as_py():
        return texts
    defused.add(name)
    return pc.if_else(runs, pc.binary_join_element_wise("'", texts, ""), texts)

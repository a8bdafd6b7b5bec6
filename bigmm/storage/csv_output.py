"""Rows as CSV that is safe to open in a spreadsheet."""

import logging
import re

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bigmm.errors import StorageError
from bigmm.sources.arrow_arrays import texts_to_arrow
from bigmm.sources.preparing import FILE, ROW
from bigmm.storage.formats import RESULT_NAME, About, Batch, Saved, as_table
from bigmm.storage.places import Place
from bigmm.storage.tapes import open_tape

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^\s*[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*$"

# CSV has no room for a mark. But other writers quote all names, or only those that need it, and bigmm does neither.
_QUOTED = r'"(?:[^"]|"")*",'
_OUR_HEADER = rf'({_QUOTED})*label,log_density(,(proba|top_label|top_proba)_\d+)*|"[^",]*",({_QUOTED})*[^",]+'


class CsvWriter:
    def __init__(self, draft: Place, n_rows: int, about: About, saved: Saved) -> None:
        self._tape, self._about = open_tape(draft / "rows", saved.get("length", 0)), about
        self._defused: set[str] = set(saved.get("defused", ()))

    def add(self, batch: Batch) -> None:
        table = as_table(batch, self._about)
        if not self._tape.length:
            self._tape.write(_header(table.column_names, self._defused).encode())
        columns = [_as_cells(table[name], name, self._defused) for name in table.column_names]
        options, sink = pyarrow.csv.WriteOptions(include_header=False), pa.BufferOutputStream()
        pyarrow.csv.write_csv(pa.table(columns, table.column_names), sink, options)
        self._tape.write(sink.getvalue())

    def save(self) -> Saved:
        return {"length": self._tape.save(), "defused": sorted(self._defused)}

    def finish(self) -> None:
        self._tape.save()
        if self._defused:
            logging.getLogger("bigmm").warning(
                "Text that a spreadsheet would run as a formula gained a leading apostrophe, in column %s. "
                "Write Parquet to keep it unchanged.",
                ", ".join(map(repr, sorted(self._defused))),
            )

    def publish(self, target: Place) -> None:
        self._tape.publish(target)

    @staticmethod
    def recognises(place: Place) -> bool:
        line, newline, _ = place.call("cat_file", start=0, end=2**24).partition(b"\n")
        return bool(newline and re.fullmatch(_OUR_HEADER, line.decode()))


def _header(names: list[str], defused: set[str]) -> str:
    def quoted(name: str) -> str:
        if name not in (FILE, ROW):
            name = _as_cells(texts_to_arrow([name]), name, defused)[0].as_py()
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

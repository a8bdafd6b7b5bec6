"""Parquet files, with the keys of Hive's partition folders as further columns."""

import contextlib
import functools
import re
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigmm.errors import InputError
from bigmm.sources import arrow
from bigmm.sources.access import open_file
from bigmm.sources.credentials import public
from bigmm.sources.stray_words import FRACTION, JUDGED_ROWS, refuse_stray_word
from bigmm.sources.table import EMPTY, TEXT, Bookmark, Field, Piece, Table, distinct, spans

_BUFFERED_BYTES = 2**24  # of encoded pages, over all columns; by default a whole row group is held


class ParquetTable(Table):
    seekable = chunks_are_streams = has_nulls = True

    def __init__(self, path: str) -> None:
        self.path, self.name, self._opening = path, public(path), uuid.uuid4().hex
        with self._file() as file:
            sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            self.chunk_edges, self.n_rows = list(accumulate(sizes, initial=0))[:-1], sum(sizes)
            names = file.schema_arrow.names
            if distinct(names) != names:
                raise InputError(f"{self.name} has two columns of one name. Rename one of them.")
            self._keys = {key: value for key, value in _partition_keys(self.name).items() if key not in names}
            self._leaves = {file.schema.column(j).path: j for j in range(len(file.schema))}
            stored = arrow.fields_of(file.schema_arrow, functools.partial(_first_values, file))
        keys = (Field(key, _key_dtype(value), "a partition key") for key, value in self._keys.items())
        self.fields = [*stored, *keys]

    def pieces(self, numbers: Sequence[Field], verbatim: Sequence[Field], rows: range | None = None) -> Iterator[Piece]:
        return self._pieces(numbers, verbatim, rows or range(self.n_rows or 0), in_task=bool(rows))

    def pieces_from(self, numbers: Sequence[Field], verbatim: Sequence[Field], bookmark: Bookmark) -> Iterator[Piece]:
        return self._pieces(numbers, verbatim, range(bookmark[0], self.n_rows or 0), in_task=False)

    def _pieces(
        self, numbers: Sequence[Field], verbatim: Sequence[Field], rows: range, in_task: bool
    ) -> Iterator[Piece]:
        fields = [*numbers, *verbatim]
        if not rows:
            return
        groups = range(bisect_right(self.chunk_edges, rows.start) - 1, bisect_left(self.chunk_edges, rows.stop))
        names, at = list(dict.fromkeys(field.name for field in fields)), self.chunk_edges[groups.start]
        stored, size = [name for name in names if name not in self._keys], len(next(spans(range(2**30), fields)))
        with self._file(len(stored)) as file:
            for batch in file.iter_batches(size, list(groups), stored, use_threads=not in_task):
                start, stop = max(rows.start, at), min(rows.stop, at + batch.num_rows)
                if start < stop:
                    part = self._with_keys(batch.slice(start - at, stop - start), names)
                    yield arrow.piece_of(part, start, numbers, verbatim, self.name)
                if (at := at + batch.num_rows) >= rows.stop:
                    return
        raise InputError(f"{self.name} ends after {at:,} of its {self.n_rows:,} rows. Copy or write it again.")

    def unfit(self, field: Field) -> str | None:
        if field.name not in self._leaves:
            return field.unfit
        if field.unfit == TEXT:
            with self._file() as file:
                batches = file.iter_batches(JUDGED_ROWS, columns=[field.name], use_threads=False)
                refuse_stray_word((batch.column(field.name) for batch in batches), FRACTION, field.name, self.name)
        footer = _footer(self.path, self._opening)
        chunks = (footer.row_group(i).column(self._leaves[field.name]) for i in range(footer.num_row_groups))
        return EMPTY if all(c.is_stats_set and c.statistics.null_count == c.num_values for c in chunks) else field.unfit

    def _with_keys(self, batch: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
        for key in self._keys.keys() & names:
            batch = batch.append_column(key, pa.repeat(self._keys[key], batch.num_rows))
        return batch

    @contextlib.contextmanager
    def _file(self, n_columns: int = 1) -> Iterator[pq.ParquetFile]:
        buffer = min(max(_BUFFERED_BYTES // max(n_columns, 1), 2**12), 2**22 if "://" in self.path else 2**16)
        try:
            with _open(self.path) as file:
                footer = _footer(self.path, self._opening)
                yield pq.ParquetFile(
                    file, metadata=footer, pre_buffer=False, buffer_size=buffer, page_checksum_verification=True
                )
        except (pa.ArrowException, OSError) as error:
            reason = str(error).partition("\n")[0].rstrip(".")
            raise InputError(f"{self.name} is truncated or damaged ({reason}). Copy or write it again.") from error


def _open(path: str) -> Any:
    return open_file(path) if "://" in path else pa.OSFile(path)  # which reads without the GIL


@functools.lru_cache(maxsize=16)
def _footer(path: str, opening: str) -> pq.FileMetaData:
    """Too large to send with each task, and too slow to parse in each. `opening` tells a file from its rewrite."""
    with _open(path) as file:
        return pq.read_metadata(file)


def _first_values(file: pq.ParquetFile, name: str) -> Any:
    columns = (batch.column(name) for batch in file.iter_batches(256, columns=[name]))
    present = (values for values in columns if values.null_count < len(values))
    return next(present, pa.array([], file.schema_arrow.field(name).type))


def _partition_keys(path: str) -> dict[str, Any]:
    return {unquote(key): _key_value(unquote(text)) for key, text in re.findall(r"([^/=]+)=([^/]*)(?=/)", path)}


def _key_value(text: str) -> int | str | None:
    if text == "__HIVE_DEFAULT_PARTITION__":
        return None
    return int(text) if re.fullmatch(r"-?[1-9]\d{0,17}|0", text) else text


def _key_dtype(value: int | str | None) -> np.dtype | None:
    is_number = not isinstance(value, str) or re.fullmatch(r"-?\d+(\.\d+)?", value)
    return np.dtype(float) if is_number else None

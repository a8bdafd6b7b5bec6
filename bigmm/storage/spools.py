"""Rows whose number is not known until the last has come, for formats that need it first."""

import contextlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from bigmm.errors import StorageError
from bigmm.storage.scratch import scratch_root

_BATCH_ROWS = 2**16


@contextlib.contextmanager
def spooled(tables: Iterable[pa.Table], folder: str | None) -> Iterator[tuple[int, Iterator[pa.Table]]]:
    """The number of rows in one or more tables, and the rows again, from a nameless file in `folder`."""
    place = scratch_root(folder)
    with contextlib.ExitStack() as stack:
        with _explained(place):
            place.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(tempfile.TemporaryFile(dir=place))
        n_rows = n_batches = 0
        for table in _regrouped(tables):
            with _explained(place), pa.ipc.new_stream(file, table.schema) as writer:
                writer.write(table)
            n_rows, n_batches = n_rows + len(table), n_batches + 1
        file.seek(0)
        yield n_rows, (pa.ipc.open_stream(file).read_all() for _ in range(n_batches))


def _regrouped(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """In batches of one size, but for the last. There is one even if there are no rows."""
    waiting: list[pa.Table] = []
    n_waiting = 0
    for table in tables:
        if len(table) or not waiting:
            waiting.append(table)
            n_waiting += len(table)
        while n_waiting > _BATCH_ROWS:
            whole = pa.concat_tables(waiting)
            yield whole[:_BATCH_ROWS].combine_chunks()
            waiting, n_waiting = [whole[_BATCH_ROWS:]], n_waiting - _BATCH_ROWS
    yield pa.concat_tables(waiting).combine_chunks()


@contextlib.contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot hold the rows in {folder} ({error.strerror or error}). Name a place with --scratch."
        ) from error

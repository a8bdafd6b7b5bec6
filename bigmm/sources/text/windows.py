"""Rows from evenly spaced places in plain text, found by byte and not by line."""

import contextlib
from collections.abc import Iterator, Sequence

from bigmm.errors import InputError
from bigmm.sources.access import locate
from bigmm.sources.table import Field, Piece
from bigmm.sources.text import streams
from bigmm.sources.text.parsing import Parser
from bigmm.sources.text.reader import TextTable


def seekable_bytes(table: TextTable) -> int | None:
    """The file's size, if a line can be found from any byte: so not if it is packed, in UTF-16 or cut by --lines."""
    if table.reading.lines:
        return None
    fs, location = locate(table.path)
    first = next(streams.chunks(table.path, table.reading.encoding, 1, None, 256))
    stored = _as_read(fs.cat_file(location, 0, 2 * len(first.data) + 3), table).removeprefix(b"\xef\xbb\xbf")
    return fs.size(location) if stored.startswith(first.data) else None


def pieces_at(
    table: TextTable, numbers: Sequence[Field], verbatim: Sequence[Field], windows: Sequence[range]
) -> Iterator[Piece]:
    """The rows that begin in each window of bytes, so that long and short rows are as likely to be met."""
    parser, (fs, location) = Parser(table.name, table.layout, table.numbers), locate(table.path)
    with fs.open(location, block_size=2**16) as file:
        for window in windows:
            file.seek(window.start)
            file.readline()
            if data := file.read(max(window.stop - file.tell(), 0)):
                chunk = streams.Chunk(1, _as_read(data + file.readline(), table))
                with contextlib.suppress(InputError):  # the window began or ended within a quoted cell
                    yield parser.piece(chunk, 0, numbers, verbatim)


def _as_read(data: bytes, table: TextTable) -> bytes:
    return data.decode(table.reading.encoding or "utf-8", "replace").replace("\r\n", "\n").encode()

"""A text file, compressed or not, as chunks of whole records."""

import bz2
import contextlib
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bigmm.errors import InputError
from bigmm.sources.access import STREAM_READ, open_file
from bigmm.sources.credentials import public

LONGEST_LINE = 2**25  # bytes
_CHUNK = 2**22


class Position(NamedTuple):
    """Where a chunk begins, so that reading can be taken up there and give the same chunks."""

    line: int = 1
    offset: int = 0  # in the unpacked UTF-8
    read_already: int = 0  # bytes of it that came with the chunk before


START = Position()


@dataclass(frozen=True)
class Chunk:
    """Whole lines in UTF-8, each ended by a newline. Arrow reads the bytes, so they are seldom decoded."""

    first_line: int  # counting from 1
    data: bytes
    position: Position = START

    @cached_property
    def n_lines(self) -> int:
        return int(np.count_nonzero(np.frombuffer(self.data, np.uint8) == ord("\n")))

    @cached_property
    def text(self) -> str:
        return self.data.decode()

    def between(self, first: int, last: int | None) -> "Chunk":
        if first <= self.first_line and (last is None or self.first_line + self.n_lines <= last + 1):
            return self
        start, stop = max(first - self.first_line, 0), None if last is None else max(last + 1 - self.first_line, 0)
        lines = self.data.splitlines(keepends=True)[start:stop]
        return replace(self, first_line=self.first_line + start, data=b"".join(lines))


def _only_member(file: Any) -> Any:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise zipfile.BadZipFile(f"it is an archive of {len(names)} files, not of one")
    return archive.open(names[0])


_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": lambda file: pa.CompressedInputStream(file, "gzip"),
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
    b"\x04\x22\x4d\x18": lambda file: pa.CompressedInputStream(file, "lz4"),
    b"PK\x03\x04": _only_member,
}


def chunks(
    path: str, encoding: str | None, first: int, last: int | None, size: int | None = None, start: Position = START
) -> Iterator[Chunk]:
    """The lines from `first` to `last`, or to the end, in chunks of about `size` bytes."""
    with _open_as_utf8(path, encoding, start.offset) as file:
        line = start.line
        for data, *place in _whole_records(file, public(path), size or _CHUNK, start):
            chunk = Chunk(line, data.removeprefix(b"\xef\xbb\xbf") if line == 1 else data, Position(line, *place))
            wanted = chunk.between(first, last)
            if wanted.data and (wanted.data.isascii() or wanted.text):  # decoding checks the rest
                yield wanted
            line += chunk.n_lines
            if last is not None and line > last:
                return


@contextlib.contextmanager
def _open_as_utf8(path: str, encoding: str | None, offset: int) -> Iterator[Any]:
    with open_file(path, STREAM_READ) as file:
        start = file.read(8)
        file.seek(0)
        decompress = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
        try:
            stream = decompress(file) if decompress else file
            stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8") if encoding else stream
            if stream is file:
                file.seek(offset)
            while stream is not file and offset and (skipped := stream.read(min(offset, _CHUNK))):
                offset -= len(skipped)
            yield stream
        except UnicodeError as error:
            raise InputError(
                f"{public(path)} is not {encoding or 'UTF-8'} text, nor Parquet, HDF5, Zarr or NumPy data. "
                "If it is text, name its encoding, such as --encoding cp1252 or --encoding utf-16."
            ) from error
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{public(path)} is truncated or cannot be unpacked ({error}). Copy it again, or unpack it."
            ) from error


def _whole_records(file: Any, name: str, size: int, start: Position) -> Iterator[tuple[bytes, int, int]]:
    """Each portion ends at the end of a line that is outside quotes, if one comes soon enough. Its place follows it."""
    offset, rest = start.offset, file.read(start.read_already)
    while fresh := file.read(max(size, len(rest))):
        data = rest + fresh
        end = _end_of_records(data, despite_quotes=len(rest) >= max(size, 2**16))
        if len(data) - end > LONGEST_LINE:
            raise InputError(f"{name} has a line longer than the limit, {LONGEST_LINE:,} bytes. Is it a table?")
        if end:
            yield _with_newlines(data[:end]), offset, len(rest)
        offset, rest = offset + end, data[end:]
    if rest:
        yield _with_newlines(rest).removesuffix(b"\n") + b"\n", offset, len(rest)


def _end_of_records(data: bytes, despite_quotes: bool) -> int:
    def line_start(before: int) -> int:  # a return at the very end may be half of a line ending
        newline = data.rfind(b"\n", 0, before)
        return max(newline, data.rfind(b"\r", newline + 1, min(before, len(data) - 1))) + 1

    end = line_start(len(data))
    is_in_quotes = not despite_quotes and b'"' in data and data.count(b'"', 0, end) % 2
    while is_in_quotes:
        earlier = line_start(data.rfind(b'"', 0, end))
        end, is_in_quotes = earlier, data.count(b'"', earlier, end) % 2 == 0
    return end


def _with_newlines(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data

"""A bounded amount of a table of any size, from as many places in it as its format makes cheap."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bigmm.sources.matrices import MatrixTable
from bigmm.sources.preparing import Preparer
from bigmm.sources.table import Piece, spans

_PLACES = 256
_FEWEST_CHUNKS = 8
_WIDEST_GAP = 1 / 32  # the share of the input that may go unseen at a stretch, and not be worth a word
_WINDOWED_VALUES = 2**23  # read where reading may begin at any row
_DECODED_VALUES = 2**27  # where a whole chunk, or all that comes before it, is the price of a row
_STREAMED_VALUES = 2**24  # where there is no seeking at all
_WHOLE_TEXT, _WINDOWED_TEXT = 2**25, 2**23  # bytes
_ROW_OVERHEAD = 4  # what a row costs besides its values, in values


class Part(NamedTuple):
    piece: Piece
    multiple: float = 1.0  # how many rows of the table each of its rows stands for
    is_cut_short: bool = False  # whether much of what follows it goes unseen


def parts(preparer: Preparer, share: float, numbered: bool = False) -> Iterator[Part]:
    """`share` is this table's fraction of the effort. `numbered` asks that each piece know its first row."""
    table = preparer.table
    width = sum(len(field.columns) for field in preparer.number_fields + preparer.text_fields) + _ROW_OVERHEAD
    if table.seekable or isinstance(table, MatrixTable):
        return _by_row(preparer, share, width)
    if table.in_memory:
        return map(Part, preparer.pieces())
    if not numbered and (found := _by_byte(preparer, share)):
        return iter(found)
    return _from_the_start(preparer, share * _STREAMED_VALUES / width)


def evenly_spaced(count: int, total: int) -> list[int]:
    """The middles of `count` equal parts of range(total), or all of it."""
    count = min(count, total)
    return [(2 * i + 1) * total // (2 * count) for i in range(count)]


def _by_row(preparer: Preparer, share: float, width: int) -> Iterator[Part]:
    n_rows, edges, n_places = preparer.table.n_rows or 0, preparer.table.chunk_edges, math.ceil(share * _PLACES)
    windowed, decoded = (math.ceil(share * values / width) for values in (_WINDOWED_VALUES, _DECODED_VALUES))
    if n_rows <= windowed or (n_rows <= decoded and 0 < len(edges) <= n_places):
        yield from map(Part, preparer.pieces())
    elif not edges or n_rows / len(edges) <= windowed / n_places:
        length = math.ceil(windowed / n_places)
        for middle in evenly_spaced(n_places, n_rows):
            rows = range(n_rows)[max(middle - length // 2, 0) :][:length]
            yield from (Part(piece, n_rows / n_places / len(rows)) for piece in preparer.pieces(rows))
    else:
        yield from _by_chunk(preparer, share, decoded, edges)


def _by_chunk(preparer: Preparer, share: float, allowed: int, edges: Sequence[int]) -> Iterator[Part]:
    """The chunks that hold evenly spaced rows. Of one that is a stream, only the beginning need be paid for."""
    n_rows, is_stream = preparer.table.n_rows or 0, preparer.table.chunks_are_streams
    price = min(n_rows // len(edges), len(next(spans(range(n_rows), preparer.number_fields))) if is_stream else n_rows)
    n_places = min(max(allowed // price, math.ceil(share * _FEWEST_CHUNKS)), math.ceil(share * _PLACES), n_rows)
    hits = Counter(bisect_right(edges, row) for row in evenly_spaced(n_places, n_rows))
    for following, count in hits.items():
        chunk = range(edges[following - 1], edges[following] if following < len(edges) else n_rows)
        rows = chunk[: math.ceil(allowed / len(hits)) if is_stream else allowed]
        stood_for = count * n_rows / n_places
        is_cut_short = share * (stood_for - len(rows)) / n_rows > _WIDEST_GAP
        yield from (Part(piece, stood_for / len(rows), is_cut_short) for piece in preparer.pieces(rows))


def _by_byte(preparer: Preparer, share: float) -> list[Part]:
    """Nothing, unless the table is a large file of plain text."""
    from bigmm.sources.text import reader, windows  # needs pyarrow

    table = preparer.table
    if not isinstance(table, reader.TextTable) or (size := windows.seekable_bytes(table) or 0) <= share * _WHOLE_TEXT:
        return []
    n_places = math.ceil(share * _PLACES)
    length = math.ceil(share * _WINDOWED_TEXT / n_places)
    places = [range(at, at + length) for at in evenly_spaced(n_places, size)]
    found = windows.pieces_at(table, preparer.number_fields, preparer.text_fields, places)
    return [Part(piece, size / n_places / length) for piece in found if piece.n_rows]


def _from_the_start(preparer: Preparer, allowed: float) -> Iterator[Part]:
    for piece in (pieces := preparer.pieces()):
        if piece.first_row + piece.n_rows > allowed:
            yield Part(piece, is_cut_short=next(pieces, None) is not None)
            return
        yield Part(piece)

"""One word is enough for pandas to read a column of numbers as text, which would then be left out of a fit."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bigmm.errors import InputError

NUMBER = r"^\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
FRACTION = r"^\s*[-+]?\d*\.\d+([eE][-+]?\d+)?\s*$"  # a number that cannot be mistaken for an id
JUDGED_ROWS = 1000

_NEARLY_ALL = 0.7


def refuse_stray_word(parts: Iterable[Any], pattern: str, column: str, table: str) -> None:
    """Raise at a word in a column, given in Arrow arrays, whose first values nearly all match `pattern`."""
    at = 0
    for part in parts:
        if "string" not in str(part.type) or pa.types.is_nested(part.type):
            return
        texts = part.cast(pa.large_string())
        if not at and (pc.mean(pc.match_substring_regex(texts[:JUDGED_ROWS], pattern)).as_py() or 0) < _NEARLY_ALL:
            return
        if (row := pc.index(pc.match_substring_regex(texts, NUMBER), False).as_py()) >= 0:
            raise InputError(
                f"{table} has {texts[row].as_py()[:60]!r} at row {at + row} (counting from 0), column {column!r}, "
                "among numbers. Correct it and convert the column, or leave the column out with --exclude."
            )
        at += len(texts)

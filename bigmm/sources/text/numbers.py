"""Cells as numbers, where Arrow's reader could not take them as they stand."""

import re
from collections.abc import Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigmm.errors import InputError
from bigmm.sources.arrow_arrays import to_numpy
from bigmm.sources.table import FLAG, Field, Piece
from bigmm.sources.text.cells import is_number


@dataclass(frozen=True)
class NumberFormat:
    decimal: str
    thousands: str | None
    gaps: Set[str]

    def read(self, cells: Any, field: Field, piece: Piece, name: str) -> np.ndarray:
        if pa.types.is_floating(cells.type):
            return to_numpy(cells)
        cells = pc.utf8_trim_whitespace(cells)
        plain = self._plain(pc.if_else(pc.is_in(cells, pa.array(self.gaps)), "nan", cells), field)
        valid = pc.match_substring_regex(plain, r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)$")
        if (row := pc.index(valid, False).as_py()) >= 0:
            cell = cells[row].as_py()
            raise InputError(
                f"{name} has {cell[:60]!r} at {piece.place(row)}, column {field.name!r}, which is not a number. "
                f"{self._remedy(cell, piece.first_row + row)}"
            )
        return to_numpy(plain.cast(pa.float64()))

    def _plain(self, cells: Any, field: Field) -> Any:
        """With a decimal point and no other marks."""
        rewrites = [("^\u2212", "-"), (r"(\d)[dD]([-+]?\d+)$", r"\1e\2")]  # a typeset minus, and Fortran's exponent
        if self.thousands:
            mark = "[ \u00a0\u202f]" if self.thousands == " " else re.escape(self.thousands)
            rewrites.append((rf"{mark}(\d{{3}})\b", r"\1"))
        if self.decimal == ",":
            rewrites += [(r"\.", "?"), (",", ".")]
        if field.unfit == FLAG:
            rewrites += [("(?i)^true$", "1"), ("(?i)^false$", "0")]
        for pattern, replacement in rewrites:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
        return cells

    def _remedy(self, cell: str, row: int) -> str:
        if self.decimal == "." and re.fullmatch(r"[-+]?\d*,(\d{1,2}|\d{4,})|[-+]?0,\d+", cell):
            return "If commas mark decimals, say so with --decimal ,"
        if is_number(cell) and re.search(r"[.,'\s]", cell):
            return "Say how numbers are written with --decimal and --thousands, such as --thousands ,"
        header = ", name the line of column names with --header" if row == 0 else ""
        return f"Correct it{header}, declare it a gap with --missing, or leave it out with --exclude or --lines."

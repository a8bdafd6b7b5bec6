"""Missing values, which rows hold as NaN."""

import operator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Gaps:
    n_rows: int  # with at least one
    by_column: tuple[int, ...]

    @classmethod
    def of(cls, rows: np.ndarray) -> "Gaps | None":
        if not has_gaps(rows):
            return None
        own_rows, columns = np.divmod(np.flatnonzero(np.isnan(rows)), rows.shape[1])
        by_column = np.bincount(columns, minlength=rows.shape[1])
        return cls(1 + int(np.count_nonzero(np.diff(own_rows))), tuple(by_column.tolist()))

    def __add__(self, other: "Gaps") -> "Gaps":
        return Gaps(self.n_rows + other.n_rows, tuple(map(operator.add, self.by_column, other.by_column)))


def has_gaps(rows: np.ndarray) -> bool:
    return rows.dtype.kind == "f" and bool(np.isnan(rows.min(initial=0)))


def filled(rows: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    """Rows with stand-ins for their gaps. That will do for choosing a start; the fit itself marginalises them."""
    return np.where(np.isnan(rows), values, rows) if has_gaps(rows) else rows

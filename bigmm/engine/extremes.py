"""The rows that hold each column's lowest and highest value. A sample would miss them, and a model may not."""

from dataclasses import dataclass

import numpy as np

MOST_COLUMNS = 64  # that are looked at
_FOLD = 64


@dataclass(frozen=True, eq=False)
class Extremes:
    """For each column, the row with its lowest value; then for each, the row with its highest."""

    numbers: np.ndarray
    rows: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray | None = None, first_row: int = 0) -> "Extremes":
        indices = np.concatenate([_locate(rows, np.fmin), _locate(rows, np.fmax)])
        return cls(first_row + indices, rows[indices], np.ones(len(indices)) if weights is None else weights[indices])

    @property
    def reach(self) -> np.ndarray:
        """How far out each row is, in its own column and direction."""
        half = np.arange(len(self.rows) // 2)
        reach = np.concatenate([-self.rows[half, half].astype(float), self.rows[len(half) + half, half]])
        return np.nan_to_num(reach, nan=-1e300)

    def widened(self, other: "Extremes") -> "Extremes":
        further = other.reach > self.reach
        return Extremes(
            np.where(further, other.numbers, self.numbers),
            np.where(further[:, None], other.rows, self.rows),
            np.where(further, other.weights, self.weights),
        )

    def far_beyond(self, usual: "Extremes | None") -> np.ndarray:
        """Which of these lie well outside the range of a sample, each row once."""
        far = np.arange(len(self.rows))
        if usual:
            far = far[self.reach > usual.reach + np.tile(usual.reach.reshape(2, -1).sum(0), 2) / 4]
        return far[np.unique(self.numbers[far], return_index=True)[1]]


def _locate(rows: np.ndarray, extreme: np.ufunc) -> np.ndarray:
    """The row of each column's extreme, passing over gaps."""

    def position(lines: np.ndarray) -> np.ndarray:
        return np.argmax(lines == extreme.reduce(lines, 1, keepdims=True), axis=1)

    (n_rows, d), columns = rows.shape, np.arange(min(rows.shape[1], MOST_COLUMNS))
    if n_rows < _FOLD**2:
        return position(rows.T[: len(columns)])
    # NumPy reduces long lines many times faster than short ones, so lay many rows side by side.
    body, tail = rows[: n_rows // _FOLD * _FOLD].reshape(-1, _FOLD * d), np.arange(n_rows // _FOLD * _FOLD, n_rows)
    phases = position(extreme.reduce(body).reshape(_FOLD, d).T[columns])
    leaders = position(np.ascontiguousarray(body.take(phases * d + columns, axis=1).T)) * _FOLD + phases
    finalists = np.column_stack([leaders, np.tile(tail, (len(columns), 1))])
    return finalists[columns, position(rows[finalists, columns[:, None]])]

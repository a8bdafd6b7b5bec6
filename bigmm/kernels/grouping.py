"""Rows grouped by a cheap guess at their component: the nearest centre, in the columns that best tell centres apart.

A wrong guess costs time, and never accuracy.
"""

import math
from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper, kernel
from bigmm.kernels.interface import Terms
from bigmm.kernels.products import combine_three
from bigmm.kernels.tiles import aligned_zeros
from bigmm.kernels.vectors import STRIP_BYTES, Vector, if_greater, item, store, strip_lanes, zero_strip

_WRONG_GUESSES = 0.005  # the share of rows aimed at


class Guide(NamedTuple):
    columns: np.ndarray
    origin: np.ndarray
    slopes: np.ndarray  # (K, columns)
    constants: np.ndarray

    @classmethod
    @np.errstate(all="ignore")  # what overflows can only spoil a guess
    def of(cls, terms: Terms, fewest_columns: int) -> "Guide":
        (k, d), real = terms.centres.shape, terms.centres.dtype
        origin = terms.centres.mean(0)
        deviations = np.exp(np.broadcast_to(np.log(terms.variances), (k, d)).mean(0) / 2)
        offsets = (terms.centres - origin) / deviations
        spreads = (offsets**2).mean(0)
        order = np.argsort(-spreads, kind="stable")
        # If centres were scattered normally, so many others would on average be nearer to a row than its own.
        log_rivals = math.log(k / 2) - np.log1p(spreads[order] / 2).cumsum() / 2
        columns = np.sort(order[: max(1 + (log_rivals > math.log(_WRONG_GUESSES)).sum(), fewest_columns)])
        own = offsets[:, columns]
        parts = origin[columns], own / deviations[columns], (own**2).sum(1) / -2
        return cls(columns, *(np.ascontiguousarray(part, real) for part in parts))

    def grouped(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows' numbers in order of their guesses, and the edges of each component's group among them."""
        lanes = STRIP_BYTES // rows.itemsize
        strips, guesses = aligned_zeros((len(self.columns), lanes), rows.dtype), np.empty(len(rows) + lanes, rows.dtype)
        order, edges = np.empty(len(rows), np.uint32), np.zeros(len(self.constants) + 2, np.intp)
        _group(self, rows, strips, guesses, order, edges)
        return order, edges[:-1]


@kernel
def _group(
    guide: Guide, rows: np.ndarray, strips: np.ndarray, guesses: np.ndarray, order: np.ndarray, edges: np.ndarray
) -> None:
    """A counting sort, in which each edge moves up one place as its group is filled."""
    (n_rows, d), lanes = rows.shape, strip_lanes(rows)
    for start in range(0, n_rows, lanes):
        for j in range(guide.columns.size):
            at, origin = start * d + item(guide.columns, j), item(guide.origin, j)
            for lane in range(min(lanes, n_rows - start)):
                store(strips, j * lanes + lane, item(rows, at + lane * d) - origin)
        store(guesses, start, _nearest(guide, strips))
    for row in range(n_rows):
        k = int(item(guesses, row))
        store(edges, k + 2, item(edges, k + 2) + 1)
    for k in range(1, edges.size):
        store(edges, k, item(edges, k) + item(edges, k - 1))
    for row in range(n_rows):
        k = int(item(guesses, row))
        store(order, item(edges, k + 1), row)
        store(edges, k + 1, item(edges, k + 1) + 1)


@helper
def _nearest(guide: Guide, strips: np.ndarray) -> Vector:
    (n_components, m), best = guide.slopes.shape, (zero_strip(strips) - math.inf, zero_strip(strips))
    for a in range(0, n_components, 3):
        b, c = min(a + 1, n_components - 1), min(a + 2, n_components - 1)
        x, y, z = combine_three(strips, m, guide.slopes, a * m, b * m, c * m)
        best = _better(best, x + item(guide.constants, a), a)
        best = _better(best, y + item(guide.constants, b), b)
        best = _better(best, z + item(guide.constants, c), c)
    return best[1]


@helper
def _better(best: tuple[Vector, Vector], score: Vector, k: int) -> tuple[Vector, Vector]:
    peak, label = best
    return if_greater(score, peak, score, peak), if_greater(score, peak, k, label)

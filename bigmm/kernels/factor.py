"""Scores and moments when each covariance is of low rank plus a diagonal.

A distance is |y D|^2 - |B y|^2, with the diagonal D and the thin matrix B packed as in the model's form.
Such models are for wide rows, where few components have a share of any row, so moments go pair by pair.
"""

from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.interface import Moments, Terms
from bigmm.kernels.lanes import sum_lanes
from bigmm.kernels.products import combine_three
from bigmm.kernels.tiles import Sums, Tile
from bigmm.kernels.vectors import STRIP_BYTES, Vector, item, load_strip, store, strip_lanes, zero_strip


class LowRank(NamedTuple):
    centres: np.ndarray
    factors: np.ndarray  # (K, 1 + rank, d and zeros up to a whole strip)
    constants: np.ndarray
    least_share: float  # below this, a row adds nothing that a sum can hold

    @classmethod
    def pack(cls, terms: Terms) -> "LowRank":
        padding = -terms.centres.shape[1] % (STRIP_BYTES // terms.factors.itemsize)
        factors = np.pad(terms.factors, ((0, 0), (0, 0), (0, padding)))
        return cls(terms.centres, factors, terms.constants, float(np.finfo(factors.dtype).eps) / 256)

    def empty_sums(self) -> Sums:
        """After each first moment come the shares that were added."""
        k, d = self.centres.shape
        return Sums.zeros(k, (k, d + 1), (k, self.factors.shape[1], d))

    def score(self, tile: Tile, row: int) -> None:
        (n_components, d), (_, n_lines, width), lanes = self.centres.shape, self.factors.shape, strip_lanes(tile.strips)
        for k in range(n_components):
            distance, at = zero_strip(tile.strips), k * n_lines * width
            for j in range(d):
                x = load_strip(tile.columns, j * tile.pitch + row) - item(self.centres, k * d + j)
                store(tile.strips, j * lanes, x)
                x *= item(self.factors, at + j)
                distance += x * x
            n_single = (n_lines - 1) % 3
            for line in range(1, 1 + n_single):
                distance -= _square_one(tile, self.factors, at + line * width, d)
            for line in range(1 + n_single, n_lines, 3):
                first = at + line * width
                a, b, c = combine_three(tile.strips, d, self.factors, first, first + width, first + 2 * width)
                distance -= a * a + b * b + c * c
            store(tile.shares, k * tile.pitch + row, distance * -0.5 + item(self.constants, k))

    def accumulate(self, tile: Tile, length: int, sums: Sums) -> None:
        for j in range(self.factors.shape[2]):
            store(tile.strips, j, 0)
        for k in range(self.constants.size):
            for row in range(length):
                share = item(tile.shares, k * tile.pitch + row)
                if share > self.least_share * item(tile.weights, row):
                    _add_pair(self, tile, row, k, np.float64(share), sums)

    def moments(self, sums: Sums) -> Moments:
        return sums.as_moments()._replace(counts=sums.first[:, -1].copy(), first=sums.first[:, :-1].copy())


@helper
def _square_one(tile: Tile, factors: np.ndarray, at: int, d: int) -> Vector:
    total = zero_strip(factors)
    for j in range(d):
        total += load_strip(tile.strips, j * strip_lanes(factors)) * item(factors, at + j)
    return total * total


@helper
def _add_pair(model: LowRank, tile: Tile, row: int, k: int, share: float, sums: Sums) -> None:
    """Here vectors run along the row, which is first laid out, centred, in the scratch space."""
    d, (_, n_lines, width), offsets = model.centres.shape[1], model.factors.shape, tile.strips
    for j in range(d):
        store(offsets, j, item(tile.columns, j * tile.pitch + row) - item(model.centres, k * d + j))
    count = k * (d + 1) + d
    store(sums.first, count, item(sums.first, count) + share)
    _add_multiple(sums.first, k * (d + 1), offsets, share, d)
    for j in range(d):
        at = k * n_lines * d + j
        store(sums.second, at, item(sums.second, at) + share * item(offsets, j) * item(offsets, j))
    for line in range(k * n_lines + 1, (k + 1) * n_lines):
        total = zero_strip(offsets)
        for j in range(0, width, strip_lanes(offsets)):
            total += load_strip(offsets, j) * load_strip(model.factors, line * width + j)
        _add_multiple(sums.second, line * d, offsets, share * sum_lanes(total), d)


@helper
def _add_multiple(sums: np.ndarray, at: int, values: np.ndarray, multiple: float, d: int) -> None:
    for j in range(d):
        store(sums, at + j, item(sums, at + j) + multiple * item(values, j))

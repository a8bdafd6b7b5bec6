"""Scores and moments for rows with gaps (NaN), when features are independent within each component.

A gap drops out of the density. Its hidden value has the component's own mean and variance.
"""

import math
from typing import NamedTuple

import numpy as np

from bigmm.kernels.interface import Moments, Terms
from bigmm.kernels.lanes import add_lanes
from bigmm.kernels.tiles import Sums, Tile
from bigmm.kernels.vectors import if_greater, item, load_strip, store, strip_lanes, zero_strip


class DiagonalWithGaps(NamedTuple):
    centres: np.ndarray
    factors: np.ndarray
    log_peaks: np.ndarray  # each feature's part of the constants
    constants: np.ndarray

    @classmethod
    def pack(cls, terms: Terms) -> "DiagonalWithGaps":
        return cls(terms.centres, terms.factors, np.log(terms.factors / math.sqrt(2 * math.pi)), terms.constants)

    def empty_sums(self) -> Sums:
        """Beside the second moments lies the responsibility that fell on gaps."""
        return Sums.zeros(self.constants.size, self.centres.shape, (2, *self.centres.shape))

    def score(self, tile: Tile, row: int) -> None:
        n_components, d = self.centres.shape
        for k in range(n_components):
            score = zero_strip(tile.shares) + item(self.constants, k)
            for j in range(d):
                x = load_strip(tile.columns, j * tile.pitch + row) - item(self.centres, k * d + j)
                x *= item(self.factors, k * d + j)
                score -= if_greater(x * x, -1, x * x * 0.5, item(self.log_peaks, k * d + j))
            store(tile.shares, k * tile.pitch + row, score)

    def accumulate(self, tile: Tile, length: int, sums: Sums) -> None:
        n_components, d = self.centres.shape
        for k in range(n_components):
            for j in range(d):
                first = second = hidden = zero_strip(tile.shares)
                for row in range(0, length, strip_lanes(tile.shares)):
                    x = load_strip(tile.columns, j * tile.pitch + row) - item(self.centres, k * d + j)
                    share = load_strip(tile.shares, k * tile.pitch + row)
                    hidden += if_greater(x, -math.inf, 0, share)
                    x = if_greater(x, -math.inf, x, 0)
                    first += x * share
                    second += x * share * x
                add_lanes(sums.first, k * d + j, first)
                add_lanes(sums.second, k * d + j, second)
                add_lanes(sums.second, (n_components + k) * d + j, hidden)

    def moments(self, sums: Sums) -> Moments:
        observed, hidden = sums.second
        entropy = float((hidden * (0.5 - self.log_peaks)).sum())
        return sums.as_moments()._replace(second=observed + hidden / self.factors**2, hidden_entropy=entropy)

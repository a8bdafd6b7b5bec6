"""Scores and moments when all components share one covariance matrix: d^2 work a row, not K d^2.

With o any origin, r the responsibilities and e = sum_k r_k (x - c_k) a row's residual,

    sum_k r_k (x - c_k)(x - c_k)' = e (x - o)' - sum_k r_k (x - c_k)(c_k - o)'.

The residual is small, so rounding errors grow with the distance between centres and not its square.
"""

from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.diagonal import score_uncorrelated
from bigmm.kernels.interface import Moments, Terms
from bigmm.kernels.lanes import add_lanes
from bigmm.kernels.tiles import BAND, Sums, Tile, add_dot, copy_to_strips, padded_width
from bigmm.kernels.triangles import add_band, add_nine_dots, pack_triangles, whiten_first, whiten_two
from bigmm.kernels.vectors import Vector, add_vector, item, load_strip, store, strip_lanes, zero_strip


class Tied(NamedTuple):
    centres: np.ndarray
    triangle: np.ndarray  # the factor, packed
    constants: np.ndarray
    origin: np.ndarray  # (1, d)
    whitened_centres: np.ndarray
    everyone: np.ndarray  # 0 to K - 1

    @classmethod
    def pack(cls, terms: Terms) -> "Tied":
        origin = terms.centres[[terms.constants.argmax()]]
        whitened = ((terms.centres.astype(float) - origin) @ terms.factors).astype(origin.dtype)
        everyone = np.arange(len(whitened))
        return cls(terms.centres, pack_triangles(terms.factors), terms.constants, origin, whitened, everyone)

    def empty_sums(self) -> Sums:
        (k, d), width = self.centres.shape, padded_width(self.centres)
        return Sums.zeros(k, (k, width), (d, width))

    def score(self, tile: Tile, row: int) -> None:
        (n_components, d), lanes = self.centres.shape, strip_lanes(tile.strips)
        self.prepare(tile, row)
        copy_to_strips(tile, tile.centred, row, d)
        for k in range(n_components):
            distance = zero_strip(tile.strips)
            for j in range(d):
                x = load_strip(tile.strips, j * lanes) - item(self.whitened_centres, k * d + j)
                distance += x * x
            store(tile.shares, k * tile.pitch + row, distance * -0.5 + item(self.constants, k))

    def accumulate(self, tile: Tile, length: int, sums: Sums) -> None:
        self.accumulate_listed(tile, length, self.everyone, sums)

    def moments(self, sums: Sums) -> Moments:
        moments = sums.as_moments(self.centres.shape[1])
        between = moments.first.T @ (self.centres.astype(float) - self.origin)
        return moments._replace(second=moments.second - between)

    def prepare(self, tile: Tile, row: int) -> None:
        """Leave a whitened strip in `tile.centred`."""
        d = self.origin.size
        if d % 2:
            store(tile.centred, row, whiten_first(tile, row, self.origin, self.triangle, 0))
        for i in range(d % 2, d, 2):
            a, b = whiten_two(tile, row, self.origin, self.triangle, 0, i)
            store(tile.centred, i * tile.pitch + row, a)
            store(tile.centred, (i + 1) * tile.pitch + row, b)

    def score_above(self, tile: Tile, row: int, k: int, line: int, floor: Vector) -> bool:
        constant, at = item(self.constants, k), line * tile.pitch + row
        return score_uncorrelated(tile, tile.centred, row, self.whitened_centres, None, k, constant, at, floor)

    def accumulate_listed(self, tile: Tile, length: int, listed: np.ndarray, sums: Sums) -> None:
        d, lanes, residuals = self.origin.size, strip_lanes(tile.shares), tile.centred
        for i in range(d):
            for row in range(0, length, lanes):
                store(residuals, i * tile.pitch + row, zero_strip(residuals))
            for line in range(len(listed)):
                k = item(listed, line)
                centre, first = item(self.centres, k * d + i), zero_strip(residuals)
                for row in range(0, length, lanes):
                    x = load_strip(tile.columns, i * tile.pitch + row) - centre
                    weighted = x * load_strip(tile.shares, line * tile.pitch + row)
                    add_vector(residuals, i * tile.pitch + row, weighted)
                    first += weighted
                add_lanes(sums.first, k * sums.first.shape[1] + i, first)
        _add_residual_products(tile, length, self.origin, sums)


@helper
def _add_residual_products(tile: Tile, length: int, origin: np.ndarray, sums: Sums) -> None:
    """Add e (x - o)', with the residuals in `tile.centred`. The columns are left as x - o."""
    d, width = sums.second.shape
    for j in range(d):
        for row in range(0, length, strip_lanes(tile.columns)):
            at = j * tile.pitch + row
            store(tile.columns, at, load_strip(tile.columns, at) - item(origin, j))
    for top in range(0, d - 2, BAND):
        bottom = min(top + BAND, d - d % 3)
        add_band(tile, length, tile.centred, top, bottom - top, tile.columns, top, sums.second, top * width)
        for i in range(top, bottom, 3):
            for j in range(top, i + 1, 3):
                add_nine_dots(tile, length, tile.centred, i, tile.columns, j, sums.second, i * width + j)
    for i in range(d - d % 3, d):
        for j in range(i + 1):
            add_dot(tile, length, tile.centred, i, tile.columns, j, sums.second, i * width + j)

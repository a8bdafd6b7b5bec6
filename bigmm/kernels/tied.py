"""Scores and moments when all components share one covariance matrix: d^2 work a row, not K d^2.

With o any origin, r the responsibilities and e = sum_k r_k (x - c_k) a row's residual,

    sum_k r_k (x - c_k)(x - c_k)' = e (x - o)' - sum_k r_k (x - c_k)(c_k - o)'.

The residual is small, so rounding errors grow with the distance between centres and not its square.
"""

from typing import NamedTuple

import numpy as np

from bigmm.kernels.interface import Moments, Terms
from bigmm.kernels.tiles import Sums, Tile, add_dot
from bigmm.kernels.vectors import add_lanes, item, load_strip, store, strip_lanes, zero_strip


class Tied(NamedTuple):
    centres: np.ndarray
    factor: np.ndarray  # transposed, so lower triangular
    constants: np.ndarray
    origin: np.ndarray
    whitened_centres: np.ndarray

    @classmethod
    def pack(cls, terms: Terms) -> "Tied":
        origin = terms.centres[terms.constants.argmax()]
        whitened = np.einsum("kj,ji->ki", terms.centres.astype(float) - origin, terms.factors, order="C")
        return cls(terms.centres, terms.factors.T.copy(), terms.constants, origin, whitened.astype(origin.dtype))

    def empty_sums(self) -> Sums:
        k, d = self.centres.shape
        return Sums.zeros(k, (k, d), (d, d))

    def score(self, tile: Tile, row: int) -> None:
        (n_components, d), lanes = self.centres.shape, strip_lanes(tile.strips)
        for i in range(d):
            at, whitened = i * tile.pitch + row, zero_strip(tile.strips)
            store(tile.centred, at, load_strip(tile.columns, at) - item(self.origin, i))
            for j in range(i + 1):
                whitened += load_strip(tile.centred, j * tile.pitch + row) * item(self.factor, i * d + j)
            store(tile.strips, i * lanes, whitened)
        for k in range(n_components):
            distance = zero_strip(tile.strips)
            for j in range(d):
                x = load_strip(tile.strips, j * lanes) - item(self.whitened_centres, k * d + j)
                distance += x * x
            store(tile.shares, k * tile.pitch + row, distance * -0.5 + item(self.constants, k))

    def accumulate(self, tile: Tile, length: int, sums: Sums) -> None:
        (n_components, d), lanes, residual = self.centres.shape, strip_lanes(tile.shares), tile.weighted
        for i in range(d):
            for row in range(0, length, lanes):
                store(residual, row, zero_strip(residual))
            for k in range(n_components):
                centre, first = item(self.centres, k * d + i), zero_strip(residual)
                for row in range(0, length, lanes):
                    x = load_strip(tile.columns, i * tile.pitch + row) - centre
                    weighted = x * load_strip(tile.shares, k * tile.pitch + row)
                    store(residual, row, load_strip(residual, row) + weighted)
                    first += weighted
                add_lanes(sums.first, k * d + i, first)
            for j in range(i + 1):
                add_dot(tile, length, residual, 0, tile.centred, j, sums.second, i * d + j)

    def moments(self, sums: Sums) -> Moments:
        between = np.einsum("ki,kj->ij", sums.first, self.centres.astype(float) - self.origin)
        return sums.as_moments()._replace(second=sums.second - between)

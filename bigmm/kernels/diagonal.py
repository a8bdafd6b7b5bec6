"""Scores and moments when features are independent within each component."""

from typing import NamedTuple

import numpy as np

from bigmm.kernels.interface import Moments, Terms
from bigmm.kernels.tiles import Sums, Tile
from bigmm.kernels.vectors import add_lanes, item, load_strip, store, strip_lanes, zero_strip


class Diagonal(NamedTuple):
    centres: np.ndarray
    factors: np.ndarray
    constants: np.ndarray

    @classmethod
    def pack(cls, terms: Terms) -> "Diagonal":
        return cls(terms.centres, terms.factors, terms.constants)

    def empty_sums(self) -> Sums:
        k, d = self.centres.shape
        return Sums.zeros(k, (k, d), (k, d))

    def score(self, tile: Tile, row: int) -> None:
        (n_components, d), lanes = self.centres.shape, strip_lanes(tile.strips)
        for j in range(d):
            store(tile.strips, j * lanes, load_strip(tile.columns, j * tile.pitch + row))
        for k in range(n_components):
            distance = zero_strip(tile.strips)
            for j in range(d):
                x = load_strip(tile.strips, j * lanes) - item(self.centres, k * d + j)
                x *= item(self.factors, k * d + j)
                distance += x * x
            store(tile.shares, k * tile.pitch + row, distance * -0.5 + item(self.constants, k))

    def accumulate(self, tile: Tile, length: int, sums: Sums) -> None:
        n_components, d = self.centres.shape
        for k in range(n_components):
            for j in range(d):
                centre = item(self.centres, k * d + j)
                first = second = zero_strip(tile.shares)
                for row in range(0, length, strip_lanes(tile.shares)):
                    x = load_strip(tile.columns, j * tile.pitch + row) - centre
                    weighted = x * load_strip(tile.shares, k * tile.pitch + row)
                    first += weighted
                    second += weighted * x
                add_lanes(sums.first, k * d + j, first)
                add_lanes(sums.second, k * d + j, second)

    def moments(self, sums: Sums) -> Moments:
        return sums.as_moments()

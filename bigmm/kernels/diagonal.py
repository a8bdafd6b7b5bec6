"""Scores and moments when features are independent within each component."""

from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.interface import Moments, Terms
from bigmm.kernels.lanes import add_lanes, any_above
from bigmm.kernels.tiles import Sums, Tile, copy_to_strips
from bigmm.kernels.vectors import (
    Vector,
    half_lanes,
    item,
    load_half,
    load_strip,
    store,
    strip_lanes,
    zero_half,
    zero_strip,
)


class Diagonal(NamedTuple):
    centres: np.ndarray
    factors: np.ndarray
    constants: np.ndarray
    everyone: np.ndarray  # 0 to K - 1

    @classmethod
    def pack(cls, terms: Terms) -> "Diagonal":
        return cls(terms.centres, terms.factors, terms.constants, np.arange(len(terms.centres)))

    def empty_sums(self) -> Sums:
        return Sums.zeros(self.constants.size, self.centres.shape, self.centres.shape)

    def score(self, tile: Tile, row: int) -> None:
        (n_components, d), lanes = self.centres.shape, strip_lanes(tile.strips)
        copy_to_strips(tile, tile.columns, row, d)
        for k in range(n_components):
            distance = zero_strip(tile.strips)
            for j in range(d):
                x = load_strip(tile.strips, j * lanes) - item(self.centres, k * d + j)
                x *= item(self.factors, k * d + j)
                distance += x * x
            store(tile.shares, k * tile.pitch + row, distance * -0.5 + item(self.constants, k))

    def accumulate(self, tile: Tile, length: int, sums: Sums) -> None:
        self.accumulate_listed(tile, length, self.everyone, sums)

    def moments(self, sums: Sums) -> Moments:
        return sums.as_moments()

    def prepare(self, tile: Tile, row: int) -> None:
        pass

    def score_above(self, tile: Tile, row: int, k: int, line: int, floor: Vector) -> bool:
        constant, at = item(self.constants, k), line * tile.pitch + row
        return score_uncorrelated(tile, tile.columns, row, self.centres, self.factors, k, constant, at, floor)

    def accumulate_listed(self, tile: Tile, length: int, listed: np.ndarray, sums: Sums) -> None:
        """Components go two at a time, or the columns could not come from the cache fast enough."""
        d = self.centres.shape[1]
        for line_a in range(0, len(listed), 2):
            line_b = min(line_a + 1, len(listed) - 1)
            a, b = item(listed, line_a) * d, item(listed, line_b) * d
            for j in range(d):
                centre_a, centre_b = item(self.centres, a + j), item(self.centres, b + j)
                first_a = second_a = first_b = second_b = zero_half(tile.shares)
                for row in range(0, length, half_lanes(tile.shares)):
                    x = load_half(tile.columns, j * tile.pitch + row)
                    weighted = (x - centre_a) * load_half(tile.shares, line_a * tile.pitch + row)
                    first_a, second_a = first_a + weighted, second_a + weighted * (x - centre_a)
                    weighted = (x - centre_b) * load_half(tile.shares, line_b * tile.pitch + row)
                    first_b, second_b = first_b + weighted, second_b + weighted * (x - centre_b)
                add_lanes(sums.first, a + j, first_a)
                add_lanes(sums.second, a + j, second_a)
                if line_b > line_a:
                    add_lanes(sums.first, b + j, first_b)
                    add_lanes(sums.second, b + j, second_b)


@helper
def score_uncorrelated(
    tile: Tile,
    lines: np.ndarray,
    row: int,
    centres: np.ndarray,
    factors: np.ndarray | None,
    k: int,
    constant: float,
    at: int,
    floor: Vector,
) -> bool:
    """`score_above` for a strip of independent features. Those that are already whitened need no factors."""
    d, distance = centres.shape[1], zero_strip(lines)
    for j in range(d):
        x = load_strip(lines, j * tile.pitch + row) - item(centres, k * d + j)
        if factors is not None:
            x *= item(factors, k * d + j)
        distance += x * x
        if j % 4 == 3 and not any_above(distance * -0.5 - floor, -constant):
            return False
    store(tile.shares, at, distance * -0.5 + constant)
    return any_above(distance * -0.5 - floor, -constant)

"""Scores and moments when each covariance is of low rank plus a diagonal.

A distance is |y D|^2 - |B y|^2, with the diagonal D and the thin matrix B packed as in the model's form.
A component with a share of few of a tile's rows takes its moments pair by pair, and any other from the whole tile.
"""

from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.interface import Moments, Terms
from bigmm.kernels.lanes import add_lanes, sum_lanes
from bigmm.kernels.products import combine_one, combine_three, twelve_dots
from bigmm.kernels.tiles import Sums, Tile, copy_to_strips
from bigmm.kernels.vectors import (
    STRIP_BYTES,
    add_vector,
    if_greater,
    item,
    load_strip,
    store,
    strip_lanes,
    zero_strip,
)


class LowRank(NamedTuple):
    centres: np.ndarray
    factors: np.ndarray  # (K, 1 + rank, d and zeros up to a whole strip)
    constants: np.ndarray
    least_share: float  # below this, a row adds nothing that a sum can hold

    @classmethod
    def pack(cls, terms: Terms) -> "LowRank":
        k, n_lines, d = terms.factors.shape
        factors = np.zeros((k, n_lines, d + -d % (STRIP_BYTES // terms.factors.itemsize)), terms.factors.dtype)
        factors[..., :d] = terms.factors
        return cls(terms.centres, factors, terms.constants, float(np.finfo(factors.dtype).eps) / 256)

    def empty_sums(self) -> Sums:
        """After each first moment come the shares that were added. Second moments are padded to whole fours."""
        (k, d), n_lines = self.centres.shape, self.factors.shape[1]
        return Sums.zeros(k, (k, d + 1), (k, n_lines, d + -d % 4))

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
                a = combine_one(tile.strips, d, self.factors, at + line * width)
                distance -= a * a
            for line in range(1 + n_single, n_lines, 3):
                first = at + line * width
                a, b, c = combine_three(tile.strips, d, self.factors, first, first + width, first + 2 * width)
                distance -= a * a + b * b + c * c
            store(tile.shares, k * tile.pitch + row, distance * -0.5 + item(self.constants, k))

    def accumulate(self, tile: Tile, length: int, sums: Sums) -> None:
        pair_cost = 2 + 128 / self.centres.shape[1]  # in rows of a whole tile
        for k in range(self.constants.size):
            n_pairs = zero_strip(tile.shares)
            for row in range(0, length, strip_lanes(tile.shares)):
                least = load_strip(tile.weights, row) * self.least_share
                n_pairs += if_greater(load_strip(tile.shares, k * tile.pitch + row), least, 1, 0)
            if sum_lanes(n_pairs) * pair_cost > length:
                _add_tile(self, tile, length, k, sums)
            elif sum_lanes(n_pairs):
                _add_pairs(self, tile, length, k, sums)

    def moments(self, sums: Sums) -> Moments:
        return sums.as_moments(self.centres.shape[1])._replace(counts=sums.first[:, -1].copy())


@helper
def _add_tile(model: LowRank, tile: Tile, length: int, k: int, sums: Sums) -> None:
    d, (_, n_lines, width), pitch = model.centres.shape[1], model.factors.shape, tile.pitch
    _centre_and_add(model, tile, length, k, sums)
    last, sums_width = (k + 1) * n_lines - 1, sums.second.shape[2]
    for line in range(k * n_lines + 1, last + 1, 3):
        at = line * width, min(line + 1, last) * width, min(line + 2, last) * width
        for row in range(0, length, strip_lanes(tile.strips)):
            copy_to_strips(tile, tile.centred, row, d)
            a, b, c = combine_three(tile.strips, d, model.factors, at[0], at[1], at[2])
            shares = load_strip(tile.shares, k * pitch + row)
            store(tile.weighted, row, a * shares)
            store(tile.weighted, pitch + row, b * shares)
            store(tile.weighted, 2 * pitch + row, c * shares)
        for j in range(0, d, 4):  # lines past the last are the tile's next part, and end in the sums' padding
            dots = twelve_dots(tile.weighted, 0, pitch, tile.centred, j * pitch, pitch, length)
            for i in range(min(3, last + 1 - line)):
                add_vector(sums.second, (line + i) * sums_width + j, dots[i])


@helper
def _centre_and_add(model: LowRank, tile: Tile, length: int, k: int, sums: Sums) -> None:
    """Fill `tile.centred`, and add the count, the first moments and the squares."""
    d, (_, n_lines, sums_width), lanes = model.centres.shape[1], sums.second.shape, strip_lanes(tile.shares)
    for j in range(d):
        first = second = zero_strip(tile.shares)
        for row in range(0, length, lanes):
            x = load_strip(tile.columns, j * tile.pitch + row) - item(model.centres, k * d + j)
            store(tile.centred, j * tile.pitch + row, x)
            weighted = x * load_strip(tile.shares, k * tile.pitch + row)
            first, second = first + weighted, second + weighted * x
        add_lanes(sums.first, k * (d + 1) + j, first)
        add_lanes(sums.second, k * n_lines * sums_width + j, second)
    for row in range(0, length, lanes):
        add_lanes(sums.first, k * (d + 1) + d, load_strip(tile.shares, k * tile.pitch + row))


@helper
def _add_pairs(model: LowRank, tile: Tile, length: int, k: int, sums: Sums) -> None:
    for j in range(model.centres.shape[1], model.factors.shape[2]):
        store(tile.strips, j, 0)
    for row in range(length):
        share = item(tile.shares, k * tile.pitch + row)
        if share > model.least_share * item(tile.weights, row):
            _add_pair(model, tile, row, k, np.float64(share), sums)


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
        at = k * n_lines * sums.second.shape[2] + j
        store(sums.second, at, item(sums.second, at) + share * item(offsets, j) * item(offsets, j))
    for line in range(k * n_lines + 1, (k + 1) * n_lines):
        total = zero_strip(offsets)
        for j in range(0, width, strip_lanes(offsets)):
            total += load_strip(offsets, j) * load_strip(model.factors, line * width + j)
        _add_multiple(sums.second, line * sums.second.shape[2], offsets, share * sum_lanes(total), d)


@helper
def _add_multiple(sums: np.ndarray, at: int, values: np.ndarray, multiple: float, d: int) -> None:
    for j in range(d):
        store(sums, at + j, item(sums, at + j) + multiple * item(values, j))

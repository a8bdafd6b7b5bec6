"""An expansion with few terms and many components. Vector lanes are rows.

Each strip of rows has its terms side by side, and its scores likewise, so that both stay in the nearest cache however
many components there are.
"""

import math
from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper, kernel
from bigmm.kernels.interface import Moments
from bigmm.kernels.lanes import add_lanes
from bigmm.kernels.products import combine_one, combine_three, staggered, twelve_strip_dots
from bigmm.kernels.tiles import Sums, Tile, aligned_zeros, fill, softmax
from bigmm.kernels.vectors import STRIP_BYTES, Vector, add_vector, item, load_strip, store, strip_lanes, zero_strip

_STRIPS = 8  # that are added up together; four components' shares of them stay in the nearest cache


class Expanded(NamedTuple):
    origin: np.ndarray
    constants: np.ndarray
    coefficients: np.ndarray  # (components, terms), but for the constant one
    reference: int  # a component that has no coefficients and always scores 0, or K if there is none

    def new_tile(self, n_rows: int) -> Tile:
        """One strip long. Its `shares` and `strips` have a row for each of the strips that wait to be added."""
        k, n_terms, real = self.constants.size, self.coefficients.shape[1], self.origin.dtype
        lanes = STRIP_BYTES // real.itemsize
        n_strips = min(-(-n_rows // lanes), _STRIPS)
        columns, weighted, weights = (aligned_zeros((n * lanes,), real) for n in (self.origin.size, 2, 1))
        shares, terms = (aligned_zeros((n_strips, staggered(n + 3) * lanes), real) for n in (k, n_terms))
        terms[:, n_terms * lanes : (n_terms + 1) * lanes] = 1
        return Tile(lanes, lanes, columns, columns, weighted, shares, weights, terms)

    def empty_sums(self) -> Sums:
        """`second` has components by fours, and then each term, with the constant one last."""
        k, n_terms = self.constants.size, self.coefficients.shape[1]
        return Sums.zeros(0, (0,), (-(-k // 4), n_terms + 3 - n_terms % 3, 4))

    def score(self, tile: Tile, row: int) -> None:
        n_scored, n_terms = self.coefficients.shape
        _expand(self, tile)
        for a in range(0, n_scored - 1, 3):
            b, c = a + 1, min(a + 2, n_scored - 1)
            x, y, z = combine_three(tile.strips, n_terms, self.coefficients, a * n_terms, b * n_terms, c * n_terms)
            _put_score(self, tile, a, x)
            _put_score(self, tile, b, y)
            _put_score(self, tile, c, z)
        if n_scored % 3 == 1:
            last = n_scored - 1
            _put_score(self, tile, last, combine_one(tile.strips, n_terms, self.coefficients, last * n_terms))
        store(tile.shares, self.reference * tile.pitch, zero_strip(tile.shares))

    def accumulate(self, tile: Tile, length: int, sums: Sums) -> None:
        (n_fours, n_terms, _), lanes = sums.second.shape, strip_lanes(tile.strips)
        terms, shares, n_strips = tile.strips, tile.shares, length // lanes
        for k in range(0, 4 * n_fours, 4):
            for i in range(0, n_terms, 3):
                x, y, z = twelve_strip_dots(terms, i * lanes, shares, k * lanes, n_strips)
                at = k * n_terms + 4 * i
                add_vector(sums.second, at, x)
                add_vector(sums.second, at + 4, y)
                add_vector(sums.second, at + 8, z)

    def moments(self, sums: Sums) -> Moments:
        k, n_terms, d = self.constants.size, self.coefficients.shape[1], self.origin.size
        by_component = sums.second.swapaxes(1, 2).reshape(-1, sums.second.shape[1])[:k]
        linear, products = by_component[:, :d], by_component[:, d:n_terms]
        return Moments(sums.log_likelihood.item(), by_component[:, n_terms], linear, products)


@helper
def _put_score(model: Expanded, tile: Tile, number: int, products: Vector) -> None:
    k = number + (number >= model.reference)
    store(tile.shares, k * tile.pitch, products + item(model.constants, k))


@helper
def _expand(model: Expanded, tile: Tile) -> None:
    d, lanes, terms = model.origin.size, strip_lanes(tile.strips), tile.strips
    n_products, at, norm = model.coefficients.shape[1] - d, d * lanes, zero_strip(terms)
    for i in range(d):
        z = load_strip(tile.columns, i * lanes) - item(model.origin, i)
        store(terms, i * lanes, z)
        norm += z * z
        if n_products >= d:
            for j in range(0 if n_products > d else i, i + 1):
                store(terms, at, z * load_strip(terms, j * lanes))
                at += lanes
    if n_products == 1:
        store(terms, d * lanes, norm)


@kernel
def add_moments(model: Expanded, tile: Tile, rows: np.ndarray, weights: np.ndarray, sums: Sums) -> None:
    n_rows, lanes = rows.shape[0], strip_lanes(rows)
    for start in range(0, n_rows, len(tile.strips) * lanes):
        log_likelihood, n_strips = zero_strip(rows), min(len(tile.strips), (n_rows - start + lanes - 1) // lanes)
        for n in range(n_strips):
            strip = Tile(lanes, lanes, *tile[2:5], tile.shares[n:], tile.weights, tile.strips[n:])
            fill(strip, rows, weights, start + n * lanes, min(lanes, n_rows - start - n * lanes))
            model.score(strip, 0)
            log_likelihood += softmax(strip, 0, model.constants.size) * load_strip(tile.weights, 0)
        add_lanes(sums.log_likelihood, 0, log_likelihood)
        if math.isnan(item(sums.log_likelihood, 0)):
            return
        model.accumulate(tile, n_strips * lanes, sums)

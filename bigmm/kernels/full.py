"""Scores and moments when each component has its own covariance matrix."""

from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.interface import Moments, Terms
from bigmm.kernels.lanes import add_lanes, any_above
from bigmm.kernels.tiles import BAND, Sums, Tile, add_dot, padded_width
from bigmm.kernels.triangles import (
    add_band,
    add_nine_dots,
    add_three,
    pack_triangles,
    whiten_first,
    whiten_two,
)
from bigmm.kernels.vectors import (
    Vector,
    add_vector,
    item,
    load_register,
    load_strip,
    register_lanes,
    store,
    strip_lanes,
    zero_register,
    zero_strip,
)


class Full(NamedTuple):
    centres: np.ndarray
    triangles: np.ndarray  # the factors, packed
    constants: np.ndarray

    @classmethod
    def pack(cls, terms: Terms) -> "Full":
        return cls(terms.centres, pack_triangles(terms.factors), terms.constants)

    def empty_sums(self) -> Sums:
        (k, d), width = self.centres.shape, padded_width(self.centres)
        return Sums.zeros(k, (k, width), (k, d, width))

    def score(self, tile: Tile, row: int) -> None:
        n_components, d = self.centres.shape
        for k in range(n_components):
            _begin_score(self, tile, row, k, k * tile.pitch + row)
            for i in range(d % 2, d, 2):
                _score_two(self, tile, row, k, i, k * tile.pitch + row)

    def accumulate(self, tile: Tile, length: int, sums: Sums) -> None:
        for k in range(self.constants.size):
            _add_component(self, tile, length, k, k, sums)

    def moments(self, sums: Sums) -> Moments:
        return sums.as_moments(self.centres.shape[1])

    def prepare(self, tile: Tile, row: int) -> None:
        pass

    def score_above(self, tile: Tile, row: int, k: int, line: int, floor: Vector) -> bool:
        d, at = self.centres.shape[1], line * tile.pitch + row
        _begin_score(self, tile, row, k, at)
        for i in range(d % 2, d, 2):
            _score_two(self, tile, row, k, i, at)
            if not any_above(load_strip(tile.shares, at) - floor, 0):
                return False
        return any_above(load_strip(tile.shares, at) - floor, 0)

    def accumulate_listed(self, tile: Tile, length: int, listed: np.ndarray, sums: Sums) -> None:
        for line in range(len(listed)):
            _add_component(self, tile, length, line, item(listed, line), sums)


@helper
def _begin_score(model: Full, tile: Tile, row: int, k: int, at: int) -> None:
    """A score waits in memory, as whitening needs the registers."""
    score = zero_strip(tile.shares) + item(model.constants, k)
    if model.centres.shape[1] % 2:
        a = whiten_first(tile, row, model.centres, model.triangles, k)
        score -= a * a * 0.5
    store(tile.shares, at, score)


@helper
def _score_two(model: Full, tile: Tile, row: int, k: int, i: int, at: int) -> None:
    a, b = whiten_two(tile, row, model.centres, model.triangles, k, i)
    add_vector(tile.shares, at, (a * a + b * b) * -0.5)


@helper
def _add_component(model: Full, tile: Tile, length: int, line: int, k: int, sums: Sums) -> None:
    d, width = model.centres.shape[1], sums.first.shape[1]
    for top in range(0, d - 2, BAND):
        bottom = min(top + BAND, d - d % 3)
        for i in range(top, bottom, 3):
            _centre_three(model, tile, length, line, k, i, i - top, sums)
            for j in range(top, i, 3):
                add_nine_dots(
                    tile, length, tile.weighted, i - top, tile.centred, j, sums.second, (k * d + i) * width + j
                )
        add_band(tile, length, tile.weighted, 0, bottom - top, tile.centred, top, sums.second, (k * d + top) * width)
    for i in range(d - d % 3, d):
        _centre_one(model, tile, length, line, k, i, sums)
        for j in range(i + 1):
            add_dot(tile, length, tile.weighted, 0, tile.centred, j, sums.second, (k * d + i) * width + j)


@helper
def _centre_register(tile: Tile, row: int, j: int, slot: int, centre: float, share: Vector) -> tuple[Vector, Vector]:
    """Store and return feature j centred, and that times the responsibility."""
    x = load_register(tile.columns, j * tile.pitch + row) - centre
    store(tile.centred, j * tile.pitch + row, x)
    store(tile.weighted, slot * tile.pitch + row, x * share)
    return x, x * share


@helper
def _centre_one(model: Full, tile: Tile, length: int, line: int, k: int, i: int, sums: Sums) -> None:
    centre, total = item(model.centres, k * model.centres.shape[1] + i), zero_strip(tile.shares)
    for row in range(0, length, strip_lanes(tile.shares)):
        x = load_strip(tile.columns, i * tile.pitch + row) - centre
        weighted = x * load_strip(tile.shares, line * tile.pitch + row)
        store(tile.centred, i * tile.pitch + row, x)
        store(tile.weighted, row, weighted)
        total += weighted
    add_lanes(sums.first, k * sums.first.shape[1] + i, total)


@helper
def _centre_three(model: Full, tile: Tile, length: int, line: int, k: int, i: int, slot: int, sums: Sums) -> None:
    """Centre and weight features i to i + 2; add their first moments and their products with each other."""
    at, width = k * model.centres.shape[1] + i, sums.first.shape[1]
    centre_x, centre_y, centre_z = (item(model.centres, at), item(model.centres, at + 1), item(model.centres, at + 2))
    sx = sy = sz = xx = yx = yy = zx = zy = zz = zero_register(tile.shares)
    for row in range(0, length, register_lanes(tile.shares)):
        share = load_register(tile.shares, line * tile.pitch + row)
        x, wx = _centre_register(tile, row, i, slot, centre_x, share)
        sx, xx = sx + wx, xx + wx * x
        y, wy = _centre_register(tile, row, i + 1, slot + 1, centre_y, share)
        sy, yx, yy = sy + wy, yx + wy * x, yy + wy * y
        z, wz = _centre_register(tile, row, i + 2, slot + 2, centre_z, share)
        sz, zx, zy, zz = sz + wz, zx + wz * x, zy + wz * y, zz + wz * z
    add_three(sums.first, k * width + i, sx, sy, sz)
    add_lanes(sums.second, at * width + i, xx)
    add_lanes(sums.second, (at + 1) * width + i, yx)
    add_lanes(sums.second, (at + 1) * width + i + 1, yy)
    add_three(sums.second, (at + 2) * width + i, zx, zy, zz)

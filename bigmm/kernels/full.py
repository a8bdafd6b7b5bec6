"""Scores and moments when each component has its own covariance matrix.

Features go three at a time: 3 strips, or 3 x 3 registers, of running sums fit the 16 registers of
AVX2 and keep both multipliers busy. The one or two left over go singly, so nothing is padded.
"""

import functools
from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.interface import Moments, Terms
from bigmm.kernels.tiles import Sums, Tile, add_dot
from bigmm.kernels.vectors import (
    Vector,
    add_lanes,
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
    factors: np.ndarray  # (K, d (d + 1) / 2): each triangle in the order in which `score` reads it
    constants: np.ndarray

    @classmethod
    def pack(cls, terms: Terms) -> "Full":
        k, d = terms.centres.shape
        return cls(terms.centres, terms.factors.reshape(k, -1).take(_reading_order(d), axis=1), terms.constants)

    def empty_sums(self) -> Sums:
        k, d = self.centres.shape
        return Sums.zeros(k, (k, d), (k, d, d))

    def score(self, tile: Tile, row: int) -> None:
        (n_components, d), lanes, at = self.centres.shape, strip_lanes(tile.strips), 0
        for k in range(n_components):
            distance = zero_strip(tile.strips)
            for i in range(d % 3):
                _centre_strip(self, tile, row, k, i)
                whitened = zero_strip(tile.strips)
                for j in range(i + 1):
                    whitened += load_strip(tile.strips, j * lanes) * item(self.factors, at + j)
                distance += whitened * whitened
                at += i + 1
            for i in range(d % 3, d, 3):
                distance += _square_three_whitened(self, tile, row, k, i, at)
                at += 3 * i + 6
            store(tile.shares, k * tile.pitch + row, distance * -0.5 + item(self.constants, k))

    def accumulate(self, tile: Tile, length: int, sums: Sums) -> None:
        n_components, d = self.centres.shape
        for k in range(n_components):
            for i in range(0, d - 2, 3):
                _centre_three(self, tile, length, k, i, sums)
                for j in range(0, i, 3):
                    _add_nine_products(tile, length, j, sums.second, (k * d + i) * d + j, d)
            for i in range(d - d % 3, d):
                _centre_one(self, tile, length, k, i, sums)
                for j in range(i + 1):
                    add_dot(tile, length, tile.weighted, 0, tile.centred, j, sums.second, (k * d + i) * d + j)

    def moments(self, sums: Sums) -> Moments:
        return sums.as_moments()


@functools.lru_cache(maxsize=8)
def _reading_order(d: int) -> np.ndarray:
    """Flat indices of an upper triangle: by group of columns, and within a group row by row."""
    rows, columns = np.triu_indices(d)
    groups = np.where(columns < d % 3, columns, columns - (columns - d % 3) % 3)
    return (rows * d + columns)[np.argsort(groups, kind="stable")]


@helper
def _centre_strip(model: Full, tile: Tile, row: int, k: int, j: int) -> Vector:
    x = load_strip(tile.columns, j * tile.pitch + row) - item(model.centres, k * model.centres.shape[1] + j)
    store(tile.strips, j * strip_lanes(tile.strips), x)
    return x


@helper
def _square_three_whitened(model: Full, tile: Tile, row: int, k: int, i: int, at: int) -> Vector:
    """The sum of squares of whitened features i to i + 2, whose factors begin at `at`."""
    u, corner = model.factors, at + 3 * i
    x = _centre_strip(model, tile, row, k, i)
    a, b, c = x * item(u, corner), x * item(u, corner + 1), x * item(u, corner + 2)
    x = _centre_strip(model, tile, row, k, i + 1)
    b, c = b + x * item(u, corner + 3), c + x * item(u, corner + 4)
    c += _centre_strip(model, tile, row, k, i + 2) * item(u, corner + 5)
    for j in range(i):
        x = load_strip(tile.strips, j * strip_lanes(u))
        a += x * item(u, at + 3 * j)
        b += x * item(u, at + 3 * j + 1)
        c += x * item(u, at + 3 * j + 2)
    return a * a + b * b + c * c


@helper
def _centre_register(tile: Tile, row: int, j: int, slot: int, centre: float, share: Vector) -> tuple[Vector, Vector]:
    """Store and return feature j centred, and that times the responsibility."""
    x = load_register(tile.columns, j * tile.pitch + row) - centre
    store(tile.centred, j * tile.pitch + row, x)
    store(tile.weighted, slot * tile.pitch + row, x * share)
    return x, x * share


@helper
def _centre_one(model: Full, tile: Tile, length: int, k: int, i: int, sums: Sums) -> None:
    at, total = k * model.centres.shape[1] + i, zero_strip(tile.shares)
    centre = item(model.centres, at)
    for row in range(0, length, strip_lanes(tile.shares)):
        x = load_strip(tile.columns, i * tile.pitch + row) - centre
        weighted = x * load_strip(tile.shares, k * tile.pitch + row)
        store(tile.centred, i * tile.pitch + row, x)
        store(tile.weighted, row, weighted)
        total += weighted
    add_lanes(sums.first, at, total)


@helper
def _centre_three(model: Full, tile: Tile, length: int, k: int, i: int, sums: Sums) -> None:
    """Centre and weight features i to i + 2; add their first moments and their products with each other."""
    d = model.centres.shape[1]
    at = k * d + i
    centre_x, centre_y, centre_z = (item(model.centres, at), item(model.centres, at + 1), item(model.centres, at + 2))
    sx = sy = sz = xx = yx = yy = zx = zy = zz = zero_register(tile.shares)
    for row in range(0, length, register_lanes(tile.shares)):
        share = load_register(tile.shares, k * tile.pitch + row)
        x, wx = _centre_register(tile, row, i, 0, centre_x, share)
        sx, xx = sx + wx, xx + wx * x
        y, wy = _centre_register(tile, row, i + 1, 1, centre_y, share)
        sy, yx, yy = sy + wy, yx + wy * x, yy + wy * y
        z, wz = _centre_register(tile, row, i + 2, 2, centre_z, share)
        sz, zx, zy, zz = sz + wz, zx + wz * x, zy + wz * y, zz + wz * z
    _add_three(sums.first, at, sx, sy, sz)
    add_lanes(sums.second, at * d + i, xx)
    add_lanes(sums.second, (at + 1) * d + i, yx)
    add_lanes(sums.second, (at + 1) * d + i + 1, yy)
    _add_three(sums.second, (at + 2) * d + i, zx, zy, zz)


@helper
def _add_nine_products(tile: Tile, length: int, j: int, second: np.ndarray, at: int, d: int) -> None:
    """Add the products of the three weighted lines with centred features j to j + 2."""
    ax = ay = az = bx = by = bz = cx = cy = cz = zero_register(tile.centred)
    for row in range(0, length, register_lanes(tile.centred)):
        a, b, c = _load_three(tile.weighted, row, tile.pitch)
        x, y, z = _load_three(tile.centred, j * tile.pitch + row, tile.pitch)
        ax, ay, az = ax + a * x, ay + a * y, az + a * z
        bx, by, bz = bx + b * x, by + b * y, bz + b * z
        cx, cy, cz = cx + c * x, cy + c * y, cz + c * z
    _add_three(second, at, ax, ay, az)
    _add_three(second, at + d, bx, by, bz)
    _add_three(second, at + 2 * d, cx, cy, cz)


@helper
def _load_three(lines: np.ndarray, at: int, pitch: int) -> tuple[Vector, Vector, Vector]:
    return load_register(lines, at), load_register(lines, at + pitch), load_register(lines, at + 2 * pitch)


@helper
def _add_three(sums: np.ndarray, at: int, x: Vector, y: Vector, z: Vector) -> None:
    add_lanes(sums, at, x)
    add_lanes(sums, at + 1, y)
    add_lanes(sums, at + 2, z)

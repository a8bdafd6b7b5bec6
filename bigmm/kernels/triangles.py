"""Products with a triangle: whitening by a factor, and the lower half of a scatter matrix.

Whitening takes features two at a time, in strips, and scatter three by three, in registers. Either way the
running sums keep both multipliers busy and leave AVX2 room for their operands. Features that are left
over go singly, so nothing is padded.
"""

import functools

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.lanes import add_lanes
from bigmm.kernels.products import load_three, twelve_dots
from bigmm.kernels.tiles import Tile
from bigmm.kernels.vectors import (
    Vector,
    add_vector,
    item,
    keep_rolled,
    load_strip,
    register_lanes,
    store,
    strip_lanes,
    zero_register,
)


def pack_triangles(factors: np.ndarray) -> np.ndarray:
    """A line for each factor: its upper triangle, in the order in which whitening reads it."""
    d = factors.shape[-1]
    return factors.reshape(-1, d * d).take(_reading_order(d), axis=1)


@functools.lru_cache(maxsize=8)
def _reading_order(d: int) -> np.ndarray:
    """By pair of columns, and within a pair row by row. If d is odd, the first column is alone."""
    rows, columns = np.triu_indices(d)
    return (rows * d + columns)[np.argsort((columns + d % 2) // 2, kind="stable")]


@helper
def whiten_first(tile: Tile, row: int, centres: np.ndarray, triangles: np.ndarray, k: int) -> Vector:
    """A strip's first feature, whitened for component k. Only where d is odd, and before all others."""
    return _centre_strip(tile, row, centres, k, 0) * item(triangles, k * triangles.shape[1])


@helper
def whiten_two(
    tile: Tile, row: int, centres: np.ndarray, triangles: np.ndarray, k: int, i: int
) -> tuple[Vector, Vector]:
    """Features i and i + 1, once those before them have been whitened."""
    at = k * triangles.shape[1] + (i * (i + 1) >> 1)
    x = _centre_strip(tile, row, centres, k, i)
    a, b = x * item(triangles, at + 2 * i), x * item(triangles, at + 2 * i + 1)
    b += _centre_strip(tile, row, centres, k, i + 1) * item(triangles, at + 2 * i + 2)
    for j in range(i):
        x = load_strip(tile.strips, j * strip_lanes(centres))
        a += x * item(triangles, at + 2 * j)
        b += x * item(triangles, at + 2 * j + 1)
        keep_rolled()
    return a, b


@helper
def _centre_strip(tile: Tile, row: int, centres: np.ndarray, k: int, j: int) -> Vector:
    x = load_strip(tile.columns, j * tile.pitch + row) - item(centres, k * centres.shape[1] + j)
    store(tile.strips, j * strip_lanes(tile.strips), x)
    return x


@helper
def add_band(
    tile: Tile, length: int, left: np.ndarray, i: int, n: int, right: np.ndarray, m: int, sums: np.ndarray, at: int
) -> None:
    """Add the dot products of n lines of `left`, from line i on, with the first m of `right`.

    The former are few enough to stay in the nearest cache, and the latter pass through it once.
    """
    pitch, width = tile.pitch, sums.shape[-1]
    for j in range(0, m, 4):
        for line in range(0, n, 3):
            x, y, z = twelve_dots(left, (i + line) * pitch, pitch, right, j * pitch, pitch, length)
            add_vector(sums, at + line * width + j, x)
            add_vector(sums, at + (line + 1) * width + j, y)
            add_vector(sums, at + (line + 2) * width + j, z)


@helper
def add_nine_dots(
    tile: Tile, length: int, left: np.ndarray, i: int, right: np.ndarray, j: int, sums: np.ndarray, at: int
) -> None:
    """Add the dot products of three lines of `left` with three of `right` to a square of `sums`."""
    ax = ay = az = bx = by = bz = cx = cy = cz = zero_register(left)
    for row in range(0, length, register_lanes(left)):
        a, b, c = load_three(left, i * tile.pitch + row, tile.pitch)
        x, y, z = load_three(right, j * tile.pitch + row, tile.pitch)
        ax, ay, az = ax + a * x, ay + a * y, az + a * z
        bx, by, bz = bx + b * x, by + b * y, bz + b * z
        cx, cy, cz = cx + c * x, cy + c * y, cz + c * z
    add_three(sums, at, ax, ay, az)
    add_three(sums, at + sums.shape[-1], bx, by, bz)
    add_three(sums, at + 2 * sums.shape[-1], cx, cy, cz)


@helper
def add_three(sums: np.ndarray, at: int, x: Vector, y: Vector, z: Vector) -> None:
    add_lanes(sums, at, x)
    add_lanes(sums, at + 1, y)
    add_lanes(sums, at + 2, z)

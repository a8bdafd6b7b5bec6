"""Independent features, wide rows and few components. Vector lanes are features.

Rows stay rows, since transposing them would cost as much as several components.
"""

from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.interface import Moments, Terms
from bigmm.kernels.lanes import sum_four
from bigmm.kernels.tiles import CACHE_LINE, Sums, aligned_zeros, allocate_tile
from bigmm.kernels.vectors import (
    REGISTER_BYTES,
    STRIP_BYTES,
    Vector,
    add_vector,
    address_of,
    item,
    keep_rolled,
    load_at_most,
    load_register,
    load_strip,
    prefetch,
    register_lanes,
    store,
    strip_lanes,
    zero_register,
    zero_strip,
)

_SHORTEST, _LONGEST = 32, 64  # rows in a tile


class RowTile(NamedTuple):
    """Up to `weights` it is a `Tile`, so it goes through the same softmax."""

    capacity: int
    pitch: int
    weighted: np.ndarray
    shares: np.ndarray
    weights: np.ndarray
    rows: np.ndarray  # zeros past the last feature
    upcoming: np.ndarray  # the address of the rows after these

    def fill(self, rows: np.ndarray, start: int, count: int, length: int) -> None:
        d, width, lanes = rows.shape[1], self.rows.shape[1], register_lanes(rows)
        whole = (d - 1) // lanes * lanes
        for row in range(length):
            at = (start + min(row, count - 1)) * d
            for j in range(0, whole, lanes):
                store(self.rows, row * width + j, load_register(rows, at + j))
                keep_rolled()
            store(self.rows, row * width + whole, load_at_most(rows, at + whole, d - whole))
            keep_rolled()
        store(self.upcoming, 0, address_of(rows, (start + count) * d))


class WideDiagonal(NamedTuple):
    centres: np.ndarray  # with zeros up to a whole strip
    factors: np.ndarray
    constants: np.ndarray
    n_features: int

    @classmethod
    def pack(cls, terms: Terms) -> "WideDiagonal":
        return cls(_padded(terms.centres), _padded(terms.factors), terms.constants, terms.centres.shape[1])

    def new_tile(self, n_rows: int) -> RowTile:
        """Short tiles stay in the nearest caches; long ones spread the cost of many components' sums."""
        (k, width), real = self.centres.shape, self.centres.dtype
        tile = allocate_tile(0, k, real, 0, min(n_rows, _SHORTEST if k < 3 else _LONGEST))
        rows = aligned_zeros((tile.capacity, width + CACHE_LINE // real.itemsize), real)  # staggered across cache sets
        return RowTile(tile.capacity, tile.pitch, tile.weighted, tile.shares, tile.weights, rows, np.zeros(1, np.intp))

    def empty_sums(self) -> Sums:
        return Sums.zeros(self.constants.size, self.centres.shape, self.centres.shape)

    def score(self, tile: RowTile, row: int) -> None:
        for first in range(row, row + strip_lanes(tile.rows), 4):
            for k in range(self.constants.size):
                score = _four_distances(self, tile, first, k) * -0.5 + item(self.constants, k)
                store(tile.shares, k * tile.pitch + first, score)

    def accumulate(self, tile: RowTile, length: int, sums: Sums) -> None:
        (n_components, width), ahead = self.centres.shape, item(tile.upcoming, 0)
        for j in range(0, width, strip_lanes(tile.rows)):
            for k in range(n_components):
                centre = load_strip(self.centres, k * width + j)
                first = second = zero_strip(tile.rows)
                for row in range(length):
                    if k == 0:  # reading the next rows overlaps with computing on these
                        for _ in range(STRIP_BYTES // CACHE_LINE):
                            prefetch(ahead)
                            ahead += CACHE_LINE
                    x = load_strip(tile.rows, row * tile.rows.shape[1] + j) - centre
                    weighted = x * item(tile.shares, k * tile.pitch + row)
                    first, second = first + weighted, second + weighted * x
                    keep_rolled()
                add_vector(sums.first, k * width + j, first)
                add_vector(sums.second, k * width + j, second)

    def moments(self, sums: Sums) -> Moments:
        return sums.as_moments(self.n_features)


def is_wide(terms: Terms) -> bool:
    """Along a row, each pair pays for a sum across lanes. Across rows, each value pays for being transposed."""
    k, d = terms.centres.shape
    n_registers = d * terms.centres.itemsize // REGISTER_BYTES
    return terms.layout == "diag" and k < 16 and n_registers >= max(k, 3)


def _padded(lines: np.ndarray) -> np.ndarray:
    k, d = lines.shape
    padded = aligned_zeros((k, d + -d % (STRIP_BYTES // lines.itemsize)), lines.dtype)
    padded[:, :d] = lines
    return padded


@helper
def _four_distances(model: WideDiagonal, tile: RowTile, row: int, k: int) -> Vector:
    width, pitch = model.centres.shape[1], tile.rows.shape[1]
    w = x = y = z = zero_register(tile.rows)
    for j in range(0, model.n_features, register_lanes(tile.rows)):
        centre, factor = load_register(model.centres, k * width + j), load_register(model.factors, k * width + j)
        w += _square(load_register(tile.rows, row * pitch + j) - centre, factor)
        x += _square(load_register(tile.rows, (row + 1) * pitch + j) - centre, factor)
        y += _square(load_register(tile.rows, (row + 2) * pitch + j) - centre, factor)
        z += _square(load_register(tile.rows, (row + 3) * pitch + j) - centre, factor)
        keep_rolled()
    return sum_four(w, x, y, z)


@helper
def _square(offset: Vector, factor: Vector) -> Vector:
    whitened = offset * factor
    return whitened * whitened

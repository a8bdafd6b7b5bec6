"""A tile: some hundred rows, transposed so that vector lanes are rows and any d or K fills them."""

from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.elementary import exp_nonpositive, log_positive
from bigmm.kernels.interface import Moments
from bigmm.kernels.vectors import (
    STRIP_BYTES,
    Vector,
    add_lanes,
    if_greater,
    item,
    load_strip,
    store,
    strip_lanes,
    zero_strip,
)

_CACHE_LINE = 64
_CACHE_BYTES = 2**20  # what a tile may fill
_SHORTEST, _LONGEST = 1024, 4096  # bytes in a line of a tile


class Tile(NamedTuple):
    """Scratch space. Row r of line j of any part is at ``j * pitch + r``."""

    capacity: int
    pitch: int
    columns: np.ndarray  # d lines: the rows themselves
    centred: np.ndarray  # d lines: the rows less one component's centre
    weighted: np.ndarray  # 3 lines: centred columns times responsibilities
    shares: np.ndarray  # K lines: scores, and after the softmax responsibilities
    weights: np.ndarray  # 1 line; 0 in the padding after the last row
    strips: np.ndarray  # d strips side by side, or as much scratch as a layout asks for


class Sums(NamedTuple):
    """Where a kernel adds up its float64 results."""

    log_likelihood: np.ndarray
    counts: np.ndarray
    first: np.ndarray
    second: np.ndarray
    hidden_entropy: np.ndarray

    @classmethod
    def zeros(cls, n_components: int, first: tuple[int, ...], second: tuple[int, ...]) -> "Sums":
        return cls(np.zeros(1), np.zeros(n_components), np.zeros(first), np.zeros(second), np.zeros(1))

    def as_moments(self) -> Moments:
        return Moments(self.log_likelihood.item(), self.counts, self.first, self.second, self.hidden_entropy.item())


def allocate_tile(n_features: int, n_components: int, real: np.dtype, scratch_size: int) -> Tile:
    lines = (n_features, n_features, 3, n_components, 1)
    line_bytes = min(max(_CACHE_BYTES // sum(lines), _SHORTEST), _LONGEST) // STRIP_BYTES * STRIP_BYTES
    pitch = (line_bytes + _CACHE_LINE) // real.itemsize  # staggers the lines across cache sets
    sizes = [count * pitch for count in lines] + [max(n_features * STRIP_BYTES // real.itemsize, scratch_size)]
    space = np.empty(sum(sizes) + _CACHE_LINE, real)
    start, parts = -space.ctypes.data % _CACHE_LINE // real.itemsize, []
    for size in sizes:
        parts.append(space[start : start + size])
        start += size
    return Tile(line_bytes // real.itemsize, pitch, *parts)


@helper
def fill(tile: Tile, rows: np.ndarray, weights: np.ndarray, start: int, count: int) -> int:
    """Transpose `count` rows into the tile, repeat the last up to a whole strip, and return that length."""
    d, lanes = rows.shape[1], strip_lanes(rows)
    length = (count + lanes - 1) // lanes * lanes
    for first in range(0, count, lanes):
        for j in range(d):
            if first + lanes <= count:
                for lane in range(lanes):
                    value = item(rows, (start + first + lane) * d + j)
                    store(tile.columns, j * tile.pitch + first + lane, value)
            else:
                for row in range(first, length):
                    store(tile.columns, j * tile.pitch + row, item(rows, (start + min(row, count - 1)) * d + j))
    for row in range(count):
        store(tile.weights, row, item(weights, start + row) if weights.size else 1)
    for row in range(count, length):
        store(tile.weights, row, 0)
    return length


@helper
def softmax(tile: Tile, row: int, n_components: int) -> Vector:
    """Turn a strip's scores into responsibilities times row weights, and return its log densities."""
    end = n_components * tile.pitch
    peak = load_strip(tile.shares, row)  # a NaN here stays, and so reaches the log density
    for at in range(row + tile.pitch, end, tile.pitch):
        score = load_strip(tile.shares, at)
        peak = if_greater(score, peak, score, peak)
    total = zero_strip(tile.shares)
    for at in range(row, end, tile.pitch):
        share = exp_nonpositive(load_strip(tile.shares, at) - peak)
        store(tile.shares, at, share)
        total += share
    scale = load_strip(tile.weights, row) / total
    for at in range(row, end, tile.pitch):
        store(tile.shares, at, load_strip(tile.shares, at) * scale)
    return peak + log_positive(total)


@helper
def best_component(tile: Tile, row: int, n_components: int) -> Vector:
    """The first component with the highest score, for each row of a strip."""
    peak, label = load_strip(tile.shares, row), zero_strip(tile.shares)
    for k in range(1, n_components):
        score = load_strip(tile.shares, k * tile.pitch + row)
        label = if_greater(score, peak, k, label)
        peak = if_greater(score, peak, score, peak)
    return label


@helper
def add_count(tile: Tile, length: int, k: int, counts: np.ndarray) -> None:
    total = zero_strip(tile.shares)
    for row in range(0, length, strip_lanes(tile.shares)):
        total += load_strip(tile.shares, k * tile.pitch + row)
    add_lanes(counts, k, total)


@helper
def add_dot(
    tile: Tile, length: int, left: np.ndarray, i: int, right: np.ndarray, j: int, sums: np.ndarray, at: int
) -> None:
    """``sums.flat[at] +=`` the dot product of line i of `left` and line j of `right`."""
    total = zero_strip(left)
    for row in range(0, length, strip_lanes(left)):
        total += load_strip(left, i * tile.pitch + row) * load_strip(right, j * tile.pitch + row)
    add_lanes(sums, at, total)

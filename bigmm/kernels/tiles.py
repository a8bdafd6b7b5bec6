"""A tile: some hundred rows, transposed so that vector lanes are rows and any d or K fills them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from bigmm.kernels.compilation import helper, helper_method
from bigmm.kernels.elementary import exp_nonpositive, log_positive
from bigmm.kernels.interface import Moments
from bigmm.kernels.lanes import add_lanes, transpose_four
from bigmm.kernels.vectors import (
    REGISTER_BYTES,
    STRIP_BYTES,
    Vector,
    address_of,
    if_greater,
    item,
    keep_rolled,
    load_strip,
    prefetch,
    store,
    strip_lanes,
    zero_strip,
)

BAND = 12  # lines of a scatter matrix that are added together
CACHE_LINE = 64
_CACHE_BYTES = 2**18  # what a tile may fill
_SHORTEST, _LONGEST = 2048, 4096  # bytes in a line of a tile


class Tile(NamedTuple):
    """Scratch space. Row r of line j of any part is at ``j * pitch + r``."""

    capacity: int
    pitch: int
    columns: np.ndarray  # d lines: the rows themselves
    centred: np.ndarray  # d lines: the rows less one component's centre
    weighted: np.ndarray  # a band of lines: centred columns times responsibilities
    shares: np.ndarray  # K lines: scores, and after the softmax responsibilities
    weights: np.ndarray  # 1 line; 0 in the padding after the last row
    strips: np.ndarray  # d strips side by side, or as much scratch as a layout asks for

    def fill(self, rows: np.ndarray, start: int, count: int, length: int) -> None:
        """Take in `count` rows, and repeat the last up to `length`."""
        d, lanes = rows.shape[1], strip_lanes(rows)
        for first in range(0, count, lanes):
            transpose(rows, (start + first) * d, d, self.columns, first, self.pitch, min(lanes, count - first), d)
        for row in range(count, length):
            for j in range(d):
                store(self.columns, j * self.pitch + row, item(rows, (start + count - 1) * d + j))


helper_method(Tile.fill)


class Sums(NamedTuple):
    """Where a kernel adds up its float64 results."""

    log_likelihood: np.ndarray
    counts: np.ndarray
    first: np.ndarray
    second: np.ndarray
    hidden_entropy: np.ndarray

    @classmethod
    def zeros(cls, n_components: int, first: tuple[int, ...], second: tuple[int, ...]) -> "Sums":
        return cls(np.zeros(1), np.zeros(n_components), aligned_zeros(first), aligned_zeros(second), np.zeros(1))

    def as_moments(self, width: int | None = None) -> Moments:
        first, second = self.first[..., :width], self.second[..., :width]
        return Moments(self.log_likelihood.item(), self.counts, first, second, self.hidden_entropy.item())


def aligned_zeros(shape: tuple[int, ...], real: DTypeLike = float) -> np.ndarray:
    """Zeros that begin at a cache line."""
    size = math.prod(shape)
    return _from_cache_line(np.zeros(size + CACHE_LINE, real))[:size].reshape(shape)


def _from_cache_line(space: np.ndarray) -> np.ndarray:
    return space[-space.ctypes.data % CACHE_LINE // space.itemsize :]


def padded_width(centres: np.ndarray) -> int:
    """The number of features, rounded up to whole registers."""
    return centres.shape[1] + -centres.shape[1] % (REGISTER_BYTES // centres.itemsize)


def allocate_tile(
    n_features: int, n_components: int, real: np.dtype, scratch_size: int, n_rows: int = _LONGEST
) -> Tile:
    """A tile as long as the cache allows, but no longer than `n_rows` need."""
    lines = (n_features, n_features, min(max(n_features, 3), BAND), n_components, 1)
    needed = max(n_rows, 1) * real.itemsize + STRIP_BYTES - 1
    line_bytes = min(max(_CACHE_BYTES // sum(lines), _SHORTEST), _LONGEST, needed) // STRIP_BYTES * STRIP_BYTES
    pitch = (line_bytes + CACHE_LINE) // real.itemsize  # staggers the lines across cache sets
    sizes = [count * pitch for count in lines] + [max(n_features * STRIP_BYTES // real.itemsize, scratch_size)]
    space, start, parts = _from_cache_line(np.empty(sum(sizes) + CACHE_LINE, real)), 0, []
    for size in sizes:
        parts.append(space[start : start + size])
        start += size
    return Tile(line_bytes // real.itemsize, pitch, *parts)


@helper
def transpose(
    source: np.ndarray, at: int, source_pitch: int, target: np.ndarray, to: int, target_pitch: int, n: int, m: int
) -> None:
    """Turn n lines of m values, which begin at `at`, into m lines of n, which begin at `to`."""
    if min(n, m) < 4:
        for j in range(m):
            for i in range(n):
                store(target, to + j * target_pitch + i, item(source, at + i * source_pitch + j))
        return
    for across in range(0, m, 4):
        for down in range(0, n, 4):
            i, j = min(down, n - 4), min(across, m - 4)  # the last squares overlap their neighbours
            corner = at + i * source_pitch + j
            transpose_four(source, corner, source_pitch, target, to + j * target_pitch + i, target_pitch)
            for line in range(0, 16 * source.itemsize, CACHE_LINE):  # as much again, of the lines that follow
                prefetch(address_of(source, at + n * source_pitch + across * n + 4 * down) + line)
            keep_rolled()


@helper
def fill(tile: Tile, rows: np.ndarray, weights: np.ndarray, start: int, count: int) -> int:
    """Put `count` rows and their weights into the tile, pad them to whole strips, and return that length."""
    lanes = strip_lanes(rows)
    length = (count + lanes - 1) // lanes * lanes
    tile.fill(rows, start, count, length)
    for row in range(count):
        store(tile.weights, row, item(weights, start + row) if weights.size else 1)
    for row in range(count, length):
        store(tile.weights, row, 0)
    return length


@helper
def copy_to_strips(tile: Tile, lines: np.ndarray, row: int, n_lines: int) -> None:
    """Lay a strip of each line side by side, where they take few pages and cache sets."""
    for j in range(n_lines):
        store(tile.strips, j * strip_lanes(lines), load_strip(lines, j * tile.pitch + row))


@helper
def highest_score(tile: Tile, row: int, n_components: int) -> Vector:
    peak = load_strip(tile.shares, row)  # a NaN here stays, and so reaches the log density
    for k in range(1, n_components):
        score = load_strip(tile.shares, k * tile.pitch + row)
        peak = if_greater(score, peak, score, peak)
    return peak


@helper
def softmax(tile: Tile, row: int, n_components: int) -> Vector:
    """Turn a strip's scores into responsibilities times row weights, and return its log densities."""
    peak, total = highest_score(tile, row, n_components), zero_strip(tile.shares)
    for k in range(n_components):
        share = exp_nonpositive(load_strip(tile.shares, k * tile.pitch + row) - peak)
        store(tile.shares, k * tile.pitch + row, share)
        total += share
    scale = load_strip(tile.weights, row) / total
    for k in range(n_components):
        store(tile.shares, k * tile.pitch + row, load_strip(tile.shares, k * tile.pitch + row) * scale)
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
def add_count(tile: Tile, length: int, line: int, counts: np.ndarray, k: int) -> None:
    total = zero_strip(tile.shares)
    for row in range(0, length, strip_lanes(tile.shares)):
        total += load_strip(tile.shares, line * tile.pitch + row)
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

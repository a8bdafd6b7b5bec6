"""The loop over a block's rows: scores, softmax and moments, fused tile by tile so that they stay in cache."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from bigmm.kernels.compilation import helper_method, kernel
from bigmm.kernels.interface import Moments, RowScores, Terms
from bigmm.kernels.lanes import add_lanes
from bigmm.kernels.tiles import Sums, Tile, add_count, allocate_tile, best_component, fill, softmax, transpose
from bigmm.kernels.vectors import item, load_strip, store, strip_lanes, zero_strip

_LEAST_PIECE_VALUES, _MOST_PIECE_VALUES = 2**17, 2**20  # of a block, taken at a time


class Packed(Protocol):
    """A mixture laid out for one covariance layout's loops."""

    @property
    def constants(self) -> np.ndarray: ...

    def empty_sums(self) -> Sums: ...

    def score(self, tile: Any, row: int) -> None:
        """Write every component's score for the strip that begins at `row`."""

    def accumulate(self, tile: Any, length: int, sums: Sums) -> None:
        """Add the tile's first and second moments, given its responsibilities."""

    def moments(self, sums: Sums) -> Moments:
        """Finish, outside compiled code, what `accumulate` has added up."""


helper_method(Packed.score)
helper_method(Packed.accumulate)


@kernel
def add_moments(model: Packed, tile: Tile, rows: np.ndarray, weights: np.ndarray, sums: Sums) -> None:
    n_rows, n_components = rows.shape[0], model.constants.size
    for start in range(0, n_rows, tile.capacity):
        length = fill(tile, rows, weights, start, min(tile.capacity, n_rows - start))
        log_likelihood = zero_strip(rows)
        for row in range(0, length, strip_lanes(rows)):
            model.score(tile, row)
            log_likelihood += softmax(tile, row, n_components) * load_strip(tile.weights, row)
        add_lanes(sums.log_likelihood, 0, log_likelihood)
        if math.isnan(item(sums.log_likelihood, 0)):
            return
        for k in range(n_components):
            add_count(tile, length, k, sums.counts, k)
        model.accumulate(tile, length, sums)


@kernel
def _write_scores(model: Packed, tile: Tile, rows: np.ndarray, no_weights: np.ndarray, out: RowScores) -> None:
    n_rows, n_components, width = rows.shape[0], model.constants.size, out.probabilities.shape[1]
    for start in range(0, n_rows, tile.capacity):
        count = min(tile.capacity, n_rows - start)
        for row in range(0, fill(tile, rows, no_weights, start, count), strip_lanes(rows)):
            model.score(tile, row)
            store(tile.weighted, row, best_component(tile, row, n_components))
            store(tile.weighted, tile.pitch + row, softmax(tile, row, n_components))
            lanes = min(strip_lanes(rows), count - row)
            transpose(tile.shares, row, tile.pitch, out.probabilities, (start + row) * width, width, width, lanes)
        for row in range(count):
            store(out.labels, start + row, item(tile.weighted, row))
            store(out.log_densities, start + row, item(tile.weighted, tile.pitch + row))


@dataclass(frozen=True, eq=False)
class Loop:
    """A block kernel for one packed model."""

    model: Packed
    real: np.dtype
    new_tile: Callable[[int], Any]  # for at most so many rows
    add_moments: Callable[..., None] = add_moments

    @classmethod
    def with_plain_tiles(cls, model: Packed, terms: Terms, scratch_size: int = 0) -> "Loop":
        (k, d), real = terms.centres.shape, terms.centres.dtype
        return cls(model, real, partial(allocate_tile, d, k, real, scratch_size))

    def moments(self, rows: np.ndarray, weights: np.ndarray | None) -> Moments:
        self.add(rows, weights, sums := self.model.empty_sums())
        return self.model.moments(sums)

    def add(self, rows: np.ndarray, weights: np.ndarray | None, sums: Sums) -> None:
        tile = self.new_tile(len(rows))
        for _, own, own_weights in pieces(rows, weights, self.real):
            self.add_moments(self.model, tile, own, own_weights, sums)
            if math.isnan(sums.log_likelihood[0]):
                break

    def scores(self, rows: np.ndarray, with_probabilities: bool) -> RowScores:
        scores = RowScores.empty(len(rows), self.model.constants.size * with_probabilities)
        tile = self.new_tile(1)  # the shortest stays in the nearest cache
        for piece, own, no_weights in pieces(rows, None, self.real):
            _write_scores(self.model, tile, own, no_weights, scores.of_rows(piece))
        return scores


def pieces(
    rows: np.ndarray, weights: np.ndarray | None, real: np.dtype, n_values: int = 0
) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """A block in nearly equal parts, as kernels take them. By default, those that must be converted are short."""
    wanted = n_values or rows.size * (rows.dtype == real)
    n_pieces = max(-(-rows.size // min(max(wanted, _LEAST_PIECE_VALUES), _MOST_PIECE_VALUES)), 1)
    step = max(-(-len(rows) // (64 * n_pieces)), 1) * 64
    for start in range(0, len(rows), step):
        piece = slice(start, start + step)
        yield piece, _plain(rows[piece], real), _plain(() if weights is None else weights[piece], real)


def _plain(values: ArrayLike, real: np.dtype) -> np.ndarray:
    """Numba compiles anew for each dtype, order and set of flags, so give it only one."""
    array = np.ascontiguousarray(values, real)
    array = array.view() if array.flags.aligned else array.copy()
    array.flags.writeable = False
    return array

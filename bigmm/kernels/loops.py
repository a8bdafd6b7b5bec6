"""The loop over a block's rows: scores, softmax and moments, fused tile by tile so that they stay in cache."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from bigmm.kernels.compilation import helper_method, kernel
from bigmm.kernels.interface import Moments, RowScores, Terms
from bigmm.kernels.skipping import Skipper
from bigmm.kernels.tiles import Sums, Tile, add_count, allocate_tile, best_component, fill, plain, softmax, transpose
from bigmm.kernels.vectors import add_lanes, item, load_strip, store, strip_lanes, zero_strip

_PIECE_VALUES = 2**17  # how much of a block is widened at a time
_MOST_PIECE_VALUES = 2**20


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
    """A block kernel for one packed model. A skipper, if there is one, has the first go at the rows."""

    model: Packed
    real: np.dtype
    new_tile: Callable[[int], Any]  # for at most so many rows
    add_moments: Callable[..., None] = add_moments

    @classmethod
    def with_plain_tiles(cls, model: Packed, terms: Terms, scratch_size: int = 0) -> "Loop":
        (k, d), real = terms.centres.shape, terms.centres.dtype
        return cls(model, real, partial(allocate_tile, d, k, real, scratch_size))

    def moments(self, rows: np.ndarray, weights: np.ndarray | None, skipper: Skipper | None = None) -> Moments:
        sums, tile = self.model.empty_sums(), None if skipper else self.new_tile(len(rows))
        total_weight = float(len(rows) if weights is None or not skipper else weights.sum())
        for piece in self._pieces(rows, skipper):
            own, own_weights = (
                plain(rows[piece], self.real),
                plain(() if weights is None else weights[piece], self.real),
            )
            if skipper:
                strays = skipper.add_moments(own, own_weights, total_weight, sums)
                own, own_weights = (plain(a[strays], self.real) if a.size else a for a in (own, own_weights))
            self.add_moments(self.model, tile or self.new_tile(len(own)), own, own_weights, sums)
            if math.isnan(sums.log_likelihood[0]):
                break
        return self.model.moments(sums)

    def scores(self, rows: np.ndarray, with_probabilities: bool, skipper: Skipper | None = None) -> RowScores:
        scores = RowScores.empty(len(rows), self.model.constants.size * with_probabilities)
        tile, no_weights = self.new_tile(1), plain((), self.real)  # the shortest tile stays in the nearest cache
        for piece in self._pieces(rows, skipper):
            own, out = plain(rows[piece], self.real), RowScores(*(field[piece] for field in scores))
            if not skipper:
                _write_scores(self.model, tile, own, no_weights, out)
            elif len(strays := skipper.write_scores(own, no_weights, out)):
                out.labels[strays], out.log_densities[strays], _ = self.scores(own[strays], False)
        return scores

    def _pieces(self, rows: np.ndarray, skipper: Skipper | None) -> Iterator[slice]:
        """Of nearly equal length. A skipper wants a few tiles for each component."""
        wanted = 500 * self.model.constants.size * rows.shape[1] if skipper else 0
        n_pieces = -(-rows.size // min(max(wanted, _PIECE_VALUES), _MOST_PIECE_VALUES))
        step = -(-len(rows) // (64 * n_pieces or 1)) * 64
        return (slice(start, start + step) for start in range(0, len(rows), step or 1))

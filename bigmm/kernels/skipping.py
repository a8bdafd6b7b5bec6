"""Moments and scores from only the components that count, for tiles of rows that belong together.

A tile is first scored under its guessed component. Another is then left out if, for every row, its responsibility is
at most epsilon times its share of the block so far. So a component loses at most epsilon of its own count, however
small, and a row epsilon of its density. Rows that lie far from their guess are *strays*, and are handed back.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from bigmm.kernels.boxes import Envelopes, bound_tile, reachable
from bigmm.kernels.compilation import helper, helper_method, kernel
from bigmm.kernels.grouping import Guide
from bigmm.kernels.interface import RowScores
from bigmm.kernels.tiles import Sums, Tile, add_count, allocate_tile, best_component, fill, softmax
from bigmm.kernels.vectors import (
    STRIP_BYTES,
    Vector,
    add_lanes,
    address_of,
    if_greater,
    item,
    keep_rolled,
    load_at_most,
    load_strip,
    pop_lane,
    prefetch,
    register_lanes,
    store,
    strip_lanes,
    zero_strip,
)

TILE_STRIPS = 8
_LEAST_SHARE = {"float32": math.exp(-45), "float64": math.exp(-100)}  # less is nothing, even to an empty component


class Skippable(Protocol):
    """What a packed mixture must add for its components to be skipped."""

    @property
    def constants(self) -> np.ndarray: ...

    def prepare(self, tile: Tile, row: int) -> None:
        """Do for a strip whatever all components share."""

    def score_above(self, tile: Tile, row: int, k: int, line: int, floor: Vector) -> bool:
        """Whether any of a strip's scores exceeds its floor. They go to `line`.

        Each further feature can only lower them, so scoring stops as soon as none does.
        """

    def accumulate_listed(self, tile: Tile, length: int, listed: np.ndarray, sums: Sums) -> None:
        """Add the moments of these components, whose responsibilities fill the tile's first lines."""


helper_method(Skippable.prepare)
helper_method(Skippable.score_above)
helper_method(Skippable.accumulate_listed)


class _Scratch(NamedTuple):
    tile: Tile
    rows: np.ndarray  # the tile's, before they are transposed
    weights: np.ndarray
    peaks: np.ndarray  # each row's highest score yet
    box: np.ndarray
    listed: np.ndarray  # the component of each line of scores
    cutoffs: np.ndarray  # (K,): the log of the responsibility at or below which a pair does not count
    strays: np.ndarray  # a flag for each of the block's rows


class Skipper(NamedTuple):
    model: Skippable
    guide: Guide
    envelopes: Envelopes

    def add_moments(self, rows: np.ndarray, weights: np.ndarray, total_weight: float, sums: Sums) -> np.ndarray:
        """Return the numbers of the strays. `total_weight` is that of the whole block."""
        tolerance, least = float(np.finfo(rows.dtype).eps) / (total_weight or 1), _LEAST_SHARE[rows.dtype.name]
        scratch = self._scratch(rows, np.log(np.maximum(tolerance * sums.counts, least)))
        _add_groups(self, scratch, rows, weights, *self.guide.grouped(rows), sums, tolerance, least)
        return np.flatnonzero(scratch.strays)

    def write_scores(self, rows: np.ndarray, no_weights: np.ndarray, out: RowScores) -> np.ndarray:
        scratch = self._scratch(rows, math.log(np.finfo(rows.dtype).eps / len(self.model.constants)))
        _score_groups(self, scratch, rows, no_weights, *self.guide.grouped(rows), out)
        return np.flatnonzero(scratch.strays)

    def _scratch(self, rows: np.ndarray, cutoffs: np.ndarray | float) -> _Scratch:
        (n_rows, d), real, k, lanes = rows.shape, rows.dtype, len(self.model.constants), STRIP_BYTES // rows.itemsize
        tile, padded = allocate_tile(d, k, real, 0, TILE_STRIPS * lanes), np.zeros(k + lanes, real)
        padded[:k] = cutoffs
        lines = (np.empty(shape, real) for shape in ((tile.capacity + lanes, d), tile.capacity, tile.capacity, (d, 2)))
        return _Scratch(tile, *lines, np.empty(k, np.intp), padded, np.zeros(n_rows, np.uint8))


@kernel
def _add_groups(
    skipper: Skipper,
    scratch: _Scratch,
    rows: np.ndarray,
    weights: np.ndarray,
    order: np.ndarray,
    edges: np.ndarray,
    sums: Sums,
    tolerance: float,
    least_share: float,
) -> None:
    tile = scratch.tile
    for guess in range(edges.size - 1):
        group = order[item(edges, guess) : item(edges, guess + 1)]
        for start in range(0, len(group), tile.capacity):
            _, length, n_listed = _score(skipper, scratch, rows, weights, group[start : start + tile.capacity], guess)
            log_likelihood = zero_strip(rows)
            for row in range(0, length, strip_lanes(rows)):
                log_likelihood += softmax(tile, row, n_listed) * load_strip(tile.weights, row)
            add_lanes(sums.log_likelihood, 0, log_likelihood)
            for line in range(n_listed):
                k = item(scratch.listed, line)
                add_count(tile, length, line, sums.counts, k)
                store(scratch.cutoffs, k, math.log(max(tolerance * item(sums.counts, k), least_share)))
            skipper.model.accumulate_listed(tile, length, scratch.listed[:n_listed], sums)


@kernel
def _score_groups(
    skipper: Skipper,
    scratch: _Scratch,
    rows: np.ndarray,
    no_weights: np.ndarray,
    order: np.ndarray,
    edges: np.ndarray,
    out: RowScores,
) -> None:
    tile = scratch.tile
    for guess in range(edges.size - 1):
        group = order[item(edges, guess) : item(edges, guess + 1)]
        for start in range(0, len(group), tile.capacity):
            members = group[start : start + tile.capacity]
            count, length, n_listed = _score(skipper, scratch, rows, no_weights, members, guess)
            for row in range(0, length, strip_lanes(rows)):
                store(tile.weighted, row, best_component(tile, row, n_listed))
                store(scratch.peaks, row, softmax(tile, row, n_listed))
            for row in range(count):
                store(out.labels, item(members, row), item(scratch.listed, int(item(tile.weighted, row))))
                store(out.log_densities, item(members, row), item(scratch.peaks, row))


@helper
def _score(
    skipper: Skipper, scratch: _Scratch, rows: np.ndarray, weights: np.ndarray, members: np.ndarray, guess: int
) -> tuple[int, int, int]:
    """Fill the tile with all but the strays, and score it. Return its rows, its length and its lines of scores."""
    model, tile, d, count, n_before = skipper.model, scratch.tile, rows.shape[1], len(members), 0
    lowest = item(model.constants, guess) - (d + 5 * math.sqrt(2 * d) + 10) / 2  # far out in a chi-squared's tail
    nothing = zero_strip(rows) - math.inf
    while count != n_before:
        length = _gather(scratch, rows, weights, members[:count])
        for row in range(0, length, strip_lanes(rows)):
            model.prepare(tile, row)
            store(tile.shares, row, nothing)
            model.score_above(tile, row, guess, 0, nothing)
            store(scratch.peaks, row, load_strip(tile.shares, row))
        n_before, count = count, _without_strays(scratch, members[:count], lowest)
    store(scratch.listed, 0, guess)
    return count, length, _list_rivals(skipper, scratch, length, guess) if count else 0


@helper
def _gather(scratch: _Scratch, rows: np.ndarray, weights: np.ndarray, members: np.ndarray) -> int:
    d, count = rows.shape[1], len(members)
    for i in range(count):
        at, upcoming = item(members, i) * d, item(members, min(i + 8, count - 1)) * d
        for j in range(0, d, register_lanes(rows)):
            prefetch(address_of(rows, upcoming + j))
            store(scratch.rows, i * d + j, load_at_most(rows, at + j, d - j))
            keep_rolled()
        if weights.size:
            store(scratch.weights, i, item(weights, item(members, i)))
    return fill(scratch.tile, scratch.rows, scratch.weights[: weights.size], 0, count)


@helper
def _without_strays(scratch: _Scratch, members: np.ndarray, lowest: float) -> int:
    """Flag the members whose scores are lower, or not numbers. Move the others to the front, and count them."""
    n_kept = 0
    for i in range(len(members)):
        if item(scratch.peaks, i) > lowest:
            store(members, n_kept, item(members, i))
            n_kept += 1
        else:
            store(scratch.strays, item(members, i), 1)
    return n_kept


@helper
def _list_rivals(skipper: Skipper, scratch: _Scratch, length: int, guess: int) -> int:
    """Give a line of scores to each other component that counts."""
    tile, n_listed = scratch.tile, 1
    lowest = bound_tile(tile, length, scratch.peaks, scratch.box)
    for first in range(0, skipper.model.constants.size, strip_lanes(tile.shares)):
        rivals = reachable(skipper.envelopes, first, scratch.box, load_strip(scratch.cutoffs, first) + lowest)
        while rivals:
            lane, rivals = pop_lane(rivals)
            if first + lane != guess and _counts(skipper.model, scratch, length, first + lane, n_listed):
                store(scratch.listed, n_listed, first + lane)
                n_listed += 1
    return n_listed


@helper
def _counts(model: Skippable, scratch: _Scratch, length: int, k: int, line: int) -> bool:
    tile, counts = scratch.tile, False
    for row in range(0, length, strip_lanes(tile.shares)):
        at = line * tile.pitch + row
        if model.score_above(tile, row, k, line, load_strip(scratch.peaks, row) + item(scratch.cutoffs, k)):
            score, peak, counts = load_strip(tile.shares, at), load_strip(scratch.peaks, row), True
            store(scratch.peaks, row, if_greater(score, peak, score, peak))
        else:
            store(tile.shares, at, zero_strip(tile.shares) - math.inf)
    return counts

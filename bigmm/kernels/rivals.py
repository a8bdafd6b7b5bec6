"""Scoring a tile of rows that belong together, under their own component and only those rivals that count.

A rival counts if, for some row, its score comes within its cutoff of the row's best. Most are ruled out by the box
around the tile, and the others as soon as their distance on the first features is too great.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from bigmm.kernels.boxes import Envelopes, bound_tile, reachable
from bigmm.kernels.compilation import helper, helper_method
from bigmm.kernels.lanes import pop_lane
from bigmm.kernels.tiles import Sums, Tile, allocate_tile, fill
from bigmm.kernels.vectors import (
    STRIP_BYTES,
    Vector,
    address_of,
    if_greater,
    item,
    keep_rolled,
    load_at_most,
    load_strip,
    prefetch,
    register_lanes,
    store,
    strip_lanes,
    zero_strip,
)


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


class Scratch(NamedTuple):
    tile: Tile
    rows: np.ndarray  # the tile's, before they are transposed
    weights: np.ndarray
    peaks: np.ndarray  # each row's highest score yet
    box: np.ndarray
    listed: np.ndarray  # the component of each line of scores
    cutoffs: np.ndarray  # (K,): the log of the responsibility at or below which a pair does not count
    strays: np.ndarray  # a flag for each row that was grouped

    @classmethod
    def allocate(cls, rows: np.ndarray, cutoffs: np.ndarray, n_strips: int) -> "Scratch":
        (n_rows, d), real, k, lanes = rows.shape, rows.dtype, len(cutoffs), STRIP_BYTES // rows.itemsize
        tile = allocate_tile(d, k, real, 0, n_strips * lanes)
        return cls(
            tile=tile,
            rows=np.empty((tile.capacity + lanes, d), real),
            weights=np.empty(tile.capacity, real),
            peaks=np.empty(tile.capacity, real),
            box=np.empty((d, 2), real),
            listed=np.empty(k, np.intp),
            cutoffs=np.concatenate([cutoffs, np.zeros(lanes)], dtype=real),
            strays=np.zeros(n_rows, np.uint8),
        )


@helper
def score_tile(
    model: Skippable,
    envelopes: Envelopes,
    scratch: Scratch,
    rows: np.ndarray,
    weights: np.ndarray,
    members: np.ndarray,
    guess: int,
) -> tuple[int, int, int]:
    """Fill the tile with all but the strays, and score it. Return its rows, its length and its lines of scores."""
    tile, d, count, n_before = scratch.tile, rows.shape[1], len(members), 0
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
    return count, length, _list_rivals(model, envelopes, scratch, length, guess) if count else 0


@helper
def _gather(scratch: Scratch, rows: np.ndarray, weights: np.ndarray, members: np.ndarray) -> int:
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
def _without_strays(scratch: Scratch, members: np.ndarray, lowest: float) -> int:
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
def _list_rivals(model: Skippable, envelopes: Envelopes, scratch: Scratch, length: int, guess: int) -> int:
    """Give a line of scores to each other component that counts."""
    tile, n_listed = scratch.tile, 1
    lowest = bound_tile(tile, length, scratch.peaks, scratch.box)
    for first in range(0, model.constants.size, strip_lanes(tile.shares)):
        rivals = reachable(envelopes, first, scratch.box, load_strip(scratch.cutoffs, first) + lowest)
        while rivals:
            lane, rivals = pop_lane(rivals)
            if first + lane != guess and _counts(model, scratch, length, first + lane, n_listed):
                store(scratch.listed, n_listed, first + lane)
                n_listed += 1
    return n_listed


@helper
def _counts(model: Skippable, scratch: Scratch, length: int, k: int, line: int) -> bool:
    tile, counts = scratch.tile, False
    for row in range(0, length, strip_lanes(tile.shares)):
        at = line * tile.pitch + row
        if model.score_above(tile, row, k, line, load_strip(scratch.peaks, row) + item(scratch.cutoffs, k)):
            score, peak, counts = load_strip(tile.shares, at), load_strip(scratch.peaks, row), True
            store(scratch.peaks, row, if_greater(score, peak, score, peak))
        else:
            store(tile.shares, at, zero_strip(tile.shares) - math.inf)
    return counts

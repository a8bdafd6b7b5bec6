"""The block kernel for clusters that lie apart: rows are grouped, and each group meets only the components near it.

Rows that lie far from their group's component are *strays*, and go through the usual loop.
"""

import math
from typing import cast

import numpy as np

from bigmm.kernels.boxes import Envelopes
from bigmm.kernels.compilation import kernel
from bigmm.kernels.grouping import Guide
from bigmm.kernels.interface import Moments, RowScores, Terms
from bigmm.kernels.lanes import add_lanes
from bigmm.kernels.loops import Loop, pieces
from bigmm.kernels.planning import LEAST_SHARE, scoring_cost
from bigmm.kernels.rivals import Scratch, Skippable, score_tile
from bigmm.kernels.tiles import Sums, add_count, best_component, softmax
from bigmm.kernels.vectors import STRIP_BYTES, item, load_strip, store, strip_lanes, zero_strip

_GROUP_ROWS = 500  # wanted for each component in a piece of a block
_MOST_STRIPS = 8  # in a tile; a longer one would have a looser box
_STRAY_VALUES = 2**16
_NEAR_BYTES = 3 * 2**13  # what stays in the first cache


class SkippingKernel:
    def __init__(self, terms: Terms, loop: Loop) -> None:
        (self._n_components, d), self._loop, self._real = terms.centres.shape, loop, terms.centres.dtype
        self._models = cast(Skippable, loop.model), Envelopes.of(terms)
        self._guide = Guide.of(terms, fewest_columns=int(scoring_cost(terms, d)) // 16)
        self._piece_values = _GROUP_ROWS * terms.centres.size
        # Each rival reads the tile again. Only a scatter matrix does enough work to hide that.
        self._n_strips = min(_NEAR_BYTES // (d * STRIP_BYTES) + 1 if terms.layout == "diag" else d + 3, _MOST_STRIPS)

    def moments(self, rows: np.ndarray, weights: np.ndarray | None) -> Moments:
        sums, least = self._loop.model.empty_sums(), LEAST_SHARE[self._real.name]
        tolerance = float(np.finfo(self._real).eps) / float((len(rows) if weights is None else weights.sum()) or 1)
        for _, own, own_weights in pieces(rows, weights, self._real, self._piece_values):
            scratch = Scratch.allocate(own, np.log(np.maximum(tolerance * sums.counts, least)), self._n_strips)
            _add_groups(*self._models, scratch, own, own_weights, *self._guide.grouped(own), sums, tolerance, least)
            for strays in _batches(scratch.strays, own):
                self._loop.add(own[strays], None if weights is None else own_weights[strays], sums)
            if math.isnan(sums.log_likelihood[0]):
                break
        return self._loop.model.moments(sums)

    def scores(self, rows: np.ndarray, with_probabilities: bool) -> RowScores:
        if with_probabilities:  # of which even the least is wanted
            return self._loop.scores(rows, True)
        scores = RowScores.empty(len(rows), 0)
        cutoffs = np.full(self._n_components, math.log(np.finfo(self._real).eps / self._n_components))
        for piece, own, no_weights in pieces(rows, None, self._real, self._piece_values):
            scratch, out = Scratch.allocate(own, cutoffs, self._n_strips), scores.of_rows(piece)
            _score_groups(*self._models, scratch, own, no_weights, *self._guide.grouped(own), out)
            for strays in _batches(scratch.strays, own):
                out.labels[strays], out.log_densities[strays], _ = self._loop.scores(own[strays], False)
        return scores


def _batches(flags: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """The numbers of the flagged rows, a few at a time: they are copied, and may be all of a block."""
    numbers, step = np.flatnonzero(flags), max(_STRAY_VALUES // rows.shape[1], 256)
    return [numbers[start : start + step] for start in range(0, len(numbers), step)]


@kernel
def _add_groups(
    model: Skippable,
    envelopes: Envelopes,
    scratch: Scratch,
    rows: np.ndarray,
    weights: np.ndarray,
    order: np.ndarray,
    edges: np.ndarray,
    sums: Sums,
    tolerance: float,
    least_share: float,
) -> None:
    """A responsibility is left out if it is at most `tolerance` times its component's count so far.

    So a component loses at most epsilon of its own count, however small, and a row epsilon of its density.
    """
    tile = scratch.tile
    for guess in range(edges.size - 1):
        group = order[item(edges, guess) : item(edges, guess + 1)]
        for start in range(0, len(group), tile.capacity):
            members = group[start : start + tile.capacity]
            _, length, n_listed = score_tile(model, envelopes, scratch, rows, weights, members, guess)
            log_likelihood = zero_strip(rows)
            for row in range(0, length, strip_lanes(rows)):
                log_likelihood += softmax(tile, row, n_listed) * load_strip(tile.weights, row)
            add_lanes(sums.log_likelihood, 0, log_likelihood)
            for line in range(n_listed):
                k = item(scratch.listed, line)
                add_count(tile, length, line, sums.counts, k)
                store(scratch.cutoffs, k, math.log(max(tolerance * item(sums.counts, k), least_share)))
            model.accumulate_listed(tile, length, scratch.listed[:n_listed], sums)


@kernel
def _score_groups(
    model: Skippable,
    envelopes: Envelopes,
    scratch: Scratch,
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
            count, length, n_listed = score_tile(model, envelopes, scratch, rows, no_weights, members, guess)
            for row in range(0, length, strip_lanes(rows)):
                store(tile.weighted, row, best_component(tile, row, n_listed))
                store(scratch.peaks, row, softmax(tile, row, n_listed))
            for row in range(count):
                store(out.labels, item(members, row), item(scratch.listed, int(item(tile.weighted, row))))
                store(out.log_densities, item(members, row), item(scratch.peaks, row))

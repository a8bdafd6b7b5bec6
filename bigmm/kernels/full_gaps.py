"""Scores and moments for rows with gaps (NaN), when features are correlated. Float64 only.

With P a component's precision, M a row's missing features, and z the centred row with zeros in its
gaps, the hidden values have mean -inv(P_MM) (P z)_M and covariance inv(P_MM). The density of what is
observed is that of the row so completed, over the peak density of the hidden part.

Every row may have gaps of its own, so here vector lanes are components and not rows.
"""

import math
from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.elementary import log_positive
from bigmm.kernels.interface import Moments, Terms
from bigmm.kernels.lanes import add_lanes
from bigmm.kernels.tiles import Sums, Tile
from bigmm.kernels.vectors import STRIP_BYTES, Vector, item, keep_rolled, load_half, store, strip_lanes, zero_half

_LANES = STRIP_BYTES // 2 // 8  # in half a strip: two chains of work, and little padding for few components
_HALF_LOG_TAU = math.log(2 * math.pi) / 2


class FullWithGaps(NamedTuple):
    """Parameters have shape (groups, ..., lanes), with one group of components in each vector."""

    centres: np.ndarray
    factors: np.ndarray  # transposed, so lower triangular
    precisions: np.ndarray
    constants: np.ndarray  # (K,)
    shared: bool

    @classmethod
    def pack(cls, terms: Terms) -> "FullWithGaps":
        k, d = terms.centres.shape
        precisions = np.einsum("...ij,...kj->...ik", terms.factors, terms.factors)
        matrices = (_to_lanes(np.broadcast_to(array, (k, d, d))) for array in (terms.factors.mT, precisions))
        return cls(_to_lanes(terms.centres), next(matrices), next(matrices), terms.constants, terms.layout == "tied")

    def empty_sums(self) -> Sums:
        return Sums.zeros(self.constants.size, self.centres.shape, self.factors.shape)

    def score(self, tile: Tile, row: int) -> None:
        n_groups, d, _ = self.centres.shape
        for own in range(row, row + strip_lanes(tile.strips)):
            n_gaps = _find_gaps(tile, own, d)
            for group in range(n_groups):
                score = zero_half(tile.strips) - _complete(self, tile, own, group, n_gaps)
                for i in range(d):
                    whitened = _dot_with_row(self.factors, (group * d + i) * d, tile, i + 1)
                    score -= whitened * whitened * 0.5
                _put(tile.strips, 3 * d, score)
                for k in range(group * _LANES, min((group + 1) * _LANES, self.constants.size)):
                    value = item(tile.strips, 3 * d * _LANES + k % _LANES) + item(self.constants, k)
                    store(tile.shares, k * tile.pitch + own, value)

    def accumulate(self, tile: Tile, length: int, sums: Sums) -> None:
        n_groups, d, _ = self.centres.shape
        for group in range(n_groups):
            entropy = zero_half(tile.strips)
            for row in range(length):
                n_gaps, share = _find_gaps(tile, row, d), _gather_shares(self, tile, row, group)
                entropy += share * (0.5 * n_gaps - _complete(self, tile, row, group, n_gaps))
                for i in range(d):
                    weighted = _get(tile.strips, i) * share
                    _add(sums.first, group * d + i, weighted)
                    for j in range(i + 1):
                        _add(sums.second, (group * d + i) * d + j, weighted * _get(tile.strips, j))
                        keep_rolled()
                for a in range(n_gaps):
                    for b in range(a + 1):
                        hidden = _get(tile.strips, 3 * d + 1 + a * n_gaps + b)
                        _add(sums.second, (group * d + _gap(tile, d, a)) * d + _gap(tile, d, b), share * hidden)
            add_lanes(sums.hidden_entropy, 0, entropy)

    def moments(self, sums: Sums) -> Moments:
        first, second = (_from_lanes(array, self.constants.size) for array in (sums.first, sums.second))
        return sums.as_moments()._replace(first=first, second=second.sum(0) if self.shared else second)


def scratch_size(d: int) -> int:
    """In vectors: the completed row, (P z)_M, the gaps' positions, one for changing lanes, inv(P_MM) and a border."""
    return (4 * d + 1 + d * d) * _LANES


def _to_lanes(array: np.ndarray) -> np.ndarray:
    padded = array[np.minimum(np.arange(-(-len(array) // _LANES) * _LANES), len(array) - 1)]
    return np.moveaxis(padded.reshape(-1, _LANES, *array.shape[1:]), 1, -1).copy()


def _from_lanes(array: np.ndarray, n_components: int) -> np.ndarray:
    return np.moveaxis(array, -1, 1).reshape(-1, *array.shape[1:-1])[:n_components].copy()


@helper
def _get(vectors: np.ndarray, index: int) -> Vector:
    return load_half(vectors, index * _LANES)


@helper
def _put(vectors: np.ndarray, index: int, value: Vector) -> None:
    store(vectors, index * _LANES, value)


@helper
def _add(vectors: np.ndarray, index: int, value: Vector) -> None:
    store(vectors, index * _LANES, load_half(vectors, index * _LANES) + value)


@helper
def _find_gaps(tile: Tile, row: int, d: int) -> int:
    n_gaps = 0
    for j in range(d):
        store(tile.strips, 2 * d * _LANES + n_gaps, j)
        n_gaps += math.isnan(item(tile.columns, j * tile.pitch + row))
    return n_gaps


@helper
def _gap(tile: Tile, d: int, number: int) -> int:
    return int(item(tile.strips, 2 * d * _LANES + number))


@helper
def _gather_shares(model: FullWithGaps, tile: Tile, row: int, group: int) -> Vector:
    spare = 3 * model.centres.shape[1]
    for k in range(group * _LANES, (group + 1) * _LANES):
        share = item(tile.shares, k * tile.pitch + row) if k < model.constants.size else 0.0
        store(tile.strips, spare * _LANES + k % _LANES, share)
    return _get(tile.strips, spare)


@helper
def _dot_with_row(matrices: np.ndarray, at: int, tile: Tile, count: int) -> Vector:
    total = zero_half(matrices)
    for j in range(count):
        total += _get(matrices, at + j) * _get(tile.strips, j)
        keep_rolled()
    return total


@helper
def _complete(model: FullWithGaps, tile: Tile, row: int, group: int, n_gaps: int) -> Vector:
    """Leave the completed, centred row and inv(P_MM) in scratch. Return the log peak density of the hidden part."""
    d, scratch, zero = model.centres.shape[1], tile.strips, zero_half(tile.strips)
    inverse = 3 * d + 1
    for j in range(d):
        _put(scratch, j, item(tile.columns, j * tile.pitch + row) - _get(model.centres, group * d + j))
    for a in range(n_gaps):
        _put(scratch, _gap(tile, d, a), zero)
    for a in range(n_gaps):
        line = (group * d + _gap(tile, d, a)) * d
        _put(scratch, d + a, _dot_with_row(model.precisions, line, tile, d))
        for b in range(a + 1):
            _put(scratch, inverse + a * n_gaps + b, _get(model.precisions, line + _gap(tile, d, b)))
    log_determinant = _invert(scratch, inverse, n_gaps)
    for a in range(n_gaps):
        mean = zero
        for b in range(n_gaps):
            mean -= _get(scratch, inverse + max(a, b) * n_gaps + min(a, b)) * _get(scratch, d + b)
            keep_rolled()
        _put(scratch, _gap(tile, d, a), mean)
    return log_determinant * 0.5 - n_gaps * _HALF_LOG_TAU


@helper
def _invert(scratch: np.ndarray, at: int, n: int) -> Vector:
    """Invert a positive definite matrix's lower triangle in place, a border at a time. Return its log determinant.

    With B the inverse so far, v the next row and s its diagonal, w = B v and p = s - v'w, the next inverse is
    [[B + w w' / p, -w / p], [-w' / p, 1 / p]]. Scratch after the matrix holds w.
    """
    log_determinant = zero = zero_half(scratch)
    for p in range(n):
        border, w = at + p * n, at + n * n
        pivot = _get(scratch, border + p)
        for a in range(p):
            total = zero
            for b in range(p):
                total += _get(scratch, at + max(a, b) * n + min(a, b)) * _get(scratch, border + b)
                keep_rolled()
            _put(scratch, w + a, total)
            pivot -= total * _get(scratch, border + a)
        log_determinant += log_positive(pivot)
        for a in range(p):
            scaled = _get(scratch, w + a) * (1.0 / pivot)
            _put(scratch, border + a, zero - scaled)
            for b in range(a + 1):
                _add(scratch, at + a * n + b, scaled * _get(scratch, w + b))
                keep_rolled()
        _put(scratch, border + p, 1.0 / pivot)
    return log_determinant

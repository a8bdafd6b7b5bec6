"""Squared Euclidean distances from points to centres, for k-means. They are taken from differences, to keep digits."""

import math
from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper, kernel
from bigmm.kernels.lanes import add_lanes
from bigmm.kernels.tiles import aligned_zeros
from bigmm.kernels.vectors import (
    STRIP_BYTES,
    Vector,
    if_greater,
    item,
    keep_rolled,
    load_strip,
    store,
    strip_lanes,
    zero_strip,
)

_LANES = STRIP_BYTES // 8


class Clusters(NamedTuple):
    """Weighted sums over the points that are nearest to each centre, about that centre."""

    centres: np.ndarray
    counts: np.ndarray
    first: np.ndarray
    second: np.ndarray


class Points(NamedTuple):
    """Float64 points, also laid out so that vector lanes are points. A gap (NaN) adds nothing to a distance."""

    rows: np.ndarray
    strips: np.ndarray  # (strips, d, lanes)
    weights: np.ndarray  # 0 in the padding after the last point
    has_gaps: bool

    @classmethod
    def of(cls, rows: np.ndarray, weights: np.ndarray | float = 1.0) -> "Points":
        rows, (n, d), (n_whole, n_left) = np.ascontiguousarray(rows, float), rows.shape, divmod(len(rows), _LANES)
        strips = aligned_zeros((n_whole + 1, d, _LANES))
        strips[:-1], strips[-1, :, :n_left] = rows[: n - n_left].reshape(-1, _LANES, d).mT, rows[n - n_left :].T
        padded = np.zeros(len(strips) * _LANES)
        padded[:n] = weights
        return cls(rows, strips, padded, math.isnan(rows.min()))

    def labels(self, centres: np.ndarray) -> np.ndarray:
        labels = np.empty(len(self.weights))
        _write_labels(self, np.ascontiguousarray(centres, float), labels)
        return labels[: len(self.rows)].astype(int)

    def clusters(self, centres: np.ndarray) -> Clusters:
        centres = np.ascontiguousarray(centres, float)
        found = Clusters(centres, np.zeros(len(centres)), np.zeros(centres.shape), np.zeros(centres.shape))
        _add_points(self, self.labels(centres), found)
        return found

    def best_addition(self, options: np.ndarray, distances: np.ndarray) -> int:
        """Which option, as a further centre, most lowers the `distances` to the nearest one. They are updated."""
        return _add_best(self, np.ascontiguousarray(options, float), distances, np.zeros(len(options)))


@kernel
def _write_labels(points: Points, centres: np.ndarray, labels: np.ndarray) -> None:
    for strip in range(len(points.strips)):
        label, least = zero_strip(labels), zero_strip(labels) + math.inf
        for k in range(len(centres)):
            distances = _distances(points, strip, centres, k)
            label, least = if_greater(least, distances, k, label), _lesser(least, distances)
        store(labels, strip * strip_lanes(labels), label)


@kernel
def _add_points(points: Points, labels: np.ndarray, sums: Clusters) -> None:
    n, d = points.rows.shape
    for row in range(n):
        k, weight = item(labels, row), item(points.weights, row)
        store(sums.counts, k, item(sums.counts, k) + weight)
        for j in range(d):
            x, at = item(points.rows, row * d + j) - item(sums.centres, k * d + j), k * d + j
            x = 0.0 if math.isnan(x) else x
            store(sums.first, at, item(sums.first, at) + weight * x)
            store(sums.second, at, item(sums.second, at) + weight * x * x)


@kernel
def _add_best(points: Points, options: np.ndarray, distances: np.ndarray, costs: np.ndarray) -> int:
    lanes, best = strip_lanes(distances), 0
    for strip in range(len(points.strips)):
        known, weights = load_strip(distances, strip * lanes), load_strip(points.weights, strip * lanes)
        for k in range(len(options)):
            add_lanes(costs, k, _lesser(known, _distances(points, strip, options, k)) * weights)
    for k in range(len(options)):
        best = k if item(costs, k) < item(costs, best) else best
    for strip in range(len(points.strips)):
        known = load_strip(distances, strip * lanes)
        store(distances, strip * lanes, _lesser(known, _distances(points, strip, options, best)))
    return best


@helper
def _distances(points: Points, strip: int, centres: np.ndarray, k: int) -> Vector:
    d, lanes, total = centres.shape[1], strip_lanes(centres), zero_strip(centres)
    if points.has_gaps:
        for j in range(d):
            x = load_strip(points.strips, (strip * d + j) * lanes) - item(centres, k * d + j)
            total += if_greater(x * x, 0, x * x, 0)
        return total
    for j in range(d):
        x = load_strip(points.strips, (strip * d + j) * lanes) - item(centres, k * d + j)
        total += x * x
        keep_rolled()
    return total


@helper
def _lesser(a: Vector, b: Vector) -> Vector:
    return if_greater(a, b, b, a)

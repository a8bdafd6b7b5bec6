"""A bound on each component's scores for a whole tile, from the box around its rows. Vector lanes are components."""

import math
from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.interface import Terms
from bigmm.kernels.lanes import highest_lane, lanes_above
from bigmm.kernels.tiles import Tile, aligned_zeros
from bigmm.kernels.vectors import STRIP_BYTES, Vector, if_greater, item, load_strip, store, strip_lanes, zero_strip


class Envelopes(NamedTuple):
    """For each component, a score without correlations that is nowhere lower than its own. Strip by strip."""

    centres: np.ndarray  # (strips, d, lanes)
    factors: np.ndarray
    constants: np.ndarray  # -inf past the last component

    @classmethod
    def of(cls, terms: Terms) -> "Envelopes":
        k, lanes = len(terms.centres), STRIP_BYTES // terms.centres.itemsize
        constants = np.pad(terms.constants, (0, -k % lanes), constant_values=-math.inf)
        if not has_envelopes(terms):  # with no column, each bound is the component's peak
            return cls(nothing := _by_strips(terms.centres[:, :0]), nothing, constants)
        factors = np.broadcast_to(_uncorrelated_factors(terms), terms.centres.shape).astype(constants.dtype)
        return cls(_by_strips(terms.centres), _by_strips(factors), constants)


def has_envelopes(terms: Terms) -> bool:
    """Among many correlated columns, one would be too loose to repay inverting the factors."""
    return terms.layout == "diag" or terms.centres.shape[1] <= 64


def _by_strips(lines: np.ndarray) -> np.ndarray:
    (k, d), lanes = lines.shape, STRIP_BYTES // lines.itemsize
    strips = aligned_zeros((-(-k // lanes), d, lanes), lines.dtype)
    strips[np.arange(k) // lanes, :, np.arange(k) % lanes] = lines
    return strips


def _uncorrelated_factors(terms: Terms) -> np.ndarray:
    """By Gershgorin's theorem, a correlation matrix is no wider than the diagonal of its rows' absolute sums."""
    if terms.layout == "diag":
        return terms.factors
    roots = np.linalg.inv(terms.factors.astype(float))
    covariances = roots.mT @ roots
    deviations = np.sqrt(covariances.diagonal(0, -2, -1))
    return (deviations * (abs(covariances) / deviations[..., None, :]).sum(-1)) ** -0.5


@helper
def bound_tile(tile: Tile, length: int, peaks: np.ndarray, box: np.ndarray) -> float:
    """Write each column's range to `box`, and return the lowest of the peaks. All must be finite."""
    for j in range(len(box)):
        low, high = _range_of(tile.columns, j * tile.pitch, length)
        store(box, 2 * j, low)
        store(box, 2 * j + 1, high)
    return _range_of(peaks, 0, length)[0]


@helper
def _range_of(values: np.ndarray, at: int, length: int) -> tuple[float, float]:
    low = high = load_strip(values, at)
    for row in range(strip_lanes(values), length, strip_lanes(values)):
        x = load_strip(values, at + row)
        low, high = if_greater(low, x, x, low), if_greater(x, high, x, high)
    return -highest_lane(0 - low), highest_lane(high)


@helper
def reachable(envelopes: Envelopes, first: int, box: np.ndarray, floors: Vector) -> int:
    """Of the strip of components from `first` on, the set that may score above their floors somewhere in the box."""
    (_, d, lanes), distance = envelopes.centres.shape, zero_strip(box)
    for j in range(d):
        centres = load_strip(envelopes.centres, first * d + j * lanes)
        low, high = item(box, 2 * j), item(box, 2 * j + 1)
        nearest = if_greater(centres, low, centres, low)
        x = (if_greater(nearest, high, high, nearest) - centres) * load_strip(envelopes.factors, first * d + j * lanes)
        distance += x * x
    return lanes_above(load_strip(envelopes.constants, first) - distance * 0.5 - floors, 0)

"""A mixture as polynomials in a row's values, which turns the E-step of every layout into two matrix products.

With y = (1, x - origin), a *term* is a product y_i y_j. Scores are terms times coefficients, and moments are
responsibilities times terms. Expanding a square in this way cancels digits when components lie far from the origin,
so `arrange` picks the fastest arithmetic that keeps the answer, down to one that expands nothing.
"""

import functools
from typing import NamedTuple, Protocol

import numpy as np

from bigmm.kernels.interface import Layout, Terms

# How far an expansion may amplify rounding errors, in one variance and in one score. At these limits the errors
# stay below 1e-4 and 1e-9.
_FLOAT32_LIMITS = 256.0, 1024.0
_FLOAT64_LIMITS = 1e4, 1e5

Sums = tuple[np.ndarray, np.ndarray, np.ndarray]  # counts, first and second moments


class Polynomial(NamedTuple):
    origin: np.ndarray  # (d,), in the float type to compute in
    pairs: np.ndarray  # (2, terms): i and j of the constant term, the linear terms and the quadratic ones, in order
    coefficients: np.ndarray  # (K, terms)
    centred: bool = False  # whether they are constants, centres and factors instead, for terms about each centre


class Arrangement(Protocol):
    """Polynomials whose log densities add up to the mixture's. The first one decides the responsibilities."""

    polynomials: list[Polynomial]

    def moments(self, *sums: np.ndarray) -> Sums:
        """Moments about the components' own centres, from each polynomial's (K, terms) sums."""


def arrange(terms: Terms, variances: np.ndarray) -> Arrangement:
    """`variances` broadcasts to (K, d): those of each column within each component."""
    # The GPU idles meanwhile, so large arrays are reused where they can be.
    factors, centres = terms.factors.astype(float), terms.centres.astype(float)
    precisions = np.square(factors, out=factors) if terms.layout == "diag" else factors @ factors.mT
    sharpness = np.broadcast_to(precisions if terms.layout == "diag" else precisions.diagonal(0, -2, -1), centres.shape)
    origin = (np.einsum("kj,kj->j", sharpness, centres) / sharpness.sum(0)).astype(terms.centres.dtype)
    offsets = np.subtract(centres, origin.astype(float), out=centres)
    amplification = offsets**2
    amplification += variances
    amplification *= sharpness
    real = _sufficient_type(amplification, origin.dtype)
    if real is None:
        return Centred(terms)
    expansion = _TiedExpansion if terms.layout == "tied" else _Expansion
    return expansion(terms, origin.astype(real), offsets, precisions)


def _sufficient_type(amplification: np.ndarray, given: np.dtype) -> type | None:
    found = amplification.max(), amplification.sum(1).max()
    if given == np.float32:  # such a model is tame enough for an expansion in float64 to outdo it
        return np.float32 if np.less(found, _FLOAT32_LIMITS).all() else np.float64
    return np.float64 if np.less(found, _FLOAT64_LIMITS).all() else None


class _Expansion:
    """One polynomial for each component, about a common origin."""

    def __init__(self, terms: Terms, origin: np.ndarray, offsets: np.ndarray, precisions: np.ndarray) -> None:
        self.layout, self.offsets = terms.layout, offsets
        slopes = precisions * offsets if self.layout == "diag" else (precisions @ offsets[..., None])[..., 0]
        parts = _constants(terms, offsets, slopes), slopes, _curvatures(self.layout, precisions)
        self.polynomials = [_polynomial(self.layout, origin, *parts)]

    def moments(self, *sums: np.ndarray) -> Sums:
        counts, linear, quadratic = _split(self.layout, sums[0], self.offsets.shape[1])
        first = self.offsets * -counts[:, None] + linear
        if self.layout == "diag":
            quadratic -= (first + linear) * self.offsets
            return counts, first, quadratic
        quadratic -= self.offsets[:, :, None] * linear[:, None]
        quadratic -= first[:, :, None] * self.offsets[:, None]
        return counts, first, quadratic


class _TiedExpansion:
    """A linear polynomial for each component and one quadratic for all: d^2 work a row, not K d^2."""

    def __init__(self, terms: Terms, origin: np.ndarray, offsets: np.ndarray, precision: np.ndarray) -> None:
        self.offsets, slopes, (k, d) = offsets, offsets @ precision, offsets.shape
        self.polynomials = [
            _polynomial("tied", origin, _constants(terms, offsets, slopes), slopes, np.empty((k, 0))),
            _polynomial("tied", origin, np.zeros(1), np.zeros((1, d)), _curvatures("tied", precision[None])),
        ]

    def moments(self, *sums: np.ndarray) -> Sums:
        counts, linear = sums[0][:, 0], sums[0][:, 1:]
        first = linear - counts[:, None] * self.offsets
        excess = np.einsum("ki,kj->ij", self.offsets, (linear + first) / 2)
        return counts, first, _split("tied", sums[1], linear.shape[1])[2][0] - excess - excess.T


class Centred:
    """Each component subtracts its own centre from every row, in float64. Slower, and right for any model."""

    def __init__(self, terms: Terms) -> None:
        self.layout, (k, self.n_features) = terms.layout, terms.centres.shape
        factors = terms.factors
        if self.layout != "diag":
            i, j = np.tril_indices(self.n_features)
            factors = np.broadcast_to(factors[..., j, i], (k, len(i)))
        polynomial = _polynomial(self.layout, np.zeros(self.n_features), terms.constants, terms.centres, factors)
        self.polynomials = [polynomial._replace(centred=True)]

    def moments(self, *sums: np.ndarray) -> Sums:
        counts, first, second = _split(self.layout, sums[0], self.n_features)
        return counts, first, second.sum(0) if self.layout == "tied" else second


def _polynomial(
    layout: Layout, origin: np.ndarray, constants: np.ndarray, linear: np.ndarray, quadratic: np.ndarray
) -> Polynomial:
    coefficients = np.concatenate([constants[:, None], linear, quadratic], axis=1, dtype=origin.dtype)
    return Polynomial(origin, _pairs(layout, len(origin))[:, : coefficients.shape[1]], coefficients)


@functools.lru_cache(8)
def _pairs(layout: Layout, d: int) -> np.ndarray:
    quadratic = np.diag_indices(d) if layout == "diag" else np.tril_indices(d)
    up_to_linear = np.arange(d + 1), np.zeros(d + 1, int)
    return np.concatenate([up_to_linear, np.add(quadratic, 1)], axis=1, dtype=np.int32)


def _constants(terms: Terms, offsets: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    return terms.constants - np.einsum("kj,kj->k", offsets, slopes) / 2


def _curvatures(layout: Layout, precisions: np.ndarray) -> np.ndarray:
    """The coefficients of the quadratic terms of -y'Py / 2."""
    if layout == "diag":
        return precisions * -0.5
    d = precisions.shape[-1]
    i, j = _pairs(layout, d)[:, 1 + d :] - 1
    return precisions.reshape(-1, d * d).take(i * d + j, axis=1) * np.where(i == j, -0.5, -1.0)


def _split(layout: Layout, sums: np.ndarray, d: int) -> Sums:
    """The sums of the constant, the linear and the quadratic terms; the last as symmetric matrices unless diagonal."""
    quadratic = sums[:, 1 + d :] if layout == "diag" else sums.take(_term_of_each_entry(d), axis=1)
    return sums[:, 0], sums[:, 1 : 1 + d], quadratic


@functools.lru_cache(8)
def _term_of_each_entry(d: int) -> np.ndarray:
    later, earlier = np.maximum(*np.indices((d, d))), np.minimum(*np.indices((d, d)))
    return 1 + d + later * (later + 1) // 2 + earlier

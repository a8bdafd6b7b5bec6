"""A mixture as the polynomials that a GPU evaluates.

With y = (1, x - origin), each of their terms is a product y_i y_j. `arrange` picks the fastest arithmetic that keeps
the answer: an expansion in float32 or in float64, or one that expands nothing.
"""

import functools
from typing import NamedTuple, Protocol

import numpy as np

from bigmm.kernels.expansion import Expansion, as_matrices, curvatures_of
from bigmm.kernels.interface import Layout, Moments, Terms

# How far an expansion may amplify rounding errors, in one variance and in one score. At these limits the errors
# stay below 1e-4 and 1e-9.
_FLOAT32_LIMITS = 256.0, 1024.0
_FLOAT64_LIMITS = 1e4, 1e5


class Polynomial(NamedTuple):
    origin: np.ndarray  # (d,), in the float type to compute in
    pairs: np.ndarray  # (2, terms): i and j of the constant term, the linear terms and the quadratic ones, in order
    coefficients: np.ndarray  # (K, terms)
    centred: bool = False  # whether they are constants, centres and factors instead, for terms about each centre


class Arrangement(Protocol):
    """Polynomials whose log densities add up to the mixture's. The first one decides the responsibilities."""

    polynomials: list[Polynomial]

    def moments(self, log_likelihood: float, *sums: np.ndarray) -> Moments:
        """From each polynomial's (K, terms) sums."""


def arrange(terms: Terms) -> Arrangement:
    expansion = Expansion(terms._replace(pooled=False))  # a sum of squares is not one product
    real = _sufficient_type(expansion.amplification, terms.centres.dtype)
    return Centred(terms) if real is None else _Expanded(terms, expansion, real)


def _sufficient_type(amplification: tuple[float, float], given: np.dtype) -> type | None:
    if given == np.float32:  # such a model is tame enough for an expansion in float64 to outdo it
        return np.float32 if np.less(amplification, _FLOAT32_LIMITS).all() else np.float64
    return np.float64 if np.less(amplification, _FLOAT64_LIMITS).all() else None


class _Expanded:
    """A polynomial for each component. If they are tied, those are linear, and one quadratic serves all."""

    def __init__(self, terms: Terms, expansion: Expansion, real: type) -> None:
        self.expansion, origin = expansion, expansion.origin.astype(real)
        self.polynomials = [_polynomial(terms.layout, origin, *expansion.coefficients())]
        if terms.layout == "tied":
            factors = terms.factors.astype(float)
            shared = np.zeros(1), np.zeros((1, len(origin))), curvatures_of(factors @ factors.T)
            self.polynomials.append(_polynomial("tied", origin, *shared))

    def moments(self, log_likelihood: float, *sums: np.ndarray) -> Moments:
        d = len(self.expansion.origin)
        counts, linear, products = _split(sums[0], d)
        if self.expansion.layout == "tied":
            products = as_matrices(_split(sums[1], d)[2][0], d)
        return self.expansion.recentred(Moments(log_likelihood, counts, linear, products))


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

    def moments(self, log_likelihood: float, *sums: np.ndarray) -> Moments:
        counts, first, second = _split(sums[0], self.n_features)
        if self.layout != "diag":
            second = as_matrices(second.sum(0) if self.layout == "tied" else second, self.n_features)
        return Moments(log_likelihood, counts, first, second)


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


def _split(sums: np.ndarray, d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those of the constant, the linear and the quadratic terms."""
    return sums[:, 0], sums[:, 1 : 1 + d], sums[:, 1 + d :]

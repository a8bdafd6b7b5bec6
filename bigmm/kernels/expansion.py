"""A mixture's scores as polynomials in a row's values, which turns the E-step into two matrix products.

With z a row less one origin, the *terms* are 1, each z_i, and the products z_i z_j that the covariances call for.
Scores are terms times coefficients, and moments are responsibilities times terms. Expanding a square in this way
cancels digits when components lie far from the origin; `amplification` says how many.
"""

import functools
from typing import NamedTuple

import numpy as np

from bigmm.kernels.interface import Moments, Terms


class Coefficients(NamedTuple):
    constants: np.ndarray  # (K,)
    slopes: np.ndarray  # (K, d)
    curvatures: np.ndarray  # of the products: (K, d (d + 1) / 2), (K, d), (K, 1) if pooled, or (K, 0) if tied


class Expansion:
    def __init__(self, terms: Terms) -> None:
        self.layout, self._constants, self._pooled = terms.layout, terms.constants, terms.pooled
        self._factors, centres = terms.factors.astype(float, copy=False), terms.centres.astype(float)
        squares = self._factors**2 if self.layout == "diag" else np.einsum("...j,...j", self._factors, self._factors)
        self._sharpness = sharpness = np.broadcast_to(squares, centres.shape)  # the precisions' diagonals
        self.origin = (np.einsum("kj,kj->j", sharpness, centres) / sharpness.sum(0)).astype(terms.centres.dtype)
        self.offsets = np.subtract(centres, self.origin.astype(float), out=centres)
        amplified = self.offsets**2
        amplified += terms.variances
        amplified *= sharpness
        self._variances, self._in_scores = terms.variances, amplified.sum(1)
        self.amplification = amplified.max(), self._in_scores.max()  # of rounding in one variance, and in one score

    def most_central(self) -> tuple[int, float]:
        """The component whose polynomial is smallest over all rows, and its amplification on any component's rows."""
        squares, depths = self.offsets**2 + self._variances, self._constants * -2
        k = int((self._in_scores + depths + self._sharpness @ squares.mean(0)).argmin())
        return k, (squares @ self._sharpness[k]).max() + depths[k]

    def coefficients(self) -> Coefficients:
        """Those of a tied model leave out the products, which all components share."""
        factors, offsets = self._factors, self.offsets
        if self.layout == "diag":
            slopes, curvatures = self._sharpness * offsets, self._sharpness[:, : 1 if self._pooled else None] * -0.5
        elif self.layout == "tied":
            slopes, curvatures = offsets @ factors @ factors.T, offsets[:, :0]
        else:
            precisions = factors @ factors.mT
            slopes, curvatures = (precisions @ offsets[..., None])[..., 0], curvatures_of(precisions)
        return Coefficients(self._constants - np.einsum("kj,kj->k", offsets, slopes) / 2, slopes, curvatures)

    def recentred(self, sums: Moments) -> Moments:
        """From the terms' sums to moments about each centre. A tied model's `second` is the rows' whole scatter."""
        offsets, linear, d = self.offsets, sums.first, len(self.origin)
        first = offsets * -sums.counts[:, None] + linear
        if self.layout == "full":
            second = as_matrices(sums.second, d)
            second -= offsets[:, :, None] * linear[:, None]
            second -= first[:, :, None] * offsets[:, None]
        elif self.layout == "tied":
            excess = offsets.T @ ((linear + first) / 2)
            second = sums.second - excess - excess.T
        elif self._pooled:
            total = sums.second - np.einsum("kj,kj->k", linear + first, offsets)[:, None]
            second = np.broadcast_to(total / d, offsets.shape)
        else:
            second = sums.second - (first + linear) * offsets
        return sums._replace(first=first, second=second)


def curvatures_of(precisions: np.ndarray) -> np.ndarray:
    """The coefficients of -z'Pz / 2, for the products in a lower triangle's order."""
    d = precisions.shape[-1]
    places, multiples = _lower_triangle(d)
    return precisions.reshape(-1, d * d).take(places, axis=1) * multiples


def as_matrices(products: np.ndarray, d: int) -> np.ndarray:
    return products.take(_product_of_each_entry(d), axis=-1)


@functools.lru_cache(8)
def _lower_triangle(d: int) -> tuple[np.ndarray, np.ndarray]:
    i, j = np.tril_indices(d)
    return i * d + j, np.where(i == j, -0.5, -1.0)


@functools.lru_cache(8)
def _product_of_each_entry(d: int) -> np.ndarray:
    later, earlier = np.maximum(*np.indices((d, d))), np.minimum(*np.indices((d, d)))
    return later * (later + 1) // 2 + earlier

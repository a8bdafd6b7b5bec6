"""A Gaussian mixture."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bigmm.errors import SettingsError
from bigmm.model.forms import FORMS, Form, form_named


@dataclass(frozen=True, eq=False)
class Mixture:
    """Float64 parameters, shaped as in scikit-learn. Everything else is derived from these four fields."""

    covariance_type: str
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @classmethod
    def checked(cls, covariance_type: str, weights: Any, means: Any, covariances: Any) -> "Mixture":
        """Build a mixture from a user's numbers, or say what is wrong with them."""
        if np.ndim(means) != 2 or not np.size(means):
            raise SettingsError(f"The means must have shape (components, features), not {np.shape(means)}.")
        k, d = np.shape(means)
        covariances = checked_matrices("covariances", covariances, form_named(covariance_type), k, d)
        return cls(covariance_type, checked_weights(weights, k), checked_array("means", means, (k, d)), covariances)

    @classmethod
    def pooling(cls, form: Form, weights: np.ndarray, means: np.ndarray, expanded: np.ndarray) -> "Mixture":
        """Build a mixture from weights in any unit and a covariance for each component."""
        return cls(form.name, weights / weights.sum(), means, form.pool(expanded, weights))

    @property
    def form(self) -> Form:
        return FORMS[self.covariance_type]

    @property
    def n_components(self) -> int:
        return self.means.shape[0]

    @property
    def n_features(self) -> int:
        return self.means.shape[1]

    @property
    def n_parameters(self) -> int:
        return count_parameters(self.form, *self.means.shape)

    @cached_property
    def roots(self) -> np.ndarray:
        return self.form.roots(self.covariances)

    @cached_property
    def factors(self) -> np.ndarray:
        return self.form.factors(self.roots)

    @cached_property
    def precisions(self) -> np.ndarray:
        return self.form.square(self.factors)

    @property
    def expanded(self) -> np.ndarray:
        """A covariance matrix, or a vector of variances, for each component."""
        return self.form.expand(self.covariances, *self.means.shape)

    @property
    def deviations(self) -> np.ndarray:
        """(K, d): each column's standard deviation within each component."""
        return np.broadcast_to(np.sqrt(self.form.diagonals(self.covariances)), self.means.shape)

    @property
    def widths(self) -> np.ndarray:
        """(K, d): the same, given the columns before it. Their product is the root of the determinant."""
        return np.broadcast_to(self.form.diagonals(self.roots), self.means.shape)

    def fixed_order(self) -> np.ndarray:
        """Heaviest component first; equal weights in order of their means."""
        return np.lexsort((*self.means.T[:8][::-1], -self.weights.round(6)))

    def reordered(self, order: np.ndarray) -> "Mixture":
        shared = self.form.layout == "tied"
        covariances = self.covariances if shared else self.covariances[order]
        return Mixture(self.covariance_type, self.weights[order], self.means[order], covariances)

    def draw(self, n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent rows, and the component that each came from."""
        counts = rng.multinomial(n_rows, self.weights / self.weights.sum())
        places = np.split(rng.permutation(n_rows), counts.cumsum()[:-1])
        rows, labels = np.empty((n_rows, self.n_features)), np.empty(n_rows, np.int64)
        for k, root in enumerate(self.form.expand(self.roots, *self.means.shape)):
            noise = rng.standard_normal((counts[k], self.n_features))
            rows[places[k]], labels[places[k]] = self.means[k] + self.form.colour(root, noise), k
        return rows, labels


def count_parameters(form: Form, k: int, d: int) -> int:
    return k - 1 + k * d + form.n_parameters(k, d)


def checked_array(name: str, values: Any, shape: Sequence[int]) -> np.ndarray:
    array = np.array(values, np.float64, order="C")
    if array.shape != tuple(shape):
        raise SettingsError(f"The {name} must have shape {tuple(shape)}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise SettingsError(f"The {name} must be finite.")
    return array


def checked_weights(values: Any, k: int) -> np.ndarray:
    weights = checked_array("weights", values, (k,))
    if weights.min() < 0 or abs(weights.sum() - 1) > 1e-5:
        raise SettingsError("The weights of the components must not be negative, and must add up to 1.")
    return weights


def checked_matrices(name: str, values: Any, form: Form, k: int, d: int) -> np.ndarray:
    matrices = checked_array(name, values, form.shape(k, d))
    try:
        rebuilt = form.square(form.roots(matrices))
    except np.linalg.LinAlgError:
        raise SettingsError(f"The {name} must be positive definite.") from None
    if not np.allclose(rebuilt, matrices, rtol=1e-4, atol=1e-5 * abs(matrices).max()):
        raise SettingsError(f"The {name} must be symmetric.")
    return matrices

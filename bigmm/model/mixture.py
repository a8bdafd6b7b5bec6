"""A Gaussian mixture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bigmm.errors import SettingsError
from bigmm.model import drawing
from bigmm.model.forms import Form, form_named
from bigmm.model.posterior import Posterior


@dataclass(frozen=True, eq=False)
class Mixture:
    """Float64 parameters, shaped as in scikit-learn. Everything else is derived from these fields."""

    covariance_type: str
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    posterior: Posterior | None = None  # of a Bayesian fit

    @classmethod
    def checked(cls, covariance_type: str, weights: Any, means: Any, covariances: Any) -> "Mixture":
        """Build a mixture from a user's numbers, or say what is wrong with them."""
        if np.ndim(means) != 2 or not np.size(means):
            raise SettingsError(f"The means must have shape (components, features), not {np.shape(means)}.")
        k, d = np.shape(means)
        form = form_named(
            covariance_type, rank=max(np.shape(covariances)[1] - 1, 1) if np.ndim(covariances) == 3 else 1
        )
        covariances = checked_matrices("covariances", covariances, form, k, d)
        return cls(covariance_type, checked_weights(weights, k), checked_array("means", means, (k, d)), covariances)

    @classmethod
    def pooling(cls, form: Form, weights: np.ndarray, means: np.ndarray, expanded: np.ndarray) -> "Mixture":
        """Build a mixture from weights in any unit and a covariance for each component."""
        return cls(form.name, weights / weights.sum(), means, form.pool(expanded, weights))

    @cached_property
    def form(self) -> Form:
        return form_named(self.covariance_type, rank=self.covariances.shape[1] - 1 if self.covariances.ndim == 3 else 0)

    @property
    def n_components(self) -> int:
        return self.means.shape[0]

    @property
    def n_features(self) -> int:
        return self.means.shape[1]

    @property
    def n_parameters(self) -> int:
        return count_parameters(self.form, *self.means.shape)

    @property
    def log_weights(self) -> np.ndarray:
        return self.posterior.log_weights if self.posterior else np.log(np.maximum(self.weights, 1e-300))

    @property
    def in_use(self) -> np.ndarray:
        """False for the components that a Bayesian fit has let vanish."""
        if self.posterior is None:
            return np.ones(self.n_components, bool)
        return self.posterior.counts >= min(0.5, self.posterior.counts.max() / 2)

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

    @cached_property
    def widths(self) -> np.ndarray:
        """(K, d): the same, given the columns before it. Their product is the root of the determinant."""
        return np.broadcast_to(self.form.widths(self.roots), self.means.shape)

    @property
    def sharpness(self) -> np.ndarray:
        """(K, d): one over the same, given all other columns."""
        return np.broadcast_to(self.form.sharpness(self.factors), self.means.shape)

    @property
    def log_heights(self) -> np.ndarray:
        """(K,): half the log determinant of each precision."""
        return self.form.log_heights(self.factors, *self.means.shape)

    def without_posterior(self) -> "Mixture":
        return replace(self, posterior=None) if self.posterior else self

    def fixed_order(self) -> np.ndarray:
        """Heaviest component first; equal weights in order of their means."""
        return np.lexsort((*self.means.T[:8][::-1], -self.weights.round(6)))

    def reordered(self, order: np.ndarray) -> "Mixture":
        """A posterior does not survive this, since its sticks are broken in order."""
        shared = self.form.layout == "tied"
        covariances = self.covariances if shared else self.covariances[order]
        return Mixture(self.covariance_type, self.weights[order], self.means[order], covariances)

    def projected(self, directions: np.ndarray) -> "Mixture":
        """The distribution of ``rows @ directions``, with full covariances."""
        k, m = self.n_components, directions.shape[1]
        covariances = np.broadcast_to(self.form.projected(self.covariances, directions), (k, m, m))
        return Mixture("full", self.weights, self.means @ directions, covariances)

    def as_plain(self, correlated: bool) -> "Mixture":
        """The same with full covariances, or else with only their diagonals."""
        if correlated:
            return self.projected(np.eye(self.n_features))
        return Mixture("diag", self.weights, self.means, self.deviations**2)

    def draw(self, n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent rows, and the component that each came from."""
        rows, labels = np.empty((n_rows, self.n_features)), np.empty(n_rows, np.int64)
        drawing.draw_into(self, rows, labels, rng)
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

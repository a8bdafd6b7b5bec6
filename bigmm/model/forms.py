"""The covariance forms. Each is a stateless set of operations on arrays shaped as in scikit-learn.

A covariance S has a *root* L and a *factor* U, with S = L L' and inv(S) = U U'. Forms that share
parameters can *expand* them to one matrix or vector a component, and *pool* those back.
"""

import functools
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from bigmm.errors import SettingsError
from bigmm.kernels.interface import Layout


class Form(ABC):
    name: ClassVar[str]
    layout: ClassVar[Layout]
    correlated: ClassVar[bool]

    @abstractmethod
    def shape(self, k: int, d: int) -> tuple[int, ...]: ...

    @abstractmethod
    def n_parameters(self, k: int, d: int) -> int: ...

    @abstractmethod
    def expand(self, values: np.ndarray, k: int, d: int) -> np.ndarray: ...

    @abstractmethod
    def pool(self, expanded: np.ndarray, weights: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def roots(self, covariances: np.ndarray) -> np.ndarray:
        """Raises LinAlgError unless the covariances are positive definite."""

    @abstractmethod
    def factors(self, roots: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def square(self, roots: np.ndarray) -> np.ndarray:
        """Covariances from roots, or precisions from factors."""

    @abstractmethod
    def diagonals(self, values: np.ndarray) -> np.ndarray:
        """The diagonal of each matrix, in a shape that broadcasts to (K, d)."""

    @abstractmethod
    def outer(self, vectors: np.ndarray) -> np.ndarray:
        """v v' for each vector, expanded."""

    @abstractmethod
    def scatter(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of `outer` over rows."""

    @abstractmethod
    def apply(self, matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Each component's matrix times its vector."""

    @abstractmethod
    def colour(self, root: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Give standard normal rows the covariance that has this expanded root."""

    @abstractmethod
    def add_ridge(self, covariances: np.ndarray, ridge: float) -> np.ndarray: ...

    @abstractmethod
    def clip(self, covariances: np.ndarray, floor: np.ndarray) -> np.ndarray:
        """The likeliest covariances that are nowhere thinner than diag(floor)."""

    @abstractmethod
    def root_gradient(self, factors: np.ndarray, excess: np.ndarray) -> np.ndarray:
        """The slope of a Gaussian's log-likelihood in its root, when rows scatter by S + excess."""

    @abstractmethod
    def root_step(self, roots: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """That slope times the inverse Fisher information."""

    @abstractmethod
    def relative_size(self, factors: np.ndarray, step: np.ndarray) -> float:
        """The largest relative change that a step makes to a root. Below 1, roots stay invertible."""

    def estimate(self, second: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Covariances from the kernel's second moments, about the same centres."""
        return self.pool(second / self.per_component(counts), counts)

    def spread(self, shifts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What measuring from centres that are off by `shifts` adds to the covariances."""
        return self.pool(self.outer(shifts), weights)

    def information(self, weights: np.ndarray, d: int) -> np.ndarray | float:
        """How many numbers a row contributes, on average, to each covariance parameter."""
        return self.per_component(weights)

    def per_component(self, values: np.ndarray) -> np.ndarray:
        """Shape one number a component to broadcast against expanded covariances."""
        return values[:, None, None] if self.correlated else values[:, None]

    def for_kernel(self, factors: np.ndarray, d: int) -> np.ndarray:
        return factors


class Full(Form):
    name, correlated = "full", True
    layout: ClassVar[Layout] = "full"

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return k, d, d

    def n_parameters(self, k: int, d: int) -> int:
        return k * d * (d + 1) // 2

    def expand(self, values: np.ndarray, k: int, d: int) -> np.ndarray:
        return np.broadcast_to(values, (k, d, d))

    def pool(self, expanded: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return expanded

    def roots(self, covariances: np.ndarray) -> np.ndarray:
        return np.linalg.cholesky(covariances)

    def factors(self, roots: np.ndarray) -> np.ndarray:
        return np.linalg.inv(roots.mT)  # no pivot can occur, so the result is exactly triangular

    def square(self, roots: np.ndarray) -> np.ndarray:
        return roots @ roots.mT

    def diagonals(self, values: np.ndarray) -> np.ndarray:
        return values.diagonal(0, -2, -1)

    def outer(self, vectors: np.ndarray) -> np.ndarray:
        return vectors[:, :, None] * vectors[:, None]

    def scatter(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        scaled = rows * np.sqrt(weights)[:, None]
        return scaled.T @ scaled

    def apply(self, matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return (matrices @ vectors[..., None])[..., 0]

    def colour(self, root: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return noise @ root.T

    def add_ridge(self, covariances: np.ndarray, ridge: float) -> np.ndarray:
        return covariances + ridge * np.eye(covariances.shape[-1])

    def clip(self, covariances: np.ndarray, floor: np.ndarray) -> np.ndarray:
        identity = np.eye(floor.shape[-1])
        try:
            np.linalg.cholesky(covariances - floor[..., None] * identity)
        except np.linalg.LinAlgError:
            # Lift the eigenvalues of S, in units of the floor, to 1. They are found through a
            # shifted inverse, where the small ones come out accurately however large the others are.
            units = np.sqrt(floor[..., :, None] * floor[..., None, :])
            values, vectors = np.linalg.eigh(np.linalg.inv(covariances / units + 100 * identity))
            lift = np.maximum(101 - 1 / np.maximum(values, 1 / 200), 0)
            return covariances + self.square(vectors * np.sqrt(lift)[..., None, :]) * units
        return covariances

    def root_gradient(self, factors: np.ndarray, excess: np.ndarray) -> np.ndarray:
        return factors @ (factors.mT @ excess @ factors) * _lower_triangle(factors.shape[-1], 1.0)

    def root_step(self, roots: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return roots @ (roots.mT @ gradient * _lower_triangle(roots.shape[-1], 0.5))

    def relative_size(self, factors: np.ndarray, step: np.ndarray) -> float:
        return float(np.sqrt(((factors.mT @ step) ** 2).sum(-1).max()))

    def estimate(self, second: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return _symmetric(second) / self.per_component(counts)


class Tied(Full):
    name, layout = "tied", "tied"

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return d, d

    def n_parameters(self, k: int, d: int) -> int:
        return d * (d + 1) // 2

    def pool(self, expanded: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.average(expanded, axis=0, weights=weights)

    def estimate(self, second: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return _symmetric(second) / counts.sum()

    def spread(self, shifts: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.scatter(shifts, weights / weights.sum())

    def information(self, weights: np.ndarray, d: int) -> np.ndarray | float:
        return 1.0


class Diagonal(Form):
    name, layout, correlated = "diag", "diag", False

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return k, d

    def n_parameters(self, k: int, d: int) -> int:
        return k * d

    def expand(self, values: np.ndarray, k: int, d: int) -> np.ndarray:
        return np.broadcast_to(self.diagonals(values), (k, d))

    def pool(self, expanded: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return expanded

    def roots(self, covariances: np.ndarray) -> np.ndarray:
        if not covariances.min() > 0:
            raise np.linalg.LinAlgError("A variance is not positive")
        return np.sqrt(covariances)

    def factors(self, roots: np.ndarray) -> np.ndarray:
        return 1 / roots

    def square(self, roots: np.ndarray) -> np.ndarray:
        return roots**2

    def diagonals(self, values: np.ndarray) -> np.ndarray:
        return values

    def outer(self, vectors: np.ndarray) -> np.ndarray:
        return vectors**2

    def scatter(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights @ rows**2

    def apply(self, matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return self.diagonals(matrices) * vectors

    def colour(self, root: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return noise * root

    def add_ridge(self, covariances: np.ndarray, ridge: float) -> np.ndarray:
        return covariances + ridge

    def clip(self, covariances: np.ndarray, floor: np.ndarray) -> np.ndarray:
        return np.maximum(covariances, floor)

    def root_gradient(self, factors: np.ndarray, excess: np.ndarray) -> np.ndarray:
        return excess * factors**3

    def root_step(self, roots: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return gradient * roots**2 / 2

    def relative_size(self, factors: np.ndarray, step: np.ndarray) -> float:
        return float(abs(factors * step).max())


class Spherical(Diagonal):
    name = "spherical"

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return (k,)

    def n_parameters(self, k: int, d: int) -> int:
        return k

    def pool(self, expanded: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return expanded.mean(1)

    def diagonals(self, values: np.ndarray) -> np.ndarray:
        return values[:, None]

    def clip(self, covariances: np.ndarray, floor: np.ndarray) -> np.ndarray:
        return np.maximum(covariances, floor.min(-1))

    def information(self, weights: np.ndarray, d: int) -> np.ndarray | float:
        return weights * d

    def for_kernel(self, factors: np.ndarray, d: int) -> np.ndarray:
        return self.expand(factors, len(factors), d)


FORMS: dict[str, Form] = {form.name: form for form in (Full(), Tied(), Diagonal(), Spherical())}


def form_named(name: str) -> Form:
    if not isinstance(name, str) or name not in FORMS:
        raise SettingsError(f"There is no covariance type {name!r}. Choose from {', '.join(FORMS)}.")
    return FORMS[name]


@functools.lru_cache(maxsize=8)
def _lower_triangle(d: int, diagonal: float) -> np.ndarray:
    mask = np.tri(d)
    mask.flat[:: d + 1] = diagonal
    return mask


def _symmetric(lower: np.ndarray) -> np.ndarray:
    return np.where(_lower_triangle(lower.shape[-1], 1.0), lower, lower.mT)

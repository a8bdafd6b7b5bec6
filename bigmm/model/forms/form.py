"""What a covariance form supplies: a stateless set of operations on arrays shaped as in scikit-learn.

A covariance S has a *root* L and a *factor* U, with S = L L' and inv(S) = U U'. Forms that share
parameters can *expand* them to one matrix or vector a component, and *pool* those back. A *scatter*
is as much of the rows' own covariance as a pass keeps for the form, shaped like its covariances.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from bigmm.errors import SettingsError
from bigmm.kernels.interface import Layout


class Form(ABC):
    name: ClassVar[str]
    layout: ClassVar[Layout]
    correlated: ClassVar[bool]  # whether it holds d x d matrices
    rank = 0

    @abstractmethod
    def shape(self, k: int, d: int) -> tuple[int, ...]: ...

    @abstractmethod
    def n_parameters(self, k: int, d: int) -> int: ...

    @abstractmethod
    def expand(self, values: np.ndarray, k: int, d: int) -> np.ndarray: ...

    @abstractmethod
    def pool(self, expanded: np.ndarray, weights: np.ndarray) -> np.ndarray: ...

    def per_component(self, values: np.ndarray) -> np.ndarray:
        """Shape one number a component to broadcast against expanded covariances."""
        return values[:, None] if self.layout == "diag" else values[:, None, None]

    def per_covariance(self, counts: np.ndarray) -> np.ndarray:
        """The same, against covariances as they are. A shared one gets the mean."""
        return self.per_component(counts)

    def check_device(self, device: str) -> None:
        if self.layout == "factor" and device == "cuda":
            raise SettingsError("--covariance factor cannot be combined with --device cuda: it has no GPU kernel.")

    # Algebra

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
        """The diagonal of each covariance, in a shape that broadcasts to (K, d)."""

    def sharpness(self, factors: np.ndarray) -> np.ndarray:
        """The root of each precision's diagonal."""
        return self.diagonals(factors)

    def widths(self, roots: np.ndarray) -> np.ndarray:
        """Each column's deviation, given the columns before it."""
        return self.diagonals(roots)

    def log_heights(self, factors: np.ndarray, k: int, d: int) -> np.ndarray:
        """(K,): half the log determinant of each precision, in float64."""
        logs = np.log(self.diagonals(factors), dtype=np.float64)
        return np.full(k, np.ascontiguousarray(logs).sum(-1) * (d / logs.shape[-1]))

    @abstractmethod
    def apply(self, matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Each component's covariance times its vector."""

    def apply_precisions(self, precisions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return self.apply(precisions, vectors)

    @abstractmethod
    def colour(self, root: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Turn rows of d + rank standard normal values into rows with the covariance of this expanded root."""

    def for_kernel(self, factors: np.ndarray, d: int) -> np.ndarray:
        return factors

    # Estimation. `factors` are those of the model under which the pass was made.

    def estimate(self, second: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The scatter about the kernel's centres, from its second moments."""
        return self.pool(second / self.per_component(counts), counts)

    @abstractmethod
    def spread(self, shifts: np.ndarray, weights: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """What measuring from centres that are off by `shifts` adds to the scatter."""

    @abstractmethod
    def scatter_of(self, covariances: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """The scatter of rows that have these covariances."""

    @abstractmethod
    def refit(self, covariances: np.ndarray, scatter: np.ndarray) -> np.ndarray:
        """The model's covariances, updated to suit the scatter."""

    def scattered_variances(self, scatter: np.ndarray) -> np.ndarray:
        return self.diagonals(scatter)

    def mean_distance(self, precisions: np.ndarray, scatter: np.ndarray, weights: np.ndarray, d: int) -> float:
        """The squared Mahalanobis distance of rows that scatter so, averaged by weights that add up to 1."""
        return float((self.information(weights, d) * precisions * scatter).sum())

    @abstractmethod
    def add_ridge(self, covariances: np.ndarray, ridge: float) -> np.ndarray: ...

    @abstractmethod
    def clip(self, covariances: np.ndarray, floor: np.ndarray) -> np.ndarray:
        """The likeliest covariances that are nowhere thinner than diag(floor)."""

    # Acceleration

    def information(self, weights: np.ndarray, d: int) -> np.ndarray | float:
        """How many numbers a row contributes, on average, to each covariance parameter."""
        return self.per_component(weights)

    @abstractmethod
    def root_gradient(
        self, roots: np.ndarray, factors: np.ndarray, change: np.ndarray, shift: np.ndarray
    ) -> np.ndarray:
        """The slope of a Gaussian's log-likelihood in its root, given EM's change and the `spread` of its shift."""

    @abstractmethod
    def root_step(self, roots: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """That slope times the inverse of the complete-data information."""

    @abstractmethod
    def relative_size(self, factors: np.ndarray, step: np.ndarray) -> float:
        """The largest relative change that a step makes to a root. Below 1, roots stay invertible."""

    # Other distributions

    @abstractmethod
    def marginal(self, covariances: np.ndarray, columns: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def conditional(self, covariances: np.ndarray, known: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        """The covariances of the unknown columns, given the known."""

    @abstractmethod
    def completed(self, covariance: np.ndarray, precision: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Rows less one component's mean, with each gap replaced by its expectation under that component."""

    @abstractmethod
    def projected(self, covariances: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """The covariance matrices of ``rows @ directions``."""


class PlainForm(Form):
    """One whose likeliest covariances are the scatter itself, so that they can be added and averaged."""

    @abstractmethod
    def outer(self, vectors: np.ndarray) -> np.ndarray:
        """v v' for each vector, expanded."""

    @abstractmethod
    def scatter(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of `outer` over rows."""

    def spread(self, shifts: np.ndarray, weights: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return self.pool(self.outer(shifts), weights)

    def scatter_of(self, covariances: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return covariances

    def refit(self, covariances: np.ndarray, scatter: np.ndarray) -> np.ndarray:
        return scatter

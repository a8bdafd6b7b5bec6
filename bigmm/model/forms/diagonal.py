"""Covariances without correlations: a variance for each column, or one for all of them."""

import numpy as np

from bigmm.model.forms.form import PlainForm


class Diagonal(PlainForm):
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

    def root_gradient(
        self, roots: np.ndarray, factors: np.ndarray, change: np.ndarray, shift: np.ndarray
    ) -> np.ndarray:
        return (change + shift) * factors**2 * factors  # NumPy takes cubes slowly

    def root_step(self, roots: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return gradient * roots**2 / 2

    def relative_size(self, factors: np.ndarray, step: np.ndarray) -> float:
        return float(abs(factors * step).max())

    def marginal(self, covariances: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return covariances[:, columns]

    def conditional(self, covariances: np.ndarray, known: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        return self.marginal(covariances, unknown)

    def completed(self, covariance: np.ndarray, precision: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(offsets), 0, offsets)

    def projected(self, covariances: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return directions.T * self.diagonals(covariances)[:, None] @ directions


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

    def per_covariance(self, counts: np.ndarray) -> np.ndarray:
        return counts

    def marginal(self, covariances: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return covariances

    def for_kernel(self, factors: np.ndarray, d: int) -> np.ndarray:
        return self.expand(factors, len(factors), d)

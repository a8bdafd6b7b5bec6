"""Covariances as matrices: one for each component, or one for all."""

import functools
from typing import ClassVar

import numpy as np

from bigmm.kernels.interface import Layout
from bigmm.model.forms.form import PlainForm

_MANY_VALUES = 2**14  # in a stack of triangles, so that halving them is worth the calls that it takes


class Full(PlainForm):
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
        return _inverse_of_upper(roots.mT)

    def sharpness(self, factors: np.ndarray) -> np.ndarray:
        return np.sqrt(np.einsum("...ij,...ij->...i", factors, factors))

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
        excess = covariances.copy()
        np.einsum("...ii->...i", excess)[...] -= floor
        try:
            np.linalg.cholesky(excess)
        except np.linalg.LinAlgError:
            # Lift the eigenvalues of S, in units of the floor, to 1. They are found through a
            # shifted inverse, where the small ones come out accurately however large the others are.
            units = np.sqrt(floor[..., :, None] * floor[..., None, :])
            values, vectors = np.linalg.eigh(np.linalg.inv(covariances / units + 100 * np.eye(floor.shape[-1])))
            lift = np.maximum(101 - 1 / np.maximum(values, 1 / 200), 0)
            return covariances + self.square(vectors * np.sqrt(lift)[..., None, :]) * units
        return covariances

    def root_gradient(
        self, roots: np.ndarray, factors: np.ndarray, change: np.ndarray, shift: np.ndarray
    ) -> np.ndarray:
        return factors @ (factors.mT @ (change + shift) @ factors) * _lower_triangle(factors.shape[-1], 1.0)

    def root_step(self, roots: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return _product_of_lower(roots, roots.mT @ gradient * _lower_triangle(roots.shape[-1], 0.5))

    def relative_size(self, factors: np.ndarray, step: np.ndarray) -> float:
        relative = _product_of_lower(factors.mT, step)
        return float(np.sqrt(np.vecdot(relative, relative).max()))

    def estimate(self, second: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return _symmetric(second) / self.per_component(counts)

    def marginal(self, covariances: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return covariances[..., columns[:, None], columns]

    def conditional(self, covariances: np.ndarray, known: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        roots = self.roots(self.marginal(covariances, np.concatenate([known, unknown])))
        return self.square(roots[..., len(known) :, len(known) :])

    def completed(self, covariance: np.ndarray, precision: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        gaps = np.isnan(offsets)
        offsets, n_gaps = np.where(gaps, 0, offsets), gaps.sum(1)
        pulls = offsets @ precision
        for count in np.unique(n_gaps[n_gaps > 0]):  # rows with equally many gaps are solved as one stack
            alike = np.flatnonzero(n_gaps == count)
            for rows in np.array_split(alike, min(len(alike) * count**2 // 2**20 + 1, len(alike))):
                columns = np.nonzero(gaps[rows])[1].reshape(len(rows), count)
                places, blocks = (rows[:, None], columns), precision[columns[:, :, None], columns[:, None]]
                offsets[places] = -np.linalg.solve(blocks, pulls[places][..., None])[..., 0]
        return offsets

    def projected(self, covariances: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return directions.T @ covariances @ directions


class Tied(Full):
    name, layout = "tied", "tied"

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return d, d

    def n_parameters(self, k: int, d: int) -> int:
        return d * (d + 1) // 2

    def pool(self, expanded: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.einsum("k,kij->ij", weights / weights.sum(), expanded)

    def estimate(self, second: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return _symmetric(second) / counts.sum()

    def spread(self, shifts: np.ndarray, weights: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return self.scatter(shifts, weights / weights.sum())

    def apply(self, matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return vectors @ matrices.mT

    def information(self, weights: np.ndarray, d: int) -> np.ndarray | float:
        return 1.0

    def per_covariance(self, counts: np.ndarray) -> np.ndarray:
        return counts.mean()


def _inverse_of_upper(triangles: np.ndarray) -> np.ndarray:
    """By halves, so that most of the work is matrix products, and a quarter of what a general inverse takes."""
    half = triangles.shape[-1] // 2
    if half < 2 or (half < 12 and triangles.size < _MANY_VALUES):
        return np.linalg.inv(triangles)  # no pivot can occur, so the result is exactly triangular
    inverse = np.zeros(triangles.shape)
    inverse[..., :half, :half] = first = _inverse_of_upper(triangles[..., :half, :half])
    inverse[..., half:, half:] = last = _inverse_of_upper(triangles[..., half:, half:])
    inverse[..., :half, half:] = -first @ triangles[..., :half, half:] @ last
    return inverse


def _product_of_lower(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Of lower triangles, by halves, which takes a third of the work of a general product."""
    if (half := left.shape[-1] // 2) < 48:
        return left @ right
    product = np.zeros(left.shape)
    product[..., :half, :half] = _product_of_lower(left[..., :half, :half], right[..., :half, :half])
    product[..., half:, half:] = _product_of_lower(left[..., half:, half:], right[..., half:, half:])
    product[..., half:, :half] = left[..., half:, :] @ right[..., :half]
    return product


@functools.lru_cache(maxsize=8)
def _lower_triangle(d: int, diagonal: float) -> np.ndarray:
    mask = np.tri(d)
    mask.flat[:: d + 1] = diagonal
    return mask


def _symmetric(lower: np.ndarray) -> np.ndarray:
    return np.where(_lower_triangle(lower.shape[-1], 1.0), lower, lower.mT)

"""What every device's block kernel takes and returns."""

from typing import Literal, NamedTuple, Protocol

import numpy as np

Layout = Literal["full", "tied", "diag", "factor"]


class Terms(NamedTuple):
    """A mixture as kernels see it, all in the float type to compute in.

    The score of row x under component k is ``constants[k] - |(x - centres[k]) @ U|^2 / 2``, where U
    is ``factors[k]`` (full), ``factors`` (tied) or ``diag(factors[k])``, and is upper triangular.
    The factor layout is described in factor.py.
    """

    layout: Layout
    centres: np.ndarray  # (K, d)
    factors: np.ndarray  # (K, d, d), (d, d), (K, d) or (K, 1 + rank, d)
    constants: np.ndarray  # (K,)
    variances: np.ndarray  # of each column within each component; they broadcast to (K, d)
    pooled: bool = False  # for a spherical model, of whose second moments only the mean over features matters

    def in_float64(self) -> "Terms":
        centres, factors, constants = (array.astype(np.float64) for array in self[1:4])
        return self._replace(centres=centres, factors=factors, constants=constants)


class Moments(NamedTuple):
    """Weighted float64 sums over the rows of a block, about each component's centre."""

    log_likelihood: float  # not finite if a row is not, or overflows
    counts: np.ndarray  # (K,)
    first: np.ndarray  # (K, d)
    second: np.ndarray  # shaped like the factors; of a matrix, only the lower triangle is meaningful
    hidden_entropy: float = 0.0  # of missing values, given the rest of their row and its component


class RowScores(NamedTuple):
    labels: np.ndarray  # (rows,) int64
    log_densities: np.ndarray  # (rows,) float64
    probabilities: np.ndarray  # (rows, K) float64, or (rows, 0) if not asked for

    @classmethod
    def empty(cls, n_rows: int, n_probabilities: int) -> "RowScores":
        return cls(np.empty(n_rows, np.int64), np.empty(n_rows), np.empty((n_rows, n_probabilities)))

    def of_rows(self, rows: slice) -> "RowScores":
        return RowScores(*(field[rows] for field in self))


class BlockKernel(Protocol):
    """Evaluates one mixture on blocks of any real dtype. The same block always gives the same bits.

    A GPU's kernel also takes rows and weights that are already on the GPU, in place of NumPy arrays.
    """

    def moments(self, rows: np.ndarray, weights: np.ndarray | None) -> Moments: ...

    def scores(self, rows: np.ndarray, with_probabilities: bool) -> RowScores: ...

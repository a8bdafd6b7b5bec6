"""The columns and directions in which a mixture is best seen."""

from dataclasses import dataclass

import numpy as np

from bigmm.model.blas import one_blas_thread
from bigmm.model.mixture import Mixture


def _covariances_times(mixture: Mixture, directions: np.ndarray) -> np.ndarray:
    """(K, d, m), for (d, m) directions."""
    vectors = (np.broadcast_to(direction, mixture.means.shape) for direction in directions.T)
    return np.stack([mixture.form.apply(mixture.covariances, each) for each in vectors], axis=-1)


@dataclass(frozen=True, eq=False)
class Overall:
    """Each column over the whole mixture."""

    means: np.ndarray
    deviations: np.ndarray
    offsets: np.ndarray  # (K, d): of each component's mean from the overall one, in overall deviations
    separation: np.ndarray  # the share of each column's variance that lies between components

    @classmethod
    def of(cls, mixture: Mixture) -> "Overall":
        shifts = mixture.means - (means := mixture.weights @ mixture.means)
        between = mixture.weights @ shifts**2
        variances = between + mixture.weights @ mixture.deviations**2
        return cls(means, np.sqrt(variances), shifts / np.sqrt(variances), between / variances)

    @property
    def ranking(self) -> list[int]:
        """The columns, with those that separate the components most first."""
        return np.argsort(-self.separation.round(9), kind="stable").tolist()

    def most_separating(self, count: int) -> list[int]:
        """In the order of the columns."""
        return sorted(self.ranking[:count])


def principal_directions(mixture: Mixture, overall: Overall) -> tuple[np.ndarray, np.ndarray]:
    """The first two principal components of the standardised columns, as (d, 2) directions, and their variances.

    By block Lanczos, for a fixed number of steps. A solver that insists on convergence may take thousands, to choose
    among directions that are all as good.
    """
    d, scales = mixture.n_features, overall.deviations[:, None]

    def correlations_times(vectors: np.ndarray) -> np.ndarray:
        within = np.tensordot(mixture.weights, _covariances_times(mixture, vectors / scales), 1) / scales
        return within + (overall.offsets.T * mixture.weights) @ (overall.offsets @ vectors)

    basis, images, latest = np.empty((d, 0)), np.empty((d, 0)), np.random.default_rng(0).standard_normal((d, 2))
    with one_blas_thread():
        while (size := basis.shape[1]) < min(d, 40):
            fresh = np.linalg.qr(np.hstack([basis, latest]))[0][:, size:]
            latest = correlations_times(fresh)
            basis, images = np.hstack([basis, fresh]), np.hstack([images, latest])
        variances, vectors = np.linalg.eigh(basis.T @ images)
        vectors = basis @ vectors[:, :-3:-1]
    vectors *= np.sign(vectors[abs(vectors).round(6).argmax(0), [0, 1]])
    return vectors / scales, variances[:-3:-1]

"""Principal components, read off the fit of a single Gaussian."""

from dataclasses import dataclass, replace

import numpy as np

from bigmm.errors import SettingsError
from bigmm.fitting.climbing import Point
from bigmm.fitting.rules.updates import Rule
from bigmm.fitting.settings import Settings
from bigmm.model.forms.factor import joined, parts
from bigmm.model.mixture import Mixture
from bigmm.model.summaries import Summary
from bigmm.sources.projection import Projection
from bigmm.wording import counted

_WIDEST_EXACT = 2048  # columns
_SPARE_AXES, _ITERATIONS = 12, 7  # where one step is not exact: with gaps, or with too many columns


@dataclass(frozen=True, eq=False)
class EvenNoise(Rule):
    """Factor covariance with one noise variance for all columns: probabilistic PCA."""

    def entering(self, model: Mixture) -> Mixture:
        return self._evened(model, model.means, model.covariances)

    def estimate(self, summary: Summary) -> Mixture:
        return self._evened(summary.model, summary.means, self._covariances(summary, summary.means))

    def _evened(self, like: Mixture, means: np.ndarray, covariances: np.ndarray) -> Mixture:
        noise, loadings = parts(covariances)
        even = max(noise.mean(), 1e-9 * like.form.diagonals(covariances).max(), 1e-200)
        return Mixture(like.covariance_type, like.weights, means, joined(np.full_like(noise, even), loadings))


def gaussian_for(settings: Settings, n_columns: int) -> Settings:
    """The fit that the components come from."""
    assert settings.pca
    if settings.pca > n_columns:
        raise SettingsError(f"--pca {settings.pca} asks for more components than the {counted(n_columns, 'column')}.")
    rank = settings.pca + _SPARE_AXES if n_columns > max(_WIDEST_EXACT, 4 * settings.pca) else None
    plain = Settings((1,), algorithm="em", init="random", seed=settings.seed, tol=1e-4, max_iter=_ITERATIONS)
    return replace(plain, covariance=("factor",), rank=rank, even_noise=True) if rank else plain


def projection_at(point: Point, n_axes: int, columns: tuple[str, ...] | None, n_passes: int) -> Projection:
    summary = Summary.of(point.model, point.statistics)
    variances, axes = _low_rank_axes(summary) if point.model.form.rank else _exact_axes(summary.scatter[0])
    axes = axes[:n_axes]
    axes = axes * np.sign(axes[np.arange(n_axes), abs(axes).argmax(1)])[:, None]  # scikit-learn's choice of signs
    total = float(point.model.form.scattered_variances(summary.scatter).sum())
    variances = variances[:n_axes].clip(0)
    return Projection(columns, summary.means[0], np.ascontiguousarray(axes), variances, total, n_passes)


def _exact_axes(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    variances, vectors = np.linalg.eigh(covariance)
    return variances[::-1], vectors.T[::-1]


def _low_rank_axes(summary: Summary) -> tuple[np.ndarray, np.ndarray]:
    """Nystrom's approximation of the covariance C, from B C for a thin B: C B' inv(B C B') B C."""
    thin, crossed = parts(summary.model.factors[0])[1], parts(summary.scatter[0])[1]
    values, vectors = np.linalg.eigh(crossed @ thin.T)
    scales = np.where(values > 1e-12 * values[-1], values, np.inf) ** -0.5
    _, deviations, axes = np.linalg.svd((vectors * scales).T @ crossed, full_matrices=False)
    return deviations**2, axes

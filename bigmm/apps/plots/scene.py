"""What plots are drawn from: a model, a sample of its rows, and views of both along one or two directions."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from bigmm.apps.models import header_of
from bigmm.apps.plots import rows as sampling
from bigmm.apps.plots.directions import Overall, principal_directions
from bigmm.engine.glimpse import Glimpse
from bigmm.errors import SettingsError
from bigmm.fitting.results import Result
from bigmm.model.evaluation import Evaluator
from bigmm.model.mixture import Mixture
from bigmm.sources.table import made_up_names
from bigmm.wording import listed

Column = str | int
Columns = Sequence[Column] | str | None

_TAIL = 0.002  # the share of the mass that may lie beyond each edge of a picture
_NO_CORRELATION = 1.05  # a first principal variance below this makes one direction as good as another


@dataclass(frozen=True, eq=False)
class View:
    """The model and the rows in the coordinates `(x - origin) @ directions`."""

    titles: tuple[str, ...]
    directions: np.ndarray
    origin: np.ndarray
    model: Mixture
    points: np.ndarray
    shown: np.ndarray  # which rows of the sample the points are
    weights: np.ndarray

    def project(self, mixture: Mixture) -> Mixture:
        return _projected(mixture, self.directions, self.origin)

    @cached_property
    def drawn(self) -> np.ndarray:
        return self.model.draw(20_000, np.random.default_rng(0))[0]

    @cached_property
    def limits(self) -> np.ndarray:
        """(m, 2). They take in the model, the rows and light components nearby, but no far outlier."""
        low, high = np.quantile(self.drawn, [_TAIL, 1 - _TAIL], axis=0)
        if len(self.points):
            ends = np.quantile(self.points, [_TAIL, 1 - _TAIL], axis=0, weights=self.weights, method="inverted_cdf")
            low, high = np.minimum(low, ends[0]), np.maximum(high, ends[1])
        lows, highs = (self.model.means + sign * 2.5 * self.model.deviations for sign in (-1, 1))
        near = ((lows > low - 2 * (high - low)) & (highs < high + 2 * (high - low))).all(1)
        near &= (self.model.weights > 10 * _TAIL) | ((self.model.means < low) | (self.model.means > high)).any(1)
        low, high = np.vstack([low, lows[near]]).min(0), np.vstack([high, highs[near]]).max(0)
        margin = np.maximum(0.05 * (high - low), 1e-11 * abs(high))
        return np.column_stack([low - margin, high + margin])


@dataclass(frozen=True, eq=False)
class Scene:
    result: Result
    sample: Glimpse | None = None

    @classmethod
    def of(
        cls,
        model: Any,
        X: Any = None,
        *,
        sample_weight: Any = None,
        n_rows: int = sampling.DEFAULT_ROWS,
        seed: int = 0,
        candidate: str | int | None = None,
    ) -> "Scene":
        """A scene is handed back as it is, so that many plots can share one sample."""
        if isinstance(model, Scene):
            return model
        header = header_of(model, candidate)
        sample, caveat = sampling.sample_for(header, X, sample_weight, n_rows, seed)
        if caveat:
            logging.getLogger("bigmm").warning("%s", caveat)
        return cls(header.result, sample)

    @property
    def mixture(self) -> Mixture:
        return self.result.fitted.mixture

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.result.columns or made_up_names(self.result.n_features)

    @cached_property
    def overall(self) -> Overall:
        return Overall.of(self.mixture)

    @cached_property
    def labels(self) -> np.ndarray:
        """The likeliest component of each row of the sample, judged on all columns."""
        return Evaluator(self.mixture).scores(self.sample.rows).labels if self.sample else np.empty(0, int)

    @property
    def prefers_principal_components(self) -> bool:
        return self.result.n_features > 2 and bool(self._principal[1][0] > _NO_CORRELATION)

    def view(self, columns: Columns) -> View:
        """Of two columns, of "pca", or of whichever suits the model."""
        if self.result.n_features == 1:
            raise SettingsError("This plot needs two columns, and the model has one. Use bigmm.plots.histogram.")
        if columns is None:
            columns = "pca" if self.prefers_principal_components else self.overall.most_separating(2)
        if isinstance(columns, str) and columns == "pca":
            return self._principal_view
        pair = [] if isinstance(columns, str) or not np.iterable(columns) else list(map(self.position, columns))
        if len(pair) != 2 or pair[0] == pair[1]:
            raise SettingsError(f"columns must be two different columns, or 'pca', not {columns!r}.")
        return self.view_of(pair)

    def view_of(self, positions: list[int]) -> View:
        """Rows with a gap in these columns are left out."""
        directions = (np.arange(d := self.result.n_features)[:, None] == positions).astype(float)
        titles = tuple(self.names[j] for j in positions)
        return self._view(titles, directions, np.zeros(d), self._rows[:, positions])

    def position(self, column: Column) -> int:
        if isinstance(column, Integral) and -len(self.names) <= int(column) < len(self.names):
            return int(column) % len(self.names)
        if column not in self.names:
            raise SettingsError(f"The model has no column {column!r}. It has {listed(self.names)}.")
        return self.names.index(column)

    @property
    def _rows(self) -> np.ndarray:
        return self.sample.rows if self.sample else np.empty((0, self.result.n_features))

    @cached_property
    def _principal(self) -> tuple[np.ndarray, np.ndarray]:
        return principal_directions(self.mixture, self.overall)

    @cached_property
    def _principal_view(self) -> View:
        """Every column is needed here, so a gap takes the mean of its row's component."""
        (directions, variances), rows, origin = self._principal, self._rows, self.overall.means
        if (gaps := np.isnan(rows)).any():
            rows = np.where(gaps & ~gaps.all(1, keepdims=True), self.mixture.means[self.labels], rows)
        shares = variances / self.result.n_features
        titles = tuple(f"principal component {i + 1} ({share:.0%} of variance)" for i, share in enumerate(shares))
        return self._view(titles, directions, origin, (rows - origin) @ directions)

    def _view(self, titles: tuple[str, ...], directions: np.ndarray, origin: np.ndarray, points: np.ndarray) -> View:
        shown = np.flatnonzero(~np.isnan(points).any(1))
        weights = self.sample.weights[shown] if self.sample else np.empty(0)
        model = _projected(self.mixture, directions, origin)
        return View(titles, directions, origin, model, points[shown], shown, weights)


def _projected(mixture: Mixture, directions: np.ndarray, origin: np.ndarray) -> Mixture:
    """Components that have vanished get no weight, and so are not drawn."""
    flat = mixture.projected(directions)
    ridge = 1e-12 * flat.covariances * np.eye(flat.n_features)  # duplicate columns may round to a singular matrix
    return Mixture("full", flat.weights * mixture.in_use, flat.means - origin @ directions, flat.covariances + ridge)

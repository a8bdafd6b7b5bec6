"""The update rule that ties a model to its start: parts of it frozen, and the rest free or adapted."""

from dataclasses import dataclass

import numpy as np

from bigmm.fitting.freezing import Frozen
from bigmm.fitting.rules.updates import Rule, at_least
from bigmm.fitting.settings import Start
from bigmm.model.mixture import Mixture
from bigmm.model.summaries import NEGLIGIBLE, Summary


@dataclass(frozen=True, eq=False, kw_only=True)
class Anchored(Rule):
    """With a `relevance` this is MAP adaptation: each component also sees that many rows of its starting self."""

    start: Start
    frozen: Frozen
    relevance: float = 0.0

    def estimate(self, summary: Summary) -> Mixture:
        counts = summary.counts
        if self.relevance:
            counts = counts + self._imagined_counts(summary.model)
            summary += self._imagined(summary.model)
        means = _with_rows_of(self.start.means, self.frozen.means, summary.means)
        return self.nearest(summary.model, counts, means, self._covariances(summary, means), summary.rounding)

    def nearest(
        self,
        update: Mixture,
        weights: np.ndarray,
        means: np.ndarray,
        covariances: np.ndarray,
        rounding: np.ndarray | None = None,
    ) -> Mixture:
        shared = update.form.layout == "tied"
        if len(self.frozen.covariances) < update.n_components:
            covariances = self.constrained(update.form, weights, means, covariances, rounding).covariances
        held = range(len(covariances)) if shared and self.frozen.covariances else self.frozen.covariances
        return Mixture(
            update.covariance_type,
            self._weights(weights),
            _with_rows_of(self.start.means, self.frozen.means, means),
            _with_rows_of(self.start.covariances, tuple(held), covariances),
        )

    def penalty(self, model: Mixture, update: Mixture) -> float:
        """The imagined rows' negative log-likelihood."""
        if not self.relevance:
            return 0.0
        (k, d), scatter = model.means.shape, self._imagined(model).scatter_about(model.means)
        distance = k * model.form.mean_distance(model.precisions, scatter, np.full(k, 1 / k), d)
        of_weights = self._imagined_counts(model) @ model.log_weights
        return self.relevance * float(distance / 2 - model.log_heights.sum()) - float(of_weights)

    def _imagined(self, model: Mixture) -> Summary:
        background = self.start.as_mixture(model.covariance_type)
        return Summary.imagined(model, background, np.full(model.n_components, self.relevance))

    def _imagined_counts(self, model: Mixture) -> np.ndarray:
        """For the weights, all those rows are shared out as in the start."""
        return self.relevance * model.n_components * self.start.as_mixture(model.covariance_type).weights

    def _weights(self, counts: np.ndarray) -> np.ndarray:
        """Free components share what the frozen ones leave."""
        weights = _with_rows_of(self.start.weights, self.frozen.weights, np.zeros(len(counts)))
        free, left = np.delete(np.arange(len(counts)), self.frozen.weights), max(1 - weights.sum(), NEGLIGIBLE)
        if len(free):
            least = min(self.min_weight / left, 1 / len(free))
            weights[free] = left * at_least(counts[free] / counts[free].sum(), least)
        return weights


def _with_rows_of(source: np.ndarray | None, rows: tuple[int, ...], values: np.ndarray) -> np.ndarray:
    if source is None or not rows:
        return values
    values = values.copy()
    values[[*rows]] = source[[*rows]]
    return values

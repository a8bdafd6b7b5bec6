"""The update rule of variational Bayes."""

from dataclasses import dataclass, replace

import numpy as np

from bigmm.fitting.priors import PriorRequest
from bigmm.fitting.rules.updates import Rule
from bigmm.model.criteria import mean_entropy
from bigmm.model.forms import FORMS
from bigmm.model.mixture import Mixture
from bigmm.model.posterior import Posterior, Prior
from bigmm.model.statistics import Statistics
from bigmm.model.summaries import NEGLIGIBLE, Summary


@dataclass(frozen=True, eq=False, kw_only=True)
class Variational(Rule):
    request: PriorRequest
    n_components: int
    total_weight: float
    scales: np.ndarray | None  # of the columns within clusters, if the default prior is to heed them

    def estimate(self, summary: Summary) -> Mixture:
        form, counts, prior = summary.model.form, summary.counts, self.request.completed(summary, self.scales)
        posterior = Posterior(prior, counts, shared=form.layout == "tied")
        doubt = (prior.mean_precision / posterior.mean_precision)[:, None]
        offsets, rows = summary.means - prior.mean, form.per_covariance(counts)
        scatter = form.add_ridge(summary.scatter, self.ridge or 0.0)
        scatter = scatter + form.spread(offsets * np.sqrt(doubt), counts, summary.model.factors)
        covariances = (prior.covariance + rows * scatter) / (prior.degrees_of_freedom + rows)
        return self._with_posterior(posterior, summary.model, summary.means - doubt * offsets, covariances)

    def entering(self, model: Mixture) -> Mixture:
        """A plain model is taken to summarise the rows. Components that it lacks begin empty."""
        if model.posterior:
            return model
        k = model.n_components
        padded = model.reordered(np.minimum(np.arange(self.n_components), k - 1))
        shares = np.maximum(np.pad(model.weights, (0, self.n_components - k)), NEGLIGIBLE)
        return self.estimate(Summary.imagined(padded, padded, shares * self.total_weight))

    def nearest(self, update: Mixture, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> Mixture:
        assert update.posterior
        counts = update.posterior.counts * (weights / weights.sum() / np.maximum(update.weights, 1e-300)).clip(0.2, 5)
        posterior = replace(update.posterior, counts=counts * update.posterior.counts.sum() / counts.sum())
        return self._with_posterior(posterior, update, means, covariances)

    def penalty(self, model: Mixture, update: Mixture) -> float:
        """The divergence from the prior, which is the update's: only that one is sure to be of these rows."""
        assert model.posterior
        assert update.posterior
        prior = update.posterior.prior
        return model.posterior.divergence(prior, -2 * model.log_heights, _distance_from(prior, model))

    def bound(self, model: Mixture, statistics: Statistics, update: Mixture) -> float:
        assert update.posterior
        entropy = mean_entropy(model, statistics) * statistics.total_weight + statistics.hidden_entropy
        return entropy + update.posterior.log_normaliser(-2 * update.log_heights)

    def _with_posterior(
        self, posterior: Posterior, like: Mixture, means: np.ndarray, covariances: np.ndarray
    ) -> Mixture:
        covariances = self.constrained(like.form, posterior.counts, means, covariances).covariances
        return Mixture(like.covariance_type, posterior.weights, means, covariances, posterior)


def _distance_from(prior: Prior, model: Mixture) -> float:
    (k, d), form = model.means.shape, FORMS[model.covariance_type]
    even = np.full(k, 1 / k)
    scatter = prior.covariance + prior.mean_precision * form.spread(model.means - prior.mean, even, model.factors)
    return k * form.mean_distance(model.precisions, scatter, even, d)

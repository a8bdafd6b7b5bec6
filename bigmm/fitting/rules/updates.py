"""The M-step, from a model's statistics to the next model. It is the base of all other rules."""

from dataclasses import dataclass

import numpy as np

from bigmm.model.forms import Form
from bigmm.model.mixture import Mixture
from bigmm.model.statistics import Statistics
from bigmm.model.summaries import NEGLIGIBLE, Summary


@dataclass(frozen=True, eq=False)
class Rule:
    """Maximum likelihood. Covariances are kept above `floor`, unless a `ridge` is given to add to them."""

    floor: np.ndarray
    ridge: float | None = None
    min_weight: float = 0.0

    def __call__(self, model: Mixture, statistics: Statistics) -> Mixture:
        return self.estimate(Summary.of(model, statistics))

    def estimate(self, summary: Summary) -> Mixture:
        covariances = self._covariances(summary, summary.means)
        return self.constrained(summary.model.form, summary.counts, summary.means, covariances, summary.rounding)

    def entering(self, model: Mixture) -> Mixture:
        """A start, or the outcome of a move, as a model of the kind that this rule makes."""
        return model.without_posterior()

    def nearest(self, update: Mixture, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> Mixture:
        """The allowed model nearest to parameters that acceleration tries in place of `update`."""
        return self.constrained(update.form, weights, means, covariances)

    def penalty(self, model: Mixture, update: Mixture) -> float:
        """By how much, over all rows, what this rule climbs is less than the model's log-likelihood."""
        return 0.0

    def bound(self, model: Mixture, statistics: Statistics, update: Mixture) -> float:
        """What scikit-learn calls the lower bound of this step."""
        return statistics.mean_log_likelihood

    def ridge_cost(self, before: Mixture, after: Mixture) -> float:
        """With a ridge, EM climbs the likelihood less ridge / 2 times the precisions' trace. Give that term's rise."""
        if not self.ridge:
            return 0.0
        rise = after.sharpness**2 - before.sharpness**2
        return self.ridge / 2 * float((before.weights + after.weights) / 2 @ rise.sum(1))

    def constrained(
        self,
        form: Form,
        counts: np.ndarray,
        means: np.ndarray,
        covariances: np.ndarray,
        rounding: np.ndarray | None = None,
    ) -> Mixture:
        """The nearest allowed model. Variances below `rounding` are noise."""
        weights = at_least(counts / counts.sum(), self.min_weight)
        if self.ridge is not None and _is_positive(model := Mixture(form.name, weights, means, covariances)):
            return model
        rounding = 1e-13 * form.diagonals(covariances) if rounding is None else rounding
        return Mixture(form.name, weights, means, form.clip(covariances, np.maximum(self.floor, rounding)))

    def _covariances(self, summary: Summary, means: np.ndarray) -> np.ndarray:
        """The likeliest, given the means. A component without rows keeps its own."""
        model, form = summary.model, summary.model.form
        covariances = form.refit(model.covariances, summary.scatter_about(means))
        if self.ridge:
            covariances = form.add_ridge(covariances, self.ridge)
        if (empty := summary.empty).any() and form.layout != "tied":
            covariances = np.where(form.per_covariance(empty), model.covariances, covariances)
        return covariances


def _is_positive(model: Mixture) -> bool:
    try:
        return bool((model.widths > 1e-8 * model.deviations).all())
    except np.linalg.LinAlgError:
        return False


def at_least(shares: np.ndarray, least: float) -> np.ndarray:
    """The likeliest weights that are all `least` or more: the small ones are held, the rest scaled down."""
    held = np.zeros(len(shares), bool)
    while least and (low := (shares < least) & ~held).any():
        held |= low
        shares = np.where(held, least, shares * (1 - least * held.sum()) / max(shares[~held].sum(), NEGLIGIBLE))
    return shares


def floor_below(model: Mixture) -> np.ndarray:
    """A floor for data that is known only by its model."""
    return 1e-6 * model.widths.min(0) ** 2

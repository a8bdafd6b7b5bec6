"""Update rules: from a model's statistics to the next model."""

from dataclasses import dataclass

import numpy as np

from bigmm.model.forms import Form
from bigmm.model.mixture import Mixture
from bigmm.model.statistics import Statistics

_NEGLIGIBLE = 1e-100  # as a share of the rows


@dataclass(frozen=True, eq=False)
class MaximumLikelihood:
    """The M-step. Covariances are kept above `floor`, unless a `ridge` is given to add to them."""

    floor: np.ndarray
    ridge: float | None = None
    min_weight: float = 0.0

    def __call__(self, model: Mixture, statistics: Statistics) -> Mixture:
        form = model.form
        counts = np.maximum(statistics.counts, _NEGLIGIBLE * statistics.total_weight)
        shifts = statistics.first / counts[:, None]
        about_centres = form.estimate(statistics.second, counts)
        covariances = about_centres - form.spread(shifts, counts)
        if self.ridge:
            covariances = form.add_ridge(covariances, self.ridge)
        if (empty := counts > statistics.counts).any():
            expanded = form.expand(covariances, *shifts.shape)
            covariances = form.pool(np.where(form.per_component(empty), model.expanded, expanded), counts)
        rounding = form.diagonals(about_centres) * max(10 * statistics.epsilon, 1e-13)
        return self.constrained(form, counts, statistics.centres + shifts, covariances, rounding)

    def ridge_cost(self, before: Mixture, after: Mixture) -> float:
        """With a ridge, EM climbs the likelihood less ridge / 2 times the precisions' trace. Give that term's rise."""
        if not self.ridge:
            return 0.0
        rise = np.broadcast_to(after.form.diagonals(after.precisions - before.precisions), after.means.shape)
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
        weights = _at_least(counts / counts.sum(), self.min_weight)
        if self.ridge is not None and _is_positive(model := Mixture(form.name, weights, means, covariances)):
            return model
        rounding = 1e-13 * form.diagonals(covariances) if rounding is None else rounding
        return Mixture(form.name, weights, means, form.clip(covariances, np.maximum(self.floor, rounding)))


def _is_positive(model: Mixture) -> bool:
    try:
        return bool((model.widths > 1e-8 * model.deviations).all())
    except np.linalg.LinAlgError:
        return False


def _at_least(shares: np.ndarray, least: float) -> np.ndarray:
    """The likeliest weights that are all `least` or more: the small ones are held, the rest scaled down."""
    held = np.zeros(len(shares), bool)
    while least and (low := (shares < least) & ~held).any():
        held |= low
        shares = np.where(held, least, shares * (1 - least * held.sum()) / max(shares[~held].sum(), _NEGLIGIBLE))
    return shares

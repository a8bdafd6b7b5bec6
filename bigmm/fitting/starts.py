"""First models, from partitions of a sample."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigmm.engine.samples import Sample
from bigmm.fitting import partitions
from bigmm.fitting.columns import Columns
from bigmm.fitting.settings import Start
from bigmm.fitting.updates import MaximumLikelihood
from bigmm.model.forms import Form
from bigmm.model.gaps import filled, has_gaps
from bigmm.model.mixture import Mixture

_PARTITIONS = {
    "auto": partitions.kmeans_with_swaps,
    "kmeans": partitions.kmeans,
    "k-means++": partitions.kmeans_plus_plus,
    "random": partitions.random_labels,
    "random_from_data": partitions.random_centres,
    "hierarchical": partitions.hierarchical,
}


@dataclass(frozen=True, eq=False)
class Starter:
    """Makes models of one form from a float64 sample."""

    sample: Sample
    columns: Columns
    form: Form
    rule: MaximumLikelihood

    @property
    def metrics(self) -> tuple[str, ...]:
        """Distance in the columns' scales, in the user's units, or after whitening. None suits all data."""
        if self.form.name == "spherical":
            return ("given",)
        return ("scaled", "given", "whitened") if self.form.correlated else ("scaled", "given")

    def labels(self, method: str, k: int, metric: str, rng: np.random.Generator) -> np.ndarray:
        points = Sample(self._measured(self.sample.rows, metric), self.sample.weights, self.sample.n_rare)
        return _PARTITIONS[method](points, k, rng)

    def model(self, labels: np.ndarray, k: int) -> Mixture:
        weights, means, expanded = group_moments(self.form, self.sample.rows, self.sample.weights, labels, k)
        return regularised(self.form, self.rule, weights, means, expanded)

    def complete(self, start: Start, k: int, method: str, rng: np.random.Generator) -> Mixture:
        """Fill in what the user left out of their own start."""
        parts = vars(start)
        if any(part is None for part in parts.values()):
            if start.means is None:
                labels = self.labels(method, k, self.metrics[0], rng)
            else:
                labels = partitions.nearest(
                    *(self._measured(x, self.metrics[0]) for x in (self.sample.rows, start.means))
                )
            model = self.model(labels, k)
            parts = {name: getattr(model, name) if part is None else part for name, part in parts.items()}
        return Mixture(self.form.name, **parts)

    def _measured(self, rows: np.ndarray, metric: str) -> np.ndarray:
        centred, scales = rows - self.columns.centres, self.columns.scales
        if metric == "whitened":
            return filled(centred, 0) @ self._whitener
        varying = np.delete(scales, self.columns.constant)
        return centred / (scales if metric == "scaled" or not varying.size else varying.max())

    @cached_property
    def _whitener(self) -> np.ndarray:
        whole = self.model(np.zeros(len(self.sample), int), 1)
        return self.form.expand(whole.factors, 1, whole.n_features)[0]


def group_moments(
    form: Form, rows: np.ndarray, weights: np.ndarray, labels: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's weight, mean and covariance, the last drawn towards the typical one as if by one more row."""
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels, minlength=k)
    totals, means, covariances = np.empty(k), np.empty((k, rows.shape[1])), []
    for group, members in enumerate(np.split(order, sizes.cumsum()[:-1])):
        chosen = members if len(members) else order[[group % len(order)]]
        totals[group] = weights[chosen].sum()
        shares, own = weights[chosen] / totals[group], rows.take(chosen, axis=0)
        own = _filled_by_own_means(own, shares, rows)
        means[group] = shares @ own
        covariances.append(form.scatter(own - means[group], shares))
    expanded = np.stack(covariances)
    typical = np.average(expanded, axis=0, weights=totals)
    return totals, means, expanded + (typical - expanded) / form.per_component(sizes + 1.0)


def _filled_by_own_means(group: np.ndarray, shares: np.ndarray, everyone: np.ndarray) -> np.ndarray:
    if not has_gaps(group):
        return group
    seen = shares @ ~np.isnan(group)
    if not seen.all():  # a column that the group lacks takes the mean of all, if they have one
        overall = np.nansum(everyone, 0) / np.maximum((~np.isnan(everyone)).sum(0), 1)
        return _filled_by_own_means(np.where(seen > 0, group, overall), shares, everyone)
    return filled(group, shares @ filled(group, 0) / seen)


def regularised(
    form: Form, rule: MaximumLikelihood, weights: np.ndarray, means: np.ndarray, expanded: np.ndarray
) -> Mixture:
    return rule.constrained(form, weights, means, form.add_ridge(form.pool(expanded, weights), rule.ridge or 0.0))

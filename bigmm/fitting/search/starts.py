"""First models, from partitions of a sample."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bigmm.engine.samples import Sample
from bigmm.fitting.columns import Columns
from bigmm.fitting.rules.updates import Rule
from bigmm.fitting.search import partitions
from bigmm.fitting.settings import Settings, Start
from bigmm.model.forms import FORMS, Factor, Form, PlainForm
from bigmm.model.forms.factor import joined
from bigmm.model.gaps import filled, has_gaps
from bigmm.model.mixture import Mixture

_WIDEST_FULL_STAND_IN = 32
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
    form: PlainForm
    rule: Rule
    single: bool  # whether the rows may be scored in float32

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
        return self.plain_model(labels, k)

    def plain_model(self, labels: np.ndarray, k: int) -> Mixture:
        return _regularised(self.form, self.rule, *_group_moments(self.form, self.sample, labels, k))

    def complete(self, start: Start, k: int, method: str, rng: np.random.Generator) -> Mixture:
        """Fill in what the user left out of their own start."""
        metric = self.metrics[0]
        if start.means is None:
            labels = self.labels(method, k, metric, rng)
        else:
            labels = partitions.nearest(self._measured(self.sample.rows, metric), self._measured(start.means, metric))
        return replace(self.model(labels, k), **{name: part for name, part in vars(start).items() if part is not None})

    def _measured(self, rows: np.ndarray, metric: str) -> np.ndarray:
        centred, scales = rows - self.columns.centres, self.columns.scales
        if metric == "whitened":
            return filled(centred, 0) @ self._whitener
        varying = np.delete(scales, self.columns.constant)
        centred /= scales if metric == "scaled" or not varying.size else varying.max()
        return centred

    @cached_property
    def _whitener(self) -> np.ndarray:
        whole = self.plain_model(np.zeros(len(self.sample), int), 1)
        return self.form.expand(whole.factors, 1, whole.n_features)[0]


@dataclass(frozen=True, eq=False)
class FactorStarter(Starter):
    """Makes factor models. Its `form` is a stand-in, in which partitions are measured and moves are priced."""

    factor_rule: Rule
    rank: int

    def model(self, labels: np.ndarray, k: int) -> Mixture:
        diagonal, rows = FORMS["diag"], self.sample.rows
        weights, means, variances = _group_moments(diagonal, self.sample, labels, k)
        variances = np.maximum(variances, self.factor_rule.floor)
        scales = np.sqrt(weights / weights.sum() @ variances)
        covariances = []
        for group, mean in enumerate(means):
            shares = self.sample.weights[labels == group] / weights[group]
            points = filled(rows[labels == group] - mean, 0) * np.sqrt(shares)[:, None] / scales
            covariances.append(_low_rank(variances[group], _principal_axes(points, self.rank) * scales))
        return _regularised(Factor(self.rank), self.factor_rule, weights, means, np.stack(covariances))


def starter_for(form: Form, sample: Sample, columns: Columns, settings: Settings, single: bool) -> Starter:
    def rule(form: Form) -> Rule:
        return Rule(columns.floor(form), settings.reg_covar, settings.min_weight)

    if isinstance(form, PlainForm):
        return Starter(sample, columns, form, rule(form), single)
    stand_in = FORMS["full" if sample.rows.shape[1] <= _WIDEST_FULL_STAND_IN else "diag"]
    return FactorStarter(sample, columns, stand_in, rule(stand_in), single, rule(form), form.rank)


def _principal_axes(points: np.ndarray, count: int) -> np.ndarray:
    """(count, d), each as long as the points' deviation along it. A trace of noise lets EM grow the ones they lack."""
    axes = noise = np.random.default_rng(0).standard_normal((count + 4, points.shape[1]))
    for _ in range(3 * bool(len(points))):
        axes = np.linalg.qr(points @ axes.T)[0].T @ points
    _, lengths, directions = np.linalg.svd(axes if len(points) else 0 * axes, full_matrices=False)
    found = (lengths[:, None] * directions)[:count]
    trace = 1e-2 * lengths[0].clip(1e-3) / noise.shape[1] * noise[:count]
    return np.pad(found, ((0, count - len(found)), (0, 0))) + trace


def _low_rank(variances: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The axes, shortened so as to leave each column some variance of its own."""
    loadings = 0.9 * axes / np.maximum(np.sqrt((axes**2).sum(0) / variances), 1)
    return joined((variances - (loadings**2).sum(0))[None], loadings)


def _group_moments(
    form: PlainForm, sample: Sample, labels: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The groups' weights, means and covariances, the last drawn towards the typical one as if by one more row."""
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels, minlength=k)
    totals, means = np.empty(k), np.empty((k, sample.rows.shape[1]))

    def scatters() -> Iterator[np.ndarray]:
        for group, members in enumerate(np.split(order, sizes.cumsum()[:-1])):
            chosen = members if len(members) else order[[group % len(order)]]
            weights = sample.weights[chosen]
            totals[group] = weights.sum()
            own = _filled_by_own_means(sample.rows.take(chosen, axis=0), weights / totals[group], sample.rows)
            means[group] = weights @ own / totals[group]
            own -= means[group]
            yield form.scatter(own, weights)

    if form.layout == "tied":
        return totals, means, sum(scatters()) / totals.sum()
    sums = np.stack([*scatters()])
    own, typical = sums / form.per_component(totals), sums.sum(0) / totals.sum()
    return totals, means, form.pool(own + (typical - own) / form.per_component(sizes + 1.0), totals)


def _filled_by_own_means(group: np.ndarray, shares: np.ndarray, everyone: np.ndarray) -> np.ndarray:
    if not has_gaps(group):
        return group
    seen = shares @ ~np.isnan(group)
    if not seen.all():  # a column that the group lacks takes the mean of all, if they have one
        overall = np.nansum(everyone, 0) / np.maximum((~np.isnan(everyone)).sum(0), 1)
        return _filled_by_own_means(np.where(seen > 0, group, overall), shares, everyone)
    return filled(group, shares @ filled(group, 0) / seen)


def _regularised(form: Form, rule: Rule, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> Mixture:
    return rule.constrained(form, weights, means, form.add_ridge(covariances, rule.ridge or 0.0))

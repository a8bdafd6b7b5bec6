"""What each component would gain by being two: its members are cut apart, and a few EM steps fit the halves.

Components with about as many members are worked on together, as one stack of arrays.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bigmm.fitting.search.starts import Starter
from bigmm.model.forms import FORMS
from bigmm.model.gaps import filled, has_gaps
from bigmm.model.mixture import Mixture

_STEPS = 4
_CUT_LOSS = 0.007  # what a true Gaussian, cut in two, still loses a row after those steps
_HARD_CUT_LOSS = 0.187  # and before them, if each row must keep to its side
_FAR_OUT = 25  # times the mean squared distance
_STACK_VALUES = 2**16
_WIDEST_TIED = 32  # beyond this, a covariance for each pair of halves would cost far more than the model's one


class Members(NamedTuple):
    """Rows of the sample, and one component's responsibility for each."""

    indices: np.ndarray
    shares: np.ndarray


class Split(NamedTuple):
    gain: float  # in mean log-likelihood
    k: int
    members: Members
    shares: np.ndarray  # (2, members): the weight that each half has of them

    def halves(self, model: Mixture, starter: Starter) -> Mixture:
        """With the component's weight between them."""
        stack = _stacked(model, {self.k: self.members}, starter)
        both = stack.estimate(self.shares[None], cautious=True)
        weights = model.weights[self.k] * both.weights
        return Mixture(
            model.covariance_type,
            weights,
            model.means[self.k] + both.means,
            model.form.pool(both.expanded, both.weights),
        )


def priced_splits(
    model: Mixture, members: list[Members], starter: Starter, rng: np.random.Generator, vary: bool
) -> Iterator[Split]:
    """Cut each component through the middle and, if some of its members lie far out, between those and the rest."""
    typical, total = typical_factor(model), starter.sample.weights.sum()
    is_wide_tied = model.form.layout == "tied" and model.n_features > _WIDEST_TIED
    for components in _alike_in_size(members, model.n_features, model.form.correlated and not is_wide_tied):
        stack = _stacked(model, {k: members[k] for k in components}, starter)
        whitened = _whitened(stack, model, components, typical, rng if vary else None)
        for chosen, cuts in _cuts(whitened, stack.weights, rng, n_powers=0 if vary and not is_wide_tied else 4):
            part = stack if chosen.all() else _Stack(stack.offsets[chosen], stack.weights[chosen], starter)
            shares = np.stack([~cuts, cuts], 1) * part.weights[:, None]
            gains, shares = (_cut_gains(whitened[chosen], shares), shares) if is_wide_tied else part.improved(shares)
            for k, gain, own in zip(components[chosen].tolist(), gains, shares, strict=True):
                yield Split(gain / total, k, members[k], own[:, : len(members[k].indices)])


def typical_factor(model: Mixture) -> np.ndarray:
    """What whitens the components' mean covariance: a matrix, or a number for each column."""
    if model.form.layout == "tied":
        return model.factors
    return model.form.factors(model.form.roots(np.tensordot(model.weights, model.expanded, 1)))


def entropy(share: np.ndarray) -> np.ndarray:
    """Of a choice between two."""
    share = np.clip(share, 1e-15, 1 - 1e-15)
    return -share * np.log(share) - (1 - share) * np.log1p(-share)


@dataclass(frozen=True, eq=False)
class _Stack:
    """The members of some components, each padded with rows of no weight."""

    offsets: np.ndarray  # (components, d, members): from each component's mean
    weights: np.ndarray  # (components, members)
    starter: Starter

    def improved(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How much better than one Gaussian each pair of halves does after EM's steps, and their shares by then."""
        whole = self._log_joint(self.estimate(self.weights[:, None]))[:, 0]
        gains, is_sound, kept = np.zeros(len(shares)), np.ones(len(shares), bool), shares
        for step in range(_STEPS):
            halves = self.estimate(shares, cautious=not step)
            if step:
                is_sound &= ~self.starter.columns.collapsed(halves, self.starter.rule.ridge).reshape(-1, 2).any(1)
                kept = np.where(is_sound[:, None, None], shares, kept)
            joint = self._log_joint(halves)
            peaks = joint.max(1)
            odds = np.exp(np.maximum(joint - peaks[:, None], -100))
            totals = odds.sum(1)
            gains = np.where(is_sound, np.vecdot(self.weights, peaks + np.log(totals) - whole), gains)
            shares = odds * (self.weights / totals)[:, None]
        return gains + _CUT_LOSS * self.weights.sum(1), kept

    def estimate(self, shares: np.ndarray, cautious: bool = False) -> Mixture:
        """The M-step for (components, parts, members) shares, as one mixture whose weights add up to 1 by component.

        `cautious` draws each covariance towards that of all its component's parts, as if by one more row.
        """
        is_tied, rule = self.starter.form.layout == "tied", replace(self.starter.rule, min_weight=0.0)
        form, counts = FORMS["full"] if is_tied else self.starter.form, shares.sum(2, keepdims=True) + 1e-300
        parts, weights = shares / counts, counts / counts.sum(1, keepdims=True)
        means = (parts @ self.offsets.mT).reshape(counts.size, -1)
        if form.correlated:
            second = self.offsets[:, None] * parts[:, :, None] @ self.offsets[:, None].mT
        else:
            second = parts @ self._squares.mT
        between = form.outer(means)
        scatter = second.reshape(*counts.shape[:2], -1) - between.reshape(*counts.shape[:2], -1)
        if is_tied or cautious:
            n_rows = 0 if is_tied else (shares > self.weights[:, None] / 2).sum(2, keepdims=True)
            scatter += (weights.mT @ scatter - scatter) / (n_rows + 1)
        covariances = form.add_ridge(form.pool(scatter.reshape(between.shape), weights), rule.ridge or 0.0)
        rounding = 1e-13 * form.diagonals(form.pool(second.reshape(between.shape), weights))
        covariances = rule.constrained(form, counts.ravel(), means, covariances, rounding).covariances
        return Mixture(form.name, weights.ravel(), means, covariances)

    def _log_joint(self, parts: Mixture) -> np.ndarray:
        """(components, parts, members), but for a constant."""
        n, d, _ = self.offsets.shape
        means = parts.means.reshape(n, -1, d)
        if parts.form.correlated:
            whitened = parts.factors.reshape(n, -1, d, d).mT @ (self.offsets[:, None] - means[..., None])
            distances = np.einsum("cpjm,cpjm->cpm", whitened, whitened)
        else:
            precisions = (parts.sharpness**2).reshape(means.shape)
            pulls = precisions * means
            distances = precisions @ self._squares - 2 * pulls @ self.offsets + np.vecdot(pulls, means)[..., None]
        return (parts.log_weights + parts.log_heights).reshape(n, -1, 1) - distances / 2

    @cached_property
    def _squares(self) -> np.ndarray:
        return self.offsets**2


def _alike_in_size(members: list[Members], d: int, with_matrices: bool) -> Iterator[np.ndarray]:
    """The components that have two members or more, in groups whose stack fits the cache."""
    sizes = np.array([len(own.indices) for own in members])
    left = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes > 1)]
    while len(left):
        count = max(_STACK_VALUES // (d * max(sizes[left[0]], d * with_matrices)), 1)
        yield left[:count]
        left = left[count:]


def _stacked(model: Mixture, members: dict[int, Members], starter: Starter) -> _Stack:
    sample, longest = starter.sample, max(len(own.indices) for own in members.values())
    offsets, weights = np.zeros((len(members), model.n_features, longest)), np.zeros((len(members), longest))
    for i, (k, (indices, shares)) in enumerate(members.items()):
        own = sample.rows.take(indices, axis=0) - model.means[k]
        offsets[i, :, : len(own)] = (_with_gaps_drawn(model, k, own) if has_gaps(own) else own).T
        weights[i, : len(own)] = sample.weights[indices] * shares
    return _Stack(offsets, weights, starter)


def _with_gaps_drawn(model: Mixture, k: int, offsets: np.ndarray) -> np.ndarray:
    """Drawn from the component, given the rest of their row. Expectations would make it look thinner than it is."""
    root, precision = (model.form.expand(part, *model.means.shape)[k] for part in (model.roots, model.precisions))
    drawn = model.form.colour(root, np.random.default_rng(k).standard_normal(offsets.shape))  # the same each time
    return filled(offsets, drawn + model.form.completed(model.expanded[k], precision, offsets - drawn))


def _whitened(
    stack: _Stack, model: Mixture, components: np.ndarray, typical: np.ndarray, rng: np.random.Generator | None
) -> np.ndarray:
    """By the typical covariance or, for a random half of the components, by their own."""
    factors = typical
    if rng and model.form.layout != "tied":
        own = model.form.expand(model.factors, *model.means.shape)[components]
        factors = np.where(model.form.per_component(rng.random(len(components)) < 0.5), own, typical)
    return factors.mT @ stack.offsets if model.form.correlated else factors[..., None] * stack.offsets


def _cuts(
    points: np.ndarray, weights: np.ndarray, rng: np.random.Generator, n_powers: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Which components of a stack have a cut of each kind, and for those, the side of each member."""
    each, distances = np.arange(len(points)), np.einsum("cjm,cjm->cm", points, points)
    odds, furthest = (weights * distances).cumsum(1), distances.max(1)
    outliers = points[each, :, (odds < rng.random((len(each), 1)) * odds[:, -1:]).sum(1)]
    kinds = [(True, _bisected(points, weights, outliers, n_powers))]
    if (has_far := furthest * weights.sum(1) > _FAR_OUT * odds[:, -1]).any():
        kinds.append((has_far, _along(points, points[each, :, distances.argmax(1)]) > furthest[:, None] / 2))
    for applies, cuts in kinds:
        if (chosen := applies & (np.vecdot(weights, cuts) > 0) & (np.vecdot(weights, ~cuts) > 0)).any():
            yield chosen, cuts[chosen]


def _bisected(points: np.ndarray, weights: np.ndarray, outliers: np.ndarray, n_powers: int) -> np.ndarray:
    """Cut along the direction of an outlying point, turned towards the longest axis by power iterations."""
    axes = outliers
    for _ in range(n_powers):
        axes = _along(points.mT, weights * _along(points, axes))
        axes /= np.maximum(abs(axes).max(1, keepdims=True), 1e-300)
    along = _along(points, axes)
    cuts = along > np.vecdot(outliers, axes)[:, None] / 2
    for _ in range(3):  # 2-means along that line
        sides = weights * [~cuts, cuts]
        cuts = along > (np.vecdot(sides, along) / (sides.sum(2) + 1e-300)).mean(0)[:, None]
    return cuts


def _cut_gains(whitened: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The gains of the cuts as they are, from how much they narrow the members along the line between the halves."""
    counts = shares.sum(2, keepdims=True)
    means, totals = shares @ whitened.mT / counts, counts.sum((1, 2))
    along = _along(whitened, means[:, 1] - means[:, 0])[:, None]
    within = (shares * (along - np.vecdot(shares, along)[..., None] / counts) ** 2).sum((1, 2)) / totals
    share, gaps = counts[:, 1, 0] / totals, ((means[:, 1] - means[:, 0]) ** 2).sum(1)
    # The shared covariance is 1 in these units, and a half is not believed to be under half as wide.
    narrowing = np.log1p(share * (1 - share) * gaps**2 / np.maximum(within, gaps / 4 + 1e-300)) / 2
    return totals * (narrowing - entropy(share) + _HARD_CUT_LOSS * entropy(share) / np.log(2))


def _along(points: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return (axes[:, None] @ points)[:, 0]

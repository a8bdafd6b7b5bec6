"""Ways out of a poor optimum: merge two components that do one job, and split one that does two.

Both are priced on EM's lower bound, holding the other components' responsibilities fixed, so a
move whose split gains more than its merge loses is all but certain to raise the likelihood.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from bigmm.fitting.search.partitions import neighbours
from bigmm.fitting.search.splitting import Members, Split, entropy, priced_splits, typical_factor
from bigmm.fitting.search.starts import Starter
from bigmm.model.evaluation import Evaluator
from bigmm.model.forms import FORMS
from bigmm.model.mixture import Mixture

_LEAST_SHARE = 0.02  # a row with less of a component's responsibility is no member of it
_NEIGHBOURS = 2


class Merge(NamedTuple):
    loss: float
    i: int
    j: int


@dataclass(frozen=True)
class Move:
    merges: tuple[Merge, ...]
    splits: tuple[Split, ...]

    @property
    def gain(self) -> float:
        """In mean log-likelihood."""
        return sum(split.gain for split in self.splits) - sum(merge.loss for merge in self.merges)

    @property
    def is_long_shot(self) -> bool:
        """Whether it loses several times what it gains, as every move does once separate clusters are all found."""
        return -self.gain > 3 * sum(abs(split.gain) for split in self.splits)


def priced(model: Mixture, starter: Starter, rng: np.random.Generator, vary: bool) -> tuple[list[Merge], list[Split]]:
    """Merges and splits, best first. Splits follow each component's longest axis, or with `vary` a random one."""
    members = _members(model, starter)
    model = model if model.form is starter.form else model.as_plain(starter.form.correlated)
    splits = priced_splits(model, members, starter, rng, vary)
    merges = _merges(model, members, starter) if model.n_components > 1 else []
    return sorted(merges, key=lambda merge: merge.loss), sorted(splits, key=lambda split: -split.gain)


def ranked(merges: Sequence[Merge], splits: Sequence[Split], most: int) -> list[Move]:
    """The most promising moves that keep the number of components."""
    singles = [
        Move((merge,), (split,))
        for merge in merges[: most + 2]
        for split in splits[: most + 2]
        if split.k not in (merge.i, merge.j)
    ]
    together = _every_sure_swap(merges, splits)
    return sorted(singles + [together] * (len(together.merges) > 1), key=lambda move: -move.gain)[:most]


def moved(model: Mixture, move: Move, starter: Starter) -> Mixture:
    if model.form is not starter.form:
        return starter.model(_moved_labels(model, move, starter), model.n_components)
    pairs = np.array([(merge.i, merge.j) for merge in move.merges], int).reshape(-1, 2)
    kept = model.reordered(np.delete(np.arange(model.n_components), [*pairs.flat, *(s.k for s in move.splits)]))
    parts = chain([kept], (_merged(model, pair) for pair in pairs), (s.halves(model, starter) for s in move.splits))
    return starter.rule.constrained(model.form, *_joined(parts))


def _joined(parts: Iterable[Mixture]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights, means and covariances of a mixture that comes in parts. Shared covariances are averaged."""
    weights, means, own, shared = [], [], [], np.zeros(())
    for part in parts:
        weights.append(part.weights)
        means.append(part.means)
        if part.form.layout == "tied":
            shared = shared + part.weights.sum() * part.covariances
        else:
            own.append(part.covariances)
    joined = np.concatenate(weights)
    return joined, np.concatenate(means), np.concatenate(own) if own else shared / joined.sum()


def _merged(model: Mixture, pair: np.ndarray) -> Mixture:
    """One component with the weight and the moments of two."""
    weights = np.maximum(model.weights[pair], 1e-100)
    shares = weights / weights.sum()
    means, covariances = shares[None] @ model.means[pair], _joint_covariances(model, pair[:1], pair[1:], shares[1:])
    return Mixture(model.covariance_type, weights.sum(keepdims=True), means, model.form.pool(covariances, np.ones(1)))


def _joint_covariances(model: Mixture, i: np.ndarray, j: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Of components i and j together, of which j makes up `share`. They are expanded."""
    form, expanded = FORMS[model.covariance_type], model.expanded
    part, between = form.per_component(share), form.outer(model.means[j] - model.means[i])
    return (1 - part) * expanded[i] + part * expanded[j] + part * (1 - part) * between


def _moved_labels(model: Mixture, move: Move, starter: Starter) -> np.ndarray:
    """A move that was priced in a stand-in form, carried out on the rows instead."""
    labels = Evaluator(model, starter.single).scores(starter.sample.rows).labels
    for merge, split in zip(move.merges, move.splits, strict=True):
        labels[labels == merge.j] = merge.i
        second = split.members.indices[split.shares[1] > split.shares[0]]
        labels[second[labels[second] == split.k]] = merge.j
    return labels


def _every_sure_swap(merges: Sequence[Merge], splits: Sequence[Split]) -> Move:
    """Pair the best splits with the cheapest merges, while each pair gains and no component is used twice."""
    move, used = Move((), ()), set[int]()
    for split in splits:
        for merge in merges:
            if merge.loss >= split.gain or split.k in used:
                break
            if len(involved := {merge.i, merge.j, split.k} - used) == 3:
                move = Move((*move.merges, merge), (*move.splits, split))
                used |= involved
    return move


def _members(model: Mixture, starter: Starter) -> list[Members]:
    evaluator, rows, found = Evaluator(model, starter.single), starter.sample.rows, []
    step = max(2**18 // model.n_components, 256)
    for start in range(0, len(rows), step):
        shares = evaluator.scores(rows[start : start + step], with_probabilities=True).probabilities
        indices, components = np.divmod(np.flatnonzero(shares > _LEAST_SHARE), model.n_components)
        found.append((components, start + indices, shares[indices, components]))
    components, indices, shares = map(np.concatenate, zip(*found, strict=True))
    ends = np.bincount(components, minlength=model.n_components).cumsum()
    return [Members(indices[own], shares[own]) for own in np.split(components.argsort(kind="stable"), ends[:-1])]


def _merges(model: Mixture, members: list[Members], starter: Starter) -> list[Merge]:
    """Price merging each component with its nearest neighbours, into one with the same moments."""
    row_weights, weights = starter.sample.weights, np.maximum(model.weights, 1e-100)
    factor, centred = typical_factor(model), model.means - starter.columns.centres
    whitened = centred @ factor if model.form.correlated else centred * factor
    i, j = neighbours(whitened, _NEIGHBOURS).T
    share, volumes = weights[j] / (weights[i] + weights[j]), np.log(model.widths).sum(1)
    if model.form.layout == "tied":  # which a merge changes by a matrix of rank one
        merged = volumes[i] + np.log1p(share * (1 - share) * ((whitened[i] - whitened[j]) ** 2).sum(1)) / 2
    else:
        merged = _log_volumes(model, model.form.pool(_joint_covariances(model, i, j, share), share))
    widening = weights[i] * (merged - volumes[i]) + weights[j] * (merged - volumes[j])
    coding = (weights[i] + weights[j]) * entropy(share)
    overlaps = np.array([_overlap(members[a], members[b], row_weights) for a, b in zip(i, j, strict=True)])
    return list(map(Merge, widening - coding + overlaps / row_weights.sum(), i.tolist(), j.tolist()))


def _log_volumes(model: Mixture, covariances: np.ndarray) -> np.ndarray:
    if model.form.correlated:
        return np.linalg.slogdet(covariances)[1] / 2
    return np.log(model.form.expand(covariances, len(covariances), model.n_features)).sum(1) / 2


def _overlap(one: Members, other: Members, row_weights: np.ndarray) -> float:
    """The entropy of the choice between two components, summed over the rows that they share."""
    both, ours, theirs = np.intersect1d(one.indices, other.indices, assume_unique=True, return_indices=True)
    total = one.shares[ours] + other.shares[theirs]
    return float(row_weights[both] @ (total * entropy(one.shares[ours] / total)))

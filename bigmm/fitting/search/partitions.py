"""Ways to cut weighted, centred points into k groups by Euclidean distance. Each returns every point's label."""

import math
from typing import TYPE_CHECKING

import numpy as np

from bigmm.engine.samples import Sample
from bigmm.model.gaps import filled

if TYPE_CHECKING:
    from bigmm.kernels.nearest import Clusters, Points

_LLOYD_STEPS = 20
_MOST_SWAP_ROUNDS = 20
_PIECE_VALUES = 2**16  # laid out at once, so that they stay in cache
_PARTNERS = 4  # that each cluster may be merged with
_SWAP_WORK = 4e9  # rounds x points x columns x centres: about a second


def kmeans_plus_plus(points: Sample, k: int, rng: np.random.Generator) -> np.ndarray:
    return nearest(points.rows, _greedy_centres(points, k, rng))


def kmeans(points: Sample, k: int, rng: np.random.Generator, n_swap_rounds: int = 0) -> np.ndarray:
    few = points.at_most(max(8192, 200 * min(k, 100), 40 * k), int(rng.integers(2**32)))
    laid_out = _laid_out(few.rows, few.weights)
    best, n_failures = _lloyd(laid_out, _greedy_centres(few, k, rng)), 0
    for _ in range(min(n_swap_rounds, int(_SWAP_WORK / (few.rows.size * k)))):
        if (centres := _swapped(best, n_failures, rng)) is None:
            break
        trial = _lloyd(laid_out, centres)
        if trial.second.sum() < 0.999 * best.second.sum():
            best, n_failures = trial, 0
        elif (n_failures := n_failures + 1) > k // 32:
            break
    return nearest(points.rows, best.centres)


def kmeans_with_swaps(points: Sample, k: int, rng: np.random.Generator) -> np.ndarray:
    """k-means, and then, while it helps, centres moved from where they are crowded to where they are stretched."""
    return kmeans(points, k, rng, _MOST_SWAP_ROUNDS if k > 4 else 0)


def random_centres(points: Sample, k: int, rng: np.random.Generator) -> np.ndarray:
    chosen = rng.choice(len(points), k, replace=False, p=points.weights / points.weights.sum())
    return nearest(points.rows, filled(points.rows[chosen], 0))


def random_labels(points: Sample, k: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(len(points)) % k


def hierarchical(points: Sample, k: int, rng: np.random.Generator) -> np.ndarray:
    """Ward's agglomeration of some hundreds of small k-means clusters, which keeps it linear in the points."""
    _, labels = np.unique(kmeans(points, min(len(points), max(4 * k, 256)), rng), return_inverse=True)
    sizes = np.bincount(labels, points.weights)
    centres = (
        np.stack([np.bincount(labels, points.weights * column) for column in filled(points.rows, 0).T], 1)
        / sizes[:, None]
    )
    groups = np.arange(len(sizes))

    def costs_from(i: int) -> np.ndarray:
        costs = ((centres - centres[i]) ** 2).sum(1) * sizes * sizes[i] / (sizes + sizes[i])
        return np.where((groups == np.arange(len(groups))) & (groups != i), costs, np.inf)

    costs = np.stack([costs_from(i) for i in range(len(groups))])
    for _ in range(len(sizes) - k):
        i, j = np.unravel_index(costs.argmin(), costs.shape)
        centres[i] = np.average(centres[[i, j]], axis=0, weights=sizes[[i, j]])
        sizes[i] += sizes[j]
        groups[groups == j] = i
        costs[i] = costs[:, i] = costs_from(int(i))
        costs[j] = costs[:, j] = np.inf
    return np.unique(groups, return_inverse=True)[1][labels]


def nearest(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    step = max(_PIECE_VALUES // rows.shape[1], 64)
    return np.concatenate([_laid_out(rows[at : at + step]).labels(centres) for at in range(0, len(rows), step)])


def _laid_out(rows: np.ndarray, weights: np.ndarray | float = 1.0) -> "Points":
    from bigmm.kernels.nearest import Points  # Numba is slow to import

    return Points.of(rows, weights)


def _lloyd(points: "Points", centres: np.ndarray) -> "Clusters":
    cost = np.inf
    for _ in range(_LLOYD_STEPS):
        clusters = points.clusters(centres)
        centres = centres + clusters.first / np.maximum(clusters.counts, 1e-300)[:, None]
        cost, earlier = clusters.second.sum(), cost
        if cost >= 0.997 * earlier:
            break
    return clusters


def _swapped(clusters: "Clusters", n_skipped: int, rng: np.random.Generator) -> np.ndarray | None:
    """Merge the cheapest pairs by Ward's measure, to split the clusters with the most spread along one axis.

    None if every merge costs far more than any cluster's whole spread.
    """
    centres, sizes = clusters.centres.copy(), np.maximum(clusters.counts, 1e-100)
    pairs = neighbours(centres, _PARTNERS)
    costs = ((centres[pairs[:, 0]] - centres[pairs[:, 1]]) ** 2).sum(1) / (1 / sizes[pairs]).sum(1)
    if costs.min() > 2 * clusters.second.sum(1).max():
        return None
    gains, is_free = clusters.second.max(1) * 2 / np.pi, np.ones(len(sizes), bool)  # gains of halving a Gaussian
    for n_swaps, k in enumerate(np.argsort(-gains)[n_skipped:]):
        if not is_free[k]:
            continue
        is_free[k] = False
        costs[~is_free[pairs].all(1)] = np.inf
        cost, pair = costs.min(), pairs[costs.argmin()]
        if cost == np.inf or (n_swaps and 1.5 * cost > gains[k]):
            break
        is_free[pair] = False
        offset = np.sqrt(clusters.second[k] / sizes[k]) * rng.choice([-0.5, 0.5], centres.shape[1])
        merged = sizes[pair] @ centres[pair] / sizes[pair].sum()
        centres[[*pair, k]] = merged, centres[k] + offset, centres[k] - offset
    return centres


def neighbours(centres: np.ndarray, count: int) -> np.ndarray:
    """(pairs, 2): each centre with each of the `count` nearest to it. A pair comes once, with its lower index first."""
    k, norms, found = len(centres), (centres**2).sum(1), []
    for own in np.array_split(np.arange(k), k * k // 2**20 + 1):
        distances = norms - 2 * centres[own] @ centres.T
        distances[np.arange(len(own)), own] = np.inf
        for _ in range(min(count, k - 1)):
            other = distances.argmin(1)
            distances[np.arange(len(own)), other] = np.inf
            found.append(np.minimum(own, other) * k + np.maximum(own, other))
    return np.column_stack(np.divmod(np.unique(np.concatenate(found)), k))


def _greedy_centres(sample: Sample, k: int, rng: np.random.Generator) -> np.ndarray:
    """k-means++, where each centre is the best of several drawn in proportion to squared distance."""
    sample = sample.at_most(max(4096, 20 * k), int(rng.integers(2**32)))
    points, n_drawn = _laid_out(filled(sample.rows, 0), sample.weights), 2 + int(2 * math.log(k))
    distances, chosen = np.full(len(points.weights), np.inf), list[int]()
    for _ in range(k):
        odds = (points.weights * distances if chosen else points.weights).cumsum()
        drawn = np.minimum(np.searchsorted(odds, rng.random(n_drawn if chosen else 1) * odds[-1]), len(sample) - 1)
        chosen.append(drawn[points.best_addition(points.rows[drawn], distances)])
    return points.rows[chosen]

"""The search's moves for a Bayesian fit, which may change the number of components in use.

Left to itself, variational Bayes empties a surplus component ever more slowly as the rows grow in number.
"""

import math
from dataclasses import replace

import numpy as np

from bigmm.fitting.search import moves
from bigmm.fitting.search.moves import Merge, Move
from bigmm.fitting.search.starts import Starter
from bigmm.model.mixture import Mixture

_MERGE_SLACK = 0.05  # what a merge's price may overstate its loss by, for each row of the pair


def proposals(model: Mixture, starter: Starter, rng: np.random.Generator, n_failures: int) -> list[Mixture]:
    """Plain models with fewer components than the Bayesian one uses, and one with more or as many."""
    live = _only(model, np.flatnonzero(model.in_use))
    k, n_rows = live.n_components, len(starter.sample)
    merges, splits = moves.priced(live, starter, rng, vary=n_failures % 2 == 1)
    price = live.n_parameters / k * math.log(n_rows) / (2 * n_rows)
    cheap = _disjoint([m for m in merges if m.loss < price + _MERGE_SLACK * live.weights[[m.i, m.j]].sum()])
    few = merges[n_failures:][:1] if n_failures or len(cheap) < 3 else cheap[: len(cheap) // 2]
    chosen = [Move(tuple(group), ()) for group in (cheap * (len(cheap) > 1 and not n_failures), few) if group]
    if k < model.n_components and splits:
        worthy = {split.k: split for split in reversed(splits) if split.gain > price}
        best = sorted(worthy.values(), key=lambda split: -split.gain)[: model.n_components - k]
        chosen.append(Move((), tuple(splits[n_failures // 2 :][:1] if n_failures or not best else best)))
    elif k > 2:
        chosen += moves.ranked(merges, splits, 1 + n_failures)[-1:]
    found = [moves.moved(live, move, starter) for move in chosen]
    if k > max(n_failures, 1):
        found.append(_only(live, np.delete(np.arange(k), np.argsort(live.weights)[n_failures])))
    return found or [live]


def _disjoint(merges: list[Merge]) -> list[Merge]:
    chosen, used = [], set[int]()
    for merge in merges:
        if not {merge.i, merge.j} & used:
            chosen.append(merge)
            used |= {merge.i, merge.j}
    return chosen


def _only(model: Mixture, components: np.ndarray) -> Mixture:
    kept = model.reordered(components)
    return replace(kept, weights=kept.weights / kept.weights.sum())

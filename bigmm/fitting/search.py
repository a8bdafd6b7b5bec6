"""The search for the best optimum on a sample: several starts, then rounds of moves from the best so far."""

from dataclasses import replace

import numpy as np

from bigmm.engine.passes import Size
from bigmm.fitting import moves, repairs
from bigmm.fitting.climbing import Climb
from bigmm.fitting.problem import Problem
from bigmm.fitting.state import Candidate, Search
from bigmm.model.mixture import Mixture

# Effort is counted in multiply-adds, not seconds, so that one seed gives one answer.
_STEP_OVERHEAD = 1e7
_ALWAYS_SPENT, _SPENT_PER_PASS = 1.2e9, 2  # before a fruitless search ends
_MOST_SPENT, _MOST_PER_PASS = 5e11, 5  # before even a fruitful one does
_MOST_FAILURES = 6
_MOVES_A_ROUND = 2
MOST_CLIMBS = 4


def first_climbs(problem: Problem, size: Size, restart: int) -> tuple[Climb, ...]:
    starter, k = problem.starter(size, problem.search_level(size)), size.n_components
    rng, distinct = problem.rng(size, restart), {}
    n_starts = 1 if k == 1 else len(starter.metrics) if len(starter.metrics) > 2 else MOST_CLIMBS
    for metric in (starter.metrics * n_starts)[:n_starts]:
        labels = starter.labels(problem.settings.init, k, metric, rng) if k > 1 else np.zeros(len(starter.sample), int)
        _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
        distinct[firsts[inverse].tobytes()] = labels
    return tuple(Climb(starter.model(labels, k)) for labels in distinct.values())


def is_hopeless(climb: Climb, best: Climb | None) -> bool:
    """At its present pace, the climb would need hundreds of steps to catch up."""
    if best is None or climb.to_come is None:
        return False
    return 30 * max(climb.gained(3), climb.to_come) < best.values[-1] - climb.values[-1]


def next_round(problem: Problem, candidate: Candidate, search: Search, margin: float) -> Candidate:
    """Take the best of the settled climbs. Return the candidate with new ones, or with no search and the winner."""
    size, level = Size.of(candidate.leader.model), candidate.level
    step_work = problem.ladder.rows(level) * size.work + _STEP_OVERHEAD
    work = search.work + step_work * sum(climb.n_steps + 1 for climb in candidate.climbs)
    best = max(candidate.climbs, key=lambda climb: _merit(problem, climb))
    improved = search.best is None or _merit(problem, best) > _merit(problem, search.best) + margin
    if search.best and _merit(problem, search.best) >= _merit(problem, best):
        best = search.best
    search = Search(best, search.n_rounds + 1, 0 if improved else search.n_failures + 1, work)
    if size.n_components == 1 or _is_over(search, problem.ladder.n_rows * size.work):
        return replace(candidate, climbs=(best,), search=None)
    proposals = _proposals(problem, candidate, search, best.model)
    pricing = 4 * step_work + 6 * size.n_components * _STEP_OVERHEAD
    return replace(candidate, climbs=tuple(map(Climb, proposals)), search=replace(search, work=work + pricing))


def _is_over(search: Search, pass_work: float) -> bool:
    if search.n_failures:
        return search.n_failures >= _MOST_FAILURES or search.work > _ALWAYS_SPENT + _SPENT_PER_PASS * pass_work
    return search.n_rounds > 1 and search.work > _MOST_SPENT + _MOST_PER_PASS * pass_work


def _merit(problem: Problem, climb: Climb) -> float:
    collapsed = problem.columns.collapsed(climb.model, problem.settings.reg_covar)
    return climb.values[-1] - repairs.unearned(climb.model, collapsed)


def _proposals(problem: Problem, candidate: Candidate, search: Search, model: Mixture) -> list[Mixture]:
    size = Size.of(model)
    starter, k = problem.starter(size, candidate.level), size.n_components
    rng = problem.rng(size, candidate.restart, candidate.level, search.n_rounds)
    skipped = search.n_failures // 2 * _MOVES_A_ROUND
    ranked = (
        moves.ranked_moves(model, starter, rng, search.n_failures % 2 == 1, skipped + _MOVES_A_ROUND) if k > 2 else []
    )
    proposals = [moves.moved(model, move, starter) for move in ranked[-_MOVES_A_ROUND:]]
    while len(proposals) < _MOVES_A_ROUND + (k <= 4):  # with few components, few moves exist and starts are cheap
        metric = starter.metrics[rng.integers(len(starter.metrics))]
        proposals.append(starter.model(starter.labels("k-means++", k, metric, rng), k))
    return proposals

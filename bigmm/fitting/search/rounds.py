"""The search for the best optimum on a sample: several starts, then rounds of moves from the best so far."""

from dataclasses import replace

import numpy as np

from bigmm.engine.passes import Size
from bigmm.fitting.climbing import Climb
from bigmm.fitting.problem import Problem
from bigmm.fitting.search import moves, pruning
from bigmm.fitting.search.starts import Starter
from bigmm.fitting.state import Candidate, Search
from bigmm.model.evaluation import Evaluator
from bigmm.model.mixture import Mixture

# Effort is counted in multiply-adds, not seconds, so that one seed gives one answer.
_STEP_OVERHEAD = 2e7
_FACTOR_UPDATE = 2000  # for each parameter; on few, wide rows it outweighs the pass
_ALWAYS_SPENT, _SPENT_PER_ROW, _MOST_FOR_ROWS = 1.5e9, 2e4, 3e10  # before a fruitless search ends
_MOST_SPENT, _MOST_PASSES = 5e11, 5  # before even a fruitful one does
_CHEAP_STEP, _COSTLY_STEP = 1e8, 2e9
_MOST_FAILURES = 6
_MOVES_A_ROUND = 2
_IDLE_SHARE = 0.1  # of an even share of the rows
MOST_CLIMBS = 4


def first_climbs(problem: Problem, size: Size, restart: int) -> tuple[Climb, ...]:
    starter, k = problem.starter(size), size.n_components
    if k == 1:
        return _climbs_from(problem, [starter.model(np.zeros(len(starter.sample), int), k)])
    rng, distinct, metrics = problem.rng(size, restart), dict[bytes, np.ndarray](), starter.metrics
    is_costly = len(starter.sample) * size.work > _COSTLY_STEP
    for n_tried in range(2 if is_costly else 3 if size.form.correlated else MOST_CLIMBS):
        if n_tried >= len(metrics) and len(distinct) < n_tried:  # two agree, so the clusters are plain to see
            break
        labels = starter.labels(problem.settings.init, k, metrics[n_tried % len(metrics)], rng)
        _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
        distinct[firsts[inverse].tobytes()] = labels
    return _climbs_from(problem, [starter.model(labels, k) for labels in distinct.values()])


def reopened(problem: Problem, candidate: Candidate) -> Candidate | None:
    """Search again on a larger sample if a component has all but died: more rows may show where it is needed."""
    climb, level, size = candidate.leader, candidate.level, Size.of(candidate.leader.model)
    has_idle = climb.model.weights.min() * climb.model.n_components < _IDLE_SHARE or bool(climb.model.posterior)
    is_cheap = problem.ladder.strides[level] > 4 or problem.ladder.rows(level) * size.work < _CHEAP_STEP
    if not (has_idle and is_cheap and level < candidate.searched_level):
        return None
    spent = _allowance(problem.ladder.n_rows, size)  # so that one fruitless round ends it
    search = Search(climb, _merit(problem, climb, level), n_rounds=1, work=spent)
    return _with_proposals(problem, replace(candidate, searched_level=level), search)


def is_hopeless(problem: Problem, climb: Climb, candidate: Candidate) -> bool:
    """At its present pace, the climb would need about a hundred steps to catch up with the best so far.

    Where steps are dear, the first starts are also judged so, by the highest among them.
    """
    if candidate.search is None or climb.to_come is None:
        return False
    best, level = candidate.search.best, candidate.level
    if best is None and problem.ladder.rows(level) * Size.of(climb.model).work > _CHEAP_STEP:
        best = max(
            candidate.climbs, key=lambda rival: _height(problem, rival, level) - problem.unearned(rival.model, level)
        )
    pace = max(climb.gained(3), climb.to_come)
    return best is not None and 30 * pace < _height(problem, best, level) - _height(problem, climb, level)


def _height(problem: Problem, climb: Climb, level: int) -> float:
    return climb.objective - _upkeep(problem, climb.model, level)


def next_round(problem: Problem, candidate: Candidate, search: Search, tolerance: float) -> Candidate:
    """Judge the settled climbs. Return the candidate with new ones, or with the winner and no search."""
    size = Size.of(candidate.leader.model)
    step_work = problem.ladder.rows(candidate.level) * size.work + _STEP_OVERHEAD
    step_work += _FACTOR_UPDATE * candidate.leader.model.n_parameters * bool(size.form.rank)
    work = search.work + step_work * sum(climb.n_steps + 1 for climb in candidate.climbs)
    contenders = [climb for climb in candidate.climbs if not is_hopeless(problem, climb, candidate)]
    search = replace(search, n_rounds=search.n_rounds + 1, n_failures=search.n_failures + 1, work=work)
    merits = {climb: _merit(problem, climb, candidate.level) for climb in contenders}
    if best := max(merits, key=merits.__getitem__, default=None):
        margin = max(tolerance, _luck(problem, best.model, candidate.level))
        if search.merit is None or merits[best] > search.merit + margin:
            search = replace(search, best=best, merit=merits[best], n_failures=0)
    return _continued(problem, candidate, search)


def _continued(problem: Problem, candidate: Candidate, search: Search) -> Candidate:
    assert search.best
    size = Size.of(search.best.model)
    if size.n_components == 1 or _is_over(search, problem.ladder.n_rows, size):
        return replace(candidate, climbs=(search.best,), search=None)
    return _with_proposals(problem, candidate, search)


def _is_over(search: Search, n_rows: int, size: Size) -> bool:
    if not search.n_failures:
        return search.n_rounds > 1 and search.work > _MOST_SPENT + _MOST_PASSES * n_rows * size.work
    return search.n_failures >= _MOST_FAILURES or search.work > _allowance(n_rows, size)


def _allowance(n_rows: int, size: Size) -> float:
    """More data earns a longer search, since the passes to come will take longer anyway."""
    return _ALWAYS_SPENT + min(_SPENT_PER_ROW * n_rows, _MOST_FOR_ROWS) + n_rows * size.work


def _merit(problem: Problem, climb: Climb, level: int) -> float:
    """The likelihood on the next larger sample, where there is one: there, fitting noise earns nothing."""
    model, value = climb.model, climb.value
    if level > 1:
        larger = problem.samples[level - 1]
        value = Evaluator(model, problem.single).statistics(larger.rows, larger.weights).mean_log_likelihood
    penalty = climb.value - climb.objective
    return value - penalty - _upkeep(problem, model, level) - problem.unearned(model, level)


def _upkeep(problem: Problem, model: Mixture, level: int) -> float:
    """A prior is weighed against all rows, so on a sample each component must also earn more than luck would."""
    return 3 * _luck(problem, model, level) * int(model.in_use.sum()) if model.posterior else 0.0


def _luck(problem: Problem, model: Mixture, level: int) -> float:
    """What moving one component can gain, or save, just by how it fits a sample's noise."""
    if problem.ladder.strides[level] == 1:
        return 0.0
    return model.n_parameters / model.n_components / problem.ladder.rows(level) * (2 if level == 1 else 0.5)


def _with_proposals(problem: Problem, candidate: Candidate, search: Search) -> Candidate:
    assert search.best
    model, size = search.best.model, Size.of(search.best.model)
    starter, rng = problem.starter(size), problem.rng(size, candidate.restart, candidate.level, search.n_rounds)
    proposals = (pruning.proposals if model.posterior else _proposals)(model, starter, rng, search.n_failures)
    pricing = 20 * len(starter.sample) * size.work + 5 * size.n_components * _STEP_OVERHEAD
    search = replace(search, work=search.work + pricing)
    if proposals:
        return replace(candidate, climbs=_climbs_from(problem, proposals), search=search)
    return _continued(
        problem, candidate, replace(search, n_rounds=search.n_rounds + 1, n_failures=search.n_failures + 1)
    )


def _proposals(model: Mixture, starter: Starter, rng: np.random.Generator, n_failures: int) -> list[Mixture]:
    """After a fruitless round, splits take random axes; after two, lower-ranked moves get their turn."""
    k, depth = model.n_components, (n_failures // 2 + 1) * _MOVES_A_ROUND
    ranked = moves.ranked(*moves.priced(model, starter, rng, vary=n_failures % 2 == 1), depth) if k > 2 else []
    chosen, is_dear = ranked[-_MOVES_A_ROUND:], len(starter.sample) * Size.of(model).work > _CHEAP_STEP
    proposals = [moves.moved(model, move, starter) for move in chosen if not (is_dear and move.is_long_shot)]
    for _ in range(_MOVES_A_ROUND + (k <= 4) - len(chosen)):  # with few components, few moves exist
        metric = starter.metrics[rng.integers(len(starter.metrics))]
        proposals.append(starter.model(starter.labels("k-means++", k, metric, rng), k))
    return proposals


def _climbs_from(problem: Problem, models: list[Mixture]) -> tuple[Climb, ...]:
    if problem.settings.prior:  # sticks are best broken longest first
        models = [model.reordered(model.fixed_order()) for model in models]
    return tuple(Climb(problem.rule(model.form).entering(model)) for model in models)

"""From the state of a fit to its result: the best restarts, the chosen model, and what to warn of."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from bigmm.engine.passes import Size
from bigmm.fitting.algorithms import Algorithm
from bigmm.fitting.problem import Problem
from bigmm.fitting.results import Fitted, Result
from bigmm.fitting.state import Candidate, FitState
from bigmm.model.criteria import mean_entropy
from bigmm.model.mixture import Mixture


def result_of(state: FitState, algorithm: Algorithm, blank: Result) -> Result:
    problem = algorithm.problem
    restarts = groupby(state.candidates, key=lambda candidate: Size.of(candidate.leader.model))
    candidates = tuple(_fitted(max(group, key=_standing), algorithm) for _, group in restarts)
    chosen = min(range(len(candidates)), key=lambda i: _demerit(candidates[i], problem), default=0)
    finished = bool(candidates) and not any(map(algorithm.waiting, state.candidates))
    warnings = [*_column_warnings(problem, blank.columns), *(_edge_warning(candidates, chosen) if finished else ())]
    return replace(
        blank,
        finished=finished,
        total_weight=state.total_weight,
        gaps=state.gaps,
        candidates=candidates,
        chosen=chosen,
        n_passes=state.n_passes,
        sample_work=state.sample_work,
        data_warnings=tuple(warnings),
    )


def _standing(candidate: Candidate) -> tuple[bool, float]:
    point = candidate.leader.point
    return bool(point) and candidate.level == 0, point.value if point else -np.inf


def _demerit(fitted: Fitted, problem: Problem) -> tuple[bool, float]:
    """The criterion, without what spurious components gain by being thin."""
    value = fitted.criterion(problem.settings.criterion, problem.total_weight)
    if value is None:
        return True, -fitted.history[-1][1] if fitted.history else np.inf
    return False, value + 2 * problem.total_weight * problem.unearned(fitted.mixture, level=0)


def _fitted(candidate: Candidate, algorithm: Algorithm) -> Fitted:
    problem, climb = algorithm.problem, candidate.leader
    point = climb.point if candidate.level == 0 else None
    order = np.arange(climb.model.n_components) if problem.settings.start else climb.model.fixed_order()
    mixture, status = climb.model.reordered(order), _status(candidate, algorithm)
    fitted = Fitted(
        mixture,
        status,
        point.value if point else None,
        mean_entropy(point.model, point.statistics) if point else 0.0,
        climb.n_steps if candidate.level == 0 else 0,
        candidate.history,
        _indices(np.isin(order, candidate.reseeded)),
        _indices(problem.columns.collapsed(mixture, problem.settings.reg_covar)),
    )
    return replace(fitted, warnings=tuple(_model_warnings(fitted, problem)))


def _status(candidate: Candidate, algorithm: Algorithm) -> str:
    if candidate.dropped:
        return "dropped"
    if algorithm.waiting(candidate):
        return "running"
    return "converged" if algorithm.has_converged(candidate.leader) else "stopped"


def _model_warnings(fitted: Fitted, problem: Problem) -> Iterator[str]:
    if fitted.status == "stopped" and fitted.n_iter:
        yield (
            f"The fit did not converge in {fitted.n_iter} iterations. Raise --max-iter (max_iter in Python): "
            "a saved run carries on from here."
        )
    if fitted.status == "dropped":
        yield "This candidate was dropped as far behind the best, and was fitted to a sample only."
    if fitted.reseeded:
        yield f"{_components(fitted.reseeded)} lost all rows and had to be re-seeded."
    if fitted.collapsed:
        yield (
            f"{_components(fitted.collapsed)} collapsed onto repeated values or too few rows. "
            "Look for duplicates and outliers, or try fewer components."
        )
    yield from _light_component_warnings(fitted.mixture, max(problem.ladder.n_rows, problem.total_weight))


def _light_component_warnings(mixture: Mixture, n_rows: float) -> Iterator[str]:
    rows, d = mixture.weights * n_rows, mixture.n_features
    if starved := _indices(rows < 0.5):
        yield f"{_components(starved)} starved, with less than one row. Try fewer components, or --min-weight."
    pooled_rows = np.full(len(rows), n_rows - len(rows) + 1) if mixture.covariance_type == "tied" else rows
    if mixture.form.correlated and (thin := _indices((rows >= 0.5) & (pooled_rows < d + 0.5))):
        yield (
            f"{_components(thin)} had too few rows to estimate a covariance over {d} columns. "
            "Try fewer components, or diag covariance."
        )


def _column_warnings(problem: Problem, names: tuple[str, ...] | None) -> Iterator[str]:
    def named(columns: Iterable[int]) -> str:
        listed = _listed([repr(names[j]) if names else str(j) for j in columns], "Column")
        return listed if names else f"{listed} (counting from 0)"

    columns = problem.columns
    if columns.constant:
        yield f"{named(columns.constant)}: constant, so of no use to the fit."
    if columns.dependent:
        yield f"{named(columns.dependent)}: a duplicate or a linear combination of earlier columns."


def _edge_warning(candidates: tuple[Fitted, ...], chosen: int) -> Iterator[str]:
    winner, tried = candidates[chosen].mixture.n_components, {c.mixture.n_components for c in candidates}
    if len(tried) > 1 and winner == max(tried):
        yield (
            f"The chosen K={winner} is at the upper edge of the range, so a larger K may score better. On large data "
            "it often does: judge by the gain a row."
        )
    elif len(tried) > 1 and 1 < winner == min(tried):
        yield f"The chosen K={winner} is at the lower edge of the range, so a smaller K may score better."


def _components(indices: tuple[int, ...]) -> str:
    return _listed([str(k) for k in indices], "Component")


def _listed(names: list[str], noun: str) -> str:
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return f"{noun}{'s' * (len(names) > 1)} {', '.join(names[:12])}{more}"


def _indices(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(np.flatnonzero(mask).tolist())

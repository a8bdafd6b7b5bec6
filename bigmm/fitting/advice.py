"""The sentences with which a fit warns about its data, its model and its choice."""

from collections.abc import Iterable, Iterator

import numpy as np

from bigmm.fitting.columns import indices_where
from bigmm.fitting.problem import Problem
from bigmm.fitting.results import Fitted
from bigmm.fitting.settings import Settings
from bigmm.model.mixture import Mixture
from bigmm.wording import counted, listed

NOT_CONVERGED = "The fit did not converge"


def model_warnings(fitted: Fitted, problem: Problem) -> Iterator[str]:
    is_classic_adaptation = problem.settings.adapt and fitted.n_iter == 1
    if fitted.status == "stopped" and fitted.n_iter and not is_classic_adaptation:
        yield (
            f"{NOT_CONVERGED} in {counted(fitted.n_iter, 'iteration')}. Raise --max-iter (max_iter in Python): "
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
    if problem.settings.allows_repairs:
        yield from _light_component_warnings(fitted.mixture, max(problem.ladder.n_rows, problem.total_weight))


def _light_component_warnings(mixture: Mixture, n_rows: float) -> Iterator[str]:
    rows, d = mixture.weights * n_rows, mixture.n_features
    if starved := indices_where(rows < 0.5):
        yield f"{_components(starved)} starved, with less than one row. Try fewer components, or --min-weight."
    pooled_rows = np.full(len(rows), n_rows - len(rows) + 1) if mixture.covariance_type == "tied" else rows
    if mixture.form.correlated and (thin := indices_where((rows >= 0.5) & (pooled_rows < d + 0.5))):
        yield (
            f"{_components(thin)} had too few rows to estimate a covariance over {counted(d, 'column')}. "
            "Try fewer components, or diag covariance."
        )


def column_warnings(problem: Problem, names: tuple[str, ...] | None) -> Iterator[str]:
    def named(columns: Iterable[int]) -> str:
        text = _listed([repr(names[j]) if names else str(j) for j in columns], "Column")
        return text if names else f"{text} (counting from 0)"

    columns = problem.columns
    if problem.settings.adapt:
        return
    if columns.constant:
        yield f"{named(columns.constant)}: constant, so of no use to the fit."
    if columns.dependent:
        yield f"{named(columns.dependent)}: a duplicate or a linear combination of earlier columns."
    if columns.coarse and problem.settings.reg_covar is None:
        yield (
            f"{named(columns.coarse)}: nearly always one value. Every component is given a deviation of half a step "
            "there, more than the data's own, so that none can win by sitting on it; --reg-covar overrides that."
        )


def sweep_warnings(candidates: tuple[Fitted, ...], lowest: int, chosen: int, settings: Settings) -> Iterator[str]:
    winner, tried = candidates[chosen].mixture.n_components, {c.mixture.n_components for c in candidates}
    if lowest != chosen:
        yield (
            f"{candidates[lowest].name} has a lower {settings.criterion.upper()}, but owes it to components on "
            "repeated values or too few rows, so it was passed over."
        )
    if max(tried) < max(settings.components):
        yield f"The data has too few distinct points for K over {max(tried)}, so those were not tried."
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
    return f"{noun}{'s' * (len(names) > 1)} {listed(names)}"

"""The two algorithms: what each starts from, what it evaluates next, and when it is done."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bigmm.engine.passes import Size
from bigmm.fitting import repairs, trail
from bigmm.fitting.climbing import Climb, accelerated_step, plain_step
from bigmm.fitting.problem import Problem, model_sizes
from bigmm.fitting.search import rounds
from bigmm.fitting.settings import Start
from bigmm.fitting.state import Candidate, Search
from bigmm.model.criteria import criterion, mean_entropy
from bigmm.model.mixture import Mixture
from bigmm.model.statistics import Statistics


class Algorithm(ABC):
    def __init__(self, problem: Problem) -> None:
        self.problem, self.settings = problem, problem.settings

    def candidates(self) -> tuple[Candidate, ...]:
        sizes, start = model_sizes(self.settings, len(self.problem.columns.scales)), self.settings.start
        fixed_by_user = start is not None and start.means is not None
        return tuple(
            self.begin(size, restart)
            for size in (sizes if fixed_by_user else self.problem.feasible(sizes))
            for restart in range(1 if fixed_by_user or size.n_components == 1 else self.settings.restarts)
        )

    def waiting(self, candidate: Candidate) -> list[Climb]:
        """The climbs whose trials the candidate wants evaluated on its level; none once it is done."""
        climb = candidate.leader
        at_limit = candidate.dropped or climb.n_steps >= self.settings.iteration_limit
        return [] if climb.point and (at_limit or self.has_converged(candidate)) else [climb]

    @abstractmethod
    def begin(self, size: Size, restart: int) -> Candidate: ...

    @abstractmethod
    def advance(self, candidate: Candidate, statistics: Iterator[Statistics]) -> Candidate:
        """Take from `statistics` one for each waiting climb."""

    @abstractmethod
    def has_converged(self, candidate: Candidate) -> bool:
        """For a candidate on all rows."""

    def _first_model(self, size: Size, restart: int) -> Mixture:
        start, rng = self.settings.start or Start(), self.problem.rng(size, restart)
        if start.is_whole:
            model = start.as_mixture(size.form.name)
        else:
            model = self.problem.starter(size).complete(start, size.n_components, self.settings.init, rng)
        return self.problem.rule(size.form).entering(model)

    def _logged(self, candidate: Candidate) -> Candidate:
        point = candidate.leader.point
        assert point
        entry, bounds = (self.problem.ladder.rows(candidate.level), point.value), candidate.bounds
        if candidate.level == 0:
            bounds += (self.problem.rule(point.model.form).bound(point.model, point.statistics, point.update),)
        stops = trail.extended(candidate.trail, trail.Stop(len(candidate.history), point.model))
        return replace(candidate, history=(*candidate.history, entry), bounds=bounds, trail=stops)


class PlainEM(Algorithm):
    """One start, and every iteration on all rows."""

    def begin(self, size: Size, restart: int) -> Candidate:
        return Candidate(restart, 0, (Climb(self._first_model(size, restart)),))

    def advance(self, candidate: Candidate, statistics: Iterator[Statistics]) -> Candidate:
        climb = plain_step(candidate.leader, next(statistics), self.problem.rule(candidate.leader.trial.form))
        return self._logged(replace(candidate, climbs=(climb,)))

    def has_converged(self, candidate: Candidate) -> bool:
        climb, bounds = candidate.leader, candidate.bounds
        if self.settings.tol is not None:  # scikit-learn's rule, which sees each bound one M-step late
            return len(bounds) > 2 and abs(bounds[-2] - bounds[-3]) < self.settings.tol
        tolerance = max(self.problem.tolerance(Size.of(climb.trial)), 1e-7)
        return climb.to_come is not None and max(climb.to_come, abs(climb.gained(1))) < tolerance


class Auto(Algorithm):
    """A search on the smallest sample, accelerated steps on growing ones, and the last few on all rows."""

    def begin(self, size: Size, restart: int) -> Candidate:
        level = self.problem.search_level(size)
        if not self.settings.start:
            return Candidate(restart, level, rounds.first_climbs(self.problem, size, restart), Search(), level)
        model, ladder = self._first_model(size, restart), self.problem.ladder
        # A sample in which a light component has too few rows would wreck it.
        level = min(level, ladder.highest_with(20 * (size.n_features + 1) / max(model.weights.min(), 1e-100), least=0))
        is_sample = ladder.strides[level] > 1 and self.settings.iteration_limit > 0 and not self.settings.adapt
        return Candidate(restart, level if is_sample else 0, (Climb(model),))

    def waiting(self, candidate: Candidate) -> list[Climb]:
        if candidate.level == 0:
            return super().waiting(candidate)
        return [climb for climb in candidate.climbs if not self._has_settled(climb, candidate)]

    def advance(self, candidate: Candidate, statistics: Iterator[Statistics]) -> Candidate:
        rule, waiting = self.problem.rule(candidate.leader.trial.form), self.waiting(candidate)
        step = plain_step if self._needs_no_acceleration(candidate) else accelerated_step
        climbs = (step(c, next(statistics), rule) if c in waiting else c for c in candidate.climbs)
        candidate = replace(candidate, climbs=tuple(climbs))
        if candidate.search and not self.waiting(candidate):
            candidate = rounds.next_round(self.problem, candidate, candidate.search, self._sample_tolerance(candidate))
        if candidate.search:
            return candidate
        candidate = self._with_starved_reseeded(self._logged(candidate))
        if candidate.level == 0 or self.waiting(candidate):
            return candidate
        return rounds.reopened(self.problem, candidate) or self._descended(candidate)

    def has_converged(self, candidate: Candidate) -> bool:
        return candidate.leader.has_converged(self.problem.tolerance(Size.of(candidate.leader.trial)))

    def _needs_no_acceleration(self, candidate: Candidate) -> bool:
        """For one plain Gaussian EM's step is exact, gaps aside. Adaptation's prior makes it nearly so."""
        model = candidate.leader.trial
        is_one_gaussian = candidate.level == 0 and model.n_components == 1 and not model.form.rank
        return is_one_gaussian or bool(self.settings.adapt)

    def _sample_tolerance(self, candidate: Candidate) -> float:
        """A sample's own optimum is P / 2m from the true one, so there is no point in reaching it exactly."""
        ladder = self.problem.ladder
        crowding = candidate.leader.trial.n_parameters / ladder.rows(candidate.level)
        # With more parameters than the sample has rows, further steps would mostly learn it by heart.
        most = np.inf if crowding > 1 and ladder.strides[candidate.level] > 1 else 3e-4
        return max(min(0.004 * crowding, most), 1e-6, self.problem.slack)

    def _has_settled(self, climb: Climb, candidate: Candidate) -> bool:
        stride = self.problem.ladder.strides[candidate.level]
        if climb.n_steps >= (100 if candidate.search or stride == 1 else min(300, 16 * stride)):
            return True
        if rounds.is_hopeless(self.problem, climb, candidate):
            return True
        tolerance = self._sample_tolerance(candidate)
        is_done = climb.to_come is not None and climb.to_come < tolerance / 1000
        return is_done or (climb.has_converged(tolerance) and climb.gained(3) < 5 * tolerance)

    def _descended(self, candidate: Candidate) -> Candidate:
        """On to the next larger set of rows."""
        climb, ladder = candidate.leader, self.problem.ladder
        if ladder.strides[candidate.level] == 1:
            return replace(candidate, level=0, climbs=(climb.on_other_rows(),))
        collapsed = self.problem.columns.collapsed(climb.model, self.settings.reg_covar) & self.settings.allows_repairs
        # What collapsed on a few rows of a sample may be healthy on more.
        doubtful = collapsed & (climb.model.weights * ladder.rows(candidate.level) < 10 * climb.model.n_features)
        fresh = Climb(repairs.reinflated(climb.model, doubtful)) if doubtful.any() else climb.on_other_rows()
        level = candidate.level - 1 if ladder.strides[candidate.level - 1] > 1 else 0
        return replace(candidate, level=level, climbs=(fresh,), forecast=self._forecast(candidate))

    def _forecast(self, candidate: Candidate) -> float | None:
        point, n_rows = candidate.leader.point, self.problem.ladder.rows(candidate.level)
        assert point
        model = point.model
        optimism = model.n_parameters / (2 * n_rows) + self.problem.unearned(model, candidate.level)
        entropy = mean_entropy(model, point.statistics)
        total = criterion(
            self.settings.criterion, point.value - optimism, model.n_parameters, self.problem.total_weight, entropy
        )
        return total / (2 * self.problem.total_weight)

    def _with_starved_reseeded(self, candidate: Candidate) -> Candidate:
        """Each component gets one second chance; if it starves again, it is reported."""
        climb = candidate.leader
        assert climb.point
        statistics = climb.point.statistics
        rows = statistics.counts / self.problem.total_weight * self.problem.ladder.n_rows
        starved = [k for k in np.flatnonzero(rows < repairs.STARVED_ROWS).tolist() if k not in candidate.reseeded]
        if (
            not starved
            or candidate.dropped
            or not self.settings.allows_repairs
            or (candidate.level == 0 and climb.n_steps >= self.settings.iteration_limit)
        ):
            return candidate
        model = repairs.reseeded(climb.point.update, starved, self.problem.columns)
        model = self.problem.rule(model.form).constrained(model.form, model.weights, model.means, model.covariances)
        fresh = Climb(model, n_steps=climb.n_steps + 1)
        return replace(candidate, climbs=(fresh,), reseeded=(*candidate.reseeded, *starved))


def algorithm_for(problem: Problem) -> Algorithm:
    return (Auto if problem.settings.algorithm == "auto" else PlainEM)(problem)

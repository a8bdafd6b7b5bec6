"""One model's ascent of the likelihood: plain EM steps, or L-BFGS steps preconditioned by EM."""

from dataclasses import dataclass, replace

import numpy as np

from bigmm.fitting import geometry
from bigmm.fitting.rules.updates import Rule
from bigmm.model.mixture import Mixture
from bigmm.model.statistics import Statistics

_RADIUS = 0.5  # the longest accelerated step, by `geometry.length`
_WINDOW = 6  # recent heights that are remembered
_MOST_PAIRS, _LEAST_PAIRS, _PAIRS_BYTES = 30, 4, 2**25


@dataclass(frozen=True, eq=False)
class Slope:
    position: np.ndarray
    gradient: np.ndarray


@dataclass(frozen=True, eq=False)
class Point:
    """A model that has been evaluated."""

    model: Mixture
    statistics: Statistics
    update: Mixture
    slope: Slope | None = None  # only where steps are accelerated
    penalty: float = 0.0  # a row, under a prior

    @classmethod
    def of(cls, model: Mixture, statistics: Statistics, rule: Rule, with_slope: bool = False) -> "Point":
        update = rule(model, statistics)
        slope = Slope(geometry.position(model), geometry.gradient(model, update)) if with_slope else None
        return cls(model, statistics, update, slope, rule.penalty(model, update) / statistics.total_weight)

    @property
    def value(self) -> float:
        return self.statistics.mean_log_likelihood

    @property
    def objective(self) -> float:
        return self.value - self.penalty

    @property
    def noise(self) -> float:
        """A change in the value that rounding could explain."""
        return self.statistics.epsilon * (2 + min(abs(self.value), 1e3) / 10) + 1e-13


@dataclass(frozen=True, eq=False)
class Curvature:
    """Recent steps, oldest first, and the fall in the gradient along each."""

    steps: np.ndarray
    changes: np.ndarray


@dataclass(frozen=True, eq=False)
class Climb:
    trial: Mixture  # what to evaluate next
    point: Point | None = None  # the last model accepted
    trial_is_plain: bool = True
    n_steps: int = 0
    heights: tuple[float, ...] = ()  # what is climbed, at the last few models accepted
    to_come: float | None = None  # the gain in mean log-likelihood that is thought to remain
    curvature: Curvature | None = None

    @property
    def model(self) -> Mixture:
        return self.point.model if self.point else self.trial

    @property
    def value(self) -> float:
        return self.point.value if self.point else -np.inf

    @property
    def objective(self) -> float:
        return self.point.objective if self.point else -np.inf

    def gained(self, n_steps: int) -> float:
        return self.heights[-1] - self.heights[-1 - n_steps] if len(self.heights) > n_steps else np.inf

    def has_converged(self, tolerance: float) -> bool:
        """Little is to come and the last step bears that out, or rounding has stopped all progress."""
        promising = self.to_come is None or self.to_come >= tolerance or self.gained(1) >= 5 * tolerance
        stalled = len(self.heights) == _WINDOW and self.heights[-1] - self.heights[0] < tolerance / 10
        return tolerance > 0 and (stalled or not promising)

    def on_other_rows(self) -> "Climb":
        """Values do not carry over to another sample, but curvature does."""
        return Climb(self.point.update if self.point else self.trial, curvature=self.curvature)


def pair_count(model_bytes: int) -> int:
    return min(max(_PAIRS_BYTES // (2 * model_bytes), _LEAST_PAIRS), _MOST_PAIRS)


def plain_step(climb: Climb, statistics: Statistics, rule: Rule) -> Climb:
    """Accept the trial. Gains shrink about geometrically, which tells how much is to come."""
    point = Point.of(climb.trial, statistics, rule)
    values, to_come = (*climb.heights, point.objective)[-_WINDOW:], None
    if len(values) > 2:
        earlier, last = abs(values[-2] - values[-3]), abs(values[-1] - values[-2])
        to_come = last * last / (earlier - last) if earlier > last else None if last else 0.0
    return Climb(point.update, point, True, climb.n_steps + bool(climb.point), values, to_come)


def accelerated_step(climb: Climb, statistics: Statistics, rule: Rule) -> Climb:
    """Accept the trial, unless it lowered the likelihood; then fall back on the plain update."""
    model, last, curvature = climb.trial, climb.point, climb.curvature
    point, n_steps = Point.of(model, statistics, rule, with_slope=True), climb.n_steps + bool(last)
    update, slope, height = point.update, point.slope, point.objective
    assert slope
    if last and last.slope:
        curvature = _learn(curvature, last.slope, slope)
        gain = point.objective - last.objective - rule.ridge_cost(last.model, model)
        if not (climb.trial_is_plain or gain >= -max(point.noise, last.noise)):
            return replace(climb, trial=last.update, trial_is_plain=True, n_steps=n_steps, curvature=curvature)
        height = climb.heights[-1] + gain
    trial, to_come = _next_trial(model, update, slope, curvature, rule)
    return Climb(trial, point, trial is update, n_steps, (*climb.heights, height)[-_WINDOW:], to_come, curvature)


def _next_trial(
    model: Mixture, update: Mixture, slope: Slope, curvature: Curvature | None, rule: Rule
) -> tuple[Mixture, float]:
    """The model to try, and the gain to come by the quadratic picture of the likelihood."""
    em_step = geometry.position(update) - slope.position
    em_gain = abs(float(slope.gradient @ em_step))
    if curvature is None or geometry.length(model, em_step) > _RADIUS:  # so far from an optimum, EM does well
        return update, em_gain
    direction = _direction(model, slope.gradient, curvature)
    if slope.gradient @ direction < 1.05 * em_gain:  # nothing to add, as with separate clusters, where EM is exact
        return update, em_gain
    step = direction * _RADIUS / max(_RADIUS, geometry.length(model, direction))
    return geometry.model_at(update, slope.position + step, rule), max(em_gain, float(slope.gradient @ direction) / 2)


def _learn(curvature: Curvature | None, before: Slope, after: Slope) -> Curvature | None:
    step, change = after.position - before.position, before.gradient - after.gradient
    if not step @ change > 1e-3 * abs(step @ before.gradient):  # the likelihood is not concave along this step
        return curvature
    if curvature is None:
        return Curvature(step[None], change[None])
    kept = slice(1 - pair_count(step.nbytes), None)
    return Curvature(
        np.concatenate([curvature.steps[kept], step[None]]), np.concatenate([curvature.changes[kept], change[None]])
    )


def _direction(model: Mixture, gradient: np.ndarray, curvature: Curvature) -> np.ndarray:
    """The two loops of L-BFGS, each as one triangular solve."""
    steps, changes = curvature.steps, curvature.changes
    products = np.triu(steps @ changes.T)
    inverse = np.linalg.inv(products)
    alphas = inverse @ (steps @ gradient)
    scale = products[-1, -1] / (changes[-1] @ geometry.precondition(model, changes[-1]))
    vector = min(max(scale, 1.0), 100.0) * geometry.precondition(model, gradient - alphas @ changes)
    return vector + (products.diagonal() * alphas - changes @ vector) @ inverse @ steps

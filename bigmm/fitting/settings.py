"""What to fit. With the data, the settings decide every bit of the result."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from bigmm.errors import SettingsError
from bigmm.model.criteria import CRITERIA
from bigmm.model.forms import form_named
from bigmm.model.mixture import Mixture

ALGORITHMS = ("auto", "em")
INITS = ("auto", "kmeans", "k-means++", "random", "random_from_data", "hierarchical")
DEFAULT_MAX_ITER = 1000
MOST_CANDIDATES = 10_000
MOST_COMPONENTS = 100_000


@dataclass(frozen=True, eq=False)
class Start:
    """The parts of a first model that the user gave. It is never searched or reordered."""

    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None

    @classmethod
    def of(cls, mixture: Mixture) -> "Start":
        return cls(mixture.weights, mixture.means, mixture.covariances)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Start) and all(map(np.array_equal, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class Settings:
    """None means that the value is chosen from the data."""

    components: tuple[int, ...]
    covariance: tuple[str, ...] = ("full",)
    criterion: str = "bic"
    algorithm: str = "auto"
    init: str = "auto"
    start: Start | None = None
    seed: int = 0
    restarts: int = 1
    tol: float | None = None
    max_iter: int | None = None
    reg_covar: float | None = None
    min_weight: float = 0.0

    def __post_init__(self) -> None:
        for k in self.components or (0,):
            _check_number("The number of components", k, Integral, 1)
        for name in self.covariance or ("",):
            form_named(name)
        _check_choice("criterion", self.criterion, CRITERIA)
        _check_choice("algorithm", self.algorithm, ALGORITHMS)
        _check_choice("start method", self.init, INITS)
        _check_number("The seed", self.seed, Integral, 0)
        _check_number("The number of restarts", self.restarts, Integral, 1)
        _check_number("min_weight", self.min_weight, Real, 0)
        for name, kind in ("tol", Real), ("max_iter", Integral), ("reg_covar", Real):
            if getattr(self, name) is not None:
                _check_number(name, getattr(self, name), kind, 0)
        self._check_combination()

    def _check_combination(self) -> None:
        n_models = len(self.components) * len(self.covariance)
        if n_models * self.restarts > MOST_CANDIDATES:
            raise SettingsError(f"That is {n_models * self.restarts:,} fits at once; the limit is {MOST_CANDIDATES:,}.")
        if max(self.components) > MOST_COMPONENTS:
            raise SettingsError(f"That is {max(self.components):,} components; the limit is {MOST_COMPONENTS:,}.")
        if self.min_weight * max(self.components) > 1:
            raise SettingsError(f"{max(self.components)} components cannot each weigh {self.min_weight} or more.")
        if self.start and n_models > 1:
            raise SettingsError(
                "A given start fixes the number of components and the covariance type; give one of each."
            )

    @property
    def iteration_limit(self) -> int:
        return DEFAULT_MAX_ITER if self.max_iter is None else self.max_iter

    def difference_from(self, stored: "Settings", n_iter: int) -> str | None:
        """Why a run made with `stored`, now at `n_iter` iterations, cannot go on with these settings."""
        for name in (field.name for field in fields(self)):
            ours, theirs = getattr(self, name), getattr(stored, name)
            if name == "max_iter" and self.iteration_limit >= n_iter:
                continue
            if ours != theirs and name == "start":
                return "another start (--init-model)"
            if ours != theirs:
                option = "-k" if name == "components" else f"--{name.replace('_', '-')}"
                return f"{name} ({option}) {_shown(theirs)}, not {_shown(ours)}"
        return None


def _shown(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else "unset" if value is None else str(value)


def _check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise SettingsError(f"There is no {name} {value!r}. Choose from {', '.join(choices)}.")


def _check_number(name: str, value: Any, kind: Any, least: int) -> None:
    if not (isinstance(value, kind) and least <= value < math.inf):
        what = "a whole number" if kind is Integral else "a number"
        raise SettingsError(f"{name} must be {what}, {least} or more, not {value!r}.")

"""What to fit. With the data, the settings decide every bit of the result."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from bigmm.errors import SettingsError
from bigmm.fitting.freezing import PARTS, Frozen
from bigmm.fitting.priors import PriorRequest
from bigmm.model.criteria import CRITERIA
from bigmm.model.forms import Factor, Form, form_named
from bigmm.model.mixture import Mixture
from bigmm.model.posterior import WEIGHT_PRIORS, Posterior
from bigmm.model.values import ComparedByValue
from bigmm.wording import counted

ALGORITHMS = ("auto", "em")
INITS = ("auto", "kmeans", "k-means++", "random", "random_from_data", "hierarchical")
DEFAULT_MAX_ITER = 1000
MOST_CANDIDATES = 10_000
MOST_COMPONENTS = 100_000


@dataclass(frozen=True, eq=False)
class Start(ComparedByValue):
    """The parts of a first model that the user gave. It is never searched or reordered."""

    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None
    posterior: Posterior | None = None

    @classmethod
    def of(cls, mixture: Mixture) -> "Start":
        return cls(mixture.weights, mixture.means, mixture.covariances, mixture.posterior)

    @property
    def is_whole(self) -> bool:
        return all(getattr(self, part) is not None for part in PARTS)

    def as_mixture(self, covariance_type: str) -> Mixture:
        return Mixture(covariance_type, **vars(self))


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
    rank: int | None = None  # of factor covariance
    prior: PriorRequest | None = None  # for a Bayesian fit
    freeze: Frozen = field(default_factory=Frozen)
    adapt: float | None = None  # the relevance of the start, in rows for each component
    pca: int | None = None  # how many principal components are to stand for the columns
    even_noise: bool = False  # whether a factor covariance has one noise variance for all columns

    def __post_init__(self) -> None:
        for k in self.components or (0,):
            _check_number("The number of components", k, Integral, 1)
        for name in "rank", "pca":
            if getattr(self, name) is not None:
                _check_number(name, getattr(self, name), Integral, 1)
        for name in self.covariance or ("",):
            form_named(name, self.rank)
        _check_choice("criterion", self.criterion, CRITERIA)
        _check_choice("algorithm", self.algorithm, ALGORITHMS)
        _check_choice("start method", self.init, INITS)
        _check_number("The seed", self.seed, Integral, 0)
        _check_number("The number of restarts", self.restarts, Integral, 1)
        _check_number("min_weight", self.min_weight, Real, 0)
        for name, kind in ("tol", Real), ("max_iter", Integral), ("reg_covar", Real):
            if getattr(self, name) is not None:
                _check_number(name, getattr(self, name), kind, 0)
        if self.adapt is not None:
            _check_positive("The relevance (--adapt)", self.adapt)
        if self.prior:
            _check_prior(self.prior)
        self._check_size()
        if refusal := next(self._senseless_combinations(), None):
            raise SettingsError(refusal)

    def check_device(self, device: str) -> None:
        for form in self.forms:
            form.check_device(device)

    def check_for(self, n_features: int) -> None:
        if self.rank and self.rank >= n_features:
            raise SettingsError(
                f"The rank, {self.rank}, must be less than the {counted(n_features, 'column')}. Or use full covariance."
            )
        if self.prior:
            self.prior.check(self.forms[0], n_features)

    def _senseless_combinations(self) -> Iterator[str]:
        is_sweep, start = len(self.components) * len(self.covariance) > 1, self.start or Start()
        if self.start and is_sweep:
            yield "A given start fixes the number of components and the covariance type; give one of each."
        if self.prior and Factor.name in self.covariance:
            yield "--bayesian cannot be combined with --covariance factor."
        if self.rank and Factor.name not in self.covariance:
            yield "--rank is for --covariance factor alone."
        if self.prior and is_sweep:
            yield "--bayesian finds how many components are needed. Give it one upper bound, -k, and one --covariance."
        for name in "adapt", "freeze", "min_weight":
            if self.prior and getattr(self, name):
                yield f"--bayesian cannot be combined with --{name.replace('_', '-')}."
        if self.adapt and not start.is_whole:
            yield "--adapt needs a background model. Name its run with --init-model (init_model in Python)."
        for part in PARTS:
            if getattr(self.freeze, part) and getattr(start, part) is None:
                yield f"--freeze needs {part} to hold. Give them with --init-model, or in Python as *_init arrays."
        if "tied" in self.covariance and 0 < len(self.freeze.covariances) < self.components[0]:
            yield "A tied covariance belongs to all components, so --freeze must hold it for all or none."

    def _check_size(self) -> None:
        n_models = len(self.components) * len(self.covariance)
        if n_models * self.restarts > MOST_CANDIDATES:
            raise SettingsError(f"That is {n_models * self.restarts:,} fits at once; the limit is {MOST_CANDIDATES:,}.")
        if max(self.components) > MOST_COMPONENTS:
            raise SettingsError(f"That is {max(self.components):,} components; the limit is {MOST_COMPONENTS:,}.")
        if self.min_weight * max(self.components) > 1:
            raise SettingsError(f"{max(self.components)} components cannot each weigh {self.min_weight} or more.")

    @property
    def forms(self) -> list[Form]:
        return [form_named(name, self.rank) for name in self.covariance]

    @property
    def background(self) -> Mixture | None:
        """The model that is adapted."""
        return self.start.as_mixture(self.covariance[0]) if self.start and self.adapt else None

    @property
    def allows_repairs(self) -> bool:
        """Whether a starved or collapsed component is a fault. Elsewhere it is the aim, or the user's choice."""
        return not (self.prior or self.freeze or self.adapt)

    @property
    def iteration_limit(self) -> int:
        return DEFAULT_MAX_ITER if self.max_iter is None else self.max_iter

    def difference_from(self, stored: "Settings", n_iter: int) -> str | None:
        """Why a run made with `stored`, now at `n_iter` iterations, cannot go on with these settings."""
        for name in (setting.name for setting in fields(self)):
            ours, theirs = getattr(self, name), getattr(stored, name)
            if name == "max_iter" and self.iteration_limit >= n_iter:
                continue
            if ours != theirs and name == "start":
                return "another start (--init-model)"
            if ours != theirs:
                option = {"components": "-k", "prior": "--bayesian"}.get(name, f"--{name.replace('_', '-')}")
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


def _check_positive(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise SettingsError(f"{name} must be a number above 0, not {value!r}.")


def _check_prior(prior: PriorRequest) -> None:
    _check_choice("weight_concentration_prior_type", prior.kind, WEIGHT_PRIORS)
    for name in "weight_concentration", "mean_precision", "degrees_of_freedom":
        if getattr(prior, name) is not None:
            _check_positive(f"{name}_prior", getattr(prior, name))

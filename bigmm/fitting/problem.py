"""What stays fixed during a fit."""

from dataclasses import dataclass, field

import numpy as np

from bigmm.engine.passes import Size
from bigmm.engine.samples import Sample
from bigmm.errors import InputError
from bigmm.fitting import repairs
from bigmm.fitting.columns import Columns
from bigmm.fitting.ladder import Ladder, rows_to_search
from bigmm.fitting.rules.choice import rule_for
from bigmm.fitting.rules.updates import Rule, floor_below
from bigmm.fitting.search.starts import Starter, starter_for
from bigmm.fitting.settings import Settings
from bigmm.model.forms import Form
from bigmm.model.mixture import Mixture
from bigmm.wording import counted

_SMALL_MODEL_WORK = 500  # multiply-adds a row


def model_sizes(settings: Settings, n_features: int) -> list[Size]:
    settings.check_for(n_features)
    return [Size(form, k, n_features) for form in settings.forms for k in settings.components]


@dataclass(frozen=True, eq=False)
class Problem:
    settings: Settings
    ladder: Ladder
    columns: Columns
    total_weight: float
    single: bool
    samples: dict[int, Sample]  # by level; empty on a resume that is past them
    _starters: dict[tuple[Form, int], Starter] = field(default_factory=dict)
    _rules: dict[Form, Rule] = field(default_factory=dict)

    def tolerance(self, size: Size) -> float:
        """By default, tighter where steps are cheap: on few rows, with a small model."""
        if self.settings.tol is not None:
            return self.settings.tol
        cost = self.ladder.n_rows / 1e6 * max(size.work / _SMALL_MODEL_WORK, 1)
        return self.slack or min(max(1e-5 * cost**2, 1e-7 if self.single else 1e-11), 1e-5)

    @property
    def slack(self) -> float:
        """With fewer rows than columns, spare factors creep for ever through noise. A gain below this is only that."""
        d = len(self.columns.scales)
        return 1e-4 * d if self.settings.rank and self.ladder.n_rows < d else 0.0

    @property
    def prior_scales(self) -> np.ndarray | None:
        """Plain variational Bayes keeps scikit-learn's default prior, whatever the data."""
        return self.columns.local_scales if self.settings.prior and self.settings.algorithm == "auto" else None

    def rule(self, form: Form) -> Rule:
        if form not in self._rules:
            self._rules[form] = rule_for(self.settings, self.floor(form), self.total_weight, self.prior_scales)
        return self._rules[form]

    def floor(self, form: Form) -> np.ndarray:
        """The few rows that a model is adapted to say less about the columns than the model does."""
        background = self.settings.background
        return floor_below(background) if background else self.columns.floor(form)

    def collapsed(self, model: Mixture) -> np.ndarray:
        return self.columns.collapsed(model, self.settings.reg_covar) & model.in_use & (not self.settings.adapt)

    def unearned(self, model: Mixture, level: int, reference: Mixture | None = None) -> float:
        """The part of the mean log-likelihood that is owed to spikes. Rivals must share their `reference`."""
        n_rows, ridge = self.ladder.rows(level), self.settings.reg_covar
        doubted = repairs.spurious(model, self.columns, ridge, n_rows)
        of_reference = repairs.spurious(reference, self.columns, ridge, n_rows) if reference else doubted
        of_grids = self.columns.grid_reward(model) if ridge is None else 0
        return repairs.unearned(model, doubted, reference or model, of_reference) + of_grids

    def search_level(self, size: Size) -> int:
        return self.ladder.highest_with(rows_to_search(size), least=1)

    def starter(self, size: Size) -> Starter:
        """Only the latest is kept, since each holds a float64 copy of its sample."""
        if (key := (size.form, self.search_level(size))) not in self._starters:
            sample = self.samples[key[1]]
            rows = np.ascontiguousarray(sample.rows, float)
            widened = Sample(rows, sample.weights / sample.weights.mean(), sample.n_rare)
            self._starters.clear()
            self._starters[key] = starter_for(size.form, widened, self.columns, self.settings, self.single)
        return self._starters[key]

    def rng(self, size: Size, restart: int, *stream: int) -> np.random.Generator:
        """A candidate's random numbers do not depend on which others are fitted beside it."""
        return np.random.default_rng([self.settings.seed, size.n_components, restart, *stream])

    def feasible(self, sizes: list[Size]) -> list[Size]:
        """The models with no more components than the data has distinct points. There must be one."""
        counts = [size.n_components for size in sizes]
        level = self.search_level(max(sizes, key=lambda size: size.n_components))
        if max(counts) <= min(self.columns.n_distinct, len(self.samples[level])):
            return sizes
        if (n_distinct := len(np.unique(self.samples[level].rows + 0, axis=0))) < min(counts):
            where = "The data has" if self.ladder.strides[level] == 1 else "A sample of the data has"
            raise InputError(
                f"{where} only {counted(n_distinct, 'distinct point')}, too few for {min(counts)} components. "
                f"Ask for {n_distinct} or fewer."
            )
        return [size for size in sizes if size.n_components <= n_distinct]

"""What stays fixed during a fit."""

from dataclasses import dataclass, field

import numpy as np

from bigmm.engine.passes import Size
from bigmm.engine.samples import Sample
from bigmm.errors import InputError
from bigmm.fitting import repairs
from bigmm.fitting.columns import Columns
from bigmm.fitting.ladder import Ladder, rows_to_search
from bigmm.fitting.settings import Settings
from bigmm.fitting.starts import Starter
from bigmm.fitting.updates import MaximumLikelihood
from bigmm.model.forms import FORMS, Form
from bigmm.model.mixture import Mixture


def model_sizes(settings: Settings, n_features: int) -> list[Size]:
    return [Size(FORMS[name], k, n_features) for name in settings.covariance for k in settings.components]


@dataclass(frozen=True, eq=False)
class Problem:
    settings: Settings
    ladder: Ladder
    columns: Columns
    total_weight: float
    single: bool
    samples: dict[int, Sample]  # by level; empty on a resume that is past them
    _cache: dict[object, Starter] = field(default_factory=dict)

    @property
    def tolerance(self) -> float:
        """By default, tighter on small data, where steps are cheap."""
        if self.settings.tol is not None:
            return self.settings.tol
        return min(max(1e-5 * (self.ladder.n_rows / 1e6) ** 2, 1e-7 if self.single else 1e-11), 1e-5)

    def rule(self, form: Form) -> MaximumLikelihood:
        return MaximumLikelihood(self.columns.floor(form), self.settings.reg_covar, self.settings.min_weight)

    def unearned(self, model: Mixture, level: int) -> float:
        return repairs.unearned(model, self.columns, self.settings.reg_covar, self.ladder.rows(level))

    def search_level(self, size: Size) -> int:
        return self.ladder.highest_with(rows_to_search(size), least=1)

    def starter(self, size: Size) -> Starter:
        """Only the latest is kept, since each holds a float64 copy of its sample."""
        if (key := (size.form, self.search_level(size))) not in self._cache:
            sample = self.samples[key[1]]
            rows = np.ascontiguousarray(sample.rows, float)
            widened = Sample(rows, sample.weights / sample.weights.mean(), sample.n_rare)
            self._cache.clear()
            self._cache[key] = Starter(widened, self.columns, size.form, self.rule(size.form))
        return self._cache[key]

    def rng(self, size: Size, restart: int, *stream: int) -> np.random.Generator:
        """A candidate's random numbers do not depend on which others are fitted beside it."""
        return np.random.default_rng([self.settings.seed, size.n_components, restart, *stream])

    def refuse_too_few_points(self, size: Size) -> None:
        k, sample = size.n_components, self.samples[self.search_level(size)]
        if k <= min(self.columns.n_distinct, len(sample)):
            return
        if (n_distinct := len(np.unique(sample.rows + 0, axis=0))) < k:
            where = "The data has" if self.ladder.strides[self.search_level(size)] == 1 else "A sample of the data has"
            raise InputError(
                f"{where} only {n_distinct} distinct points, too few for {k} components. Ask for {n_distinct} or fewer."
            )

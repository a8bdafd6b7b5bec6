"""A fitted estimator: its attributes, and what it says about rows."""

import os
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import sklearn.base
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from bigmm.engine import arrays
from bigmm.engine.resources import Resources, parse_memory
from bigmm.engine.scoring import mean_log_likelihood
from bigmm.engine.session import open_session
from bigmm.engine.staging import open_input
from bigmm.errors import SettingsError
from bigmm.estimators.shortcut import quick_scores
from bigmm.fitting import records, replay
from bigmm.fitting.results import Result
from bigmm.fitting.settings import Settings, Start
from bigmm.fitting.summary import candidate_table
from bigmm.kernels.interface import RowScores
from bigmm.model.blas import one_blas_thread
from bigmm.model.criteria import criterion
from bigmm.model.forms.factor import parts
from bigmm.model.mixture import Mixture
from bigmm.sources.drawn import DrawnSource
from bigmm.sources.opening import as_input

PathLike = str | os.PathLike[str]

_SKLEARN_HAS = {"converged_", "n_iter_", "lower_bound_", "lower_bounds_", "n_features_in_", "feature_names_in_"}


class FittedMixture(sklearn.base.DensityMixin, sklearn.base.BaseEstimator):
    covariance_type: Any
    random_state: Any
    threads: int | None
    memory: str | int | None
    device: str
    scratch: PathLike | None

    _result: Result | None = None
    _fit_settings: Settings | None = None

    def predict(self, X: Any) -> Any:
        """(rows,): the likeliest component of each row."""
        return self._per_row(X, "labels")

    def predict_proba(self, X: Any) -> Any:
        """(rows, n_components): each component's probability, given the row."""
        return self._per_row(X, "probabilities")

    def score_samples(self, X: Any) -> Any:
        """(rows,): the log density of each row."""
        return self._per_row(X, "log_densities")

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows."""
        return self._mean_log_likelihood(X, sample_weight)[0]

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        return self._criterion("bic", X, sample_weight)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        return self._criterion("aic", X, sample_weight)

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Rows drawn from the model, in random order, and the component of each."""
        result = self._current()
        if not isinstance(n_samples, Integral) or n_samples < 1:
            raise SettingsError(f"n_samples must be a whole number, 1 or more, not {n_samples!r}.")
        seed = _seed_from(self.random_state)
        source = DrawnSource(result.fitted.mixture, n_samples, "float64", seed, result.intake.projection)
        return arrays.drawn(source, self.threads)

    def candidate(self, name: str | int) -> Self:
        """Another model of the same sweep, by a name from `candidates_` or by its number of components."""
        return sklearn.base.clone(self)._adopt(self._current().choosing(name), self._fit_settings)

    def save(self, path: PathLike) -> None:
        """Write the model as a run that `bigmm.load` and the command line read."""
        records.save_model(path, replace(self._current(), finished=True), self._fit_settings, replace=True)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "means_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _keep_parameters(self, parameters: dict[str, Any]) -> None:
        self.__dict__.update({name: parameters[name] for name in self._get_param_names()})

    def _running_parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("random_state", "threads", "memory", "device", "scratch")}

    @classmethod
    def _showing(cls, result: Result, settings: Settings | None = None) -> Self:
        """An estimator whose parameters describe a model that it did not fit."""
        model = result.fitted.mixture
        rank = {"rank": model.form.rank} if model.form.rank else {}
        return cls(model.n_components, covariance_type=model.covariance_type, **rank)._adopt(result, settings)

    def _copied_to(self, kind: Any, mixture: Mixture) -> Any:
        """An estimator of scikit-learn's, with this model."""
        if self._current().intake.projection:
            raise SettingsError(
                "This model is of principal components. Convert `marginal(range(pca))`, which takes those."
            )
        twin = kind(n_components=mixture.n_components, covariance_type=mixture.covariance_type)
        of_the_fit = _fit_attributes(self._current())
        vars(twin).update(self._model_attributes(mixture), **{n: of_the_fit[n] for n in _SKLEARN_HAS & {*of_the_fit}})
        return twin.set_params(random_state=self.random_state)

    def _adopt(self, result: Result, settings: Settings | None = None) -> Self:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._result, self._fit_settings = result, settings
        with one_blas_thread():
            self.__dict__.update(self._model_attributes(result.fitted.mixture), **_fit_attributes(result))
        return self

    def _model_attributes(self, mixture: Mixture) -> dict[str, Any]:
        named = {
            "weights_": mixture.weights,
            "means_": mixture.means,
            "covariances_": mixture.covariances,
            "precisions_": mixture.precisions,
            "precisions_cholesky_": mixture.factors,
        }
        if mixture.form.rank:
            noise, loadings = parts(mixture.covariances)
            named |= {"noise_variances_": noise[:, 0], "loadings_": loadings.mT}
        return {name: array.copy() for name, array in named.items()}

    def _mixture(self) -> Mixture:
        return self._current().fitted.mixture

    def _header(self) -> records.Header:
        return records.Header(self._current(), self._fit_settings)

    def _current(self) -> Result:
        """The fit's result, or else what the user has since made of the attributes."""
        check_is_fitted(self)
        result, shown = self._result, self._shown_parameters()
        if result and shown == Start.of(result.fitted.mixture):
            return result
        form = getattr(self, "covariance_type_", self.covariance_type)
        mixture = Mixture.checked(form, shown.weights, shown.means, shown.covariances)
        mixture = replace(mixture, posterior=shown.posterior)
        return result.with_model(mixture) if result else Result.of(mixture)

    def _shown_parameters(self) -> Start:
        return Start(self.weights_, self.means_, self.covariances_)

    def _resources(self) -> Resources:
        scratch = os.fspath(self.scratch) if self.scratch else None
        return Resources(self.threads, memory=parse_memory(self.memory), device=self.device, scratch=scratch)

    def _per_row(self, X: Any, field: str) -> Any:
        result = self._current()
        if field in RowScores._fields and (scores := self._quick_scores(X, result, field == "probabilities")):
            return getattr(scores, field)
        mixture, given = result.fitted.mixture, replay.for_each_row(as_input(X), result)
        dataset = open_input(given, self._resources()).dataset  # what is staged lasts as long as the lazy result
        if not dataset.in_memory:
            return arrays.lazy(dataset, mixture, field, self.device)
        return arrays.gathered(dataset, mixture, field, self._resources())

    def _mean_log_likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        result = self._current()
        if sample_weight is None and (scores := self._quick_scores(X, result)):
            return float(scores.log_densities.mean()), len(scores.labels)
        given = replay.for_model(as_input(X, sample_weight), result)
        with open_input(given, self._resources()) as opened, open_session(self._resources()) as session:
            return mean_log_likelihood(session, opened.dataset, result.fitted.mixture)

    def _quick_scores(self, X: Any, result: Result, with_probabilities: bool = False) -> RowScores | None:
        return quick_scores(X, result, with_probabilities) if self.device == "cpu" else None

    def _criterion(self, name: str, X: Any, sample_weight: Any) -> float:
        log_likelihood, total_weight = self._mean_log_likelihood(X, sample_weight)
        return criterion(name, log_likelihood, self._mixture().n_parameters, total_weight)


def _seed_from(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    is_seed = isinstance(random_state, Integral) and int(random_state) >= 0
    return int(random_state if is_seed else check_random_state(random_state).randint(2**63))


def _fit_attributes(result: Result) -> dict[str, Any]:
    fitted, mixture = result.fitted, result.fitted.mixture
    # Plain EM follows scikit-learn, whose last bound belongs to the model before the last M-step.
    bounds = [*(fitted.bounds[:-1] if result.algorithm == "em" else fitted.bounds[-max(fitted.n_iter, 1) :])]
    attributes = {
        "n_components_": mixture.n_components,
        "n_features_in_": result.input_width,
        "covariance_type_": mixture.covariance_type,
        "log_likelihood_": fitted.log_likelihood,
        "lower_bounds_": bounds,
        "lower_bound_": bounds[-1] if bounds else -np.inf,
        "converged_": fitted.status == "converged",
        "n_iter_": fitted.n_iter,
        "n_passes_": result.n_passes,
        "candidates_": candidate_table(result),
        "columns_left_out_": dict(result.intake.columns_left_out),
        "reseeded_": [*fitted.reseeded],
        "warnings_": [*result.warnings],
    }
    if result.input_columns:
        attributes["feature_names_in_"] = np.array(result.input_columns, object)
    if projection := result.intake.projection:
        attributes |= {"pca_components_": projection.axes.copy(), "pca_mean_": projection.mean.copy()}
    return attributes | ({"n_batches_": result.stream.n_batches} if result.stream else {})

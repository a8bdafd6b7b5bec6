"""The mixture of variational Bayes."""

from typing import Any

import numpy as np

from bigmm.estimators.base import MixtureEstimator
from bigmm.estimators.fitted import PathLike
from bigmm.estimators.reporting import Callback
from bigmm.fitting.priors import PriorRequest
from bigmm.fitting.settings import Start
from bigmm.model.mixture import Mixture
from bigmm.model.posterior import Posterior, Prior

_NUMBERS, _ARRAYS = ("weight_concentration", "mean_precision", "degrees_of_freedom"), ("mean", "covariance")


class BayesianGaussianMixture(MixtureEstimator):
    """A mixture that uses as many of its `n_components` as the data needs, with the interface of scikit-learn's.

    It takes the inputs that `GaussianMixture` does, and parameters of the same name mean the same.

    Parameters
    ----------
    n_components : int
        An upper bound. Components that are not needed end with weights near 0.
    weight_concentration_prior_type : "dirichlet_process" or "dirichlet_distribution"
    weight_concentration_prior : float, optional
        Higher values favour more components; 1 / n_components by default.
    mean_precision_prior : float, optional
        How many rows the prior's mean is worth; 1 by default.
    mean_prior : (d,) array, optional
        The mean of all rows by default.
    degrees_of_freedom_prior : float, optional
        More than d - 1; d by default.
    covariance_prior : array or float, optional
        Shaped like one component's covariance; that of all rows by default. Where far clusters or wild rows make
        that very wide, it is narrowed, and the default mean_precision_prior with it.

    Attributes
    ----------
    weight_concentration_, mean_precision_, degrees_of_freedom_ : of the posterior, as in scikit-learn
    weight_concentration_prior_, mean_precision_prior_, mean_prior_, degrees_of_freedom_prior_, covariance_prior_
    in_use_ : (n_components,) bool, false for the components that have vanished
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | None = None,
        reg_covar: float | None = None,
        max_iter: int | None = None,
        n_init: int = 1,
        init_params: str = "auto",
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        algorithm: str = "auto",
        pca: int | None = None,
        init_model: Any = None,
        freeze: Any = None,
        forgetting: float = 0.0,
        callback: Callback | None = None,
        checkpoint: PathLike | None = None,
        threads: int | None = None,
        memory: str | int | None = None,
        device: str = "cpu",
        scratch: PathLike | None = None,
    ) -> None:
        self._keep_parameters(locals())

    def to_sklearn(self) -> Any:
        """The same model as a fitted `sklearn.mixture.BayesianGaussianMixture`."""
        import sklearn.mixture

        twin = self._copied_to(sklearn.mixture.BayesianGaussianMixture, self._mixture())
        return twin.set_params(**prior_parameters(self._prior()))

    def _prior(self) -> PriorRequest:
        asked = {name: getattr(self, f"{name}_prior") for name in (*_NUMBERS, *_ARRAYS)}
        asked |= {name: np.array(asked[name], float) for name in _ARRAYS if asked[name] is not None}
        return PriorRequest(self.weight_concentration_prior_type, **asked)

    def _model_attributes(self, mixture: Mixture) -> dict[str, Any]:
        posterior = mixture.posterior
        assert posterior
        concentration, dof = posterior.concentration, posterior.degrees_of_freedom
        return {
            **super()._model_attributes(mixture),
            **{f"{name}_prior_": np.copy(getattr(posterior.prior, name))[()] for name in (*_NUMBERS, *_ARRAYS)},
            "weight_concentration_": tuple(concentration) if posterior.is_process else concentration,
            "mean_precision_": posterior.mean_precision,
            "degrees_of_freedom_": dof[0] if posterior.shared else dof,
            "in_use_": mixture.in_use,
        }

    def _shown_parameters(self) -> Start:
        fitted = self._result and self._result.fitted.mixture.posterior
        is_unchanged = fitted and np.array_equal(fitted.mean_precision, self.mean_precision_)
        posterior = fitted if fitted and is_unchanged else posterior_of(self)
        return Start(posterior.weights, self.means_, self.covariances_, posterior)


def posterior_of(fitted: Any) -> Posterior:
    """From the attributes of this estimator or of scikit-learn's."""
    numbers = (float(getattr(fitted, f"{name}_prior_")) for name in _NUMBERS)
    arrays = (np.array(getattr(fitted, f"{name}_prior_"), float) for name in _ARRAYS)
    prior = Prior(fitted.weight_concentration_prior_type, *numbers, *arrays)  # type: ignore[arg-type]
    counts = np.maximum(np.array(fitted.mean_precision_, float) - prior.mean_precision, 0)
    return Posterior(prior, counts, shared=fitted.covariance_type == "tied")


def prior_parameters(request: PriorRequest) -> dict[str, Any]:
    asked = {f"{name}_prior": getattr(request, name) for name in (*_NUMBERS, *_ARRAYS)}
    scalars = {name: value.item() for name, value in asked.items() if isinstance(value, np.ndarray) and not value.ndim}
    return {"weight_concentration_prior_type": request.kind, **asked, **scalars}

"""The mixture of greatest likelihood."""

from collections.abc import Iterable
from typing import Any, Self

from bigmm.apps.models import header_of
from bigmm.errors import SettingsError
from bigmm.estimators.base import MixtureEstimator
from bigmm.estimators.fitted import PathLike
from bigmm.estimators.reporting import Callback
from bigmm.fitting.results import Result
from bigmm.model.mixture import Mixture


class GaussianMixture(MixtureEstimator):
    """A Gaussian mixture, fitted block by block, with the interface of scikit-learn's.

    `X` is a NumPy, Dask or Zarr array; a pandas, Dask or Polars frame or an Arrow table; a path, glob or list
    of paths; or any of these through `bigmm.read`. Results with a value for each row are NumPy arrays if `X` is
    in memory, and lazy Dask arrays otherwise.

    Parameters
    ----------
    n_components : int, or several to choose among
    covariance_type : "full", "tied", "diag", "spherical" or "factor", or several to choose among
    rank : int, optional
        Of factor covariance, which is a diagonal plus a matrix of this rank.
    tol : float, optional
        The gain in mean log-likelihood that may be left. With ``algorithm="em"``, scikit-learn's `tol`.
    reg_covar : float, optional
        Added to every variance. By default there is instead a floor that follows the data's scale.
    max_iter : int, optional
        The most iterations on all rows; 1,000 by default. 0 returns the start.
    n_init : int
        Independent restarts, which share each read of the data.
    init_params : "auto", "kmeans", "k-means++", "random", "random_from_data" or "hierarchical"
    weights_init, means_init, precisions_init : array, optional
        Your own start, which is never searched or reordered.
    pca : int, optional
        Fit this many principal components in place of the columns. Later calls take the columns.
    init_model : fitted estimator or path, optional
        A whole model to start from. It sets n_components and covariance_type.
    freeze : str, list or dict, optional
        Parts of the start to hold: "means", ["weights", "covariances"], or {"means": [0, 2]} for some components.
    adapt : float, optional
        Adapt the start to the data by MAP, with this relevance factor. Unless `freeze` is given, only means move.
    forgetting : float
        The share of the past's weight that `partial_fit` gives up at each batch.
    callback : function, optional
        Called as ``callback(model, log_likelihood)`` after each iteration. If it returns True, the fit stops.
    random_state : int or RandomState, optional
        None fits with seed 0.
    warm_start : bool
        Start each fit from the result of the last.
    verbose, verbose_interval : int
        Report every `verbose_interval`-th step; with ``verbose=2``, also the time taken.
    algorithm : "auto" or "em"
        "auto" searches and iterates on samples, and needs few passes; "em" is plain EM.
    criterion : "bic", "aic" or "icl"
    min_weight : float
        The least weight of a component.
    checkpoint : path, optional
        A run that the fit is saved to as it goes, and continued from.
    threads : int, optional
        All cores by default. An active Dask client is used instead where there is one.
    memory : str or int, optional
        A budget such as "2GB"; half of the machine's by default.
    device : "cpu" or "cuda"
    scratch : path, optional
        Where text and other slow input is staged; the temporary folder by default.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : float64 arrays, shaped as in scikit-learn
    converged_, n_iter_, lower_bound_, lower_bounds_, n_features_in_ : as in scikit-learn
    feature_names_in_ : the names of the columns, where they have any
    loadings_, noise_variances_ : (K, d, rank) and (K, d), for factor covariance
    pca_components_, pca_mean_ : (pca, d) and (d,)
    log_likelihood_ : the mean over all rows, of this very model
    n_components_, covariance_type_ : of the chosen model
    n_passes_, candidates_, reseeded_, columns_left_out_, warnings_ : as in the command line's JSON
    """

    def __init__(
        self,
        n_components: int | Iterable[int] = 1,
        *,
        covariance_type: str | Iterable[str] = "full",
        tol: float | None = None,
        reg_covar: float | None = None,
        max_iter: int | None = None,
        n_init: int = 1,
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        algorithm: str = "auto",
        criterion: str = "bic",
        min_weight: float = 0.0,
        rank: int | None = None,
        pca: int | None = None,
        init_model: Any = None,
        freeze: Any = None,
        adapt: float | None = None,
        forgetting: float = 0.0,
        callback: Callback | None = None,
        checkpoint: PathLike | None = None,
        threads: int | None = None,
        memory: str | int | None = None,
        device: str = "cpu",
        scratch: PathLike | None = None,
    ) -> None:
        self._keep_parameters(locals())

    @classmethod
    def from_parameters(cls, weights: Any, means: Any, covariances: Any, covariance_type: str = "full") -> Self:
        return cls._showing(Result.of(Mixture.checked(covariance_type, weights, means, covariances)))

    def log_likelihood_ratio(self, X: Any, background: Any = None, sample_weight: Any = None) -> float:
        """`score`, less that of a background model: by default, the one that this model was adapted from."""
        behind = self._header().background if background is None else header_of(background)
        if behind is None:
            raise SettingsError("This model was not adapted from another, so give a background to score it against.")
        self._current().check_comparable(behind.result)
        other = GaussianMixture._showing(behind.result).set_params(**self._running_parameters())
        return self.score(X, sample_weight=sample_weight) - other.score(X, sample_weight=sample_weight)

    def to_sklearn(self) -> Any:
        """The same model as a fitted `sklearn.mixture.GaussianMixture`. Factor covariances become full ones."""
        import sklearn.mixture

        mixture = self._mixture()
        plain = mixture.as_plain(correlated=True) if mixture.form.rank else mixture
        return self._copied_to(sklearn.mixture.GaussianMixture, plain)

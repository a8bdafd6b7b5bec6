"""How an estimator is fitted: to all rows at once, or batch by batch."""

from numbers import Real
from typing import Any, Self

from bigmm.errors import SettingsError
from bigmm.estimators import reporting
from bigmm.estimators.fitted import PathLike
from bigmm.estimators.requesting import Requesting
from bigmm.fitting import job, records
from bigmm.fitting.settings import Start
from bigmm.fitting.streams import online
from bigmm.sources.opening import Input, as_input
from bigmm.storage.runs import Run


class MixtureEstimator(Requesting):
    verbose: int
    verbose_interval: int
    forgetting: float
    callback: reporting.Callback | None
    checkpoint: PathLike | None

    _n_batches_to_skip = 0

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. A row of weight w counts as w copies of it. `sample_weight` may name a column of `X`."""
        given, settings = self._request(as_input(X, sample_weight))
        run = None if self.checkpoint is None else Run(self.checkpoint)
        listener = reporting.listener(self.verbose, self.verbose_interval)
        monitor = reporting.monitor(self.callback, self, settings)
        result = job.fit(given, settings, self._resources(), run, on_progress=listener, monitor=monitor)
        reporting.warn_about(result)
        self._n_batches_to_skip = 0
        return self._adopt(result, settings)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Update the model with one more batch of a stream, which may begin with `fit` or `bigmm.load`."""
        if not (isinstance(self.forgetting, Real) and 0 <= self.forgetting < 1):
            raise SettingsError(f"forgetting must be at least 0 and less than 1, not {self.forgetting!r}.")
        given, callback = as_input(X, sample_weight), reporting.checked_callback(self.callback)
        if self.checkpoint is not None and not self.__sklearn_is_fitted__():
            self._rejoin_stream(self.checkpoint, given)
        if self._n_batches_to_skip:
            self._n_batches_to_skip -= 1
            return self
        self._absorb(given)
        if callback:
            callback(self, self._current().fitted.history[-1][1])
        return self

    def _absorb(self, given: Input) -> None:
        if self.__sklearn_is_fitted__():
            before, start = self._current(), self._stream_start()
        else:
            given, asked = self._request(given)
            before, start = online.opening(given, asked, self._resources()), asked.start
            reporting.warn_about_omissions(before)
        settings = self._settings_around(before, start)
        result = online.absorb(given, before, settings, self._resources(), self.forgetting)
        if self.checkpoint is not None:
            records.save_model(self.checkpoint, result, settings, replace=True)
        self._adopt(result, settings)

    def _stream_start(self) -> Start | None:
        """A background stays the same. What is frozen, or was never fitted, is anchored where it now is."""
        earlier = self._fit_settings
        if earlier and (earlier.adapt or not (self.freeze or getattr(self, "adapt", None))):
            return earlier.start
        return Start.of(self._mixture())

    def _rejoin_stream(self, checkpoint: PathLike, given: Input) -> None:
        """Take up the stream that the checkpoint holds. If it is being fed again from the start, skip what it has."""
        if (stored := Run(checkpoint).load_if_any(records.Header)) is None:
            return
        if not (stream := stored.result.stream):
            raise SettingsError(f"{checkpoint} holds a model that partial_fit did not make. Choose another path.")
        try:
            asked = self._settings_around(stored.result, stored.settings.start if stored.settings else None)
        except SettingsError as error:
            raise SettingsError(f"The stream in {checkpoint} cannot go on. {error}") from None
        if bool(asked.prior) != bool(stored.result.fitted.mixture.posterior):
            raise SettingsError(f"The stream in {checkpoint} is not a {type(self).__name__}'s. Choose another path.")
        if online.began_with(given, stored.result, self._resources()):
            self._n_batches_to_skip = stream.n_batches
        self._adopt(stored.result, stored.settings)

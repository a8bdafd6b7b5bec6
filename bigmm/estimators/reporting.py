"""What an estimator tells its caller about a fit: verbose lines, callbacks and warnings."""

import copy
import itertools
import sys
import time
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bigmm.errors import FitWarning, SettingsError
from bigmm.estimators.fitted import FittedMixture
from bigmm.fitting.advice import NOT_CONVERGED
from bigmm.fitting.fitter import Listener, Monitor
from bigmm.fitting.results import Result
from bigmm.fitting.settings import Settings
from bigmm.wording import listed

Callback = Callable[[Any, float], object]


def listener(verbose: int, interval: int) -> Listener:
    """Writes to stdout, as scikit-learn does."""
    if not (isinstance(interval, Integral) and interval >= 1):
        raise SettingsError(f"verbose_interval must be a whole number, 1 or more, not {interval!r}.")
    steps, began = itertools.count(), time.monotonic()

    def report(stage: str, rows_done: int, n_rows: int, log_likelihood: float | None) -> None:
        is_step = rows_done == n_rows and log_likelihood is not None
        if verbose and is_step and (step := next(steps)) % interval == 0:
            timing = f", after {time.monotonic() - began:.3f} s" if verbose > 1 else ""
            sys.stdout.write(f"Iteration {step}, {stage}: log-likelihood {log_likelihood:.6f}{timing}\n")

    return report


def checked_callback(callback: Callback | None) -> Callback | None:
    if not (callback is None or callable(callback)):
        raise SettingsError(f"callback must be a function of a model and its log-likelihood, not {callback!r}.")
    return callback


def monitor(callback: Callback | None, estimator: FittedMixture, settings: Settings) -> Monitor | None:
    """Shows each step as a fitted copy of the estimator. Only True stops the fit, not whatever a logger returns."""
    if (call := checked_callback(callback)) is None:
        return None

    def show(result: Result, log_likelihood: float) -> bool:
        answer = call(copy.copy(estimator)._adopt(result, settings), log_likelihood)
        return isinstance(answer, bool | np.bool_) and bool(answer)

    return show


def warn_about(result: Result) -> None:
    warn_about_omissions(result)
    for message in result.warnings:
        warnings.warn(message, ConvergenceWarning if message.startswith(NOT_CONVERGED) else FitWarning, stacklevel=3)


def warn_about_omissions(result: Result) -> None:
    """Of columns that the user did not ask to leave out. The command line shows them in its summary."""
    preparation = result.intake.preparation
    asked = {*preparation.exclude, preparation.weights}
    omitted = [f"{name!r} ({why})" for name, why in result.intake.columns_left_out if name not in asked]
    if omitted and not preparation.columns:
        warnings.warn(f"Columns left out: {listed(omitted)}.", FitWarning, stacklevel=4)

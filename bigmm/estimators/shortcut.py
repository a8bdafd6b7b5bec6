"""Scores for a few rows in memory, without the planning that would take far longer than they do."""

import weakref
from typing import Any

import numpy as np

from bigmm.engine.passes import Size
from bigmm.fitting.results import Result
from bigmm.kernels.interface import RowScores
from bigmm.model.blas import one_blas_thread
from bigmm.model.evaluation import Evaluator, NotFinite
from bigmm.model.mixture import Mixture
from bigmm.sources.dataset import LEAST_FLOAT32_VALUES

_MOST_WORK = 2**26  # multiply-adds: a few milliseconds, which the long way would not share among threads either
_ALWAYS_FEW = 64  # rows
_evaluators: weakref.WeakKeyDictionary[Mixture, Evaluator] = weakref.WeakKeyDictionary()


def quick_scores(X: Any, result: Result, with_probabilities: bool = False) -> RowScores | None:
    """None unless `X` is a few finished features. Whatever is wrong with it is left for the long way to explain."""
    if (rows := _few_features(X, result)) is None:
        return None
    if (mixture := result.fitted.mixture) not in _evaluators:
        with one_blas_thread():
            _evaluators[mixture] = Evaluator(mixture)
    try:
        return _evaluators[mixture].scores(rows, with_probabilities)
    except NotFinite:
        return None


def _few_features(X: Any, result: Result) -> np.ndarray | None:
    steps, is_frame = result.intake.preparation, type(X).__module__.startswith("pandas")
    if steps.missing or steps.derive or steps.where or result.intake.projection:
        return None
    if not (type(X) is np.ndarray or is_frame) or X.shape[1:] != (result.n_features,):
        return None
    if not 0 < len(X) <= max(_MOST_WORK // Size.of(result.fitted.mixture).work, _ALWAYS_FEW):
        return None
    if is_frame and tuple(X.columns) != result.columns:
        return None
    rows = X.to_numpy() if is_frame else X
    return rows if rows.dtype.kind in "biuf" and rows.size < LEAST_FLOAT32_VALUES else None

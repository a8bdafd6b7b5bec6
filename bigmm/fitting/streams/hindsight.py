"""A stream's past rows are gone, and would now choose other components. Rows drawn from the model show by how much.

Without this, overlapping components would stay for ever close to where the first batches put them.
"""

from dataclasses import replace

import numpy as np

from bigmm.engine.passes import Size
from bigmm.fitting.results import Stream
from bigmm.fitting.rules.updates import Rule
from bigmm.model.evaluation import Evaluator
from bigmm.model.mixture import Mixture
from bigmm.model.summaries import Summary

_MOST_WORK = 2e8  # multiply-adds in one step
_DRAWS_PER_PARAMETER, _LEAST_DRAWS = 10, 2048
_MOST_STEPS = 8
_SETTLED = 1e-3  # a step's squared length, as a share of that of the whole change


def joined(batch: Summary, stream: Stream, rule: Rule, seed: int) -> Summary:
    """The summary of a batch and all before it, with the past shared out as the next model would."""
    model, size = batch.model, Size.of(batch.model)
    summary = batch + Summary.imagined(model, stream.past, stream.counts)
    n_drawn = max(_DRAWS_PER_PARAMETER * model.n_parameters, _LEAST_DRAWS)
    if size.n_components == 1 or model.form.rank or stream.weight < 1 or n_drawn * size.work > _MOST_WORK:
        return summary
    rows = model.draw(n_drawn, np.random.default_rng([seed, stream.n_batches]))[0]

    def shared_out(under: Mixture, sign: int) -> Summary:
        found = Summary.of(under, Evaluator(under).statistics(rows))
        return replace(found, counts=found.counts * sign * stream.weight / n_drawn)

    as_before, corrected = shared_out(model, -1), summary
    for _ in range(_MOST_STEPS):
        trial = summary + shared_out(rule.estimate(corrected), 1) + as_before
        if not _is_near(trial, summary):
            break
        corrected, earlier = trial, corrected
        if _squared_change(model, earlier.means, trial) < _SETTLED * _squared_change(model, model.means, trial):
            break
    return corrected


def _squared_change(model: Mixture, means: np.ndarray, summary: Summary) -> float:
    shifts = summary.means - means
    return float(summary.counts @ np.vecdot(shifts, model.form.apply_precisions(model.precisions, shifts)))


def _is_near(trial: Summary, summary: Summary) -> bool:
    """Whether it keeps half of every count and covariance. If not, the change is too large to be estimated so."""
    try:
        summary.model.form.roots(trial.scatter - summary.scatter / 2)
    except np.linalg.LinAlgError:
        return False
    return bool((trial.counts > summary.counts / 2).all())

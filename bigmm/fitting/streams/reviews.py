"""Now and then a stream's model is searched for afresh, since online EM never leaves a poor optimum."""

import math
from dataclasses import replace

import numpy as np

from bigmm.engine.passes import Size
from bigmm.engine.resources import Resources
from bigmm.engine.samples import Sample
from bigmm.errors import InputError
from bigmm.fitting import job
from bigmm.fitting.columns import Columns
from bigmm.fitting.ladder import rows_to_search
from bigmm.fitting.results import Stream
from bigmm.fitting.rules.updates import Rule
from bigmm.fitting.settings import Settings
from bigmm.model.evaluation import Evaluator
from bigmm.model.matching import match_components
from bigmm.model.mixture import Mixture
from bigmm.model.statistics import Statistics
from bigmm.model.summaries import Summary
from bigmm.sources.opening import as_input

_MOST_WORK = 2e9  # multiply-adds in one step of the search
_LEAST_GAIN = 0.002  # in log-likelihood a row


def is_surprise(model: Mixture, batch: Statistics) -> bool:
    """Whether the batch is far less likely than rows drawn from the model would be."""
    d, n_rows = model.n_features, max(batch.total_weight, 1)
    usual = model.weights @ (model.log_weights + model.log_heights) - d / 2 * math.log(2 * math.pi * math.e)
    return bool(batch.mean_log_likelihood < usual - 1 - 4 * math.sqrt(d / n_rows))


def is_due(stream: Stream, is_surprised: bool) -> bool:
    """Each time that the batches double in number, and after a surprise, ever less readily if that is idle."""
    is_rested = stream.n_batches - stream.reviewed_at >= 2**stream.n_idle_reviews / 16
    return stream.n_batches.bit_count() <= 1 or (is_surprised and is_rested)


def may_search(model: Mixture, settings: Settings) -> bool:
    size = Size.of(model)
    is_cheap = 2 * rows_to_search(size) * size.work <= _MOST_WORK
    return settings.algorithm == "auto" and not settings.start and size.n_components > 1 and is_cheap


def noted(stream: Stream, was_idle: bool) -> Stream:
    return replace(stream, reviewed_at=stream.n_batches, n_idle_reviews=stream.n_idle_reviews + 1 if was_idle else 0)


def lowered_floor(floor: np.ndarray, summary: Summary, batch: Sample) -> np.ndarray:
    """A small first batch can make a column seem constant, or coarser than it is."""
    model, is_single = summary.model, summary.model.n_components == 1
    columns = Columns.of(batch.rows, find_dependent=model.form.correlated, find_grids=not is_single)
    lowered, constant = columns.floor(model.form), [*columns.constant]
    lowered[constant] = np.inf
    if is_single:  # whose batches may all be of one row
        variances = np.broadcast_to(model.form.scattered_variances(summary.scatter), model.means.shape)[0]
        lowered = np.where(variances > 1e-24 * summary.means[0] ** 2, np.minimum(lowered, 1e-5 * variances), lowered)
    return np.minimum(floor, lowered)


def better_summary(
    stream: Stream, batch: Sample, summary: Summary, rule: Rule, settings: Settings, resources: Resources
) -> Summary | None:
    """Search on the batch and on rows drawn to stand for the past. A second draw judges what that finds."""
    if not (stream.weight and may_search(summary.model, settings)):
        return None
    past, n_drawn = stream.past, 2 * rows_to_search(Size.of(summary.model))
    past = stream.sketch or rule.constrained(past.form, past.weights, past.means, past.covariances)
    rng = np.random.default_rng([settings.seed, stream.n_batches])
    searched, judged = (np.concatenate([batch.rows, past.draw(n_drawn, rng)[0]]) for _ in range(2))
    of_batch = batch.weights * (summary.counts.sum() - stream.weight) / batch.weights.sum()
    weights = np.append(of_batch.clip(0), np.full(n_drawn, stream.weight / n_drawn))
    try:
        found = job.fit(as_input(searched, weights), replace(settings, tol=1e-4), resources).fitted.mixture
    except InputError:  # too few distinct points
        return None
    update = rule.estimate(summary)
    found = found.reordered(np.array([match.other for match in match_components(update, found)]))
    rival = Summary.of(found, Evaluator(found).statistics(searched, weights))
    ours, theirs = (Evaluator(model).statistics(judged, weights) for model in (update, rule.estimate(rival)))
    return rival if theirs.mean_log_likelihood > ours.mean_log_likelihood + _LEAST_GAIN else None

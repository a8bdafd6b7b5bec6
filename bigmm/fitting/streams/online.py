"""Online EM: one pass over each batch, whose summary joins that of all earlier ones before the update."""

from dataclasses import replace

import numpy as np

from bigmm.engine.passes import Passes, Size
from bigmm.engine.resources import Resources
from bigmm.engine.session import Session, open_session
from bigmm.engine.staging import open_input
from bigmm.engine.survey import Survey, survey
from bigmm.errors import InputError
from bigmm.fitting import job, replay
from bigmm.fitting.calibration import Quantiles, joined_quantiles
from bigmm.fitting.ladder import rows_to_search
from bigmm.fitting.results import Fitted, Intake, Result, Stream
from bigmm.fitting.rules.choice import rule_for
from bigmm.fitting.rules.updates import Rule, floor_below
from bigmm.fitting.settings import Settings, Start
from bigmm.fitting.streams import hindsight, reviews, sketches
from bigmm.model.blas import one_blas_thread
from bigmm.model.mixture import Mixture
from bigmm.model.statistics import Statistics
from bigmm.model.summaries import Summary
from bigmm.sources.dataset import Dataset
from bigmm.sources.opening import Input
from bigmm.sources.source import no_weight

_REMEMBERED_STEPS = 1000
_CHEAP_TO_READ_AGAIN = 20_000  # rows


def opening(given: Input, settings: Settings, resources: Resources) -> Result:
    """The model that a stream begins with: the user's own, or else a fit to the first batch."""
    if settings.start and settings.start.is_whole and not settings.pca:
        model = Result.of(settings.start.as_mixture(settings.covariance[0]))
        intake = Intake(given.preparation, given.features.left_out)
        return replace(model, columns=given.columns, intake=intake).projected_by(given.projection)
    fit = job.fit(given, settings, resources)
    return replace(fit, n_rows=0, stream=Stream(fit.fitted.mixture.without_posterior(), weight=0.0))


def absorb(given: Input, before: Result, settings: Settings, resources: Resources, forgetting: float) -> Result:
    """The result after one more batch. `forgetting` is the share of the past's weight that is lost first."""
    settings.check_device(resources.device)
    settings.check_for(before.n_features)
    stream = before.stream or _stream_behind(before, settings)
    stream = replace(stream, weight=stream.weight * (1 - forgetting), forgetting=forgetting)
    given, rule = replay.for_model(given, before), _rule_after(before.fitted, settings, stream)
    with one_blas_thread(), open_input(given, resources) as opened, open_session(resources) as session:
        batch, model = opened.dataset, rule.entering(before.fitted.mixture)
        n_rows = (before.n_rows or 0) + batch.n_rows
        is_sketched = not forgetting and reviews.may_search(model, settings) and sketches.is_cheap(model, n_rows)
        statistics, of_cells = _statistics(session, batch, model, stream.sketch if is_sketched else None)
        summary = hindsight.joined(Summary.of(model, statistics), stream, rule, settings.seed)
        is_surprise = not settings.start and reviews.is_surprise(model, statistics)
        is_due = reviews.is_due(stream, is_surprise)
        found = _survey(session, batch, model) if is_due or batch.n_rows <= _CHEAP_TO_READ_AGAIN else None
        if found and is_due:
            stream = stream if stream.n_batches else replace(stream, first_digest=found.digest)
            rule = replace(rule, floor=reviews.lowered_floor(rule.floor, summary, found.sample))
            better = reviews.better_summary(stream, found.sample, summary, rule, settings, resources)
            stream, summary = reviews.noted(stream, was_idle=better is None), better or summary
        update = rule.estimate(summary)
        sketch = sketches.after(stream, None if is_surprise else of_cells, update, rule.floor) if is_sketched else None
        weight, n_batches = float(summary.counts.sum()), stream.n_batches + 1
        stream = replace(stream, past=summary.as_source(), weight=weight, n_batches=n_batches, sketch=sketch)
        step, bound = (batch.n_rows, statistics.mean_log_likelihood), rule.bound(model, statistics, update)
        fitted = _fitted(before.fitted, update, n_batches, rule.floor, step, bound)
        fitted = replace(fitted, density_quantiles=_quantiles(before, update, found, statistics.total_weight / weight))
    return replace(before.with_model(update), n_rows=n_rows, total_weight=weight, candidates=(fitted,), stream=stream)


def began_with(given: Input, streamed: Result, resources: Resources) -> bool:
    """Whether this batch is the stream's first."""
    assert streamed.stream
    with open_input(replay.for_model(given, streamed), resources) as opened, open_session(resources) as session:
        found = _survey(session, opened.dataset, streamed.fitted.mixture)
    return found is not None and found.digest == streamed.stream.first_digest


def _stream_behind(result: Result, settings: Settings) -> Stream:
    """A fit stands for its rows. A model that was given stands for the fewest that could fit it; a background, none."""
    model, weight = result.fitted.mixture.without_posterior(), result.total_weight
    if settings.adapt and settings.start == Start.of(result.fitted.mixture):
        return Stream(model, 0.0)
    return Stream(result.fitted.unaided or model, weight or model.n_components * (model.n_features + 2))


def _rule_after(fitted: Fitted, settings: Settings, stream: Stream) -> Rule:
    floor = floor_below(fitted.mixture) if fitted.floor is None else fitted.floor
    return rule_for(settings, floor, stream.weight, fitted.scales)


def _statistics(
    session: Session, batch: Dataset, model: Mixture, sketch: Mixture | None
) -> tuple[Statistics, Statistics | None]:
    """Under the model and under any sketch, from one read."""
    if batch.n_features != model.n_features:
        raise InputError.of_width(batch.name, batch.n_features, model.n_features)
    models = [model, sketch] if sketch else [model]
    *_, done = Passes(session, batch, [*map(Size.of, models)], batch.allows_float32()).run(models)
    if not done.statistics[0].total_weight:
        raise no_weight()
    return done.statistics[0], done.statistics[1] if sketch else None


def _survey(session: Session, batch: Dataset, model: Mixture) -> Survey | None:
    """None for a batch that could not be fitted alone, as when one of its columns is all gaps."""
    stride = max(batch.n_rows // rows_to_search(Size.of(model)), 1)
    try:
        return survey(session, batch, stride, seed=0, on_disk=False, on_progress=lambda _: None)
    except InputError:
        return None


def _quantiles(before: Result, update: Mixture, batch: Survey | None, share: float) -> Quantiles:
    known = before.fitted.density_quantiles
    was_fitted = known and before.stream and not before.stream.n_batches  # to this very batch, by `opening`
    if was_fitted or not (batch and len(batch.sample)):
        return known
    return joined_quantiles(known, update, batch.sample, min(share, 1))


def _fitted(
    before: Fitted, update: Mixture, n_batches: int, floor: np.ndarray, step: tuple[int, float], bound: float
) -> Fitted:
    return Fitted(
        update,
        "streaming",
        n_iter=n_batches,
        history=(*before.history, step)[-_REMEMBERED_STEPS:],
        bounds=(*before.bounds, bound)[-_REMEMBERED_STEPS:],
        floor=floor,
        scales=before.scales,
    )

"""A fit from end to end: whether to begin, carry on or refuse, and with what input."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from bigmm.engine.resources import Resources
from bigmm.engine.staging import open_input, scratch_parent
from bigmm.errors import ResourceError
from bigmm.fitting import records
from bigmm.fitting.checkpoints import refuse_other_request, unfinished_twin
from bigmm.fitting.fitter import Fitter, Listener, Monitor, Request
from bigmm.fitting.footprint import refuse_oversized
from bigmm.fitting.principal import gaussian_for
from bigmm.fitting.projector import Projector
from bigmm.fitting.records import Inputs, Record
from bigmm.fitting.results import Result
from bigmm.fitting.settings import Settings
from bigmm.sources.credentials import public
from bigmm.sources.files import absolute
from bigmm.sources.opening import Input
from bigmm.sources.outages import needs_other_input
from bigmm.storage.outputs import refuse_overlap
from bigmm.storage.runs import Run
from bigmm.storage.work import WorkFolder


def fit(
    given: Input,
    settings: Settings,
    resources: Resources,
    run: Run | None = None,
    force: bool = False,
    on_progress: Listener = lambda *_: None,
    monitor: Monitor | None = None,
) -> Result:
    """Fit, or carry on the fit that `run` holds."""
    request = Request(given, given.stamp(), settings, resources, on_progress, monitor)
    if run is None:
        with _opened_job(request, None) as job:
            return job.complete(None)
    refuse_overlap(run.path, [*given.paths, *given.files])
    with run.writing():
        stored = unfinished_twin(run, settings, given, request.stamp) if force else run.load_if_any(Record)
        request = _with_work_folder(request, run, stored)
        with request.work or contextlib.nullcontext():
            if not (stored and (stored.state or stored.result.finished)):
                return _begin(request, run, stored, replaces=force and not stored and not run.is_vacant())
            refuse_other_request(run, stored, settings, given)
            if _is_done(stored, settings, given, request.stamp):
                run.publish(records.model_arrays(stored.result))
                return stored.result
            with _opened_job(request, run, stored) as job:
                return job.resume(run, stored)


def _with_work_folder(request: Request, run: Run, stored: Record | None) -> Request:
    """That of the last launch, unless --scratch moves it. Only input with a stamp can be known again."""
    if request.stamp is None:
        return request
    scratch = scratch_parent(request.resources)
    scratch, before = scratch and absolute(scratch), stored.inputs.scratch if stored and stored.inputs else None
    earlier = WorkFolder(before, public(run.path))
    if before and earlier.exists() and not request.resources.scratch:
        scratch = before
    if (work := WorkFolder(scratch, public(run.path))).path.resolve() != earlier.path.resolve():
        earlier.remove()
    return replace(request, work=work, scratch=scratch)


def _begin(request: Request, run: Run, stored: Record | None, replaces: bool) -> Result:
    """A run that is replaced stays until the new data has passed its checks; a new one that fails them is removed."""
    if replaces:
        with _opened_job(request, run, is_ours=False) as job:
            return job.complete(None, once_checked=run.discard)

    def discard_if_refused(_: object, error: BaseException | None, __: object) -> None:
        has_work = not is_new or (request.work and request.work.has_saved_work())  # perhaps on another machine
        if needs_other_input(error) or (isinstance(error, ResourceError) and not has_work):
            run.discard()

    given = request.given
    is_same_job = stored and stored.inputs and stored.inputs.are_surely(given.recipe, request.stamp)
    if is_new := not (stored and is_same_job and stored.settings == request.settings):
        blank = request.blank(None if given.preparation.where else given.n_rows, None)
        stored = Record(blank, request.settings, Inputs(given.recipe, "", request.stamp, None, request.scratch))
        records.save(run, stored)
    with contextlib.ExitStack() as unchecked:
        unchecked.push(discard_if_refused)
        with _opened_job(request, run, stored) as job:
            return job.complete(None, once_checked=unchecked.pop_all)


def _is_done(stored: Record, settings: Settings, given: Input, stamp: str | None) -> bool:
    """Whether the run has the answer to this very request, so that the input need not be opened."""
    assert stored.inputs
    assert stored.settings
    same_input = stored.inputs.are_surely(given.recipe, stamp)
    return stored.result.finished and same_input and settings.iteration_limit == stored.settings.iteration_limit


@contextlib.contextmanager
def _opened_job(
    request: Request, run: Run | None, stored: Record | None = None, is_ours: bool = True
) -> Iterator[Fitter]:
    """A run that still holds another fit is not ours to write to yet."""

    def report(stage: str, rows_done: int, n_rows: int) -> None:
        request.on_progress(stage, rows_done, n_rows, None)

    settings, n_columns = request.settings, len(request.given.features.names)
    gaussian = gaussian_for(settings, n_columns) if settings.pca and not request.given.projection else None
    refuse_oversized(settings, settings.pca or n_columns, request.resources.memory)
    with open_input(request.given, request.resources, report, request.work, request.stamp) as opened:
        if gaussian:
            projection = stored and stored.result.intake.projection
            projection = projection or Projector(request, gaussian, opened, run if is_ours else None).find(stored)
            opened = replace(opened, dataset=replace(opened.dataset, projection=projection))
        yield Fitter(request, opened, run)

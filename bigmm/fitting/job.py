"""A fit from end to end: check, survey, loop and save."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bigmm.engine.extremes import Extremes
from bigmm.engine.passes import Passes
from bigmm.engine.resources import Resources
from bigmm.engine.samples import Sample
from bigmm.engine.session import Session, open_session
from bigmm.engine.staging import open_input
from bigmm.engine.survey import Survey, survey
from bigmm.errors import BigmmError, InputError
from bigmm.fitting import records
from bigmm.fitting.algorithms import Algorithm, algorithm_for
from bigmm.fitting.checkpoints import Checkpointer, refuse_other_data, refuse_other_request, unfinished_twin
from bigmm.fitting.columns import Columns
from bigmm.fitting.footprint import Footprint, refuse_oversized
from bigmm.fitting.ladder import Ladder
from bigmm.fitting.loop import iterate
from bigmm.fitting.problem import Problem, model_sizes
from bigmm.fitting.records import Inputs, Record
from bigmm.fitting.results import Intake, Result
from bigmm.fitting.selection import result_of
from bigmm.fitting.settings import Settings
from bigmm.fitting.state import FitState
from bigmm.sources.dataset import Dataset
from bigmm.sources.opening import Input
from bigmm.storage.outputs import refuse_overlap
from bigmm.storage.runs import Run

_PROFILED_VALUES = 2**20  # how much of the sample the columns' scales are found from


# Hears the stage's name, its rows done and in all, and the best log-likelihood on it so far.
Listener = Callable[[str, int, int, float | None], None]


def fit(
    given: Input,
    settings: Settings,
    resources: Resources,
    run: Run | None = None,
    force: bool = False,
    on_progress: Listener = lambda *_: None,
) -> Result:
    """Fit, or carry on the fit that `run` holds."""
    stamp = given.stamp()
    opening = partial(_opened_job, given, stamp, settings, resources, run, on_progress)
    if run is None:
        with opening() as job:
            return job.complete(None)
    refuse_overlap(run.name, [*given.paths, *given.files])
    with run.writing():
        stored = unfinished_twin(run, settings, given, stamp) if force else run.load_if_any(Record)
        if not (stored and (stored.state or stored.result.finished)):
            with opening() as job:
                return job.begin(run, force)
        refuse_other_request(run, stored, settings, given)
        if _is_done(stored, settings, given, stamp):
            run.publish(records.model_arrays(stored.result))
            return stored.result
        with opening() as job:
            return job.resume(run, stored)


def _is_done(stored: Record, settings: Settings, given: Input, stamp: str | None) -> bool:
    """Whether the run has the answer to this very request, so that the input need not be opened."""
    assert stored.inputs
    assert stored.settings
    same_input = stored.inputs.are_surely(given.recipe, stamp)
    return stored.result.finished and same_input and settings.iteration_limit == stored.settings.iteration_limit


@contextlib.contextmanager
def _opened_job(
    given: Input, stamp: str | None, settings: Settings, resources: Resources, run: Run | None, on_progress: Listener
) -> Iterator["_Job"]:
    refuse_oversized(settings, len(given.features.names), resources.memory)
    with open_input(given, resources, lambda stage, done, total: on_progress(stage, done, total, None)) as opened:
        intake = Intake(given.preparation, given.features.left_out, opened.n_rows_cut, given.features.warnings)
        inputs, checkpointer = Inputs.of(opened.dataset, given.recipe, stamp), Checkpointer(run, given, stamp)
        yield _Job(opened.dataset, settings, resources, checkpointer, inputs, intake, on_progress)


class _Job:
    def __init__(
        self,
        dataset: Dataset,
        settings: Settings,
        resources: Resources,
        checkpointer: Checkpointer,
        inputs: Inputs,
        intake: Intake,
        on_progress: Listener,
    ) -> None:
        self.dataset, self.settings, self.resources, self.inputs = dataset, settings, resources, inputs
        self.on_progress, self.checkpointer = on_progress, checkpointer
        if dataset.n_rows < (k := max(settings.components)):
            raise InputError(f"{dataset.name} has {dataset.n_rows} rows, fewer than the {k} components asked for.")
        if settings.start and settings.start.means is not None and settings.start.means.shape[1] != dataset.n_features:
            raise InputError(
                f"{dataset.name} has {dataset.n_features} columns, but the start has {settings.start.means.shape[1]}."
            )
        self.sizes = model_sizes(settings, dataset.n_features)
        self.ladder = Ladder.plan(dataset, self.sizes, staged=settings.algorithm == "auto")
        self.footprint = Footprint.of(dataset, settings, self.ladder, resources.memory)
        self.blank = Result(
            False,
            dataset.n_features,
            dataset.n_rows,
            columns=dataset.columns,
            criterion=settings.criterion,
            algorithm=settings.algorithm,
            intake=intake,
        )

    def begin(self, run: Run, force: bool) -> Result:
        """A run that is replaced stays until the new data has passed its checks; a failed new one is removed."""
        if force and not run.is_vacant():
            return self.complete(None, once_checked=run.discard)
        records.save(run, Record(self.blank, self.settings, self.inputs))
        with contextlib.ExitStack() as if_refused:
            if_refused.push(lambda kind, *_: run.discard() if kind and issubclass(kind, BigmmError) else None)
            return self.complete(None, once_checked=if_refused.pop_all)

    def resume(self, run: Run, stored: Record) -> Result:
        refuse_other_data(run, stored, self.inputs)
        assert stored.inputs
        assert stored.settings
        assert stored.state
        if stored.inputs.are_surely(self.inputs.recipe, self.inputs.stamp):
            self.inputs = replace(self.inputs, digest=stored.inputs.digest)
        if self.settings.iteration_limit != stored.settings.iteration_limit:  # other models may now be in the pass
            stored = replace(stored, state=replace(stored.state, partial=None))
        return self.complete(stored, once_checked=lambda: refuse_other_data(run, stored, self.inputs))

    def complete(self, stored: Record | None, once_checked: Callable[[], object] = lambda: None) -> Result:
        with open_session(self.resources) as session:
            passes = {0: self._passes(session, self.dataset)}
            state, algorithm = self._prepare(session, stored)
            if state.gaps and session.resources.device == "cuda":
                session.leave_the_gpu("The data has gaps")
                passes = {0: self._passes(session, self.dataset)}
            if not stored:
                state = replace(state, candidates=algorithm.candidates())
            once_checked()
            for level, sample in algorithm.problem.samples.items():
                if self.settings.algorithm == "auto":
                    passes[level] = self._passes(session, sample.as_dataset(), local=True)
            try:
                state = self._loop(state, algorithm, passes, is_new=not stored)
            except BaseException:
                with contextlib.suppress(BigmmError):  # the first failure is the one to report
                    self.checkpointer.flush()
                raise
            self.checkpointer.flush()
            return result_of(state, algorithm, self.blank)

    def _prepare(self, session: Session, stored: Record | None) -> tuple[FitState, Algorithm]:
        """Read the data, unless it is known to be unchanged and no sample is needed any more."""
        state, samples = stored.state if stored else None, {}
        needs_samples = state is None or any(candidate.level for candidate in state.candidates)
        if needs_samples or self.inputs.digest is None:
            found = self._survey(session, state)
            self.inputs = replace(self.inputs, digest=found.digest)
            if state is None:
                state = FitState(self._profile(found.sample), found.total_weight, found.gaps, n_passes=1)
            elif stored and not stored.result.finished:
                state = replace(state, n_passes=state.n_passes + 1)
            if needs_samples:
                samples = self.ladder.samples(
                    found.sample, state.columns, self.dataset.allows_float32, self.settings.seed
                )
        assert state
        problem = Problem(
            self.settings, self.ladder, state.columns, state.total_weight, self.dataset.allows_float32, samples
        )
        return state, algorithm_for(problem)

    def _survey(self, session: Session, state: FitState | None) -> Survey:
        def report(rows_done: int) -> None:
            self.on_progress("reading" if state is None else "checking the input", rows_done, self.dataset.n_rows, None)

        report(0)
        return survey(
            session, self.dataset, self.ladder.strides[1], self.settings.seed, self.footprint.sample_on_disk, report
        )

    def _profile(self, sample: Sample) -> Columns:
        d = self.dataset.n_features
        find_dependent = d <= 256 or any(size.form.correlated for size in self.sizes)
        n_rows = max(min(_PROFILED_VALUES // d, 2**15), 4 * d if find_dependent else 64)
        rows = sample.at_most(n_rows, self.settings.seed).rows
        if len(rows) < len(sample):  # so that a column which is rarely set is not taken for a constant
            rows = np.concatenate([rows, Extremes.of(sample.rows).rows])
        return Columns.of(rows, find_dependent, find_grids=max(self.settings.components) > 1)

    def _passes(self, session: Session, dataset: Dataset, local: bool = False) -> Passes:
        return Passes(
            session, dataset, self.footprint.in_a_pass, self.dataset.allows_float32, self.footprint.held, local
        )

    def _loop(self, first: FitState, algorithm: Algorithm, passes: dict[int, Passes], is_new: bool) -> FitState:
        def record(state: FitState) -> Record:
            return Record(result_of(state, algorithm, self.blank), self.settings, self.inputs, state)

        state, awaiting_first_pass = first, not is_new
        self.checkpointer.offer(partial(record, first), now=is_new)
        for state in iterate(first, algorithm, passes):
            self.checkpointer.offer(partial(record, state), now=awaiting_first_pass and state.partial is None)
            awaiting_first_pass &= state.partial is not None
            self._report(state)
        return state

    def _report(self, state: FitState) -> None:
        level = max(candidate.level for candidate in state.candidates)
        values = [c.leader.value for c in state.candidates if c.level == level and c.leader.point]
        n_rows, best = self.ladder.rows(level), max(values, default=None)
        if level == 0 and (state.partial or values):
            stage = f"pass {state.n_passes + bool(state.partial)}"
        else:
            stage = "searching" if any(c.search for c in state.candidates) else f"sample of {n_rows:,} rows"
        self.on_progress(stage, min(state.partial.rows_done, n_rows) if state.partial else n_rows, n_rows, best)

"""The fit of an opened input: survey, loop and save."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from bigmm.engine.passes import Passes
from bigmm.engine.resources import Resources
from bigmm.engine.samples import Sample
from bigmm.engine.session import Session, open_session
from bigmm.engine.staging import Opened
from bigmm.engine.survey import Survey, survey
from bigmm.errors import BigmmError, InputError
from bigmm.fitting.algorithms import Algorithm, algorithm_for
from bigmm.fitting.checkpoints import Checkpointer, refuse_other_data
from bigmm.fitting.columns import Columns
from bigmm.fitting.footprint import Footprint
from bigmm.fitting.ladder import Ladder
from bigmm.fitting.loop import iterate
from bigmm.fitting.problem import Problem, model_sizes
from bigmm.fitting.records import Inputs, Record
from bigmm.fitting.results import Intake, Result
from bigmm.fitting.selection import result_of
from bigmm.fitting.settings import Settings
from bigmm.fitting.state import FitState
from bigmm.model.blas import one_blas_thread
from bigmm.sources.dataset import Dataset
from bigmm.sources.opening import Input
from bigmm.storage.runs import Run
from bigmm.storage.work import WorkFolder
from bigmm.wording import counted

_PROFILED_VALUES = 2**20  # how much of the sample the columns' scales are found from


# Hears the stage's name, its rows done and in all, and the best log-likelihood on it so far.
Listener = Callable[[str, int, int, float | None], None]
# Sees a candidate's model and log-likelihood after each step, and returns whether the fit should stop there.
Monitor = Callable[[Result, float], bool]


@dataclass(frozen=True, eq=False)
class Request:
    given: Input
    stamp: str | None
    settings: Settings
    resources: Resources
    on_progress: Listener
    monitor: Monitor | None = None
    work: WorkFolder | None = None
    scratch: str | None = None  # the folder that holds it, unless that is the temporary one

    def __post_init__(self) -> None:
        self.settings.check_device(self.resources.device)

    def blank(self, n_rows: int | None, n_rows_cut: int | None) -> Result:
        given, features = self.given, self.given.features
        return Result(
            False,
            len(features.names),
            n_rows,
            columns=given.columns,
            criterion=self.settings.criterion,
            algorithm=self.settings.algorithm,
            intake=Intake(given.preparation, features.left_out, n_rows_cut, features.warnings),
        ).projected_by(given.projection)


class Fitter:
    def __init__(self, request: Request, opened: Opened, run: Run | None) -> None:
        dataset, settings, resources = opened.dataset, request.settings, request.resources
        self.request, self.dataset, self.settings, self.resources = request, dataset, settings, resources
        self.on_progress, self.checkpointer = request.on_progress, Checkpointer(run, request.given, request.stamp)
        self.inputs = Inputs.of(dataset, request.given.recipe, request.stamp, request.scratch)
        if dataset.n_rows < (k := max(settings.components)) and not settings.adapt:
            raise InputError(
                f"{dataset.name} has {counted(dataset.n_rows, 'row')}, fewer than the {k} components asked for."
            )
        if settings.start and settings.start.means is not None and settings.start.means.shape[1] != dataset.n_features:
            raise InputError(
                f"{dataset.name} has {counted(dataset.n_features, 'column')}, "
                f"but the start has {settings.start.means.shape[1]}."
            )
        self.sizes, self.single = model_sizes(settings, dataset.n_features), dataset.allows_float32(k)
        self.ladder = Ladder.plan(dataset, self.sizes, staged=settings.algorithm == "auto")
        self.footprint = Footprint.of(dataset, settings, self.ladder, resources.memory)
        self.blank = request.blank(dataset.n_rows, opened.n_rows_cut).projected_by(dataset.projection)
        self._result_of = lru_cache(1)(partial(result_of, blank=self.blank))  # the last one is saved and returned

    def resume(self, run: Run, stored: Record) -> Result:
        refuse_other_data(run, stored, self.inputs)
        assert stored.settings
        assert stored.state
        if self.settings.iteration_limit != stored.settings.iteration_limit:  # other models may now be in the pass
            stored = replace(stored, state=replace(stored.state, partial=None))
        return self.complete(stored, once_checked=lambda: refuse_other_data(run, stored, self.inputs))

    def complete(self, stored: Record | None, once_checked: Callable[[], object] = lambda: None) -> Result:
        with one_blas_thread():
            return self._result_of(*self._run(stored, once_checked))

    def _run(self, stored: Record | None, once_checked: Callable[[], object]) -> tuple[FitState, Algorithm]:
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
            return state, algorithm

    def _prepare(self, session: Session, stored: Record | None) -> tuple[FitState, Algorithm]:
        """The samples come from the first pass, or from what the work folder has kept of it."""
        state = stored.state if stored else None
        found = self._survey(session, state)
        self.inputs = replace(self.inputs, digest=found.digest)
        if state is None:
            n_passes = 1 + (self.dataset.projection.n_passes if self.dataset.projection and self.settings.pca else 0)
            state = FitState(self._profile(found.sample), found.total_weight, found.gaps, n_passes)
        elif found.was_read and stored and not stored.result.finished:
            state = replace(state, n_passes=state.n_passes + 1)
        samples = self.ladder.samples(found.sample, state.columns, self.single, self.settings.seed)
        problem = Problem(self.settings, self.ladder, state.columns, state.total_weight, self.single, samples)
        return state, algorithm_for(problem)

    def _survey(self, session: Session, state: FitState | None) -> Survey:
        def report(rows_done: int) -> None:
            self.on_progress("reading" if state is None else "checking the input", rows_done, self.dataset.n_rows, None)

        plan = self.ladder.strides[1], self.settings.seed, self.footprint.sample_on_disk
        work, identity = self.request.work, self.request.given.identity(self.request.stamp)
        return survey(
            session, self.dataset, *plan, report, work, identity, allows_empty_columns=bool(self.settings.adapt)
        )

    def _profile(self, sample: Sample) -> Columns:
        d = self.dataset.n_features
        find_dependent = d <= 256 or any(size.form.correlated for size in self.sizes)
        n_rows = max(min(_PROFILED_VALUES // d, 2**15), 4 * d if find_dependent else 64)
        rows = sample.at_most(n_rows, self.settings.seed).rows
        if len(rows) < len(sample):  # so that a column which is rarely set is not taken for a constant
            rows = np.concatenate([rows, sample.extremes().rows])
        return Columns.of(rows, find_dependent, find_grids=max(self.settings.components) > 1)

    def _passes(self, session: Session, dataset: Dataset, local: bool = False) -> Passes:
        return Passes(session, dataset, self.footprint.in_a_pass, self.single, self.footprint.held, local)

    def _loop(self, first: FitState, algorithm: Algorithm, passes: dict[int, Passes], is_new: bool) -> FitState:
        record, state, before, awaiting_first_pass = partial(self._record, algorithm), first, first, not is_new
        self.checkpointer.offer(partial(record, first), now=is_new)
        for state in iterate(first, algorithm, passes):
            self.checkpointer.offer(partial(record, state), now=awaiting_first_pass and state.partial is None)
            awaiting_first_pass &= state.partial is not None
            self._report(state)
            if self._is_told_to_stop(before, before := state, algorithm):
                break
        return state

    def _record(self, algorithm: Algorithm, state: FitState) -> Record:
        return Record(self._result_of(state, algorithm), self.settings, self.inputs, state)

    def _is_told_to_stop(self, before: FitState, state: FitState, algorithm: Algorithm) -> bool:
        if (monitor := self.request.monitor) is None:
            return False
        n_starts = self.settings.algorithm == "em"  # the evaluation of plain EM's start is no iteration
        pairs = zip(before.candidates, state.candidates, strict=True)
        stepped = [now for was, now in pairs if len(now.history) > max(len(was.history), n_starts)]
        shown = [(result_of(replace(state, candidates=(c,)), algorithm, self.blank), c.history[-1][1]) for c in stepped]
        return any(monitor(*step) for step in shown)

    def _report(self, state: FitState) -> None:
        level = max(candidate.level for candidate in state.candidates)
        values = [c.leader.value for c in state.candidates if c.level == level and c.leader.point]
        n_rows, best = self.ladder.rows(level), max(values, default=None)
        if level == 0 and (state.partial or values):
            stage = f"pass {state.n_passes + bool(state.partial)}"
        else:
            stage = "searching" if any(c.search for c in state.candidates) else f"sample of {n_rows:,} rows"
        self.on_progress(stage, min(state.partial.rows_done, n_rows) if state.partial else n_rows, n_rows, best)

"""The fit of one Gaussian that --pca begins with."""

from dataclasses import replace

from bigmm.engine.passes import Passes
from bigmm.engine.staging import Opened
from bigmm.errors import ResourceError
from bigmm.fitting.algorithms import Algorithm
from bigmm.fitting.fitter import Fitter, Request
from bigmm.fitting.principal import projection_at
from bigmm.fitting.records import Record
from bigmm.fitting.settings import Settings
from bigmm.fitting.state import FitState
from bigmm.model.blas import one_blas_thread
from bigmm.sources.projection import Projection
from bigmm.storage.runs import Run


class Projector(Fitter):
    """Its state is saved in the run of the fit that waits for it."""

    def __init__(self, request: Request, gaussian: Settings, opened: Opened, run: Run | None) -> None:
        def report(stage: str, rows_done: int, n_rows: int, _: float | None) -> None:
            request.on_progress(f"principal components, {stage}", rows_done, n_rows, None)

        resources = replace(request.resources, device="cpu") if gaussian.rank else request.resources
        own = replace(request, settings=gaussian, resources=resources, on_progress=report, monitor=None)
        try:
            super().__init__(own, opened, run)
        except ResourceError as error:
            raise ResourceError(f"--pca begins with a fit to all columns. {error}") from None
        self._waiting = request.settings

    def find(self, stored: Record | None) -> Projection:
        assert self._waiting.pca
        earlier = replace(stored, state=stored.projecting) if stored and stored.projecting else None
        with one_blas_thread():
            state, _ = self._run(earlier, once_checked=lambda: None)
            point = state.candidates[0].leader.point
            assert point
            projection = projection_at(point, self._waiting.pca, self.dataset.columns, state.n_passes)
        found = Record(self.blank.projected_by(projection), self._waiting, self.inputs)
        self.checkpointer.offer(lambda: found, now=True)
        return projection

    def _record(self, algorithm: Algorithm, state: FitState) -> Record:
        return Record(self.blank, self._waiting, self.inputs, projecting=state)

    def _is_told_to_stop(self, before: FitState, state: FitState, algorithm: Algorithm) -> bool:
        return self._has_the_answer(state)

    def _loop(self, first: FitState, algorithm: Algorithm, passes: dict[int, Passes], is_new: bool) -> FitState:
        return first if self._has_the_answer(first) else super()._loop(first, algorithm, passes, is_new)

    def _has_the_answer(self, state: FitState) -> bool:
        """The first pass gives the rows' very covariance, unless they have gaps or it is too large to hold."""
        return state.candidates[0].leader.point is not None and not (state.gaps or self.settings.rank)

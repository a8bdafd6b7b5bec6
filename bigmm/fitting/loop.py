"""The one loop. Every model that is waiting on a level shares that level's next pass."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from bigmm.engine.passes import Passes
from bigmm.fitting.algorithms import Algorithm
from bigmm.fitting.ladder import Ladder
from bigmm.fitting.state import Candidate, FitState

_DROP_MARGIN = 0.01  # in log-likelihood a row, beyond what sampling could explain


def iterate(state: FitState, algorithm: Algorithm, passes: Mapping[int, Passes]) -> Iterator[FitState]:
    """Yield the state after each segment and each pass. Given any of them, this goes on in the same way."""
    ladder = algorithm.problem.ladder
    while waiting := {c: climbs for c in state.candidates if (climbs := algorithm.waiting(c))}:
        level = max(candidate.level for candidate in waiting)
        due = {candidate: climbs for candidate, climbs in waiting.items() if candidate.level == level}
        models = [climb.trial for climbs in due.values() for climb in climbs]
        for partial in passes[level].run(models, state.partial):
            if partial.rows_done < passes[level].n_rows:
                yield replace(state, partial=partial)
        statistics = iter(partial.statistics)
        candidates = tuple(algorithm.advance(c, statistics) if c in due else c for c in state.candidates)
        if level and all(candidate.level < level for candidate in candidates):
            candidates = _without_the_hopeless(candidates, ladder, level)
        stride = ladder.strides[level]
        state = replace(
            state,
            candidates=candidates,
            partial=None,
            n_passes=state.n_passes + (stride == 1),
            sample_work=state.sample_work + (stride > 1) / stride,
        )
        yield state


def _without_the_hopeless(candidates: tuple[Candidate, ...], ladder: Ladder, level: int) -> tuple[Candidate, ...]:
    """Drop candidates that a sample shows to be far behind. They get one pass, for an honest figure."""
    rivals = {c: c.forecast for c in candidates if c.forecast is not None and not c.dropped}
    if len(rivals) < 2:
        return candidates
    best, n_rows = min(rivals, key=rivals.__getitem__), ladder.rows(level)

    def is_hopeless(candidate: Candidate) -> bool:
        gap = rivals[candidate] - rivals[best]
        parameters = max(c.leader.model.n_parameters for c in (candidate, best))
        return gap > _DROP_MARGIN + parameters / n_rows + 10 * (gap / n_rows) ** 0.5

    return tuple(replace(c, level=0, dropped=True) if c in rivals and is_hopeless(c) else c for c in candidates)

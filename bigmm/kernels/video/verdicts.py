"""Each region of the outline is judged as a whole: an object, a speck, foliage, or a fault in the background."""

from typing import Any

import numpy as np

from bigmm.kernels.compilation import helper, kernel
from bigmm.kernels.vectors import item, store
from bigmm.kernels.video.byte_vectors import LANES
from bigmm.kernels.video.mixtures import GREEN, Mixtures, field_at
from bigmm.kernels.video.planes import CLEAR, FULL_VOTE, HALF_VOTE, OBJECT, PATCHY, STALE, Planes, place
from bigmm.kernels.video.runs import find_regions
from bigmm.kernels.video.votes import level_at

EVIDENCE = np.dtype(
    [
        (name, np.float32)
        for name in (
            "pixels",
            "usual",  # pixels that the background explains
            "firm",  # pixels with a full vote, where restless ones count for less
            "ends",  # of runs, at the region's boundary
            "still",  # ends that the last outline also had
            "contrast",  # across the ends, in the frame
            "old_contrast",  # and in the background
            "marks",  # steps in the background's texture
            "showing",  # marks that show in the frame too
        )
    ]
)

_VOTE_STEP, _MARK_STEP = 3, 7  # the spacing of samples along a run
_UNREST_DOUBT = 25.0
_PATCHY_SHARE, _PATCHY_PIXELS = 0.3, 60  # usual pixels must exceed this share by this number
_GHOST_CONTRAST, _GHOST_STILLNESS = 0.5, 0.7
_RELIT_AREA = 0.05  # of the frame
_MARK_WIDTH, _MARK_LEVELS = 3, 6.0
_SHOWING_SHARE, _SHOWING_MARKS = 0.7, 10


@kernel
def judge(
    frame: np.ndarray,
    mixtures: Mixtures,
    planes: Planes,
    runs: np.ndarray,
    evidence: np.ndarray,
    least_area: float,
    mask: np.ndarray,
) -> None:
    """Settle the verdicts, and draw the objects into an empty `mask`. `runs` and `evidence` are room to work in."""
    height, width = mask.shape
    n_runs = find_regions(planes.outline, height, width, runs)
    for i in range(n_runs):
        run, region, facts = runs[i], runs[runs[i].region], evidence[runs[i].region]
        if not region.inside:
            continue
        if run.region == i:
            facts.pixels = facts.usual = facts.firm = facts.marks = facts.showing = 0
            facts.ends = facts.still = facts.contrast = facts.old_contrast = 0
        _count_votes(mixtures, planes, run, facts)
        if region.area > _RELIT_AREA * height * width:
            _count_marks(frame, mixtures, run, facts)
        depth = min(1, run.stop - run.start - 1)
        if run.start >= 2 and runs[i - 1].region != run.region:
            _measure_end(frame, mixtures, planes, run.y, run.start + depth, run.start - 2, facts)
        if run.stop <= width - 2 and runs[i + 1].region != run.region:
            _measure_end(frame, mixtures, planes, run.y, run.stop - 1 - depth, run.stop + 1, facts)
    for i in range(n_runs):
        run = runs[i]
        if runs[run.region].inside:
            verdict = _verdict(evidence[run.region], least_area)
            _fill(planes.verdicts, place(planes.verdicts, run.y, 0), run, verdict)
            _fill(mask, run.y * width, run, 255 * (OBJECT <= verdict <= PATCHY))


@helper
def _verdict(facts: Any, least_area: float) -> int:
    if facts.firm < least_area:
        return CLEAR
    is_ghost = facts.contrast < _GHOST_CONTRAST * facts.old_contrast and facts.still > _GHOST_STILLNESS * facts.ends
    is_relit = facts.showing > _SHOWING_SHARE * facts.marks + _SHOWING_MARKS
    if is_ghost or is_relit:
        return STALE
    return PATCHY if facts.usual > _PATCHY_SHARE * facts.pixels + _PATCHY_PIXELS else OBJECT


@helper
def _count_votes(mixtures: Mixtures, planes: Planes, run: Any, facts: Any) -> None:
    row, unrest_row = place(planes.votes, run.y, 0), run.y * mixtures.unrest.shape[1] * LANES
    pixels, usual, firm = 0, 0, 0.0
    for x in range(run.start + run.y % _VOTE_STEP, run.stop, _VOTE_STEP):
        vote = item(planes.votes, row + x)
        pixels, usual = pixels + 1, usual + (vote <= HALF_VOTE)
        firm += (vote == FULL_VOTE) / (1 + _UNREST_DOUBT * item(mixtures.unrest, unrest_row + x))
    facts.pixels += _VOTE_STEP * pixels
    facts.usual += _VOTE_STEP * usual
    facts.firm += _VOTE_STEP * firm


@helper
def _count_marks(frame: np.ndarray, mixtures: Mixtures, run: Any, facts: Any) -> None:
    """An object hides the background's texture, and a change of light does not."""
    for x in range(run.start, run.stop - _MARK_WIDTH, _MARK_STEP):
        now, before = _steps(frame, mixtures, run.y, x, x + _MARK_WIDTH, GREEN)
        if abs(before) > _MARK_LEVELS:
            facts.marks += 1
            facts.showing += 0.25 < now / before < 4


@helper
def _measure_end(
    frame: np.ndarray, mixtures: Mixtures, planes: Planes, y: int, inner: int, outer: int, facts: Any
) -> None:
    """An object has its edge in the frame. The ghost of one that has left stands still, and has it in the model."""
    for channel in range(3):
        now, before = _steps(frame, mixtures, y, inner, outer, channel)
        facts.contrast += abs(now)
        facts.old_contrast += abs(before)
    row = place(planes.last_outline, y, 0)
    facts.ends += 1
    facts.still += item(planes.last_outline, row + inner) > item(planes.last_outline, row + outer)


@helper
def _steps(frame: np.ndarray, mixtures: Mixtures, y: int, a: int, b: int, channel: int) -> tuple[float, float]:
    """The difference between two pixels of a row, in the frame and in the background."""
    now = level_at(frame, y, a, channel) - level_at(frame, y, b, channel)
    return now, field_at(mixtures, y, a, channel) - field_at(mixtures, y, b, channel)


@helper
def _fill(plane: np.ndarray, row: int, run: Any, value: int) -> None:
    for i in range(row + run.start, row + run.stop):
        store(plane, i, value)

"""The connected regions of an outline, as runs of equal pixels that are joined by union-find."""

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.vectors import item
from bigmm.kernels.video.byte_vectors import BYTE_LANES, first_difference, load_bytes, repeated
from bigmm.kernels.video.planes import place

# `region` is the number of the region's first run, and only that run's `area` and `at_border` count.
RUN = np.dtype([(name, np.int32) for name in ("y", "start", "stop", "inside", "region", "area", "at_border")])


def most_runs(height: int, width: int, reach: int) -> int:
    """An outline comes from an erosion, which leaves no gap narrower than 2 * reach + 1."""
    return height * 2 * (width // (2 * reach + 2) + 2)


@helper
def find_regions(outline: np.ndarray, height: int, width: int, runs: np.ndarray) -> int:
    """Cover the frame with runs, and count them. A hole joins the region around it, unless it is the larger."""
    n_runs = _label(outline, height, width, runs)
    for i in range(n_runs):
        run = runs[i]
        run.region = runs[run.region].region
        runs[run.region].area += run.stop - run.start
        runs[run.region].at_border |= run.y == 0 or run.y == height - 1 or run.start == 0 or run.stop == width
    for i in range(n_runs):
        run = runs[i]
        if run.region == i and not run.inside and not run.at_border and run.area < runs[runs[i - 1].region].area:
            run.region = runs[i - 1].region
        run.region = runs[run.region].region
    return n_runs


@helper
def _label(outline: np.ndarray, height: int, width: int, runs: np.ndarray) -> int:
    n_runs = overhead = 0
    for y in range(height):
        row, first_in_row, x = place(outline, y, 0), n_runs, 0
        while x < width:
            run = runs[n_runs]
            run.y, run.start, run.inside, run.region = y, x, item(outline, row + x), n_runs
            run.area = run.at_border = 0
            length = BYTE_LANES
            while length == BYTE_LANES and x < width:
                length = first_difference(load_bytes(outline, row + x), repeated(run.inside))
                x += length
            run.stop = min(x, width)
            overhead = _join_upwards(runs, n_runs, overhead, first_in_row)
            n_runs += 1
    return n_runs


@helper
def _join_upwards(runs: np.ndarray, i: int, overhead: int, first_in_row: int) -> int:
    """Join a run to its like above it, from run `overhead` on. Return the first run above the next one."""
    while overhead < first_in_row:
        other = runs[overhead]
        if other.inside == runs[i].inside:
            a, b = _root(runs, overhead), _root(runs, i)
            runs[max(a, b)].region = min(a, b)
        overhead += other.stop <= runs[i].stop
        if other.stop >= runs[i].stop:
            break
    return overhead


@helper
def _root(runs: np.ndarray, i: int) -> int:
    while runs[i].region != i:
        runs[i].region = runs[runs[i].region].region
        i = runs[i].region
    return i

"""The rows that a fit works on: level 0 is all of them, and each level above is a smaller sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bigmm.engine.passes import Size
from bigmm.engine.samples import Sample
from bigmm.fitting.columns import Columns
from bigmm.model.evaluation import Evaluator
from bigmm.model.gaps import filled
from bigmm.model.mixture import Mixture, count_parameters
from bigmm.sources.dataset import Dataset

_GROWTH = 4
_SAMPLE_BYTES = 2**27  # fixed, since a result may not depend on --memory
_ROWS_PER_PARAMETER = 50_000  # m rows put P parameters within P / 2m of the optimum, so more is waste
_RARE_SHARE = 0.05  # of the smallest sample
_LANDMARKS = 32


def rows_to_search(size: Size) -> int:
    """The smallest sample on which a model's optima can be told apart."""
    k, d = size.n_components, size.n_features
    return max(min(max(8192, 200 * k, 10 * count_parameters(size.form, k, d)), 2**23 // d), 20 * k)


@dataclass(frozen=True)
class Ladder:
    strides: tuple[int, ...]  # level i has about one row in strides[i]; level 1 may be a copy of them all
    n_rows: int

    @classmethod
    def plan(cls, dataset: Dataset, sizes: Sequence[Size], staged: bool) -> "Ladder":
        n, needs = dataset.n_rows, [rows_to_search(size) for size in sizes]
        if not staged:
            return cls((1, max(n // max(needs), 1)), n)
        parameters = max(count_parameters(size.form, size.n_components, size.n_features) for size in sizes)
        most = max(min(_SAMPLE_BYTES // (dataset.row_bytes + 8), _ROWS_PER_PARAMETER * parameters), max(needs))
        strides = [1, max(-(-n // most), min(_GROWTH, n // max(needs)))]
        while (factor := min(_GROWTH, n // strides[-1] // min(needs))) > 1:
            strides.append(strides[-1] * factor)
        return cls(tuple(strides), n)

    @property
    def levels(self) -> range:
        return range(len(self.strides))

    def rows(self, level: int) -> int:
        return -(-self.n_rows // self.strides[level])

    def highest_with(self, n_rows: float, least: int) -> int:
        return max((level for level in self.levels if level > 0 and self.rows(level) >= n_rows), default=least)

    def samples(self, largest: Sample, columns: Columns, single: bool, seed: int) -> dict[int, Sample]:
        """Nested samples. All keep the largest one's most outlying rows, so small far clusters stay in view."""
        samples = {1: largest}
        for level in self.levels[2:]:
            n_rare = int(_RARE_SHARE * self.rows(-1))
            spare = _most_outlying(largest, columns, single, n_rare, seed) if level == 2 else None
            samples[level] = samples[level - 1].thinned(self.strides[level] // self.strides[level - 1], seed, spare)
        return samples


def _most_outlying(sample: Sample, columns: Columns, single: bool, count: int, seed: int) -> np.ndarray:
    """The rows furthest from any of a few rows chosen at random."""
    landmarks = sample.rows[np.random.default_rng(seed).integers(len(sample), size=_LANDMARKS)]
    means = filled(landmarks.astype(float), columns.centres)
    variances = np.broadcast_to((columns.scales / 4) ** 2, means.shape)
    evaluator = Evaluator(Mixture("diag", np.full(_LANDMARKS, 1 / _LANDMARKS), means, variances), single)
    indices, densities = np.empty(0, int), np.empty(0)
    for start, rows in sample.pieces():
        piece = evaluator.scores(filled(rows, columns.centres)).log_densities
        indices, densities = np.append(indices, start + np.arange(len(piece))), np.append(densities, piece)
        lowest = np.argpartition(densities, min(count, len(densities) - 1))[:count]
        indices, densities = indices[lowest], densities[lowest]
    return np.sort(indices)

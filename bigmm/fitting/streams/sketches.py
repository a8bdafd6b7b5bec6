"""A young stream's past in finer detail than its model: a mixture of many small cells.

Each cell keeps the moments of its rows, so together they follow the rows' density even where the model is wrong.
"""

import numpy as np

from bigmm.fitting.results import Stream
from bigmm.fitting.rules.updates import Rule
from bigmm.model.mixture import Mixture
from bigmm.model.statistics import Statistics
from bigmm.model.summaries import Summary

_CELLS = 8  # for each component
_BETWEEN = 0.6  # the share of a component's variance that lies between its cells, along the axes that they span
_MOST_ROWS, _MOST_COLUMNS, _MOST_COMPONENTS = 100_000, 16, 32


def is_cheap(model: Mixture, n_rows: int) -> bool:
    return n_rows <= _MOST_ROWS and model.n_features <= _MOST_COLUMNS and model.n_components <= _MOST_COMPONENTS


def after(stream: Stream, batch: Statistics | None, update: Mixture, floor: np.ndarray) -> Mixture:
    """The stream's sketch, joined by a batch. Without one that fell among its cells, it is cut afresh from `update`."""
    if stream.sketch is None or batch is None:
        return _cut_from(update)
    past = Summary.imagined(stream.sketch, stream.sketch, stream.sketch.weights * stream.weight)
    return Rule(floor).estimate(Summary.of(stream.sketch, batch) + past)


def _cut_from(model: Mixture) -> Mixture:
    """Cells that share out each component, and keep its mean and covariance."""
    model, (k, d) = model.as_plain(correlated=True), model.means.shape
    noise = np.random.default_rng(0).standard_normal((k, _CELLS, d))
    places, _, axes = np.linalg.svd(noise - noise.mean(1, keepdims=True), full_matrices=False)
    offsets = places[..., : _CELLS - 1] @ axes[:, : _CELLS - 1] @ model.roots.mT * np.sqrt(_BETWEEN * _CELLS)
    within = model.covariances - offsets.mT @ offsets / _CELLS
    means = (model.means[:, None] + offsets).reshape(-1, d)
    return Mixture("full", np.repeat(model.weights / _CELLS, _CELLS), means, np.repeat(within, _CELLS, axis=0))

"""Components that have starved or collapsed."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bigmm.fitting.columns import Columns
from bigmm.model.mixture import Mixture

STARVED_ROWS = 0.1  # a component that explains less than this many rows explains nothing


def reseeded(model: Mixture, starved: list[int], columns: Columns) -> Mixture:
    """Give each starved component half of the one that is widest for its weight. Others keep their places."""
    weights, means, sources = model.weights.copy(), model.means.copy(), np.arange(model.n_components)
    deviations = model.deviations
    for k in starved:
        spreads = weights[:, None] * deviations[sources] / columns.scales
        donor, column = np.unravel_index(spreads.argmax(), means.shape)
        sources[k] = sources[donor]
        axis = model.form.apply(model.reordered(sources[[k]]).covariances, np.eye(1, model.n_features, column))[0]
        offset = axis / deviations[sources[k], column] / 2
        weights[[donor, k]] = (weights[donor] + weights[k]) / 2
        means[k], means[donor] = means[donor] + offset, means[donor] - offset
    return replace(model.reordered(sources), weights=weights, means=means)


def reinflated(model: Mixture, collapsed: np.ndarray) -> Mixture:
    """Give collapsed components the typical covariance of the rest, so that they can catch new rows."""
    if collapsed.all() or not collapsed.any():
        return model
    typical = np.average(model.expanded, axis=0, weights=np.maximum(model.weights, 1e-100) * ~collapsed)
    expanded = np.where(model.form.per_component(collapsed), model.expanded + typical, model.expanded)
    return Mixture.pooling(model.form, model.weights, model.means, expanded)


class Doubts(NamedTuple):
    components: np.ndarray  # (K,): those whose thinness earns nothing
    widths: np.ndarray  # (K, d): those that say nothing of how wide a sound component is


def spurious(model: Mixture, columns: Columns, ridge: float | None, n_rows: float) -> Doubts:
    """The components that have collapsed, or have barely the rows for a covariance.

    A heavy point mass is real, and so is a column that names the clusters by having one value in each.
    """
    rows = model.weights * n_rows
    scant = (rows < 2 * (model.n_features + 1)) & (model.covariance_type == "full")
    points, flat = columns.point_masses(model, ridge), columns.flattened(model, ridge)
    if not scant.any():
        flat &= ~flat.all(0)
    widths = flat | (scant | points)[:, None]
    return Doubts(widths.any(1) & ~(points & (model.weights > 0.01) & (rows > 20)), widths)


def unearned(model: Mixture, doubts: Doubts, reference: Mixture, reference_doubts: Doubts) -> float:
    """The log-likelihood a row that doubted components owe to being thinner than the reference's sound ones."""
    if not (doubted := doubts.components).any():
        return 0.0
    typical = _typical_widths(reference, ~reference_doubts.widths)
    return float(model.weights[doubted] @ np.log(np.hypot(1, typical / model.widths[doubted])).sum(1))


def _typical_widths(model: Mixture, sound: np.ndarray) -> np.ndarray:
    """In each column, the geometric mean of the sound widths. Where there is none, the spread of all the rows."""
    shares = model.weights[:, None] * sound
    overall = model.weights @ (model.deviations**2 + (model.means - model.weights @ model.means) ** 2)
    mean_logs = (shares * np.log(model.widths)).sum(0) / np.maximum(shares.sum(0), 1e-300)
    return np.where(shares.any(0), np.exp(mean_logs), np.sqrt(overall))

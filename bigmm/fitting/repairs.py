"""Components that have starved or collapsed."""

import numpy as np

from bigmm.fitting.columns import Columns
from bigmm.model.mixture import Mixture

STARVED_ROWS = 0.1  # a component that explains less than this many rows explains nothing


def reseeded(model: Mixture, starved: list[int], columns: Columns) -> Mixture:
    """Give each starved component half of the one that is widest for its weight. Others keep their places."""
    weights, means, expanded = model.weights.copy(), model.means.copy(), model.expanded.copy()
    deviations = model.deviations.copy()
    for k in starved:
        donor, column = np.unravel_index((weights[:, None] * deviations / columns.scales).argmax(), means.shape)
        axis = (
            expanded[donor, column]
            if model.form.correlated
            else expanded[donor] * (np.arange(means.shape[1]) == column)
        )
        offset = axis / deviations[donor, column] / 2
        weights[[donor, k]] = (weights[donor] + weights[k]) / 2
        means[k], means[donor] = means[donor] + offset, means[donor] - offset
        expanded[k], deviations[k] = expanded[donor], deviations[donor]
    return Mixture.pooling(model.form, weights, means, expanded)


def reinflated(model: Mixture, collapsed: np.ndarray) -> Mixture:
    """Give collapsed components the typical covariance of the rest, so that they can catch new rows."""
    if collapsed.all() or not collapsed.any():
        return model
    typical = np.average(model.expanded, axis=0, weights=np.maximum(model.weights, 1e-100) * ~collapsed)
    expanded = np.where(model.form.per_component(collapsed), model.expanded + typical, model.expanded)
    return Mixture.pooling(model.form, model.weights, model.means, expanded)


def unearned(model: Mixture, columns: Columns, ridge: float | None, n_rows: float) -> float:
    """The part of the mean log-likelihood that spurious components owe to being thinner than the rest.

    Those are components that have collapsed, or have barely the rows for a covariance. A heavy one
    that sits on a single point is no accident, and keeps its credit.
    """
    point_masses = columns.thin(model, ridge).all(1) & (model.weights > 0.05) & (model.weights * n_rows > 20)
    scant = (model.weights * n_rows < 2 * (model.n_features + 1)) & (model.covariance_type == "full")
    spurious = (columns.collapsed(model, ridge) | scant) & ~point_masses
    if not spurious.any():
        return 0.0
    return float(model.weights @ np.log(reinflated(model, spurious).widths / model.widths).sum(1))

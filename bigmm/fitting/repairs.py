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


def spurious(model: Mixture, columns: Columns, ridge: float | None, n_rows: float) -> np.ndarray:
    """The components that have collapsed, or have barely the rows for a covariance. A heavy point mass is real."""
    rows = model.weights * n_rows
    scant = (rows < 2 * (model.n_features + 1)) & (model.covariance_type == "full")
    real = columns.point_masses(model, ridge) & (model.weights > 0.01) & (rows > 20)
    return (columns.collapsed(model, ridge) | scant) & ~real


def unearned(model: Mixture, doubted: np.ndarray, reference: Mixture, reference_doubted: np.ndarray) -> float:
    """The log-likelihood a row that doubted components owe to being thinner than the reference's sound ones."""
    if not doubted.any() or reference_doubted.all():
        return 0.0
    shares = np.maximum(reference.weights, 1e-100) * ~reference_doubted
    typical = np.exp(np.average(np.log(reference.widths), axis=0, weights=shares))
    return float(model.weights[doubted] @ np.log(np.hypot(1, typical / model.widths[doubted])).sum(1))

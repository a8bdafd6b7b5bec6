"""Mixtures as vectors (log weights, means, covariance roots), and the likelihood's slope among them."""

import numpy as np

from bigmm.fitting.rules.updates import Rule
from bigmm.model.mixture import Mixture


def position(model: Mixture) -> np.ndarray:
    return _join(np.log(np.maximum(model.weights, 1e-300)), model.means, model.roots)


def gradient(model: Mixture, update: Mixture) -> np.ndarray:
    """Of the mean log-likelihood, by Fisher's identity. Read off the update, it vanishes at EM's fixed points."""
    form, shifts = model.form, update.means - model.means
    change, spread = update.covariances - model.covariances, form.spread(shifts, update.weights, model.factors)
    of_roots = form.root_gradient(model.roots, model.factors, change, spread)
    return _join(
        update.weights - model.weights,
        update.weights[:, None] * form.apply_precisions(model.precisions, shifts),
        form.information(update.weights, model.n_features) * of_roots,
    )


def precondition(model: Mixture, vector: np.ndarray) -> np.ndarray:
    """Apply the inverse of the complete-data information, which turns the gradient into about an EM step."""
    form, weights = model.form, np.maximum(model.weights, 1e-12)
    of_weights, of_means, of_roots = _split(model, vector)
    return _join(
        of_weights / weights,
        form.apply(model.covariances, of_means) / weights[:, None],
        form.root_step(model.roots, of_roots) / form.information(weights, model.n_features),
    )


def length(model: Mixture, step: np.ndarray) -> float:
    """The largest change that a step makes to any component, relative to that component."""
    of_weights, of_means, of_roots = _split(model, step)
    shift = np.vecdot(of_means, model.form.apply_precisions(model.precisions, of_means)).max()
    reweighting = abs(of_weights - model.weights @ of_weights).max()
    return max(float(reweighting), abs(float(shift)) ** 0.5, model.form.relative_size(model.factors, of_roots))


def model_at(update: Mixture, vector: np.ndarray, rule: Rule) -> Mixture:
    log_weights, means, roots = _split(update, vector)
    return rule.nearest(update, np.exp(log_weights - log_weights.max()), means.copy(), update.form.square(roots))


def _join(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, axis=None)


def _split(model: Mixture, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    k, d = model.means.shape
    return (vector[:k], vector[k : k + k * d].reshape(k, d), vector[k + k * d :].reshape(model.covariances.shape))

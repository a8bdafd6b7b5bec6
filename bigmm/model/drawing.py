"""Random rows from a mixture."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from bigmm.model.mixture import Mixture

_CACHED_VALUES, _MOST_VALUES = 2**17, 2**22  # in a piece
_ROWS_WORTH_A_PRODUCT = 64


def draw_into(mixture: "Mixture", rows: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> None:
    """Fill float64 `rows` with independent draws, and `labels` with the component of each."""
    step, shares = piece_rows(mixture), mixture.weights / mixture.weights.sum()
    room = np.empty((min(step, len(rows)), mixture.n_features + mixture.form.rank))
    for start in range(0, len(rows), step):
        piece = slice(start, start + step)
        counts = rng.multinomial(length := min(step, len(rows) - start), shares)
        noise, order = rng.standard_normal(out=room[:length]), rng.permutation(length)
        np.arange(len(counts)).repeat(counts).take(order, out=labels[piece], mode="clip")
        if _has_a_matrix_each(mixture):
            _in_groups(mixture, noise, counts).take(order, axis=0, out=rows[piece], mode="clip")
        else:
            mixture.means.take(labels[piece], axis=0, out=rows[piece], mode="clip")
            rows[piece] += _offsets(mixture, noise, labels[piece])


def piece_rows(mixture: "Mixture") -> int:
    """Few enough to stay in cache, unless that leaves too few for each component's matrix product."""
    wanted = _ROWS_WORTH_A_PRODUCT * mixture.means.size * _has_a_matrix_each(mixture)
    return max(min(max(wanted, _CACHED_VALUES), _MOST_VALUES) // mixture.n_features, 1)


def _has_a_matrix_each(mixture: "Mixture") -> bool:
    return mixture.form.layout in ("full", "factor")


def _in_groups(mixture: "Mixture", noise: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """So many rows of each component in turn, in the place of the noise."""
    rows, present, start = noise[:, : mixture.n_features], counts.nonzero()[0], 0
    for k, count in zip(present.tolist(), counts[present].tolist(), strict=True):
        own = slice(start, start := start + count)
        np.add(mixture.form.colour(mixture.roots[k], noise[own]), mixture.means[k], out=rows[own])
    return rows


def _offsets(mixture: "Mixture", noise: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """From the means of these components."""
    if mixture.form.layout == "tied":
        return mixture.form.colour(mixture.roots, noise)
    noise *= mixture.roots.take(labels, axis=0).reshape(len(labels), -1)
    return noise

"""Each column's scale and resolution, and the floor under the variances that follows from them."""

from dataclasses import dataclass

import numpy as np

from bigmm.model.forms import Form
from bigmm.model.gaps import has_gaps
from bigmm.model.mixture import Mixture

_THINNEST = 1e-11  # the least variance, as a share of the column's squared scale
_REDUNDANT = 1e-5  # the same for a column that adds nothing to the others; ample, so that its rounding is lost
_DEPENDENT = 1e-6  # what the earlier columns may leave unexplained of a dependent one, in its scale


@dataclass(frozen=True, eq=False)
class Columns:
    """Found from the distinct values in a sample, so outliers, repeats and gaps between clusters matter little."""

    centres: np.ndarray
    scales: np.ndarray
    steps: np.ndarray  # the grid that values are rounded to, or 0
    n_distinct: int  # the most in any column
    constant: tuple[int, ...]
    dependent: tuple[int, ...]  # linear combinations of earlier columns

    @classmethod
    def of(cls, rows: np.ndarray, find_dependent: bool) -> "Columns":
        if has_gaps(rows):  # a sample may have missed the few values of a column
            rows = np.where(np.isnan(rows).all(0), 0, rows)
        values, counts = _distinct_values(rows)
        quantiles = _quantiles(values, counts, np.linspace(0, 1, 17))
        centres, constant = quantiles[:, 8], counts == 1
        # Sixteenths of a Gaussian are typically a fifth of a deviation apart.
        scales = np.where(constant, np.where(centres == 0, 1, abs(centres)), 5 * np.median(np.diff(quantiles), axis=1))
        scales = np.maximum(scales, 1e-120)
        varying = np.flatnonzero(~constant)
        dependent = (
            varying[_dependent((rows - centres)[:, varying] / scales[varying])] if find_dependent else varying[:0]
        )
        steps = _grid_steps(values, counts)
        return cls(
            centres, scales, steps, int(counts.max()), (*np.flatnonzero(constant).tolist(),), (*dependent.tolist(),)
        )

    def floor(self, form: Form) -> np.ndarray:
        """Below a variance of step^2 / 4, a component would be rewarded for sitting on one grid value."""
        relative = np.where(self._redundant(form), _REDUNDANT, _THINNEST)
        return np.maximum(self.steps**2 / 4, relative * self.scales**2)

    def thin(self, model: Mixture, ridge: float | None) -> np.ndarray:
        """For each component and useful column, whether it rests on the floor or ridge where the data is far wider."""
        limit = np.minimum(30 * np.maximum(self.floor(model.form), ridge or 0), 1e-4 * self.scales**2)
        return (model.widths**2 < limit)[:, ~self._redundant(model.form)]

    def collapsed(self, model: Mixture, ridge: float | None) -> np.ndarray:
        thin = self.thin(model, ridge)
        return thin.sum(1) >= (max(thin.shape[1], 1) if model.covariance_type == "spherical" else 1)

    def _redundant(self, form: Form) -> np.ndarray:
        redundant = np.zeros(len(self.scales), bool)
        redundant[list(self.constant + self.dependent * form.correlated)] = True
        return redundant


def _distinct_values(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A line for each column: its distinct values in order, then NaN. Also how many there are."""
    ordered = np.sort(rows.T.astype(float, order="C"))
    ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]] = np.nan
    ordered.sort()
    return ordered, np.isfinite(ordered).sum(1)


def _quantiles(values: np.ndarray, counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    places = (counts[:, None] - 1) * shares
    below, above = (np.take_along_axis(values, ends.astype(int), 1) for ends in (np.floor(places), np.ceil(places)))
    return below + (above - below) * (places % 1)


def _grid_steps(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The median gap, or else the least, if most gaps are whole multiples of it."""
    steps = np.zeros(len(values))
    if counts.max() > 1:
        gaps = np.sort(np.diff(values))
        for step in gaps[:, :1], np.take_along_axis(gaps, np.maximum(counts[:, None] - 2, 0) // 2, 1):
            multiples = gaps / step
            on_grid = (abs(multiples - multiples.round()) < 0.02) & (multiples > 0.5) & (multiples < 1e6)
            steps = np.where(on_grid.sum(1) > 0.7 * (counts - 1), step[:, 0], steps)
    return steps


def _dependent(scaled: np.ndarray) -> np.ndarray:
    scaled = scaled[~np.isnan(scaled).any(1)] if has_gaps(scaled) else scaled
    n_rows, d = scaled.shape
    if not 1 < d < n_rows - 1:
        return np.zeros(d, bool)
    unexplained = abs(np.diagonal(np.linalg.qr(scaled - scaled.mean(0), mode="r")))
    return unexplained < _DEPENDENT * np.sqrt(n_rows)

"""How a fit went: its steps, and the candidates of a sweep."""

from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bigmm.apps.plots import style
from bigmm.apps.plots.planes import show_view
from bigmm.apps.plots.scene import Columns, Scene
from bigmm.errors import SettingsError
from bigmm.fitting.summary import candidate_table
from bigmm.fitting.trail import Stop

MOST_FOLLOWED = 20
_MOST_OUTLINES = 8  # for each component
_LEAST_SPAN = 1e-3  # of the likelihood's axis, so that rounding does not look like a climb
_DASHES = {"bic": "-", "aic": "--", "icl": ":"}

Candidate = str | int | None


def likelihood(model: Any, *, candidate: Candidate = None, ax: Axes | None = None) -> Axes:
    """The mean log-likelihood by step, with a line for each size of sample. Only one line's values are comparable."""
    result = Scene.of(model, n_rows=0, candidate=candidate).result
    if not result.fitted.history:
        raise SettingsError("This model has no history: it was not fitted by bigmm, or has not taken a step yet.")
    history = [(0 if result.stream else n_rows, value) for n_rows, value in result.fitted.history]
    ax, sizes = style.axes(ax), list(dict.fromkeys(n_rows for n_rows, _ in history))
    for n_rows, entries in groupby(enumerate(history), key=lambda entry: entry[1][0]):
        steps, values = zip(*((step, value) for step, (_, value) in entries), strict=True)
        is_all = n_rows == result.n_rows
        label = f"all {n_rows:,} rows" if is_all else f"sample of {n_rows:,}" if n_rows else "the latest batch"
        colour = style.INK if is_all else style.colours(sizes.index(n_rows))
        ax.plot(steps, values, marker="o" if len(steps) <= 60 else "", markersize=3.5, color=colour, label=label)
    ax.legend(frameon=False)
    if np.ptp(limits := ax.get_ylim()) < _LEAST_SPAN:
        ax.set_ylim(np.mean(limits) + np.array([-0.5, 0.5]) * _LEAST_SPAN)
    ax.ticklabel_format(axis="y", useOffset=False)
    return _by_step(ax, "log-likelihood a row")


def weights(model: Any, *, candidate: Candidate = None, ax: Axes | None = None) -> Axes:
    """The components' weights by step."""
    trail, ax = _trail(Scene.of(model, n_rows=0, candidate=candidate)), style.axes(ax)
    table, last = np.array([stop.mixture.weights for stop in trail]), trail[-1].mixture
    few = last.n_components <= style.MOST_NUMBERED
    for k in style.heaviest(last, 200):
        ax.plot([stop.step for stop in trail], table[:, k], color=style.colours(k), linewidth=1.5 if few else 0.6)
    ax.set_ylim(0, 1.08 * table.max())
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return _by_step(ax, "weight")


def ellipses(model: Any, columns: Columns = None, *, candidate: Candidate = None, ax: Axes | None = None) -> Axes:
    """The heaviest components' ellipses, from faint at the first step to solid at the last, and their means' paths.

    For a model of one column, each mean by step, in a band of two standard deviations.
    """
    scene = Scene.of(model, n_rows=0, candidate=candidate)
    trail, followed = _trail(scene), style.heaviest(scene.mixture, MOST_FOLLOWED)
    if scene.result.n_features == 1 and columns is None:
        return _bands(style.axes(ax), trail, followed, scene.names[0])
    view, ax = scene.view(columns), style.axes(ax)
    models = [view.project(stop.mixture) for stop in trail]
    earlier = models[: -1 : -(-len(models) // _MOST_OUTLINES)]
    for seen, alpha in zip(earlier, np.linspace(0.25, 0.55, len(earlier)), strict=True):
        style.add_ellipses(ax, seen, followed, linewidth=0.7, alpha=alpha)
    style.add_ellipses(ax, models[-1], followed, linewidth=1.6)
    for k in followed:
        path = np.array([seen.means[k] for seen in models])
        ax.plot(*path.T, color=style.colours(k), linewidth=1, marker="o", markersize=4, markevery=[-1])
    return show_view(ax, view)


def criteria(model: Any, *, candidate: Candidate = None, ax: Axes | None = None) -> Axes:
    """BIC and AIC, and ICL if it chose, against the number of components, for each covariance form of a sweep."""
    result = Scene.of(model, n_rows=0, candidate=candidate).result
    table = [row for row in candidate_table(result) if row["bic"] is not None]
    if not table:
        raise SettingsError(
            "This model has no BIC: it was not fitted by bigmm, or has not been scored on all rows yet."
        )
    ax, forms = style.axes(ax), list(dict.fromkeys(row["covariance_type"] for row in table))
    for i, form in enumerate(forms):
        rows = sorted((row for row in table if row["covariance_type"] == form), key=lambda row: row["n_components"])
        for name in dict.fromkeys(["bic", "aic", result.criterion]):
            look = {"color": style.colours(i), "markersize": 3.5, "marker": "o" if name == result.criterion else "."}
            counts, values = ([row[field] for row in rows] for field in ("n_components", name))
            ax.plot(counts, values, linestyle=_DASHES[name], label=f"{name.upper()}, {form}", **look)
    for row in (row for row in table if row["chosen"]):
        ring = {"markersize": 11, "markerfacecolor": "none", "color": style.INK}
        ax.plot(row["n_components"], row[result.criterion], "o", label=row["candidate"], **ring)
    ax.legend(frameon=False, ncols=1 + (len(forms) > 2))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="components", ylabel="criterion (lower is better)")
    return ax


def _trail(scene: Scene) -> tuple[Stop, ...]:
    if not (trail := scene.result.fitted.trail):
        raise SettingsError(
            "The models on the way were not kept: this one is very large, has taken no step, or was not fitted here."
        )
    return trail


def _bands(ax: Axes, trail: tuple[Stop, ...], followed: np.ndarray, name: str) -> Axes:
    steps = [stop.step for stop in trail]
    for k in followed:
        means, deviations = np.array([(stop.mixture.means[k, 0], stop.mixture.deviations[k, 0]) for stop in trail]).T
        colour = style.colours(k)
        ax.fill_between(steps, means - 2 * deviations, means + 2 * deviations, color=colour, alpha=0.15, linewidth=0)
        ax.plot(steps, means, color=colour)
    return _by_step(ax, name)


def _by_step(ax: Axes, name: str) -> Axes:
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    style.name_axes(ax, "step", name)
    return ax

"""The model in two dimensions: clusters, contours and a surface.

`columns` is a pair of names or positions, or "pca" for the first two principal components of the standardised
columns. By default it is "pca" where there are over two columns and they are correlated, and otherwise the two
columns that separate the components most.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from bigmm.apps.plots import style
from bigmm.apps.plots.histograms import histogram
from bigmm.apps.plots.scene import Columns, Scene, View
from bigmm.engine.glimpse import Reservoir
from bigmm.errors import SettingsError
from bigmm.model.mixture import Mixture
from bigmm.wording import counted

MOST_POINTS = 5000
_MOST_ELLIPSES = 1000
_CONTOUR_SHARES = 0.99, 0.95, 0.8, 0.5, 0.2
_CONTOUR_COLOURS = "#edf3fb", "#d5e4f6", "#aecaed", "#7ba8df", "#447fcb"
_HEIGHT_COLOURS = LinearSegmentedColormap.from_list("height", [*_CONTOUR_COLOURS, "#1f4f96", "#10274d"], gamma=0.5)


def clusters(model: Any, X: Any = None, columns: Columns = None, *, ax: Axes | None = None, **options: Any) -> Axes:
    """Rows in the colour of their likeliest component, and the ellipse that holds 95% of each component.

    A model of one column gets its histogram.
    """
    scene = Scene.of(model, X, **options)
    if scene.result.n_features == 1 and columns is None:
        return histogram(scene, ax=ax)
    view, ax = scene.view(columns), style.axes(ax)
    _scatter(ax, view, style.colours(scene.labels[view.shown]), alpha=0.5)
    if len(shown := style.heaviest(view.model, _MOST_ELLIPSES)) <= style.MOST_NUMBERED:
        style.add_ellipses(ax, view.model, shown, linewidth=1.5)
        style.add_numbers(ax, view.model.means, shown)
    else:  # light components fade, or they would hide the rest
        strengths = 0.15 + 0.75 * view.model.weights / view.model.weights.max()
        for i in shown:
            style.add_ellipses(ax, view.model, [i], linewidth=0.7, alpha=strengths[i])
    return show_view(ax, view)


def density(model: Any, X: Any = None, columns: Columns = None, *, ax: Axes | None = None, **options: Any) -> Axes:
    """Contours of the density, around 20, 50, 80, 95 and 99% of the mass, behind the rows.

    A model of one column gets its histogram.
    """
    scene = Scene.of(model, X, **options)
    if scene.result.n_features == 1 and columns is None:
        return histogram(scene, ax=ax)
    view, ax = scene.view(columns), style.axes(ax)
    xs, ys, heights = _heights(view, 200)
    # The level with a share of the mass above it, from the sorted cells.
    descending = np.sort(heights, None)[::-1]
    masses = descending.cumsum() * (xs[1] - xs[0]) * (ys[1] - ys[0])
    levels = np.unique(descending[np.minimum(masses.searchsorted(_CONTOUR_SHARES), len(masses) - 1)])
    filled = ax.contourf(xs, ys, heights, [*levels, 2 * heights.max()], colors=_CONTOUR_COLOURS[-len(levels) :])
    filled.set(edgecolor="#5d8fd0", linewidth=0.4, antialiased=True)
    filled.set_rasterized(view.model.n_components > style.MOST_NUMBERED)
    _scatter(ax, view, np.full(len(view.points), style.INK), alpha=0.3, size=0.5)
    return show_view(ax, view)


def surface(model: Any, X: Any = None, columns: Columns = None, *, ax: Axes | None = None, **options: Any) -> Axes:
    """The density as a surface. `ax` must have ``projection="3d"``. Rows only widen the limits, so none are sought."""
    if ax is not None and ax.name != "3d":
        raise SettingsError("A surface needs 3D axes. Make them with figure.add_subplot(projection='3d').")
    view = Scene.of(model, X, **({"n_rows": 0} if X is None else {}) | options).view(columns)
    space, (xs, ys, heights) = style.axes(ax, projection="3d"), _heights(view, 70)
    grid = np.meshgrid(xs, ys)
    space.plot_surface(
        *grid, heights, rcount=len(ys), ccount=len(xs), cmap=_HEIGHT_COLOURS, antialiased=False, rasterized=True
    )
    space.set(zticks=[], zlim=(0, heights.max()))
    space.view_init(elev=38, azim=-65)
    space.set_box_aspect((4, 4, 2.4))
    space.grid(False)
    space.locator_params(nbins=4)
    for axis in space.xaxis, space.yaxis, space.zaxis:
        axis.pane.set_visible(False)
    space.zaxis.line.set_visible(False)
    style.name_axes(space, *view.titles)
    return space


def show_view(ax: Axes, view: View) -> Axes:
    """Set the limits and titles, and count in a corner the components that lie outside."""
    ax.set(xlim=view.limits[0], ylim=view.limits[1])
    style.name_axes(ax, *view.titles)
    means, (low, high) = view.model.means[view.model.weights > 0], view.limits.T
    if n_outside := int(((means < low) | (means > high)).any(1).sum()):
        note = f"{counted(n_outside, 'light component')} out of view"
        ax.text(0.99, 0.99, note, transform=ax.transAxes, ha="right", va="top", color=style.GREY, fontsize="small")
    return ax


def _scatter(ax: Axes, view: View, colours: np.ndarray, alpha: float, size: float = 1.0) -> None:
    """A point's area follows its weight, within limits."""
    if not len(view.points):
        return
    reservoir = Reservoir(MOST_POINTS, np.random.default_rng(0))
    reservoir.add(np.arange(len(view.points)), view.weights)
    kept, weights = reservoir.content()
    kept, area = kept.astype(int), size * np.clip(350 / np.sqrt(len(kept)), 5, 22)
    areas = area * np.clip(weights / weights.mean(), 0.1, 20)
    xs, ys = view.points[kept].T
    ax.scatter(xs, ys, areas, colours[kept], alpha=alpha, linewidths=0, rasterized=True)


def _heights(view: View, n_cells: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The density on a grid, blurred by a fraction of a cell so that no narrow component falls through it."""
    xs, ys = (np.linspace(low, high, n_cells) for low, high in view.limits)
    blur = np.diag((np.diff(view.limits)[:, 0] / n_cells / 2) ** 2)
    model = Mixture("full", view.model.weights, view.model.means, view.model.covariances + blur)
    heights = np.zeros((n_cells, n_cells))
    for weight, mean, reach, factor in zip(
        model.weights, model.means, 6 * model.deviations, model.factors, strict=True
    ):
        i, j = (slice(*axis.searchsorted([at - r, at + r])) for axis, at, r in zip((xs, ys), mean, reach, strict=True))
        (a, b), (_, c) = factor
        x, y = xs[i] - mean[0], ys[j, None] - mean[1]
        heights[j, i] += weight * a * c / (2 * np.pi) * np.exp(-((a * x) ** 2 + (b * x + c * y) ** 2) / 2)
    return xs, ys, heights

"""Which plots the page has, as SVG. The browser sets their text, so it needs no font of ours for any script."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.figure import Figure
from PIL import Image

from bigmm.apps import plots
from bigmm.apps.plots.course import MOST_FOLLOWED
from bigmm.apps.plots.scene import Scene
from bigmm.apps.plots.style import GREY, INK

_MOST_HISTOGRAMS = 12
_LEADING, _WIDE, _HALF, _THIRD, _SMALL = (5.2, 4.9), (5.6, 3.2), (4.6, 3.7), (3.9, 3.1), (3.4, 2.0)  # inches
_RASTER = re.compile(rb'(<image xlink:href="data:image/png;base64,)([^"]*)')
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bigmm",  # so that one model gives one page
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Helvetica", "Arial", "sans-serif"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    **dict.fromkeys(["xtick.color", "ytick.color"], "#5b6673"),
    **dict.fromkeys(["text.color", "axes.labelcolor"], INK),
}


class Picture(NamedTuple):
    title: str
    caption: str
    address: str  # a data: URL


class Gallery(NamedTuple):
    model: list[Picture]
    histograms: list[Picture]
    course: list[Picture]
    sweep: list[Picture]


def gallery(scene: Scene) -> Gallery:
    """Drawn without pyplot and in a style of our own, so the caller's figures, backend and settings are untouched."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return Gallery(*(list(section(scene)) for section in (_model, _histograms, _course, _sweep)))


def _model(scene: Scene) -> Iterator[Picture]:
    if (d := scene.result.n_features) == 1:
        caption = "The black line is the mixture's density, and each coloured line one component's part of it."
        yield Picture("Density", caption, _drawn(partial(plots.histogram, scene), _WIDE))
        return
    ellipses = "Each ellipse holds 95% of its component."
    ellipses += " Rows have the colour of their likeliest component." if scene.sample else ""
    if scene.prefers_principal_components:
        caption = f"The {d:,} columns, standardised, in the plane where they vary most. {ellipses}"
        yield Picture("Components, seen in all columns", caption, _drawn(partial(plots.clusters, scene, None, "pca")))
    pair = scene.overall.most_separating(2)
    which = "the columns that separate them most" if scene.mixture.n_components > 1 else "the first two columns"
    title = "Components" if d == 2 else f"Components, in {which}"
    first, rest = (_HALF, _HALF) if scene.prefers_principal_components else (_LEADING, _THIRD)
    yield Picture(title, ellipses, _drawn(partial(plots.clusters, scene, None, pair), first))
    caption = "From dark to light, the contours enclose 20, 50, 80, 95 and 99% of the model's mass."
    yield Picture("Density", caption, _drawn(partial(plots.density, scene, None, pair), rest))
    caption = "The same density, as height."
    yield Picture("Density surface", caption, _drawn(partial(_surface, scene, pair), rest, projection="3d"))


def _histograms(scene: Scene) -> Iterator[Picture]:
    for j in scene.overall.most_separating(_MOST_HISTOGRAMS) if scene.result.n_features > 1 else ():
        yield Picture(scene.names[j], "", _drawn(partial(_small_histogram, scene, j), _SMALL, layout="none"))


def _course(scene: Scene) -> Iterator[Picture]:
    fitted, k = scene.result.fitted, scene.mixture.n_components
    if len(fitted.history) > 1 and (k > 1 or scene.result.gaps):  # or else one step is exact
        caption = "The mean over rows, at each step."
        if len({n_rows for n_rows, _ in fitted.history}) > 1 and not scene.result.stream:
            caption += " Each line is on other rows, so it may lie above or below the one before."
        yield Picture("Log-likelihood", caption, _drawn(partial(plots.likelihood, scene), _THIRD))
    if len(fitted.trail) > 1 and k > 1:
        yield Picture("Weights", "Each component's share of the rows.", _drawn(partial(plots.weights, scene), _THIRD))
        caption = "Faint ellipses are earlier steps, and lines are the paths of the means."
        if scene.result.n_features == 1:
            caption = "Each mean, with two standard deviations on either side."
        caption += f" These are the {MOST_FOLLOWED} heaviest components." if k > MOST_FOLLOWED else ""
        yield Picture("Components, step by step", caption, _drawn(partial(plots.ellipses, scene), _THIRD))


def _sweep(scene: Scene) -> Iterator[Picture]:
    if sum(fitted.log_likelihood is not None for fitted in scene.result.candidates) > 1:
        caption = "The ring marks the model on this page."
        yield Picture("Information criteria", caption, _drawn(partial(plots.criteria, scene)))


def _surface(scene: Scene, pair: list[int], ax: Any) -> None:
    plots.surface(scene, None, pair, ax=ax)
    ax.figure.set_layout_engine("none")  # which cannot see the labels of 3D axes
    ax.set_position((0, 0.08, 0.95, 1.02))


def _small_histogram(scene: Scene, column: int, ax: Any) -> None:
    """With fixed margins, as working them out would take longer than the drawing."""
    plots.histogram(scene, None, column, ax=ax)
    ax.set(position=(0.09, 0.21, 0.82, 0.77), xlabel="")
    ax.yaxis.set_visible(False)
    ax.spines["left"].set_visible(False)
    ax.locator_params("x", nbins=4)


def _drawn(
    plot: Callable[..., Any], size: tuple[float, float] = _HALF, layout: Any = "constrained", **axes: Any
) -> str:
    figure, svg = Figure(size, layout=layout), io.BytesIO()
    plot(ax=figure.add_subplot(**axes))
    figure.savefig(svg, format="svg", dpi=150, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return f"data:image/svg+xml;base64,{base64.b64encode(_RASTER.sub(_in_256_colours, svg.getvalue())).decode()}"


def _in_256_colours(match: re.Match[bytes]) -> bytes:
    """Points and surfaces are pixels, and most of the page. With a palette they take a third of the room."""
    png = io.BytesIO()
    Image.open(io.BytesIO(base64.b64decode(match[2]))).quantize().save(png, "PNG")
    return match[1] + base64.b64encode(png.getvalue())

"""The components and the columns, in the data's own units, cut down to what a page can hold."""

from typing import NamedTuple

import numpy as np

from bigmm.apps.plots import style
from bigmm.apps.plots.directions import Overall
from bigmm.apps.plots.scene import Scene
from bigmm.model.mixture import Mixture
from bigmm.model.rounding import mean_and_deviation
from bigmm.sources.projection import Projection
from bigmm.sources.table import made_up_names

_MOST_COMPONENTS, _MOST_COLUMNS, _MOST_CELLS = 500, 200, 4000
_TINTS = -1.5, -0.9, -0.4, 0.4, 0.9, 1.5  # offsets, in overall deviations, at which a cell's tint changes
_MOST_TRAITS, _LEAST_TRAIT = 3, 0.5


class Spread(NamedTuple):
    mean: str
    deviation: str

    @classmethod
    def of(cls, mean: float, deviation: float) -> "Spread":
        return cls(*(text.replace("-", "\N{MINUS SIGN}") for text in mean_and_deviation(mean, deviation, ",")))


class Component(NamedTuple):
    number: int
    colour: str
    weight: float
    cells: list[tuple[Spread, int]]  # each with its tint, from 0 for far below the overall mean to 6 for far above
    traits: list[tuple[str, bool]]  # the columns in which it stands out most, and whether it is high there


class Components(NamedTuple):
    names: list[str]
    rows: list[Component]


class Column(NamedTuple):
    name: str
    spread: Spread
    separation: float
    n_gaps: int


def components(scene: Scene) -> Components:
    """The heaviest components, in the columns that separate them most."""
    mixture, names = scene.mixture, scene.names
    if projection := scene.result.intake.projection:
        mixture, names = _restored(mixture, projection), projection.columns or made_up_names(len(projection.mean))
    overall, numbers = Overall.of(mixture), style.heaviest(scene.mixture, _MOST_COMPONENTS).tolist()
    offsets, shown = overall.offsets, overall.most_separating(min(_MOST_CELLS // len(numbers), _MOST_COLUMNS))
    means, deviations, tints = mixture.means, mixture.deviations, np.digitize(offsets, _TINTS)

    def component(k: int) -> Component:
        cells = [(Spread.of(means[k, j], deviations[k, j]), int(tints[k, j])) for j in shown]
        furthest = np.argsort(-abs(offsets[k]))[:_MOST_TRAITS]
        traits = [(names[j], offsets[k, j] > 0) for j in furthest if abs(offsets[k, j]) >= _LEAST_TRAIT]
        return Component(k, str(style.colours(k)), mixture.weights[k], cells, traits)

    return Components([names[j] for j in shown], list(map(component, numbers)))


def _restored(mixture: Mixture, projection: Projection) -> Mixture:
    """In the columns from before a projection, over which the variance that it dropped is spread evenly."""
    axes, dropped = projection.axes, projection.total_variance * max(1 - projection.share_explained, 1e-12)
    variances = [(covariance @ axes * axes).sum(0) for covariance in mixture.as_plain(correlated=True).covariances]
    return Mixture(
        "diag", mixture.weights, projection.restored(mixture.means), np.add(variances, dropped / axes.shape[1])
    )


def columns(scene: Scene) -> list[Column]:
    """Those that separate the components most come first."""
    overall, gaps = scene.overall, scene.result.gaps
    return [
        Column(
            scene.names[j],
            Spread.of(overall.means[j], overall.deviations[j]),
            overall.separation[j],
            gaps.by_column[j] if gaps else 0,
        )
        for j in overall.ranking[:_MOST_COLUMNS]
    ]

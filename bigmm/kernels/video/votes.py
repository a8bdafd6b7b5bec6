"""Each pixel of a frame meets its mixture: it votes on being foreground, and is learnt.

A frame is (row, column, 1 or 3 channels) of bytes, with room to read one register beyond its end.
"""

from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper, kernel
from bigmm.kernels.lanes import any_above
from bigmm.kernels.vectors import Vector, if_greater, item, zero_register
from bigmm.kernels.video import mixtures as mixture
from bigmm.kernels.video.byte_vectors import LANES, at_least, at_most, load_colours, load_levels, sqrt, store_levels
from bigmm.kernels.video.mixtures import TINY, Colour, Mixtures, Spread, get, mean_product, put
from bigmm.kernels.video.planes import CHANGED, CLEAR, FULL_VOTE, HALF_VOTE, OBJECT, PATCHY, UNSHADED, Planes, place

CLIPPED = 250.0  # a level above this may stand for any brighter one

_BRIGHTNESS_FLOOR, _TINT_FLOOR = 2.0, 3.0  # added to variances, in squared levels
_BRIGHTNESS_SHARE, _TINT_SHARE = 0.02, 0.01  # of the background's level, added to standard deviations in quadrature
_UNREST_TOLERANCE = 6.0  # a pixel that is always a false alarm has its squared threshold raised by this multiple

_DARKEST_SHADE, _BRIGHTEST_SHADE = 0.4, 1.05  # beyond these, a change of brightness alone is an object
_SHADOW_TINT = 4.0  # in variances
_SKY_TINT = 0.03  # the light that is left in a shadow has a colour of its own
_SHADOW_ROUGHNESS = 1.25  # in standard deviations


class Rates(NamedTuple):
    """How much of a frame is learnt: by its pixels' last verdicts, and of unrest."""

    clear: float
    changed: float
    object: float
    patchy: float
    stale: float
    unrest: float


@helper
def read_colours(frame: np.ndarray, y: int, column: int) -> Colour:
    """The pixels of one of a row's registers."""
    index = (y * frame.shape[1] + column * LANES) * frame.shape[2]
    if frame.shape[2] == 3:
        return load_colours(frame, index)
    grey = load_levels(frame, index)
    return grey, grey, grey


@helper
def level_at(frame: np.ndarray, y: int, x: int, channel: int) -> float:
    return float(item(frame, (y * frame.shape[1] + x) * frame.shape[2] + min(channel, frame.shape[2] - 1)))


@kernel
def start_from(frame: np.ndarray, mixtures: Mixtures) -> None:
    height, n_columns = mixtures.weights.shape[:2]
    for y in range(height):
        for column in range(n_columns):
            mixture.begin(mixtures, y * n_columns + column, read_colours(frame, y, column))


@kernel
def vote_and_learn(
    frame: np.ndarray, mixtures: Mixtures, planes: Planes, threshold: float, rates: Rates, top: int, bottom: int
) -> None:
    """Fill in the votes, shades and leeway of a band of rows."""
    n_columns, zero = mixtures.weights.shape[1], zero_register(mixtures.weights)
    for y in range(top, bottom):
        for column in range(n_columns):
            colour, pixel = read_colours(frame, y, column), place(planes.votes, y, column * LANES)
            _visit(mixtures, y * n_columns + column, planes, pixel, colour, threshold * threshold, rates)
        store_levels(planes.votes, place(planes.votes, y, frame.shape[1]), zero)  # lanes beyond the row
        store_levels(planes.shades, place(planes.votes, y, frame.shape[1]), zero)


@helper
def _visit(
    mixtures: Mixtures, register: int, planes: Planes, pixel: int, seen: Colour, gate: float, rates: Rates
) -> None:
    components, at = mixtures.components, mixture.locate(mixtures, 0, register)
    mean, verdict = mixture.mean_of(components, at), load_levels(planes.verdicts, pixel)
    colour = _unclipped(seen[0], mean[0]), _unclipped(seen[1], mean[1]), _unclipped(seen[2], mean[2])
    power, rate = mean_product(mean, mean) + 1, _rate(verdict, rates)
    floors = power * _BRIGHTNESS_SHARE**2 + _BRIGHTNESS_FLOOR, power * _TINT_SHARE**2 + _TINT_FLOOR
    distance, shade = mixture.squared_distance(components, at, colour, floors), mean_product(colour, mean) / power
    leeway = zero_register(components) + 255
    if any_above(distance, gate):
        leeway = if_greater(distance, gate, _leeway(colour, mean, mixture.variances_of(components, at), shade), leeway)
        distance = mixture.learn_unusual(mixtures, register, colour, rate, floors, distance, gate)
    else:
        mixture.learn_usual(mixtures, register, colour, rate)
    unrest = get(mixtures.unrest, 0, register)
    false_alarm = if_greater(verdict, CLEAR, TINY, if_greater(load_levels(planes.votes, pixel), HALF_VOTE, 1.0, TINY))
    put(mixtures.unrest, 0, register, unrest + (false_alarm - unrest) * rates.unrest)
    vote = distance * (HALF_VOTE / gate) / (unrest * _UNREST_TOLERANCE + 1)
    store_levels(planes.votes, pixel, at_most(vote, FULL_VOTE))
    store_levels(planes.shades, pixel, at_most(at_least(shade * UNSHADED, 0.0), 255.0))
    store_levels(planes.leeway, pixel, leeway)


@helper
def _unclipped(level: Vector, mean: Vector) -> Vector:
    return if_greater(level, CLIPPED, at_least(mean, level), level)


@helper
def _rate(verdict: Vector, rates: Rates) -> Vector:
    rate = if_greater(verdict, CLEAR, rates.changed, rates.clear)
    if any_above(verdict, CHANGED):
        rate = if_greater(verdict, OBJECT, rates.patchy, if_greater(verdict, CHANGED, rates.object, rate))
        rate = if_greater(verdict, PATCHY, rates.stale, rate)
    return rate


@helper
def _leeway(colour: Colour, mean: Colour, variances: Spread, shade: Vector) -> Vector:
    """The noise of the shade where the colour could be the mean in shadow, and 0 where it could not."""
    power = mean_product(mean, mean) + 1
    stray = colour[0] - shade * mean[0], colour[1] - shade * mean[1], colour[2] - shade * mean[2]
    tint = variances[1] + _TINT_FLOOR + power * (1 - shade) * (1 - shade) * _SKY_TINT**2
    noise = sqrt((variances[0] + _BRIGHTNESS_FLOOR) / power)
    leeway = at_most(noise * (_SHADOW_ROUGHNESS * UNSHADED) + 1, 255.0)
    leeway = if_greater(mean_product(stray, stray), tint * _SHADOW_TINT, 0.0, leeway)
    return if_greater(shade, _DARKEST_SHADE, if_greater(shade, _BRIGHTEST_SHADE, 0.0, leeway), 0.0)

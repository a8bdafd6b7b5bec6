"""A mixture for each pixel of a video, after Stauffer and Grimson (1999), a register of pixels at a time.

A component has a mean colour, a variance of brightness, and a variance of tint, which is the rest of a colour.
The heaviest comes first. Most registers match it in every lane, and then the others are not even read.
"""

from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.lanes import any_above
from bigmm.kernels.vectors import Vector, if_greater, item, load_register, store, zero_register
from bigmm.kernels.video.byte_vectors import LANES, at_least, at_most
from bigmm.kernels.video.planes import aligned_zeros

N_COMPONENTS = 4
RED, GREEN, BLUE, BRIGHTNESS_VARIANCE, TINT_VARIANCE, N_FIELDS = range(6)
TINY = 1e-6  # keeps all that decays away from subnormal numbers, which are slow

_BACKGROUND_WEIGHT = 0.1  # a lighter component is a passing object
_HEAVIEST_NEWCOMER = 0.02  # whatever the rate: its verdict comes only with the next frame
_FIRST_VARIANCES = 80.0, 20.0  # in squared levels, of brightness and of tint
_NEW_VARIANCES = 120.0, 15.0
_MEAN_PACE, _VARIANCE_PACE = 2.0, 3.5  # colours are forgotten this much sooner than weights
_LONGEST_STEP = 0.1  # to which those paces may lead

Colour = tuple[Vector, Vector, Vector]
Spread = tuple[Vector, Vector]  # of brightness, and of tint


class Mixtures(NamedTuple):
    """The registers of each row are numbered in turn. The last lanes of a row may belong to no pixel."""

    components: np.ndarray  # component, row, register, field, lane
    weights: np.ndarray  # row, register, component, lane
    unrest: np.ndarray  # row, register, lane: how often the pixel has been a false alarm

    @classmethod
    def blank(cls, height: int, width: int) -> "Mixtures":
        grid = height, -(-width // LANES)
        shapes = (N_COMPONENTS, *grid, N_FIELDS, LANES), (*grid, N_COMPONENTS, LANES), (*grid, LANES)
        return cls(*(aligned_zeros(shape, np.float32) for shape in shapes))

    def heaviest_means(self) -> np.ndarray:
        """Row, column, channel."""
        return self.components[0, :, :, :3].transpose(0, 1, 3, 2).reshape(len(self.weights), -1, 3)


@helper
def field_at(mixtures: Mixtures, y: int, x: int, field: int) -> float:
    """A field of one pixel's heaviest component."""
    register = y * mixtures.weights.shape[1] + x // LANES
    return item(mixtures.components, locate(mixtures, 0, register) + field * LANES + x % LANES)


@helper
def locate(mixtures: Mixtures, k: int, register: int) -> int:
    """The flat index at which a component starts."""
    return k * (mixtures.components.strides[0] // 4) + register * N_FIELDS * LANES


@helper
def get(components: np.ndarray, at: int, field: int) -> Vector:
    return load_register(components, at + field * LANES)


@helper
def put(components: np.ndarray, at: int, field: int, value: Vector) -> None:
    store(components, at + field * LANES, value)


@helper
def mean_of(components: np.ndarray, at: int) -> Colour:
    return get(components, at, RED), get(components, at, GREEN), get(components, at, BLUE)


@helper
def variances_of(components: np.ndarray, at: int) -> Spread:
    return get(components, at, BRIGHTNESS_VARIANCE), get(components, at, TINT_VARIANCE)


@helper
def mean_product(a: Colour, b: Colour) -> Vector:
    return (a[0] * b[0] + a[1] * b[1] + a[2] * b[2]) * (1 / 3)


@helper
def _squares(colour: Colour, mean: Colour) -> Spread:
    """The mean square of the difference, in two parts: along grey, and across it."""
    error = colour[0] - mean[0], colour[1] - mean[1], colour[2] - mean[2]
    brightness = (error[0] + error[1] + error[2]) * (1 / 3)
    return brightness * brightness, at_least(mean_product(error, error) - brightness * brightness, TINY)


@helper
def squared_distance(components: np.ndarray, at: int, colour: Colour, floors: Spread) -> Vector:
    squares, variances = _squares(colour, mean_of(components, at)), variances_of(components, at)
    brightness, tint = variances[0] + floors[0], variances[1] + floors[1]
    return (squares[0] * tint + squares[1] * brightness) / (brightness * tint)


@helper
def begin(mixtures: Mixtures, register: int, colour: Colour) -> None:
    zero = zero_register(mixtures.weights)
    variances = zero + _FIRST_VARIANCES[0], zero + _FIRST_VARIANCES[1]
    for k in range(N_COMPONENTS):
        _replace(mixtures.components, locate(mixtures, k, register), zero + 1, colour, variances)
        put(mixtures.weights, _weights_at(register), k, zero + (TINY if k else 1.0))
    put(mixtures.unrest, 0, register, zero)


@helper
def learn_usual(mixtures: Mixtures, register: int, colour: Colour, rate: Vector) -> None:
    """Learn colours that all match their heaviest components."""
    _learn(mixtures, 0, register, colour, zero_register(mixtures.weights) + 1, rate)
    for k in range(1, N_COMPONENTS):
        _fade(mixtures.weights, k, register, rate)


@helper
def learn_unusual(
    mixtures: Mixtures, register: int, colour: Colour, rate: Vector, floors: Spread, first: Vector, gate: float
) -> Vector:
    """Learn colours at squared distance `first` from their heaviest components. Return that from the background.

    A colour beyond `gate` goes to the nearest other component within it, or else replaces the lightest.
    """
    components, weights, zero = mixtures.components, mixtures.weights, zero_register(mixtures.weights)
    missed = if_greater(first, gate, 1.0, 0.0)
    least, nearest, nearest_k, lightest, lightest_k = first, zero + gate, zero, zero + 2, zero
    for k in range(1, N_COMPONENTS):
        distance = squared_distance(components, locate(mixtures, k, register), colour, floors)
        weight = get(weights, _weights_at(register), k)
        least = if_greater(weight * missed, _BACKGROUND_WEIGHT, at_most(distance, least), least)
        nearest_k, nearest = if_greater(nearest, distance, k, nearest_k), at_most(distance, nearest)
        lightest_k, lightest = if_greater(lightest, weight, k, lightest_k), at_most(weight, lightest)
    novel = if_greater(nearest_k, 0.0, 0.0, if_greater(rate, 0.0, missed, 0.0))
    chosen_k = if_greater(novel, 0.0, lightest_k, nearest_k * missed)
    rate = if_greater(novel, 0.0, at_most(rate, _HEAVIEST_NEWCOMER), rate)
    usual = variances_of(components, locate(mixtures, 0, register))
    variances = at_least(usual[0], _NEW_VARIANCES[0]), at_least(usual[1], _NEW_VARIANCES[1])
    _learn(mixtures, 0, register, colour, 1 - missed, rate)
    for k in range(1, N_COMPONENTS):
        chosen = if_greater((chosen_k - k) * (chosen_k - k), 0.0, 0.0, 1.0)
        if any_above(chosen, 0.0):
            if any_above(chosen * novel, 0.0):
                _replace(components, locate(mixtures, k, register), chosen * novel, colour, variances)
                _fade(weights, k, register, chosen * novel)
            _learn(mixtures, k, register, colour, chosen, rate)
            _promote(mixtures, k, register, chosen)
        else:
            _fade(weights, k, register, rate)
    return least


@helper
def _weights_at(register: int) -> int:
    return register * N_COMPONENTS * LANES


@helper
def _fade(weights: np.ndarray, k: int, register: int, rate: Vector) -> None:
    put(weights, _weights_at(register), k, at_least(get(weights, _weights_at(register), k) * (1 - rate), TINY))


@helper
def _learn(mixtures: Mixtures, k: int, register: int, colour: Colour, share: Vector, rate: Vector) -> None:
    """One step of online EM for a component whose responsibility is `share`, 0 or 1."""
    components, at = mixtures.components, locate(mixtures, k, register)
    weight = at_least(get(mixtures.weights, _weights_at(register), k) * (1 - rate), TINY) + rate * share
    mean, variances, step = mean_of(components, at), variances_of(components, at), share * rate / weight
    squares = _squares(colour, mean)
    mean_step = at_most(step * _MEAN_PACE, at_least(step, _LONGEST_STEP))
    variance_step = at_most(step * _VARIANCE_PACE, _LONGEST_STEP)
    put(mixtures.weights, _weights_at(register), k, weight)
    for channel in range(3):
        put(components, at, channel, mean[channel] + mean_step * (colour[channel] - mean[channel] + TINY))
    put(components, at, BRIGHTNESS_VARIANCE, variances[0] + variance_step * (squares[0] + TINY - variances[0]))
    put(components, at, TINT_VARIANCE, variances[1] + variance_step * (squares[1] - variances[1]))


@helper
def _replace(components: np.ndarray, at: int, chosen: Vector, colour: Colour, variances: Spread) -> None:
    values = colour + variances
    for field in range(N_FIELDS):
        put(components, at, field, if_greater(chosen, 0.0, values[field], get(components, at, field)))


@helper
def _promote(mixtures: Mixtures, k: int, register: int, chosen: Vector) -> None:
    """Where a chosen component has become the heaviest, put it first."""
    weights, first, other = _weights_at(register), locate(mixtures, 0, register), locate(mixtures, k, register)
    lead = chosen * (get(mixtures.weights, weights, k) - get(mixtures.weights, weights, 0))
    if any_above(lead, 0.0):
        _swap(mixtures.weights, weights, weights + k * LANES, lead)
        for field in range(N_FIELDS):
            _swap(mixtures.components, first + field * LANES, other + field * LANES, lead)


@helper
def _swap(array: np.ndarray, i: int, j: int, chosen: Vector) -> None:
    first, second = load_register(array, i), load_register(array, j)
    store(array, i, if_greater(chosen, 0.0, second, first))
    store(array, j, if_greater(chosen, 0.0, first, second))

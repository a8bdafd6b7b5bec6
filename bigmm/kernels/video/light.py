"""Changes of light that the background follows: a gain and an offset for each channel, and then clouds."""

import numpy as np

from bigmm.kernels.compilation import helper, kernel
from bigmm.kernels.lanes import add_lanes
from bigmm.kernels.vectors import if_greater, item, zero_register
from bigmm.kernels.video.byte_vectors import LANES, at_least, at_most
from bigmm.kernels.video.clouds import Clouds, add_probe, clear_probes, draw_profiles, gain_at, settle
from bigmm.kernels.video.mixtures import (
    BRIGHTNESS_VARIANCE,
    N_COMPONENTS,
    TINT_VARIANCE,
    Mixtures,
    field_at,
    get,
    locate,
    put,
)
from bigmm.kernels.video.planes import OBJECT, Planes, place
from bigmm.kernels.video.votes import CLIPPED, level_at, read_colours

N_PROBES = 400  # a whole number of registers

_MEAN, _LEVEL, _VARIANCE, _USABLE, _N_FIELDS = range(5)
_TOLERANCES = 64.0, 24.0, 10.0, 5.0, 3.0  # in levels; narrowing them finds the line that most probes lie on
_LEAST_CONTRAST = 30.0  # in squared levels: in a scene with less, a change is put down to gain and not to offset
_WIDEST_GAIN = 8.0
_LEAST_CHANGE = 1.0  # in levels; the mixtures follow a smaller one by themselves
_CLOUD_FLOOR = 0.02  # added to a probe's relative noise
_CLOUD_GATE = 3.0  # a probe that changes by more than so many times that noise is not under a cloud

Line = tuple[float, float]  # gain and offset
Room = tuple[np.ndarray, np.ndarray, np.ndarray, Clouds]


def choose_probes(height: int, width: int) -> np.ndarray:
    """Rows and columns of a Fibonacci lattice, which is even but lines up with no pattern."""
    steps = np.arange(N_PROBES) + 0.5
    return np.array([steps / N_PROBES * height, steps * 0.6180339887 % 1 * width]).astype(np.intp)


def room_for_light(width: int) -> Room:
    """What `follow_light` works in: samples, their moments, a line for each channel, and what the lines leave."""
    return np.zeros((3, _N_FIELDS, N_PROBES), np.float32), np.zeros(6), np.zeros((3, 2)), Clouds.blank(width)


@kernel
def follow_light(frame: np.ndarray, mixtures: Mixtures, planes: Planes, probes: np.ndarray, room: Room) -> None:
    samples, moments, lines, clouds = room
    _sample(frame, mixtures, planes, probes, samples)
    changed = False
    for channel in range(3):
        gain, offset, squared_change = _refit(samples[channel], moments, (1.0, 0.0), _TOLERANCES[-2])
        if squared_change > _LEAST_CHANGE**2 / 4:  # worth a closer look
            for tolerance in _TOLERANCES:
                gain, offset, squared_change = _refit(samples[channel], moments, (gain, offset), tolerance)
        changed |= squared_change > _LEAST_CHANGE**2
        lines[channel, 0], lines[channel, 1] = gain, offset
    if _find_clouds(frame, probes, samples, lines, clouds) or changed:
        draw_profiles(clouds, frame.shape[1])
        _relight(frame, mixtures, lines, clouds)


@helper
def _find_clouds(frame: np.ndarray, probes: np.ndarray, samples: np.ndarray, lines: np.ndarray, clouds: Clouds) -> bool:
    """From the probes that lie near the lines, so that an object or its shadow does not count."""
    clear_probes(clouds)
    for i in range(N_PROBES):
        expected, seen, usable = 1.0, 1.0, 1.0
        for channel in range(3):
            expected += (samples[channel, _MEAN, i] * lines[channel, 0] + lines[channel, 1]) / 3
            seen += samples[channel, _LEVEL, i] / 3
            usable *= samples[channel, _USABLE, i]
        if usable and expected > 1:
            change, noise = seen / expected - 1, samples[0, _VARIANCE, i] / expected**2 + _CLOUD_FLOOR**2
            if change**2 < _CLOUD_GATE**2 * noise:
                down, across = probes[0, i] / frame.shape[0], probes[1, i] / frame.shape[1]
                add_probe(clouds, down, across, change, 1 / noise)
    return settle(clouds)


@helper
def _sample(frame: np.ndarray, mixtures: Mixtures, planes: Planes, probes: np.ndarray, samples: np.ndarray) -> None:
    """A probe is usable if it is not clipped, and was not under an object in the last frame."""
    for i in range(N_PROBES):
        y, x = probes[0, i], probes[1, i]
        is_free = item(planes.verdicts, place(planes.verdicts, y, x)) < OBJECT
        variance = field_at(mixtures, y, x, BRIGHTNESS_VARIANCE)
        for channel in range(3):
            mean, level = field_at(mixtures, y, x, channel), level_at(frame, y, x, channel)
            samples[channel, _MEAN, i], samples[channel, _LEVEL, i] = mean, level
            samples[channel, _VARIANCE, i] = variance
            samples[channel, _USABLE, i] = is_free & (level > 0) & (level < CLIPPED) & (mean < CLIPPED)


@helper
def _refit(samples: np.ndarray, moments: np.ndarray, line: Line, tolerance: float) -> tuple[float, float, float]:
    """A step of reweighted least squares under the Geman-McClure loss: a line, and the mean square that it changes."""
    count = w = wx = wy = wxx = wxy = zero_register(samples)
    for i in range(N_PROBES // LANES):
        x, y = get(samples, _MEAN * N_PROBES, i), get(samples, _LEVEL * N_PROBES, i)
        error = y - x * line[0] - line[1]
        scale = error * error + get(samples, _VARIANCE * N_PROBES, i) + tolerance**2
        usable = get(samples, _USABLE * N_PROBES, i)
        count, weight = count + usable, usable / (scale * scale)
        w, wx, wy, wxx, wxy = w + weight, wx + weight * x, wy + weight * y, wxx + weight * x * x, wxy + weight * x * y
    for i, sums in enumerate((w, wx, wy, wxx, wxy, count)):
        moments[i] = 0
        add_lanes(moments, i, sums)
    if moments[5] < N_PROBES / 10:
        return 1.0, 0.0, 0.0
    before, now = moments[1] / moments[0], moments[2] / moments[0]
    variance, covariance = moments[3] / moments[0] - before**2, moments[4] / moments[0] - before * now
    gain = (covariance + _LEAST_CONTRAST * (now + 1) / (abs(before) + 1)) / (variance + _LEAST_CONTRAST)
    gain = min(max(gain, 1 / _WIDEST_GAIN), _WIDEST_GAIN)
    return gain, now - gain * before, (now - before) ** 2 + (gain - 1) ** 2 * variance


@helper
def _relight(frame: np.ndarray, mixtures: Mixtures, lines: np.ndarray, clouds: Clouds) -> None:
    """Variances grow as the gain does, like those of photon counts. The bounds hold over any series of changes."""
    components, (height, n_columns) = mixtures.components, mixtures.weights.shape[:2]
    gain = (lines[0, 0] * lines[1, 0] * lines[2, 0]) ** (1 / 3)
    for k in range(N_COMPONENTS):
        for y in range(height):
            for column in range(n_columns):
                at, colour = locate(mixtures, k, y * n_columns + column), read_colours(frame, y, column)
                local = gain_at(clouds, y / height, column)
                for channel in range(3):
                    mean = get(components, at, channel)
                    relit = (mean * item(lines, 2 * channel) + item(lines, 2 * channel + 1)) * local
                    unclipped = at_least(relit, at_most(colour[channel], mean))  # it may have been brighter
                    relit = if_greater(mean, CLIPPED, unclipped, relit)
                    put(components, at, channel, at_most(at_least(relit, -255.0), 255.0 * _WIDEST_GAIN))
                for field in range(BRIGHTNESS_VARIANCE, TINT_VARIANCE + 1):
                    put(components, at, field, at_most(at_least(get(components, at, field) * gain, 0.01), 255.0**2))

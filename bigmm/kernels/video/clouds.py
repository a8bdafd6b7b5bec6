"""Slow changes in the light of part of a frame, as a gain that varies smoothly between the nodes of a coarse grid.

A pixel could follow these by itself, but not while an object hides it. It would come out as a trail.
"""

from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.vectors import Vector
from bigmm.kernels.video.byte_vectors import LANES
from bigmm.kernels.video.mixtures import get

_CELLS = 4  # along each side
_LEAST_CHANGE, _LEAST_SURPRISE = 0.015, 3.0  # in gain, and in standard errors, at some node
_DOUBT = 5e3  # the precision of the belief that nothing has changed


class Clouds(NamedTuple):
    changes: np.ndarray  # of gain, at each node. While probes are added, their sum, weighted by precision
    precisions: np.ndarray
    profiles: np.ndarray  # the changes along each row of nodes, for every lane

    @classmethod
    def blank(cls, width: int) -> "Clouds":
        nodes = _CELLS + 1
        changes, precisions = np.zeros((2, nodes, nodes))
        return cls(changes, precisions, np.zeros((nodes, -(-width // LANES) * LANES), np.float32))


@helper
def clear_probes(clouds: Clouds) -> None:
    for row in range(_CELLS + 1):
        for column in range(_CELLS + 1):
            clouds.changes[row, column] = clouds.precisions[row, column] = 0


@helper
def add_probe(clouds: Clouds, down: float, across: float, change: float, precision: float) -> None:
    """Its place is given in shares of the frame."""
    (row, lower), (column, right) = _cell(down), _cell(across)
    for i in range(2):
        for j in range(2):
            weight = precision * (lower if i else 1 - lower) * (right if j else 1 - right)
            clouds.changes[row + i, column + j] += weight * change
            clouds.precisions[row + i, column + j] += weight


@helper
def settle(clouds: Clouds) -> bool:
    """Turn the sums into changes, and say whether any is worth following."""
    is_notable = False
    for row in range(_CELLS + 1):
        for column in range(_CELLS + 1):
            precision = clouds.precisions[row, column] + _DOUBT
            change = clouds.changes[row, column] = clouds.changes[row, column] / precision
            is_notable |= change**2 > _LEAST_CHANGE**2 + _LEAST_SURPRISE**2 / precision
    return is_notable


@helper
def draw_profiles(clouds: Clouds, width: int) -> None:
    for x in range(width):
        column, right = _cell(x / width)
        for row in range(_CELLS + 1):
            left = clouds.changes[row, column]
            clouds.profiles[row, x] = left + (clouds.changes[row, column + 1] - left) * right


@helper
def gain_at(clouds: Clouds, down: float, column: int) -> Vector:
    """For one register."""
    (row, lower), pitch = _cell(down), clouds.profiles.shape[1]
    above, below = get(clouds.profiles, row * pitch, column), get(clouds.profiles, (row + 1) * pitch, column)
    return above + (below - above) * lower + 1


@helper
def _cell(share: float) -> tuple[int, float]:
    """The node before a place, and how far that is towards the next."""
    node = int(share * _CELLS)
    return node, share * _CELLS - node

"""From the votes of single pixels to the outlines of objects, by filters that run over planes as flat arrays.

Shadows and grey objects have the same colours. An object is known by a *solid* part, which no shadow
would explain, and then takes in the changed pixels near that part.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bigmm.kernels.compilation import helper, kernel
from bigmm.kernels.vectors import Vector
from bigmm.kernels.video.byte_vectors import (
    BYTE_LANES,
    above,
    higher,
    load_bytes,
    lower,
    minus,
    plus,
    repeated,
    store_bytes,
)
from bigmm.kernels.video.planes import CHANGED, FULL_VOTE, MARGIN, Planes

_POLL = 2  # votes are summed over squares of this radius: 25 pixels
_SOLID_VOTES = 10 * FULL_VOTE
_CHANGED_VOTES = 16 * FULL_VOTE  # where a pixel's own vote counts nine times, which keeps corners sharp
_TEXTURE_STEP = 3

LONGEST_REACH = (MARGIN - 2 * _POLL) // 3

Span = tuple[int, int]  # of flat indices


def _square_filter(combine: Callable[[Vector, Vector], Vector]) -> Any:
    @helper
    def sweep(source: np.ndarray, target: np.ndarray, stride: int, radius: int, span: Span) -> None:
        for i in range(span[0], span[1], BYTE_LANES):
            total = load_bytes(source, i)
            for step in range(1, radius + 1):
                pair = combine(load_bytes(source, i - step * stride), load_bytes(source, i + step * stride))
                total = combine(total, pair)
            store_bytes(target, i, total)

    @helper
    def apply(source: np.ndarray, spare: np.ndarray, target: np.ndarray, radius: int, span: Span) -> None:
        sweep(source, spare, source.shape[1], radius, span)
        sweep(spare, target, 1, radius, span)

    return apply


_sum, _dilate, _erode = map(_square_filter, (plus, higher, lower))


@kernel
def draw_outlines(planes: Planes, room: np.ndarray, reach: int, top: int, bottom: int) -> None:
    """Fill in a band of the outline, and mark its verdicts CLEAR or CHANGED. `room` is three planes of its own.

    The band is worked with enough rows around it that it needs nothing from other bands but their votes.
    """
    spare, work, found = room[0], room[1], room[2]
    height, pitch, halo = len(spare) - 2 * MARGIN, spare.shape[1], _POLL + 3 * reach
    band = (top + MARGIN) * pitch, (bottom + MARGIN) * pitch
    wide = (max(top - halo, 0) + MARGIN) * pitch, (min(bottom + halo, height) + MARGIN) * pitch
    _find_solid_parts(planes, spare, found, wide)
    _dilate(found, spare, found, reach, wide)
    _sum(planes.votes, spare, work, _POLL, wide)
    for i in range(wide[0], wide[1], BYTE_LANES):
        changed = above(plus(load_bytes(work, i), _eightfold(load_bytes(planes.votes, i))), repeated(_CHANGED_VOTES))
        store_bytes(found, i, lower(changed, load_bytes(found, i)))
        if band[0] <= i < band[1]:
            store_bytes(planes.verdicts, i, lower(changed, repeated(CHANGED)))
    _dilate(found, spare, work, reach, (band[0] - reach * pitch, band[1] + reach * pitch))
    _erode(work, spare, planes.outline, reach, band)


@helper
def _find_solid_parts(planes: Planes, spare: np.ndarray, found: np.ndarray, span: Span) -> None:
    for i in range(span[0], span[1], BYTE_LANES):
        leeway = load_bytes(planes.leeway, i)
        bump = higher(_bump(planes.shades, i, _TEXTURE_STEP), _bump(planes.shades, i, _TEXTURE_STEP * spare.shape[1]))
        solid = higher(above(repeated(1), leeway), above(bump, leeway))
        store_bytes(found, i, lower(solid, load_bytes(planes.votes, i)))
    _sum(found, spare, found, _POLL, span)
    for i in range(span[0], span[1], BYTE_LANES):
        store_bytes(found, i, above(load_bytes(found, i), repeated(_SOLID_VOTES)))


@helper
def _bump(shades: np.ndarray, i: int, step: int) -> Vector:
    """How far a shade lies outside those on its two sides. A shadow, even at its edge, has no bumps."""
    shade, before, after = load_bytes(shades, i), load_bytes(shades, i - step), load_bytes(shades, i + step)
    return higher(minus(lower(before, after), shade), minus(shade, higher(before, after)))


@helper
def _eightfold(votes: Vector) -> Vector:
    for _ in range(3):
        votes = plus(votes, votes)
    return votes

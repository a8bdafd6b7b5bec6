"""Inner loops of matrix products: twelve running sums keep both multipliers busy, and just fit AVX2."""

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.lanes import as_strip, sum_four
from bigmm.kernels.vectors import (
    Vector,
    item,
    keep_rolled,
    load_register,
    load_strip,
    register_lanes,
    strip_lanes,
    zero_register,
    zero_strip,
)

Three = tuple[Vector, Vector, Vector]
Twelve = tuple[Three, Three, Three, Three]


@helper
def combine_three(strips: np.ndarray, n_strips: int, multiples: np.ndarray, a: int, b: int, c: int) -> Three:
    """Three weighted sums of strips that lie side by side. Their multiples begin at `a`, `b` and `c`."""
    totals = _twelve_zeros(strips)
    for j in range(n_strips):
        three = item(multiples, a + j), item(multiples, b + j), item(multiples, c + j)
        totals = _add_twelve(totals, three, strips, j * strip_lanes(strips), register_lanes(strips))
    w, x, y, z = totals
    return as_strip(w[0], x[0], y[0], z[0]), as_strip(w[1], x[1], y[1], z[1]), as_strip(w[2], x[2], y[2], z[2])


@helper
def combine_one(strips: np.ndarray, n_strips: int, multiples: np.ndarray, a: int) -> Vector:
    total = zero_strip(strips)
    for j in range(n_strips):
        total += load_strip(strips, j * strip_lanes(strips)) * item(multiples, a + j)
    return total


@helper
def twelve_dots(
    left: np.ndarray, at: int, left_pitch: int, right: np.ndarray, to: int, right_pitch: int, length: int
) -> Three:
    """For each of three lines of `left`, a vector of its dot products with four lines of `right`."""
    totals = _twelve_zeros(left)
    for j in range(0, length, register_lanes(left)):
        totals = _add_twelve(totals, load_three(left, at + j, left_pitch), right, to + j, right_pitch)
    return _sum_twelve(totals)


@helper
def twelve_strip_dots(left: np.ndarray, at: int, right: np.ndarray, to: int, n_strips: int) -> Three:
    """The same for lines that are cut into strips. Each row of a matrix holds one strip of every line."""
    totals, lanes = _twelve_zeros(left), strip_lanes(left)
    for _ in range(n_strips):
        for j in range(0, lanes, register_lanes(left)):
            totals = _add_twelve(totals, load_three(left, at + j, lanes), right, to + j, lanes)
        at, to = at + left.shape[1], to + right.shape[1]
    return _sum_twelve(totals)


def staggered(n_strips: int) -> int:
    """The length of a row of at least so many strips, at which four from each of many rows fill the cache evenly."""
    return n_strips + (4 - n_strips) % 8


@helper
def load_three(lines: np.ndarray, at: int, pitch: int) -> Three:
    return load_register(lines, at), load_register(lines, at + pitch), load_register(lines, at + 2 * pitch)


@helper
def _twelve_zeros(like: np.ndarray) -> Twelve:
    three = zero_register(like), zero_register(like), zero_register(like)
    return three, three, three, three


@helper
def _add_twelve(totals: Twelve, three: Three, lines: np.ndarray, at: int, pitch: int) -> Twelve:
    w = _add_products(totals[0], load_register(lines, at), three)
    x = _add_products(totals[1], load_register(lines, at + pitch), three)
    y = _add_products(totals[2], load_register(lines, at + 2 * pitch), three)
    return w, x, y, _add_products(totals[3], load_register(lines, at + 3 * pitch), three)


@helper
def _sum_twelve(totals: Twelve) -> Three:
    w, x, y, z = totals
    return sum_four(w[0], x[0], y[0], z[0]), sum_four(w[1], x[1], y[1], z[1]), sum_four(w[2], x[2], y[2], z[2])


@helper
def _add_products(totals: Three, x: Vector, three: Three) -> Three:
    totals = totals[0] + x * three[0], totals[1] + x * three[1], totals[2] + x * three[2]
    keep_rolled()
    return totals

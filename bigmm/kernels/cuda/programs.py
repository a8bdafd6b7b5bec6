"""The Triton programs, which work through a block one strip of rows at a time.

A strip is held as *lines*, `pitch` values apart: a line of ones and one for each column, and a line of scores for
each component. Terms and responsibilities are formed in registers. Every sum has one owner and a fixed order, so
the same rows always give the same bits. Parameters in capitals are fixed when a program is compiled.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def transpose(
    rows: tensor,
    origin: tensor,
    lines: tensor,
    n_rows: int,
    n_features: int,
    pitch: int,
    ROWS: constexpr,
    COLUMNS: constexpr,
) -> None:
    """Lay out the rows, less the origin, as lines. The last row is repeated up to a whole tile."""
    row, column = _tile(0, ROWS), _tile(1, COLUMNS)
    inside = column < n_features
    values = tl.load(rows + tl.minimum(row, n_rows - 1)[:, None] * n_features + column[None, :], inside[None, :])
    shifted = values.to(lines.dtype.element_ty) - tl.load(origin + column, inside)[None, :]
    tl.store(lines + (1 + column[None, :]) * pitch + row[:, None], shifted, inside[None, :])
    if tl.program_id(1) == 0:
        tl.store(lines + row, 1.0)


@triton.jit
def score(
    lines: tensor,
    pairs: tensor,
    coefficients: tensor,
    scores: tensor,
    peaks: tensor,
    scales: tensor,
    weights: tensor,
    labels: tensor,
    log_densities: tensor,
    weight_unit: float,
    n_weights: int,
    n_rows: int,
    n_features: int,
    n_components: int,
    n_terms: int,
    pitch: int,
    term_pitch: int,
    CENTRED: constexpr,
    EACH_ROW: constexpr,
    ROWS: constexpr,
    COMPONENTS: constexpr,
    TERMS: constexpr,
    PRECISION: constexpr,
) -> None:
    """Write the scores, and the softmax as a peak and a scale for each row.

    Also write each row's label and log density, or else add their weighted sum to the tile's `log_densities`.
    """
    real: constexpr = scores.dtype.element_ty
    row = _tile(0, ROWS)
    peak, total, label = tl.full([ROWS], float("-inf"), real), tl.zeros([ROWS], real), tl.zeros([ROWS], tl.int32)
    for first in range(0, n_components, COMPONENTS):
        component = first + tl.arange(0, COMPONENTS)
        own = coefficients + component.to(tl.int64) * term_pitch
        if CENTRED:
            tile = _centred_scores(lines + row, pairs, own, n_features, n_terms, pitch, term_pitch)
        else:
            tile = _expanded_scores(lines, row, pairs, own, n_terms, pitch, term_pitch, TERMS, PRECISION)
        tile = tl.where(component[None, :] < n_components, tile, float("-inf"))
        tl.store(scores + component[None, :] * pitch + row[:, None], tile)
        higher = tl.maximum(peak, tl.max(tile, 1))
        if EACH_ROW:
            label = tl.where(higher > peak, first + tl.argmax(tile, 1), label)
        level = tl.where(higher > float("-inf"), higher, 0.0)  # a later component may still be within range
        peak, total = higher, total * tl.exp(peak - level) + tl.sum(tl.exp(tile - level[:, None]), 1)
    weight = tl.where(row < n_rows, tl.load(weights + row, row < n_weights, 1.0) / weight_unit, 0.0)
    tl.store(peaks + row, peak)
    tl.store(scales + row, weight.to(real) / total)
    log_density = peak.to(tl.float64) + tl.log(total).to(tl.float64)  # a NaN score reaches it through the total
    if EACH_ROW:
        tl.store(labels + row, label, row < n_rows)
        tl.store(log_densities + row, log_density, row < n_rows)
    else:
        _add_to(log_densities + tl.program_id(0), tl.sum(log_density * weight))


@triton.jit
def accumulate(
    lines: tensor,
    pairs: tensor,
    coefficients: tensor,
    scores: tensor,
    peaks: tensor,
    scales: tensor,
    parts: tensor,
    n_rows: int,
    pitch: int,
    term_pitch: int,
    CENTRED: constexpr,
    ROWS: constexpr,
    COMPONENTS: constexpr,
    TERMS: constexpr,
    PRECISION: constexpr,
) -> None:
    """Add responsibilities times terms to the float64 `parts`. Each part has its own share of the rows."""
    term, component, part = _tile(0, TERMS), _tile(1, COMPONENTS), tl.program_id(2)
    i, j = tl.load(pairs + term), tl.load(pairs + term_pitch + term)
    if CENTRED:
        own = coefficients + component.to(tl.int64)[None, :] * term_pitch
        centre_i = tl.load(own + i[:, None], i[:, None] > 0, 0.0)
        centre_j = tl.load(own + j[:, None], j[:, None] > 0, 0.0)
    sums = tl.zeros([TERMS, COMPONENTS], scores.dtype.element_ty)
    for tile in range(part, tl.cdiv(n_rows, ROWS), tl.num_programs(2)):
        row = tile * ROWS + tl.arange(0, ROWS)
        shares = _responsibilities(scores, peaks, scales, row, component, pitch)
        left = tl.load(lines + i[:, None] * pitch + row[None, :])
        right = tl.load(lines + j[:, None] * pitch + row[None, :])
        if CENTRED:
            weighted = (left[:, None, :] - centre_i[:, :, None]) * tl.trans(shares)[None, :, :]
            sums += tl.sum(weighted * (right[:, None, :] - centre_j[:, :, None]), 2)
        else:
            sums = tl.dot(left * right, shares, sums, PRECISION, out_dtype=sums.dtype)
    line = part * tl.num_programs(1) * COMPONENTS + component
    _add_to(parts + line.to(tl.int64)[None, :] * term_pitch + term[:, None], sums.to(tl.float64))


@triton.jit
def add_up(parts: tensor, totals: tensor, n_parts: int, size: int, PARTS: constexpr, VALUES: constexpr) -> None:
    value, sums = _tile(0, VALUES), tl.zeros([PARTS, VALUES], tl.float64)
    for first in range(0, n_parts, PARTS):
        part = first + tl.arange(0, PARTS)[:, None]
        sums += tl.load(parts + part * size + value[None, :], (part < n_parts) & (value[None, :] < size), 0.0)
    tl.store(totals + value, tl.sum(sums, 0), value < size)


@triton.jit
def write_probabilities(
    scores: tensor,
    peaks: tensor,
    scales: tensor,
    probabilities: tensor,
    n_rows: int,
    n_components: int,
    pitch: int,
    ROWS: constexpr,
    COMPONENTS: constexpr,
) -> None:
    row, component = _tile(0, ROWS), _tile(1, COMPONENTS)
    shares = _responsibilities(scores, peaks, scales, row, component, pitch)
    inside = (row[:, None] < n_rows) & (component[None, :] < n_components)
    tl.store(probabilities + row[:, None] * n_components + component[None, :], shares.to(tl.float64), inside)


@triton.jit
def _expanded_scores(
    lines: tensor,
    row: tensor,
    pairs: tensor,
    own: tensor,
    n_terms: int,
    pitch: int,
    term_pitch: int,
    TERMS: constexpr,
    PRECISION: constexpr,
) -> tensor:
    tile = tl.zeros([row.shape[0], own.shape[0]], lines.dtype.element_ty)
    for first in range(0, n_terms, TERMS):
        term = first + tl.arange(0, TERMS)
        left = tl.load(lines + tl.load(pairs + term)[None, :] * pitch + row[:, None])
        right = tl.load(lines + tl.load(pairs + term_pitch + term)[None, :] * pitch + row[:, None])
        tile = tl.dot(left * right, tl.load(own[None, :] + term[:, None]), tile, PRECISION, out_dtype=tile.dtype)
    return tile


@triton.jit
def _centred_scores(
    rows: tensor, pairs: tensor, own: tensor, n_features: int, n_terms: int, pitch: int, term_pitch: int
) -> tensor:
    """The quadratic terms run through the factor column by column, and each column ends on the diagonal."""
    distance = tl.zeros([rows.shape[0], own.shape[0]], tl.float64)
    whitened = tl.zeros_like(distance)
    for term in range(1 + n_features, n_terms):
        i, j = tl.load(pairs + term), tl.load(pairs + term_pitch + term)
        whitened += (tl.load(rows + j * pitch)[:, None] - tl.load(own + j)[None, :]) * tl.load(own + term)[None, :]
        if i == j:
            distance += whitened * whitened
            whitened = tl.zeros_like(distance)
    return tl.load(own)[None, :] - distance / 2


@triton.jit
def _responsibilities(
    scores: tensor, peaks: tensor, scales: tensor, row: tensor, component: tensor, pitch: int
) -> tensor:
    """(rows, components), times the rows' weights."""
    tile = tl.load(scores + component[None, :] * pitch + row[:, None])
    return tl.exp(tile - tl.load(peaks + row)[:, None]) * tl.load(scales + row)[:, None]


@triton.jit
def _tile(AXIS: constexpr, LENGTH: constexpr) -> tensor:
    return tl.program_id(AXIS) * LENGTH + tl.arange(0, LENGTH)


@triton.jit
def _add_to(places: tensor, values: tensor) -> None:
    tl.store(places, tl.load(places) + values)

"""How the work on a block is cut up. It follows from the model's shape alone, since the bits follow from it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from bigmm.kernels.cuda.arrangements import Polynomial

ROW_STEP = 256  # every tile's rows divide it
_PROCESSORS = 132  # of an H100. Work comes in multiples, so that none idles at the end of a launch
_WAVE_ROWS = 128 * _PROCESSORS
_LEAST_STRIP_BYTES, _MOST_STRIP_BYTES = 2**26, 2**28
_PARTS_BYTES = 2**25  # the float64 sums of all programs that run at once
_MOST_ROWS_IN_A_SUM = 16384  # before it is added to its float64 part


class Tile(NamedTuple):
    rows: int
    terms: int
    warps: int
    stages: int


# For scoring and for summing, by the components in a tile: the fastest of a search on an H100, among those
# that fit the 99 KB of shared memory that smaller cards have.
_FLOAT32_TILES = {
    8: (Tile(64, 16, 2, 1), Tile(32, 16, 1, 3)),
    16: (Tile(64, 32, 2, 1), Tile(32, 32, 2, 3)),
    32: (Tile(64, 32, 4, 3), Tile(32, 128, 4, 3)),
    64: (Tile(128, 32, 4, 3), Tile(32, 128, 4, 3)),
    128: (Tile(64, 32, 4, 3), Tile(32, 64, 4, 3)),
}
_FLOAT64_TILES = {
    8: (Tile(64, 16, 2, 1), Tile(16, 16, 1, 3)),
    16: (Tile(64, 16, 2, 3), Tile(16, 32, 2, 3)),
    32: (Tile(64, 32, 2, 3), Tile(16, 32, 1, 3)),
    64: (Tile(64, 16, 4, 3), Tile(16, 32, 2, 3)),
    128: (Tile(64, 16, 4, 3), Tile(16, 64, 4, 3)),
}
_CENTRED_TILES = {
    8: (Tile(32, 16, 1, 1), Tile(8, 16, 1, 1)),
    16: (Tile(32, 16, 1, 1), Tile(4, 32, 2, 1)),
    32: (Tile(64, 16, 4, 1), Tile(1, 64, 4, 1)),
}


@dataclass(frozen=True)
class Tiling:
    components: int  # in a tile
    scoring: Tile
    summing: Tile
    precision: str
    n_component_tiles: int
    term_pitch: int
    n_parts: int
    strip_rows: int

    @classmethod
    def of(cls, polynomial: Polynomial) -> "Tiling":
        (k, n_terms), real = polynomial.coefficients.shape, polynomial.origin.dtype
        components, scoring, summing, precision = _tiles(polynomial)
        n_component_tiles, term_pitch = count(k, components), round_up(n_terms, max(scoring.terms, summing.terms))
        n_programs = _PROCESSORS * (8 if components >= 64 else 16) // summing.warps
        n_parts = max(n_programs // (n_component_tiles * count(n_terms, summing.terms)), 1)
        n_lines = len(polynomial.origin) + n_component_tiles * components + 3
        rows = _strip_bytes(k, len(polynomial.origin)) // (n_lines * real.itemsize)
        rows = min(rows, n_parts * _MOST_ROWS_IN_A_SUM)
        strip_rows = rows - rows % (_WAVE_ROWS if rows > _WAVE_ROWS else ROW_STEP) or ROW_STEP
        return cls(components, scoring, summing, precision, n_component_tiles, term_pitch, n_parts, strip_rows)

    @property
    def padded_components(self) -> int:
        return self.n_component_tiles * self.components

    def options(self, tile: Tile) -> dict[str, Any]:
        shape = {"ROWS": tile.rows, "COMPONENTS": self.components, "TERMS": tile.terms, "PRECISION": self.precision}
        return {**shape, "warps": tile.warps, "stages": tile.stages}


def scratch_bytes(n_components: int, n_features: int, statistics_bytes: int) -> int:
    """About the most that a strip and its parts take."""
    strip = max(_strip_bytes(n_components, n_features), 8 * ROW_STEP * (n_components + n_features))
    return strip + max(_PARTS_BYTES, 8 * statistics_bytes)


def _strip_bytes(n_components: int, n_features: int) -> int:
    """For the lines and scores of one strip, however many rows a block has."""
    return min(max(2**20 * (n_components + n_features), _LEAST_STRIP_BYTES), _MOST_STRIP_BYTES)


def _tiles(polynomial: Polynomial) -> tuple[int, Tile, Tile, str]:
    single = polynomial.origin.itemsize == 4
    tiles = _CENTRED_TILES if polynomial.centred else _FLOAT32_TILES if single else _FLOAT64_TILES
    components = covering(len(polynomial.coefficients), min(tiles), max(tiles))
    # tf32x3 splits each operand in two, and adds up three products to nearly the precision of float32.
    return components, *tiles[components], "tf32x3" if single else "ieee"


def covering(length: int, least: int, most: int) -> int:
    """The power of two that covers `length`, within bounds."""
    return min(max(1 << (length - 1).bit_length(), least), most)


def count(length: int, step: int) -> int:
    return -(-length // step)


def round_up(length: int, step: int) -> int:
    return count(length, step) * step

"""The block kernel for NVIDIA GPUs: three programs for each strip of rows, and one copy back for each block."""

import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bigmm.kernels.cuda import programs
from bigmm.kernels.cuda.arrangements import Arrangement, Polynomial
from bigmm.kernels.cuda.launching import launch
from bigmm.kernels.cuda.memory import DeviceArray, DeviceWeights, gpu, on_device, weights_on_device
from bigmm.kernels.cuda.tiling import ROW_STEP, Tiling, count, covering, round_up
from bigmm.kernels.interface import Moments, RowScores


class CudaKernel:
    """Takes rows and weights from the host, or ones that are already on the GPU."""

    def __init__(self, arrangement: Arrangement) -> None:
        self.arrangement, self._loading = arrangement, threading.Lock()
        self._loaded: list[_LoadedPolynomial] = []

    @property
    def polynomials(self) -> list["_LoadedPolynomial"]:
        with self._loading:  # the threads of a pass all arrive at once
            self._loaded = self._loaded or [_LoadedPolynomial(part) for part in self.arrangement.polynomials]
        return self._loaded

    def moments(self, rows: np.ndarray | DeviceArray, weights: np.ndarray | DeviceWeights | None) -> Moments:
        rows, weights = on_device(rows), None if weights is None else weights_on_device(weights)
        log_likelihoods, sums = zip(*(polynomial.sums(rows, weights) for polynomial in self.polynomials), strict=True)
        with np.errstate(all="ignore"):  # the caller looks for what is not finite
            return self.arrangement.moments(sum(log_likelihoods), *sums)

    def scores(self, rows: np.ndarray | DeviceArray, with_probabilities: bool) -> RowScores:
        rows = on_device(rows)
        scores = self.polynomials[0].scores(rows, with_probabilities)
        with np.errstate(all="ignore"):
            shared = (polynomial.scores(rows, False).log_densities for polynomial in self.polynomials[1:])
            return scores._replace(log_densities=sum(shared, scores.log_densities))


class _Strip(NamedTuple):
    lines: DeviceArray
    scores: DeviceArray
    peaks: DeviceArray
    scales: DeviceArray

    @property
    def pitch(self) -> int:
        return len(self.peaks)


class _LoadedPolynomial:
    def __init__(self, polynomial: Polynomial) -> None:
        self.tiling = tiling = Tiling.of(polynomial)
        (self.n_components, self.n_terms), self.centred = polynomial.coefficients.shape, polynomial.centred
        self.origin = on_device(polynomial.origin)
        self.pairs = on_device(_padded(polynomial.pairs, 2, tiling.term_pitch))
        self.coefficients = on_device(_padded(polynomial.coefficients, tiling.padded_components, tiling.term_pitch))

    def sums(self, rows: DeviceArray, weights: DeviceWeights | None) -> tuple[float, np.ndarray]:
        """The log-likelihood, and (K, terms): each term's sum, weighted by responsibility."""
        device, tiling, shape = gpu(), self.tiling, self.coefficients.shape
        n_parts = min(tiling.n_parts, count(len(rows), tiling.summing.rows))
        n_tiles = count(min(len(rows), tiling.strip_rows), tiling.scoring.rows)
        totals = device.empty((shape[0] * shape[1] + 1,), float)
        with device.turn():
            strip, (parts, log_likelihoods) = self._scratch(len(rows), (n_parts, len(totals) - 1), (n_tiles, 1))
            for start, n_rows in self._strips(rows, strip):
                self._score(strip, n_rows, log_likelihoods, weights=weights, start=start)
                self._accumulate(strip, n_rows, parts)
            _add_up(parts, totals)
            _add_up(log_likelihoods, totals.after(len(totals) - 1))
        found = device.download(totals)
        return float(found[-1]), found[:-1].reshape(shape)[: self.n_components, : self.n_terms]

    def scores(self, rows: DeviceArray, with_probabilities: bool) -> RowScores:
        device, n = gpu(), len(rows)
        labels, log_densities = device.empty((n,), np.int64), device.empty((n,), float)
        probabilities = device.empty((n, self.n_components if with_probabilities else 0), float)
        with device.turn():
            strip, _ = self._scratch(n)
            for start, n_rows in self._strips(rows, strip):
                self._score(strip, n_rows, log_densities.after(start), labels.after(start))
                if with_probabilities:
                    self._write_probabilities(strip, n_rows, probabilities.after(start))
        return RowScores(*map(device.download, (labels, log_densities, probabilities)))

    def _scratch(self, n_rows: int, *sum_shapes: tuple[int, int]) -> tuple[_Strip, list[DeviceArray]]:
        """Room for a strip, and for float64 sums that begin at zero."""
        pitch = round_up(min(n_rows, self.tiling.strip_rows), ROW_STEP) + 32  # staggers the lines across cache sets
        shapes = (1 + len(self.origin), pitch), (self.tiling.padded_components, pitch), (pitch,), (pitch,)
        lines, scores, peaks, scales, *sums = gpu().scratch(
            *((shape, self.origin.dtype) for shape in shapes), *((shape, float) for shape in sum_shapes)
        )
        for array in sums:
            gpu().clear(array)
        return _Strip(lines, scores, peaks, scales), sums

    def _strips(self, rows: DeviceArray, strip: _Strip) -> Iterator[tuple[int, int]]:
        """Fill the strip's lines with each run of rows in turn, and yield the run's start and length."""
        d = len(self.origin)
        columns = covering(d, 4, 16)
        for start in range(0, len(rows), self.tiling.strip_rows):
            n_rows = min(self.tiling.strip_rows, len(rows) - start)
            grid = count(n_rows, ROW_STEP), count(d, columns)
            arrays = rows.after(start), self.origin, strip.lines
            launch(programs.transpose, grid, *arrays, n_rows, d, strip.pitch, ROWS=ROW_STEP, COLUMNS=columns)
            yield start, n_rows

    def _score(
        self,
        strip: _Strip,
        n_rows: int,
        log_densities: DeviceArray,
        labels: DeviceArray | None = None,
        weights: DeviceWeights | None = None,
        start: int = 0,
    ) -> None:
        tile, unused = self.tiling.scoring, log_densities
        arrays = weights.values.after(start) if weights else unused, labels or unused, log_densities
        weighting = (weights.unit, n_rows) if weights else (1.0, 0)
        sizes = n_rows, len(self.origin), self.n_components, self.n_terms, strip.pitch, self.tiling.term_pitch
        fixed = {"CENTRED": self.centred, "EACH_ROW": labels is not None, **self.tiling.options(tile)}
        launch(
            programs.score, (count(n_rows, tile.rows),), *self._operands(strip), *arrays, *weighting, *sizes, **fixed
        )

    def _accumulate(self, strip: _Strip, n_rows: int, parts: DeviceArray) -> None:
        tiling, tile = self.tiling, self.tiling.summing
        grid = count(self.n_terms, tile.terms), tiling.n_component_tiles, len(parts)
        values = *self._operands(strip), parts, n_rows, strip.pitch, tiling.term_pitch
        launch(programs.accumulate, grid, *values, CENTRED=self.centred, **tiling.options(tile))

    def _write_probabilities(self, strip: _Strip, n_rows: int, probabilities: DeviceArray) -> None:
        tiling, rows = self.tiling, 32
        grid = count(n_rows, rows), tiling.n_component_tiles
        values = strip.scores, strip.peaks, strip.scales, probabilities, n_rows, self.n_components, strip.pitch
        launch(programs.write_probabilities, grid, *values, ROWS=rows, COMPONENTS=tiling.components)

    def _operands(self, strip: _Strip) -> tuple[DeviceArray, ...]:
        return strip.lines, self.pairs, self.coefficients, strip.scores, strip.peaks, strip.scales


def _add_up(parts: DeviceArray, totals: DeviceArray) -> None:
    n_parts, size = parts.shape
    values = 1 if size == 1 else 8 if n_parts > 64 else 256
    launch(programs.add_up, (count(size, values),), parts, totals, n_parts, size, PARTS=2048 // values, VALUES=values)


def _padded(matrix: np.ndarray, *shape: int) -> np.ndarray:
    padded = np.zeros(shape, matrix.dtype)
    padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    return padded

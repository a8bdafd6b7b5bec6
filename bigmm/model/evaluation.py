"""A mixture made ready for a kernel: the E-step on one block of rows."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from bigmm.kernels.cuda.arrangements import Arrangement, Centred, arrange
from bigmm.kernels.interface import BlockKernel, RowScores, Terms
from bigmm.model.gaps import has_gaps
from bigmm.model.mixture import Mixture
from bigmm.model.statistics import Statistics


class NotFinite(ArithmeticError):
    """A row has no finite log density, even in float64."""


class Evaluator:
    """Small enough to travel with a task. `single` allows float32, which is used only where it is safe."""

    def __init__(self, mixture: Mixture, single: bool = False, device: str = "cpu") -> None:
        form, (k, d) = mixture.form, mixture.means.shape
        form.check_device(device)
        real = np.float32 if single and _survives_float32(mixture) else np.float64
        factors = mixture.factors.astype(real, copy=False)
        # Normalise the density of the rounded factors, so that their rounding has no first-order effect.
        constants = mixture.log_weights + form.log_heights(factors, k, d) - d / 2 * math.log(2 * math.pi)
        self.offset, self.epsilon = constants.max(), float(np.finfo(real).eps)
        arrays = mixture.means, form.for_kernel(factors, d), constants - self.offset
        centres, factors, rounded = (np.array(array, real, order="C") for array in arrays)
        variances = np.array(form.diagonals(mixture.covariances))
        self.terms = Terms(form.layout, centres, factors, rounded, variances, pooled=form.name == "spherical")
        self.lost_constants = constants - self.terms.constants
        self.centres = self.terms.centres.astype(np.float64, copy=False)
        self.device = device
        # Arranged here and not in tasks, where BLAS may run on any number of threads.
        self._arrangement = arrange(self.terms) if device == "cuda" else None

    @np.errstate(all="ignore")  # what is not finite is looked for, and explained
    def statistics(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Statistics:
        total_weight = float(len(rows) if weights is None else weights.sum())
        # Weights go in with a mean of 1, which keeps any unit within float32's range.
        unit = total_weight / len(rows) or 1.0
        relative = None if weights is None else weights / unit
        for kernel in self._kernels_to_try(rows):
            moments = kernel.moments(rows, relative)
            if math.isfinite(moments.log_likelihood + moments.second.sum()):
                break
        log_likelihood = moments.log_likelihood + float((moments.counts * self.lost_constants).sum())
        sums = moments.counts * unit, moments.first * unit, moments.second * unit, moments.hidden_entropy * unit
        return Statistics(self.centres, self.epsilon, total_weight, log_likelihood * unit, *sums)

    def scores(self, rows: np.ndarray, with_probabilities: bool = False) -> RowScores:
        for kernel in self._kernels_to_try(rows):
            scores = kernel.scores(rows, with_probabilities)
            if math.isfinite(scores.log_densities.sum()):
                break
        return scores._replace(log_densities=scores.log_densities + self.offset)

    def _kernels_to_try(self, rows: np.ndarray) -> Iterator[BlockKernel]:
        """Ever more careful kernels, so that ordinary blocks pay nothing for the checks that others need."""
        if not (isinstance(rows, np.ndarray) and has_gaps(rows[:64])):
            yield self._kernel
        if has_gaps(np.asarray(rows)):
            yield self._gap_kernel
            yield self._float64_gap_kernel
        else:
            yield self._float64_kernel
        raise NotFinite

    @cached_property
    def _kernel(self) -> BlockKernel:
        return _cuda_kernel(self._arrangement) if self._arrangement else _cpu_kernel(self.terms)

    @cached_property
    def _float64_kernel(self) -> BlockKernel:
        """For blocks with a row so far out that its distance overflows float32."""
        terms = self.terms.in_float64()
        return _cuda_kernel(Centred(terms)) if self._arrangement else _cpu_kernel(terms)

    @cached_property
    def _gap_kernel(self) -> BlockKernel:
        return _cpu_gap_kernel(self.terms)

    @cached_property
    def _float64_gap_kernel(self) -> BlockKernel:
        return _cpu_gap_kernel(self.terms.in_float64())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.endswith("_kernel")}


def _cpu_kernel(terms: Terms) -> BlockKernel:
    from bigmm.kernels.cpu import CpuKernel  # Numba is slow to import, and `inspect` never needs it

    return CpuKernel(terms)


def _cpu_gap_kernel(terms: Terms) -> BlockKernel:
    from bigmm.kernels.gaps import GapKernel

    return GapKernel(terms)


def _cuda_kernel(arrangement: Arrangement) -> BlockKernel:
    from bigmm.kernels.cuda.kernel import CudaKernel  # needs the extra

    return CudaKernel(arrangement)


def _survives_float32(mixture: Mixture) -> bool:
    """Whether float32 keeps whitened rows to about 1e-4, and its exponent range is ample."""
    sharpness, d = mixture.sharpness, mixture.n_features
    if mixture.form.layout == "factor":  # whose distance is what is left of a larger one, that of the diagonal
        sharpness = mixture.factors[:, 0]
        if ((mixture.deviations * sharpness) ** 2).sum(1).max() > 300 + 10 * d:
            return False
    return bool(
        (abs(mixture.means) * sharpness).max() < 1000  # means far from 0, in their own deviations
        and (mixture.deviations * sharpness).max() < 100  # nearly dependent columns
        and 1e-12 < sharpness.min() <= sharpness.max() < 1e7
    )

"""Where centres are near each other, squares may be expanded about one origin, which makes the work matrix products.

That loses digits with the square of a centre's distance from the origin, so models beyond a limit stay centred on
each component. The choice follows from the model and the number of rows alone.
"""

import math
import threading
from functools import cached_property

import numpy as np

from bigmm.kernels.expanded import Expanded, add_moments
from bigmm.kernels.expansion import Coefficients, Expansion
from bigmm.kernels.full import Full
from bigmm.kernels.interface import Moments, RowScores, Terms
from bigmm.kernels.loops import Loop

_LIMITS = {"float32": (64, 128), "float64": (1e4, 1e4)}  # of amplification, in one variance and in one score
_LEAST_WORK = 2**22  # values times components in a block, or it would not repay packing and compiling


class NearKernel:
    def __init__(self, terms: Terms, expansion: Expansion) -> None:
        self._expansion, self._packing, origin = expansion, threading.Lock(), expansion.origin
        self._shared = None
        if terms.layout == "tied":  # what the components share is one Gaussian at the origin
            one = Terms("full", origin[None], terms.factors[None], np.zeros(1, origin.dtype), terms.variances)
            self._shared = Loop.with_plain_tiles(Full.pack(one), one)

    def moments(self, rows: np.ndarray, weights: np.ndarray | None) -> Moments:
        with self._packing:
            loop, left_out = self._relative
        sums = loop.moments(rows, weights)
        with np.errstate(all="ignore"):  # the caller looks for what is not finite
            log_likelihood = sums.log_likelihood + sum(map(np.vdot, left_out, (sums.counts, sums.first, sums.second)))
            if self._shared:
                shared = self._shared.moments(rows, weights)
                log_likelihood, sums = log_likelihood + shared.log_likelihood, sums._replace(second=shared.second[0])
            return self._expansion.recentred(sums._replace(log_likelihood=float(log_likelihood)))

    def scores(self, rows: np.ndarray, with_probabilities: bool) -> RowScores:
        with self._packing:
            loop = self._absolute
        scores = loop.scores(rows, with_probabilities)
        if self._shared:
            with np.errstate(all="ignore"):
                scores.log_densities[:] += self._shared.scores(rows, False).log_densities
        return scores

    @cached_property
    def _absolute(self) -> Loop:
        return self._loop(self._expansion.coefficients(), reference=len(self._expansion.offsets))

    @cached_property
    def _relative(self) -> tuple[Loop, list[np.ndarray]]:
        """Scores less those of one component give the same responsibilities, for less work.

        What that and rounding take from the coefficients is returned too: the sums turn it into log-likelihood.
        """
        reference, amplification = self._expansion.most_central()
        exact, origin = self._expansion.coefficients(), self._expansion.origin
        if amplification <= _limits(origin)[1]:
            kept = Coefficients(*((part - part[reference]).astype(origin.dtype) for part in exact))
        else:  # it is so narrow where others are wide that its scores would drown theirs
            kept, reference = Coefficients(*(part.astype(origin.dtype) for part in exact)), len(exact.constants)
        return self._loop(kept, reference), [*map(np.subtract, exact, kept)]

    def _loop(self, coefficients: Coefficients, reference: int) -> Loop:
        origin, real = self._expansion.origin, self._expansion.origin.dtype
        lines = np.concatenate(coefficients[1:], axis=1, dtype=real)[np.arange(len(coefficients.slopes)) != reference]
        model = Expanded(origin, coefficients.constants.astype(real), lines, reference)
        return Loop(model, real, model.new_tile, add_moments)


def worth_expanding(terms: Terms, n_rows: int) -> bool:
    k, d = terms.centres.shape
    # Enough components must share the making of each term, and a strip of terms must fit the nearest cache.
    fewest = {"full": max(d, 4) if d <= 24 else math.inf, "tied": 8, "diag": 6 if terms.pooled else 16}
    return k >= fewest.get(terms.layout, math.inf) and n_rows * d * k >= _LEAST_WORK


def near_kernel(terms: Terms) -> NearKernel | None:
    """None if the centres are too far apart."""
    with np.errstate(all="ignore"):  # what overflows is beyond the limits
        expansion = Expansion(terms)
    is_near = np.less_equal(expansion.amplification, _limits(expansion.origin)).all()
    return NearKernel(terms, expansion) if is_near else None


def _limits(origin: np.ndarray) -> tuple[float, float]:
    """A row's own distance is about d, so a few times that is no loss in a score."""
    in_a_variance, in_a_score = _LIMITS[origin.dtype.name]
    return in_a_variance, in_a_score + 5 * len(origin)

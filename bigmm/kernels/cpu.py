"""The block kernel for CPUs. It takes a block by skipping components, by an expansion, or pair by pair."""

import threading
from functools import cached_property

import numpy as np

from bigmm.kernels.diagonal import Diagonal
from bigmm.kernels.factor import LowRank
from bigmm.kernels.full import Full
from bigmm.kernels.interface import BlockKernel, Moments, RowScores, Terms
from bigmm.kernels.loops import Loop
from bigmm.kernels.near import NearKernel, near_kernel, worth_expanding
from bigmm.kernels.planning import Plan, plan_skipping, worth_planning
from bigmm.kernels.skipping import SkippingKernel
from bigmm.kernels.tied import Tied
from bigmm.kernels.wide import WideDiagonal, is_wide

_LAYOUTS: dict[str, type[Full | Tied | Diagonal | LowRank]] = {
    "full": Full,
    "tied": Tied,
    "diag": Diagonal,
    "factor": LowRank,
}


class CpuKernel:
    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._packing = threading.Lock()  # the threads of a pass all arrive at once, and each would pack a copy

    def moments(self, rows: np.ndarray, weights: np.ndarray | None) -> Moments:
        with self._packing:
            kernel = self._skipping_for(len(rows)) or self._near_for(len(rows)) or self._centred
        return kernel.moments(rows, weights)

    def scores(self, rows: np.ndarray, with_probabilities: bool) -> RowScores:
        with self._packing:
            kernel: BlockKernel | None = None if with_probabilities else self._skipping_for(len(rows))
            if not kernel and self.terms.layout != "full":  # where whitening scores as quickly
                kernel = self._near_for(len(rows))
            kernel = kernel or self._centred
        return kernel.scores(rows, with_probabilities)

    def _skipping_for(self, n_rows: int) -> SkippingKernel | None:
        if not worth_planning(self.terms, n_rows):
            return None
        cost = self._plan.cost(n_rows)
        halves_the_work = self.terms.layout == "tied" or self.terms.pooled  # an expansion, if the centres allow one
        pays = cost < 0.4 or (cost < 0.75 and not (halves_the_work and self._near_for(n_rows)))
        return self._skipping if pays else None

    def _near_for(self, n_rows: int) -> NearKernel | None:
        return self._near if worth_expanding(self.terms, n_rows) else None

    @cached_property
    def _centred(self) -> Loop:
        if is_wide(self.terms):
            model = WideDiagonal.pack(self.terms)
            return Loop(model, self.terms.centres.dtype, model.new_tile)
        return Loop.with_plain_tiles(_LAYOUTS[self.terms.layout].pack(self.terms), self.terms)

    @cached_property
    def _near(self) -> NearKernel | None:
        return near_kernel(self.terms)

    @cached_property
    def _plan(self) -> Plan:
        return plan_skipping(self.terms)

    @cached_property
    def _skipping(self) -> SkippingKernel:
        return SkippingKernel(self.terms, self._centred)

"""The block kernel for CPUs. It takes a block by skipping components, by an expansion, or pair by pair."""

from functools import cached_property
from typing import cast

import numpy as np

from bigmm.kernels.boxes import Envelopes
from bigmm.kernels.diagonal import Diagonal
from bigmm.kernels.factor import LowRank
from bigmm.kernels.full import Full
from bigmm.kernels.grouping import Guide
from bigmm.kernels.interface import Moments, RowScores, Terms
from bigmm.kernels.loops import Loop
from bigmm.kernels.near import NearKernel, near_kernel, worth_expanding
from bigmm.kernels.planning import Plan, plan_skipping, scoring_cost, worth_planning
from bigmm.kernels.skipping import Skippable, Skipper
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

    def moments(self, rows: np.ndarray, weights: np.ndarray | None) -> Moments:
        if self._skips(len(rows)):
            return self._centred.moments(rows, weights, self._skipper)
        return (self._near_for(len(rows)) or self._centred).moments(rows, weights)

    def scores(self, rows: np.ndarray, with_probabilities: bool) -> RowScores:
        if not with_probabilities and self._skips(len(rows)):
            return self._centred.scores(rows, False, self._skipper)
        near = self.terms.layout != "full" and self._near_for(len(rows))  # whitening scores as quickly
        return (near or self._centred).scores(rows, with_probabilities)

    def _skips(self, n_rows: int) -> bool:
        return worth_planning(self.terms, n_rows) and self._plan.pays(n_rows, len(self.terms.constants))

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
    def _skipper(self) -> Skipper:
        cheap_columns = int(scoring_cost(self.terms, self.terms.centres.shape[1])) // 16
        return Skipper(
            cast(Skippable, self._centred.model), Guide.of(self.terms, cheap_columns), Envelopes.of(self.terms)
        )

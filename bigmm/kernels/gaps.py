"""Blocks with missing values: complete rows keep the fast kernel, and the rest are marginalised exactly."""

import operator

import numpy as np

from bigmm.kernels.cpu import CpuKernel
from bigmm.kernels.diagonal_gaps import DiagonalWithGaps
from bigmm.kernels.factor_gaps import LowRankWithGaps
from bigmm.kernels.full_gaps import FullWithGaps, scratch_size
from bigmm.kernels.interface import BlockKernel, Moments, RowScores, Terms
from bigmm.kernels.loops import Loop


class GapKernel:
    def __init__(self, terms: Terms) -> None:
        self.complete, terms = CpuKernel(terms), terms.in_float64()
        self.incomplete: BlockKernel
        if terms.layout == "factor":
            self.incomplete = LowRankWithGaps(terms)
        elif terms.layout == "diag":
            self.incomplete = Loop.with_plain_tiles(DiagonalWithGaps.pack(terms), terms)
        else:
            self.incomplete = Loop.with_plain_tiles(
                FullWithGaps.pack(terms), terms, scratch_size(terms.centres.shape[1])
            )

    def moments(self, rows: np.ndarray, weights: np.ndarray | None) -> Moments:
        parts = [
            kernel.moments(rows.take(own, axis=0), None if weights is None else weights[own])
            for kernel, own in self._shared_out(rows)
        ]
        return Moments(*map(operator.add, *parts)) if len(parts) == 2 else parts[0]

    def scores(self, rows: np.ndarray, with_probabilities: bool) -> RowScores:
        shared_out = self._shared_out(rows)
        parts = [kernel.scores(rows.take(own, axis=0), with_probabilities) for kernel, own in shared_out]
        order = np.empty(len(rows), int)
        order[np.concatenate([own for _, own in shared_out])] = np.arange(len(rows))
        return RowScores(*(np.concatenate(field).take(order, axis=0) for field in zip(*parts, strict=True)))

    def _shared_out(self, rows: np.ndarray) -> list[tuple[BlockKernel, np.ndarray]]:
        has_gap = np.zeros(len(rows), bool)
        has_gap[np.flatnonzero(np.isnan(rows)) // rows.shape[1]] = True  # far quicker than any(axis=1)
        shares = (self.complete, np.flatnonzero(~has_gap)), (self.incomplete, np.flatnonzero(has_gap))
        return [(kernel, own) for kernel, own in shares if len(own)]

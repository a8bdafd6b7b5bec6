"""Blocks with missing values: complete rows keep the fast kernel, and the rest are marginalised exactly."""

import operator
from dataclasses import dataclass

import numpy as np

from bigmm.kernels.cpu import CpuKernel
from bigmm.kernels.diagonal_gaps import DiagonalWithGaps
from bigmm.kernels.full_gaps import FullWithGaps, scratch_size
from bigmm.kernels.interface import BlockKernel, Moments, RowScores, Terms


@dataclass(frozen=True)
class GapKernel:
    complete: BlockKernel  # on any device
    incomplete: CpuKernel

    @classmethod
    def of(cls, complete: BlockKernel, terms: Terms) -> "GapKernel":
        """`terms` are the model of `complete`, in float64."""
        if terms.layout == "diag":
            return cls(complete, CpuKernel(terms, DiagonalWithGaps.pack(terms)))
        return cls(complete, CpuKernel(terms, FullWithGaps.pack(terms), scratch_size(terms.centres.shape[1])))

    def beside(self, complete: BlockKernel) -> "GapKernel":
        return GapKernel(complete, self.incomplete)

    def moments(self, rows: np.ndarray, weights: np.ndarray | None) -> Moments:
        rows, weights = np.asarray(rows), None if weights is None else np.asarray(weights)
        parts = [
            kernel.moments(rows.take(own, axis=0), None if weights is None else weights[own])
            for kernel, own in self._shared_out(rows)
        ]
        return Moments(*map(operator.add, *parts)) if len(parts) == 2 else parts[0]

    def scores(self, rows: np.ndarray, with_probabilities: bool) -> RowScores:
        rows = np.asarray(rows)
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

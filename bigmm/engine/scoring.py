"""Sweeps that score rows under one model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigmm.engine.gpus import GpuNeeds
from bigmm.engine.memory import Needs
from bigmm.engine.passes import Size, block_rows, gpu_needs
from bigmm.engine.ranking import Ranked, piece_bytes, rank
from bigmm.engine.rows import RowStream, rows_in_block, summed
from bigmm.engine.session import Session
from bigmm.errors import InputError
from bigmm.kernels.interface import RowScores
from bigmm.model.evaluation import Evaluator, NotFinite
from bigmm.model.mixture import Mixture
from bigmm.sources.dataset import Block, Blocks, Dataset
from bigmm.sources.source import no_weight


def score_stream(
    session: Session, dataset: Dataset, mixture: Mixture, probabilities: bool = False, n_best: int = 0
) -> RowStream[Any]:
    """Of RowScores or, given `n_best`, of Ranked."""
    scorer = replace(Scorer.of(dataset, mixture, probabilities, session.resources.device), n_best=n_best)
    blocks = scorer.blocks(dataset)
    return RowStream(session, blocks, scorer, scorer.row_bytes, *scorer.needs(blocks))


def mean_log_likelihood(
    session: Session, dataset: Dataset, mixture: Mixture, on_progress: Callable[[int], None] = lambda _: None
) -> tuple[float, float]:
    """The weighted mean of the log densities, and the total weight."""
    scorer = Scorer.of(dataset, mixture, False, session.resources.device)
    blocks = scorer.blocks(dataset)
    sweeper = session.sweeper(blocks, *scorer.needs(blocks))
    total = weight = 0.0
    for stop, sums in sweeper.segments(scorer.sums, summed):
        total, weight = total + sums[0], weight + sums[1]
        on_progress(sweeper.blocks.edges[stop])
    if not weight:
        raise no_weight()
    return float(total / weight), float(weight)


@dataclass(frozen=True, eq=False)
class Scorer:
    evaluator: Evaluator
    probabilities: bool
    size: Size
    n_best: int = 0

    @classmethod
    def of(cls, dataset: Dataset, mixture: Mixture, probabilities: bool, device: str) -> "Scorer":
        if dataset.n_features != mixture.n_features:
            raise InputError.of_width(dataset.name, dataset.n_features, mixture.n_features)
        return cls(Evaluator(mixture, dataset.allows_float32(), device), probabilities, Size.of(mixture))

    @property
    def row_bytes(self) -> int:
        return 16 + 8 * len(self.evaluator.centres) * self.probabilities + 16 * self.n_best

    def blocks(self, dataset: Dataset, result_bytes: int = 0) -> Blocks:
        """Short enough for their scores, and for any result of so many bytes a row that is made from those."""
        most = rows_in_block(max(self.row_bytes, result_bytes))
        return Blocks(dataset, min(block_rows(dataset, self.size, self.evaluator.device), most), most=4 * most)

    def needs(self, blocks: Blocks) -> tuple[Needs, GpuNeeds | None]:
        ranking = piece_bytes(self.evaluator) * bool(self.n_best)
        on_gpu = gpu_needs(blocks, [self.size], self.evaluator.device, self.row_bytes + ranking // blocks.longest)
        return Needs(4 * self.size.bytes, self.size.tile_bytes + ranking, self.row_bytes), on_gpu

    def __call__(self, block: Block) -> RowScores | Ranked:
        try:
            scores = self._scores(block.rows)
        except NotFinite:
            raise block.fault() from None
        if block.weights is not None:
            _blank(scores, block.weights == 0)
        return scores

    def _scores(self, rows: np.ndarray) -> RowScores | Ranked:
        if self.n_best:
            return rank(self.evaluator, rows, self.n_best)
        return self.evaluator.scores(rows, self.probabilities)

    def sums(self, block: Block) -> np.ndarray:
        log_densities = self(replace(block, weights=None)).log_densities
        if block.weights is None:
            return np.array([log_densities.sum(), len(log_densities)])
        return np.array([(log_densities * block.weights).sum(), block.weights.sum()])


def _blank(scores: RowScores | Ranked, left_out: np.ndarray) -> None:
    """Rows that failed the cut keep their places, with label -1 and no figures."""
    for values in scores:
        if values is not None and len(values):
            values[left_out] = -1 if values.dtype.kind == "i" else np.nan

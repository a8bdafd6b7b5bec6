"""The sweep that finds odd rows. Tasks send back those rows alone."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bigmm.engine.rows import RowStream
from bigmm.engine.scoring import Scorer
from bigmm.engine.session import Session
from bigmm.kernels.interface import RowScores
from bigmm.model.mixture import Mixture
from bigmm.model.oddness import Blame, Explainer, Scale
from bigmm.sources.dataset import Block, Dataset

_EXPLAINING_BYTES = 2**24


class Flagged(NamedTuple):
    """Each field has an entry for each row."""

    positions: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    log_densities: np.ndarray
    rows: np.ndarray

    def take(self, indices: np.ndarray) -> "Flagged":
        return Flagged(*(field.take(indices, axis=0) for field in self))

    @classmethod
    def joined(cls, parts: "list[Flagged]") -> "Flagged":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Findings(NamedTuple):
    """Of one block."""

    start: int
    n_rows: int
    n_left_out: int  # by the cut
    flagged: Flagged
    blame: Blame | None  # where there is one, it stands in for the rows' values


def highest(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the highest scores, in their own order. Of equal ones, the first win."""
    if len(scores) <= count:
        return np.arange(len(scores))
    bar = np.partition(scores, -count)[-count]
    chosen = scores > bar
    chosen[np.flatnonzero(scores == bar)[: count - chosen.sum()]] = True
    return np.flatnonzero(chosen)


def findings_stream(
    session: Session, dataset: Dataset, mixture: Mixture, above: float, most: int | None, explainer: Explainer | None
) -> RowStream[Findings]:
    """For each block in order, the rows that score `above` a threshold, or at `most` so many of the highest."""
    scorer = Scorer.of(dataset, mixture, False, session.resources.device)
    sent_bytes = 32 + (32 * explainer.n_places if explainer else dataset.row_bytes)
    blocks = scorer.blocks(dataset, 0 if most else sent_bytes)  # every row may be above a threshold
    needs, on_gpu = scorer.needs(blocks)
    sent_share = min((most or blocks.longest) / blocks.longest, 1)
    needs = replace(needs, per_task=needs.per_task + _EXPLAINING_BYTES * bool(explainer), per_row=3 * needs.per_row)
    flagger = _Flagger(scorer, Scale(mixture), above, most, explainer)
    return RowStream(session, blocks, flagger, int(sent_bytes * sent_share), needs, on_gpu)


@dataclass(frozen=True, eq=False)
class _Flagger:
    scorer: Scorer
    scale: Scale
    above: float
    most: int | None
    explainer: Explainer | None

    def __call__(self, block: Block) -> Findings:
        found, rows = self.scorer(block), np.asarray(block.rows)
        assert isinstance(found, RowScores)
        scores = self.scale.scores(rows, found)
        own = np.flatnonzero(scores > self.above)  # never a row that failed the cut, whose score is NaN
        own = own[highest(scores[own], self.most)] if self.most else own
        flagged = Flagged(block.place.row + own, scores[own], found.labels[own], found.log_densities[own], rows[own])
        n_left_out = 0 if block.weights is None else int((block.weights == 0).sum())
        blame = self.explainer(flagged.rows, flagged.labels) if self.explainer else None
        flagged = flagged._replace(rows=np.empty((len(own), 0))) if blame else flagged
        return Findings(block.place.row, len(rows), n_left_out, flagged, blame)

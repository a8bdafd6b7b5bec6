"""The memory that a fit holds besides its blocks, known before any row is read."""

from dataclasses import dataclass

from bigmm.engine import memory
from bigmm.engine.passes import Size, pass_needs
from bigmm.fitting.climbing import pair_count
from bigmm.fitting.ladder import Ladder, rows_to_search
from bigmm.fitting.problem import model_sizes
from bigmm.fitting.search.rounds import MOST_CLIMBS
from bigmm.fitting.settings import Settings
from bigmm.sources.dataset import Dataset

_COPIES_IN_A_CLIMB = 10  # trial, model and update, each with derived arrays, and their statistics
_COPIES_OF_THE_SAMPLE = 5  # in float64, while starts and moves are made


@dataclass(frozen=True)
class Footprint:
    in_a_pass: list[Size]  # the most models that one pass over all rows evaluates
    held: int  # bytes, by the driver
    sample_on_disk: bool

    @classmethod
    def of(cls, dataset: Dataset, settings: Settings, ladder: Ladder, limit: int | None) -> "Footprint":
        """Refuses a model that is too large."""
        d, searches = dataset.n_features, settings.algorithm == "auto" and not settings.start
        sizes = model_sizes(settings, d) * settings.restarts
        pairs = [2 * pair_count(size.bytes) * (settings.algorithm == "auto") for size in sizes]
        models = sum(size.bytes * (_COPIES_IN_A_CLIMB + n) for size, n in zip(sizes, pairs, strict=True))
        searched = ladder.rows(ladder.highest_with(max(map(rows_to_search, sizes)), least=1))
        held = models * (MOST_CLIMBS if searches else 1) + _COPIES_OF_THE_SAMPLE * searched * d * 8
        held += 4 * max(size.bytes for size in sizes)  # while a start is made
        largest, *smaller = (ladder.rows(level) * (dataset.row_bytes + 8) for level in ladder.levels[1:])
        needs = pass_needs(sizes, held + sum(smaller))
        least = needs.fixed + needs.per_task
        _require(settings, d, least, limit)
        on_disk = least + 2 * largest > memory.budget(limit, least + 2 * largest)
        return cls(sizes, held + sum(smaller) + (0 if on_disk else largest), on_disk)


def refuse_oversized(settings: Settings, n_features: int, limit: int | None) -> None:
    """Refuse models that no number of rows would make room for, before hours go into staging them."""
    sizes = model_sizes(settings, n_features) * settings.restarts
    _require(settings, n_features, pass_needs(sizes, _COPIES_IN_A_CLIMB * sum(s.bytes for s in sizes)).fixed, limit)


def _require(settings: Settings, d: int, needed: int, limit: int | None) -> None:
    what = f"Fitting K={max(settings.components)} with {' and '.join(settings.covariance)} covariance to {d:,} columns"
    remedy = "use diag covariance" if any(s.form.correlated for s in model_sizes(settings, d)) else "fit fewer columns"
    memory.require(what, needed, limit, f"{remedy} or fewer components")

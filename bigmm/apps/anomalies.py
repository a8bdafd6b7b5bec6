"""The rows that a model finds least likely, and why."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa

from bigmm.apps.models import header_of
from bigmm.engine import memory
from bigmm.engine.flagging import Findings, Flagged, findings_stream, highest
from bigmm.engine.resources import Resources, parse_memory
from bigmm.engine.session import Session, open_session
from bigmm.engine.staging import Opened, open_input
from bigmm.errors import SettingsError
from bigmm.fitting.calibration import density_at, drawn_quantiles
from bigmm.fitting.replay import for_each_row
from bigmm.fitting.results import Result
from bigmm.model.blas import one_blas_thread
from bigmm.model.oddness import Blame, Explainer
from bigmm.sources.arrow_arrays import texts_to_arrow, to_arrow
from bigmm.sources.opening import as_input
from bigmm.sources.table import made_up_names
from bigmm.storage.formats import kept_names

DEFAULT_QUANTILE = 0.01
MOST_EXPLAINED = 20

_OWN_NAME = re.compile(r"row|score|label|log_density|(column|value|expected|z)_\d+")
_log = logging.getLogger("bigmm")


@dataclass(frozen=True, eq=False, repr=False)
class Anomalies:
    """The flagged rows. ``found["row"]`` gives a column of `table` as a NumPy array."""

    table: pa.Table
    n_rows: int  # that were scored
    threshold: float | None  # the score that flagged rows exceed; None with `top`

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.table[name].to_numpy())

    def to_pandas(self) -> Any:
        return self.table.to_pandas()

    def __repr__(self) -> str:
        return f"<Anomalies: {len(self):,} of {self.n_rows:,} rows, with {', '.join(self.table.column_names)}>"


def anomalies(
    model: Any,
    X: Any,
    *,
    quantile: float | None = None,
    top: int | None = None,
    keep: str | Sequence[str] = (),
    explain: int = 3,
    candidate: str | int | None = None,
    threads: int | None = None,
    memory: str | int | None = None,
    device: str = "cpu",
    scratch: str | os.PathLike[str] | None = None,
) -> Anomalies:
    """Find the rows of `X` that have the lowest density. Only they are held in memory.

    Parameters
    ----------
    model : a fitted estimator, or the path of a run
    X : anything that the estimator's `predict` takes
    quantile : float, 0.01 unless `top` is given
        Flag rows that are odder than all but this share of clean ones. They come in input order.
    top : int, optional
        Flag the oddest so many, and give the oddest first.
    keep : names of columns to copy to the result
    explain : the most columns to blame in a row
    candidate : another model of a sweep, by name or number of components
    threads, memory, device, scratch : as for `GaussianMixture`
    """
    header, request = header_of(model, candidate), Request(quantile, top, explain)
    folder = os.fspath(scratch) if scratch else None
    resources = Resources(threads, memory=parse_memory(memory), device=device, scratch=folder)
    given = replace(as_input(X), keep=tuple(dict.fromkeys([keep] if isinstance(keep, str) else keep)))
    given = for_each_row(given, header.result, header.recipe)
    stamp = given.stamp()
    with open_input(given, resources) as opened:
        search = Search(header.result, request, opened)
        with open_session(replace(resources, local=opened.dataset.in_memory)) as session:
            table = pa.concat_tables(search.tables(session))
    given.refuse_change(stamp, during="the scoring")
    return Anomalies(table, search.n_scored, search.threshold)


@dataclass(frozen=True)
class Request:
    quantile: float | None = None
    top: int | None = None
    explain: int = 3

    def __post_init__(self) -> None:
        if self.quantile is not None and self.top is not None:
            raise SettingsError("Give --quantile or --top, not both.")
        if self.quantile is not None and not (isinstance(self.quantile, Real) and 0 < self.quantile < 1):
            raise SettingsError(f"The quantile must be a share between 0 and 1, such as 0.01, not {self.quantile!r}.")
        if self.top is not None and not (isinstance(self.top, Integral) and self.top > 0):
            raise SettingsError(f"top must be a whole number, 1 or more, not {self.top!r}.")
        if not (isinstance(self.explain, Integral) and 0 <= self.explain <= MOST_EXPLAINED):
            raise SettingsError(f"explain must be a whole number from 0 to {MOST_EXPLAINED}, not {self.explain!r}.")

    @property
    def share(self) -> float | None:
        return None if self.top else float(self.quantile or DEFAULT_QUANTILE)


class Search:
    """One sweep over an input. Its counts are complete once `tables` is exhausted."""

    def __init__(self, result: Result, request: Request, opened: Opened, as_text: bool = False) -> None:
        self._mixture, self._request, self._dataset = result.fitted.mixture, request, opened.dataset
        self.names = result.columns or opened.dataset.columns or made_up_names(result.n_features)
        self._names = texts_to_arrow(self.names)
        self._next_kept, self._kept_names = opened.kept_columns(as_text), kept_names(opened.given.keep, _OWN_NAME)
        self.n_scored = self.n_left_out = 0
        with one_blas_thread():
            self._explainer = Explainer(self._mixture, request.explain)
            self.threshold = None if request.share is None else _threshold(result, request.share)

    def tables(self, session: Session, on_progress: Callable[[int], None] = lambda _: None) -> Iterator[pa.Table]:
        """At least one, perhaps empty."""
        if top := self._request.top:
            yield self._oddest(session, top, on_progress)
            return
        for found, kept in self._findings(session, on_progress):
            assert found.blame
            yield self._table(found.flagged, kept, found.blame)

    def _findings(self, session: Session, on_progress: Callable[[int], None]) -> Iterator[tuple[Findings, pa.Table]]:
        """With the flagged rows' positions and kept columns."""
        above, explainer = (-np.inf, None) if self.threshold is None else (self.threshold, self._explainer)
        for found in findings_stream(session, self._dataset, self._mixture, above, self._request.top, explainer):
            self.n_scored += found.n_rows - found.n_left_out
            self.n_left_out += found.n_left_out
            positions, kept = found.flagged.positions, self._next_kept(found.n_rows)
            own = to_arrow(positions - found.start)
            taken = {self._kept_names[name]: values.take(own) for name, values in kept.items()}
            yield found, pa.table({"row": to_arrow(positions), **taken})
            on_progress(found.start + found.n_rows)

    def _oddest(self, session: Session, count: int, on_progress: Callable[[int], None]) -> pa.Table:
        """Only the winners are explained, so that waits for the last block."""
        row_bytes = 4 * (self._dataset.row_bytes + 40) + 100 * self._explainer.n_places
        needed = min(count, self._dataset.n_rows) * row_bytes
        memory.require(f"--top {count}", needed, session.resources.memory, "use --quantile, which streams its rows")
        leaders = _Leaders(count)
        for found, kept in self._findings(session, on_progress):
            leaders.offer(found.flagged, kept)
        flagged, kept = leaders.ranked()
        return self._table(flagged, kept, self._explainer(flagged.rows, flagged.labels))

    def _table(self, flagged: Flagged, kept: pa.Table, blame: Blame) -> pa.Table:
        columns = dict(zip(kept.column_names, kept.columns, strict=True)) | {"score": to_arrow(flagged.scores)}
        for place, (own, *figures) in enumerate(zip(*(part.T for part in blame), strict=True), start=1):
            unused = own < 0
            columns[f"column_{place}"] = self._names.take(to_arrow(own, nulls=unused))
            for name, values in zip(("value", "expected", "z"), figures, strict=True):
                columns[f"{name}_{place}"] = to_arrow(values, nulls=unused)
        return pa.table(columns | {"label": to_arrow(flagged.labels), "log_density": to_arrow(flagged.log_densities)})


class _Leaders:
    """The highest scores so far, of rows that come in order."""

    def __init__(self, count: int) -> None:
        self._count, self._n_held, self._bar = count, 0, -np.inf
        self._flagged: list[Flagged] = []
        self._kept: list[pa.Table] = []

    def offer(self, flagged: Flagged, kept: pa.Table) -> None:
        own = np.flatnonzero(flagged.scores > self._bar)
        if len(own) or not self._flagged:
            self._flagged.append(flagged.take(own))
            self._kept.append(kept.take(to_arrow(own)))
            self._n_held += len(own)
        if self._n_held >= 2 * self._count:
            flagged, kept = self._chosen(lambda scores: highest(scores, self._count))
            self._flagged, self._kept, self._n_held, self._bar = [flagged], [kept], self._count, flagged.scores.min()

    def ranked(self) -> tuple[Flagged, pa.Table]:
        return self._chosen(lambda scores: np.argsort(-scores, kind="stable")[: self._count])

    def _chosen(self, choose: Callable[[np.ndarray], np.ndarray]) -> tuple[Flagged, pa.Table]:
        flagged = Flagged.joined(self._flagged)
        own = choose(flagged.scores)
        return flagged.take(own), pa.concat_tables(self._kept).take(to_arrow(own))


def _threshold(result: Result, share: float) -> float:
    if not (quantiles := result.fitted.density_quantiles):
        quantiles = drawn_quantiles(result.fitted.mixture)
        if result.n_rows:
            _log.warning(
                "The run holds no threshold from its training rows, so this one comes from the model's own draws. "
                "Real rows may be flagged more often; finish the fit, or fit again."
            )
    if share < (least := quantiles[0][0]):
        message = "A share of %g is below the least that the calibration could see, %.2g, so it is extrapolated."
        _log.warning(message, share, least)
    return -density_at(share, quantiles)

"""One self-contained HTML page about a model."""

import os
from pathlib import PurePosixPath
from typing import Any

from bigmm.apps.models import header_of
from bigmm.errors import needing_extra
from bigmm.fitting.records import Header
from bigmm.sources.credentials import public
from bigmm.sources.opening import as_input
from bigmm.storage.files import OutputFile
from bigmm.storage.runs import Run


def report(
    model: Any,
    path: str | os.PathLike[str],
    X: Any = None,
    *,
    title: str | None = None,
    candidate: str | int | None = None,
    sample_weight: Any = None,
    show_rows: bool = True,
    force: bool = True,
) -> list[str]:
    """Write the page, and return what it says of plots that could not be drawn in full.

    `model` is a fitted estimator or the path of a run, which may be unfinished. The plots show a sample of `X` or,
    for a run that was fitted to files, of those; without `show_rows`, nothing is read and no row is shown.
    `force` lets the page replace an earlier report. No other file is ever replaced.
    """
    with needing_extra("plot", "The report"):
        from bigmm.apps.plots.rows import DEFAULT_ROWS, sample_for
        from bigmm.apps.report.page import render

    run = Run(model) if isinstance(model, str | os.PathLike) else None
    header = run.load(Header) if run else header_of(model)
    fitted_paths = header.inputs.recipe.paths if header.inputs and header.inputs.recipe else ()
    given_paths = as_input(X).paths if X is not None else ()
    output = OutputFile(path, [*([run.path] if run else []), *fitted_paths, *given_paths], force, ".html", ".htm")

    header = Header(header.result.choosing(candidate), header.settings, header.inputs)
    n_rows = DEFAULT_ROWS if show_rows and header.result.candidates else 0
    sample, caveat = sample_for(header, X, sample_weight, n_rows, seed=0)
    run_name = PurePosixPath(public(run.path)).name if run else None
    notes, rows_from = [caveat] if caveat else [], [public(p) for p in given_paths if public(p) not in fitted_paths]
    page = render(header, sample, title=title or run_name, run=run_name, rows_from=rows_from, notes=notes)
    output.write(page.encode(errors="replace"))
    return notes

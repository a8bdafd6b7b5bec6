"""The command that finds odd rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from bigmm.cli import input_options, options, text
from bigmm.cli.lifecycle import Outcome, command
from bigmm.cli.options import Options
from bigmm.cli.progress import Display
from bigmm.wording import counted

if TYPE_CHECKING:
    from bigmm.storage.formats import Batch


@command(
    options.run,
    input_options.inputs,
    options.row_output,
    click.option(
        "--quantile", type=float, metavar="SHARE", help="How much of a clean batch is flagged.  [default: 0.01]"
    ),
    click.option("--top", type=options.row_count, metavar="N", help="Flag the N oddest rows instead."),
    click.option("--explain", metavar="N", default=3, show_default=True, help="The most columns to blame in a row."),
    input_options.keep,
    options.candidate,
    options.running,
    options.device,
)
def anomalies(given: Options, display: Display) -> Outcome:
    """Write the rows of lowest density, with the columns that make each one odd.

    The threshold for --quantile was learnt from the training rows, so a clean batch flags about that share and a bad
    one flags more. Its rows come in input order; those of --top come oddest first.

    \b
    Examples:
      bigmm anomalies run.zarr today/ --keep id -o odd.csv
      bigmm anomalies run.zarr events.zarr --top 100 -o odd.parquet
    """
    from bigmm.apps.anomalies import Request, Search
    from bigmm.engine.session import open_session
    from bigmm.engine.staging import open_input
    from bigmm.fitting.records import load_model
    from bigmm.fitting.replay import for_each_row
    from bigmm.storage.outputs import Output
    from bigmm.storage.spools import spooled

    request, resources = options.build(Request, given), options.resources(given)
    header = load_model(given["run"], given["candidate"])
    source = for_each_row(input_options.given_input(given), header.result, header.recipe)
    output = Output(given["output"], [given["run"], *source.paths, *source.files], given["force"])
    output.check_keeping(source.keep)
    stamp = source.stamp()
    with output.claimed(), open_input(source, resources, display.update) as opened, open_session(resources) as session:
        search, n_rows = Search(header.result, request, opened, output.is_text), opened.dataset.n_rows
        found = search.tables(session, lambda rows_done: display.update("scoring", rows_done, n_rows))
        with spooled(found, resources.scratch) as (n_flagged, tables):
            source.refuse_change(stamp, during="the scoring")
            output.write((_batch(table, search.names if output.is_matrix else None) for table in tables), n_flagged)
    fields = {
        "output": output.name,
        "n_rows": search.n_scored,
        "n_flagged": n_flagged,
        "share_flagged": n_flagged / max(search.n_scored, 1),
        "quantile": request.share,
        "threshold": search.threshold,
        "n_rows_left_out": search.n_left_out,
    }
    return Outcome(fields, _summary(fields))


def _batch(table: Any, numbered: Sequence[str] | None) -> "Batch":
    """A plain matrix has no room for text, so there a column's number stands for its name."""
    import pyarrow.compute as pc

    from bigmm.sources.arrow_arrays import texts_to_arrow, to_numpy

    batch = dict(zip(table.column_names, table.columns, strict=True))
    if numbered is None:
        return batch | {"label": to_numpy(batch["label"])}
    names = texts_to_arrow(numbered)
    return {
        name: to_numpy(pc.index_in(values, names) if values.type == names.type else values).astype(float)
        for name, values in batch.items()
    }


def _summary(fields: dict[str, Any]) -> str:
    line = f"Wrote {fields['n_flagged']:,} of {counted(fields['n_rows'], 'row')} to {fields['output']}"
    if fields["quantile"]:
        line += (
            f": {100 * fields['share_flagged']:.3g}%, where clean rows would give about {100 * fields['quantile']:g}%"
        )
    return line + text.cut(fields["n_rows_left_out"])


COMMANDS = (anomalies,)

"""Commands that write plain rows: copies of an input, or draws from a mixture."""

import click

from bigmm.cli import input_options, options, text
from bigmm.cli.lifecycle import RESUMABLE, Outcome, command
from bigmm.cli.options import Options
from bigmm.cli.progress import Display


@command(input_options.inputs, options.row_output, options.running, when_stopped=RESUMABLE)
def convert(given: Options, display: Display) -> Outcome:
    """Make a lasting copy of the features, with their names, that is quick to read.

    \b
    Example:
      bigmm convert 'exports/*.csv.gz' --exclude id -o data.zarr
    """
    from bigmm.cli.writing import RowJob
    from bigmm.storage.formats import About

    source = input_options.given_input(given)
    job = RowJob(given, display, *source.paths, *source.files)
    with job.reading(source) as (opened, origin):
        about = About(opened.dataset.columns, source.preparation.derive)
        fields, written = job.copy(opened.dataset, origin, about)
    fields |= {"columns": source.columns, "columns_left_out": dict(source.features.left_out)}
    fields |= {"n_rows_left_out": opened.n_rows_cut}
    return Outcome(fields, "\n".join([written, *text.intake(fields)]))


@command(
    options.run,
    options.n_rows,
    options.row_output,
    options.dtype("float64"),
    options.seed,
    options.candidate,
    options.running,
    when_stopped=RESUMABLE,
)
def sample(given: Options, display: Display) -> Outcome:
    """Draw new rows from a fitted model.

    \b
    Example:
      bigmm sample run.zarr -n 1M -o drawn.parquet
    """
    from bigmm.cli.writing import RowJob
    from bigmm.fitting.records import load_model

    result = load_model(given["run"], given["candidate"]).result
    return RowJob(given, display, given["run"]).draw(result)


@command(
    options.n_rows,
    click.option("-d", "--features", type=options.positive, required=True, help="The number of columns."),
    click.option("-k", "--components", type=options.positive, required=True, help="The number of clusters."),
    options.row_output,
    click.option(
        "--covariance", metavar="FORM", default="full", show_default=True, help="Or tied, diag, spherical, factor."
    ),
    click.option("--rank", type=options.positive, help="Of factor covariance."),
    click.option(
        "--separation",
        type=click.FloatRange(0, 1e9),
        default=4.0,
        show_default=True,
        help="Of the closest two means, in deviations.",
    ),
    click.option("--model", metavar="RUN", help="Also save the mixture that the rows come from."),
    options.dtype("float32"),
    options.seed,
    options.running,
    when_stopped=RESUMABLE,
)
def generate(given: Options, display: Display) -> Outcome:
    """Write synthetic rows from a random mixture, streamed.

    \b
    Example:
      bigmm generate -n 50M -d 12 -k 8 -o data.zarr --model truth.zarr
    """
    from bigmm.cli.writing import RowJob
    from bigmm.engine import memory
    from bigmm.engine.passes import Size
    from bigmm.fitting import records
    from bigmm.fitting.results import Result
    from bigmm.model.forms import form_named
    from bigmm.model.synthetic import random_mixture

    job = RowJob(given, display, *filter(None, [given["model"]]))
    size = Size(form_named(given["covariance"], given["rank"]), given["components"], given["features"])
    memory.require("This mixture", 4 * size.expanded_bytes, options.resources(given).memory, "use --covariance diag")
    mixture = random_mixture(size.form, size.n_components, size.n_features, given["separation"], given["seed"])
    if given["model"]:
        records.save_model(given["model"], Result.of(mixture), None, replace=given["force"])
    return job.draw(Result.of(mixture))


COMMANDS = convert, sample, generate

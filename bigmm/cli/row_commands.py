"""Commands that apply a model to rows, or draw rows from one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from bigmm.cli import options, text
from bigmm.cli.lifecycle import Outcome, command
from bigmm.cli.options import Options
from bigmm.cli.progress import Display

if TYPE_CHECKING:
    from bigmm.model.mixture import Mixture
    from bigmm.storage.formats import Batch
    from bigmm.storage.outputs import Output


@command(
    options.run,
    options.inputs,
    options.row_output,
    click.option("--proba", is_flag=True, help="Also write each component's probability."),
    options.candidate,
    options.running,
    options.device,
)
def predict(given: Options, display: Display) -> Outcome:
    """Write each row's label and log density, in input order.

    \b
    Examples:
      bigmm predict run.zarr data.zarr -o labels.parquet
      bigmm predict run.zarr data.npy --proba -o labels.zarr
    """
    from bigmm.engine.rows import stream_scores
    from bigmm.engine.session import open_session

    output, resources = _output(given, given["run"], *given["paths"]), options.resources(given)
    mixture, dataset = _model(given), options.recipe(given).open()
    with open_session(resources) as session:
        names = ["label", "log_density", "proba"][: 2 + given["proba"]]
        scores = stream_scores(session, dataset, mixture, given["proba"])
        return _write(output, (dict(zip(names, part, strict=False)) for part in scores), dataset.n_rows, display)


@command(options.run, options.inputs, options.candidate, options.running, options.device)
def score(given: Options, display: Display) -> Outcome:
    """Print the log-likelihood, BIC and AIC of a model on some rows.

    \b
    Example:
      bigmm score run.zarr held-out.zarr --json
    """
    from bigmm.engine.rows import mean_log_likelihood
    from bigmm.engine.session import open_session
    from bigmm.model.criteria import criterion

    resources, mixture, dataset = options.resources(given), _model(given), options.recipe(given).open()
    with open_session(resources) as session:
        value, weight = mean_log_likelihood(
            session, dataset, mixture, lambda n: display.update("scoring", n, dataset.n_rows)
        )
    criteria = {name: criterion(name, value, mixture.n_parameters, weight) for name in ("bic", "aic")}
    fields = {"n_rows": dataset.n_rows, "log_likelihood": value, **criteria}
    return Outcome(fields, f"{text.scores(fields)}, on {dataset.n_rows:,} rows")


@command(
    options.run,
    options.n_rows,
    options.row_output,
    options.dtype("float64"),
    options.seed,
    options.candidate,
    options.running,
)
def sample(given: Options, display: Display) -> Outcome:
    """Draw new rows from a fitted model.

    \b
    Example:
      bigmm sample run.zarr -n 1M -o drawn.parquet
    """
    return _draw(_model(given), _output(given, given["run"]), given, display)


@command(
    options.n_rows,
    click.option("-d", "--features", type=options.positive, required=True, help="The number of columns."),
    click.option("-k", "--components", type=options.positive, required=True, help="The number of clusters."),
    options.row_output,
    click.option("--covariance", metavar="FORM", default="full", show_default=True, help="Or tied, diag or spherical."),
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
)
def generate(given: Options, display: Display) -> Outcome:
    """Write synthetic rows from a random mixture, streamed.

    \b
    Example:
      bigmm generate -n 50M -d 12 -k 8 -o data.zarr --model truth.zarr
    """
    from bigmm.engine import memory
    from bigmm.engine.passes import Size
    from bigmm.fitting import records
    from bigmm.fitting.results import Result
    from bigmm.model.forms import form_named
    from bigmm.model.synthetic import random_mixture

    output = _output(given, *filter(None, [given["model"]]))
    size = Size(form_named(given["covariance"]), given["components"], given["features"])
    memory.require("This mixture", 4 * size.expanded_bytes, options.resources(given).memory, "use --covariance diag")
    mixture = random_mixture(size.form, size.n_components, size.n_features, given["separation"], given["seed"])
    if given["model"]:
        records.save_model(given["model"], Result.of(mixture), None, replace=given["force"])
    return _draw(mixture, output, given, display)


def _model(given: Options) -> "Mixture":
    from bigmm.fitting.records import load_model

    return load_model(given["run"], given["candidate"]).result.fitted.mixture


def _output(given: Options, *inputs: str) -> "Output":
    from bigmm.storage.outputs import Output

    return Output(given["output"], inputs, given["force"])


def _draw(mixture: "Mixture", output: "Output", given: Options, display: Display) -> Outcome:
    from bigmm.engine.rows import stream_rows
    from bigmm.engine.session import open_session
    from bigmm.sources.dataset import Dataset
    from bigmm.sources.drawn import DrawnSource
    from bigmm.storage.formats import MATRIX

    dataset = Dataset((DrawnSource(mixture, given["n_rows"], given["dtype"], given["seed"]),))
    with open_session(options.resources(given)) as session:
        return _write(output, ({MATRIX: rows} for rows in stream_rows(session, dataset)), dataset.n_rows, display)


def _write(output: "Output", batches: Iterator["Batch"], n_rows: int, display: Display) -> Outcome:
    def reported() -> Iterator["Batch"]:
        rows_done = 0
        for batch in batches:
            yield batch
            rows_done += len(next(iter(batch.values())))
            display.update("writing", rows_done, n_rows)

    output.write(reported(), n_rows)
    return Outcome({"output": output.name, "n_rows": n_rows}, f"Wrote {n_rows:,} rows to {output.name}")


COMMANDS = predict, score, sample, generate

"""Commands that apply a model to rows, or draw rows from one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from bigmm.cli import input_options, options, text
from bigmm.cli.lifecycle import Outcome, command
from bigmm.cli.options import Options
from bigmm.cli.progress import Display

if TYPE_CHECKING:
    from bigmm.fitting.results import Result
    from bigmm.model.mixture import Mixture
    from bigmm.sources.dataset import Dataset
    from bigmm.sources.recipe import Recipe
    from bigmm.storage.formats import Batch
    from bigmm.storage.outputs import Output


@command(
    options.run,
    input_options.inputs,
    options.row_output,
    click.option("--proba", is_flag=True, help="Also write each component's probability."),
    input_options.name_list("--keep", metavar="ID,...", help="Copy these columns, or @file and @row, to the output."),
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
      bigmm predict run.zarr events/ --keep id,@file -o labels.csv
    """
    from bigmm.engine.rows import stream_scores
    from bigmm.engine.session import open_session
    from bigmm.engine.staging import open_input
    from bigmm.fitting.replay import for_each_row
    from bigmm.storage.formats import beside

    resources, (result, recipe) = options.resources(given), _fitted(given)
    source = for_each_row(input_options.given_input(given), result, recipe)
    output = _output(given, given["run"], *source.paths, *source.files)
    output.check_keeping(source.keep)
    with open_input(source, resources, display.update) as opened, open_session(resources) as session:
        kept, n_left_out = opened.kept_columns(as_text=output.is_text), 0

        def batches() -> Iterator["Batch"]:
            nonlocal n_left_out
            for scores in stream_scores(session, opened.dataset, result.fitted.mixture, given["proba"]):
                n_left_out += int((scores.labels < 0).sum())
                results = dict(zip(["label", "log_density", "proba"][: 2 + given["proba"]], scores, strict=False))
                yield beside(kept(len(scores.labels)), results)

        fields, written = _write(output, batches(), opened.dataset, display)
    return Outcome(fields | {"n_rows_left_out": n_left_out}, written + text.cut(n_left_out, ", and have label -1"))


@command(options.run, input_options.inputs, input_options.weights, options.candidate, options.running, options.device)
def score(given: Options, display: Display) -> Outcome:
    """Print the log-likelihood, BIC and AIC of a model on some rows.

    \b
    Example:
      bigmm score run.zarr held-out.zarr --json
    """
    from bigmm.engine.rows import mean_log_likelihood
    from bigmm.engine.session import open_session
    from bigmm.engine.staging import open_input
    from bigmm.fitting.replay import for_model, with_fitted_weights
    from bigmm.model.criteria import criterion

    resources, (result, recipe) = options.resources(given), _fitted(given)
    source = with_fitted_weights(for_model(input_options.given_input(given), result, recipe), result)
    with open_input(source, resources, display.update) as opened, open_session(resources) as session:
        mixture, n_rows = result.fitted.mixture, opened.dataset.n_rows
        value, weight = mean_log_likelihood(
            session, opened.dataset, mixture, lambda n: display.update("scoring", n, n_rows)
        )
    criteria = {name: criterion(name, value, mixture.n_parameters, weight) for name in ("bic", "aic")}
    fields = {"n_rows": n_rows, "n_rows_left_out": opened.n_rows_cut, "log_likelihood": value, **criteria}
    return Outcome(fields, f"{text.scores(fields)}, on {n_rows:,} rows{text.cut(opened.n_rows_cut)}")


@command(input_options.inputs, options.row_output, options.running)
def convert(given: Options, display: Display) -> Outcome:
    """Make a lasting copy of the features, with their names, that is quick to read.

    \b
    Example:
      bigmm convert 'exports/*.csv.gz' --exclude id -o data.zarr
    """
    from bigmm.engine.staging import open_input

    source = input_options.given_input(given)
    output = _output(given, *source.paths, *source.files)
    with open_input(source, options.resources(given), display.update) as opened:
        fields, written = _copy(opened.dataset, output, given, display, source.preparation.derive)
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
)
def sample(given: Options, display: Display) -> Outcome:
    """Draw new rows from a fitted model.

    \b
    Example:
      bigmm sample run.zarr -n 1M -o drawn.parquet
    """
    result, _ = _fitted(given)
    rows = _drawn(result.fitted.mixture, given, result.columns)
    return _copy(rows, _output(given, given["run"]), given, display, result.intake.preparation.derive)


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
    return _copy(_drawn(mixture, given), output, given, display)


def _fitted(given: Options) -> tuple["Result", "Recipe | None"]:
    from bigmm.fitting.records import load_model

    header = load_model(given["run"], given["candidate"])
    return header.result, header.inputs.recipe if header.inputs else None


def _output(given: Options, *inputs: str) -> "Output":
    from bigmm.storage.outputs import Output

    return Output(given["output"], inputs, given["force"])


def _drawn(mixture: "Mixture", given: Options, columns: tuple[str, ...] | None = None) -> "Dataset":
    from bigmm.sources.dataset import Dataset
    from bigmm.sources.drawn import DrawnSource

    return Dataset((DrawnSource(mixture, given["n_rows"], given["dtype"], given["seed"]),), columns=columns)


def _copy(
    dataset: "Dataset", output: "Output", given: Options, display: Display, derived: tuple[str, ...] = ()
) -> Outcome:
    from bigmm.engine.rows import stream_rows
    from bigmm.engine.session import open_session
    from bigmm.storage.formats import MATRIX

    with open_session(options.resources(given)) as session:
        batches = ({MATRIX: rows.astype(dataset.dtype, copy=False)} for rows in stream_rows(session, dataset))
        return _write(output, batches, dataset, display, derived)


def _write(
    output: "Output", batches: Iterator["Batch"], dataset: "Dataset", display: Display, derived: tuple[str, ...] = ()
) -> Outcome:
    from bigmm.storage.formats import About

    def reported() -> Iterator["Batch"]:
        rows_done = 0
        for batch in batches:
            yield batch
            rows_done += len(next(iter(batch.values())))
            display.update("writing", rows_done, n_rows)

    output.write(reported(), n_rows := dataset.n_rows, About(dataset.columns, derived))
    return Outcome({"output": output.name, "n_rows": n_rows}, f"Wrote {n_rows:,} rows to {output.name}")


COMMANDS = predict, score, convert, sample, generate

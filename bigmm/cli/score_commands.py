"""Commands that apply a model to rows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from bigmm.cli import input_options, options, text
from bigmm.cli.lifecycle import RESUMABLE, Outcome, command
from bigmm.cli.options import Options
from bigmm.cli.progress import Display
from bigmm.errors import SettingsError
from bigmm.wording import counted

if TYPE_CHECKING:
    from bigmm.fitting.records import Header
    from bigmm.storage.formats import Batch


@command(
    options.run,
    input_options.inputs,
    options.row_output,
    click.option("--proba", is_flag=True, help="Also write each component's probability."),
    click.option("--top-k", type=options.positive, metavar="N", help="Or just the N likeliest, best first."),
    input_options.keep,
    options.candidate,
    options.running,
    options.device,
    when_stopped=RESUMABLE,
)
def predict(given: Options, display: Display) -> Outcome:
    """Write each row's label and log density, in input order. The same command again carries on where it stopped.

    \b
    Examples:
      bigmm predict run.zarr data.zarr -o labels.parquet
      bigmm predict run.zarr data.npy --proba -o labels.zarr
      bigmm predict run.zarr data.npy --top-k 3 -o labels.parquet
      bigmm predict run.zarr events/ --keep id,@file -o labels.csv
    """
    from bigmm.cli.writing import RowJob
    from bigmm.engine.scoring import score_stream
    from bigmm.engine.session import open_session
    from bigmm.fitting.records import load_model
    from bigmm.fitting.replay import for_each_row
    from bigmm.storage.encoding import checksum_of
    from bigmm.storage.formats import About, beside

    if given["proba"] and given["top_k"]:
        raise SettingsError("Give only one of --proba and --top-k.")
    resources, header = options.resources(given), load_model(given["run"], given["candidate"])
    mixture, n_best = header.result.fitted.mixture, given["top_k"] or 0
    if n_best > mixture.n_components:
        raise SettingsError(
            f"--top-k is {n_best}, but the model has only {counted(mixture.n_components, 'component')}."
        )
    names = ["label", "log_density", *["proba"] * given["proba"], *["top_label", "top_proba"] * bool(n_best)]
    source = for_each_row(input_options.given_input(given), header.result, header.recipe)
    job = RowJob(given, display, given["run"], *source.paths, *source.files)
    job.output.check_keeping(source.keep)
    with job.reading(source) as (opened, origin), open_session(resources) as session:
        stream = score_stream(session, opened.dataset, mixture, given["proba"], n_best)

        def batches_from(row: int) -> Iterator["Batch"]:
            kept = opened.kept_columns(job.output.is_text, row)
            for scores in stream.from_row(row):
                yield beside(kept(len(scores.labels)), dict(zip(names, scores, strict=False)))

        origin = origin.with_details(
            stream.layout, checksum_of((mixture, source.projection)), names, n_best, resources.device
        )
        fields, written = job.write(batches_from, origin, opened.dataset.n_rows, About())
    n_left_out = job.output.n_unlabelled
    return Outcome(fields | {"n_rows_left_out": n_left_out}, written + text.cut(n_left_out, ", and have label -1"))


@command(
    options.run,
    input_options.inputs,
    input_options.weights,
    click.option("--against", metavar="OTHER_RUN", help="Also give the log-likelihood ratio against this model."),
    options.candidate,
    options.running,
    options.device,
)
def score(given: Options, display: Display) -> Outcome:
    """Print the log-likelihood, BIC and AIC of a model on some rows. An adapted one is also set against its background.

    \b
    Examples:
      bigmm score run.zarr held-out.zarr --json
      bigmm score speaker.zarr call.npy --against background.zarr
    """
    from bigmm.fitting.records import load_model

    header = load_model(given["run"], given["candidate"])
    fields = _scores(header, given, display)
    lines = [f"{text.scores(fields)}, on {counted(fields['n_rows'], 'row')}{text.cut(fields['n_rows_left_out'])}"]
    if other := load_model(given["against"]) if given["against"] else header.background:
        header.result.check_comparable(other.result)
        theirs = _scores(other, given, display)
        if (theirs["n_rows"], other.result.n_features) != (fields["n_rows"], header.result.n_features):
            raise SettingsError(
                f"{given['against']} is a model of other rows or columns, so a ratio would mean nothing."
            )
        fields["log_likelihood_ratio"] = ratio = fields["log_likelihood"] - theirs["log_likelihood"]
        lines.append(f"Log-likelihood ratio {ratio:+.6f} a row, against {given['against'] or 'its background'}")
    return Outcome(fields, "\n".join(lines))


def _scores(header: "Header", given: Options, display: Display) -> dict[str, Any]:
    from bigmm.engine.scoring import mean_log_likelihood
    from bigmm.engine.session import open_session
    from bigmm.engine.staging import open_input
    from bigmm.fitting.replay import for_model, with_fitted_weights
    from bigmm.model.criteria import criterion

    resources, result = options.resources(given), header.result
    source = with_fitted_weights(for_model(input_options.given_input(given), result, header.recipe), result)
    stamp = source.stamp()
    with open_session(resources) as session, open_input(source, resources, display.update) as opened:
        mixture, n_rows = result.fitted.mixture, opened.dataset.n_rows
        value, weight = mean_log_likelihood(
            session, opened.dataset, mixture, lambda n: display.update("scoring", n, n_rows)
        )
    source.refuse_change(stamp, during="the scoring")
    criteria = {name: criterion(name, value, mixture.n_parameters, weight) for name in ("bic", "aic")}
    return {"n_rows": n_rows, "n_rows_left_out": opened.n_rows_cut, "log_likelihood": value, **criteria}


COMMANDS = predict, score

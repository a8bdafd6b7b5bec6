"""Commands that make a run, or look at one."""

from dataclasses import asdict, replace
from itertools import product
from typing import TYPE_CHECKING

import click

from bigmm.cli import input_options, options, text
from bigmm.cli.lifecycle import Outcome, command
from bigmm.cli.options import Options
from bigmm.cli.progress import Display
from bigmm.errors import InputError, SettingsError, StorageError
from bigmm.wording import counted

if TYPE_CHECKING:
    from bigmm.fitting.priors import PriorRequest
    from bigmm.fitting.results import Result
    from bigmm.fitting.settings import Settings
    from bigmm.sources.opening import Input

_WEIGHT_PRIORS = "process", "distribution"
_SAVED = "The work so far is saved; run the same command to carry on."


@command(
    input_options.inputs,
    input_options.weights,
    click.option("--pca", type=int, metavar="N", help="Fit the N leading principal components of the columns."),
    click.option("-o", "--output", "run", metavar="RUN", required=True, help="Where the model and its checkpoints go."),
    click.option("-k", "--components", type=options.component_counts, metavar="K", help="8, or 2..12, or 4,8,16."),
    click.option(
        "--covariance",
        type=options.names,
        metavar="FORM",
        help="full, tied, diag, spherical, factor, or a list.  [default: full]",
    ),
    click.option("--rank", type=int, help="Of factor covariance: a diagonal plus a matrix of this rank."),
    click.option("--bayesian", is_flag=True, help="Take -k as an upper bound, and let unneeded components vanish."),
    click.option("--weight-prior", type=click.Choice(_WEIGHT_PRIORS), help="For --bayesian.  [default: process]"),
    click.option("--concentration", type=float, help="Of that prior; more favours more components.  [default: 1/K]"),
    click.option("--criterion", metavar="bic|aic|icl", default="bic", show_default=True, help="Chooses among several."),
    click.option("--algorithm", metavar="auto|em", default="auto", show_default=True, help="em is plain EM."),
    click.option(
        "--init",
        metavar="METHOD",
        default="auto",
        help="auto, kmeans, k-means++, random, random_from_data or hierarchical.",
    ),
    click.option("--init-model", metavar="RUN", help="Start from this model, and keep its component numbers."),
    click.option("--freeze", metavar="PART,...", help="Hold its weights, means or covariances; some as means:0,2..4."),
    click.option("--adapt", type=float, metavar="RELEVANCE", help="Adapt its means, or all but --freeze. Try 16."),
    click.option("--restarts", type=int, default=1, show_default=True, help="Independent fits; the best is kept."),
    options.seed,
    click.option("--tol", type=float, help="The gain in log-likelihood a row that may be left.  [default: by size]"),
    options.max_iter,
    click.option("--reg-covar", type=float, help="Add this to every variance, in place of the automatic floor."),
    click.option("--min-weight", type=float, default=0.0, help="The least weight of a component."),
    options.candidate,
    options.running,
    options.device,
    options.force,
    when_stopped=_SAVED,
)
def fit(given: Options, display: Display) -> Outcome:
    """Fit a mixture. The same command again carries on where it stopped.

    \b
    Examples:
      bigmm fit data.zarr -k 8 -o run.zarr
      bigmm fit 'survey/*.parquet' --missing 99 --derive 'gr=g-r' --where 'r<24' --columns gr,r -k 5 -o run.zarr
      bigmm fit data.npy -k 2..12 --covariance full,diag -o sweep.zarr
      bigmm fit data.zarr -k 30 --bayesian -o run.zarr
      bigmm fit embeddings.npy -k 64 --covariance factor --rank 16 -o run.zarr
      bigmm fit speaker.npy --init-model background.zarr --adapt 16 -o speaker.zarr
      bigmm fit tonight.zarr --init-model last-night.zarr -o tonight-run.zarr
    """
    from bigmm.fitting import records, replay
    from bigmm.fitting.results import find_candidate
    from bigmm.storage.outputs import refuse_overlap

    source, start = input_options.given_input(given), None
    if given["init_model"]:
        refuse_overlap(given["run"], [given["init_model"]])
        start = records.load_model(given["init_model"], given["candidate"]).result
        source = replay.for_start(source, start)
    settings = _settings(given, start)
    if given["candidate"]:  # so that a wrong name is refused before the work, not after it
        find_candidate(given["candidate"], list(product(settings.covariance, settings.components)))
    return _outcome(_fit(settings, source, given, display), given)


@command(
    options.run,
    options.max_iter,
    options.candidate,
    input_options.scratch,
    options.running,
    options.device,
    when_stopped=_SAVED,
)
def resume(given: Options, display: Display) -> Outcome:
    """Carry on a run, from the inputs and settings stored in it.

    \b
    Examples:
      bigmm resume run.zarr
      bigmm resume run.zarr --max-iter 5000 --workers 8
    """
    from bigmm.fitting import records
    from bigmm.sources.opening import Input
    from bigmm.storage.runs import Run

    stored = Run(given["run"]).load(records.Header, quietly=True)
    if stored.settings and stored.inputs and stored.inputs.recipe and (given["max_iter"] or not stored.result.finished):
        settings = replace(stored.settings, max_iter=given["max_iter"]) if given["max_iter"] else stored.settings
        inherited = None if settings.pca else stored.result.intake.projection  # from --init-model
        source = replace(Input.of(stored.inputs.recipe), projection=inherited)
        try:
            source.stamp()
        except InputError as error:
            raise InputError(f"{error} If the input has moved, repeat the fit command with its new path.") from error
        return _outcome(_fit(settings, source, given, display), given)
    if given["max_iter"] or not stored.result.finished:
        raise StorageError(f"{given['run']} was not fitted from files. Carry on by calling fit in Python again.")
    return _outcome(Run(given["run"]).load(records.Header).result, given)


@command(
    options.run,
    click.option("--against", metavar="OTHER_RUN", help="Match components with another model's, and show the drift."),
    options.candidate,
)
def inspect(given: Options, display: Display) -> Outcome:
    """Show a run's model, state and history, also while it runs.

    \b
    Examples:
      bigmm inspect run.zarr --json
      bigmm inspect tonight-run.zarr --against last-night.zarr
    """
    from bigmm.fitting import records
    from bigmm.model.matching import match_components
    from bigmm.storage.runs import Run

    header = records.load_model(given["run"]) if given["against"] else Run(given["run"]).load(records.Header)
    result = header.result.choosing(given["candidate"])
    fields, description = _outcome(result, given)
    fields["inputs"] = header.inputs.recipe.paths if header.inputs and header.inputs.recipe else None
    sections = [description, *([f"Fitted to {', '.join(fields['inputs'][:5])}"] if fields["inputs"] else [])]
    if given["against"]:
        result.check_comparable(other := records.load_model(given["against"]).result)
        matches = match_components(result.fitted.mixture, other.fitted.mixture)
        fields["matches"] = [asdict(match) for match in matches]
        sections.append(text.drift(matches, given["against"]))
    elif result.candidates and result.fitted.history:
        sections.append(text.history(result))
    return Outcome(fields, "\n\n".join(sections))


def _settings(given: Options, start: "Result | None") -> "Settings":
    from bigmm.fitting.freezing import Frozen
    from bigmm.fitting.settings import Settings

    if start is None and (given["adapt"] is not None or given["freeze"]):
        option = "--freeze" if given["freeze"] else "--adapt"
        raise SettingsError(f"{option} needs a model to start from: --init-model RUN.")
    if start is None and given["components"] is None:
        raise SettingsError("Say how many components to fit, such as -k 8, or give a range to choose from: -k 2..12.")
    given = given | (_implied_by(start, given) if start else {"covariance": given["covariance"] or ("full",)})
    frozen = Frozen.asked(given["freeze"], max(given["components"]), adapting=given["adapt"] is not None)
    return options.build(Settings, given, freeze=frozen, prior=_prior(given))


def _implied_by(start: "Result", given: Options) -> Options:
    from bigmm.fitting.settings import Start

    first = start.fitted.mixture
    implied = {
        "components": (first.n_components,),
        "covariance": (first.covariance_type,),
        "rank": first.form.rank or None,
    }
    if any(given[name] not in (None, value) for name, value in implied.items()):
        raise SettingsError(
            f"{given['init_model']} has {counted(first.n_components, 'component')} with {first.covariance_type} "
            "covariance. Leave out -k, --covariance and --rank, or make them agree."
        )
    if given["pca"] not in (None, start.intake.projection and start.n_features):
        raise SettingsError("--pca cannot differ from that of --init-model, whose projection is kept. Leave it out.")
    return implied | {"start": Start.of(first), "pca": None}


def _prior(given: Options) -> "PriorRequest | None":
    from bigmm.fitting.priors import PriorRequest

    if given["bayesian"]:
        return PriorRequest(f"dirichlet_{given['weight_prior'] or 'process'}", given["concentration"])
    if given["weight_prior"] or given["concentration"] is not None:
        raise SettingsError("--weight-prior and --concentration are for --bayesian fits alone.")
    return None


def _fit(settings: "Settings", source: "Input", given: Options, display: Display) -> "Result":
    from bigmm.fitting import job
    from bigmm.storage.runs import Run

    resources = options.resources(given)
    return job.fit(source, settings, resources, Run(given["run"]), given.get("force", False), display.update)


def _outcome(result: "Result", given: Options) -> Outcome:
    from bigmm.fitting.summary import summary

    result = result.choosing(given["candidate"])
    fields = summary(result)
    return Outcome(fields, text.describe(result, fields))


COMMANDS = fit, resume, inspect

"""Which rows are drawn with a model: those that are given, or else those of its run, if they are still the same."""

from dataclasses import replace
from numbers import Integral
from typing import Any

from bigmm.engine.glimpse import Glimpse, glimpse
from bigmm.engine.resources import Resources
from bigmm.engine.session import open_session
from bigmm.engine.staging import open_input
from bigmm.engine.survey import survey
from bigmm.errors import BigmmError, InputError, SettingsError
from bigmm.fitting import replay
from bigmm.fitting.records import Header, Inputs
from bigmm.sources.files import list_files
from bigmm.sources.opening import Input, as_input

DEFAULT_ROWS = 20_000
_MOST_VALUES = 2**22  # in a sample of the default size
_WORTH_CHECKING = 2**25  # bytes

_CUT_SHORT = (
    "The input can be read only from its start, or from a few places, so the rows shown are not from all of it. "
    "If it is sorted, they may not be typical."
)
_REMEDY = "so the plots show the model without rows. Name an input to draw rows from it."


def sample_for(header: Header, X: Any, sample_weight: Any, n_rows: int, seed: int) -> tuple[Glimpse | None, str | None]:
    """The sample, if there is one, and anything that its viewer should be told. Only a given `X` can raise."""
    if not isinstance(n_rows, Integral) or n_rows < 0:
        raise SettingsError(f"n_rows must be a whole number, 0 or more, not {n_rows!r}.")
    result, inputs, recipe = header.result, header.inputs, header.recipe
    if n_rows == DEFAULT_ROWS:
        n_rows = min(n_rows, max(_MOST_VALUES // result.input_width, 500))

    def sampled(given: Input) -> tuple[Glimpse, str | None]:
        given = replay.for_model(given, result, recipe)
        found = glimpse(replay.with_fitted_weights(given, result) if sample_weight is None else given, n_rows, seed)
        if (d := found.rows.shape[1]) != result.input_width:
            raise InputError.of_width("The input", d, result.input_width)
        if given.projection:
            found = replace(found, rows=given.projection(found.rows, found.rows.dtype))
        return found, _CUT_SHORT if found.is_cut_short else None

    if n_rows and X is not None:
        return sampled(as_input(X, sample_weight))
    if not (n_rows and inputs and recipe):
        return None, None
    try:
        if not _is_unchanged(replace(Input.of(recipe), projection=result.intake.projection), inputs):
            return None, f"The input's files have been rewritten or changed since the fit, {_REMEDY}"
        return sampled(as_input(Input.of(recipe), sample_weight))
    except BigmmError as error:
        return None, f"The input cannot be read, {_REMEDY} ({error})"
    except Exception as error:  # each remote file system has its own, and their messages may hold a signed address
        return None, f"The input cannot be read, {_REMEDY} ({type(error).__name__})"


def _is_unchanged(given: Input, inputs: Inputs) -> bool:
    """By sizes and times. Small files that fail that test may have been only copied, so their rows decide."""
    if given.stamp() == inputs.stamp:
        return True
    if sum(info["size"] for file in given.files for info in list_files(file).values()) > _WORTH_CHECKING:
        return False
    here = Resources(local=True)
    with open_input(given, here) as opened, open_session(here) as session:
        dataset = opened.dataset
        return survey(session, dataset, dataset.n_rows, 0, False, lambda _: None).digest == inputs.digest

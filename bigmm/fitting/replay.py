"""New input, read for a fitted model as its own input was."""

import logging
from dataclasses import replace

from bigmm.errors import InputError
from bigmm.fitting.results import Result
from bigmm.sources.opening import Expected, Input
from bigmm.sources.own_files import derivations_in
from bigmm.sources.preparing import Steps
from bigmm.sources.recipe import Preparation, Recipe
from bigmm.sources.table import EMPTY


def for_model(given: Input, result: Result, recipe: Recipe | None = None) -> Input:
    """With the fit's gaps, derived columns and cut, and the model's features. `recipe` is that of the fit's files."""
    is_fitted_input = given.recipe and recipe and given.recipe.paths == recipe.paths
    stored = result.intake.preparation if is_fitted_input else _steps_due(given, result)
    return replace(
        given,
        reading=recipe.reading_for(given.paths, given.reading) if recipe else given.reading,
        preparation=given.preparation.replaying(stored),
        expected=Expected(result.input_columns, result.input_width),
        projection=result.intake.projection,
    )


def for_each_row(given: Input, result: Result, recipe: Recipe | None = None) -> Input:
    """For results that line up with the input: every row stays, and those that fail the cut are marked."""
    replayed = for_model(given, result, recipe)
    return replace(replayed, preparation=replace(replayed.preparation, weights=None), marks=True)


def with_fitted_weights(given: Input, result: Result) -> Input:
    """Weighted by the column that weighted the fit, if the input has it and names no other."""
    if given.preparation.weights or not (name := result.intake.preparation.weights):
        return given
    if name in given.derived_names or name in given.tables[0].columns:
        return replace(given, preparation=replace(given.preparation, weights=name))
    logging.getLogger("bigmm").warning("%s has no column %r, so its rows count equally.", given.name, name)
    return given


def for_start(given: Input, start: Result) -> Input:
    """For a fit that starts from a model: its projection, its columns by name, and its recipe by default."""
    given, names = replace(given, projection=start.intake.projection), start.input_columns
    if not names or not given.tables[0].named:
        return _with_empty_columns(given, start.input_width)
    stored, asked = _steps_due(given, start), given.preparation
    columns = asked.columns if asked.columns and {*asked.columns} != {*names} else names
    return replace(given, preparation=replace(asked.replaying(stored), columns=columns))


def _with_empty_columns(given: Input, width: int) -> Input:
    """Where columns go by position, those that are all gaps hold their places, if the model has room for them."""
    empty = {name for name, why in given.features.left_out if why == EMPTY}
    if not empty or len(wanted := {*given.features.names, *empty}) != width:
        return given
    columns = tuple(name for name in dict.fromkeys([*given.tables[0].columns, *given.derived_names]) if name in wanted)
    return replace(given, preparation=replace(given.preparation, columns=columns))


def _steps_due(given: Input, result: Result) -> Preparation:
    """The fit's steps, less those that `convert` or `sample` recorded as done when they wrote the input."""
    stored = result.intake.preparation
    if not stored.derive or not given.files:
        return stored
    due, *others = (_not_done(stored.derive, derivations_in(file)) for file in given.files)
    if any(other != due for other in others):
        raise InputError("Some of the files hold finished features and some do not. Give them in separate commands.")
    if due:
        return replace(stored, derive=due)
    where = Steps.of(stored).where
    can_be_cut = where and where.columns <= {*Input(given.files[0]).tables[0].columns}
    return Preparation(where=stored.where if can_be_cut else None)


def _not_done(steps: tuple[str, ...], done: list[str]) -> tuple[str, ...]:
    without_spaces = {"".join(step.split()) for step in done}
    return tuple(step for step in steps if "".join(step.split()) not in without_spaces)

"""New input, read for a fitted model as its own input was."""

import logging
from dataclasses import replace

from bigmm.fitting.results import Result
from bigmm.sources.opening import Expected, Input
from bigmm.sources.own_files import written_by_bigmm
from bigmm.sources.preparing import Steps
from bigmm.sources.recipe import Preparation, Recipe
from bigmm.sources.table import Table


def for_model(given: Input, result: Result, recipe: Recipe | None = None) -> Input:
    """With the fit's gaps, derived columns and cut, and the model's features. `recipe` is that of the fit's files."""
    is_fitted_input = given.recipe and recipe and given.recipe.paths == recipe.paths
    stored = result.intake.preparation if is_fitted_input else _steps_due(given, result)
    return replace(
        given,
        reading=recipe.reading_for(given.paths, given.reading) if recipe else given.reading,
        preparation=given.preparation.replaying(stored),
        expected=Expected(result.columns, result.n_features),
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
    """For a fit that starts from a model: its columns, by name, and its recipe, where no other is given."""
    if not start.columns or not given.tables[0].named:
        return given
    stored, asked = _steps_due(given, start), given.preparation
    columns = asked.columns if asked.columns and {*asked.columns} != {*start.columns} else start.columns
    return replace(given, preparation=replace(asked.replaying(stored), columns=columns))


def _steps_due(given: Input, result: Result) -> Preparation:
    """The fit's steps, unless `convert` or `sample` wrote the input and it has plainly been through them."""
    stored = result.intake.preparation
    if not stored.derive or not (own := list(filter(written_by_bigmm, given.files))):
        return stored
    steps, tables = Steps.of(stored), Input(own).tables
    if len(own) < len(given.files) or not all(_is_finished(table, steps, result) for table in tables):
        _warn_of_repeats(tables[0], steps, given)
        return stored
    message = "%s holds the model's derived columns but not their sources, so it is taken as finished features."
    logging.getLogger("bigmm").warning(message, tables[0].name)
    can_be_cut = steps.where and steps.where.columns <= {*tables[0].columns}
    return Preparation(where=stored.where if can_be_cut else None)


def _is_finished(table: Table, steps: Steps, result: Result) -> bool:
    """Whether it has every feature, and a column that the steps add but could not make from it."""
    present = {*table.columns}
    added = (expression for name, expression in steps.derived if name in present - expression.columns)
    lacks_sources = any(expression.columns - present - {*steps.derived_names} for expression in added)
    return lacks_sources and {*(result.columns or ())} <= present


def _warn_of_repeats(table: Table, steps: Steps, given: Input) -> None:
    """A copy may have been made before or after a column was replaced, and does not say which."""
    for name, expression in steps.derived:
        if name in expression.columns and name in table.columns and name not in given.derived_names:
            as_is = name if name.isidentifier() else f"`{name}`"
            logging.getLogger("bigmm").warning(
                f"{table.name} was written by bigmm, and the model's {name}={expression.text} is applied to it. If "
                f"sample wrote it, or convert with that --derive, this is the second time: pass --derive "
                f"'{name}={as_is}' to take the column as it is."
            )

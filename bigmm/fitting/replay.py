"""New input, read for a fitted model as its own input was."""

import logging
from dataclasses import replace

from bigmm.fitting.results import Result
from bigmm.sources.opening import Expected, Input
from bigmm.sources.recipe import Recipe


def for_model(given: Input, result: Result, recipe: Recipe | None = None) -> Input:
    """With the fit's gaps, derived columns and cut, and the model's features. `recipe` is that of the fit's files."""
    return replace(
        given,
        reading=recipe.reading_for(given.paths, given.reading) if recipe else given.reading,
        preparation=given.preparation.replaying(result.intake.preparation),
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
    stored, asked = start.intake.preparation, given.preparation
    if not start.columns or not given.tables[0].named:
        return given
    columns = asked.columns if asked.columns and {*asked.columns} != {*start.columns} else start.columns
    return replace(given, preparation=replace(asked.replaying(stored), columns=columns))

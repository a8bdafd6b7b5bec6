"""From whatever a user names or passes to tables, features and, unless they must be staged first, a Dataset."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
import zarr

from bigmm.errors import InputError
from bigmm.sources import features, files, formats, prepared
from bigmm.sources.dataset import Dataset
from bigmm.sources.features import Features
from bigmm.sources.matrices import MatrixTable
from bigmm.sources.preparing import Preparer, Steps
from bigmm.sources.projection import Projection
from bigmm.sources.recipe import Preparation, Reading, Recipe
from bigmm.sources.source import Source
from bigmm.sources.table import EMPTY, Table, made_up_names
from bigmm.wording import counted

_WORDS: dict[str, dict[str, Any]] = {"header": {"none": 0}, "delimiter": {"tab": "\t", "space": " "}}


@dataclass(frozen=True)
class Expected:
    """The features of a model, which an input must supply."""

    names: tuple[str, ...] | None
    count: int


@dataclass(frozen=True, eq=False)
class Input:
    """Data, and how to read it. Nothing is opened until it is asked for."""

    data: Any  # paths, or an array or frame
    reading: Reading = field(default_factory=Reading)
    preparation: Preparation = field(default_factory=Preparation)
    row_weights: Any = None  # an array, where no column holds them
    expected: Expected | None = None
    marks: bool = False  # whether rows that fail the cut stay, with weight 0
    keep: tuple[str, ...] = ()  # columns to carry through to an output
    projection: Projection | None = None

    @classmethod
    def of(cls, recipe: Recipe) -> "Input":
        return cls(recipe.paths, recipe.reading, recipe.preparation)

    @cached_property
    def paths(self) -> tuple[str, ...]:
        """As given, so with globs and folders. Empty for data that is in this process alone."""
        paths = self.data if isinstance(self.data, list | tuple) else [self.data]
        return tuple(map(files.absolute, paths)) if all(isinstance(p, str | os.PathLike) for p in paths) else ()

    @cached_property
    def files(self) -> list[str]:
        return [file for path in self.paths for file in files.expand(path)]

    @property
    def name(self) -> str:
        return self.tables[0].name if len(self.tables) == 1 else "The input"

    @property
    def recipe(self) -> Recipe | None:
        """None unless files alone make the input."""
        from_files = self.paths and self.row_weights is None
        return Recipe(self.paths, self.reading, self.preparation).without_secrets() if from_files else None

    def stamp(self) -> str | None:
        """A string that changes when the files, or the way to read them, do. None if there is no telling."""
        stamp = files.stamp_files(self.files) if self.recipe else None
        return stamp and xxhash.xxh3_128_hexdigest(repr((stamp, self.reading)).encode())

    def identity(self, stamp: str | None) -> str | None:
        """All that decides which rows this gives, if the files have this stamp. None if there is no telling."""
        return stamp and repr((stamp, self.recipe, self.expected, self.marks, self.keep))

    def refuse_change(self, stamp: str | None, during: str) -> None:
        if stamp and self.stamp() != stamp:
            raise InputError(f"{self.name} changed during {during}. Run it again once the data is settled.")

    @property
    def n_rows(self) -> int | None:
        """Before any cut. None if that takes reading them, as with text."""
        counts = [table.n_rows for table in self.tables]
        return None if None in counts else sum(filter(None, counts))

    @cached_property
    def tables(self) -> list[Table]:
        tables: list[Table] = []
        for path in self.files:
            tables.append(formats.open_path(path, self.reading, self.preparation.missing, next(reversed(tables), None)))
        return _without_empty(tables) if tables else [formats.open_object(self.data)]

    @cached_property
    def features(self) -> Features:
        if self._is_bare:
            self._refuse_other_widths()
            return Features(self.tables[0].fields[0].columns)
        if self.expected and not self._is_chosen_anew:
            return Features(self.expected.names or made_up_names(self.expected.count))
        return features.choose(self.tables, self.preparation, self.derived_names)

    @property
    def derived_names(self) -> list[str]:
        return self._steps.derived_names

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The features' names, unless they are just the columns of a table that names none."""
        names, asked = self.features.names, self.preparation
        is_selection = asked.columns or asked.exclude or any(why == EMPTY for _, why in self.features.left_out)
        is_plain = names == made_up_names(len(names)) and not (is_selection or self._steps.uses_names)
        return None if is_plain and not self.tables[0].named else names

    @cached_property
    def preparers(self) -> list[Preparer]:
        """One for each table. Making them checks that every column is there."""
        preparers = [self._preparer(table) for table in self.tables]
        for preparer in preparers:
            preparer.check()
        return preparers

    @cached_property
    def dtype(self) -> np.dtype:
        return np.result_type(*{preparer.dtype for preparer in self.preparers})

    def in_place(self) -> Dataset | None:
        """The rows as tasks can read them for themselves, or None if they must be staged."""
        first = self.tables[0]
        if isinstance(first, MatrixTable) and self.preparers[0].is_idle:
            return self.dataset([first.source])
        if first.in_memory or hasattr(first, "map_partitions"):
            rows, weights = (prepared.gathered if first.in_memory else prepared.partitioned)(self.preparers[0])
            return self.dataset([rows], weights)
        if prepared.readable_in_place(self.preparers, self.dtype):
            return self.dataset([prepared.PreparedSource(preparer) for preparer in self.preparers])
        return None

    def dataset(self, sources: Sequence[Source], weights: Source | None = None) -> Dataset:
        if self.preparation.where and not any(source.n_rows for source in sources):
            raise InputError(f"No row of the input passes --where {self.preparation.where!r}.")
        weights = weights if self.row_weights is None else _weight_column(self.row_weights)
        n_rows, is_cut = sum(source.n_rows for source in sources), self.preparers[0].drops_rows
        if is_cut and weights is not None and weights.n_rows != n_rows:
            raise InputError(
                f"sample_weight has {weights.n_rows:,} weights, but {n_rows:,} rows pass the cut "
                f"{self.preparation.where!r}. Put the weights in a column and give its name, so that they are cut too."
            )
        return Dataset(tuple(sources), weights, self.columns, self.projection)

    @cached_property
    def _steps(self) -> Steps:
        return Steps.of(self.preparation)

    @cached_property
    def _is_bare(self) -> bool:
        """Whether the input is matrices with no names, to be taken as they are."""
        plain = self.preparation == Preparation() and not self.keep and not (self.expected and self.expected.names)
        return plain and all(not t.named and len(t.fields) == 1 and t.fields[0].labels for t in self.tables)

    @property
    def _is_chosen_anew(self) -> bool:
        """Whether the user's choice of columns, and not the model's names, says what its features are here."""
        by_name = self.expected and self.expected.names and self.tables[0].named
        return bool(self.preparation.columns or (self.preparation.exclude and not by_name))

    def _refuse_other_widths(self) -> None:
        first, *others = ((table.name, len(table.fields[0].columns)) for table in self.tables)
        if odd := next((other for other in others if other[1] != first[1]), None):
            raise InputError(f"{odd[0]} has {counted(odd[1], 'column')}, but {first[0]} has {first[1]}.")

    def _preparer(self, table: Table) -> Preparer:
        names, steps = self.features.names, self._steps
        if self.expected and self.expected.names and {*self.expected.names} == {*names}:
            names = self.expected.names
        if self.expected and not self._is_chosen_anew and not self._is_bare:
            lacks_some = not steps.sources_of(names) <= {*table.columns}
            if self.expected.names is None:
                names = features.by_position(table, names)
            elif lacks_some and not table.named:
                names, steps = features.by_position(table, names), self._steps_by_position(table)
        return Preparer(table, names, steps, self.marks, self.keep)

    def _steps_by_position(self, table: Table) -> Steps:
        """A table without the model's names is taken to hold finished features."""
        if self._steps.derived or self._steps.where:
            message = "%s has no column names, so it is taken as finished features, without --derive or --where."
            logging.getLogger("bigmm").warning(message, table.name)
        return replace(self._steps, derived=(), where=None)


def read(data: Any, **options: Any) -> Input:
    """Data with the command line's input options, for any method of an estimator to take as `X`.

    The options are `columns`, `exclude`, `missing`, `derive`, `where` and `weights`; `array` and
    `allow_missing_chunks`; and, for text, `delimiter`, `decimal`, `thousands`, `header`, `lines` and `encoding`.

    >>> bigmm.read("survey/*.parquet", missing=99, derive="gr=g-r", where="r<24", columns=["gr", "r"])
    """
    options = {name: value for name, value in options.items() if value is not None}
    for name, words in _WORDS.items():
        if options.get(name) in words:
            options[name] = words[options[name]]
    for name in options.keys() & {"columns", "exclude", "missing", "derive"}:
        options[name] = tuple(map(str, [options[name]] if np.isscalar(options[name]) else options[name]))
    steps = {step.name: options.pop(step.name) for step in fields(Preparation) if step.name in options}
    return Input(data, Reading(**options), Preparation(**steps))


def as_input(data: Any, weights: Any = None) -> Input:
    """`weights` is an array, or a column's name."""
    given = data if isinstance(data, Input) else Input(data)
    if weights is None:
        return replace(given)  # which looks at the files afresh
    column, array = (weights, None) if isinstance(weights, str) else (None, weights)
    return replace(given, preparation=replace(given.preparation, weights=column), row_weights=array)


def _without_empty(tables: list[Table]) -> list[Table]:
    """Text counts as empty only if its one line has names like the others', and so cannot be a row."""
    if (first := next((table for table in tables if table.n_rows != 0), None)) is None:
        return tables[:1]
    return [t for t in tables if t.n_rows != 0 or not (t.typed or t.columns.keys() & first.columns.keys())]


def _weight_column(weights: Any) -> Source:
    if isinstance(weights, zarr.Array):
        import dask.array

        weights = dask.array.from_zarr(weights)
    weights = weights.to_dask_array(lengths=True) if hasattr(weights, "to_dask_array") else weights
    weights = weights if hasattr(weights, "__dask_graph__") else np.asarray(weights)
    if weights.ndim != 1:
        raise InputError(f"sample_weight has shape {weights.shape}, but must hold one weight for each row.")
    return formats.matrix_source(weights[:, None], "sample_weight")

"""Rows on their way to an output, and what a format's writer must do with them."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Protocol

from bigmm.errors import InputError
from bigmm.sources.table import made_up_names
from bigmm.storage.places import Place

Batch = dict[str, Any]  # NumPy results, where a 2D one is a run of numbered columns, and kept Arrow columns
Saved = dict[str, Any]  # what a writer needs to take up its draft again; empty at the start

MATRIX = ""  # the name of the only entry in a batch of plain rows
MARK = {"written_by": "bigmm"}
RESULT_NAME = re.compile(r"label|log_density|(proba|top_label|top_proba)(_\d+)?")


class About(NamedTuple):
    """What is known of plain rows."""

    columns: tuple[str, ...] | None = None
    derived: tuple[str, ...] = ()  # the steps that they have been through, which must not be replayed on them

    @property
    def mark(self) -> dict[str, str]:
        steps = "\n".join(" ".join(step.split()) for step in self.derived)
        return MARK | ({"derived": steps} if steps else {})


class Writer(Protocol):
    """Writes batches in order to a draft. The result is the same wherever it is saved and taken up again."""

    def __init__(self, draft: Place, n_rows: int, about: About, saved: Saved) -> None: ...

    def add(self, batch: Batch) -> None: ...

    def save(self) -> Saved:
        """Make the batches so far durable."""

    def finish(self) -> None: ...

    def publish(self, target: Place) -> None:
        """Put the finished draft in the place of anything at the target."""

    @staticmethod
    def recognises(place: Place) -> bool:
        """Whether bigmm wrote this."""


def kept_names(names: Collection[str], taken: re.Pattern[str] = RESULT_NAME) -> dict[str, str]:
    """What the input's columns are called beside results. A kept `label` becomes `input_label`."""
    renamed = {name: f"input_{name}" if taken.fullmatch(name) else name for name in names}
    if len({*renamed.values()}) < len(renamed):
        raise InputError("Two kept columns would both be written as input_NAME. Keep only one of them.")
    return renamed


def beside(kept: Batch, results: Batch) -> Batch:
    """The input's columns and then the results."""
    return {written: kept[name] for name, written in kept_names(kept).items()} | results


def length_of(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def as_table(batch: Batch, about: About) -> Any:
    import pyarrow

    from bigmm.sources.arrow_arrays import to_arrow

    columns = {name: to_arrow(values) for name, values in _flat_columns(batch, about)}
    return pyarrow.table(columns, metadata=about.mark)


def _flat_columns(batch: Batch, about: About) -> Iterator[tuple[str, Any]]:
    for name, values in batch.items():
        if name == MATRIX:
            yield from zip(about.columns or made_up_names(values.shape[1]), values.T, strict=True)
        elif getattr(values, "ndim", 1) == 1:
            yield name, values
        else:
            yield from ((f"{name}_{j}", column) for j, column in enumerate(values.T))

"""Which columns are the features: the numeric ones, those named, or those that a model was fitted on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bigmm.errors import InputError, SettingsError
from bigmm.sources.recipe import Preparation
from bigmm.sources.table import EMPTY, INDEX, TEXT, Table, is_index_name
from bigmm.wording import counted, listed

_IDENTIFIER = re.compile(r"(?i:(.*[ _.-])?id|obj(ect)?id|index)|.*[a-z]I[Dd]")


@dataclass(frozen=True)
class Features:
    names: tuple[str, ...]
    left_out: tuple[tuple[str, str], ...] = ()  # each column's name, and why
    warnings: tuple[str, ...] = ()


def choose(tables: Sequence[Table], preparation: Preparation, derived: Sequence[str]) -> Features:
    """What a new fit takes: the columns named, or else all that hold numbers."""
    present = list(dict.fromkeys([*(name for table in tables for name in table.columns), *derived]))
    reasons = dict.fromkeys(_expanded(preparation.exclude, tables, present), "excluded")
    reasons |= {preparation.weights: "the weights"} if preparation.weights else {}
    if named := _expanded(preparation.columns, tables, present):
        if preparation.weights in named:
            raise SettingsError(f"{preparation.weights!r} holds the weights, so it cannot be in --columns too.")
        reasons = dict.fromkeys(set(present) - set(named), "not among --columns") | reasons
    else:
        reasons |= {n: why for n in present if n not in reasons and n not in derived and (why := _unfit(n, tables))}
    names = tuple(name for name in named or present if name not in reasons)
    left_out = tuple((name, reasons[name]) for name in present if name in reasons)
    if not names:
        raise _nothing_to_fit(tables[0], left_out)
    if not named:
        _refuse_disagreement(tables, [name for name in names if name not in derived])
    return Features(names, left_out, () if named else tuple(_identifier_warnings(names)))


def by_position(table: Table, names: Sequence[str]) -> tuple[str, ...]:
    """The table's numeric columns, which stand for `names` where one side has no real names."""
    fields = ((name, field) for name, (field, _) in table.columns.items() if not name.startswith("Unnamed: "))
    own = tuple(name for name, field in fields if field.unfit in (None, EMPTY) and not is_index_name(name))
    if len(own) != len(names):
        raise InputError(
            f"{table.name} has {counted(len(own), 'numeric column')}, but the model has "
            f"{counted(len(names), 'feature')}: {listed(names)}. "
            "Choose them, in that order, with --columns."
        )
    return own


def _expanded(names: Sequence[str], tables: Sequence[Table], present: Sequence[str]) -> list[str]:
    """The name of a column of lists stands for all of its elements."""
    known = set(present)
    return [part for name in names for part in ([name] if name in known else tables[0].column(name).field.columns)]


def _unfit(name: str, tables: Sequence[Table]) -> str | None:
    """Files with nothing in the column have no say. One with text does not outvote as many with numbers."""
    if is_index_name(name):
        return INDEX
    reasons: list[str | None] = []
    for table in tables:
        if name in table.columns and (reason := table.unfit(table.columns[name].field)) != EMPTY:
            if reason is None and (table.typed or not reasons):
                return None
            reasons.append(reason)
    if 2 * reasons.count(None) >= len(reasons):
        return None if reasons else EMPTY
    return next(filter(None, reasons))


def _refuse_disagreement(tables: Sequence[Table], names: Sequence[str]) -> None:
    for table in tables:
        if absent := next((name for name in names if name not in table.columns), None):
            other = next(other for other in tables if absent in other.columns)
            raise InputError(
                f"{table.name} has no column {absent!r}, but {other.name} has. "
                "Give files with the same columns, or choose those that they share with --columns."
            )


def _nothing_to_fit(table: Table, left_out: Sequence[tuple[str, str]]) -> InputError:
    if table.n_rows == 0 or not left_out:
        return InputError(f"{table.name} has no {'rows' if table.n_rows == 0 else 'columns'}.")
    columns = listed([f"{name[:40]!r} ({why})" for name, why in left_out], 6)
    maybe_misread = not table.typed and any(why == TEXT for _, why in left_out)
    remedy = " If it does hold numbers, say how with --delimiter or --decimal." if maybe_misread else ""
    return InputError(f"{table.name} has no column of numbers to fit, only {columns}.{remedy}")


def _identifier_warnings(names: Sequence[str]) -> Iterator[str]:
    if suspects := [repr(name) for name in names if _IDENTIFIER.fullmatch(name)]:
        yield f"Fitted as a feature, though named like an identifier: {listed(suspects)}. --exclude leaves one out."

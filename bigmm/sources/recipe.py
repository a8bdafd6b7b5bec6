"""How input is read and prepared. A run stores this, and later commands replay it."""

import codecs
from dataclasses import dataclass, fields, replace

from bigmm.errors import SettingsError
from bigmm.sources.credentials import public
from bigmm.sources.expressions import derivation


@dataclass(frozen=True)
class Reading:
    """What a file cannot say for itself. None leaves it to be found out."""

    array: str | None = None
    allow_missing_chunks: bool = False
    encoding: str | None = None
    delimiter: str | None = None  # a space stands for any run of spaces and tabs
    decimal: str | None = None
    thousands: str | None = None
    header: int | None = None  # the line of the names, counting from 1, or 0 if there is none
    lines: tuple[int | None, int | None] | None = None  # the first and last that hold rows

    def __post_init__(self) -> None:
        if isinstance(self.header, str):
            raise SettingsError(f"The header is a line's number, counting from 1, or 'none', not {self.header!r}.")
        if self.delimiter is not None and not (len(self.delimiter.encode()) == 1 and self.delimiter not in '"\r\n'):
            raise SettingsError(f"The delimiter must be one character, tab or space, not {self.delimiter!r}.")
        if self.decimal not in (None, ".", ",") or self.thousands not in (None, *{".", ",", "'", " "} - {self.decimal}):
            raise SettingsError(
                "The decimal mark is a point or a comma, and the mark of thousands must differ from it."
            )
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise SettingsError(f"There is no encoding {self.encoding!r}. Try cp1252, latin-1 or utf-16.") from None


@dataclass(frozen=True)
class Preparation:
    """From a table to features: values become gaps, columns are derived, rows are cut and columns chosen."""

    missing: tuple[str, ...] = ()
    derive: tuple[str, ...] = ()  # NAME=EXPRESSION
    where: str | None = None
    columns: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    weights: str | None = None

    def replaying(self, stored: "Preparation") -> "Preparation":
        """The stored steps, but for those given anew. The features follow from the model."""
        steps = {name: getattr(self, name) or getattr(stored, name) for name in ("missing", "where")}
        return replace(self, derive=_overriding(stored.derive, self.derive), **steps)

    def difference_from(self, stored: "Preparation") -> str | None:
        for name in (field.name for field in fields(self)):
            if (before := getattr(stored, name)) != (now := getattr(self, name)):
                return f"{_as_option(name, before)}, not {_as_option(name, now)}"
        return None


@dataclass(frozen=True)
class Recipe:
    """All that it takes to open the input again."""

    paths: tuple[str, ...]
    reading: Reading = Reading()
    preparation: Preparation = Preparation()

    def without_secrets(self) -> "Recipe":
        return replace(self, paths=tuple(map(public, self.paths)))

    def reading_for(self, paths: tuple[str, ...], given: Reading) -> Reading:
        """Lines and marks describe particular files, so other files inherit only the array's name."""
        stored = self.reading if tuple(map(public, paths)) == self.paths else Reading(self.reading.array)
        return replace(stored, **{k: v for k, v in vars(given).items() if v is not None and v is not False})


def _overriding(stored: tuple[str, ...], given: tuple[str, ...]) -> tuple[str, ...]:
    """A given derivation takes the place of a stored one of its name, and brings along those given before it."""
    ends = {derivation(text)[0]: end for end, text in enumerate(given, 1)}
    merged, n_placed = list[str](), 0
    for text in stored:
        if end := ends.get(derivation(text)[0]):
            merged += given[n_placed:end]
            n_placed = max(n_placed, end)
        else:
            merged.append(text)
    return (*merged, *given[n_placed:])


def _as_option(name: str, value: str | tuple[str, ...] | None) -> str:
    return f"--{name} {value if isinstance(value, str) else ','.join(value)!r}" if value else f"no --{name}"

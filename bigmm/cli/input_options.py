"""Options that say what the input is, and how to read and prepare it."""

import re
from typing import TYPE_CHECKING, Any

import click

from bigmm.cli.options import Decorator, Options, build, names, together

if TYPE_CHECKING:
    from bigmm.sources.opening import Input


def delimiter(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}.get(text, text)


def header_line(text: str) -> int:
    if not re.fullmatch(r"none|[1-9]\d*", text):
        raise ValueError(f"{text!r} is not a line's number, counting from 1, or none.")
    return 0 if text == "none" else int(text)


def line_range(text: str) -> tuple[int | None, int | None]:
    if not (match := re.fullmatch(r"([1-9]\d*)?\.\.([1-9]\d*)?", text)):
        raise ValueError(f"{text!r} is not a range of lines, counting from 1, such as 4.., ..900 or 4..900.")
    return int(match[1]) if match[1] else None, int(match[2]) if match[2] else None


def name_list(*declarations: str, **settings: Any) -> Decorator:
    """An option that takes names between commas, and may be repeated."""

    def joined(_: click.Context, __: click.Parameter, lists: tuple[str, ...]) -> tuple[str, ...]:
        return names(",".join(lists)) if lists else ()

    return click.option(*declarations, multiple=True, callback=joined, **settings)


scratch = click.option("--scratch", metavar="FOLDER", help="Where text is staged.  [default: the temporary folder]")
inputs = together(
    click.argument("paths", metavar="INPUT...", nargs=-1, required=True),
    name_list("--columns", metavar="A,B", help="The features.  [default: all numeric columns, or the model's]"),
    name_list("--exclude", metavar="A,B", help="Columns to leave out."),
    name_list("--missing", metavar="99,-999", help="Values or words that stand for a gap."),
    click.option("--derive", metavar="NAME=EXPR", multiple=True, help="Add or replace a column: 'gr=g-r'. Repeatable."),
    click.option("--where", metavar="EXPR", help="Use only rows that pass this cut: 'r<24'."),
    click.option("--array", metavar="PATH", help="Which array or group of a Zarr, HDF5 or .npz store to read."),
    click.option("--allow-missing-chunks", is_flag=True, help="Read absent Zarr chunks as the fill value."),
    click.option("--delimiter", type=delimiter, metavar="CHAR", help="Of text: a character, tab or space."),
    click.option("--decimal", type=click.Choice([".", ","]), help="Of text: the decimal mark."),
    click.option("--thousands", type=delimiter, metavar="CHAR", help="Of text: the mark between thousands."),
    click.option("--header", type=header_line, metavar="LINE|none", help="Of text: the line of column names."),
    click.option("--lines", type=line_range, metavar="FIRST..LAST", help="Of text: the lines that hold rows."),
    click.option("--encoding", metavar="NAME", help="Of text, such as cp1252.  [default: UTF-8]"),
    scratch,
)
keep = name_list("--keep", metavar="ID,...", help="Copy these columns, or @file and @row, to the output.")
weights = click.option("--weights", metavar="COLUMN", help="A row of weight w counts as w copies of it.")


def given_input(options: Options) -> "Input":
    from bigmm.sources.opening import Input
    from bigmm.sources.recipe import Preparation, Reading

    return Input(options["paths"], build(Reading, options), build(Preparation, options), keep=options.get("keep", ()))

"""The page's content, poured into its template. Jinja escapes all of it."""

import shlex
from importlib.metadata import version
from typing import Any

import jinja2

from bigmm.apps.plots.planes import MOST_POINTS
from bigmm.apps.plots.scene import Scene
from bigmm.apps.report import tables
from bigmm.apps.report.pictures import gallery
from bigmm.engine.glimpse import Glimpse
from bigmm.fitting.records import Header
from bigmm.fitting.summary import candidate_table
from bigmm.model.blas import one_blas_thread
from bigmm.storage.files import HTML_MARK
from bigmm.wording import listed


def render(header: Header, sample: Glimpse | None, **context: Any) -> str:
    result = header.result
    context |= {"result": result, "settings": header.settings, "sample": sample, "left_out": _left_out(header)}
    context["inputs"] = header.inputs.recipe.paths if header.inputs and header.inputs.recipe else ()
    if result.candidates:
        scene, candidates = Scene(result, sample), candidate_table(result)
        with one_blas_thread():
            context |= {"components": tables.components(scene), "columns": tables.columns(scene)}
            context |= {"pictures": gallery(scene), "candidates": candidates, "model": candidates[result.chosen]}
    return _template().render(context, mark=HTML_MARK, most_points=MOST_POINTS, version=version("bigmm")).lstrip()


def _left_out(header: Header) -> dict[str, list[str]]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in header.result.intake.columns_left_out:
        by_reason.setdefault(reason, []).append(name)
    return by_reason


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "share": _share, "listed": listed, "quoted": shlex.quote}
    return environment.get_template("page.html")


def _number(value: float | None, layout: str = ",") -> str:
    return "\N{EN DASH}" if value is None else format(value, layout).replace("-", "\N{MINUS SIGN}")


def _share(value: float) -> str:
    return f"{value:.1%}" if value >= 0.00995 or not value else f"{100 * value:#.2g}%"

"""A result as text for people."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from bigmm.model.rounding import mean_and_deviation
from bigmm.wording import counted, listed

if TYPE_CHECKING:
    from bigmm.fitting.results import Result
    from bigmm.model.matching import Match

_MOST_COMPONENTS, _MOST_COLUMNS, _MOST_STEPS, _MOST_NAMES = 40, 6, 20, 30

_ENDINGS = {
    "converged": "Converged",
    "stopped": "Stopped without converging",
    "dropped": "Dropped",
    "running": "Unfinished",
}


def describe(result: "Result", fields: dict[str, Any]) -> str:
    if not result.candidates:
        rows = f" over {counted(result.n_rows, 'row')}" if result.n_rows else ""  # unknown until text is staged
        return f"Unfinished: the first pass{rows} is not over, so there is no model yet."
    sections = ["\n".join([*_headline(result, fields), *intake(fields)]), _components(result)]
    if len(result.candidates) > 1:
        sections.append(_candidates(fields["candidates"], result.criterion))
    return "\n\n".join(sections)


def history(result: "Result") -> str:
    steps = list(enumerate(result.fitted.history))[-_MOST_STEPS:]
    return _table(["step", "rows", "log-likelihood"], [[i, f"{n:,}", f"{value:.7f}"] for i, (n, value) in steps])


def drift(matches: Sequence["Match"], other_name: str) -> str:
    rows = [
        [
            m.component,
            m.other,
            f"{m.mean_shift:.3f}",
            f"{m.weight_change:+.4f}",
            f"{m.width_ratio:.3f}",
            f"{m.distance:.4f}",
        ]
        for m in matches
    ]
    table = _table(["component", "matches", "mean shift", "weight change", "width ratio", "distance"], rows)
    return f"Against {other_name}, with mean shifts in standard deviations:\n{table}"


def scores(fields: dict[str, Any]) -> str:
    return f"Log-likelihood {fields['log_likelihood']:.6f} a row, BIC {fields['bic']:,.2f}, AIC {fields['aic']:,.2f}"


def intake(fields: dict[str, Any]) -> Iterator[str]:
    """Which columns were used, and which columns and rows were not."""
    from bigmm.sources.table import made_up_names

    if used := (fields.get("pca") or fields)["columns"]:
        yield f"Columns used: {listed(used, _MOST_NAMES)}"
    if pca := fields.get("pca"):
        kept = counted(len(pca["variances"]), "principal component")
        yield f"Reduced from {pca['n_columns']:,} columns to {kept}, with {pca['share_explained']:.1%} of the variance"
    by_reason: dict[str, list[str]] = {}
    for name, reason in fields["columns_left_out"].items():
        by_reason.setdefault(reason, []).append(name)
    yield from (f"Left out ({reason}): {listed(names, _MOST_NAMES)}" for reason, names in by_reason.items())
    if fields["n_rows_left_out"]:
        yield f"Left out (by --where): {counted(fields['n_rows_left_out'], 'row')}"
    if counts := fields.get("gaps_by_column"):
        names = fields["columns"] or made_up_names(len(counts))
        where = listed([f"{name} ({count:,})" for name, count in zip(names, counts, strict=True) if count], _MOST_NAMES)
        yield f"Gaps, marginalised: {sum(counts):,} in {counted(fields['n_rows_with_gaps'], 'row')}, in {where}"


def cut(n_rows: int | None, consequence: str = "") -> str:
    return f"; {n_rows:,} failed --where{consequence}" if n_rows else ""


def _headline(result: "Result", fields: dict[str, Any]) -> Iterator[str]:
    rows = f"{counted(result.n_rows, 'row')} x " if result.n_rows else ""
    components = counted(fields["n_components"], "component")
    if fields["bayesian"]:
        components = f"{fields['n_components_in_use']} in use of {components} (Bayesian)"
    form = fields["covariance_type"] + (f" (rank {fields['rank']})" if fields["rank"] else "")
    yield f"{components} with {form} covariance, on {rows}{counted(result.n_features, 'column')}"
    if result.n_passes:
        ending = _ENDINGS[result.fitted.status if result.finished else "running"]
        iterations, passes = counted(fields["n_iter"], "iteration"), counted(result.n_passes, "pass")
        yield f"{ending} after {iterations} and {passes} over all rows"
    if fields["log_likelihood"] is not None:
        yield scores(fields)


def _components(result: "Result") -> str:
    mixture = result.fitted.mixture
    shown, d = mixture.in_use.nonzero()[0][:_MOST_COMPONENTS], min(mixture.n_features, _MOST_COLUMNS)
    names = (result.columns or [f"x{j}" for j in range(d)])[:d]
    spreads = (map(mean_and_deviation, mixture.means[i, :d], mixture.deviations[i, :d]) for i in shown)
    rows = [
        [i, f"{mixture.weights[i]:.4f}", *(f"{mean} ({deviation})" for mean, deviation in cells)]
        for i, cells in zip(shown, spreads, strict=True)
    ]
    footer = "Each cell is a mean and, in brackets, a standard deviation."
    if (len(shown), d) != mixture.means.shape:
        whole = f"{counted(mixture.n_components, 'component')} and {counted(mixture.n_features, 'column')}"
        footer += f" --json has all {whole}."
    return f"{_table(['component', 'weight', *names], rows)}\n{footer}"


def _candidates(table: list[dict[str, Any]], criterion: str) -> str:
    def shown(value: float | None, layout: str) -> str:
        return "" if value is None else format(value, layout)

    rows = [
        [
            ("* " if row["chosen"] else "") + row["candidate"],
            shown(row["log_likelihood"], ".6f"),
            shown(row["gain_per_row"], "+.6f"),
            shown(row[criterion], ",.2f"),
            row["status"] + (", collapsed" if row["collapsed"] else ""),
        ]
        for row in table
    ]
    return _table(["candidate", "log-likelihood", "gain a row", criterion.upper(), "status"], rows)


def _table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    lines = [header, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)

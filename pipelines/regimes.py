"""Find calm and turbulent regimes in a series of daily prices.

PRICES is a CSV file with a column of prices and, if it is not oldest first, one of ISO dates. Without it, a series is
simulated.

A day's return alone says little about its regime, so each day is described by the mean and the log volatility of the
returns in the window that ends on it. Labels therefore lag a change by some days. The mixture is fitted to the whole
series: it describes the past, and is no forecast. The folder gets regimes.csv, regimes.png and report.html.
"""

from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.csv
from matplotlib import pyplot as plt
from matplotlib.ticker import LogFormatter
from numpy.lib.stride_tricks import sliding_window_view

import bigmm

DAYS_A_YEAR = 252
USUAL_PRICE_COLUMNS = "adj close", "adj_close", "close", "price"


@click.command(help=__doc__)
@click.argument("prices", type=click.Path(exists=True, dir_okay=False), required=False)
@click.option("-o", "--output", "folder", type=click.Path(file_okay=False, path_type=Path), required=True)
@click.option("--column", help="That of the prices.  [default: Adj Close, Close or Price, or the only one of numbers]")
@click.option("-k", "--regimes", type=click.IntRange(1, 10), default=3, show_default=True)
@click.option("--window", type=click.IntRange(min=3), default=15, show_default=True, help="In trading days.")
def main(prices, folder, column, regimes, window):
    if prices is None:
        print("No CSV of prices was given, so this series is simulated, with volatilities of 8%, 18% and 45%.")
    days, closes = read_prices(prices, column) if prices else simulated_prices()
    if len(closes) < 10 * window:
        raise click.ClickException(f"There are {len(closes)} prices, and at least {10 * window} are needed.")

    returns = np.diff(np.log(closes))
    windows = sliding_window_view(returns, window)
    volatility = windows.std(1, ddof=1) * np.sqrt(DAYS_A_YEAR)
    log_volatility = np.log(np.where(volatility > 0, volatility, np.nan))  # a stale price gives a gap
    features = pa.table({"yearly log return": windows.mean(1) * DAYS_A_YEAR, "log volatility": log_volatility})

    model = bigmm.GaussianMixture(regimes).fit(features)
    labels = model.predict(features)
    days, closes, returns = days[window:], closes[window:], returns[window - 1 :]
    print_regimes(labels, returns, calmest_first=np.argsort(model.means_[:, 1]))

    folder.mkdir(parents=True, exist_ok=True)
    pyarrow.csv.write_csv(pa.table({"day": days, "price": closes, "regime": labels}), folder / "regimes.csv")
    title = f"Regimes in {Path(prices).name if prices else 'a simulated series'}"
    draw(model, features, days, closes, labels, title).savefig(folder / "regimes.png", dpi=110)
    bigmm.report(model, folder / "report.html", features, title=title)
    print(f"Wrote regimes.csv, regimes.png and report.html to {folder}")


def read_prices(path, column):
    """Oldest first, if the file has dates that say so, and without days that have no price."""
    table = pyarrow.csv.read_csv(path)
    numeric = [f.name for f in table.schema if pa.types.is_floating(f.type) or pa.types.is_integer(f.type)]
    usual = [name for wanted in USUAL_PRICE_COLUMNS for name in numeric if name.lower() == wanted]
    column = column or next(iter(usual), numeric[0] if len(numeric) == 1 else None)
    if column not in numeric:
        raise click.ClickException(
            f"Name the prices with --column. These hold numbers: {', '.join(numeric) or 'none'}."
        )
    if date := next((field.name for field in table.schema if pa.types.is_temporal(field.type)), None):
        table = table.sort_by(date)
    else:
        print("No column holds dates such as 2024-01-31, so the rows are taken to be oldest first.")
    days, closes = table[date].to_numpy() if date else np.arange(len(table)), table[column].to_numpy()
    if (closes <= 0).any():
        raise click.ClickException(f"{column} has values of 0 or less, so it cannot hold prices.")
    return days[np.isfinite(closes)], closes[np.isfinite(closes)]


def simulated_prices():
    """Twenty years in which the market changes its state every six months or so."""
    rng = np.random.default_rng(0)
    states = np.repeat(rng.choice(3, 40, p=[0.45, 0.35, 0.2]), rng.integers(60, 190, 40))
    drift, volatility = np.array([[0.15, 0.08], [0.05, 0.18], [-0.25, 0.45]])[states].T
    returns = rng.normal(drift / DAYS_A_YEAR, volatility / np.sqrt(DAYS_A_YEAR))
    return np.arange(len(returns)), 100 * np.exp(returns.cumsum())


def print_regimes(labels, returns, calmest_first):
    first_days = labels[np.diff(labels, prepend=-1) != 0]
    print("regime  share of days  yearly log return  volatility  days in a spell")
    for regime in calmest_first:
        if len(own := returns[labels == regime]):
            print(
                f"{regime:6}  {len(own) / len(labels):13.0%}  {own.mean() * DAYS_A_YEAR:+17.0%}  "
                f"{own.std() * np.sqrt(DAYS_A_YEAR):10.0%}  {len(own) / (first_days == regime).sum():15.0f}"
            )


def draw(model, features, days, closes, labels, title):
    figure, (series, plane) = plt.subplots(1, 2, figsize=(12, 4), width_ratios=[2, 1], layout="constrained")
    series.scatter(days, closes, 4, bigmm.plots.colours(labels), linewidths=0)
    series.set(xlabel="day", ylabel="price", yscale="log")
    series.yaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter(minor_thresholds=(2, 0.5)))
    series.set_title(title, parse_math=False)
    bigmm.plots.clusters(model, features, ax=plane)
    return figure


if __name__ == "__main__":
    main()

"""Time every feature, through Python and the command line, from each format, on few rows and on many.

Each case has a goal. On few rows it is scikit-learn's time for the nearest job. On many it is what the hardware allows:
a bare read, the passes in memory that the job should need, and a bare write. A command is also allowed the time that
Python takes to import scikit-learn. The gap is the time over the goal, and the table is ranked by it.
"""

import argparse
import re
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import sklearn.datasets
from features import FEATURES, Bench, peer_fit, twin_in_float32, with_gaps
from files import FORMATS
from measuring import (
    bigmm_command,
    command,
    estimator_pass,
    least_seconds,
    print_header,
    print_row,
    restart_without_blas_overrides,
)
from workloads import WORKLOADS, Workload

import bigmm
from bigmm.cli.options import row_count

FEW_ROWS = 1000
MEMORY = "memory"
COMPRESSED = "rows.zarr", "zstd.parquet"
SOURCES = MEMORY, "rows.npy", *COMPRESSED, "rows.h5", "rows.npz", "rows.csv", "rows.csv.gz"
SLOW_TO_WRITE = "rows.npz", "rows.csv", "rows.csv.gz"
LEADS = {"predict": 10, "predict_proba": 10, "score_samples": 10, "sample": 2}


class Finding(NamedTuple):
    seconds: float
    against: str
    their_seconds: float
    allowed: float = 1  # the goal, as a multiple of their time
    peak_mb: str = ""

    @property
    def gap(self):
        return self.seconds / (self.allowed * self.their_seconds)


class Case(NamedTuple):
    name: str
    measure: Callable[[], Finding]
    by_default: bool = True


@cache
def import_seconds():
    return min(command(sys.executable, "-c", "import sklearn.mixture").seconds for _ in range(2))


@cache
def peer_seconds(feature, bench):
    return least_seconds(feature.peer, bench)


def given(feature, bench, source):
    if feature.rows is None:
        return None
    return getattr(bench, feature.rows) if source == MEMORY else bench.file(source, feature.rows)


def goal(feature, bench, source, is_command):
    """Its description, and its seconds. scikit-learn would take too long on many rows."""
    parts = {"import": import_seconds()} if is_command else {}
    if feature.rows and source != MEMORY:
        parts["read"] = bench.read_seconds(given(feature, bench, source))
    if feature.peer and bench.n_rows == FEW_ROWS:
        parts["scikit-learn"] = peer_seconds(feature, bench)
    elif feature.passes:
        parts["pass" if feature.passes == 1 else f"{feature.passes} passes"] = feature.passes * bench.pass_seconds
    if is_command and feature.output[1]:
        parts["write"] = bench.write_seconds(*feature.output)
    return " + ".join(parts), sum(parts.values())


def in_python(feature, bench, source, few):
    feature.python(few, given(feature, few, source))  # loads the kernels
    seconds = least_seconds(feature.python, bench, given(feature, bench, source))
    return Finding(seconds, *goal(feature, bench, source, is_command=False))


def run_command(feature, bench, source, *more, **options):
    names = {"input": given(feature, bench, source), "run": bench.run, "n_rows": bench.n_rows}
    output = ("-o", bench.output(feature.output[0])) if feature.output[0] else ()
    return bigmm_command(*(word.format(**names) for word in feature.words.split()), *output, "-q", *more, **options)


def as_command(feature, bench, source):
    done = run_command(feature, bench, source)
    return Finding(done.seconds, *goal(feature, bench, source, is_command=True), peak_mb=f"{done.peak_mb:.0f}")


def feature_cases(few, many):
    """By default each feature is tried from one source, and scoring from the others too."""
    for bench, (name, feature), source in product((few, many), FEATURES.items(), SOURCES):
        if (feature.rows is None and source not in SOURCES[:2]) or (name == "partial_fit" and source != MEMORY):
            continue
        where = f"{source}, {bench.n_rows:,} rows" if feature.rows else f"{bench.n_rows:,} rows"
        tries_format = name == "score" and (bench is few or source not in SLOW_TO_WRITE)
        if feature.python and (feature.rows or source == MEMORY):
            measure = partial(in_python, feature, bench, source, few)
            yield Case(f"{name}, Python, {where}", measure, source == MEMORY or tries_format)
        if feature.words and source != MEMORY:
            is_variant = feature.words.startswith("fit") and name != "fit"
            by_default = source == "rows.npy" and (bench is few or not is_variant)
            yield Case(f"{name}, command, {where}", partial(as_command, feature, bench, source), by_default)


@cache
def table_model(n_rows):
    rows, means = WORKLOADS["table"].draw(max(n_rows, 20_000))
    return rows, bigmm.GaussianMixture(max_iter=2, algorithm="em", **WORKLOADS["table"].start(means)).fit(rows[:50_000])


def method_beside_peer(method, n_rows, n_drawn):
    rows, model = table_model(n_drawn)
    ours, theirs = (getattr(estimator, method) for estimator in (model, twin_in_float32(model)))
    argument = n_rows if method == "sample" else rows[:n_rows]
    ours(argument)  # loads the kernels
    lead = LEADS[method] if n_rows > 1 else 1
    return Finding(least_seconds(ours, argument), "scikit-learn", least_seconds(theirs, argument), 1 / lead)


def small_fit(rows, k):
    bigmm.GaussianMixture(k).fit(rows)  # loads the kernels
    ours = least_seconds(bigmm.GaussianMixture(k).fit, rows)
    return Finding(ours, "scikit-learn, ten starts", least_seconds(peer_fit, rows, k))


def pass_with_gaps(form, dtype, n_gaps, n_rows):
    workload = WORKLOADS["table"]._replace(covariance=form)
    rows, means = workload.draw(n_rows, dtype)
    seconds_on = partial(estimator_pass, bigmm.GaussianMixture, extra_passes=3, algorithm="em", **workload.start(means))
    return Finding(seconds_on(with_gaps(rows, n_gaps)), "a complete pass", seconds_on(rows), 2)


def streamed_pass(bench, source, memory):
    path = bench.file(source)
    seconds = estimator_pass(bigmm.GaussianMixture, path, 4, 2, memory=memory, **bench.em)
    bare = least_seconds(FORMATS[source][1], path, within=1)  # which leaves Parquet in columns
    return Finding(seconds, "the library's plain read + pass", bare + bench.pass_seconds, 1.2)


def growth(feature, tenth, bench, source, memory):
    small, large = (run_command(feature, each, source, "--memory", memory) for each in (tenth, bench))
    return Finding(
        large.seconds, "a tenth of the rows", small.seconds, 10, f"{small.peak_mb:.0f} to {large.peak_mb:.0f}"
    )


def help_page():
    return Finding(min(bigmm_command("--help").seconds for _ in range(3)), "import", import_seconds())


def first_fit(few):
    cold = {"NUMBA_CACHE_DIR": str(few.folder / "empty-cache")}
    compiling, compiled = (run_command(FEATURES["fit"], few, "rows.npy", env=cold).seconds for _ in range(2))
    return Finding(compiling, "the next fit", compiled, 10)


def further_cases(few, many, tenth, memory):
    n_table = min(many.n_rows, 10**6)
    for method, n_rows in product(LEADS, (1, n_table)):
        yield Case(f"{method}, table, {n_rows:,} at once", partial(method_beside_peer, method, n_rows, n_table))
    for source in COMPRESSED:
        name = f"streamed pass, {source}, {many.n_rows:,} rows in {memory}"
        yield Case(name, partial(streamed_pass, many, source, memory))
    for (name, feature), source in product(FEATURES.items(), ("rows.npy", *COMPRESSED, "rows.csv")):
        if feature.words and (feature.rows or source == "rows.npy"):
            by_default = (name, source) in {("fit", "rows.zarr"), ("predict", "zstd.parquet")}
            measure = partial(growth, feature, tenth, many, source, memory)
            yield Case(f"growth of {name}, {source}, to {many.n_rows:,} rows in {memory}", measure, by_default)
    for form, dtype, n_gaps in product(("full", "diag"), ("float32", "float64"), (1, 3, 8)):
        measure = partial(pass_with_gaps, form, dtype, n_gaps, n_table)
        yield Case(f"incomplete pass, table, {form}, {dtype}, {n_gaps} gaps in a tenth of rows", measure, False)
    yield Case("small fit, iris, K=3", partial(small_fit, sklearn.datasets.load_iris().data, 3))
    for d, k, spread in (2, 3, 10), (3, 8, 2.5), (8, 5, 10), (16, 16, 2.5):
        rows = Workload(d, k, spread=spread).draw(10_000, "float64")[0]
        yield Case(f"small fit, 10,000 x {d}, K={k}, spread {spread}", partial(small_fit, rows, k), d == 2)
    yield Case("start-up, --help", help_page)
    yield Case("start-up, first fit, compiling", partial(first_fit, few), False)


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def report(findings, failures):
    print_header("Case", "bigmm", "Against", "Which takes", "Ratio", "Goal", "Gap", "Peak MB")
    for name, found in sorted(findings.items(), key=lambda item: -item[1].gap):
        times = duration(found.seconds), found.against, duration(found.their_seconds)
        ratios = f"{found.seconds / found.their_seconds:.3g}", f"{found.allowed:g}", f"{found.gap:.2f}"
        print_row(name, *times, *ratios, found.peak_mb)
    for name, error in failures.items():
        print(f"\nFailed: {name}: {error}")


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", help="run the cases whose names match one of these regular expressions")
    parser.add_argument("--all", action="store_true", help="choose among every case, not only the usual ones")
    parser.add_argument("--list", action="store_true", help="only name the cases")
    parser.add_argument("--rows", type=row_count, default="10M", help="of 8 float32 columns  [default: 10M]")
    parser.add_argument("--memory", default="128MB", help="for streamed passes and growth: less than the rows take")
    return parser.parse_args()


def main(folder):
    options, findings, failures = parse_options(), {}, {}
    few, many, tenth = (Bench(n_rows, folder) for n_rows in (FEW_ROWS, options.rows, options.rows // 10))
    for case in *feature_cases(few, many), *further_cases(few, many, tenth, options.memory):
        is_named = any(re.search(pattern, case.name) for pattern in options.patterns or [""])
        if not (is_named and (case.by_default or options.all)):
            continue
        if options.list:
            print(case.name)
            continue
        try:
            findings[case.name] = case.measure()
            print(f"{case.name}: gap {findings[case.name].gap:.2f}", file=sys.stderr)
        except Exception as error:
            failures[case.name] = f"{type(error).__name__}: {str(error).strip().rpartition(chr(10))[2]}"
    if not options.list:
        report(findings, failures)
    return bool(failures)


if __name__ == "__main__":
    restart_without_blas_overrides()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))

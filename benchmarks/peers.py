"""One EM pass of bigmm beside scikit-learn, pomegranate, torchgmm and Spark ML, on the same threads, rows and start.

The peers are installed in an environment of their own; Spark needs Java 17 or later. Each library runs in its own
process, and its time is the difference between a longer and a shorter fit. bigmm gets whole copies of the peers' rows,
enough for a long pass. Copies leave EM's answer as it is, so the fits that are timed are the ones compared.
Spark ML takes no start, so for its check bigmm carries on from the model of Spark's shorter fit.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
import venv
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from chart import draw_chart
from dask.system import CPU_COUNT
from measuring import (
    bigmm_command,
    command,
    enough_rows,
    estimator_pass,
    per_pass,
    print_header,
    print_row,
    restart_without_blas_overrides,
)
from workloads import WORKLOADS
from yardsticks import FLOP_COUNT, TOLERANCE, describe_peaks, difference, flops_a_row, parameters, peak_gflops

import bigmm

HERE = Path(__file__).resolve().parent
REQUIREMENTS = "torch==2.13.0", "scikit-learn", "pomegranate", "torchgmm", "pyspark", "pandas", "pyarrow"
PEERS = "scikit-learn", "pomegranate", "torchgmm", "pyspark"
# With many more rows, the sums of the peers that add in float32 drift past the tolerance.
ROWS = {"pixels": 200_000, "table": 60_000, "wide": 16_000, "speech": 12_000}
EXTRA_PASSES = 3
MOST_BYTES = 2 * 10**9
# Spark schedules each iteration and reloads the rows for each fit, which more rows and iterations make up for.
SPARK_COPIES, SPARK_EXTRA_PASSES = 2, 8


def peers_python(folder):
    python, receipt = folder / "bin/python", folder / "requirements.txt"
    if not (receipt.exists() and tuple(receipt.read_text().split()) == REQUIREMENTS):
        print(f"Installing the peers in {folder}", file=sys.stderr)
        venv.create(folder, with_pip=True, symlinks=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *REQUIREMENTS], check=True, stdout=sys.stderr)
        receipt.write_text("\n".join(REQUIREMENTS))
    return python


@dataclass
class Race:
    """One workload in one float type. Each entrant's method returns its figures."""

    name: str
    dtype: str
    folder: Path
    options: argparse.Namespace

    def __post_init__(self):
        self.workload = WORKLOADS[self.name]
        self.rows, means = self.workload.draw(int(ROWS[self.name] * self.options.scale), self.dtype)
        np.savez(self.folder / "rows.npz", rows=self.rows, means=means)
        self.settings = self.workload.start(means, self.dtype) | {"algorithm": "em", "threads": self.options.threads}
        self.answer = self.carried_on(1 + EXTRA_PASSES)

    def run(self):
        most = MOST_BYTES // self.rows.nbytes
        copies = enough_rows(self.seconds_on, 1.15 * self.options.pass_seconds, 1, most)
        entrants = {
            "bigmm": self.in_process("bigmm", copies, self.options.repeats),
            "command line": self.command_line(copies),
            "bigmm, same rows": self.in_process("bigmm", 1, 1),
        }
        entrants |= {name: self.peer(name) for name in self.options.peers}
        return {"workload": self.name, "shape": self.workload._asdict(), "dtype": self.dtype, "entrants": entrants}

    def carried_on(self, n_iter, **start):
        return parameters(bigmm.GaussianMixture(max_iter=n_iter, **self.settings | start).fit(self.rows))

    def seconds_on(self, copies):
        return estimator_pass(bigmm.GaussianMixture, np.tile(self.rows, (copies, 1)), 2, 1, **self.settings)

    def figures(self, seconds, copies, peak_mb, gap):
        n_rows = copies * len(self.rows)
        speed = {"ns": seconds / n_rows * 1e9} if seconds > 0 else {"absent": "its longer fit took no longer"}
        return speed | {"n_rows": n_rows, "peak_mb": peak_mb, "difference": gap}

    def in_process(self, library, copies, repeats, extra_passes=EXTRA_PASSES):
        job = {"library": library, "workload": self.name, "dtype": self.dtype, "folder": str(self.folder)}
        job |= {"threads": self.options.threads, "copies": copies, "repeats": repeats, "extra_passes": extra_passes}
        python, limit = (sys.executable, None) if library == "bigmm" else (self.options.python, self.options.limit)
        done = command(python, HERE / "contenders.py", json.dumps(job), limit=limit)
        found = json.loads((self.folder / "found.json").read_text())
        answer = self.answer
        if library == "pyspark":
            weights, means, covariances = found["shorter"]
            start = {"weights_init": weights, "means_init": means, "precisions_init": np.linalg.inv(covariances)}
            answer = self.carried_on(extra_passes, reg_covar=0, **start)
        figures = self.figures(found["seconds"], copies, done.peak_mb, difference(answer, found["longer"]))
        return figures | {"way": found["way"], "version": found["version"]}

    def command_line(self, copies):
        data, first, run = (self.folder / name for name in ("rows.npy", "start.zarr", "run.zarr"))
        np.save(data, np.tile(self.rows, (copies, 1)))
        bigmm.GaussianMixture(max_iter=0, **self.settings).fit(self.rows).save(first)
        words = "fit", data, "-o", run, "--init-model", first, "--algorithm", "em", "--tol", 0, "--reg-covar", 1e-6
        done = []

        def seconds_for(n_iter):
            shutil.rmtree(run, ignore_errors=True)
            done.append(bigmm_command(*words, "--threads", self.options.threads, "--max-iter", n_iter))
            return done[-1].seconds

        seconds = per_pass(seconds_for, EXTRA_PASSES, self.options.repeats)
        return self.figures(seconds, copies, done[-1].peak_mb, difference(self.answer, parameters(bigmm.load(run))))

    def peer(self, name):
        try:
            if name != "pyspark":
                return self.in_process(name, 1, self.options.repeats)
            if obstacle := self.spark_obstacle():
                return {"absent": obstacle}
            return self.in_process(name, SPARK_COPIES, self.options.repeats, SPARK_EXTRA_PASSES)
        except TimeoutError as error:
            return {"absent": str(error)}
        except ChildProcessError as error:
            print(error, file=sys.stderr)
            return {"absent": "it failed", "difference": math.inf}

    def spark_obstacle(self):
        if self.dtype != "float64" or self.workload.covariance != "full":
            return "it has only full covariance in float64"
        if self.name == "wide":
            return "its own start leaves components with fewer rows than columns"
        return None if shutil.which("java") else "Java is not installed"


def label(race):
    return f"{race['workload']}, {race['dtype']}"


def compare(race, peaks):
    """Add the speed-up over the fastest peer, and the share of the peak."""
    times = {name: figures["ns"] for name, figures in race["entrants"].items() if "ns" in figures}
    fastest = min(times.keys() & PEERS, key=times.get, default=None)
    if fastest is None or "bigmm" not in times:
        return race
    share = flops_a_row(WORKLOADS[race["workload"]]) / times["bigmm"] / peaks[race["dtype"]]
    return race | {"fastest_peer": fastest, "speed_up": times[fastest] / times["bigmm"], "share_of_peak": share}


def shown(figures, key, style):
    return style.format(figures[key]) if key in figures else "-"


def print_tables(results):
    races, peers = results["races"], results["peers"]

    def table(title, key, style, names, further=()):
        print(f"\n{title}\n")
        print_header("Workload", *names, *(heading for heading, _, _ in further))
        for race in races:
            cells = (shown(race["entrants"][name], key, style) for name in names)
            print_row(label(race), *cells, *(shown(race, *how) for _, *how in further))

    ours, everyone = ("bigmm", "command line"), ("bigmm", "command line", "bigmm, same rows", *peers)
    verdicts = ("Speed-up", "speed_up", "{:.1f}x"), ("Share of peak", "share_of_peak", "{:.0%}")
    table(f"Nanoseconds a row for one pass, on {results['threads']} threads", "ns", "{:,.1f}", ours + peers, verdicts)
    print(f"\n{describe_peaks(results['peak_gflops'])} {FLOP_COUNT}")
    table("Peak memory in MB, with the libraries and any rows that are held", "peak_mb", "{:,.0f}", everyone)
    table("Rows", "n_rows", "{:,}", everyone)
    table("Largest difference from bigmm's model", "difference", "{:.0e}", ours + peers)
    table("The quickest way for each peer", "way", "{}", peers)
    print()
    for name in ours + peers:
        entries = [race["entrants"][name] for race in races]
        notes = {shown(e, "version", "version {}") if "ns" in e else f"a dash where {e['absent']}" for e in entries}
        if notes := sorted(notes - {"-"}, reverse=True):
            print(f"- {name}: {'; '.join(notes)}.")


def disagreements(races):
    return [
        f"{name} on {label(race)}"
        for race in races
        for name, figures in race["entrants"].items()
        if figures.get("difference", 0) > TOLERANCE[race["dtype"]]
    ]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=WORKLOADS, default=[*WORKLOADS])
    add("--dtypes", nargs="+", choices=TOLERANCE, default=[*TOLERANCE])
    add("--peers", nargs="+", choices=PEERS, default=PEERS)
    add("--threads", type=int, default=CPU_COUNT)
    add("--repeats", type=int, default=2, help="of each fit, of which the quickest counts")
    add("--pass-seconds", type=float, default=0.5, help="how long a pass of bigmm's should last")
    add("--scale", type=float, default=1, help="of the peers' rows")
    add("--limit", type=float, default=90, help="seconds for one peer on one workload")
    add("--environment", type=Path, default=HERE.parent / ".venv-peers", help="where the peers are installed")
    add("--json", type=Path, default=HERE.parent / "docs/images/speed.json", help="where the figures go")
    add("--chart", type=Path, default=HERE.parent / "docs/images/speed.png")
    return parser.parse_args()


def main():
    options = parse_options()
    options.python = peers_python(options.environment.resolve())
    peaks, races = peak_gflops(options.threads), []
    for dtype in options.dtypes:
        for name in options.workloads:
            with tempfile.TemporaryDirectory() as folder:
                races.append(compare(Race(name, dtype, Path(folder), options).run(), peaks))
            print(f"{label(races[-1])}: {shown(races[-1], 'speed_up', '{:.1f}x')}", file=sys.stderr)
    results = {"threads": options.threads, "peak_gflops": peaks, "peers": tuple(options.peers), "races": races}
    print_tables(results)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps(results, indent=1) + "\n")
    if faults := disagreements(races):
        sys.exit(f"No chart was drawn, since these failed or disagree with bigmm: {'; '.join(faults)}.")
    draw_chart(options.json, options.chart)


if __name__ == "__main__":
    restart_without_blas_overrides()
    warnings.simplefilter("ignore")
    main()

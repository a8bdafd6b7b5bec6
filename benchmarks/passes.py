"""Nanoseconds a row for one EM pass: the estimator, the command line and scikit-learn, side by side.

Each figure is the difference between a longer and a shorter fit, so that starts and imports cancel.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import sklearn.mixture
from measuring import bigmm_command, print_header, print_row, timed
from workloads import WORKLOADS

import bigmm
from bigmm.kernels.vectors import REGISTER_BYTES

# In float32, and half as many in float64: enough for a pass of half a second on two cores.
ROWS = {"pixels": 80_000_000, "table": 6_000_000, "wide": 240_000, "speech": 900_000}
PEER_ROWS = {"pixels": 500_000, "table": 100_000, "wide": 15_000, "speech": 40_000}


def per_row(seconds_for, n_rows, extra_passes):
    """The best of two runs of each length, after one that warms caches."""
    seconds_for(1)
    short, long = (min(seconds_for(n), seconds_for(n)) for n in (1, 1 + extra_passes))
    return (long - short) / extra_passes / n_rows * 1e9


def through_estimator(estimator, rows, extra_passes, **settings):
    return per_row(lambda n: timed(estimator(max_iter=n, **settings).fit, rows)[0], len(rows), extra_passes)


def through_command_line(rows, start):
    with tempfile.TemporaryDirectory() as name:
        data, first, run = (Path(name, part) for part in ("rows.npy", "start.zarr", "run.zarr"))
        np.save(data, rows)
        bigmm.GaussianMixture(max_iter=0, **start).fit(rows[:50_000]).save(first)
        command = "fit", data, "-o", run, "--init-model", first, "--algorithm", "em", "--tol", 0, "--force", "--quiet"
        return per_row(lambda n: bigmm_command(*command, "--max-iter", n).seconds, len(rows), 6)


def bare_kernel(script, dtype):
    """Figures from a script that prints lines such as 'table float32 75.0 ns per row'."""
    output = subprocess.check_output([sys.executable, "-B", script, dtype, str(REGISTER_BYTES)], text=True)
    return {name: float(ns) for name, ns in re.findall(r"^(\w+)\s+float\d+\s+([\d.]+) ns", output, re.MULTILINE)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", metavar="SCRIPT", help="a bare kernel to time in the same run")
    baseline = parser.parse_args().baseline
    warnings.simplefilter("ignore")
    print_header("Workload", "Type", "Estimator", "Command line", "Bare kernel", "scikit-learn", "Speed-up")
    for dtype in "float32", "float64":
        bare = bare_kernel(baseline, dtype) if baseline else {}
        for name, workload in WORKLOADS.items():
            rows, means = workload.draw(ROWS[name] * 4 // np.dtype(dtype).itemsize, dtype)
            start = workload.start(means)
            ours = through_estimator(bigmm.GaussianMixture, rows, 4, algorithm="em", **start)
            command = through_command_line(rows, start)
            peer = through_estimator(sklearn.mixture.GaussianMixture, rows[: PEER_ROWS[name]], 2, **start)
            figures = (f"{ns:,.1f}" if ns else "-" for ns in (ours, command, bare.get(name), peer))
            print_row(name, dtype, *figures, f"{peer / ours:.0f}x")


if __name__ == "__main__":
    main()

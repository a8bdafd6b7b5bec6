"""Timing calls, passes and commands. The peers' environment imports this too, so it needs only the standard library."""

import contextlib
import json
import math
import os
import subprocess
import sys
import time
from itertools import pairwise
from types import SimpleNamespace
from typing import NamedTuple

BLAS_OVERRIDES = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}
OUT_OF_TIME = 124


class Measured(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def restart_without_blas_overrides():
    """They can halve the speed of the peers' BLAS, which has read them by the time that a script runs."""
    if BLAS_OVERRIDES & {*os.environ}:
        os.execve(sys.executable, sys.orig_argv, {k: v for k, v in os.environ.items() if k not in BLAS_OVERRIDES})


def timed(call, *arguments):
    began = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - began, result


def least_seconds(call, *arguments, within=0.2):
    """The best of as many calls as begin within that many seconds."""
    times = []
    while sum(times) < within:
        times.append(timed(call, *arguments)[0])
    return min(times)


def per_pass(seconds_for, extra_passes, repeats=2, shorter=1):
    """The difference between a longer and a shorter fit, in which starts and imports cancel. The longer runs last."""
    times = [(seconds_for(shorter), seconds_for(shorter + extra_passes)) for _ in range(repeats)]
    short, long = map(min, zip(*times, strict=True))
    return (long - short) / extra_passes


def iteration_seconds(fit, n_iter):
    """Of each iteration in one fit by bigmm, from the times of its progress lines. No start has to cancel out."""
    times = []
    clock = SimpleNamespace(write=lambda text: text.strip() and times.append(time.perf_counter()), flush=lambda: None)
    with contextlib.redirect_stdout(clock):
        fit(n_iter, verbose=1, verbose_interval=1)
    assert len(times) == n_iter + 1
    return [later - earlier for earlier, later in pairwise(times)]


def quickest_iteration(estimator, rows, n_iter, **settings):
    return min(iteration_seconds(lambda n, **more: estimator(max_iter=n, **settings, **more).fit(rows), n_iter))


def estimator_pass(estimator, X, extra_passes, repeats=2, **settings):
    return per_pass(lambda n: timed(estimator(max_iter=n, **settings).fit, X)[0], extra_passes, repeats)


def enough_rows(seconds_on, wanted, least, most):
    """How many rows make a pass last the seconds wanted, judged from shorter passes."""
    n_rows = least
    while n_rows < most:
        if (seconds := seconds_on(n_rows)) > wanted / 3:
            return min(max(math.ceil(n_rows * wanted / seconds), least), most)
        n_rows *= 3 if seconds > wanted / 20 else 6
    return max(least, most)


def command(*arguments, env=None, limit=None):
    """Run a program. Peak memory is the resident set of its largest process, as Linux reports it."""
    # A child's peak starts from its parent's, so a small process in between does the measuring.
    words = [sys.executable, __file__, json.dumps(limit), *map(str, arguments)]
    done = subprocess.run(words, env=os.environ | (env or {}), capture_output=True, text=True)
    if done.returncode == OUT_OF_TIME:
        raise TimeoutError(f"no result in {limit:g} s")
    if done.returncode:
        raise ChildProcessError(done.stderr.strip() or f"exit code {done.returncode}")
    return Measured(*json.loads(done.stdout))


def bigmm_command(*arguments, **options):
    return command(sys.executable, "-m", "bigmm", *arguments, **options)


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def _report_on(limit, *words):
    import resource

    try:
        seconds, done = timed(lambda: subprocess.run(words, stdout=subprocess.PIPE, timeout=json.loads(limit)))
    except subprocess.TimeoutExpired:
        return OUT_OF_TIME
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    print(json.dumps([seconds, peak_mb, done.stdout.decode()]))
    return done.returncode


if __name__ == "__main__":
    sys.exit(_report_on(*sys.argv[1:]))

"""Timing calls and commands."""

import json
import os
import subprocess
import sys
import time
from typing import NamedTuple


class Measured(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def timed(call, *arguments):
    began = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - began, result


def bigmm_command(*arguments, env=None):
    """Run the command line in a fresh process. Peak memory is its resident set, as Linux reports it."""
    # A child's peak starts from its parent's, so a small process in between does the measuring.
    command = [sys.executable, __file__, sys.executable, "-m", "bigmm", *map(str, arguments)]
    return Measured(*json.loads(subprocess.check_output(command, env=os.environ | (env or {}))))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


if __name__ == "__main__":
    import resource

    seconds, output = timed(lambda: subprocess.check_output(sys.argv[1:], text=True))
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6, output]))

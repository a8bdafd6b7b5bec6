"""One EM pass through the estimator beside scikit-learn's, on shapes drawn at random, with the answers compared.

d is log-uniform from 1 to 1,000 and K from 1 to 4,096. The forms and float types take turns, and clusters overlap.
A shape is drawn again if scikit-learn would need more than --limit seconds for one iteration on the fewest rows that
determine the model: two for each component, and three for each column of each covariance matrix.
"""

import argparse
import math
import sys
import warnings
from itertools import cycle, islice, product
from statistics import geometric_mean

import numpy as np
import sklearn.mixture
from dask.system import CPU_COUNT
from measuring import (
    enough_rows,
    per_pass,
    print_header,
    print_row,
    quickest_iteration,
    restart_without_blas_overrides,
    timed,
)
from threadpoolctl import threadpool_limits
from workloads import Workload
from yardsticks import FLOP_COUNT, TOLERANCE, describe_peaks, difference, flops_a_row, parameters, peak_gflops

import bigmm

FORMS = "full", "tied", "diag", "spherical"
DISTINCT_VALUES, MOST_VALUES = 8 * 10**6, 10**8


def fewest_rows(shape):
    d, k, form, _ = shape
    return max(500, 2 * k, 3 * d * {"full": k, "tied": 1}.get(form, 0))


def peer_seconds_a_row(shape):
    """A rough model of scikit-learn's iteration, so that the shapes and its rows follow from the seed alone."""
    d, k, form, _ = shape
    for_a_component = {"full": d * (6 + d / 20), "tied": d * (3 + d / 40)}.get(form, d / 10)
    return (150 + 10 * d + k * (25 + for_a_component)) / 1e9


def draw_shape(form, limit, rng, left_out):
    while True:
        shape = Workload(*(int(math.exp(rng.uniform(0, math.log(most + 1)))) for most in (1000, 4096)), form)
        if fewest_rows(shape) * peer_seconds_a_row(shape) <= limit:
            return shape
        left_out.append(shape)


def draw_rows(shape, n_rows, dtype, rng):
    """Like `Workload.draw`, but with independent columns, which spares a matrix for each of thousands of components."""
    d, k, _, spread = shape
    means, labels = rng.normal(0, spread / d**0.5, (k, d)).astype(dtype), rng.integers(k, size=n_rows)
    deviations = (1 + rng.normal(0, 0.15 / d**0.5, (k, d))).astype(dtype)
    return means[labels] + deviations[labels] * rng.standard_normal((n_rows, d), dtype), means


def peer_pass(rows, start, options):
    """Seconds for scikit-learn's first iteration, before few rows can overfit, and the model after it."""
    peer = sklearn.mixture.GaussianMixture(**start)
    peer.covariances_ = None  # with max_iter=0 and a whole start, it looks for them without having made them

    def seconds_for(n_iter):
        return timed(peer.set_params(max_iter=n_iter).fit, rows)[0]

    with threadpool_limits(options.threads):
        return per_pass(seconds_for, 1, options.repeats, shorter=0), parameters(peer)


def race(shape, dtype, rng, options):
    """bigmm's and scikit-learn's nanoseconds a row, and the difference between their models."""
    d, n_peer = shape.n_features, max(fewest_rows(shape), int(options.pass_seconds / peer_seconds_a_row(shape)))
    rows, means = draw_rows(shape, max(n_peer, DISTINCT_VALUES // d), dtype, rng)
    start = shape.start(means, dtype)
    settings = start | {"algorithm": "em", "threads": options.threads}
    ours = parameters(bigmm.GaussianMixture(max_iter=1, **settings).fit(rows[:n_peer]))
    peer_seconds, theirs = peer_pass(rows[:n_peer], start, options)

    def seconds_on(n_rows, n_iter=1):
        repeated = rows[:n_rows] if n_rows <= len(rows) else np.resize(rows, (n_rows, d))
        return quickest_iteration(bigmm.GaussianMixture, repeated, n_iter, **settings)

    n_rows = enough_rows(seconds_on, options.pass_seconds, n_peer, MOST_VALUES // d)
    return seconds_on(n_rows, options.repeats) / n_rows * 1e9, peer_seconds / n_peer * 1e9, difference(ours, theirs)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--limit", type=float, default=3, help="seconds, as estimated for two cores")
    parser.add_argument("--pass-seconds", type=float, default=0.2, help="how long a pass should last, on either side")
    parser.add_argument("--repeats", type=int, default=3, help="of an iteration; the quickest counts")
    parser.add_argument("--threads", type=int, default=CPU_COUNT)
    options = parser.parse_args()
    if options.limit < 0.001:
        parser.error("--limit must be at least 0.001, or no shape may be small enough.")
    return options


def main():
    options = parse_options()
    rng, peaks, left_out = np.random.default_rng(options.seed), peak_gflops(options.threads), []
    kinds = islice(cycle(product(FORMS, TOLERANCE)), options.count)
    cases = [(draw_shape(form, options.limit, rng, left_out), dtype) for form, dtype in kinds]
    ratios, faults = [], []
    print_header("d", "K", "Form", "Type", "bigmm, ns", "scikit-learn, ns", "Speed-up", "Share of peak", "Difference")
    for shape, dtype in cases:
        ours, theirs, gap = race(shape, dtype, rng, options)
        figures = ["-"] * 4  # on a busy machine, a longer fit can take less time
        if min(ours, theirs) > 0:
            ratios.append(theirs / ours)
            share = flops_a_row(shape) / ours / peaks[dtype]
            figures = f"{ours:,.1f}", f"{theirs:,.0f}", f"{ratios[-1]:.1f}x", f"{share:.0%}"
        print_row(*shape[:3], dtype, *figures, f"{gap:.0e}")
        if gap > TOLERANCE[dtype]:
            faults.append("d={}, K={}, {}, {}".format(*shape[:3], dtype))
    if ratios:
        print(f"\nOf {len(ratios)} shapes: geometric mean {geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x.")
    print(f"\n{describe_peaks(peaks)} {FLOP_COUNT}")
    too_large = "; ".join("d={}, K={}, {}".format(*shape) for shape in left_out) or "none"
    print(f"\nLeft out, as over {options.limit:g} s an iteration for scikit-learn: {too_large}.")
    if faults:
        sys.exit(f"The answers disagree on {'; '.join(faults)}.")


if __name__ == "__main__":
    restart_without_blas_overrides()
    warnings.simplefilter("ignore")
    main()

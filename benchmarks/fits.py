"""Whole default fits, start included, beside scikit-learn's default fit and its road to the same likelihood."""

import argparse
import contextlib
import time
import warnings

import numpy as np
import sklearn.mixture
from measuring import print_header, print_row, timed
from workloads import WORKLOADS, Workload

import bigmm

CASES = {"pixels": WORKLOADS["pixels"], "table": WORKLOADS["table"], "d7k6": Workload(7, 6), "d10k11": Workload(10, 11)}
N_ROWS = 5_000_000
CLOSE_ENOUGH = 1e-4
PATIENCE = 105  # scikit-learn is stopped after this many times bigmm's time


class Chaser(sklearn.mixture.GaussianMixture):
    """Iterates until it reaches a likelihood, or a deadline."""

    goal = deadline = np.inf

    def _compute_lower_bound(self, log_responsibilities, likelihood):
        self.reached = float(likelihood)
        if self.reached >= self.goal or time.perf_counter() > self.deadline:
            raise TimeoutError
        return likelihood


def gain_from_plain_em(fitted, rows, **settings):
    start = {"weights_init": fitted.weights_, "means_init": fitted.means_, "precisions_init": fitted.precisions_}
    further = bigmm.GaussianMixture(fitted.n_components, algorithm="em", **start, **settings).fit(rows)
    return further.log_likelihood_ - fitted.log_likelihood_


def race(rows, k, ours, our_seconds):
    peer = Chaser(k, random_state=0)
    seconds, _ = timed(peer.fit, rows)
    behind = ours.log_likelihood_ - bigmm.from_sklearn(peer).score(rows)
    peer.goal, peer.deadline = (
        ours.log_likelihood_ - CLOSE_ENOUGH,
        time.perf_counter() + PATIENCE * our_seconds - seconds,
    )
    began = time.perf_counter()
    with contextlib.suppress(TimeoutError):
        peer.set_params(warm_start=True, tol=0, max_iter=10**6).fit(rows)
    total, short = seconds + time.perf_counter() - began, ours.log_likelihood_ - peer.reached
    ending = f"stopped {short:.1e} short" if short > CLOSE_ENOUGH else "reached"
    return f"{seconds:.0f} s ({seconds / our_seconds:.0f}x)", f"{behind:.1e}", f"{total / our_seconds:.0f}x, {ending}"


def report(name, rows, k, with_peer):
    bigmm.GaussianMixture(k).fit(rows)  # compiles or loads the kernels
    seconds, ours = timed(bigmm.GaussianMixture(k).fit, rows)
    gain = gain_from_plain_em(ours, rows, tol=0, max_iter=60)
    peer = race(rows, k, ours, seconds) if with_peer else ()
    print_row(name, f"{seconds:.1f} s", ours.n_passes_, f"{ours.log_likelihood_:.5f}", f"{gain:.1e}", *peer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"{', '.join(CASES)}, or a .npy file to fit with K=8")
    parser.add_argument("--alone", action="store_true", help="leave scikit-learn out")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    peer_columns = () if options.alone else ("scikit-learn's default", "Behind by", "To the same likelihood")
    print_header("Data", "bigmm", "Passes", "Log-likelihood", "Gain of 60 more", *peer_columns)
    for name in options.cases:
        rows = CASES[name].draw(N_ROWS)[0] if name in CASES else np.load(name)
        report(name, rows, CASES[name].n_components if name in CASES else 8, not options.alone)


if __name__ == "__main__":
    main()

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

CASES = {  # and their rows
    "pixels": (WORKLOADS["pixels"], 2_000_000),
    "table": (WORKLOADS["table"], 1_000_000),
    "many": (Workload(16, 256, "diag", spread=20), 200_000),
    "short": (Workload(8, 40), 30_000),
    "embedded": (Workload(256, 16, "diag", spread=8), 50_000),
}
CLOSE_ENOUGH = 1e-4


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
    further = bigmm.GaussianMixture(
        fitted.n_components, covariance_type=fitted.covariance_type, algorithm="em", **start, **settings
    ).fit(rows)
    return further.log_likelihood_ - fitted.log_likelihood_


def chase(peer, rows, goal, seconds):
    """How scikit-learn's fit ends if it carries on, with `tol=0`, for so much longer."""
    peer.goal, peer.deadline = goal - CLOSE_ENOUGH, time.perf_counter() + seconds
    began = time.perf_counter()
    with contextlib.suppress(TimeoutError):
        peer.set_params(warm_start=True, tol=0, max_iter=10**6).fit(rows)
    spent, short = time.perf_counter() - began, goal - peer.reached
    return f"{short:.0e} short after {spent:.0f} s" if short > CLOSE_ENOUGH else f"level after {spent:.0f} s"


def report(name, rows, k, form, patience):
    bigmm.GaussianMixture(k, covariance_type=form).fit(rows)  # compiles or loads the kernels
    seconds, ours = timed(bigmm.GaussianMixture(k, covariance_type=form).fit, rows)
    gain = gain_from_plain_em(ours, rows, tol=0, max_iter=60)
    peer_seconds, peer = timed(Chaser(k, covariance_type=form, random_state=0).fit, rows)
    behind = ours.log_likelihood_ - bigmm.from_sklearn(peer).score(rows)
    shape = f"{name}: {len(rows):,} x {rows.shape[1]}, K={k}, {form}"
    figures = f"{seconds:.1f} s", ours.n_passes_, f"{gain:.0e}", f"{peer_seconds:.1f} s", f"{behind:.0e}"
    print_row(shape, *figures, *[chase(peer, rows, ours.log_likelihood_, patience * seconds)] if patience else ())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"{', '.join(CASES)}, or a .npy file to fit with K=8")
    parser.add_argument("--patience", type=float, help="let scikit-learn carry on for so many times bigmm's time")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    chased = ["Carried on"] if options.patience else []
    print_header("Data", "bigmm", "Passes", "Gain of 60 more", "scikit-learn", "Behind by", *chased)
    for name in options.cases:
        if name in CASES:
            shape, n_rows = CASES[name]
            report(name, shape.draw(n_rows)[0], shape.n_components, shape.covariance, options.patience)
        else:
            report(name, np.load(name), 8, "full", options.patience)


if __name__ == "__main__":
    main()

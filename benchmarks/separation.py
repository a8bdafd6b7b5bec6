"""How much quicker a pass is on separated clusters than on overlapping ones of the same shape.

The spread is the typical distance of a mean from the origin, in deviations. All that overlapping clusters pay
for skipping is the plan that decides against it, which the last column gives as a share of their pass.
"""

import argparse
import timeit
import warnings

import numpy as np
from measuring import print_header, print_row, quickest_iteration
from workloads import Workload

import bigmm
from bigmm.kernels.planning import plan_skipping
from bigmm.model.evaluation import Evaluator
from bigmm.model.mixture import Mixture

SPREADS = 20, 40
ROWS = {  # in float32, and half as many in float64: enough for half a second on two cores, where clusters overlap
    Workload(8, 256): 1_200_000,
    Workload(16, 64): 1_600_000,
    Workload(64, 64): 150_000,
    Workload(16, 64, "diag"): 6_000_000,
    Workload(40, 256, "diag"): 800_000,
    Workload(32, 128, "spherical"): 2_500_000,
    Workload(32, 128, "tied"): 2_500_000,
}


def pass_nanoseconds(workload, n_rows, dtype):
    rows, means = workload.draw(n_rows, dtype)
    return quickest_iteration(bigmm.GaussianMixture, rows, 4, algorithm="em", **workload.start(means)) / n_rows * 1e9


def plan_nanoseconds(workload, dtype):
    weights, (_, means) = np.full(workload.n_components, 1 / workload.n_components), workload.draw(0)
    mixture = Mixture(workload.covariance, weights, means, workload.unit_covariances())
    terms = Evaluator(mixture, single=dtype == "float32").terms
    assert plan_skipping(terms).for_a_row > 1
    return min(timeit.repeat(lambda: plan_skipping(terms), number=1)) * 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of rows")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float64"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print_header("Shape", "Type", "Overlapping, ns a row", *(f"Spread {spread}" for spread in SPREADS), "Planning")
    for dtype in options.dtypes:
        for workload, most_rows in ROWS.items():
            n_rows = int(most_rows * options.scale * 4 / np.dtype(dtype).itemsize)
            overlapping = pass_nanoseconds(workload, n_rows, dtype)
            gains = (overlapping / pass_nanoseconds(workload._replace(spread=s), n_rows, dtype) for s in SPREADS)
            planning = plan_nanoseconds(workload, dtype) / (overlapping * n_rows)
            shape = "d={}, K={}, {}".format(*workload)
            print_row(shape, dtype, f"{overlapping:,.0f}", *(f"{gain:.1f}x" for gain in gains), f"{planning:.2%}")


if __name__ == "__main__":
    main()

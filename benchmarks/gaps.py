"""What incomplete rows add to a pass at d=16, K=16, with one row in ten incomplete."""

import warnings

import numpy as np
from measuring import print_header, print_row
from passes import through_estimator
from workloads import WORKLOADS

import bigmm

warnings.simplefilter("ignore")
rng, n_rows = np.random.default_rng(0), 2_000_000
print_header("Covariance", "Type", "Complete, ns a row", "1 gap", "3 gaps", "8 gaps")
for form in "full", "diag":
    for dtype in "float32", "float64":
        workload = WORKLOADS["table"]._replace(covariance=form)
        rows, means = workload.draw(n_rows, dtype)
        incomplete = rng.choice(n_rows, n_rows // 10, replace=False)
        order, costs = rng.random((len(incomplete), 16)).argsort(1), []
        for n_gaps in 0, 1, 3, 8:
            rows[incomplete[:, None], order[:, :n_gaps]] = np.nan
            costs.append(through_estimator(bigmm.GaussianMixture, rows, 4, algorithm="em", **workload.start(means)))
        print_row(form, dtype, f"{costs[0]:.0f}", *(f"{cost / costs[0]:.1f}x" for cost in costs[1:]))

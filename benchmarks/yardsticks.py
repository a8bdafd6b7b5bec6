"""What a pass is held to: the machine's matrix-product peak for its speed, and another library for its answer."""

import numpy as np
from measuring import least_seconds
from threadpoolctl import threadpool_limits

FLOP_COUNT = (
    "Operations a row, with a multiply-add as two and symmetric matrices as triangles: 2Kd(d + 3) for full, "
    "2d(d + 1) + 4Kd for tied, 8Kd for diag and 4Kd for spherical. Exponentials are not counted."
)
# On rows of unit scale. In float64 this leaves room for a peer that has no reg_covar.
TOLERANCE = {"float32": 2e-3, "float64": 2e-5}


def flops_a_row(workload):
    d, k, form, _ = workload
    counts = {"full": 2 * k * d * (d + 3), "tied": 2 * d * (d + 1) + 4 * k * d, "diag": 8 * k * d}
    return counts.get(form, 4 * k * d)


def peak_gflops(threads):
    """For each float type, from NumPy's quickest product of two 2,048 x 2,048 matrices."""
    size, peaks = 2048, {}
    with threadpool_limits(threads):
        for dtype in TOLERANCE:
            factors = np.random.default_rng(0).random((3, size, size), dtype)
            peaks[dtype] = 2 * size**3 / least_seconds(np.matmul, *factors, within=4) / 1e9
    return peaks


def describe_peaks(peaks):
    return f"Matrix-product peak: {peaks['float32']:.0f} GFLOP/s in float32, {peaks['float64']:.0f} in float64."


def parameters(fitted):
    return fitted.weights_, fitted.means_, fitted.covariances_


def difference(ours, theirs):
    """The largest between two models' weights (as a ratio), means and covariances; infinite if any is not a number."""
    (our_weights, *our_rest), (their_weights, *their_rest) = ours, theirs
    gaps = [np.divide(their_weights, our_weights) - 1, *map(np.subtract, our_rest, their_rest)]
    return max(float(np.nan_to_num(np.abs(gap).max(), nan=np.inf)) for gap in gaps)

import numpy as np
import pytest

from bigmm.kernels.nearest import Points


@pytest.mark.parametrize("gap_share", [0, 0.2])
@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (64, 2, 7), (301, 37, 4)])
def test_points_go_to_their_nearest_centres_even_far_from_zero(rng, n, d, k, gap_share):
    rows, centres, weights = rng.normal(size=(n, d)) + 1e9, rng.normal(size=(k, d)) + 1e9, rng.uniform(size=n)
    centres = np.asfortranarray(centres)  # which unchecked loads must not take for rows
    rows[rng.random(rows.shape) < gap_share] = np.nan
    offsets, points = np.nan_to_num(rows[:, None] - centres), Points.of(rows, weights)
    distances = (offsets**2).sum(2)
    np.testing.assert_array_equal(points.labels(centres), distances.argmin(1))

    shares, clusters = np.eye(k)[distances.argmin(1)] * weights[:, None], points.clusters(centres)
    np.testing.assert_allclose(clusters.counts, shares.sum(0))
    np.testing.assert_allclose(clusters.first, np.einsum("nk,nkd->kd", shares, offsets))
    np.testing.assert_allclose(clusters.second, np.einsum("nk,nkd->kd", shares, offsets**2))

    known = np.full(len(points.weights), 2.0 * d)
    lowered = np.minimum(distances, 2.0 * d)
    best = points.best_addition(centres, known)
    assert best == (weights @ lowered).argmin()
    np.testing.assert_allclose(known[:n], lowered[:, best])

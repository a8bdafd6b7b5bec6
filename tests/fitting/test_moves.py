import tracemalloc

import numpy as np
import pytest

import bigmm
from bigmm.engine.samples import Sample
from bigmm.fitting.columns import Columns
from bigmm.fitting.search import moves
from bigmm.fitting.search.partitions import neighbours
from bigmm.fitting.search.starts import starter_for
from bigmm.fitting.settings import Settings
from bigmm.model.forms import FORMS
from tests import oracle


@pytest.mark.parametrize("gap_share", [0, 0.1])
@pytest.mark.parametrize(("form", "d"), [*((form, 4) for form in oracle.FORMS), ("tied", 40)])
def test_the_best_move_mends_a_cluster_cut_in_two_and_two_taken_for_one(rng, form, d, gap_share):
    truth = rng.integers(4, size=3000)
    means = 20 * np.linalg.qr(rng.normal(size=(d, 4)))[0].T
    X = means[truth] + rng.normal(size=(3000, d))
    labels = np.where(truth == 3, 2, np.where((truth == 0) & (X[:, 0] > means[0, 0]), 3, truth))
    X[rng.random(X.shape) < gap_share] = np.nan
    columns = Columns.of(X, find_dependent=False, find_grids=False)
    starter = starter_for(FORMS[form], Sample(X, np.ones(3000)), columns, Settings((4,)), single=False)
    poor = starter.model(labels, 4)

    [best] = moves.ranked(*moves.priced(poor, starter, rng, vary=False), 1)
    assert ([(merge.i, merge.j) for merge in best.merges], [split.k for split in best.splits]) == ([(0, 3)], [2])
    assert best.gain > 0
    mended = moves.moved(poor, best, starter)
    assert np.linalg.norm(means[:, None] - mended.means, axis=2).min(1).max() < (
        3 if gap_share else 0.5
    )  # they are 28 apart
    np.testing.assert_allclose(mended.weights, 0.25, atol=0.03)


def test_neighbours_are_the_nearest(rng):
    centres = rng.normal(size=(1100, 2))
    nearest = np.linalg.norm(centres[:, None] - centres, axis=2).argsort(1)[:, 1:3]
    expected = sorted({(min(a, b), max(a, b)) for a, near in enumerate(nearest) for b in near})
    np.testing.assert_array_equal(neighbours(centres, 2), expected)


@pytest.mark.long
def test_a_tied_fit_never_holds_a_matrix_for_each_component(rng):
    k, d = 300, 200
    truth = np.arange(1500) % k
    X = 5 * rng.normal(size=(k, d))[truth] + rng.normal(size=(1500, d))
    gm = bigmm.GaussianMixture(k, covariance_type="tied", threads=1)
    gm.fit(X)  # compiling takes memory too
    tracemalloc.start()
    try:
        gm.fit(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * k * d * d / 2
    np.testing.assert_allclose(gm.weights_, 1 / k)

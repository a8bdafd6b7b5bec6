import numpy as np
import pytest
from scipy.stats import entropy

import bigmm
from tests import oracle
from tests.support import clusters, parameters


@pytest.mark.parametrize("criterion", ["bic", "aic", "icl"])
def test_the_table_describes_each_candidate_and_the_lowest_wins(criterion):
    X = clusters(2000, 2, 3, "tied", spread=12)[0]
    sweep = bigmm.GaussianMixture([1, 2, 3, 4], covariance_type=["diag", "tied"], criterion=criterion)
    sweep.fit(X)
    assert len(sweep.candidates_) == 8
    for row in sweep.candidates_:
        candidate = sweep.candidate(row["candidate"])
        twin, uncertainty = candidate.to_sklearn(), entropy(oracle.responsibilities(X, *parameters(candidate)), axis=1)
        expected = [twin.bic(X), twin.aic(X), twin.bic(X) + 2 * uncertainty.sum()]
        np.testing.assert_allclose([row["bic"], row["aic"], row["icl"]], expected)
    assert min(sweep.candidates_, key=lambda row: row[criterion])["chosen"]
    if criterion == "bic":
        assert (sweep.n_components_, sweep.covariance_type_) == (3, "tied")


def test_a_winner_at_the_edge_is_pointed_out():
    with pytest.warns(bigmm.errors.FitWarning, match="upper edge"):
        sweep = bigmm.GaussianMixture([1, 2]).fit(clusters(1000, k=5, spread=10)[0])
    first, second = sweep.candidates_
    assert second["gain_per_row"] == second["log_likelihood"] - first["log_likelihood"]


def test_candidates_share_reads_and_hopeless_ones_are_dropped():
    X = clusters(600_000, 3, 6, spread=8)[0].astype(np.float32)
    sweep = bigmm.GaussianMixture(range(1, 11)).fit(X)
    assert sweep.n_components_ == 6
    assert sweep.n_passes_ <= 2 * max(bigmm.GaussianMixture(k).fit(X).n_passes_ for k in (8, 10))
    assert [row["status"] for row in sweep.candidates_[:3]] == ["dropped"] * 3
    assert sweep.candidates_[2]["log_likelihood"] == pytest.approx(sweep.candidate(3).score(X), abs=1e-5)

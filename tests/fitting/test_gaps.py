import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import entropy
from sklearn.metrics import adjusted_rand_score

import bigmm
from bigmm.fitting.rules.updates import Rule
from bigmm.fitting.settings import INITS
from bigmm.model.criteria import mean_entropy
from bigmm.model.evaluation import Evaluator
from bigmm.model.mixture import Mixture
from tests import oracle
from tests.support import assert_same_model, clusters, every_form, parameters, start_from


def with_gaps(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


@every_form
@settings(max_examples=12)
@given(st.integers(1, 9), st.integers(1, 10), st.sampled_from([0.01, 0.2, 0.7]), st.integers(0, 2**32))
def test_a_step_with_gaps_matches_the_oracle(form, d, k, share, seed):
    X, model = clusters(101, d, k, form, spread=2, seed=seed)
    X, weights, mixture = with_gaps(X, share, seed), np.linspace(0.5, 2, 101), Mixture(form, *model[:3])
    expected, densities, shares = oracle.em_with_gaps(X, model, weights)
    scores, statistics = Evaluator(mixture).scores(X, True), Evaluator(mixture).statistics(X, weights)
    update = Rule(np.zeros(d), ridge=0.0)(mixture, statistics)
    np.testing.assert_allclose(scores.log_densities, densities, atol=1e-10)
    np.testing.assert_allclose(scores.probabilities, shares, atol=1e-10)
    assert_same_model((update.weights, update.means, update.covariances), expected, 1e-10)
    assert mean_entropy(mixture, statistics) == pytest.approx(
        np.average(entropy(shares, axis=1), weights=weights), abs=1e-10
    )


@pytest.mark.filterwarnings("ignore:The fit did not converge")
@every_form
def test_float32_rows_with_late_and_rare_gaps(form):
    X, model = clusters(400_000, form=form)
    X = X.astype(np.float32)
    X[200_000::1000] = with_gaps(X[200_000::1000], 0.4)
    single, double = (
        bigmm.GaussianMixture(**start_from(model), algorithm="em", max_iter=2).fit(rows)
        for rows in (X, X.astype(float))
    )
    assert_same_model(parameters(single), parameters(double), 1e-5)
    expected = oracle.em_with_gaps(X[200_000::1000], parameters(single), np.ones(200))[1]
    np.testing.assert_allclose(single.score_samples(X)[200_000::1000], expected, atol=1e-4)


@pytest.mark.parametrize("form", ["full", "tied"])
@pytest.mark.parametrize("n_rows", [20_000, 600_000])
def test_values_hidden_by_another_column_are_not_simply_dropped(rng, form, n_rows):
    X = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], n_rows)
    X[X[:, 0] > 0.5, 1], X[7] = np.nan, np.nan
    fitted = bigmm.GaussianMixture(covariance_type=form).fit(X)
    np.testing.assert_allclose(fitted.means_, [[0, 0]], atol=0.03)
    np.testing.assert_allclose(fitted.covariances_.reshape(2, 2), [[1, 0.9], [0.9, 1]], atol=0.03)
    assert fitted.score_samples(X[7:8]) == pytest.approx(0)


@pytest.mark.parametrize(
    ("form", "method"), [(form, "auto") for form in oracle.FORMS] + [("full", m) for m in INITS[1:]]
)
def test_clusters_are_found_though_most_rows_have_gaps(form, method):
    X, truth = clusters(3000, 6, 6, form, spread=15)
    X, known = with_gaps(X + 100, 0.25), bigmm.GaussianMixture.from_parameters(truth[0], truth[1] + 100, *truth[2:])
    fitted = bigmm.GaussianMixture(6, covariance_type=form, init_params=method).fit(X)
    assert fitted.log_likelihood_ > known.score(X)
    assert adjusted_rand_score(fitted.predict(X), known.predict(X)) > 0.99


@every_form
def test_a_column_that_one_cluster_never_has(rng, form):
    X = rng.normal(size=(2000, 3)) + np.repeat([[0], [10]], [1200, 800], axis=0)
    X[1200:, 2] = np.nan
    fitted = bigmm.GaussianMixture(2, covariance_type=form).fit(X)
    np.testing.assert_allclose(fitted.weights_, [0.6, 0.4])


def test_a_column_without_any_value_is_named():
    with pytest.raises(ValueError, match=r"Column 1 .* has no values"):
        bigmm.GaussianMixture().fit([[0, np.nan], [1, np.nan]])

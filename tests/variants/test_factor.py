import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import FactorAnalysis
from sklearn.metrics import adjusted_rand_score

import bigmm
from bigmm import GaussianMixture
from bigmm.errors import SettingsError
from bigmm.model.evaluation import Evaluator
from bigmm.model.mixture import Mixture
from tests import oracle
from tests.support import assert_same_model, parameters, run_json

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def factor_step(X, model, row_weights):
    """Each component's full covariance by the oracle, and then a step of expanded EM for factor analysis on that."""
    (weights, means, full, _), *_ = oracle.em_with_gaps(X, oracle.as_full(model), row_weights)
    packed = []
    for (noise, *loadings), S in zip(model[2], full, strict=True):
        W = np.transpose(loadings)
        regression = W.T @ np.linalg.inv(W @ W.T + np.diag(noise))
        zz = np.eye(W.shape[1]) - regression @ W + regression @ S @ regression.T
        W = S @ regression.T @ np.linalg.inv(zz)
        packed.append([np.diag(S - W @ regression @ S), *(W @ scipy.linalg.sqrtm(zz)).T])
    return weights, means, np.array(packed), "factor"


@pytest.mark.parametrize(("d", "rank"), [(2, 1), (9, 4), (70, 6)])
def test_a_step_matches_the_oracle_for_components_with_most_rows_and_with_few(rng, d, rank):
    covariances = np.concatenate([rng.uniform(0.5, 1, (3, 1, d)), rng.normal(size=(3, rank, d)) / 2], axis=1)
    model = np.array([0.6, 0.39, 0.01]), np.outer([0, 0.2, 30], np.ones(d)), covariances, "factor"
    X, weights = oracle.draw(rng, 1500, *model), rng.uniform(0, 2, 1500)
    gm = GaussianMixture(init_model=GaussianMixture.from_parameters(*model), algorithm="em", max_iter=1, reg_covar=0)
    assert_same_model(parameters(gm.fit(X, sample_weight=weights)), factor_step(X, model, weights), 1e-8)


@pytest.mark.parametrize("gap_share", [0, 0.2])
def test_steps_match_the_oracle_and_never_lose_likelihood(rng, gap_share):
    model = oracle.random_model(rng, 3, 7, "factor")
    X, weights = oracle.draw(rng, 200, *oracle.random_model(rng, 3, 7, "factor")), rng.uniform(0, 2, 200)
    X[rng.random(X.shape) < gap_share] = np.nan
    X[0] = np.nan if gap_share else X[0]
    gm = GaussianMixture(init_model=GaussianMixture.from_parameters(*model), algorithm="em", max_iter=4, tol=0)
    for _ in range(4):
        model = factor_step(X, model, weights)
    assert_same_model(parameters(gm.fit(X, sample_weight=weights)), model, 1e-8)
    np.testing.assert_allclose(
        gm.score_samples(X), oracle.em_with_gaps(X, oracle.as_full(model), weights)[1], atol=1e-8
    )
    assert np.diff(gm.set_params(max_iter=40).fit(X, sample_weight=weights).lower_bounds_).min() > -1e-12


@given(st.integers(1, 70), st.integers(1, 8), st.integers(1, 5), st.integers(1, 300), st.booleans())
def test_the_kernel_on_any_shape(d, rank, k, n_rows, single):
    rng = np.random.default_rng([d, rank, k])
    model = oracle.random_model(rng, k, d, "factor", rank=rank)
    mixture, X = Mixture("factor", *model[:3]), oracle.draw(rng, n_rows, *model).astype(np.float32)
    shares, tolerance = oracle.responsibilities(X, *model), 2e-3 if single else 1e-9
    statistics, offsets = Evaluator(mixture, single).statistics(X), X - mixture.means[:, None]
    scatter = np.einsum("nk,kni,knj->kij", shares, offsets, offsets)
    assert statistics.mean_log_likelihood == pytest.approx(oracle.log_density(X, *model).mean(), abs=tolerance)
    np.testing.assert_allclose(statistics.counts, shares.sum(0), atol=tolerance)
    np.testing.assert_allclose(statistics.second[:, 0], scatter.diagonal(0, 1, 2), atol=tolerance * n_rows)
    np.testing.assert_allclose(statistics.second[:, 1:], mixture.factors[:, 1:] @ scatter, atol=tolerance * n_rows)
    np.testing.assert_allclose(mixture.widths, mixture.as_plain(correlated=True).widths)


def test_one_component_is_factor_analysis(rng):
    X = oracle.draw(rng, 3000, *oracle.random_model(rng, 1, 12, "factor", rank=3))
    gm, reference = (
        GaussianMixture(covariance_type="factor", rank=3).fit(X),
        FactorAnalysis(3, tol=1e-8, svd_method="lapack").fit(X),
    )
    covariance = gm.loadings_[0] @ gm.loadings_[0].T + np.diag(gm.noise_variances_[0])
    np.testing.assert_allclose(covariance, reference.get_covariance(), atol=1e-3)
    assert gm.score(X) == pytest.approx(gm.to_sklearn().score(X))
    assert gm.bic(X) - gm.aic(X) == pytest.approx((12 + 12 + 36 - 3) * (np.log(3000) - 2))


@pytest.mark.parametrize(("d", "k", "spread"), [(10, 4, 5), (60, 8, 8)])
def test_a_default_fit_finds_the_generating_model(rng, d, k, spread):
    model = oracle.random_model(rng, k, d, "factor", spread, rank=3)
    X = oracle.draw(rng, 20_000, *model).astype(np.float32)
    gm = GaussianMixture(k, covariance_type="factor", rank=3).fit(X)
    assert gm.converged_
    assert gm.log_likelihood_ > oracle.log_density(X, *model).mean()
    np.testing.assert_allclose(np.cov(gm.sample(50_000)[0].T), np.cov(X.T), atol=0.15)


@pytest.mark.parametrize(
    "change",
    [
        lambda Z: Z + 1e8,
        lambda Z: (Z + 1e4).astype(np.float32),
        lambda Z: Z * 1e-5,
        lambda Z: np.c_[Z, Z[:, 0], 0 * Z[:, 0]],
        lambda Z: Z + 1e6 * (Z[:, :1] > 4),
    ],
    ids=["offset", "float32", "tiny", "copy and constant", "far apart"],
)
@pytest.mark.filterwarnings("ignore::bigmm.errors.FitWarning")
def test_hard_numbers(rng, change):
    labels = np.arange(2000) // 1000
    X = change(rng.normal(size=(2000, 2)) + 8 * labels[:, None])
    gm = GaussianMixture(2, covariance_type="factor", rank=1).fit(X)
    assert adjusted_rand_score(labels, gm.predict(X)) == 1
    assert gm.converged_


@pytest.mark.long
def test_very_wide_rows_need_no_square_matrix(rng, tmp_path):
    np.save(tmp_path / "wide.npy", (rng.normal(size=(60, 30_000)) + np.arange(60)[:, None] % 2).astype(np.float32))
    options = "--covariance", "factor", "--rank", 2, "--memory", "1GB"
    shown = run_json("fit", tmp_path / "wide.npy", "-k", 2, *options, "-o", tmp_path / "run")
    assert (shown["rank"], shown["weights"], shown["converged"]) == (2, [0.5, 0.5], True)
    assert bigmm.load(tmp_path / "run").loadings_.shape == (2, 30_000, 2)


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        ({"covariance_type": "factor"}, "needs a rank"),
        ({"rank": 2}, "factor alone"),
        ({"covariance_type": "factor", "rank": 3}, "less than the 3"),
    ],
    ids=str,
)
def test_what_makes_no_sense_is_refused_by_name(rng, asked, named):
    with pytest.raises(SettingsError, match=named):
        GaussianMixture(**asked).fit(rng.normal(size=(20, 3)))


def test_a_gpu_is_refused_before_any_work(tmp_path):
    gm = GaussianMixture(2, covariance_type="factor", rank=1, device="cuda", checkpoint=tmp_path / "run")
    for method in gm.fit, gm.partial_fit:
        with pytest.raises(SettingsError, match="factor cannot be combined with --device cuda"):
            method(np.eye(3))
    assert not (tmp_path / "run").exists()

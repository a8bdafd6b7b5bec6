import json

import numpy as np
import pandas as pd
import pytest

import bigmm
from bigmm.fitting import geometry
from bigmm.fitting.rules.updates import Rule
from bigmm.fitting.settings import INITS
from bigmm.model.evaluation import Evaluator
from bigmm.model.mixture import Mixture
from tests import oracle
from tests.support import (
    PUBLIC_DATA,
    assert_same_model,
    clusters,
    every_form,
    needs_public_data,
    parameters,
    start_from,
)

pytestmark = pytest.mark.filterwarnings("ignore::bigmm.errors.FitWarning")
PUBLISHED = json.loads((PUBLIC_DATA / "published/fits.json").read_text()) if PUBLIC_DATA.is_dir() else []


@every_form
def test_the_gradient_is_the_likelihoods(rng, form):
    X, model = clusters(500, form=form)[0], Mixture(form, *oracle.random_model(rng, 3, 3, form)[:3])
    rule, here = Rule(np.zeros(3), ridge=0.0), geometry.position(model)
    step = (geometry.position(Mixture(form, *oracle.random_model(rng, 3, 3, form)[:3])) - here) * 1e-6
    ends = [geometry.model_at(model, here + sign * step, rule) for sign in (1, -1)]
    above, below = (oracle.log_density(X, m.weights, m.means, m.covariances, form).mean() for m in ends)
    gradient = geometry.gradient(model, rule(model, Evaluator(model).statistics(X)))
    assert gradient @ step == pytest.approx((above - below) / 2, rel=1e-5)


@every_form
@pytest.mark.parametrize("ridge", [None, 0.05])
def test_the_result_is_a_fixed_point_of_em(form, ridge):
    X = clusters(5000, form=form, spread=3)[0]
    fitted = bigmm.GaussianMixture(3, covariance_type=form, reg_covar=ridge).fit(X)
    weights, means, covariances, _ = oracle.em(X, parameters(fitted))
    covariances = covariances + (ridge or 0) * (np.eye(3) if form in ("full", "tied") else 1)
    assert fitted.converged_
    assert_same_model(parameters(fitted), (weights, means, covariances), 1e-4)


@pytest.mark.filterwarnings("ignore:The fit did not converge")
@every_form
@pytest.mark.parametrize("n_rows", [1_000_000, pytest.param(6_000_000, marks=pytest.mark.long)])
def test_overlapping_clusters_take_few_passes(form, n_rows):
    X, truth = clusters(n_rows, 5, 6, form, spread=2.5)
    X = X.astype(np.float32)
    fitted = bigmm.GaussianMixture(6, covariance_type=form).fit(X)
    further = bigmm.GaussianMixture(**start_from(parameters(fitted)), algorithm="em", tol=0, max_iter=60).fit(X)
    assert fitted.n_passes_ <= 10
    assert further.log_likelihood_ - fitted.log_likelihood_ < 1e-4
    assert fitted.log_likelihood_ > bigmm.GaussianMixture.from_parameters(*truth).score(X) - 1e-4
    assert np.diff(fitted.lower_bounds_).min(initial=0) > -1e-6


@needs_public_data
@pytest.mark.parametrize("name", ["s1", "s4", "a3", "unbalance", pytest.param("birch1", marks=pytest.mark.long)])
def test_benchmark_sets_reach_the_fit_from_the_true_clusters(name):
    X, labels = (np.loadtxt(PUBLIC_DATA / f"clusters/{name}.{part}.gz") for part in ("data", "labels0"))
    truth = oracle.estimate(X, labels[:, None] == np.unique(labels), "full")
    best = bigmm.GaussianMixture(**start_from(truth), algorithm="em", tol=1e-7).fit(X).log_likelihood_
    fits = [bigmm.GaussianMixture(len(truth[0]), random_state=seed).fit(X) for seed in range(10)]
    assert sum(fitted.log_likelihood_ > best - 0.005 for fitted in fits) >= 9


@pytest.mark.parametrize("case", PUBLISHED, ids=lambda case: f"{case['file']}-{case['covariance']}-{case['k']}")
def test_published_fits_are_reached(case):
    X = pd.read_csv(PUBLIC_DATA / "published" / case["file"])[case["columns"]].to_numpy()
    fitted = bigmm.GaussianMixture(case["k"], covariance_type=case["covariance"]).fit(X)
    assert oracle.log_density(X, *parameters(fitted)).sum() > case.get("total_log_likelihood", -np.inf) - 0.02
    assert fitted.bic(X) < case.get("bic", np.inf) + 0.02
    assert not fitted.warnings_


@needs_public_data
@pytest.mark.parametrize("name", ["iris", "faithful"])
@pytest.mark.parametrize("seed", range(3))
def test_sweeps_pick_two_components_on_the_classics(name, seed):
    X = pd.read_csv(PUBLIC_DATA / f"published/{name}.csv", index_col=0).select_dtypes("number").to_numpy()
    assert bigmm.GaussianMixture(range(1, 10), random_state=seed).fit(X).n_components_ == 2


@pytest.mark.parametrize("method", INITS)
def test_every_start_method_is_improved_to_the_optimum(method):
    X, truth = clusters(4000, 2, 8, spread=25)
    best = oracle.log_density(X, *oracle.em(X, truth, n_steps=50)).mean()
    assert bigmm.GaussianMixture(8, init_params=method).fit(X).log_likelihood_ > best - 1e-4


def test_components_come_out_heaviest_first():
    weights = bigmm.GaussianMixture(5).fit(clusters(3000, k=5, spread=10)[0]).weights_
    assert (np.diff(weights) < 0).all()


@pytest.mark.parametrize("n_rows", [3000, 300_000])
@pytest.mark.parametrize("parts", [["means_init"], ["means_init", "weights_init", "precisions_init"]])
def test_a_users_start_keeps_its_numbering(n_rows, parts):
    X, truth = clusters(n_rows, k=5, spread=10)
    fitted = bigmm.GaussianMixture(5, **{name: start_from(truth)[name] for name in parts}).fit(X)
    assert_same_model(parameters(fitted), truth, 0.25)


@pytest.mark.parametrize("algorithm", ["auto", "em"])
def test_no_iterations_return_the_start(algorithm):
    X, start = clusters(100_000)[0], clusters(1, seed=1)[1]
    fitted = bigmm.GaussianMixture(**start_from(start), max_iter=0, algorithm=algorithm).fit(X)
    assert_same_model(parameters(fitted), start, 1e-12)
    assert (fitted.n_iter_, fitted.converged_) == (0, False)
    assert fitted.log_likelihood_ == pytest.approx(oracle.log_density(X, *start).mean())


@every_form
@pytest.mark.parametrize("n_rows", [3000, 300_000])
def test_a_component_without_rows_is_reseeded_and_listed(form, n_rows):
    X, (weights, means, covariances, _) = clusters(n_rows, form=form, spread=10)
    lost = means + np.array([[0], [1e4], [0]])
    fitted = bigmm.GaussianMixture(**start_from((weights, lost, covariances, form))).fit(X)
    assert fitted.reseeded_ == [1]
    assert any("Component 1" in warning for warning in fitted.warnings_)
    np.testing.assert_allclose(fitted.means_, means, atol=0.2)


def test_a_least_weight_is_kept(rng):
    X = np.repeat([[0.0], [20], [40]], [1500, 480, 20], axis=0) + rng.normal(size=(2000, 1))
    weights = bigmm.GaussianMixture(3, min_weight=0.05).fit(X).weights_
    np.testing.assert_allclose(weights, [0.95 * 1500 / 1980, 0.95 * 480 / 1980, 0.05])

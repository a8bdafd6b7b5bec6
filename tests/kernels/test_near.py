from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bigmm.kernels import cpu
from bigmm.kernels.cuda.arrangements import arrange
from tests import oracle
from tests.kernels.test_skipping import evaluator_of
from tests.support import every_form

either_type = pytest.mark.parametrize("single", [True, False])


def expanded():
    """Whatever the shape, and however small the block."""
    return mock.patch.multiple(cpu, worth_expanding=lambda *_: True, worth_planning=lambda *_: False)


def kernel_of(model, single):
    kernel = cpu.CpuKernel(evaluator_of(model, single).terms)
    assert kernel.terms.centres.dtype == (np.float32 if single else np.float64)
    return kernel


def near_model(rng, k, d, form):
    mixing = rng.normal(size=(k, d, d)) / d**0.5
    matrices = np.eye(d) + mixing @ mixing.mT
    covariances = {"diag": rng.uniform(0.5, 2, (k, d)), "spherical": rng.uniform(0.5, 2, k), "tied": matrices[0]}
    return rng.dirichlet(np.full(k, 5)), 10 + rng.uniform(-2, 2, (k, d)) / d**0.5, covariances.get(form, matrices), form


def assert_moments(moments, X, shares, terms, tolerance):
    centred = X.astype(float) - terms.centres[:, None]
    weighted, close = shares.T[..., None] * centred, {"rtol": tolerance, "atol": tolerance * len(X)}
    np.testing.assert_allclose(moments.counts, shares.sum(0), **close)
    np.testing.assert_allclose(moments.first, weighted.sum(1), **close)
    if terms.layout != "diag":
        second = weighted.mT @ centred
        second = second.sum(0) if terms.layout == "tied" else second
        np.testing.assert_allclose(np.tril(moments.second), np.tril(second), **close)
    elif terms.pooled:
        np.testing.assert_allclose(moments.second.mean(1), (weighted * centred).sum(1).mean(1), **close)
    else:
        np.testing.assert_allclose(moments.second, (weighted * centred).sum(1), **close)


def check_any_near_shape(form, single, n_rows, d, k, weighted, seed):
    rng = np.random.default_rng(seed)
    model, tolerance = near_model(rng, k, d, form), 1e-4 if single else 1e-11
    near, terms = kernel_of(model, single)._near, evaluator_of(model, single).terms
    weights = rng.uniform(0, 3, n_rows) if weighted else np.ones(n_rows)
    X = oracle.draw(rng, n_rows, *model).astype(terms.centres.dtype)
    moments, scores = near.moments(X, weights if weighted else None), near.scores(X, with_probabilities=True)
    shares, densities = oracle.responsibilities(X, *model), oracle.log_density(X, *model)
    offset = evaluator_of(model, single).offset
    np.testing.assert_allclose(scores.log_densities + offset, densities, atol=3 * tolerance)
    np.testing.assert_allclose(scores.probabilities, shares, atol=tolerance)
    assert moments.log_likelihood == pytest.approx(weights @ (densities - offset), abs=3 * tolerance * n_rows)
    assert_moments(moments, X, shares * weights[:, None], terms, tolerance)


@every_form
@either_type
@settings(max_examples=25)
@given(st.integers(1, 1200), st.integers(1, 40), st.integers(1, 16), st.booleans(), st.integers(0, 2**32))
def test_any_shape_matches_the_oracle(form, single, n_rows, d, k, weighted, seed):
    check_any_near_shape(form, single, n_rows, d, k, weighted, seed)


@every_form
@either_type
@pytest.mark.parametrize("gap", [0, 15, 190, 1500])
def test_moments_keep_their_digits_however_far_apart_the_centres_are(rng, form, single, gap):
    means = np.full((16, 12), 100.0 if single else 1e8)
    means[:, 7] += np.linspace(-gap / 2, gap / 2, 16)
    units = {"diag": np.ones((16, 12)), "spherical": np.ones(16), "tied": np.eye(12)}
    model = np.full(16, 1 / 16), means, units.get(form, np.tile(np.eye(12), (16, 1, 1))), form
    kernel = kernel_of(model, single)
    X = oracle.draw(rng, 2000, *model).astype(kernel.terms.centres.dtype)
    with expanded():
        moments, again = kernel.moments(X, None), kernel.moments(X, None)
    assert bool(kernel._near) == (gap <= (15 if single else 190))
    assert moments.second.tobytes() == again.second.tobytes()
    shares = oracle.responsibilities(X - means[0, 0], model[0], kernel.terms.centres - means[0, 0], *model[2:])
    assert_moments(moments, X, shares, kernel.terms, 5e-5 if single else 1e-10)


@pytest.mark.parametrize("form", ["full", "diag"])
@pytest.mark.parametrize(("single", "thin"), [(True, 1e-6), (False, 1e-14)])
def test_components_that_are_thin_in_different_columns_keep_their_digits(rng, form, single, thin):
    """As on sparse data. No component's scores are then fit to be taken from those of the others."""
    in_use = np.eye(2, dtype=bool).repeat(2, axis=0)
    means, variances = in_use * rng.normal(size=(4, 2)), np.where(in_use, rng.uniform(0.5, 2, (4, 2)), thin)
    model = np.full(4, 1 / 4), means, variances if form == "diag" else variances[:, None] * np.eye(2), form
    evaluator, kernel = evaluator_of(model, single), kernel_of(model, single)
    X, tolerance = oracle.draw(rng, 500, *model).astype(kernel.terms.centres.dtype), 1e-5 if single else 1e-11
    moments = kernel._near.moments(X, None)
    expected = oracle.log_density(X, *model).mean() - evaluator.offset
    assert moments.log_likelihood / len(X) == pytest.approx(expected, abs=tolerance)
    assert_moments(moments, X, oracle.responsibilities(X, *model), kernel.terms, tolerance)


@every_form
def test_rounded_coefficients_do_not_bias_the_likelihood(rng, form):
    """Convergence is judged on changes of 1e-6 a row."""
    weights, means, covariances, _ = near_model(rng, 16, 4, form)
    model = weights, means + rng.choice([-3, 3], means.shape), covariances, form
    X, evaluator = oracle.draw(rng, 200_000, *model).astype(np.float32), evaluator_of(model, single=True)
    with expanded():
        found = evaluator.statistics(X).mean_log_likelihood
    assert evaluator._kernel._near
    assert found == pytest.approx(oracle.log_density(X, *model).mean(), abs=2e-7)


@every_form
@either_type
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("column", [0, 6])
def test_a_value_that_is_not_finite_spoils_its_own_row_alone(rng, form, single, value, column):
    model = near_model(rng, 4, 7, form)
    X, near = oracle.draw(rng, 101, *model), kernel_of(model, single)._near
    X[50, column] = value
    assert not np.isfinite(near.moments(X, None).log_likelihood)
    assert np.flatnonzero(~np.isfinite(near.scores(X, False).log_densities)).tolist() == [50]


@every_form
def test_the_polynomials_for_a_gpu_give_the_oracles_moments(rng, form):
    """NumPy stands in for the two matrix products, so this needs no GPU."""
    model = near_model(rng, 5, 4, form)
    X, evaluator = oracle.draw(rng, 300, *model), evaluator_of(model, single=False)
    arrangement, densities, sums = arrange(evaluator.terms), evaluator.offset, []
    for origin, pairs, coefficients, _ in arrangement.polynomials:
        terms = np.c_[np.ones(len(X)), X - origin][:, pairs].prod(1)
        scores = terms @ coefficients.T
        own = np.logaddexp.reduce(scores, axis=1)
        densities += own
        sums.append(np.exp(scores.T - own) @ terms)
    np.testing.assert_allclose(densities, oracle.log_density(X, *model), atol=1e-11)
    assert_moments(arrangement.moments(0.0, *sums), X, oracle.responsibilities(X, *model), evaluator.terms, 1e-11)

"""Data that is hard on floating point, fitted on the GPU with default settings."""

import numpy as np
import pytest

import bigmm
from tests import oracle
from tests.support import assert_same_model, every_form, parameters

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("ignore::bigmm.errors.FitWarning")]
each_size = pytest.mark.parametrize("n", [2000, 600_000])  # only the larger is ever computed in float32


def blobs(n, gap=8.0, d=2):
    return np.random.default_rng(0).normal(size=(n, d)) + gap * (np.arange(n) >= n // 2)[:, None]


def fit(X, form, k=2):
    return bigmm.GaussianMixture(k, covariance_type=form, device="cuda").fit(X)


def assert_finds_the_blobs(fitted, X, scale=1.0, tolerance=1e-3):
    """The halves are so far apart that the right model is that of each half."""
    halves, labels = np.repeat(np.eye(2), len(X) // 2, axis=0), fitted.predict(X)
    assert np.array_equal(labels, np.repeat([labels[0], 1 - labels[0]], len(X) // 2))
    expected = oracle.estimate(X, halves[:, ::-1] if labels[0] else halves, fitted.covariance_type_)
    np.testing.assert_allclose((fitted.means_ - expected[1]) / scale, 0, atol=tolerance)
    np.testing.assert_allclose((fitted.covariances_ - expected[2]) / scale**2, 0, atol=tolerance)


@every_form
@each_size
@pytest.mark.parametrize(
    ("dtype", "offset", "scale", "gap"),
    [
        ("float32", 1e4, 1, 8),
        ("float64", 1e8, 1, 8),
        ("float32", 0, 1e-5, 8),
        ("float32", 0, 1e5, 8),
        ("float32", 0, 1, 1e6),
        ("float64", 0, 1, 1e6),
    ],
)
def test_offsets_units_and_gaps(form, n, dtype, offset, scale, gap):
    X = (blobs(n, gap) * scale + offset).astype(dtype)
    assert_finds_the_blobs(fit(X, form), X, scale)


@every_form
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16"])
def test_whole_numbers_fit_as_in_float64(form, dtype):
    X = (blobs(2000) * 5 + 50).round()
    stored, plain = fit(X.astype(dtype), form), fit(X, form)
    assert_same_model(parameters(stored), parameters(plain), 1e-9)
    np.testing.assert_allclose(stored.score_samples(X.astype(dtype)), plain.score_samples(X), rtol=1e-9)


@every_form
@each_size
def test_one_row_at_1e9(form, n):
    X = blobs(n).astype("float32")
    X[0] = 1e9
    fitted = fit(X, form, k=3)
    matrices = oracle.matrices(fitted.covariances_, form, 3, 2)[fitted.weights_ > 0.4]
    np.testing.assert_allclose(matrices, [np.eye(2)] * 2, atol=0.15)


def test_a_thousand_dimensions():
    X = blobs(2000, d=1000).astype("float32")
    fitted = fit(X, "diag")
    assert fitted.log_likelihood_ == pytest.approx(oracle.log_density(X, *parameters(fitted)).mean(), rel=1e-6)
    assert_finds_the_blobs(fitted, X)


@pytest.mark.parametrize("form", ["full", "tied"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nearly_singular_covariances(form, dtype):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(4, 4)))[0]
    matrix = axes * np.logspace(-9, 0, 4) @ axes.T
    model = np.array([0.4, 0.6]), rng.normal(size=(2, 4)), matrix if form == "tied" else np.stack([matrix] * 2), form
    X = oracle.draw(rng, 300_000, *model).astype(dtype)
    given = bigmm.GaussianMixture.from_parameters(*model).set_params(device="cuda")
    np.testing.assert_allclose(given.score_samples(X), oracle.log_density(X, *model), atol=1e-5)


@pytest.mark.parametrize("n", [2**24 + 3, pytest.param(2**31 + 5, marks=pytest.mark.long)])
def test_counts_stay_exact(n):
    X = np.zeros((n, 1), "uint8")
    X[1::2], X[: (few := n // 3)] = 2, 100
    X[1:few:2] = 102
    start = {"means_init": [[101], [1]], "weights_init": [0.5, 0.5], "precisions_init": [[1], [1]]}
    fitted = bigmm.GaussianMixture(2, covariance_type="diag", algorithm="em", max_iter=1, device="cuda", **start)
    with pytest.warns(match="not converge"):
        np.testing.assert_allclose(fitted.fit(X).weights_ * n, [few, n - few], rtol=0, atol=1e-3)

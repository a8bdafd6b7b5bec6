"""One E-step and M-step on the GPU, against the oracle and the CPU."""

import pickle

import numpy as np
import pytest

from bigmm.fitting.rules.updates import Rule
from bigmm.model.evaluation import Evaluator, NotFinite
from bigmm.model.mixture import Mixture
from tests import oracle
from tests.support import assert_same_model, clusters, every_form

pytestmark = pytest.mark.usefixtures("gpu")
each_precision = pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-9)])


def evaluator(model, dtype, device="cuda"):
    return Evaluator(Mixture(model[3], *model[:3]), dtype == "float32", device)


def step(X, model, device="cuda", weights=None):
    """The next model, and this one's mean log-likelihood."""
    statistics = evaluator(model, X.dtype, device).statistics(X, weights)
    update = Rule(np.zeros(X.shape[1]), ridge=0.0)(Mixture(model[3], *model[:3]), statistics)
    return (update.weights, update.means, update.covariances), statistics.mean_log_likelihood


def assert_matches_oracle(X, model, tolerance, weights=None):
    update, log_likelihood = step(X, model, weights=weights)
    densities, shares = oracle.log_density(X, *model), oracle.responsibilities(X, *model)
    assert_same_model(update, oracle.em(X, model, row_weights=1.0 if weights is None else weights), tolerance)
    assert log_likelihood == pytest.approx(np.average(densities, weights=weights), rel=tolerance)
    scores = evaluator(model, X.dtype).scores(X, with_probabilities=True)
    np.testing.assert_allclose(scores.log_densities, densities, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(scores.probabilities, shares, atol=tolerance)
    assert (shares[np.arange(len(X)), scores.labels] >= shares.max(1) - tolerance).all()


@every_form
@each_precision
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [
        (257, 1, 1),
        (1001, 1, 5),
        (3000, 3, 8),
        (4099, 37, 3),
        (5000, 6, 12),
        (5000, 2, 20),
        (5000, 4, 50),
        (9000, 5, 131),
    ],
)
def test_awkward_shapes(form, dtype, tolerance, n, d, k):
    X, model = clusters(n, d, k, form)
    assert_matches_oracle(X.astype(dtype), model, tolerance)


@every_form
@each_precision
@pytest.mark.parametrize("spread", [3, 12, 20, 28, 60, 120, 600, 1e5])
def test_distant_components_lose_no_digits(form, dtype, tolerance, spread):
    """The spreads cross each change of arithmetic. The components come in pairs that overlap."""
    rng = np.random.default_rng(0)
    model = oracle.random_model(rng, 6, 4, form, spread)
    model[1][3:] = model[1][:3] + 1
    X = oracle.draw(rng, 5000, *model).astype(dtype)
    assert_matches_oracle(X, model, tolerance, rng.integers(4, size=len(X)) * 1e30)


@every_form
@pytest.mark.parametrize(("n", "d", "k"), [(1001, 1, 12), (4099, 37, 12), (9000, 5, 71)])
def test_awkward_shapes_far_apart(form, n, d, k):
    X, model = clusters(n, d, k, form, spread=1e5)
    assert_matches_oracle(X, model, 1e-9)


@each_precision
@pytest.mark.parametrize(
    ("form", "n", "d", "k"),
    [
        ("diag", 20_000, 1000, 3),
        ("diag", 50_000, 8, 4096),
        ("diag", 100_000, 128, 1024),
        ("full", 20_000, 150, 2),
        ("tied", 50_000, 70, 1500),
        ("full", 5_000_001, 3, 8),
    ],
)
def test_large_shapes_match_the_cpu_and_repeat_exactly(dtype, tolerance, form, n, d, k):
    X, model = clusters(n, d, k, form, spread=2.0)
    X, weights = X.astype(dtype), np.random.default_rng(1).uniform(size=n)
    first, again, cpu = (step(X, model, device, weights) for device in ("cuda", "cuda", "cpu"))
    assert_same_model(first[0], cpu[0], tolerance)
    assert first[1] == pytest.approx(cpu[1], rel=tolerance)
    assert_same_model(first[0], again[0])
    assert first[1] == again[1]
    densities = (evaluator(model, dtype, device).scores(X).log_densities for device in ("cuda", "cpu"))
    np.testing.assert_allclose(*densities, rtol=tolerance)


@every_form
def test_one_row(form):
    X, model = clusters(1, form=form)
    statistics = evaluator(model, "float64").statistics(X)
    np.testing.assert_allclose(statistics.counts, oracle.responsibilities(X, *model)[0], atol=1e-12)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint32", "int64", "float16", ">f4", "longdouble"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_any_real_type_and_order(dtype, order):
    X, model = clusters(2000, spread=1.0)
    X = np.asarray(abs(X).round(), dtype, order=order)[::2]
    assert_same_model(step(X, model)[0], oracle.em(X, model), 1e-9)


@every_form
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("value", [np.inf, -np.inf])
def test_a_row_that_is_not_finite_is_noticed_even_at_weight_zero(form, dtype, value):
    X, model = clusters(1000, form=form)
    X[777, 1], weights = value, (np.arange(1000) != 777) * 1.0
    with pytest.raises(NotFinite):
        evaluator(model, dtype).statistics(X.astype(dtype), weights)
    with pytest.raises(NotFinite):
        evaluator(model, dtype).scores(X.astype(dtype))


@every_form
def test_a_row_that_overflows_float32_is_scored_in_float64(form):
    X, model = clusters(1000, form=form)
    X[5] = 1e30
    X = X.astype("float32")
    np.testing.assert_allclose(
        evaluator(model, "float32").scores(X).log_densities, oracle.log_density(X, *model), rtol=1e-4
    )
    assert evaluator(model, "float32").statistics(X).counts.sum() == pytest.approx(1000)


def test_arrays_survive_pickling(gpu):
    values = np.random.default_rng(0).normal(size=(2, 2_200_000))  # each row is larger than a pinned buffer
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(gpu.upload(values))), values)


def test_memory_does_not_grow_with_rows_times_components(gpu):
    rng = np.random.default_rng(0)
    X, model = rng.normal(size=(400_000, 2)), oracle.random_model(rng, 4096, 2, "diag")
    gpu.release()
    before = gpu.pool.total_bytes()
    evaluator(model, "float32").statistics(X.astype("float32"))
    assert gpu.pool.total_bytes() - before < 350e6  # all of the scores would take 6.5 GB

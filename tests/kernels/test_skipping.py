from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bigmm.kernels import cpu
from bigmm.kernels.loops import Loop
from bigmm.kernels.planning import plan_skipping
from bigmm.model.evaluation import Evaluator
from bigmm.model.mixture import Mixture
from tests import oracle
from tests.support import every_form

# Each layout and type is compiled apart, so the quick tests take one type a layout.
QUICK = [("full", True), ("tied", False), ("diag", True), ("spherical", True)]
every_kernel = pytest.mark.parametrize(
    ("form", "single"), QUICK + [pytest.param(form, not single, marks=pytest.mark.long) for form, single in QUICK]
)


def evaluator_of(model, single):
    return Evaluator(Mixture(model[3], *model[:3]), single)


@contextmanager
def skipping(at_all=True):
    """Whatever the model, and however small the block."""
    with (
        mock.patch.object(cpu.CpuKernel, "_skipping_for", lambda kernel, _: kernel._skipping if at_all else None),
        mock.patch.object(cpu, "is_wide", return_value=False),
    ):
        yield


def check_block(X, weights, model, single):
    """Scores, and each component's sums relative to its own count, against the oracle."""
    X, evaluator = X.astype(np.float32 if single else np.float64), evaluator_of(model, single)
    assert evaluator.terms.centres.dtype == X.dtype
    joint, densities = oracle.log_joint(X, *model), oracle.log_density(X, *model)
    tolerance, least = (1e-3, 1e-18) if single else (1e-10, 1e-42)

    scores = evaluator.scores(X)
    np.testing.assert_allclose(scores.log_densities, densities, atol=tolerance, rtol=tolerance / 100)
    np.testing.assert_allclose(joint[np.arange(len(X)), scores.labels], joint.max(1), atol=tolerance)

    statistics, weights = evaluator.statistics(X, weights), np.ones(len(X)) if weights is None else weights
    shares = np.exp(joint - densities[:, None]) * weights[:, None]
    assert statistics.log_likelihood == pytest.approx(weights @ densities, rel=tolerance, abs=tolerance)
    centred = X[None] - statistics.centres[:, None]
    weighted = shares.T[..., None] * centred
    second = {"full": "kni,knj->kij", "tied": "kni,knj->ij"}.get(model[3], "kni,kni->ki")
    triangle = np.tril if model[3] in ("full", "tied") else np.asarray
    reach = 1 + abs(centred).max()
    for ours, expected, size, power in [
        (statistics.counts, shares.sum(0), shares.sum(0), 0),
        (statistics.first, weighted.sum(1), abs(weighted).sum(1), 1),
        (triangle(statistics.second), triangle(np.einsum(second, weighted, centred)), None, 2),
    ]:
        size = np.einsum(second, abs(weighted), abs(centred) + 1) if size is None else size
        assert (abs(ours - expected) <= tolerance * size + least * weights.sum() * reach**power).all()


def check_any_skipping(form, single, n_rows, d, k, spread, weighted, seed):
    rng = np.random.default_rng(seed)
    model = oracle.random_model(rng, k, d, form, spread)
    weights = rng.integers(0, 4, n_rows) * 10 ** rng.uniform(-3, 0, n_rows) if weighted else None
    X = oracle.draw(rng, n_rows, *model)
    X += rng.normal(0, 3, X.shape) * (rng.random((n_rows, 1)) < rng.choice([0, 0.05, 1]))  # some stray
    with skipping():
        check_block(X, weights, model, single)


@every_kernel
@settings(max_examples=30)
@given(
    st.integers(1, 700),
    st.integers(1, 40),
    st.integers(1, 20),
    st.sampled_from([1.5, 6, 12, 30]),
    st.booleans(),
    st.integers(0, 2**32),
)
def test_any_model_matches_the_oracle(form, single, n_rows, d, k, spread, weighted, seed):
    check_any_skipping(form, single, n_rows, d, k, spread, weighted, seed)


@every_kernel
@pytest.mark.parametrize(("n_rows", "d", "k"), [(1500, 2, 200), (300, 70, 3), (9000, 17, 3), (40_000, 8, 2)])
def test_large_shapes_match_the_oracle(form, single, n_rows, d, k):
    check_any_skipping(form, single, n_rows, d, k, spread=30, weighted=True, seed=1)


@every_kernel
@pytest.mark.parametrize("distance", [7, 9, 11, 14, 17, 60])
def test_a_component_far_from_every_row_is_right_for_its_own_count(rng, form, single, distance):
    weights, means, covariances, _ = model = oracle.random_model(rng, 2, 3, form, spread=0.1)
    X = oracle.draw(rng, 3000, *model)
    with skipping():
        check_block(X, None, (weights, means + np.array([[0, 0, 0], [0, 0, distance]]), covariances, form), single)


@every_kernel
def test_separated_clusters_are_skipped_and_only_rows_far_from_them_stray(rng, form, single):
    model = oracle.random_model(rng, 64, 12, form, spread=40)
    X = oracle.draw(rng, 10_000, *model).astype(np.float32 if single else np.float64)
    X[::100, 6:] += 100
    with mock.patch.object(Loop, "add", autospec=True, side_effect=Loop.add) as usual_loop:
        first, again = (evaluator_of(model, single).statistics(X) for _ in range(2))
    strays = usual_loop.call_args.args[1]
    assert np.isin(X[::100, 0], strays[:, 0]).all()
    assert len(strays) < 200
    assert first.second.tobytes() == again.second.tobytes()
    with skipping(at_all=False):
        expected = evaluator_of(model, single).statistics(X)
    assert first.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-5)
    np.testing.assert_allclose(first.counts, expected.counts, rtol=1e-3)


def test_a_block_of_strays_is_copied_a_little_at_a_time(rng):
    model = oracle.random_model(rng, 2, 70, "diag", spread=3)
    X, weights = 3 * oracle.draw(rng, 1500, *model), rng.uniform(size=1500)
    with skipping(), mock.patch.object(Loop, "add", autospec=True, side_effect=Loop.add) as usual_loop:
        check_block(X, weights, model, single=True)
    batches = [len(call.args[1]) for call in usual_loop.call_args_list]
    assert max(batches) < sum(batches) == len(X)


@pytest.mark.filterwarnings("error")
def test_centres_too_far_apart_to_square_their_distance_raise_no_warning():
    model = np.full(2, 0.5), np.array([[0.0], [1e200]]), np.eye(1), "tied"
    kernel = cpu.CpuKernel(evaluator_of(model, single=False).terms)
    assert kernel._near is None
    assert kernel._skipping.moments(np.zeros((3, 1)), None).counts.tolist() == [3, 0]


@pytest.mark.parametrize(("form", "single"), [("full", True), ("tied", False)])
def test_a_thin_component_that_reaches_into_another_is_not_lost(rng, form, single):
    """Its centre is far from those rows in every column, so a bound that ignored correlations would drop it."""
    along = 400 * np.ones((6, 6)) + np.eye(6)
    covariances = np.array([np.eye(6), along]) if form == "full" else along
    model = np.array([0.5, 0.5]), np.array([np.zeros(6), np.full(6, 60.0)]), covariances, form
    with skipping():
        check_block(rng.normal(size=(2000, 6)), None, model, single)


@every_form
def test_overlapping_clusters_are_not_skipped(rng, form):
    terms = evaluator_of(oracle.random_model(rng, 64, 12, form), single=True).terms
    assert plan_skipping(terms).for_a_row > 1


@every_kernel
def test_a_block_without_weight_adds_nothing(rng, form, single):
    model = oracle.random_model(rng, 5, 4, form, spread=20)
    with skipping():
        statistics = evaluator_of(model, single).statistics(oracle.draw(rng, 300, *model), np.zeros(300))
    assert statistics.log_likelihood == 0
    assert not statistics.counts.any()


@every_kernel
@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("column", [0, 3])
def test_no_bound_hides_a_value_that_is_not_finite(rng, form, single, value, column):
    model = oracle.random_model(rng, 5, 4, form, spread=20)
    X, kernel = oracle.draw(rng, 300, *model), cpu.CpuKernel(evaluator_of(model, single).terms)
    X[299, column] = value
    with skipping():
        assert not np.isfinite(kernel.moments(X, None).log_likelihood)
        assert np.isfinite(kernel.scores(X, False).log_densities).tolist() == [True] * 299 + [False]

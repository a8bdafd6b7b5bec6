import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bigmm.fitting.rules.updates import Rule
from bigmm.model.evaluation import Evaluator, NotFinite
from bigmm.model.mixture import Mixture
from tests import oracle
from tests.support import REPOSITORY, assert_same_model, every_form


def mixture_of(model):
    return Mixture(model[3], *model[:3])


def check_against_oracle(n_rows, d, k, form, single, weighted, seed):
    rng = np.random.default_rng(seed)
    model = oracle.random_model(rng, k, d, form)
    X = oracle.draw(rng, n_rows, *model).astype(np.float32 if single else np.float64)
    weights = rng.uniform(0, 3, n_rows) if weighted else np.ones(n_rows)
    evaluator, tolerance = Evaluator(mixture_of(model), single), 2e-4 if single else 1e-10
    assert evaluator.terms.centres.dtype == X.dtype

    scores, joint = evaluator.scores(X, with_probabilities=True), oracle.log_joint(X, *model)
    densities, shares = oracle.log_density(X, *model), oracle.responsibilities(X, *model)
    np.testing.assert_allclose(scores.log_densities, densities, atol=tolerance)
    np.testing.assert_allclose(scores.probabilities, shares, atol=tolerance)
    np.testing.assert_allclose(joint[np.arange(n_rows), scores.labels], joint.max(1), atol=tolerance)

    statistics, shares = evaluator.statistics(X, weights if weighted else None), shares * weights[:, None]
    assert statistics.mean_log_likelihood == pytest.approx(np.average(densities, weights=weights), abs=tolerance)
    np.testing.assert_allclose(statistics.counts / n_rows, shares.mean(0), atol=tolerance)
    if n_rows > 3 * k * d:
        update = Rule(np.zeros(d), ridge=0.0)(mixture_of(model), statistics)
        expected = oracle.estimate(X, shares, form)
        assert_same_model((update.weights, update.means, update.covariances), expected, tolerance)


@every_form
@pytest.mark.parametrize("single", [False, True])
@given(st.integers(1, 3000), st.integers(1, 30), st.integers(1, 12), st.booleans(), st.integers(0, 2**32))
def test_any_shape_matches_the_oracle(form, single, n_rows, d, k, weighted, seed):
    check_against_oracle(n_rows, d, k, form, single, weighted, seed)


@every_form
@pytest.mark.parametrize(("n_rows", "d", "k"), [(3001, 2, 300), (2000, 130, 2), (70_001, 4, 3)])
def test_large_shapes_match_the_oracle(form, n_rows, d, k):
    check_against_oracle(n_rows, d, k, form, single=False, weighted=True, seed=0)


@pytest.mark.parametrize("single", [False, pytest.param(True, marks=pytest.mark.long)])
@given(st.integers(1, 300), st.integers(130, 200), st.integers(1, 7), st.booleans(), st.integers(0, 2**32))
def test_wide_rows_with_few_components_match_the_oracle(single, n_rows, d, k, weighted, seed):
    check_against_oracle(n_rows, d, k, "diag", single, weighted, seed)


@pytest.mark.long
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="these are x86 targets")
@pytest.mark.parametrize(
    ("cpu", "features", "claimed", "width"),
    [
        ("generic", "", "", 16),
        ("haswell", "+avx,+avx2,+fma", "+avx", 32),
        ("haswell", "+avx,+avx2,+fma", "+avx512f", 64),
    ],
    ids=["generic", "avx2", "avx512-on-avx2"],
)
def test_other_register_widths(tmp_path, cpu, features, claimed, width):
    """LLVM splits vectors that are too wide for the CPU, so AVX-512's lane counts can be tested without it."""
    script = f"""
from unittest import mock
with mock.patch("numba.core.config.CPU_FEATURES", "{claimed}"):
    from bigmm.kernels.vectors import REGISTER_BYTES
from tests.kernels.test_cpu import check_against_oracle
from tests.kernels.test_skipping import check_any_skipping
from tests.kernels.test_near import check_any_near_shape
assert REGISTER_BYTES == {width}
for form in "full", "tied", "diag":
    for single in False, True:
        check_against_oracle(2503, 29, 5, form, single, True, 0)
for form, single in ("diag", True), ("spherical", False), ("tied", True), ("full", True):
    check_any_near_shape(form, single, 1301, 21, 7, True, 0)
for single in False, True:
    check_against_oracle(301, 133, 5, "diag", single, True, 0)
for form, single in ("full", True), ("tied", False):
    for seed in range(6):
        check_any_skipping(form, single, 700, 37, 70, 12, True, seed)
"""
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=REPOSITORY, check=True)


@every_form
@pytest.mark.parametrize("value", [np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 511, 1030])
@pytest.mark.parametrize("beside", [0.0, np.nan])
@pytest.mark.parametrize("d", [4, 37])
def test_an_infinite_value_never_passes(rng, form, value, row, beside, d):
    evaluator, X = Evaluator(mixture_of(oracle.random_model(rng, 3, d, form))), rng.normal(size=(1031, d))
    X[row, -2:] = beside, value
    with pytest.raises(NotFinite):
        evaluator.statistics(X)
    with pytest.raises(NotFinite):
        evaluator.scores(X)


def test_a_row_that_overflows_float32_is_scored_in_float64(rng):
    model, X = oracle.random_model(rng, 3, 2, "full"), np.array([[0, 1], [1e30, 0]], np.float32)
    densities = Evaluator(mixture_of(model), single=True).scores(X).log_densities
    np.testing.assert_allclose(densities, oracle.log_density(X, *model), rtol=1e-5)

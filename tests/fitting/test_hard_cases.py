"""Inputs that break other mixture software. Every fit here has default settings."""

import warnings

import dask.array as da
import numpy as np
import pytest
from scipy.stats import special_ortho_group
from sklearn.metrics import adjusted_rand_score

import bigmm
from tests import oracle
from tests.support import assert_same_model, clusters, every_form, parameters, start_from

SIDES = np.repeat([0, 1], 1000)
NOISE = np.random.default_rng(1).normal(size=(2000, 2))
Z = NOISE + 8 * SIDES[:, None]


def fit(X, k, form="full", **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # no overflow and no invalid value, even on the way
        warnings.simplefilter("ignore", bigmm.errors.FitWarning)
        fitted = bigmm.GaussianMixture(k, covariance_type=form).fit(X, **options)
    assert all(np.isfinite(part).all() for part in (*parameters(fitted)[:3], fitted.log_likelihood_))
    return fitted


def matrices(fitted):
    return oracle.matrices(fitted.covariances_, fitted.covariance_type_, *fitted.means_.shape)


def assert_splits_like(fitted, X, truth):
    assert adjusted_rand_score(fitted.predict(X), truth) == 1


def warned(fitted, words):
    return any(words in warning for warning in fitted.warnings_)


class TestNumbers:
    @every_form
    @pytest.mark.parametrize("copies", [1, 300])  # the larger is enough rows for float32 arithmetic
    @pytest.mark.parametrize(("offset", "dtype"), [(1e4, np.float32), (1e8, np.float64)])
    def test_an_offset_changes_nothing(self, form, offset, dtype, copies):
        X = np.tile(Z + offset, (copies, 1)).astype(dtype)
        fitted, plain = fit(X, 2, form), fit(Z, 2, form)
        np.testing.assert_allclose(fitted.covariances_, plain.covariances_, atol=1e-4)
        np.testing.assert_array_equal(fitted.predict(X)[:2000], plain.predict(Z))

    @every_form
    @pytest.mark.parametrize(("copies", "tolerance"), [(1, 1e-12), (300, 1e-4)])
    @pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16])
    def test_whole_numbers_in_any_type(self, form, dtype, copies, tolerance):
        X = np.tile(np.round(Z * 10 + 100), (copies, 1))
        fitted, plain = fit(X.astype(dtype), 2, form), fit(X, 2, form)
        assert_same_model(parameters(fitted), parameters(plain), tolerance)
        np.testing.assert_allclose(fitted.score_samples(X.astype(dtype)), plain.score_samples(X), rtol=tolerance)

    @every_form
    @pytest.mark.parametrize("scale", [1e-30, 1e-5, 1e5, 1e30])
    def test_units_change_nothing(self, form, scale):
        fitted, plain = fit(Z * scale, 2, form), fit(Z, 2, form)
        assert_same_model(
            (fitted.weights_, fitted.means_ / scale, fitted.covariances_ / scale**2), parameters(plain), 1e-8
        )
        np.testing.assert_array_equal(fitted.predict(Z * scale), plain.predict(Z))

    @every_form
    @pytest.mark.parametrize(("copies", "dtype"), [(1, np.float64), (300, np.float32)])
    def test_blobs_a_million_apart(self, form, copies, dtype):
        fitted = fit(np.tile(NOISE + 1e6 * SIDES[:, None], (copies, 1)).astype(dtype), 2, form)
        np.testing.assert_allclose(matrices(fitted), [np.eye(2)] * 2, atol=0.12)
        assert not fitted.warnings_

    @every_form
    @pytest.mark.parametrize(("copies", "dtype"), [(1, np.float64), (300, np.float32)])
    def test_one_row_at_a_billion(self, form, copies, dtype):
        fitted = fit(np.insert(np.tile(Z, (copies, 1)), 777, 1e9, axis=0).astype(dtype), 3, form)
        np.testing.assert_allclose(matrices(fitted)[:2], [np.eye(2)] * 2, atol=0.12)

    @every_form
    def test_many_blobs_a_million_apart(self, rng, form):
        fitted = fit(rng.normal(size=(10_000, 2)) + 1e6 * np.repeat(np.arange(20), 500)[:, None], 20, form)
        np.testing.assert_allclose(matrices(fitted), [np.eye(2)] * 20, atol=0.25)
        assert not fitted.warnings_

    def test_a_blob_a_million_times_thinner_than_the_others(self, rng):
        fitted = fit(np.concatenate([Z, 20 + 1e-6 * rng.normal(size=(900, 2))]), 3)
        np.testing.assert_allclose(matrices(fitted)[2] * 1e12, np.eye(2), atol=0.15)

    def test_a_thousand_dimensions(self, rng):
        X = rng.normal(size=(2000, 1000)) + SIDES[:, None]
        assert_splits_like(fit(X, 2, "diag"), X, SIDES)

    @pytest.mark.parametrize("form", ["full", "tied"])
    @pytest.mark.parametrize(("n_rows", "dtype"), [(4000, np.float64), (4000, np.float32), (400_000, np.float32)])
    def test_nearly_singular_covariances(self, rng, form, n_rows, dtype):
        sides, rotation = np.arange(n_rows) % 2, special_ortho_group.rvs(3, random_state=0)
        X = ((rng.normal(size=(n_rows, 3)) * [1, 0.1, 1e-9**0.5] + sides[:, None] * [12, 0, 0]) @ rotation).astype(
            dtype
        )
        fitted, expected = fit(X, 2, form), oracle.estimate(X, np.eye(2)[sides], form)
        np.testing.assert_allclose(np.linalg.cond(fitted.covariances_), 1e9, rtol=0.15)
        np.testing.assert_allclose(fitted.score_samples(X), oracle.log_density(X, *expected), atol=1e-3)

    @pytest.mark.parametrize("n_rows", [2**24 + 1001, pytest.param(2**31 + 1001, marks=pytest.mark.long)])
    def test_counts_stay_exact_on_very_many_rows(self, n_rows):
        n_last = n_rows // 500 | 1
        values = np.resize(np.arange(20, dtype=np.uint8), (2**22, 1))
        whole = [da.from_array(values, chunks=-1)] * (n_rows // 2**22 + 1)
        X = da.concatenate(
            [da.concatenate(whole)[: n_rows - n_last], da.from_array(values[:1].repeat(n_last, 0) + 200)]
        )
        np.testing.assert_allclose(fit(X, 2).weights_ * n_rows, [n_rows - n_last, n_last], rtol=0, atol=0.5)


class TestDegenerateData:
    @every_form
    @pytest.mark.parametrize(
        ("extra", "words"), [(np.full(2000, 0.0), "constant"), (np.full(2000, 1e9), "constant"), (Z[:, 0], "duplicate")]
    )
    def test_a_redundant_column_is_harmless_and_named(self, form, extra, words):
        X = np.column_stack([Z, extra])
        fitted = fit(X, 2, form)
        assert_splits_like(fitted, X, SIDES)
        assert fitted.converged_
        (warning,) = fitted.warnings_
        assert words in warning
        assert "Column 2" in warning

    @pytest.mark.parametrize("form", ["full", "diag", "spherical"])
    @pytest.mark.parametrize("point", [[4, 4], [0, 0], [20, -3]])
    @pytest.mark.parametrize("decimals", [1, 15])
    def test_a_thousand_copies_of_one_point(self, form, point, decimals):
        fitted = fit(np.concatenate([Z.round(decimals), [point] * 1000]), 3, form)
        assert fitted.converged_
        assert warned(fitted, f"Component {fitted.predict([point])[0]} collapsed")

    @every_form
    @pytest.mark.parametrize(
        ("X", "message"),
        [(np.tile(Z[:2], (500, 1)), "only 2 distinct points"), (Z[:4], "4 rows, fewer than the 5"), (Z[:0], "no rows")],
    )
    def test_too_few_points(self, form, X, message):
        with pytest.raises(ValueError, match=message):
            fit(X, 5, form)

    @pytest.mark.parametrize(("form", "sizes"), [("full", (300, 6)), ("full", (8, 6)), ("tied", (8, 6))])
    def test_fewer_rows_than_columns_in_a_component(self, rng, form, sizes):
        X = rng.normal(size=(sum(sizes), 20)) + np.repeat([0, 30], sizes)[:, None]
        fitted = fit(X, 2, form)
        assert np.linalg.eigvalsh(matrices(fitted)).min() > 0
        assert warned(fitted, "too few rows to estimate")
        assert_splits_like(fitted, X, np.repeat([0, 1], sizes))

    @every_form
    def test_far_too_many_components(self, form):
        fitted = fit(clusters(2000, 2, 5, spread=10)[0], 200, form)
        assert (fitted.weights_ * 2000).min() >= 0.5 or warned(fitted, "starved")

    def test_very_wide_data(self, rng):
        X = rng.normal(size=(10, 50_000))
        assert bigmm.GaussianMixture(covariance_type="diag", memory="400MB").fit(X).converged_
        assert fit(X, 2, "diag").means_.shape == (2, 50_000)
        with pytest.raises(bigmm.BigmmError, match=r"needs about [\d,.]+ GB"):
            fit(X, 2)


class TestFindingTheOptimum:
    @pytest.mark.parametrize("form", ["full", "tied", "diag"])
    def test_a_loud_noise_column_is_ignored(self, form):
        X = Z * [1, 0] + NOISE * [0, 1000]
        assert adjusted_rand_score(fit(X, 2, form).predict(X), SIDES) > 0.99

    @pytest.mark.parametrize("seed", range(8))
    def test_full_covariance_is_blind_to_rotation_and_units(self, seed):
        X = Z * [1, 0] + NOISE * [0, 1000]
        turned = X @ special_ortho_group.rvs(2, random_state=seed) * 10 ** np.random.default_rng(seed).uniform(-4, 4, 2)
        assert_splits_like(fit(turned, 2), turned, fit(X, 2).predict(X))

    @pytest.mark.parametrize(
        "form", ["full", *(pytest.param(form, marks=pytest.mark.long) for form in ("tied", "diag", "spherical"))]
    )
    def test_slow_convergence_is_seen_through(self, rng, form):
        model = (
            np.array([0.75, 0.25]),
            np.array([[2.0, 4], [0, 0]]),
            np.array([[[5.0, 2], [2, 6]], [[4, 2], [2, 3]]]),
            "full",
        )
        X = oracle.draw(rng, 3000, *model)
        optimum = oracle.em(X, oracle.estimate(X, oracle.responsibilities(X, *model), form), n_steps=1500)
        assert fit(X, 2, form).log_likelihood_ > oracle.log_density(X, *optimum).mean() - 1e-8

    @every_form
    @pytest.mark.parametrize("n_last", [1000, 40])
    def test_sorted_files_with_a_small_cluster_at_the_very_end(self, rng, tmp_path, form, n_last):
        centres, sizes = (
            rng.normal(size=(5, 4)) * [[10], [10], [10], [10], [30]],
            [400_000, 300_000, 200_000, 99_000, n_last],
        )
        X = np.repeat(centres, sizes, axis=0) + rng.normal(size=(sum(sizes), 4))
        for i, part in enumerate(np.array_split(X.astype(np.float32), 7)):
            np.save(tmp_path / f"{i}.npy", part)
        fitted = fit(sorted(tmp_path.iterdir()), 5, form)
        np.testing.assert_allclose(fitted.weights_ * len(X), sizes, rtol=0.01)

    @every_form
    @pytest.mark.parametrize(("n_rows", "deviation"), [(1000, 1.5), (1000, 0.9), (20_000, 1.5)])
    def test_a_spike_on_a_rounded_value_never_wins(self, rng, form, n_rows, deviation):
        X = np.round(deviation * rng.normal(size=(n_rows, 1)))
        assert fit(X, range(1, 9), form).n_components_ == 1

    @pytest.mark.parametrize("form", ["full", "diag"])
    def test_whole_and_binary_columns_leave_the_choice_useful(self, rng, form):
        X = np.column_stack([Z, rng.random(2000) < 0.3, rng.integers(0, 2, 2000), np.round(rng.normal(size=2000))])
        assert_splits_like(fit(X, range(1, 7), form), X, SIDES)

    @pytest.mark.filterwarnings("ignore::bigmm.errors.FitWarning")
    @pytest.mark.parametrize("n_rows", [600, 60_000])
    def test_more_restarts_never_lose_and_figures_belong_to_the_model(self, n_rows):
        X = np.random.default_rng(0).standard_t(3, size=(n_rows, 2))
        fits = [bigmm.GaussianMixture(5, n_init=n).fit(X) for n in (1, 2, 4)]
        assert fits[0].log_likelihood_ <= fits[1].log_likelihood_ <= fits[2].log_likelihood_
        for fitted in fits:
            assert fitted.log_likelihood_ == pytest.approx(oracle.log_density(X, *parameters(fitted)).mean(), abs=1e-9)
            assert fitted.candidates_[0]["bic"] == pytest.approx(fitted.bic(X))

    def test_restarts_do_not_trade_a_sound_model_for_a_spike(self):
        X = np.random.default_rng(1).normal(size=(150, 3)) + np.repeat([0, 5, 10], 50)[:, None]
        assert not bigmm.GaussianMixture(5, n_init=8).fit(X).warnings_

    @pytest.mark.parametrize("n_copies", [100, 1000])
    def test_a_point_mass_does_not_sway_the_choice_of_k(self, rng, n_copies):
        X = rng.normal(size=(30_000, 2)) + 8 * rng.integers(0, 3, (30_000, 1))
        X[:n_copies] = 20, -3
        assert fit(X, range(1, 7)).n_components_ == 4

    def test_a_rare_flag_is_exact_in_one_gaussian_and_reported_in_a_mixture(self, rng):
        X = np.column_stack([Z, rng.random(2000) < 0.01])
        np.testing.assert_allclose(fit(X, 1).covariances_[0], np.cov(X.T, bias=True))
        assert_splits_like(mixture := fit(X, 2), X, SIDES)
        assert warned(mixture, "Column 2 (counting from 0): nearly always one value")


class TestWeights:
    @every_form
    def test_whole_weights_are_repeats_and_weight_zero_is_absence(self, rng, form):
        X, weights = np.concatenate([Z, [[1e6, 1e6]]]), np.append(rng.integers(0, 4, 2000), 0)
        weighted, repeats = fit(X, 2, form, sample_weight=weights), np.repeat(X, weights, axis=0)
        repeated = fit(repeats, 2, form)
        assert_same_model(parameters(weighted), parameters(repeated), 1e-7)
        assert weighted.candidates_[0]["bic"] == pytest.approx(repeated.bic(repeats))
        assert weighted.bic(X, sample_weight=weights) == pytest.approx(repeated.bic(repeats))

    @pytest.mark.filterwarnings("ignore:The fit did not converge")
    @pytest.mark.parametrize("unit", [1e-40, 1, 1e40])
    def test_weights_in_any_unit_match_the_oracle(self, rng, unit):
        (X, model), weights = clusters(400_000), rng.uniform(size=400_000)
        estimator = bigmm.GaussianMixture(**start_from(model), algorithm="em", max_iter=1)
        estimator.fit(X.astype(np.float32), sample_weight=weights * unit)
        assert_same_model(parameters(estimator), oracle.em(X, model, row_weights=weights), 1e-5)

    @pytest.mark.parametrize(
        ("weights", "message"),
        [(1 - 2.0 * SIDES, "row 1000 is -1.0"), (0 * SIDES, "all zero"), (SIDES[1:], "1,999 weights for 2,000 rows")],
    )
    def test_impossible_weights(self, weights, message):
        with pytest.raises(ValueError, match=message):
            fit(Z, 2, sample_weight=weights)

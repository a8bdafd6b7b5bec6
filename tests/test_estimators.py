import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn.mixture
import zarr
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import bigmm
from tests import oracle
from tests.support import assert_same_model, clusters, every_form, parameters, snapshot, start_from

ATTRIBUTES = (
    "weights_",
    "means_",
    "covariances_",
    "precisions_",
    "precisions_cholesky_",
    "lower_bound_",
    "lower_bounds_",
)
METHODS = "score_samples", "predict_proba", "predict", "score", "bic", "aic"


def assert_alike(ours, theirs, X, attributes=ATTRIBUTES):
    for name in attributes:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=0, atol=1e-8, err_msg=name)
    for name in METHODS:
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), rtol=1e-12, atol=1e-8)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@every_form
@pytest.mark.parametrize(("d", "k"), [(1, 1), (1, 3), (2, 5), (37, 1), (37, 4)])
@pytest.mark.parametrize("tol", [0, 1e-3])
def test_plain_em_is_scikit_learns(form, d, k, tol):
    X, start = clusters(10_007, d, k, form)[0], clusters(1, d, k, form, seed=1)[1]
    settings = {**start_from(start), "tol": tol, "max_iter": 8, "reg_covar": 1e-4}
    ragged = da.from_array(X, chunks=((3, 0, 7000, 3004), -1))
    ours = bigmm.GaussianMixture(**settings, algorithm="em").fit(ragged)
    theirs = sklearn.mixture.GaussianMixture(**settings, init_params="random").fit(X)
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, theirs.converged_)
    assert_alike(ours, theirs, X)
    assert ours.log_likelihood_ == pytest.approx(theirs.score(X), abs=1e-10)


@every_form
def test_conversion_both_ways(form):
    X = clusters(1000, form=form)[0]
    theirs = sklearn.mixture.GaussianMixture(3, covariance_type=form, random_state=0).fit(X)
    assert_alike(bigmm.from_sklearn(theirs), theirs, X, ATTRIBUTES[:5])
    ours = bigmm.GaussianMixture(3, covariance_type=form).fit(X)
    assert_alike(ours, ours.to_sklearn(), X)


@every_form
def test_saving_and_pickling_keep_every_bit(form, tmp_path):
    X = clusters(1000, form=form)[0]
    fitted = bigmm.GaussianMixture(3, covariance_type=form).fit(X)
    fitted.save(tmp_path / "model.zarr")
    for copy in bigmm.load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(fitted)):
        assert_same_model(parameters(copy), parameters(fitted))
        assert_alike(copy, fitted, X)
    plain = zarr.open(tmp_path / "model.zarr", mode="r")
    assert_same_model([plain[name][:] for name in ("weights", "means", "covariances")], parameters(fitted))


def test_numpy_scalars_are_settings_like_any_other(tmp_path):
    settings = {
        "max_iter": np.int64(50),
        "random_state": np.int32(1),
        "reg_covar": np.float32(1e-3),
        "tol": np.float64(1e-4),
    }
    fits = [bigmm.GaussianMixture(np.int64(3), **settings, checkpoint=tmp_path / "run.zarr") for _ in range(2)]
    assert_same_model(*(parameters(fit.fit(clusters(500)[0])) for fit in fits))


def test_saving_replaces_a_saved_model_but_not_a_run(tmp_path):
    fitted = bigmm.GaussianMixture(2, checkpoint=tmp_path / "run.zarr").fit(clusters(500)[0])
    bigmm.GaussianMixture.from_parameters([1], [[0]], [[[1]]]).save(tmp_path / "model.zarr")
    fitted.save(tmp_path / "model.zarr")
    assert_same_model(parameters(bigmm.load(tmp_path / "model.zarr")), parameters(fitted))
    with pytest.raises(bigmm.BigmmError, match="own run"):
        fitted.save(tmp_path / "run.zarr")


def test_lazy_in_lazy_out():
    (X, model), reads = clusters(5000), []
    fitted = bigmm.GaussianMixture.from_parameters(*model)
    shares = fitted.predict_proba(da.from_array(X, chunks=900).map_blocks(lambda b: reads.append(1) or b, meta=X[:0]))
    assert isinstance(shares, da.Array)
    assert not reads
    np.testing.assert_allclose(shares.compute(), oracle.responsibilities(X, *model), atol=1e-12)
    assert isinstance(fitted.predict(X), np.ndarray)


def test_edited_attributes_take_effect():
    X, model = clusters(100)
    fitted = bigmm.GaussianMixture.from_parameters(*model)
    fitted.means_ += 1
    np.testing.assert_allclose(fitted.score_samples(X + 1), oracle.log_density(X, *model))


def test_sampling_follows_the_seed():
    fitted = bigmm.GaussianMixture.from_parameters(*clusters(1)[1]).set_params(random_state=3)
    (rows, labels), (again, _) = fitted.sample(10), fitted.sample(10)
    assert (rows.shape, labels.shape) == ((10, 3), (10,))
    np.testing.assert_array_equal(rows, again)


@every_form
def test_a_large_sample_follows_the_model_on_any_number_of_threads(form, monkeypatch):
    monkeypatch.setattr("bigmm.engine.rows.BLOCK_BYTES", 2**20)
    model = clusters(1, form=form)[1]
    fitted = bigmm.GaussianMixture.from_parameters(*model).set_params(random_state=3)
    (rows, labels), again = (fitted.set_params(threads=threads).sample(150_000) for threads in (1, 3))
    np.testing.assert_equal((rows, labels), again)
    assert_same_model(oracle.estimate(rows, np.eye(3)[labels], form), model, 0.04)
    assert len(np.unique(rows[:, 0])) == len(rows)  # no block repeats another's stream
    assert (labels[1:] == labels[:-1]).mean() == pytest.approx(model[0] @ model[0], abs=0.01)


def test_a_warm_start_on_new_data_is_judged_afresh():
    X = clusters(3000, spread=8)[0]
    fitted = bigmm.GaussianMixture(3, warm_start=True).fit(X)
    means = fitted.means_
    np.testing.assert_allclose(fitted.fit(X + 0.5).means_, means + 0.5, atol=1e-3)
    with pytest.warns(ConvergenceWarning, match="Raise --max-iter"):
        assert not fitted.set_params(max_iter=1).fit(X - 0.5).converged_


def test_a_checkpoint_resumes_only_on_the_same_array(tmp_path):
    X, run = clusters(3000, spread=2)[0], tmp_path / "run.zarr"
    unbroken = bigmm.GaussianMixture(3, algorithm="em", tol=1e-5)
    with pytest.warns(ConvergenceWarning):
        clone(unbroken).set_params(checkpoint=run, max_iter=2).fit(X)
    resumed, before = clone(unbroken).set_params(checkpoint=run), snapshot(run)
    with pytest.raises(bigmm.BigmmError, match="values have changed"):
        resumed.fit(X[::-1])
    assert snapshot(run) == before
    assert_same_model(parameters(resumed.fit(X)), parameters(unbroken.fit(X)))


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        bigmm.GaussianMixture().predict([[1.0]])


def test_rows_of_another_width_are_refused():
    with pytest.raises(ValueError, match="has 2 features, but GaussianMixture is expecting 3"):
        bigmm.GaussianMixture.from_parameters(*clusters(1)[1]).predict([[1.0, 2.0]])


@pytest.mark.parametrize(
    "setting",
    [
        {"n_components": 0},
        {"n_components": 1.5},
        {"covariance_type": "round"},
        {"tol": -1},
        {"reg_covar": np.nan},
        {"n_init": 0},
        {"init_params": "psychic"},
        {"means_init": [[0.0]]},
        {"n_components": 3, "min_weight": 0.5},
        {"memory": "plenty"},
    ],
)
def test_senseless_settings_are_refused(setting):
    with pytest.raises(bigmm.errors.SettingsError):
        bigmm.GaussianMixture(**setting).fit(clusters(100)[0])


def test_a_few_rows_score_as_they_do_among_many():
    frame = pd.DataFrame(clusters(500)[0], columns=["a", "b", "c"])
    frame.iloc[1, 2] = np.nan
    gm = bigmm.GaussianMixture(3, max_iter=2, algorithm="em", tol=1e9).fit(frame)
    planned = bigmm.read(frame)  # which never takes the short way
    for method in gm.predict, gm.predict_proba, gm.score_samples:
        for few in frame[:3], frame[:3].to_numpy(), frame[:3][["c", "b", "a"]]:
            np.testing.assert_allclose(method(few), method(planned)[:3], rtol=1e-12)
    gm.means_[0] += 1
    np.testing.assert_allclose(gm.score_samples(frame[:3]), gm.score_samples(planned)[:3], rtol=1e-12)

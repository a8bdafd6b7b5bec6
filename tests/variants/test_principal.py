import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

import bigmm
from bigmm import GaussianMixture
from bigmm.errors import InputError, SettingsError
from tests import oracle
from tests.support import clusters, parameters, run, run_json


def embedded(rng, n_rows, d):
    """Three clusters in three dimensions, turned into many, with a little noise and a large offset."""
    axes = np.linalg.qr(rng.normal(size=(d, 3)))[0].T
    return clusters(n_rows, spread=9)[0] * [3, 2, 1] @ axes + rng.normal(size=(n_rows, d)) * 0.02 + 1000


@pytest.mark.parametrize(
    ("n_rows", "d", "tolerance"), [(3000, 20, 1e-8), pytest.param(300, 2100, 1e-4, marks=pytest.mark.long)]
)
def test_it_is_a_fit_to_scikit_learns_components(rng, n_rows, d, tolerance):
    X = embedded(rng, n_rows, d)
    X[:, 0] = 1e6
    gm, reference = GaussianMixture(3, pca=3).fit(X), PCA(3, svd_solver="full").fit(X)
    np.testing.assert_allclose(gm.pca_components_, reference.components_, atol=tolerance)
    np.testing.assert_allclose(
        gm.score_samples(X), oracle.log_density(reference.transform(X), *parameters(gm)), atol=100 * tolerance
    )
    assert gm.log_likelihood_ == pytest.approx(GaussianMixture(3).fit(reference.transform(X)).log_likelihood_, abs=1e-3)
    assert (gm.n_features_in_, gm.sample(5)[0].shape) == (d, (5, d))


def test_weights_are_repeats_and_gaps_are_expected(rng):
    X, weights = embedded(rng, 1500, 12), rng.integers(0, 3, 1500)
    reference = PCA(3).fit(np.repeat(X, weights, axis=0))
    np.testing.assert_allclose(
        GaussianMixture(pca=3).fit(X, sample_weight=weights).pca_components_, reference.components_, atol=1e-8
    )
    holed = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    gm = GaussianMixture(3, pca=3).fit(holed, sample_weight=weights)
    np.testing.assert_allclose(gm.pca_components_, reference.components_, atol=0.01)
    assert (gm.predict(holed) == gm.predict(X)).mean() > 0.99


@pytest.mark.long
def test_later_commands_replay_it(rng, tmp_path):
    frame = pd.DataFrame(embedded(rng, 2000, 6), columns=[*"abcdef"])
    frame.to_parquet(data := tmp_path / "data.parquet")
    frame[[*"fedcba"]].to_csv(turned := tmp_path / "turned.csv", index=False)
    shown = run_json("fit", data, "--pca", 2, "-k", 3, "-o", fitted := tmp_path / "run")
    assert (shown["columns"], shown["pca"]["columns"]) == (["pc1", "pc2"], [*"abcdef"])
    assert shown["pca"]["share_explained"] == pytest.approx(PCA(2).fit(frame).explained_variance_ratio_.sum())
    assert run_json("score", fitted, turned)["log_likelihood"] == pytest.approx(shown["log_likelihood"])
    assert "(--pca) 2, not 3" in run("fit", data, "--pca", 3, "-k", 3, "-o", fitted).stderr
    run_json("sample", fitted, "-n", 2000, "-o", drawn := tmp_path / "drawn.parquet")
    np.testing.assert_allclose(pd.read_parquet(drawn).mean(), frame.mean(), atol=1)
    assert len(bigmm.anomalies(fitted, turned, top=5)) == 5
    assert len(bigmm.plots.clusters(fitted).collections)
    onward = GaussianMixture(init_model=fitted).fit(turned).partial_fit(frame)
    assert onward.score(frame) == pytest.approx(shown["log_likelihood"], abs=1e-3)


def test_what_cannot_be_projected_is_refused(rng):
    X = embedded(rng, 100, 5)
    with pytest.raises(SettingsError, match="more components than the 5 columns"):
        GaussianMixture(pca=6).fit(X)
    gm = GaussianMixture(pca=2).fit(X)
    with pytest.raises(InputError, match="has 2 features"):
        gm.predict(X[:, :2])
    X[7, 3] = np.inf
    with pytest.raises(InputError, match="row 7, column 3"):
        gm.predict(X)


def test_a_fit_that_inherits_the_projection_can_be_resumed(rng, tmp_path):
    X = embedded(rng, 500, 6)
    GaussianMixture(3, pca=2).fit(X).save(start := tmp_path / "start")
    np.save(data := tmp_path / "data.npy", X + rng.normal(size=X.shape))
    asked = {"init_model": start, "algorithm": "em", "tol": 0}
    with pytest.warns(ConvergenceWarning):
        GaussianMixture(**asked, max_iter=1, checkpoint=tmp_path / "run").fit(data)
    with pytest.warns(ConvergenceWarning):
        unbroken = GaussianMixture(**asked, max_iter=3).fit(data)
    assert run_json("resume", tmp_path / "run", "--max-iter", 3)["means"] == unbroken.means_.tolist()


@pytest.mark.long
def test_changed_text_is_refused_until_forced_and_then_projected_anew(rng, tmp_path):
    data = tmp_path / "data.csv"
    fit = "fit", data, "--pca", 2, "-k", 2, "--memory", "400MB", "-o", tmp_path / "run"
    pd.DataFrame(embedded(rng, 500, 6)).add_prefix("c").to_csv(data, index=False)
    run_json(*fit)
    pd.DataFrame(X := embedded(rng, 500, 6)).add_prefix("c").to_csv(data, index=False)
    assert "other data" in run(*fit).stderr
    run_json(*fit, "--force")
    np.testing.assert_allclose(bigmm.load(tmp_path / "run").pca_components_, PCA(2).fit(X).components_, atol=1e-6)


def test_models_of_other_components_are_not_compared(rng, tmp_path):
    X = embedded(rng, 200, 5)
    (whole := GaussianMixture(pca=2).fit(X)).save(tmp_path / "whole")
    (half := GaussianMixture(pca=2).fit(X[:100])).save(tmp_path / "half")
    with pytest.raises(SettingsError, match="same principal components"):
        half.log_likelihood_ratio(X, whole)
    assert "same principal components" in run("inspect", tmp_path / "half", "--against", tmp_path / "whole").stderr
    assert GaussianMixture(init_model=whole, adapt=4).fit(X[:20]).log_likelihood_ratio(X[:20]) > 0

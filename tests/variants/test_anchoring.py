"""Frozen parameters and MAP adaptation."""

import numpy as np
import pytest
import scipy.optimize
import sklearn.base

import bigmm
from bigmm import GaussianMixture
from bigmm.errors import SettingsError
from bigmm.fitting.freezing import Frozen
from tests import oracle
from tests.support import assert_same_model, clusters, every_form, parameters, run, run_json

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
FREEZES = [
    {"weights": [0, 1, 2]},
    {"means": [0, 1, 2]},
    {"covariances": [0, 1, 2]},
    {"weights": [1], "means": [0, 2]},
    {"means": [1], "covariances": [0, 1, 2]},
]


def other_start(form):
    return oracle.random_model(np.random.default_rng(5), 3, 3, form, spread=3)


def frozen_step(X, model, freeze):
    weights, means, covariances, form = model
    shares, held = oracle.responsibilities(X, *model), {part: freeze.get(part, []) for part in vars(Frozen())}
    counts, free = shares.sum(0), [k for k in range(len(weights)) if k not in held["weights"]]
    new_weights, new_means = weights.copy(), shares.T @ X / counts[:, None]
    new_weights[free] = weights[free].sum() * counts[free] / max(counts[free].sum(), 1e-300)
    new_means[held["means"]] = means[held["means"]]
    full = np.stack([(r * (X - mean).T) @ (X - mean) / r.sum() for r, mean in zip(shares.T, new_means, strict=True)])
    new_covariances = oracle.in_form(counts / counts.sum(), new_means, full, form)[2].copy()
    new_covariances[held["covariances"]] = covariances[held["covariances"]]
    return new_weights, new_means, new_covariances, form


@every_form
@pytest.mark.parametrize("freeze", FREEZES, ids=str)
def test_frozen_steps_are_the_exact_conditional_ones(form, freeze):
    X, model = clusters(500, form=form)[0], other_start(form)
    start = GaussianMixture.from_parameters(*model)
    gm = GaussianMixture(init_model=start, freeze=freeze, algorithm="em", max_iter=8, tol=0).fit(X)
    for _ in range(8):
        model = frozen_step(X, model, freeze)
    assert_same_model(parameters(gm), model, 1e-9)
    assert np.diff(gm.lower_bounds_).min() > -1e-12


@pytest.mark.parametrize("freeze", [*FREEZES, {"covariances": [1]}], ids=str)
def test_a_default_fit_holds_the_very_bits_and_optimises_the_rest(freeze):
    X, model = clusters(400_000)[0].astype(np.float32), other_start("full")
    gm = GaussianMixture(init_model=GaussianMixture.from_parameters(*model), freeze=freeze).fit(X)
    for index, part in enumerate(vars(Frozen())):
        np.testing.assert_array_equal(parameters(gm)[index][freeze.get(part, [])], model[index][freeze.get(part, [])])
    onward = GaussianMixture(init_model=gm, freeze=freeze, algorithm="em", max_iter=20, tol=0).fit(X)
    assert gm.converged_
    assert gm.n_passes_ <= 15
    assert onward.log_likelihood_ < gm.log_likelihood_ + 1e-4


@every_form
def test_one_step_of_adaptation_is_reynolds_formula(form):
    X, model = clusters(60, form=form)[0], other_start(form)
    gm = GaussianMixture(init_model=GaussianMixture.from_parameters(*model), adapt=16, max_iter=1).fit(X)
    shares = oracle.responsibilities(X, *model)
    counts = shares.sum(0)[:, None]
    alpha = counts / (counts + 16)
    np.testing.assert_allclose(gm.means_, alpha * (shares.T @ X) / counts + (1 - alpha) * model[1], atol=1e-12)
    assert_same_model(parameters(gm), (model[0], gm.means_, model[2]))
    assert not gm.warnings_


@every_form
def test_adapting_everything_blends_the_moments(form):
    X, model = clusters(60, form=form)[0], other_start(form)
    start = GaussianMixture.from_parameters(*model)
    gm = GaussianMixture(init_model=start, adapt=5, freeze="none", max_iter=1).fit(X)
    shares, full = oracle.responsibilities(X, *model), oracle.matrices(model[2], form, 3, 3)
    counts = shares.sum(0) + 5
    means = (shares.T @ X + 5 * model[1]) / counts[:, None]
    squares = np.einsum("nk,ni,nj->kij", shares, X, X) + 5 * (full + np.einsum("ki,kj->kij", model[1], model[1]))
    full = squares / counts[:, None, None] - np.einsum("ki,kj->kij", means, means)
    covariances = oracle.in_form(counts / counts.sum(), means, full, form)[2]
    assert_same_model(parameters(gm), ((shares.sum(0) + 15 * model[0]) / 75, means, covariances), 1e-10)


def test_adaptation_ends_at_the_mode_of_the_posterior():
    X, (weights, means, variances, form) = clusters(80, form="diag")[0], other_start("diag")

    def cost(flat):
        moved = flat.reshape(means.shape)
        return (
            4 / 2 * ((moved - means) ** 2 / variances).sum()
            - oracle.log_density(X, weights, moved, variances, form).sum()
        )

    gm = GaussianMixture(init_model=GaussianMixture.from_parameters(weights, means, variances, form), adapt=4).fit(X)
    assert gm.converged_
    np.testing.assert_allclose(scipy.optimize.minimize(cost, gm.means_.ravel()).x, gm.means_.ravel(), atol=1e-3)


def test_the_likelihood_ratio_tells_speakers_apart(rng, tmp_path):
    model = oracle.random_model(rng, 16, 6, "diag", spread=6)
    voices = [oracle.draw(rng, 400, model[0], model[1] + rng.normal(size=(16, 6)) / 2, *model[2:]) for _ in range(2)]
    background = GaussianMixture.from_parameters(*model)
    sklearn.base.clone(GaussianMixture(init_model=background, adapt=16)).fit(voices[0][:200]).save(tmp_path / "one")
    speaker = bigmm.load(tmp_path / "one")
    same, other = (speaker.log_likelihood_ratio(voice[200:]) for voice in voices)
    expected = oracle.log_density(voices[0][200:], *parameters(speaker)) - oracle.log_density(voices[0][200:], *model)
    assert same == pytest.approx(expected.mean())
    assert same == speaker.log_likelihood_ratio(voices[0][200:], background)
    assert other < 0 < same


@pytest.mark.long
def test_through_the_command(small_file, tmp_path):
    GaussianMixture.from_parameters(*(model := other_start("full"))).save(tmp_path / "start")
    fit = ("fit", small_file, "--init-model", tmp_path / "start", "-o", tmp_path / "run")
    shown = run_json(*fit, "--freeze", "weights,means:0,2")
    assert shown["weights"] == model[0].tolist()
    assert [ours == theirs for ours, theirs in zip(shown["means"], model[1].tolist(), strict=True)] == [
        True,
        False,
        True,
    ]
    assert "(--freeze) weights:0..2,means:0,2, not none" in run(*fit).stderr
    adapted = run_json(*fit, "--adapt", 16, "--force")
    expected = adapted["log_likelihood"] - oracle.log_density(np.load(small_file), *model).mean()
    for against in (), ("--against", tmp_path / "start"):
        assert run_json("score", tmp_path / "run", small_file, *against)["log_likelihood_ratio"] == pytest.approx(
            expected
        )


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ("Means, weights:1", Frozen((1,), (0, 1, 2, 3))),
        (["all:0", "means:2..3"], Frozen((0,), (0, 2, 3), (0,))),
        ({"covariances": 2, "means": True, "weights": False}, Frozen((), (0, 1, 2, 3), (2,))),
        ("none", Frozen()),
    ],
    ids=str,
)
def test_ways_to_say_what_is_frozen(request_, expected):
    assert Frozen.asked(request_, 4) == expected == Frozen.asked(str(expected), 4)


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        ({"freeze": "means"}, "needs means"),
        ({"adapt": 16}, "background"),
        ({"adapt": 0, "init_model": "full"}, "above 0"),
        ({"freeze": "mean", "init_model": "full"}, "'mean' cannot be frozen"),
        ({"freeze": "means:3", "init_model": "full"}, "no component 3"),
        ({"freeze": "covariances:1", "init_model": "tied"}, "tied"),
        ({"n_components": 2, "init_model": "full"}, "has n_components=3, not 2"),
    ],
    ids=str,
)
def test_what_makes_no_sense_is_refused_by_name(asked, named):
    if form := asked.get("init_model"):
        asked = asked | {"init_model": GaussianMixture.from_parameters(*other_start(form))}
    with pytest.raises(SettingsError, match=named):
        GaussianMixture(**asked).fit(clusters(50)[0])


@pytest.mark.parametrize("freeze", [None, "none"])
def test_a_column_without_values_is_adapted_from_the_background_alone(rng, freeze):
    background = GaussianMixture.from_parameters([1.0], [[0.0, 7.0]], [[1.0, 4.0]], "diag")
    X = np.column_stack([rng.normal(2, 1, 30), np.full(30, np.nan)])
    gm = GaussianMixture(init_model=background, adapt=10, freeze=freeze).fit(X)
    np.testing.assert_allclose(gm.means_, [[X[:, 0].sum() / 40, 7]])
    assert gm.covariances_[0, 1] == pytest.approx(4)


@pytest.mark.parametrize("header", ["a,b,c\n", ""])
def test_an_empty_column_of_text_holds_its_place_where_columns_go_by_position(rng, tmp_path, header):
    background = GaussianMixture.from_parameters([1.0], [[0.0, 5.0, 0.0]], [np.eye(3)])
    X = np.column_stack([rng.normal(2, 1, 30), np.full(30, np.nan), rng.normal(-2, 1, 30)])
    (path := tmp_path / "rows.csv").write_text(header + "".join(f"{a},,{c}\n" for a, _, c in X))
    from_text, from_array = (GaussianMixture(init_model=background, adapt=16).fit(rows) for rows in (path, X))
    np.testing.assert_allclose(from_text.means_, from_array.means_)
    assert from_text.log_likelihood_ratio(path) == pytest.approx(from_array.log_likelihood_ratio(X))

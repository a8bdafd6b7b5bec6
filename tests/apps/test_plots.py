import os
import tracemalloc
import warnings

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse, StepPatch
from scipy import stats

import bigmm
from bigmm import plots
from bigmm.engine import connecting
from bigmm.errors import SettingsError
from tests import oracle
from tests.support import clusters, every_form

OF_ROWS = plots.clusters, plots.density, plots.histogram
OF_STEPS = plots.likelihood, plots.weights, plots.ellipses


def new_axes(**options):
    return Figure().add_subplot(**options)


def given(weights, means, covariances, form="full"):
    return bigmm.GaussianMixture.from_parameters(weights, means, covariances, form)


def outlines(ax):
    """Points on each ellipse, in the data's units."""
    angles = np.linspace(0, 2 * np.pi, 9)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return [(p.get_transform() - ax.transData).transform(circle) for p in ax.patches if isinstance(p, Ellipse)]


def assert_ellipses(ax, means, covariances):
    for points, mean, covariance in zip(outlines(ax), means, covariances, strict=True):
        distances = ((points - mean) @ np.linalg.inv(covariance) * (points - mean)).sum(1)
        np.testing.assert_allclose(distances, stats.chi2(2).ppf(0.95), rtol=1e-4)


def bars(ax):
    return next(patch for patch in ax.patches if isinstance(patch, StepPatch)).get_data()


@pytest.fixture(scope="module")
def frame():
    return pd.DataFrame(clusters(1500, spread=2.0)[0], columns=["a", "b", "c"])


@pytest.fixture(scope="module")
def fitted(frame):
    return bigmm.GaussianMixture(3, algorithm="em").fit(frame)


@every_form
def test_ellipses_hold_95_percent_of_each_component_in_any_two_columns(form):
    X, model = clusters(500, d=4, form=form)
    ax = plots.clusters(given(*model), X, columns=(3, "x1"), ax=new_axes())
    assert_ellipses(ax, model[1][:, [3, 1]], oracle.as_full(model)[2][:, [3, 1]][:, :, [3, 1]])
    assert sorted(ax.collections[0].get_offsets().tolist()) == sorted(X[:, [3, 1]].tolist())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x3", "x1")


@every_form
@pytest.mark.parametrize("d", [2, 3, 7, 60])
def test_principal_components_are_those_of_the_correlation_matrix(form, d):
    weights, means, *_ = model = clusters(10, d=d, form=form, spread=4 * d**0.5)[1]
    shifts, within = means - weights @ means, oracle.as_full(model)[2]
    total = np.tensordot(weights, within, 1) + (shifts.T * weights) @ shifts
    scales = np.sqrt(total.diagonal())
    values, vectors = np.linalg.eigh(total / np.outer(scales, scales))
    ax, directions = plots.clusters(given(*model), None, "pca", ax=new_axes()), vectors[:, :-3:-1] / scales[:, None]
    directions *= np.sign(outlines(ax)[0][:-1].mean(0) * (shifts[0] @ directions))
    assert_ellipses(ax, shifts @ directions, directions.T @ within @ directions)
    assert f"{values[-1] / d:.0%}" in ax.get_xlabel()


def test_a_wide_diagonal_model_needs_no_square_matrix(rng):
    model = given([0.5, 0.5], rng.normal(size=(2, 6000)), np.ones((2, 6000)), "diag")
    tracemalloc.start()
    ax = plots.clusters(model, ax=new_axes())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "principal" in ax.get_xlabel()
    assert peak < 6000**2


def test_uncorrelated_columns_are_shown_as_they_are():
    model = given([0.5, 0.5], [[0, 0, -3], [0, 0, 3]], np.ones(2), "spherical")
    assert plots.clusters(model, ax=new_axes()).get_ylabel() == "x2"


def test_points_have_the_colour_of_their_component_despite_gaps(fitted, frame):
    holed = frame.mask(np.arange(frame.size).reshape(frame.shape) % 7 == 0)
    points = plots.clusters(fitted, holed, ("a", "b"), ax=new_axes()).collections[0]
    whole = holed.dropna(subset=["a", "b"]).sort_values("a")
    shown = points.get_facecolors()[np.argsort(points.get_offsets()[:, 0]), :3]
    np.testing.assert_allclose(shown, mpl.colors.to_rgba_array(plots.colours(fitted.predict(whole)))[:, :3])
    assert len(plots.clusters(fitted, holed, "pca", ax=new_axes()).collections[0].get_offsets()) == len(frame)


def test_contours_enclose_their_shares_of_the_mass():
    X, (weights, means, covariances, _) = clusters(20_000, d=2)
    levels = plots.density(given(weights, means, covariances), ax=new_axes()).collections[0].levels[:-1]
    heights = sum(
        w * stats.multivariate_normal(m, c).pdf(X) for w, m, c in zip(weights, means, covariances, strict=True)
    )
    np.testing.assert_allclose((heights[:, None] > levels).mean(0), [0.99, 0.95, 0.8, 0.5, 0.2], atol=0.015)


def test_a_surface_is_as_high_as_the_density():
    ax = plots.surface(given([1], [[5, 5]], [[[4, 1], [1, 1]]]), ax=new_axes(projection="3d"))
    assert ax.get_zlim()[1] == pytest.approx(1 / (2 * np.pi * np.sqrt(3)), rel=0.03)


def test_a_histogram_has_the_weighted_rows_under_the_marginal_density(fitted, frame, rng):
    weights = rng.exponential(size=len(frame))
    ax = plots.histogram(fitted, frame.assign(w=weights), "b", sample_weight="w", ax=new_axes())
    heights, edges, _ = bars(ax)
    np.testing.assert_allclose(
        heights * np.diff(edges), np.histogram(frame.b, edges, weights=weights / weights.sum())[0]
    )
    xs, ys = ax.lines[0].get_data()
    parts = stats.norm(fitted.means_[:, 1], np.sqrt(fitted.covariances_[:, 1, 1])).pdf(xs[:, None])
    np.testing.assert_allclose(ys, parts @ fitted.weights_, atol=1e-3)


def test_whole_numbers_make_no_comb(rng):
    X = rng.integers(0, 90, (15_000, 1))
    heights, edges, _ = bars(plots.histogram(given([1], [[44.5]], [[[675]]]), X, ax=new_axes()))
    np.testing.assert_allclose(heights[(edges[:-1] >= -0.5) & (edges[1:] <= 89.5)], 1 / 90, rtol=0.2)


def test_a_far_outlier_does_not_squash_the_picture():
    ax = plots.clusters(given([0.9999, 0.0001], [[0, 0], [1e9, 0]], np.ones(2), "spherical"), ax=new_axes())
    assert ax.get_xlim()[1] < 10
    assert "1 light component out of view" in [text.get_text() for text in ax.texts]


def test_the_course_ends_at_the_fitted_model(fitted):
    likelihood, weights, ellipses = (plot(fitted, ax=new_axes()) for plot in OF_STEPS)
    assert likelihood.lines[0].get_ydata()[:-1].tolist() == fitted.lower_bounds_
    assert [line.get_ydata()[-1] for line in weights.lines] == pytest.approx(fitted.weights_)
    assert len(outlines(ellipses)) > 3
    paths = plots.ellipses(fitted, ("c", "a"), ax=new_axes()).lines
    np.testing.assert_allclose([path.get_xydata()[-1] for path in paths], fitted.means_[:, [2, 0]])


def test_a_stream_has_one_line_whatever_the_sizes_of_its_batches(frame):
    model = bigmm.GaussianMixture(1)
    for n_rows in 100, 20, 21, 22:
        model.partial_fit(frame[:n_rows])
    assert len(plots.likelihood(model, ax=new_axes()).lines) == 1


def test_the_criteria_are_those_of_each_candidate(frame):
    sweep = bigmm.GaussianMixture([4, 1, 2], covariance_type=["full", "diag"]).fit(frame)
    lines = {line.get_label(): line.get_xydata() for line in plots.criteria(sweep, ax=new_axes()).lines}
    for name in "bic", "aic":
        expected = [[k, getattr(sweep.candidate(f"diag-{k}"), name)(frame)] for k in (1, 2, 4)]
        np.testing.assert_allclose(lines[f"{name.upper()}, diag"], expected)
    np.testing.assert_allclose(
        lines[f"{sweep.covariance_type_}-{sweep.n_components_}"], [[sweep.n_components_, sweep.bic(frame)]]
    )


def test_a_run_finds_its_own_rows_by_its_recipe(frame, tmp_path):
    frame.to_csv(tmp_path / "rows.csv", index=False)
    source = bigmm.read(tmp_path / "rows.csv", derive="gap=a-b", where="c>0", columns=["gap", "c"])
    bigmm.GaussianMixture(2, checkpoint=tmp_path / "run.zarr").fit(source)
    points = plots.clusters(tmp_path / "run.zarr", ax=new_axes()).collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(points[:, 0]), np.sort((frame.a - frame.b)[frame.c > 0]))
    assert not plots.clusters(tmp_path / "run.zarr", n_rows=0, ax=new_axes()).collections


def test_a_copied_input_is_recognised_without_the_active_client(frame, tmp_path, monkeypatch):
    frame.to_csv(tmp_path / "rows.csv", index=False)
    bigmm.GaussianMixture(1, checkpoint=tmp_path / "run.zarr").fit(tmp_path / "rows.csv")
    os.utime(tmp_path / "rows.csv", (1, 1))
    monkeypatch.setattr(connecting, "_active_client", lambda: pytest.fail("a plot needs no cluster"))
    assert len(plots.clusters(tmp_path / "run.zarr", ax=new_axes()).collections[0].get_offsets()) == len(frame)


def test_names_stay_text():
    names = ["$x^{$ and $\\oops$", "_hidden", "long " * 200, "line\nbreak\0", "\N{MATHEMATICAL SCRIPT CAPITAL A}"]
    frame = pd.DataFrame(clusters(300, d=5)[0], columns=names)
    model, labels = bigmm.GaussianMixture(2).fit(frame), []
    for name in names:
        ax = plots.histogram(model, frame, name, ax=new_axes())
        with warnings.catch_warnings(action="error"):  # such as of a letter that no chosen font has
            ax.figure.draw_without_rendering()
        assert ax.xaxis.label.get_window_extent().width < ax.get_window_extent().width
        labels.append(ax.get_xlabel())
    assert labels[:2] + labels[3:] == [*names[:2], "line break ", names[4]]


@pytest.mark.filterwarnings("ignore::bigmm.errors.FitWarning")
@pytest.mark.parametrize("case", ["constant", "duplicate", "unlike scales", "far from zero", "spike", "one column"])
def test_awkward_columns_are_drawn(case):
    X = clusters(400)[0]
    X = {
        "constant": X * [1, 0, 0] + 7,
        "duplicate": X[:, [0, 0, 0]],
        "unlike scales": X * [1e-30, 1e30, 1],
        "far from zero": X + 1e12,
        "spike": np.vstack([X, np.ones((400, 3))]),
        "one column": X[:, :1],
    }[case]
    model = bigmm.GaussianMixture(2).fit(X)
    with warnings.catch_warnings(action="error"):
        for ax in [*(plot(model, X, ax=new_axes()) for plot in OF_ROWS), plots.ellipses(model, ax=new_axes())]:
            ax.figure.draw_without_rendering()
            assert np.isfinite(ax.viewLim.bounds).all()


def test_without_axes_a_new_figure_is_made(fitted):
    mpl.use("agg")
    made = [plot(fitted) for plot in (plots.clusters, plots.surface)]
    assert [ax.name for ax in made] == ["rectilinear", "3d"]
    assert [pyplot.figure(number) for number in pyplot.get_fignums()] == [ax.figure for ax in made]
    pyplot.close("all")


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda model: plots.clusters(model, columns=("a", "z")), "no column 'z'. It has a, b, c"),
        (lambda model: plots.clusters(model, columns=("a", 0)), "two different columns"),
        (lambda model: plots.density(model, columns="a"), "two different columns"),
        (lambda model: plots.histogram(model, column=3), "no column 3"),
        (lambda model: plots.histogram(model, n_rows=-1), "n_rows"),
        (lambda model: plots.surface(model, ax=new_axes()), "3D axes"),
        (lambda _: plots.surface(given([1], [[0]], [[[1]]])), "needs two columns"),
        (lambda _: plots.likelihood(given([1], [[0]], [[[1]]])), "no history"),
        (lambda _: plots.weights(given([1], [[0]], [[[1]]])), "not kept"),
        (lambda _: plots.criteria(given([1], [[0]], [[[1]]])), "no BIC"),
    ],
)
def test_what_cannot_be_drawn_is_explained(fitted, attempt, message):
    with pytest.raises(SettingsError, match=message):
        attempt(fitted)
    assert not pyplot.get_fignums()

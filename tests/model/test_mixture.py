import numpy as np
import pytest
from scipy.stats import entropy

from bigmm.model.criteria import mean_entropy
from bigmm.model.evaluation import Evaluator
from bigmm.model.matching import match_components
from bigmm.model.mixture import Mixture
from tests import oracle
from tests.support import assert_same_model, clusters, every_form


@every_form
def test_drawn_rows_follow_the_model(rng, form):
    model = oracle.random_model(rng, 3, 4, form)
    rows, labels = Mixture(form, *model[:3]).draw(200_000, rng)
    assert_same_model(oracle.estimate(rows, np.eye(3)[labels], form), model, 0.03)
    assert len(set(labels[:100])) == 3


@every_form
def test_entropy_follows_from_the_moments(form):
    X, model = clusters(2000, form=form, spread=2)
    mixture = Mixture(form, *model[:3])
    expected = entropy(oracle.responsibilities(X, *model), axis=1).mean()
    assert mean_entropy(mixture, Evaluator(mixture).statistics(X)) == pytest.approx(expected)


@every_form
def test_matching_undoes_a_shuffle_and_measures_the_drift(rng, form):
    weights, means, covariances, _ = oracle.random_model(rng, 5, 3, form, spread=20)
    order, shift = rng.permutation(5), np.array([0.1, 0, 0])
    other = Mixture("full", weights, means + shift, oracle.matrices(covariances, form, 5, 3)).reordered(order)
    matches = match_components(Mixture(form, weights, means, covariances), other)
    assert [order[match.other] for match in matches] == [0, 1, 2, 3, 4]
    expected = np.sqrt(np.linalg.inv(oracle.matrices(covariances, form, 5, 3))[:, 0, 0]) / 10
    np.testing.assert_allclose([match.mean_shift for match in matches], expected)


@pytest.mark.parametrize(
    ("weights", "covariance", "message"),
    [
        ([0.5], [[1, 0], [0, 1]], "add up to 1"),
        ([1], [[1, 2], [2, 1]], "positive definite"),
        ([1], [[1, 0.5], [0, 1]], "symmetric"),
        ([1], [[1, 0], [0, np.nan]], "finite"),
        ([1], [1, 1], "shape"),
    ],
)
def test_impossible_parameters_are_refused(weights, covariance, message):
    with pytest.raises(ValueError, match=message):
        Mixture.checked("full", weights, [[0, 0]], [covariance])


@pytest.mark.parametrize(("k", "d"), [(2, 197), (700, 5)])
def test_large_stacks_of_triangles_are_inverted_and_multiplied(rng, k, d):
    rows = rng.normal(size=(k, 3 * d, d))
    model = Mixture("full", np.full(k, 1 / k), np.zeros((k, d)), rows.mT @ rows / (3 * d))
    np.testing.assert_allclose(model.precisions, np.linalg.inv(model.covariances), atol=1e-9)
    step = np.tril(rng.normal(size=(k, d, d)))
    expected = np.linalg.norm(np.linalg.solve(model.roots, step), axis=2).max()
    assert model.form.relative_size(model.factors, step) == pytest.approx(expected)

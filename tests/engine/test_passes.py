import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bigmm
from bigmm.engine.passes import Passes, Size
from bigmm.engine.resources import Resources
from bigmm.engine.samples import pick_rows
from bigmm.engine.session import open_session
from bigmm.model.mixture import Mixture
from bigmm.sources.opening import as_input
from tests import oracle
from tests.support import assert_same_model, clusters, parameters, start_from

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")


def test_a_pass_serves_several_models_and_goes_on_from_any_segment(rng, monkeypatch):
    monkeypatch.setattr("bigmm.engine.passes._MOST_WORK", 2**25)  # for blocks enough to make several segments
    X, weights = rng.normal(size=(300_000, 3)), rng.uniform(size=300_000)
    models = [oracle.random_model(rng, k, 3, form) for k, form in [(1500, "diag"), (2, "full")]]
    mixtures = [Mixture(model[3], *model[:3]) for model in models]
    with open_session(Resources()) as session:
        passes = Passes(
            session, as_input(X, weights).in_place(), [Size.of(mixture) for mixture in mixtures], single=False
        )
        *earlier, whole = passes.run(mixtures)
        resumed = [list(passes.run(mixtures, partial))[-1] for partial in earlier]
    assert resumed
    np.testing.assert_allclose(whole.statistics[1].counts, weights @ oracle.responsibilities(X, *models[1]))
    for again in resumed:
        for ours, theirs in zip(again.statistics, whole.statistics, strict=True):
            np.testing.assert_array_equal(ours.second, theirs.second)


@pytest.mark.parametrize(("memory", "n_reads"), [("1GB", 2), ("32MB", 6)])
def test_blocks_are_kept_between_passes_only_if_they_fit(memory, n_reads):
    X, model = clusters(1_000_000, k=2)
    reads = []

    def count(block, block_id):
        reads.append(block_id)
        return block

    lazy = da.from_array(X, chunks=(10_000, 3)).map_blocks(count, meta=X[:0])
    fitted = bigmm.GaussianMixture(**start_from(model), algorithm="em", max_iter=4, tol=0, memory=memory).fit(lazy)
    assert fitted.n_passes_ == 6
    assert reads.count((99, 0)) == n_reads


@pytest.mark.parametrize("lazy", [False, True])
def test_a_users_own_client_does_the_work_and_gives_the_same_bits(client, lazy):
    from distributed import get_task_stream

    X = clusters(400_000, k=4)[0]
    on_threads = bigmm.GaussianMixture(4).fit(X)
    with client.as_current(), get_task_stream(client) as stream:
        on_cluster = bigmm.GaussianMixture(4).fit(da.from_array(X, chunks=70_000) if lazy else X)
    assert stream.data
    assert_same_model(parameters(on_cluster), parameters(on_threads))


def test_a_sample_that_outgrows_the_budget_changes_nothing():
    X = clusters(1_500_000, d=6, k=2)[0]
    assert_same_model(*(parameters(bigmm.GaussianMixture(2, memory=size).fit(X)) for size in ("40MB", "4GB")))


@given(st.integers(0, 2**40), st.integers(1, 300), st.integers(1, 3000), st.integers(0, 2**64))
def test_sampling_takes_one_row_of_each_run_wherever_blocks_end(first_run, stride, cut, seed):
    start, stop = first_run * stride, (first_run + 3000) * stride
    picked = pick_rows(start, stop, stride, seed)
    np.testing.assert_array_equal(picked // stride, np.arange(3000) + first_run)
    halves = pick_rows(start, start + cut, stride, seed), pick_rows(start + cut, stop, stride, seed)
    np.testing.assert_array_equal(np.concatenate(halves), picked)
    assert abs((picked % stride).mean() / stride - (stride - 1) / stride / 2) < 0.03

"""Whole fits and predictions on the GPU, through the estimator and the command line."""

import contextlib
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import dask.array
import numpy as np
import pytest
from distributed import Client

import bigmm
from bigmm.engine.gpus import GpuNeeds, Gpus
from bigmm.errors import InputError, ResourceError
from tests import oracle
from tests.support import (
    BIGMM,
    assert_same_model,
    clusters,
    every_form,
    parameters,
    run,
    run_json,
    save_zarr,
    start_from,
)

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("ignore:.*not converge")]


def em(X, model, n_steps, weights=None, device="cuda", **options):
    settings = {"algorithm": "em", "max_iter": n_steps, "tol": 0, "reg_covar": 0, "device": device}
    return bigmm.GaussianMixture(**start_from(model), **settings, **options).fit(X, sample_weight=weights)


@pytest.fixture(scope="module")
def many_blocks():
    """1.3 GB of rows, and their model."""
    X, model = clusters(100_000, d=32, k=4, form="diag", spread=2.0)
    return np.tile(X.astype("float32"), (100, 1)), model


def stored(X, store, folder):
    if store == "memmap":
        np.save(folder / "rows.npy", X)
        return np.load(folder / "rows.npy", mmap_mode="r+")
    return save_zarr(folder / "rows.zarr", X, chunks=(100_000, X.shape[1]), compressors=None) if store == "zarr" else X


@pytest.fixture
def uploads(gpu, monkeypatch):
    """The size of each array that is copied to the GPU."""
    sizes, upload = [], gpu.upload
    monkeypatch.setattr(gpu, "upload", lambda values: sizes.append(values.nbytes) or upload(values))
    return sizes


@every_form
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-9)])
def test_fit_predict_and_score_match_the_oracle(form, dtype, tolerance, uploads):
    X, model = clusters(220_000, d=5, form=form)
    X, weights = X.astype(dtype), np.random.default_rng(0).integers(4, size=len(X))
    fitted = em(X, model, 3, weights)
    assert_same_model(parameters(fitted), oracle.em(X, model, 3, weights), tolerance)
    densities, shares = oracle.log_density(X, *parameters(fitted)), oracle.responsibilities(X, *parameters(fitted))
    np.testing.assert_allclose(fitted.score_samples(X), densities, rtol=tolerance)
    np.testing.assert_allclose(fitted.predict_proba(X), shares, atol=tolerance)
    assert fitted.score(X, sample_weight=weights) == pytest.approx(np.average(densities, weights=weights), tolerance)
    assert (fitted.predict(dask.array.from_array(X, 50_000)).compute() == shares.argmax(1)).mean() > 0.9999
    assert sum(uploads) > 5 * X.nbytes


@pytest.mark.parametrize("store", ["array", "memmap", "zarr"])
def test_blocks_stay_while_they_fit_and_stream_to_the_same_bits(
    many_blocks, store, uploads, gpu, monkeypatch, tmp_path
):
    X, model = many_blocks
    source = stored(X, store, tmp_path)
    resident = em(source, model, 3)
    assert X.nbytes <= sum(uploads) < 1.01 * X.nbytes
    held = []
    monkeypatch.setattr(gpu, "release", lambda release=gpu.release: (held.append(gpu.pool.total_bytes()), release()))
    before = gpu.pool.total_bytes()
    streamed = em(source, model, 3, memory="500MB")
    assert sum(uploads) > 4 * X.nbytes
    assert held[0] - before < 500e6
    assert gpu.pool.total_bytes() - before < 10e6
    assert_same_model(parameters(streamed), parameters(resident))
    assert_same_model(parameters(resident), oracle.em(X[:100_000], model, 3), 1e-4)


def test_only_arrays_in_memory_are_pinned_and_only_during_the_fit(many_blocks, tmp_path):
    from cupy.cuda import runtime

    def is_pinned(X):
        return runtime.pointerGetAttributes(X[-50_000:].ctypes.data).type == runtime.memoryTypeHost

    X, model = many_blocks
    for source, expected in (X, True), (stored(X, "memmap", tmp_path), False):
        seen = []
        watcher = SimpleNamespace(write=lambda _, source=source, seen=seen: seen.append(is_pinned(source)))
        with contextlib.redirect_stderr(watcher):
            em(source, model, 1, memory="500MB", verbose=1)
        assert seen == [expected]
        assert not is_pinned(source)


def test_workers_give_the_bits_of_threads(many_blocks, tmp_path):
    X, model = many_blocks
    np.save(path := tmp_path / "rows.npy", X[:2_000_000])
    alone = em(path, model, 3)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        shared = em(path, model, 3)
        used = client.run(lambda: "bigmm.kernels.cuda.kernel" in sys.modules)
    assert any(used.values())
    assert_same_model(parameters(shared), parameters(alone))


def test_a_default_fit_finds_what_the_cpu_finds(uploads):
    X = clusters(2_000_000, d=8, k=6, spread=4.0)[0].astype("float32")
    on_gpu, on_cpu = (bigmm.GaussianMixture(6, device=device).fit(X) for device in ("cuda", "cpu"))
    assert on_gpu.converged_
    assert on_gpu.log_likelihood_ == pytest.approx(on_cpu.log_likelihood_, abs=1e-4)
    assert sum(uploads) > 1.2 * X.nbytes  # its largest sample went there too


def test_a_killed_run_resumes_to_the_same_bits_or_on_the_other_device(tmp_path):
    np.save(rows := tmp_path / "rows.npy", clusters(20_000, spread=1.0)[0])
    fit = "fit", rows, "-k", 3, "--algorithm", "em", "--tol", 0, "--max-iter", 3000
    whole = run_json(*fit, "--device", "cuda", "-o", tmp_path / "whole.zarr")
    for first, then, tolerance in ("cuda", "cuda", 0), ("cuda", "cpu", 1e-9), ("cpu", "cuda", 1e-9):
        path = tmp_path / f"{first}-{then}.zarr"
        kill_once_saved([*fit, "--device", first, "-o", path], path)
        assert run_json("inspect", path)["status"] == "unfinished"
        resumed = run_json("resume", path, "--device", then)
        assert resumed["n_iter"] == whole["n_iter"]
        for name in "weights", "means", "covariances":
            np.testing.assert_allclose(resumed[name], whole[name], rtol=0, atol=tolerance)


def kill_once_saved(arguments, path):
    with subprocess.Popen([*BIGMM, *map(str, arguments), "--quiet"], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not iterations_saved(path):
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL


def iterations_saved(path):
    try:
        return bigmm.load(path).n_iter_
    except bigmm.BigmmError:
        return 0


def test_a_bad_value_is_located():
    X, model = clusters(1000)
    fitted = em(X, model, 1)
    X[123, 2] = np.inf
    with pytest.raises(InputError, match="infinite value at row 123, column 2"):
        fitted.predict(X)
    X[123, 2] = 1e119  # passes the first check of the input, and overflows under so thin a model
    with pytest.raises(InputError, match=r"too large a value.* at row 123, column 2"):
        em(X, (*model[:2], model[2] * 1e-80, model[3]), 1)


@every_form
def test_rows_with_gaps_move_to_the_cpu_with_a_notice(form, caplog):
    (X, model), weights = clusters(5000, form=form), np.linspace(1, 5, 5000)
    X[100::7, 1] = np.nan
    on_gpu, on_cpu = (
        bigmm.GaussianMixture(**start_from(model), algorithm="em", max_iter=2, device=device).fit(
            X, sample_weight=weights
        )
        for device in ("cuda", "cpu")
    )
    assert_same_model(parameters(on_gpu), parameters(on_cpu))
    assert "has gaps" in caplog.text
    np.testing.assert_allclose(on_gpu.score_samples(X), on_cpu.score_samples(X), rtol=1e-9)


def test_too_little_memory_is_refused(gpu, tmp_path):
    np.save(rows := tmp_path / "rows.npy", clusters(1000)[0])
    done = run("fit", rows, "-k", 3, "--device", "cuda", "--memory", "50MB", "-o", tmp_path / "run.zarr")
    assert done.returncode == 1
    assert "of GPU memory, and 50.0 MB is allowed" in done.stderr
    with pytest.raises(ResourceError, match=r"4,000\.0 GB of GPU memory, and .* is free"):
        Gpus(None, None).plan(GpuNeeds(fixed=4 * 10**12, per_task=1), threads=1, wanted=0)
    with pytest.raises(ResourceError, match="ran out of memory"):
        gpu.empty((2**42,), "uint8")

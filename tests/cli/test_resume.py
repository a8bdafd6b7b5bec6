"""However a job is stopped, and wherever it runs, it ends in the same bits."""

import contextlib
import functools
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from tests.cluster.rig import bits
from tests.support import BIGMM, clusters, run, run_json, save_zarr, snapshot, strict_json

JOBS = {
    "em": ("-k", 24, "--algorithm", "em", "--max-iter", 12, "--tol", 0),
    "auto": ("-k", "5,6", "--covariance", "full,diag"),
}
# The real command, which saves at every chance and kills itself at its Nth sync: in mid-write.
DYING = """
import itertools, os, sys
from bigmm.cli.main import main
from bigmm.storage import pace
pace.INTERVAL, pace.MOST_OVERHEAD = 0, float(sys.argv.pop(1))
last, count, fsync = int(sys.argv.pop(1)), itertools.count(), os.fsync
os.fsync = lambda file: os.kill(os.getpid(), 9) if next(count) == last else fsync(file)
main()
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    X = clusters(1_500_000, 6, 6, spread=3)[0].astype(np.float32)
    return save_zarr(tmp_path_factory.mktemp("data") / "x.zarr", X, chunks=(20_000, 6), compressors=None)


@pytest.fixture(scope="module")
def unbroken(data):
    return functools.cache(lambda job: bits(run_json(*fit(data, job, data.parent / f"{job}.zarr"), "--threads", 2)))


def fit(data, job, output):
    return [str(part) for part in ("fit", data, *JOBS[job], "-o", output)]


@contextlib.contextmanager
def started(*command):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_line(process, words):
    assert any(words in line for line in process.stderr)


def die(arguments, at_sync, overhead=1e9):
    command = [sys.executable, "-c", DYING, str(overhead), str(at_sync), *arguments]
    return subprocess.run(command, capture_output=True).returncode


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("where", [("--threads", 1), ("--workers", 2)], ids=["one thread", "two workers"])
@pytest.mark.long
def test_the_place_does_not_change_the_bits(data, unbroken, tmp_path, job, where):
    assert bits(run_json(*fit(data, job, tmp_path / "run.zarr"), *where)) == unbroken(job)


@pytest.mark.long
def test_a_cluster_started_by_hand(data, unbroken, tmp_path):
    dask, file = [sys.executable, "-m", "dask"], str(tmp_path / "scheduler.json")
    loopback = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard", "--scheduler-file", file
    with started(*dask, "scheduler", *loopback, "--port", "0"), started(*dask, "worker", *loopback, "--no-nanny"):
        assert bits(run_json(*fit(data, "auto", tmp_path / "run.zarr"), "--scheduler-file", file)) == unbroken("auto")


@pytest.mark.long
def test_workers_listen_on_loopback_and_end_with_the_job(data, tmp_path):
    endless = *fit(data, "em", tmp_path / "run.zarr"), "--max-iter", "100000"
    with started(*BIGMM, *endless, "--workers", "2", "--verbose") as process:
        wait_for_line(process, "pass 2")
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        addresses = {c.laddr.ip for member in family for c in member.net_connections() if c.status == "LISTEN"}
        process.terminate()
        assert process.wait(30) == 143
    assert addresses == {"127.0.0.1"}
    _, alive = psutil.wait_procs(family, timeout=10)
    assert all(member.status() == psutil.STATUS_ZOMBIE for member in alive)


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.long
def test_kills_during_checkpoint_writes(data, unbroken, tmp_path, job):
    command = fit(data, job, tmp_path / "run.zarr")
    for at_sync in 0, 7, 20, 33, 46:
        assert die(command, at_sync) == -signal.SIGKILL
    stopped = run_json("inspect", tmp_path / "run.zarr")
    assert stopped["status"] == "unfinished"
    assert stopped["weights"]
    assert bits(run_json("resume", tmp_path / "run.zarr")) == unbroken(job)


@pytest.mark.parametrize("job", ["auto", pytest.param("em", marks=pytest.mark.long)])
def test_kills_at_random_moments(data, unbroken, tmp_path, job):
    n_kills, moments, output = 2, random.Random(2), tmp_path / "run.zarr"
    while n_kills:
        with started(sys.executable, "-c", DYING, "0.5", "-1", *fit(data, job, output)) as process:
            try:
                assert process.wait(moments.uniform(0.5, 2.5)) == 0, process.stderr.read()
                assert bits(run_json("inspect", output)) == unbroken(job)
                shutil.rmtree(output)
            except subprocess.TimeoutExpired:
                n_kills -= 1
    assert bits(run_json(*fit(data, job, output))) == unbroken(job)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.long
def test_a_signal_saves_the_work(data, unbroken, tmp_path, number):
    with started(*BIGMM, *fit(data, "em", tmp_path / "run.zarr"), "--verbose") as process:
        wait_for_line(process, "pass 4: 100%")
        process.send_signal(number)
        assert process.wait(30) == 128 + number
        assert "Traceback" not in process.stderr.read()
    again = run(*fit(data, "em", tmp_path / "run.zarr"), "--force", "--verbose", "--json")
    assert "pass 3" not in again.stderr
    assert bits(strict_json(again.stdout)) == unbroken("em")


@pytest.mark.long
def test_a_running_job_can_be_inspected_but_not_joined(data, tmp_path):
    command = [*fit(data, "em", tmp_path / "run.zarr"), "--max-iter", "100000"]
    assert run(*command, "--max-iter", 0).returncode == 0
    with started(*BIGMM, *command, "--force") as process:
        wait_for_line(process, "pass")
        assert run_json("inspect", tmp_path / "run.zarr")["status"] == "unfinished"
        assert "Another job is writing" in run(*command).stderr


@pytest.mark.long
def test_a_damaged_checkpoint_is_reported_and_passed_over(data, unbroken, tmp_path):
    assert run(*fit(data, "em", tmp_path / "run.zarr"), "--max-iter", 5).returncode == 0
    max(tmp_path.glob("run.zarr/checkpoints/*/c/0")).write_bytes(b"rot")
    assert "damaged or incomplete; using the one before" in run(*fit(data, "em", tmp_path / "run.zarr")).stderr
    assert bits(run_json("inspect", tmp_path / "run.zarr")) == unbroken("em")


@pytest.mark.long
def test_changed_input_is_refused_and_a_copy_accepted(data, unbroken, tmp_path):
    copy, output = shutil.copytree(data, tmp_path / "copy.zarr", copy_function=shutil.copy), tmp_path / "run.zarr"
    assert die(fit(data, "em", output), at_sync=60) == -signal.SIGKILL
    chunk, before = copy / "c/70/0", snapshot(output)
    content = chunk.read_bytes()
    chunk.write_bytes(bytes([content[0] ^ 1]) + content[1:])
    refused = run(*fit(copy, "em", output))
    assert refused.returncode == 1
    assert "values have changed" in refused.stderr
    assert snapshot(output) == before
    chunk.write_bytes(content)
    assert bits(run_json(*fit(copy, "em", output))) == unbroken("em")


@pytest.mark.long
def test_input_that_changes_under_a_fit_stops_it_with_its_work_sound(data, unbroken, tmp_path):
    copy = shutil.copytree(data, tmp_path / "copy.zarr")
    command = fit(copy, "em", tmp_path / "run.zarr")
    with started(*BIGMM, *command, "--verbose") as process:
        wait_for_line(process, "pass 2")
        os.utime(copy / "c/0/0", (time.time() + 5,) * 2)
        wait_for_line(process, "changed during the fit")
    assert bits(run_json(*command)) == unbroken("em")

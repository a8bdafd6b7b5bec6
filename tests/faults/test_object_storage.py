"""Inputs, runs and outputs in a bucket."""

import functools
import http.server
import itertools
import operator
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import bigmm
from bigmm.storage.files import encode_png, write_file
from tests.faults.conftest import FIT
from tests.faults.jobs import SELDOM, At, Now, frozen_at, hold_until, killed_at, launch, set_value, start, steps
from tests.faults.s3 import KEY, SECRET, TOKEN
from tests.faults.test_outputs import content, every_format
from tests.support import REPOSITORY, run

long = pytest.mark.long
USUAL_BLOCKS = Now(set_value, "bigmm.engine.survey", "_BLOCK_BYTES", 2**22)
LARGE_BLOCKS = Now(set_value, "bigmm.engine.rows", "BLOCK_BYTES", 2**18)


def uploaded(s3, path):
    s3.fs.put(str(path), url := f"{s3.bucket}/{path.name}", recursive=True)
    return url


def downloaded(s3, url, folder):
    s3.fs.get(url, str(path := folder / f"got-{url.rpartition('/')[2]}"), recursive=True)
    return path


def names(s3):
    return {path.split("/")[1] for path in s3.fs.find(s3.bucket)}


def test_a_fit_from_a_bucket_to_a_bucket_and_back(s3, data, unbroken, tmp_path):
    rows, stored = uploaded(s3, data / "x.parquet"), f"{s3.bucket}/runs/a.zarr"
    fields = launch("fit", rows, *FIT, "-o", stored, faults=[SELDOM, USUAL_BLOCKS]).fields
    assert fields["means"] == unbroken("parquet").fields["means"] == zarr.open(stored, mode="r")["means"][:].tolist()
    assert launch("predict", stored, rows, "-o", f"{s3.bucket}/labels.parquet", faults=[SELDOM]).code == 0
    expected = bigmm.load(stored).predict(pd.read_parquet(data / "x.parquet"))
    np.testing.assert_array_equal(pd.read_parquet(f"{s3.bucket}/labels.parquet").label, expected)
    assert names(s3) == {"x.parquet", "runs", "labels.parquet"}
    assert sorted(map(os.path.basename, s3.fs.ls(stored))) == [
        "checkpoints",
        "covariances",
        "means",
        "weights",
        "zarr.json",
    ]
    assert not any(
        secret.encode() in b"".join(s3.fs.cat(s3.fs.find(stored)).values()) for secret in (KEY, SECRET, TOKEN)
    )


@long
@pytest.mark.parametrize("ending", ["npy", "npz", "zarr", "h5", "csv", "csv.gz", "parts"])
def test_every_input_format(s3, data, unbroken, tmp_path, ending):
    url = uploaded(s3, data / f"x.{ending}") + "/*.csv" * (ending == "parts")
    job = launch("fit", url, *FIT, "-o", tmp_path / "run.zarr", faults=[SELDOM, USUAL_BLOCKS])
    assert job.bits == unbroken(ending).bits


@long
def test_an_object_that_is_rewritten_under_a_fit_stops_it(s3, data, tmp_path):
    url = uploaded(s3, data / "x.parts")
    command = "fit", url, *FIT, "-o", tmp_path / "run.zarr"
    with start(*command, faults=[At("pass", 1, hold_until, tmp_path / "go")]) as job:
        job.wait_for("holding")
        s3.fs.pipe(f"{url}/0.csv", s3.fs.cat(f"{url}/0.csv").replace(b"1", b"2"))
        (tmp_path / "go").touch()
        job.wait().assert_error("changed during the fit")
    launch(*command).assert_error("values have changed")


@long
def test_a_block_fetches_little_more_than_its_own_bytes(s3, tmp_path):
    np.save(tmp_path / "x.npy", X := np.arange(3e6).reshape(-1, 3))
    url, before = uploaded(s3, tmp_path / "x.npy"), s3.bytes_sent
    (source,) = bigmm.read(url).in_place().sources
    np.testing.assert_array_equal(source.read(1000, 41_000), X[1000:41_000])
    assert s3.bytes_sent - before < 1.5 * X[:40_000].nbytes


@long
def test_local_workers_read_their_own_blocks(s3, data, unbroken):
    """test_on_a_cluster.py has the other formats."""
    done = run("fit", uploaded(s3, data / "x.parquet"), *FIT, "--workers", 2, "-o", f"{s3.bucket}/run.zarr", "-q")
    assert (done.returncode, done.stderr) == (0, f"Warning: {unbroken('parquet').fields['warnings'][0]}\n")
    assert bigmm.load(f"{s3.bucket}/run.zarr").means_.tolist() == unbroken("parquet").fields["means"]


@long
@every_format
def test_an_output_goes_on_after_a_kill_and_is_replaced_only_by_force(s3, data, unbroken, tmp_path, ending):
    command, url = ("predict", unbroken("npy").run, data / "x.npy", "--proba", "-o"), f"{s3.bucket}/out.{ending}"
    killed = launch(*command, url, faults=[LARGE_BLOCKS, *killed_at("writing", 3)])
    assert not s3.fs.exists(url)
    assert steps(launch(*command, url, faults=[LARGE_BLOCKS]), "writing")[0] > steps(killed, "writing")[-1]
    launch(*command, tmp_path / f"whole.{ending}", faults=[LARGE_BLOCKS])
    assert content(downloaded(s3, url, tmp_path)) == content(tmp_path / f"whole.{ending}")
    launch(*command, url).assert_error("--force")
    smaller = "sample", unbroken("npy").run, "-n", 10, "--force", "-o"
    assert launch(*smaller, url).code == launch(*smaller, tmp_path / f"small.{ending}").code == 0
    assert content(downloaded(s3, url, tmp_path / "again")) == content(tmp_path / f"small.{ending}")
    assert names(s3) == {f"out.{ending}"}
    theirs = uploaded(s3, data / f"x.{ending}")
    launch(*smaller, theirs).assert_error("not rows that bigmm wrote")


@long
def test_a_large_output_is_joined_by_the_server(s3, tmp_path):
    command, blocks = (
        ("generate", "-n", "1M", "-d", 5, "-k", 2, "-o"),
        Now(set_value, "bigmm.engine.rows", "BLOCK_BYTES", 2**21),
    )
    parts = Now(set_value, "bigmm.storage.tapes", "PART_BYTES", 5 * 2**20)
    launch(*command, f"{s3.bucket}/x.npy", faults=[blocks, parts, *killed_at("writing", 6)])
    assert steps(launch(*command, f"{s3.bucket}/x.npy", faults=[blocks, parts]), "writing")[0] > 700_000
    launch(*command, tmp_path / "x.npy", faults=[blocks])
    assert s3.fs.cat(f"{s3.bucket}/x.npy") == content(tmp_path / "x.npy")


@long
def test_a_store_that_was_half_copied_into_place_cannot_be_opened_and_is_completed(s3, data, unbroken, tmp_path):
    command, url = ("predict", unbroken("npy").run, data / "x.npy", "-o"), f"{s3.bucket}/out.zarr"
    s3.refusal = lambda r: "/out.zarr/label/zarr.json" in r["PATH_INFO"] and r["REQUEST_METHOD"] == "PUT" and DOWN
    launch(*command, url, faults=[LARGE_BLOCKS, SELDOM]).assert_error("Cannot write", "out.zarr")
    assert s3.fs.find(url)
    assert not s3.fs.exists(f"{url}/zarr.json")
    s3.refusal = None
    assert launch(*command, url, faults=[LARGE_BLOCKS, SELDOM]).code == 0
    launch(*command, tmp_path / "whole.zarr", faults=[LARGE_BLOCKS])
    assert content(downloaded(s3, url, tmp_path)) == content(tmp_path / "whole.zarr")
    assert names(s3) == {"out.zarr"}


DOWN, DENIED = ("503 Service Unavailable", "ServiceUnavailable"), ("403 Forbidden", "AccessDenied")
PATIENT = Now(set_value, "bigmm.storage.locks", "TERM", 100)  # so that a loaded machine is not taken for a dead one


@long
@pytest.mark.parametrize("name", ["fit", "predict"])
def test_a_live_job_keeps_a_second_out(s3, data, unbroken, tmp_path, name):
    command, stage = {
        "fit": (("fit", data / "x.npy", *FIT, "-o", f"{s3.bucket}/run.zarr"), "reading"),
        "predict": (("predict", unbroken("npy").run, data / "x.npy", "-o", f"{s3.bucket}/out.csv"), "writing"),
    }[name]
    with start(*command, faults=[SELDOM, At(stage, 2, hold_until, tmp_path / "go")]) as first:
        first.wait_for("holding")
        launch(*command, "--force", faults=[PATIENT]).assert_error("Another job is writing", command[-1])
        (tmp_path / "go").touch()
        assert first.fields["n_rows"] == 40_000


@long
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_requeued_job_gets_in_by_itself(s3, data, unbroken, number):
    launch("fit", data / "x.npy", *FIT, "-o", f"{s3.bucket}/run.zarr", faults=killed_at("pass", 3, number))
    resumed = launch("resume", f"{s3.bucket}/run.zarr")
    assert resumed.bits == unbroken("npy").bits
    assert not steps(resumed, "pass 2")
    assert ("leased to another job" in resumed.stderr) == (number == signal.SIGKILL)


@long
def test_of_several_jobs_that_find_a_dead_lease_one_gets_it(s3, data, unbroken, tmp_path):
    command = "fit", data / "x.npy", *FIT, "-o", f"{s3.bucket}/run.zarr"
    launch(*command, faults=killed_at("pass", 1))
    held = [At("pass", 1, hold_until, tmp_path / "go"), Now(set_value, "bigmm.storage.locks", "TERM", 5)]
    with start(*command, faults=held) as a, start(*command, faults=held) as b, start(*command, faults=held) as c:
        for job in a, b, c:
            job.wait_for("holding", "Another job is writing")
        (winner,) = [job for job in (a, b, c) if "holding" in job.stderr]
        (tmp_path / "go").touch()
        assert winner.bits == unbroken("npy").bits


@long
def test_a_job_that_wakes_to_find_its_lease_taken_writes_nothing(s3, data, unbroken, tmp_path):
    command = "fit", data / "x.npy", *FIT, "-o", f"{s3.bucket}/run.zarr"
    with start(*command, faults=frozen_at("pass 3", 1)) as sleeper:
        sleeper.wait_for("pass 3")
        assert launch(*command, "--scratch", tmp_path / "other-machine").bits == unbroken("npy").bits
        before = s3.fs.cat(s3.fs.find(s3.bucket))
        sleeper.send(signal.SIGCONT)
        sleeper.wait().assert_error("Another job took over")
    assert s3.fs.cat(s3.fs.find(s3.bucket)) == before


@long
@pytest.mark.parametrize("what", ["input", "run", "output"])
def test_a_server_that_goes_away(s3, data, unbroken, tmp_path, what):
    command, stage = {
        "input": (("fit", uploaded(s3, data / "x.zarr"), *FIT, "-o", tmp_path / "run.zarr"), "reading"),
        "run": (("fit", data / "x.zarr", *FIT, "-o", f"{s3.bucket}/run.zarr"), "pass"),
        "output": (("predict", unbroken("npy").run, data / "x.npy", "-o", f"{s3.bucket}/out.npy"), "writing"),
    }[what]
    with start(*command, faults=[At(stage, 1 + (what != "input"), hold_until, tmp_path / "go")]) as job:
        job.wait_for("holding")
        s3.down()
        (tmp_path / "go").touch()
        job.wait().assert_error(s3.bucket, "once the disk or server is back")
    s3.up()
    again = launch(*command)
    if what == "output":
        assert steps(again, "writing")[0] > steps(job, "writing")[1]
        assert np.load(downloaded(s3, command[-1], tmp_path)).shape == (40_000, 2)
    else:
        assert again.bits == unbroken("zarr").bits


@long
def test_a_server_that_fails_now_and_then_goes_unnoticed(s3, data, unbroken):
    url, count = uploaded(s3, data / "x.parquet"), itertools.count(1)
    s3.refusal = lambda _: next(count) % 23 == 0 and DOWN
    job = launch("fit", url, *FIT, "-o", f"{s3.bucket}/run.zarr")
    assert job.bits == unbroken("parquet").bits
    assert next(count) > 100


def without_s3fs():
    import fsspec

    sys.modules["s3fs"] = None
    sys.modules["fsspec.registry"]._registry.pop("s3", None)
    fsspec.AbstractFileSystem.clear_instance_cache()


@pytest.mark.parametrize("role", ["run", *(pytest.param(role, marks=long) for role in ("input", "output"))])
@pytest.mark.parametrize("trouble", ["no such bucket", "access is denied", "bigmm[s3]", "holds credentials"])
def test_what_cannot_be_reached_is_explained_without_secrets(s3, data, unbroken, tmp_path, role, trouble):
    bucket = {"no such bucket": "s3://absent", "holds credentials": f"s3://{KEY}:{SECRET}@bucket"}.get(
        trouble, s3.bucket
    )
    command = {
        "input": ("fit", f"{bucket}/x.csv", *FIT, "-o", tmp_path / "run.zarr"),
        "run": ("fit", data / "x.npy", *FIT, "-o", f"{bucket}/run.zarr"),
        "output": ("convert", data / "x.npy", "-o", f"{bucket}/out.csv"),
    }[role]
    s3.refusal = lambda _: trouble == "access is denied" and DENIED
    job = launch(*command, "--verbose", faults=[Now(without_s3fs)] * (trouble == "bigmm[s3]"))
    assert job.code == 1
    assert trouble in job.stderr.splitlines()[-1]
    assert not any(secret in job.stderr for secret in (KEY, SECRET, TOKEN, "secret+key"))
    s3.refusal = None
    assert not s3.fs.exists("absent")


@pytest.mark.parametrize("status", [503, *(pytest.param(status, marks=long) for status in (200, 403, 404))])
def test_the_password_and_signature_of_a_url_go_nowhere(data, tmp_path, status):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            """Serves ranges until the job is under way, and then answers with the status."""
            if (tmp_path / "go").exists() and status != 200:
                return self.send_error(status)
            whole = (data / "x.npy").read_bytes()
            first, _, last = self.headers.get("Range", f"=0-{len(whole)}").partition("=")[2].partition("-")
            body = whole[int(first) : int(last) + 1]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(whole)}")
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))
            return None

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://ann:hunter2@127.0.0.1:{server.server_port}/x.npy?signature=hunter3"
        faults = [
            At("reading", 1, Path.touch, tmp_path / "go"),
            Now(set_value, "bigmm.engine.survey", "_BLOCK_BYTES", 2**20),
        ]
        job = launch("fit", url, *FIT, "-o", tmp_path / "run.zarr", "--verbose", faults=faults)
        server.shutdown()
    assert job.code == (status != 200), job.stderr
    assert status == 200 or "/x.npy cannot be read" in job.stderr.splitlines()[-1]
    shown = job.stderr + str(job.fields if status == 200 else "")
    assert b"hunter" not in functools.reduce(operator.add, content(tmp_path / "run.zarr").values(), shown.encode())


def test_a_single_file_is_written_to_a_path_or_a_bucket(s3, tmp_path):
    for text in b"first", b"second":
        write_file(tmp_path / "new/report.html", text)
        write_file(f"{s3.bucket}/new/report.html", text)
    assert content(tmp_path / "new") == {Path("report.html"): s3.fs.cat(f"{s3.bucket}/new/report.html")}
    assert (tmp_path / "new/report.html").read_bytes() == b"second"
    with pytest.raises(bigmm.BigmmError, match="no such bucket"):
        write_file("s3://absent/report.html", b"")


@long
@pytest.mark.parametrize("name", ["report", "segment"])
def test_a_page_or_a_picture_in_a_bucket(s3, unbroken, tmp_path, name):
    (picture := tmp_path / "in.png").write_bytes(encode_png(np.eye(20, dtype=np.uint8) * 200))
    command, file = {
        "report": (("report", unbroken("npy").run, "--no-rows", "--title", "A", "-o"), "out.html"),
        "segment": (("segment", uploaded(s3, picture), "-k", 2, "-o"), "out.png"),
    }[name]
    url = f"{s3.bucket}/{file}"
    assert launch(*command, url).fields["output"] == url
    launch(*command, url).assert_error("--force")
    assert launch(*command, url, "--force").code == 0
    assert s3.fs.cat(url).rstrip().endswith(b"</html>" if name == "report" else b"IEND\xaeB`\x82")
    for theirs in b"", b"the user's own":
        s3.fs.pipe(url, theirs)
        launch(*command, url, "--force").assert_error("not a file that bigmm wrote")
    launch(*command, f"s3://absent/{file}").assert_error("no such bucket")


@long
def test_the_pipeline(s3, data):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    command = ["sh", REPOSITORY / "pipelines/object_storage.sh", uploaded(s3, data / "x.parts"), f"{s3.bucket}/results"]
    for _ in range(2):  # as after a requeue
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"PATH": path}, timeout=600)
    labels, model = pd.read_parquet(f"{s3.bucket}/results/labels.parquet"), bigmm.load(f"{s3.bucket}/results/run.zarr")
    assert model.n_components_ == 3
    np.testing.assert_array_equal(labels.label, model.predict(pd.read_parquet(data / "x.parquet")))

"""From a user's own files to rows that join to them."""

import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import bigmm
from tests.cluster.rig import until
from tests.support import BIGMM, clusters, run, run_json, snapshot

TABLE = pd.DataFrame(clusters(3000)[0], columns=["u", "g", "r"])
TABLE.insert(0, "id", 2**60 + np.arange(3000))
TABLE["code"], TABLE["label"] = [f"{i:05d}x"[: 5 + i % 2] for i in range(3000)], "plain"
TABLE.loc[:3, "label"] = ["=1+1", "@sum", "-1.5", 'say "a,b"']
RECIPE = "--derive", "gr=g-r", "--where", "u<1", "--exclude", "id,g,code"
PASSES = (TABLE.u < 1).to_numpy()


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    TABLE.to_csv(folder / "all.csv")
    (folder / "parts").mkdir()
    for start in 0, 1000, 2000:
        TABLE[start:][:1000].to_parquet(folder / f"parts/{start}.parquet")
    return folder, run_json("fit", "all.csv", *RECIPE, "-k", 3, "-o", "run.zarr", cwd=folder)


@pytest.fixture
def fields(fitted, monkeypatch):
    monkeypatch.chdir(fitted[0])
    return fitted[1]


def test_the_summary_accounts_for_every_column_and_row(fields):
    assert (fields["columns"], fields["n_rows"], fields["n_rows_left_out"]) == (
        ["u", "r", "gr"],
        PASSES.sum(),
        (~PASSES).sum(),
    )
    excluded = dict.fromkeys(["id", "g", "code"], "excluded")
    assert fields["columns_left_out"] == {"Unnamed: 0": "a row index", "label": "text", **excluded}
    assert "Columns used: u, r, gr\nLeft out (a row index): Unnamed: 0\n" in run("inspect", "run.zarr").stdout
    scored = run_json("score", "run.zarr", "parts")
    assert (scored["n_rows"], scored["bic"]) == (fields["n_rows"], pytest.approx(fields["bic"]))


def test_a_finished_run_is_not_staged_again_and_another_recipe_is_refused(fields):
    command = "fit", "all.csv", *RECIPE, "-k", 3, "-o", "run.zarr", "--scratch", "all.csv/no-such-folder"
    assert run_json(*command) == fields
    assert "fitted with --where 'u<1', not --where 'u<2'" in run(*command, "--where", "u<2").stderr


@pytest.mark.parametrize(("data", "ending"), [("all.csv", "parquet"), ("parts", "csv"), ("parts/*", "zarr")])
def test_kept_columns_come_through_unchanged_beside_their_rows(fields, tmp_path, data, ending):
    command = "predict", "run.zarr", data, "--keep", "id,code,label,@file,@row", "-o", (out := tmp_path / f"o.{ending}")
    done = run(*command)
    if ending == "zarr":
        found = pd.DataFrame({name: array[:].tolist() for name, array in zarr.open(out, mode="r").arrays()})
    else:
        found = pd.read_csv(out) if ending == "csv" else pd.read_parquet(out)
        assert ending != "csv" or run(*command, "--force").returncode == 0
    labels = TABLE.label.replace({"=1+1": "'=1+1", "@sum": "'@sum"}) if ending == "csv" else TABLE.label
    assert ("apostrophe" in done.stderr) == (ending == "csv")
    assert [found[name].tolist() for name in ("id", "code", "input_label")] == [[*TABLE.id], [*TABLE.code], [*labels]]
    places = [("all.csv", i) if data == "all.csv" else (f"{i // 1000 * 1000}.parquet", i % 1000) for i in range(3000)]
    assert [(Path(file).name, row) for file, row in zip(found["@file"], found["@row"], strict=True)] == places
    expected = bigmm.load("run.zarr").predict(TABLE.assign(gr=TABLE.g - TABLE.r)[["u", "r", "gr"]].to_numpy())
    np.testing.assert_array_equal(found.label, np.where(PASSES, expected, -1))
    np.testing.assert_array_equal(found.log_density.isna(), ~PASSES)


def test_a_rows_place_alone_can_be_kept(fields, tmp_path):
    run_json("predict", "run.zarr", "parts", "--keep", "@row", "--where", "1", "-o", tmp_path / "out.parquet")
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert (found["@row"].tolist(), found.label.min()) == ([*range(1000)] * 3, 0)


@pytest.mark.long
def test_a_converted_copy_has_its_names_and_gives_the_same_model(fields, tmp_path):
    run_json("convert", "parts", *RECIPE, "-o", tmp_path / "copy.zarr")
    again = run_json("fit", tmp_path / "copy.zarr", "-k", 3, "-o", tmp_path / "run.zarr")
    assert (again["columns"], again["means"]) == (fields["columns"], fields["means"])
    for _ in range(2):
        run_json("sample", tmp_path / "run.zarr", "-n", 5, "-o", tmp_path / "drawn.csv", "--force")
    assert list(pd.read_csv(tmp_path / "drawn.csv")) == fields["columns"]


def wait_for(condition, job):
    until(lambda: condition() or job.poll() is not None, every=0.01)
    assert condition()


@pytest.mark.parametrize(
    "ending", ["csv", *(pytest.param(e, marks=pytest.mark.long) for e in ("parquet", "h5", "npz"))]
)
@pytest.mark.long
def test_the_same_bits_after_a_kill_and_on_workers_and_nothing_left_behind(tmp_path, ending):
    table = pd.DataFrame(clusters(150_000, d=4, spread=1.0)[0], columns=[*"abcd"]).assign(w=np.arange(150_000) % 3)
    save = {
        "csv": lambda path: table.round(4).to_csv(path),
        "parquet": lambda path: table.to_parquet(path, row_group_size=20_000),
        "h5": lambda path: table.to_hdf(path, key="table"),
        "npz": lambda path: np.savez_compressed(path, **table),
    }
    save[ending](data := tmp_path / f"data.{ending}")
    scratch, killed = tmp_path / "scratch", tmp_path / "killed.zarr"
    command = "fit", data, "--weights", "w", "-k", 6, "--algorithm", "em", "--tol", 0, "--max-iter", 60
    command = (*command, "--scratch", scratch)
    with subprocess.Popen([*BIGMM, *map(str, command), "-q", "-o", killed]) as job:
        wait_for((killed / "checkpoints/00000001/zarr.json").exists, job)
        job.send_signal(signal.SIGKILL)
    staged = list(scratch.glob("*"))
    assert [folder.stat().st_mode & 0o777 for folder in staged] == [0o700] * (ending in ("csv", "npz"))
    resumed = run_json("resume", killed, "--scratch", scratch, "--workers", 2)
    unbroken = run_json(*command, "-o", tmp_path / "unbroken.zarr")
    assert [resumed[name] for name in ("means", "covariances", "bic")] == [
        unbroken[n] for n in ("means", "covariances", "bic")
    ]
    assert not list(scratch.glob("*"))


def test_changed_text_is_refused_and_the_run_left_alone(tmp_path):
    TABLE.to_csv(data := tmp_path / "data.csv")
    bigmm.GaussianMixture(2, checkpoint=tmp_path / "run.zarr").fit(bigmm.read(data, columns=["u", "g"]))
    before = snapshot(tmp_path / "run.zarr")
    TABLE[::-1].to_csv(data)
    done = run("fit", data, "--columns", "u,g", "-k", 2, "-o", tmp_path / "run.zarr")
    assert (done.returncode, "values have changed" in done.stderr) == (1, True)
    assert snapshot(tmp_path / "run.zarr") == before

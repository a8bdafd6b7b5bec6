import os
import pty
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import zarr

import bigmm
from tests import oracle
from tests.support import BIGMM, assert_same_model, clusters, parameters, run, run_json, save_zarr, snapshot

X = clusters(3000)[0]


def model_in(fields):
    return *(np.array(fields[name]) for name in ("weights", "means", "covariances")), fields["covariance_type"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    return folder, run_json("fit", save_zarr(folder / "x.zarr", X), "-k", 3, "-o", folder / "run.zarr")


@pytest.fixture
def fields(original, tmp_path, monkeypatch):
    """The JSON of a finished run.zarr, which lies with its x.zarr in the working directory."""
    shutil.copytree(original[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return original[1]


def test_every_figure_of_a_fit_belongs_to_its_model(fields):
    likelihood = oracle.log_density(X, *model_in(fields)).mean()
    expected = {
        "log_likelihood": likelihood,
        "bic": -6000 * likelihood + 29 * np.log(3000),
        "aic": -6000 * likelihood + 58,
    }
    for reported in fields, run_json("score", "run.zarr", "x.zarr"):
        assert {name: reported[name] for name in expected} == pytest.approx(expected)
    described = [fields[name] for name in ("status", "converged", "n_rows", "n_features", "columns", "warnings")]
    assert described == ["finished", True, 3000, 3, None, []]
    assert_same_model(model_in(fields), parameters(bigmm.GaussianMixture(3).fit(X)))
    assert_same_model(model_in(fields), parameters(bigmm.load("run.zarr")))


def test_a_finished_run_gives_its_result_again(fields):
    assert run_json("fit", "x.zarr", "-k", 3, "-o", "run.zarr", "--threads", 1) == fields
    assert run_json("resume", "run.zarr") == fields
    assert run_json("inspect", "run.zarr").items() >= fields.items()
    assert f"{fields['weights'][0]:.4f}" in run("inspect", "run.zarr").stdout


@pytest.mark.parametrize("ending", [".zarr", ".npy", ".parquet", ".csv"])
def test_predictions_in_every_format(fields, ending):
    run_json("predict", "run.zarr", "x.zarr", "--proba", "-o", f"out{ending}")
    if ending == ".zarr":
        table = np.column_stack(
            [zarr.open("out.zarr", mode="r")[name][:] for name in ("label", "log_density", "proba")]
        )
    else:
        table = {".npy": np.load, ".parquet": pd.read_parquet, ".csv": pd.read_csv}[ending](f"out{ending}")
        assert ending == ".npy" or list(table) == ["label", "log_density", "proba_0", "proba_1", "proba_2"]
    shares = oracle.responsibilities(X, *model_in(fields))
    expected = np.column_stack([shares.argmax(1), oracle.log_density(X, *model_in(fields)), shares])
    np.testing.assert_allclose(table, expected, atol=1e-10)


def test_generated_rows_are_fitted_back_to_their_model_and_predicted_in_order(tmp_path):
    generate = "generate", "-n", "1.2M", "-d", 5, "-k", 4, "--covariance", "diag"
    run_json(*generate, "-o", "x.zarr", "--model", "truth.zarr", cwd=tmp_path)
    run_json(*generate, "-o", "x.npy", "--threads", 1, cwd=tmp_path)
    rows = np.load(tmp_path / "x.npy")
    np.testing.assert_array_equal(zarr.open(tmp_path / "x.zarr", mode="r")[:], rows, strict=True)
    fields = run_json("fit", "x.zarr", "-k", 4, "--covariance", "diag", "-o", "run.zarr", cwd=tmp_path)
    matches = run_json("inspect", "run.zarr", "--against", "truth.zarr", cwd=tmp_path)["matches"]
    assert [match["mean_shift"] < 0.02 for match in matches] == [True] * 4
    run_json("predict", "run.zarr", "x.npy", "-o", "out.zarr", "--memory", "100MB", cwd=tmp_path)
    densities = zarr.open(tmp_path / "out.zarr", mode="r")["log_density"][:]
    np.testing.assert_allclose(densities, oracle.log_density(rows, *model_in(fields)), atol=1e-4)


def test_sampled_rows_follow_the_model(fields):
    run_json("sample", "run.zarr", "-n", "200k", "-o", "drawn.npy")
    assert_same_model(oracle.em(np.load("drawn.npy"), model_in(fields)), model_in(fields), 0.03)


@pytest.mark.long
def test_a_sweep_shows_its_table_and_every_candidate_is_usable(fields):
    shown = run("fit", "x.zarr", "-k", "1..2,4", "--covariance", "full,diag", "-o", "sweep.zarr").stdout
    assert len(re.findall(r"(full|diag)-\d", shown)) == 6
    other = run_json("inspect", "sweep.zarr", "--candidate", "diag-2")
    assert np.shape(other["covariances"]) == (2, 3)
    assert run_json("score", "sweep.zarr", "x.zarr", "--candidate", "diag-2")["bic"] == pytest.approx(other["bic"])


def test_tonights_components_are_last_nights(fields):
    backwards = [part[::-1] for part in model_in(fields)[:3]]
    bigmm.GaussianMixture.from_parameters(*backwards).save("last-night.zarr")
    assert_same_model(
        model_in(run_json("fit", "x.zarr", "--init-model", "last-night.zarr", "-o", "new.zarr")), backwards, 1e-3
    )


@pytest.mark.long
def test_a_fit_that_did_not_converge_says_how_to_carry_on(fields):
    command = "fit", "x.zarr", "-k", 3, "--algorithm", "em", "-o"
    stopped = run(*command, "short.zarr", "--max-iter", 2)
    assert stopped.returncode == 0
    assert "did not converge in 2 iterations. Raise --max-iter" in stopped.stderr
    assert run_json("resume", "short.zarr", "--max-iter", 1000) == run_json(*command, "unbroken.zarr")


def test_another_file_of_the_same_size_and_time_is_other_data(fields):
    for name, rows in ("a.npy", X), ("b.npy", X + 100):
        np.save(name, rows)
        os.utime(name, (0, 10**9))
    run_json("fit", "a.npy", "-k", 3, "-o", "new.zarr")
    assert "values have changed" in run("fit", "b.npy", "-k", 3, "-o", "new.zarr").stderr


def test_the_summary_counts_the_gaps(fields):
    rows = X.copy()
    rows[:30, 0] = rows[20:25, 2] = np.nan
    np.save("gaps.npy", rows)
    assert (
        "Gaps, marginalised: 35 in 30 rows, in x0 (30), x2 (5)"
        in run("fit", "gaps.npy", "-k", 3, "-o", "g.zarr").stdout
    )


def test_force_spares_predictions_that_the_user_has_added_to(fields):
    run_json(*(command := ("predict", "run.zarr", "x.zarr", "-o", "out.zarr", "--force")))
    zarr.open("out.zarr", mode="r+").create_array("notes", data=np.ones(3))
    assert "not rows that bigmm wrote" in run(*command).stderr


def test_force_replaces_a_run(fields):
    assert run_json("fit", "x.zarr", "-k", 2, "-o", "run.zarr", "--force")["n_components"] == 2
    assert zarr.open("run.zarr", mode="r")["weights"].shape == (2,)


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("fit typo.zarr -k 3 -o new.zarr", 1, "typo.zarr does not exist"),
        ("fit x.zarr -k 3001 -o new.zarr", 1, "fewer than the 3001 components"),
        ("fit bad.npy -k 3 -o new.zarr", 1, "bad.npy has an infinite value at row 2999, column 1"),
        ("convert bad.npy -o new.zarr", 1, "bad.npy has an infinite value at row 2999, column 1"),
        ("fit bad.npy -k 3 -o run.zarr --force", 1, "an infinite value"),
        ("fit x.zarr -k 3 -o new.zarr --memory 1MB", 1, "Raise --memory"),
        ("fit x.zarr -k 4 -o run.zarr", 1, r"components \(-k\) 3, not 4"),
        ("fit x.zarr -k 3 -o run.zarr --seed 1", 1, "--seed"),
        ("fit x.zarr x.zarr -k 3 -o run.zarr", 1, "other data: 3,000 x 3 float64, not 6,000"),
        ("fit x.zarr -k 3 -o x.zarr --force", 1, "overlaps the input"),
        ("fit x.zarr -k 3 -o bad.npy --force", 1, "not a bigmm run"),
        ("fit x.zarr -o new.zarr", 2, "how many components"),
        ("fit x.zarr -k 5..2 -o new.zarr", 2, "a range"),
        ("fit x.zarr -k 3 -o run.zarr --covariance round --force", 2, "no covariance type 'round'"),
        ("fit x.zarr -k 2..3 -o new.zarr --candidate 9", 2, "Choose from full-2, full-3"),
        ("resume typo.zarr", 1, "does not exist"),
        ("inspect x.zarr", 1, "not a bigmm run"),
        ("predict run.zarr bad.npy -o out.csv", 1, "row 2999, column 1"),
        ("predict run.zarr x.zarr -o out.xlsx", 2, "format of out.xlsx"),
        ("predict run.zarr x.zarr -o run.zarr --force", 1, "overlaps the input"),
        ("generate -n 10 -d 2 -k 2 -o x.zarr --force", 1, "not rows that bigmm wrote"),
    ],
)
def test_a_refusal_is_one_message_and_touches_nothing(fields, tmp_path, command, code, message):
    np.save("bad.npy", np.concatenate([X[:-1], [[0, np.inf, 0]]]))
    before = snapshot(tmp_path), set(tmp_path.iterdir())
    done = run(*command.split(), "--quiet")
    assert (done.returncode, done.stdout) == (code, "")
    assert re.search(f"Error: .*{message}", done.stderr.splitlines()[-1])
    assert "Traceback" not in done.stderr
    assert (snapshot(tmp_path), set(tmp_path.iterdir())) == before


@pytest.mark.long
def test_a_log_gets_timestamped_lines_and_a_terminal_a_bar(fields):
    command = "fit", "x.zarr", "-k", "3", "-o", "run.zarr", "--force"
    assert re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d  .*rows/s", run(*command).stderr)
    assert run(*command, "--quiet").stderr == ""
    reader, terminal = pty.openpty()
    subprocess.run([*BIGMM, *command], stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    os.close(terminal)
    assert b"reading [" in os.read(reader, 10_000)


def test_help_imports_nothing_heavy():
    script = "import sys, bigmm.cli.main; assert not {'numpy', 'dask', 'zarr', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_tables_are_read_and_written_without_importing_pandas(fields):
    pd.DataFrame(X[:1], columns=["a", "b", "c"]).to_csv("one.csv", index=False)
    commands = "convert one.csv -o one.parquet", "predict run.zarr one.parquet -o labels.csv"
    commands += ("anomalies run.zarr one.csv -o odd.parquet",)
    script = (
        "import sys, bigmm.cli.main as cli\n"
        "for command in sys.argv[1:]: cli.main(command.split(), standalone_mode=False)\n"
        "assert 'pandas' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script, *commands], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert "Wrote 1 row to labels.csv" in done.stdout

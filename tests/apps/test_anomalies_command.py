import numpy as np
import pandas as pd
import pytest
import zarr

import bigmm
from tests.support import clusters, run, run_json, snapshot

TABLE = pd.DataFrame(clusters(6000)[0], columns=["=u", "g", "r"]).assign(id=[f"{i:05d}" for i in range(6000)])
TABLE.loc[4500, "=u"] = 40
TABLE.loc[4600, ["g", "r"]] = 50, 60  # far out, but it fails the cut


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("anomalies")
    TABLE[3000:].to_csv(folder / "new.csv", index=False)
    TABLE[:3000].to_parquet(folder / "old.parquet")
    rows = bigmm.read(folder / "old.parquet", derive="gr=g-r", where="r<30", exclude=["id", "g"])
    bigmm.GaussianMixture(3, checkpoint=folder / "run.zarr").fit(rows)
    return folder


def test_the_recipe_is_replayed_and_names_stay_text(folder, tmp_path):
    arguments = "anomalies", "run.zarr", "new.csv", "--keep", "id", "-o", tmp_path / "odd.csv"
    fields = run_json(*arguments, cwd=folder)
    found = pd.read_csv(tmp_path / "odd.csv", dtype={"id": str}).set_index("row")
    assert (fields["n_rows"], fields["n_rows_left_out"], fields["quantile"]) == (2999, 1, 0.01)
    assert 15 < fields["n_flagged"] == len(found) < 60
    assert found.id.tolist() == TABLE.id[3000 + found.index].tolist()
    assert found.loc[1500, ["column_1", "value_1"]].tolist() == ["'=u", 40]
    assert 1600 not in found.index
    assert found.score.min() > fields["threshold"]
    assert run_json(*arguments, "--top", 5, "--force", cwd=folder)["n_flagged"] == 5


def read_back(path):
    if path.suffix == ".zarr":
        return {name: array[:] for name, array in zarr.open_group(path, mode="r").arrays()}
    if path.suffix == ".npy":
        return dict(zip(["row", "score", "column_1"], np.load(path).T, strict=False))
    return pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)


@pytest.mark.parametrize(
    "ending", ["zarr", *(pytest.param(ending, marks=pytest.mark.long) for ending in ("npy", "parquet", "csv"))]
)
@pytest.mark.parametrize("n_odd", [0, 70_000])
def test_each_format_holds_no_rows_or_many(tmp_path, ending, n_odd):
    bigmm.GaussianMixture.from_parameters([1], [[0, 0]], [np.eye(2)]).save(tmp_path / "model.zarr")
    X = np.zeros((200_000, 2))
    X[: 2 * n_odd : 2, 1] = 9
    np.save(tmp_path / "rows.npy", X)
    run_json("anomalies", "model.zarr", "rows.npy", "-o", f"odd.{ending}", cwd=tmp_path)
    found = read_back(tmp_path / f"odd.{ending}")
    np.testing.assert_array_equal(found["row"], np.arange(n_odd) * 2)
    assert list(found["column_1"]) == [1 if ending == "npy" else "x1"] * n_odd


@pytest.mark.long
@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("new.csv --top 3 --quantile 0.1 -o odd.csv", 2, "not both"),
        ("new.csv --quantile 1 -o odd.csv", 2, "between 0 and 1"),
        ("new.csv --keep id -o odd.npy", 2, "no room for --keep"),
        ("new.csv --keep absent -o odd.csv", 1, "absent"),
        ("new.csv -o new.csv --force", 1, "overlaps the input"),
    ],
)
def test_a_refusal_writes_nothing(folder, arguments, code, message):
    before = snapshot(folder)
    done = run("anomalies", "run.zarr", *arguments.split(), "--quiet", cwd=folder)
    assert (done.returncode, message in done.stderr, snapshot(folder)) == (code, True, before)


@pytest.mark.long
def test_a_small_budget_suffices_even_if_every_row_is_odd(tmp_path):
    X = clusters(1_000_000, 8, 8)[0].astype(np.float32)
    bigmm.GaussianMixture(8, checkpoint=tmp_path / "run.zarr").fit(X[:5000])
    np.save(tmp_path / "far.npy", X + 100)
    fields = run_json("anomalies", "run.zarr", "far.npy", "-o", "odd.parquet", "--memory", "100MB", cwd=tmp_path)
    assert fields["n_flagged"] == len(X)

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from tests.pipelines.running import shown_by
from tests.support import REPOSITORY


def test_the_demo(tmp_path):
    shown = shown_by("demo.sh", tmp_path, "100k")
    assert "Converged" in shown
    shifts = re.findall(r"^ +\d +\d +([\d.]+) ", shown, re.MULTILINE)
    assert [float(shift) < 0.1 for shift in shifts] == [True] * 8


@pytest.mark.long
def test_choosing_k_on_the_sample_data(tmp_path):
    shown = shown_by("choose_k.py", REPOSITORY / "data/sample.npy", tmp_path / "run.zarr")
    assert re.search(r"full-4 .* chosen", shown)


@pytest.mark.long
def test_raw_files_become_labels(tmp_path, rng):
    truth = rng.integers(3, size=3000)
    table = pd.DataFrame(rng.normal(size=(3000, 3)) + 12 * truth[:, None], columns=["mass", "size", "age"])
    table.iloc[::50, 1] = -999
    table.insert(0, "id", np.arange(3000) + 10**6)
    (raw := tmp_path / "raw").mkdir()
    for day in range(3):
        table[1000 * day : 1000 * (day + 1)].to_csv(raw / f"day-{day}.csv.gz", index=False)
    shown_by("laptop.sh", raw, results := tmp_path / "my results")
    labels = pd.read_csv(results / "labels.csv")
    assert labels.id.tolist() == table.id.tolist()
    assert adjusted_rand_score(labels.label, truth) == 1
    assert sorted(path.name for path in results.iterdir()) == ["labels.csv", "run.zarr"]


@pytest.mark.long
def test_a_built_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, REPOSITORY], check=True)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", *tmp_path.glob("*.whl")], check=True)
    assert "Converged" in shown_by("demo.sh", tmp_path, programs=tmp_path / "venv/bin")

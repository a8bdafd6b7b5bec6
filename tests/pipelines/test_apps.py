import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from PIL import Image

from tests.pipelines.running import run_pipeline, shown_by
from tests.support import REPOSITORY

pytestmark = pytest.mark.long


def test_the_pictures_of_the_sample_data(tmp_path):
    shown_by("pictures.py", REPOSITORY / "data/sample.npy", tmp_path / "out")
    assert "4 components with full covariance" in (tmp_path / "out/report.html").read_text()
    assert all(imread(tmp_path / "out" / name).std() > 0.05 for name in ("model.png", "course.png"))


def test_simulated_regimes_are_said_to_be_so_and_are_found(tmp_path):
    shown = shown_by("regimes.py", "-o", tmp_path)
    assert "simulated" in shown
    volatilities = [int(value) for value in re.findall(r"(\d+)% +\d+$", shown, re.MULTILINE)]
    assert volatilities == pytest.approx([8, 18, 45], rel=0.15)
    assert "simulated" in (tmp_path / "report.html").read_text()


def test_regimes_in_a_file_with_the_newest_day_first_and_a_day_without_a_price(tmp_path, rng):
    days, is_wild = pd.bdate_range("2015-01-01", periods=1200), np.arange(1200) // 300 % 2 == 1
    closes = 50 * np.exp(rng.normal(0, np.where(is_wild, 0.03, 0.005)).cumsum())
    closes[100] = np.nan
    prices = pd.DataFrame({"Date": days, "Volume": rng.integers(1, 99, 1200), "Close": closes})
    prices[::-1].to_csv(tmp_path / "prices.csv", index=False, na_rep="null")

    assert "simulated" not in shown_by("regimes.py", tmp_path / "prices.csv", "-k", "2", "-o", tmp_path / "out")
    found = pd.read_csv(tmp_path / "out/regimes.csv", parse_dates=["day"])
    assert found.day.is_monotonic_increasing
    assert abs(np.corrcoef(found.regime, is_wild[days.get_indexer(found.day)])[0, 1]) > 0.9

    refused = run_pipeline("regimes.py", tmp_path / "prices.csv", "--column", "Open", "-o", tmp_path / "other")
    assert "Volume, Close" in refused.stderr
    assert not (tmp_path / "other").exists()


def test_each_fault_of_the_pump_is_found_and_explained(tmp_path):
    shown = shown_by("find_anomalies.py", tmp_path)
    clean, faulty = map(int, re.findall(r": (\d+) of", shown))
    assert 5 < clean < 40
    assert 300 <= faulty < 340
    assert re.findall(r"id \d+: (\w+)", shown) == ["temperature", "flow", "power"]


def test_the_photograph_is_segmented(tmp_path):
    shown_by("segment_image.py", tmp_path)
    assert len(Image.open(tmp_path / "segments.png").getcolors()) == 5
    assert np.load(tmp_path / "labels.npy").shape == (400, 600)
    assert Image.open(tmp_path / "segmentation.png").width == 1080


def test_balls_are_masked_and_their_shadows_are_not(tmp_path):
    shown_by("background.py", tmp_path)
    mask = np.asarray(Image.open(tmp_path / "masks/00000061.png"))
    rows, balls = np.array([45, 90, 135]), np.array([80, 140, 200])
    assert mask[rows, balls].all()
    assert not mask[rows + 10, balls + 30].any()  # their shadows
    assert Image.open(tmp_path / "mask.png").size == (480, 180)

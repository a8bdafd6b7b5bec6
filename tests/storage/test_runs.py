import json
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import zarr
from sklearn.exceptions import ConvergenceWarning

import bigmm
from bigmm.errors import StorageError
from bigmm.storage.runs import Run
from tests import oracle
from tests.support import REPOSITORY, assert_same_model, parameters, snapshot


@dataclass
class Note:
    number: int
    values: np.ndarray


def note(number):
    return Note(number, np.random.default_rng(number).normal(size=(20, 3)))


@pytest.fixture
def path(tmp_path):
    run = Run(tmp_path / "run.zarr")
    with run.writing():
        for number in range(5):
            run.save(note(number))
    return tmp_path / "run.zarr"


def test_the_last_two_checkpoints_are_kept_and_read_back_exactly(path):
    assert sorted(zarr.open(path, mode="r")["checkpoints"]) == ["00000003", "00000004"]
    np.testing.assert_array_equal(Run(path).load(Note).values, note(4).values)


DAMAGE = {
    "emptied": lambda content: b"",
    "halved": lambda content: content[: len(content) // 2],
    "one bit flipped": lambda content: content[:9] + bytes([content[9] ^ 1]) + content[10:],
    "removed": None,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["zarr.json", "c/0"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(path, name, damage, caplog):
    file = path / "checkpoints/00000004" / name
    file.write_bytes(DAMAGE[damage](file.read_bytes())) if DAMAGE[damage] else file.unlink()
    run = Run(path)
    assert run.load(Note).number == 3
    assert "damaged" in caplog.text
    with run.writing():
        run.save(note(5))
    assert sorted(zarr.open(path, mode="r")["checkpoints"]) == ["00000003", "00000005"]


def test_an_edited_number_is_damage(path):
    marker = path / "checkpoints/00000004/zarr.json"
    marker.write_text(marker.read_text().replace('"number": 4', '"number": 7'))
    assert Run(path).load(Note).number == 3


def test_a_run_with_no_whole_checkpoint_is_refused(path):
    for chunk in path.glob("checkpoints/*/c/0"):
        chunk.write_bytes(b"")
    with pytest.raises(StorageError, match="is damaged"):
        Run(path).load(Note)


def test_a_run_of_format_version_1_opens_and_carries_on(tmp_path):
    stored = shutil.copytree(REPOSITORY / "tests/storage/version_1.zarr", tmp_path / "run.zarr")
    X, earlier = np.load(REPOSITORY / "data/sample.npy"), bigmm.load(stored)
    assert earlier.n_iter_ == 2
    assert earlier.log_likelihood_ == pytest.approx(oracle.log_density(X, *parameters(earlier)).mean())
    with pytest.warns(ConvergenceWarning):
        resumed = bigmm.GaussianMixture(4, algorithm="em", tol=0.0, max_iter=5, checkpoint=stored).fit(X)
    assert_same_model(parameters(resumed), oracle.em(X, parameters(earlier), n_steps=3), 1e-10)


def test_a_later_format_is_refused(path):
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["bigmm"]["format_version"] += 1
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(StorageError, match="newer bigmm"):
        Run(path).load(Note)


def test_a_second_writer_is_refused_until_the_first_is_done(path):
    with Run(path).writing(), pytest.raises(StorageError, match="Another job"), Run(path).writing():
        pass
    with Run(path).writing():
        pass


@pytest.mark.parametrize("target", [".", "thesis.txt", "theirs.zarr"])
def test_what_is_not_a_run_is_never_written_to(tmp_path, target):
    (tmp_path / "thesis.txt").write_text("years of work")
    zarr.create_group(tmp_path / "theirs.zarr")
    before = snapshot(tmp_path)
    with pytest.raises(StorageError, match="not a bigmm run"), Run(tmp_path / target).writing():
        pass
    assert snapshot(tmp_path) == before

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
import zarr

from bigmm.errors import StorageError
from bigmm.storage.formats import MATRIX
from bigmm.storage.outputs import Output
from tests.support import snapshot

X = np.random.default_rng(0).normal(size=(50, 2))
FRAME = pd.DataFrame(X, columns=["x0", "x1"])
READ = {
    ".npy": np.load,
    ".zarr": lambda path: zarr.open(path, mode="r")[:],
    ".parquet": pd.read_parquet,
    ".csv": lambda path: np.loadtxt(path, delimiter=",", skiprows=1),
}
WRITE_AS_A_USER = {
    ".npy": lambda path: np.save(path, X),
    ".zarr": lambda path: zarr.create_array(path, data=X),
    ".parquet": FRAME.to_parquet,
    ".csv": lambda path: pyarrow.csv.write_csv(pyarrow.table(FRAME), path),
}
pytestmark = pytest.mark.parametrize("ending", READ)


def write(path, rows, force=False):
    Output(str(path), [], force).write(({MATRIX: part} for part in np.split(rows, [7, 30])), len(rows))


def test_rows_read_back_exactly_and_are_replaced_only_by_force(tmp_path, ending):
    path = tmp_path / f"out{ending}"
    write(path, X)
    with pytest.raises(StorageError, match="--force"):
        write(path, 2 * X)
    np.testing.assert_array_equal(READ[ending](path), X)
    write(path, 2 * X, force=True)
    np.testing.assert_array_equal(READ[ending](path), 2 * X)
    assert list(tmp_path.iterdir()) == [path]


def test_not_even_force_replaces_a_users_file(tmp_path, ending):
    WRITE_AS_A_USER[ending](tmp_path / f"mine{ending}")
    before = snapshot(tmp_path)
    with pytest.raises(StorageError, match="not rows that bigmm wrote"):
        write(tmp_path / f"mine{ending}", 2 * X, force=True)
    assert snapshot(tmp_path) == before


def test_a_failure_half_way_leaves_the_earlier_output(tmp_path, ending):
    def failing():
        yield {MATRIX: X[:10]}
        raise KeyboardInterrupt

    write(path := tmp_path / f"out{ending}", X)
    before = snapshot(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        Output(str(path), [], force=True).write(failing(), len(X))
    assert snapshot(tmp_path) == before


def test_an_input_is_never_an_output(tmp_path, ending):
    write(path := tmp_path / f"out{ending}", X)
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(StorageError, match="overlaps the input"):
        Output(str(path), [str(tmp_path / "link")], force=True)

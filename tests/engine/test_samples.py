import numpy as np
import pytest

from bigmm.engine import samples
from bigmm.engine.resources import Resources
from bigmm.engine.rows import row_stream
from bigmm.engine.session import open_session


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_sample_is_the_same_in_pieces_and_on_disk(rng, tmp_path, monkeypatch, on_disk):
    monkeypatch.setattr(samples, "_PIECE_BYTES", 1000)
    rows, weights = rng.normal(size=(3001, 3)).astype("float32"), np.arange(3001.0)
    rows.tofile(tmp_path / "rows")
    weights.tofile(tmp_path / "weights")
    room = samples.SampleRoom(3100, 3, rows.dtype, on_disk)
    room.load(tmp_path / "rows", tmp_path / "weights", 2000)
    room.add(rows[2000:], weights[2000:])
    sample = room.filled(n_rare=1)
    with open_session(Resources(local=True)) as session:
        np.testing.assert_array_equal(np.concatenate([*row_stream(session, sample.as_dataset())]), rows)
    np.testing.assert_array_equal(sample.extremes().rows, rows[[*rows.argmin(0), *rows.argmax(0)]])
    thinned = sample.thinned(4, seed=0, spare=np.array([7, 2500]))
    numbers = np.concatenate([thinned.weights[:-3] / 4, thinned.weights[-3:]]).astype(int)
    assert [*numbers[-3:]] == [7, 2500, 3000]
    assert {*(numbers // 4)} == {*range(751)}
    np.testing.assert_array_equal(thinned.rows, rows[numbers])

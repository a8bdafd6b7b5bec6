import gc

import pandas as pd
import pytest

import bigmm
from bigmm.errors import InputError
from bigmm.storage.scratch import Scratch
from tests.support import clusters


def test_a_live_jobs_folder_and_a_users_are_left_alone(tmp_path):
    (mine := tmp_path / "bigmm-staged-notes").mkdir()
    first, second = Scratch(str(tmp_path)), Scratch(str(tmp_path))
    assert set(tmp_path.iterdir()) == {mine, first.path, second.path}


def test_staged_rows_last_as_long_as_a_lazy_result_and_no_longer(tmp_path):
    pd.DataFrame(X := clusters(500)[0]).add_prefix("c").to_csv(data := tmp_path / "x.csv", index=False)
    fitted = bigmm.GaussianMixture(3, scratch=(scratch := tmp_path / "scratch")).fit(data)
    labels = fitted.predict(data)
    gc.collect()
    assert (labels.compute() == fitted.predict(X)).all()
    del labels
    gc.collect()
    assert not list(scratch.iterdir())


def test_a_failure_while_staging_leaves_nothing(tmp_path):
    (data := tmp_path / "x.csv").write_text("a,b\n1,2\n3,4\n5,oops\n")
    with pytest.raises(InputError):
        bigmm.GaussianMixture(scratch=tmp_path / "scratch").fit(data)
    assert not list((tmp_path / "scratch").iterdir())

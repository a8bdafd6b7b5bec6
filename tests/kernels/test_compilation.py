import os
import shutil
import subprocess
import sys

import pytest

from tests.support import REPOSITORY

SCORE_A_ROW = """
import logging, numpy as np
logging.basicConfig(level=logging.INFO)
from bigmm.model.evaluation import Evaluator, Mixture
scores = Evaluator(Mixture("diag", np.ones(1), np.zeros((1, 1)), np.ones((1, 1)))).scores(np.zeros((1, 1)))
assert abs(scores.log_densities[0] + np.log(2 * np.pi) / 2) < 1e-12
"""


@pytest.fixture
def install(tmp_path):
    shutil.copytree(REPOSITORY / "bigmm", tmp_path / "bigmm", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def compiles(install, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-c", SCORE_A_ROW]
    done = subprocess.run(command, cwd=install, env=inherited | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return "Compiling" in done.stderr


@pytest.mark.long
def test_compiled_code_is_reused_until_it_is_damaged_or_a_helper_changes(install):
    assert compiles(install)
    assert not compiles(install)
    (cached,) = install.rglob("*.nbc")
    cached.write_bytes(b"")
    assert compiles(install)
    for name in "tiles.py", "video/runs.py":
        with (install / "bigmm/kernels" / name).open("a") as helper:
            helper.write("# edited\n")
        assert compiles(install)


@pytest.mark.long
def test_a_read_only_install_works(install):
    # A file where the folder should be stops even root, whom permissions do not.
    (install / "bigmm/kernels/__pycache__").touch()
    home = {"HOME": str(install / "home"), "XDG_CACHE_HOME": str(install / "home")}
    assert compiles(install, **home)
    assert not compiles(install, **home)
    assert compiles(install, HOME=os.devnull, XDG_CACHE_HOME=os.devnull)

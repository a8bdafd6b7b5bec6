"""What users are told when the GPU or its libraries are absent. These tests need neither."""

import importlib.util
import os
import subprocess
import sys

import numpy as np
import pytest

import bigmm
from tests.support import clusters, run

WITHOUT_THE_EXTRA = "import sys; sys.modules.update(cupy=None, triton=None); from bigmm.cli.main import main; main()"
HAS_THE_EXTRA = all(map(importlib.util.find_spec, ("cupy", "triton")))


@pytest.fixture(params=["fit", "predict", "score"])
def command(request, tmp_path):
    X, model = clusters(100)
    np.save(rows := tmp_path / "rows.npy", X)
    bigmm.GaussianMixture.from_parameters(*model).save(saved := tmp_path / "model.zarr")
    output = "-o", tmp_path / "out.zarr"
    arguments = {"fit": (rows, "-k", "2", *output), "predict": (saved, rows, *output), "score": (saved, rows)}
    return request.param, *arguments[request.param], "--device", "cuda"


def assert_refused(done, advice, folder):
    assert done.returncode == 1
    assert advice in done.stderr
    assert "Traceback" not in done.stderr
    assert not (folder / "out.zarr").exists()


def test_without_the_extra(command, tmp_path):
    done = subprocess.run([sys.executable, "-c", WITHOUT_THE_EXTRA, *command], capture_output=True, text=True)
    assert_refused(done, "pip install 'bigmm[cuda]'", tmp_path)


@pytest.mark.skipif(not HAS_THE_EXTRA, reason="the libraries that would look for a GPU are absent")
@pytest.mark.parametrize("where", [(), ("--workers", 1)])
def test_without_a_gpu(command, where, tmp_path):
    done = run(*command, *where, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""})
    assert_refused(done, "No NVIDIA GPU can be used", tmp_path)

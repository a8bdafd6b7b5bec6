"""Helpers that tests share."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

from tests import oracle

REPOSITORY = Path(__file__).parent.parent
PUBLIC_DATA = REPOSITORY.parent / "shared" / "data"
BIGMM = [sys.executable, "-m", "bigmm"]

needs_public_data = pytest.mark.skipif(not PUBLIC_DATA.is_dir(), reason="the public data sets are absent")
every_form = pytest.mark.parametrize("form", oracle.FORMS)


def run(*arguments, **options):
    """Run the command in a process of its own."""
    return subprocess.run([*BIGMM, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def run_json(*arguments, **options):
    done = run(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return strict_json(done.stdout)


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def clusters(n_rows, d=3, k=3, form="full", spread=4.0, seed=0):
    """Rows, and the model that they were drawn from."""
    rng = np.random.default_rng(seed)
    model = oracle.random_model(rng, k, d, form, spread)
    return oracle.draw(rng, n_rows, *model), model


def start_from(model):
    """Estimator parameters that begin at an oracle's model."""
    weights, means, covariances, form = model
    precisions = np.linalg.inv(covariances) if form in ("full", "tied") else 1 / covariances
    parts = {"weights_init": weights, "means_init": means, "precisions_init": precisions}
    return {"n_components": len(weights), "covariance_type": form, **parts}


def parameters(fitted):
    """An estimator's model, in the oracle's terms."""
    return fitted.weights_, fitted.means_, fitted.covariances_, fitted.covariance_type_


def assert_same_model(actual, expected, tolerance=0.0):
    for ours, theirs in zip(actual[:3], expected[:3], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def save_zarr(path, X, **options):
    zarr.create_array(path, data=X, config={"write_empty_chunks": True}, **options)
    return path


def snapshot(folder):
    """Every file below a folder, with its content."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}

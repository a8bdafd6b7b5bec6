import hypothesis
import numpy as np
import pytest

from tests.support import clusters

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def small_file(tmp_path):
    """3,000 x 3 rows from three clusters."""
    np.save(tmp_path / "small.npy", clusters(3000)[0])
    return tmp_path / "small.npy"


@pytest.fixture(scope="session")
def client():
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        yield client

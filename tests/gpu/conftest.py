import pytest

from bigmm.engine.gpus import open_gpu
from bigmm.errors import ResourceError


@pytest.fixture(scope="session")
def gpu():
    try:
        open_gpu()
    except ResourceError as error:
        pytest.skip(str(error))
    from bigmm.kernels.cuda.memory import gpu

    return gpu()

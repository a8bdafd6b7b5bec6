"""BLAS and LAPACK on one thread: their bits change with the thread count, and Dask owns the cores."""

import functools
from contextlib import AbstractContextManager
from typing import Any

import numpy  # noqa: F401  (the controller sees only libraries that are already loaded)
from threadpoolctl import ThreadpoolController


def one_blas_thread() -> AbstractContextManager[Any]:
    return _controller().limit(limits=1, user_api="blas")


@functools.cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()

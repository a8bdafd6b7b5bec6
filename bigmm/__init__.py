"""Gaussian mixture models for data that does not fit in memory."""

from importlib import import_module
from typing import Any

from bigmm.errors import BigmmError

__all__ = ["BigmmError", "GaussianMixture", "from_sklearn", "load", "read"]


def __getattr__(name: str) -> Any:
    # The estimators import scikit-learn, a second's wait that the command line and workers are spared.
    if name == "read":
        return import_module("bigmm.sources.opening").read
    if name in __all__:
        return getattr(import_module("bigmm.estimators"), name)
    if name == "__version__":
        return import_module("importlib.metadata").version("bigmm")
    raise AttributeError(f"module 'bigmm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""How kernels are compiled, and cached between processes."""

import contextlib
import functools
import hashlib
import logging
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import caching, serialize, types
from numba.extending import overload_method, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counts.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_HELPER_OPTIONS = {**_OPTIONS, "forceinline": True, "no_cfunc_wrapper": True}


def helper(function: Function) -> Function:
    """Make a function callable from kernels, where it is inlined."""
    return register_jitable(**_HELPER_OPTIONS)(function)


def helper_method(interface: Callable[..., Any]) -> None:
    """Let kernels call, on a named tuple, its class's method of this name and signature."""

    @functools.wraps(interface)
    def implementation(self: Any, *arguments: Any) -> Any:
        return getattr(self.instance_class, interface.__name__)

    overload_method(types.BaseNamedTuple, interface.__name__, jit_options=_HELPER_OPTIONS, strict=False)(implementation)


def kernel(function: Function) -> Function:
    """Compile on first use for each signature; run without the GIL."""
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    try:
        dispatcher._cache = _KernelCache(function)
    except RuntimeError:  # no writable folder, beside the package or in the user's home
        dispatcher._cache = _NoCache()
    return dispatcher


@functools.cache
def _announce(consequence: str) -> None:
    logging.getLogger("bigmm").info("Compiling kernels for this CPU; %s.", consequence)


class _NoCache(caching.NullCache):
    def load_overload(self, sig: Any, target_context: Any) -> None:
        _announce("set NUMBA_CACHE_DIR to a writable folder to keep them")


class _KernelCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _FilePerSignature(Path(self.cache_path), function.__name__)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import its whole compiler, for half a second. Loading needs none of it.
        return self._load_overload(sig, target_context)


class _FilePerSignature:
    """Replaces Numba's index file, which processes overwrite at once and which ignores edits to helpers."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError):
            content = self._path(key).read_bytes()
            if content[:32] == hashlib.sha256(content[32:]).digest():
                return pickle.loads(content[32:])
        _announce("later runs will reuse them")
        return None

    def save(self, key: Any, compiled: Any) -> None:
        content, draft = serialize.dumps(compiled), self.folder / f"{uuid.uuid4().hex}.tmp"
        with contextlib.suppress(OSError):  # a full disk costs a recompilation, not the job
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(self._path(key))

    def _path(self, key: Any) -> Path:
        signature, target = key[:2]
        identity = repr((signature, target, numba.__version__, sys.version, _source_digest()))
        return self.folder / f"{self.name}-{hashlib.sha256(identity.encode()).hexdigest()[:24]}.nbc"


@functools.cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()

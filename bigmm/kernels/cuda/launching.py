"""Compiling and launching Triton programs. Triton's own launcher would need PyTorch and a C compiler."""

import functools
from typing import Any

import numpy as np
import triton
from cupy import cuda
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from bigmm.kernels.cuda.memory import DeviceArray, gpu

_WARP = 32
_NO_SCRATCH = 0, 0  # Triton gives every program two more pointers, which ours never use


def launch(program: Any, grid: tuple[int, ...], *values: Any, warps: int = 4, stages: int = 1, **fixed: Any) -> None:
    """Queue a program. Arrays must be aligned to 16 bytes, and pitches be multiples of 16."""
    types, arguments = zip(*map(_argument, values), strict=True)
    function, shared_bytes = _loaded(program, types, tuple(fixed.items()), warps, stages)
    function(grid, (warps * _WARP,), arguments + _NO_SCRATCH, shared_bytes, gpu().stream)


def _argument(value: DeviceArray | int | float) -> tuple[str, Any]:
    """Triton's name for the type, and the value for CuPy, which passes Python's own numbers in 64 bits."""
    if isinstance(value, DeviceArray):
        return _pointer_type(value.dtype), value.memory.ptr
    return ("fp64", value) if isinstance(value, float) else ("i32", np.int32(value))


@functools.cache
def _pointer_type(dtype: np.dtype) -> str:
    return f"*{'fp' if dtype.kind == 'f' else dtype.kind}{8 * dtype.itemsize}"


@functools.cache
def _loaded(program: Any, types: tuple[str, ...], fixed: tuple[Any, ...], warps: int, stages: int) -> tuple[Any, int]:
    binary = compiled(program, types, dict(fixed), warps, stages, gpu().capability)
    module = cuda.Module()
    module.load(binary.asm["cubin"])
    function, shared_bytes = module.get_function(binary.metadata.name), binary.metadata.shared
    cuda.driver.funcSetAttribute(
        function.ptr, cuda.driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes
    )
    return function, shared_bytes


def compiled(
    program: Any, types: tuple[str, ...], fixed: dict[str, Any], warps: int, stages: int, capability: int
) -> Any:
    """Triton keeps the result on disk, so only a first run waits for it."""
    signature = dict(zip(program.arg_names, types + ("constexpr",) * len(fixed), strict=True))
    aligned = {
        (position,): [["tt.divisibility", 16]]
        for position, (name, kind) in enumerate(signature.items())
        if kind.startswith("*") or name.endswith("pitch")
    }
    source, target = ASTSource(program, signature, fixed, aligned), GPUTarget("cuda", capability, _WARP)
    return triton.compile(source, target, {"num_warps": warps, "num_stages": stages})

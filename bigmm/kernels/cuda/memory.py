"""This process's GPU: its memory, and whose turn it is."""

import contextlib
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from cupy import cuda
from cupy.cuda import runtime

from bigmm.errors import ResourceError
from bigmm.kernels.cuda.transfers import Lane, pin_in_place, type_on_device

_LEAST_CAPABILITY = 80  # Ampere, the first with float32 and float64 tensor cores


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A C-ordered array in the GPU's memory. It can be pickled, and lands on the GPU of whoever unpickles it."""

    memory: Any
    shape: tuple[int, ...]
    dtype: np.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(gpu().download(self), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return on_device, (np.asarray(self),)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def after(self, start: int) -> "DeviceArray":
        """``self[start:]``"""
        skipped = start * math.prod(self.shape[1:]) * self.dtype.itemsize
        return DeviceArray(self.memory + skipped, (len(self) - start, *self.shape[1:]), self.dtype)


@dataclass(frozen=True, eq=False)
class DeviceWeights:
    """Row weights that can be summed and rescaled without being read."""

    values: DeviceArray
    total: float
    unit: float = 1.0

    def sum(self) -> float:
        return self.total / self.unit

    def __truediv__(self, unit: float) -> "DeviceWeights":
        return replace(self, unit=self.unit * unit)


def on_device(values: np.ndarray | DeviceArray) -> DeviceArray:
    return values if isinstance(values, DeviceArray) else gpu().upload(values)


def weights_on_device(weights: np.ndarray | DeviceWeights) -> DeviceWeights:
    if isinstance(weights, DeviceWeights):
        return weights
    return DeviceWeights(on_device(weights.astype(np.float64, copy=False)), float(weights.sum()))


class Gpu:
    """Programs run in order on one stream, and so share their scratch memory. Copies run beside them."""

    def __init__(self, number: int) -> None:
        self.number, self.bus_address = number, runtime.deviceGetPCIBusId(number)
        runtime.setDevice(number)
        properties = runtime.getDeviceProperties(number)
        self.name, self.capability = properties["name"].decode(), 10 * properties["major"] + properties["minor"]
        if self.capability < _LEAST_CAPABILITY:
            raise ResourceError(f"The {self.name} is too old: compute capability 8.0 is needed. Use --device cpu.")
        self.pool, self.stream = cuda.MemoryPool(), cuda.Stream(non_blocking=True)
        self._turn, self._scratch = threading.Lock(), self.pool.malloc(0)
        self._idle_lanes: list[Lane] = []

    def free_bytes(self) -> int:
        runtime.setDevice(self.number)
        return int(runtime.memGetInfo()[0] + self.pool.free_bytes() + self._scratch.mem.size)

    def release(self) -> None:
        """Hand unused memory back to the driver."""
        with self.turn():
            self.stream.synchronize()
            self._scratch = self.pool.malloc(0)
            self.pool.free_all_blocks()

    def empty(self, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
        return DeviceArray(self._allocate(math.prod(shape) * np.dtype(dtype).itemsize), shape, np.dtype(dtype))

    def upload(self, values: np.ndarray) -> DeviceArray:
        array = self.empty(values.shape, type_on_device(values.dtype))
        with self._lane() as lane:
            lane.send(values, array.memory)
        return array

    def expect_again(self, values: np.ndarray) -> None:
        """Make later uploads of this very array faster."""
        runtime.setDevice(self.number)
        pin_in_place(values)

    def download(self, array: DeviceArray) -> np.ndarray:
        values = np.empty(array.shape, array.dtype)
        if values.size:
            with self._lane() as lane:
                array.memory.copy_to_host_async(values.ctypes.data, values.nbytes, lane.stream)
        return values

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Queue programs undisturbed. On leaving, let the next thread queue its own, and wait for ours to end."""
        runtime.setDevice(self.number)
        done = cuda.Event(block=True, disable_timing=True)
        try:
            with self._turn:
                try:
                    yield
                finally:
                    done.record(self.stream)
        finally:
            done.synchronize()

    def scratch(self, *arrays: tuple[tuple[int, ...], Any]) -> list[DeviceArray]:
        """Arrays of the given shapes and types, for the length of one turn."""
        sizes = [-(-math.prod(shape) * np.dtype(dtype).itemsize // 512) * 512 for shape, dtype in arrays]
        if sum(sizes) > self._scratch.mem.size:
            self.stream.synchronize()  # earlier turns may still be using it
            self._scratch = self.pool.malloc(0)
            self.pool.free_all_blocks()
            self._scratch = self._allocate(sum(sizes))
        return [
            DeviceArray(self._scratch + sum(sizes[:i]), shape, np.dtype(dtype))
            for i, (shape, dtype) in enumerate(arrays)
        ]

    def clear(self, array: DeviceArray) -> None:
        array.memory.memset_async(0, array.nbytes, self.stream)

    def _allocate(self, n_bytes: int) -> Any:
        runtime.setDevice(self.number)
        try:
            return self.pool.malloc(n_bytes)
        except cuda.memory.OutOfMemoryError as error:
            raise ResourceError(
                f"The {self.name} ran out of memory. Stop other programs on it, or set --memory to what is free."
            ) from error

    @contextlib.contextmanager
    def _lane(self) -> Iterator[Lane]:
        runtime.setDevice(self.number)
        try:
            lane = self._idle_lanes.pop()
        except IndexError:
            lane = Lane()
        try:
            yield lane
        finally:
            lane.stream.synchronize()
            self._idle_lanes.append(lane)


_opening = threading.Lock()
_opened: list[Gpu] = []


def gpu(rank: int = 0) -> Gpu:
    """A process keeps the GPU that it first opened. Processes that share a machine differ in `rank`."""
    with _opening:
        if not _opened:
            try:
                _opened.append(Gpu(rank % runtime.getDeviceCount()))
            except runtime.CUDARuntimeError as error:
                raise ResourceError(
                    f"No NVIDIA GPU can be used ({error}). Check that nvidia-smi shows one, or use --device cpu."
                ) from error
        return _opened[0]

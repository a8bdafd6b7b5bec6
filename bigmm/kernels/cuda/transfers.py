"""Copies to the GPU. Only pinned memory crosses the bus at full speed, and beside running programs."""

import contextlib
import math
import mmap
import weakref
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from cupy import cuda
from cupy.cuda import runtime

_BUFFER_BYTES = 2**24  # smaller pieces spend their time in calls

_pinned_pages: dict[int, tuple[int, int]] = {}  # by the id of an array: the offsets between which it is pinned


def type_on_device(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.uint8 if dtype.kind == "b" else float if dtype.itemsize > 8 else dtype.newbyteorder("="))


def pin_in_place(values: np.ndarray) -> None:
    """Spare an array the detour through a buffer for as long as it lives, if its layout and the system allow."""
    if not values.flags.c_contiguous or values.dtype != type_on_device(values.dtype) or _may_be_mapped(values):
        return
    address = values.ctypes.data  # its first and last pages may be shared with a neighbour
    start, stop = -address % mmap.PAGESIZE, values.nbytes - (address + values.nbytes) % mmap.PAGESIZE
    if start < stop:
        with contextlib.suppress(runtime.CUDARuntimeError):
            runtime.hostRegister(address + start, stop - start, 0)
            _pinned_pages[id(values)] = start, stop
            weakref.finalize(values, _unpin, id(values), address + start).atexit = False


class Lane:
    """One thread's way to the GPU: a stream for copies, and a pinned buffer for memory that is not."""

    def __init__(self) -> None:
        self.stream = cuda.Stream(non_blocking=True)
        pinned = cuda.PinnedMemoryPointer(cuda.PinnedMemory(_BUFFER_BYTES), 0)
        self._buffer = np.frombuffer(pinned, np.uint8, _BUFFER_BYTES)

    def send(self, values: np.ndarray, memory: Any) -> None:
        """The copy is complete once the stream is idle."""
        if pages := _pinned_pages.get(id(values)):
            for start, stop in pairwise((0, *pages, values.nbytes)):
                (memory + start).copy_from_host_async(values.ctypes.data + start, stop - start, self.stream)
        else:
            self._send_through_buffer(values, memory)

    def _send_through_buffer(self, values: np.ndarray, memory: Any) -> None:
        buffer, sent = self._buffer.view(type_on_device(values.dtype)), 0
        for piece in _pieces(values, len(buffer)):
            if sent:
                self.stream.synchronize()
            np.copyto(buffer[: piece.size].reshape(piece.shape), piece)
            (memory + sent).copy_from_host_async(buffer.ctypes.data, piece.size * buffer.itemsize, self.stream)
            sent += piece.size * buffer.itemsize


def _unpin(key: int, address: int) -> None:
    del _pinned_pages[key]
    runtime.hostUnregister(address)


def _may_be_mapped(values: Any) -> bool:
    """Pinning would hold a mapped file in memory, and any buffer that NumPy does not own may be one."""
    while isinstance(values.base, np.ndarray):
        values = values.base
    return not values.flags.owndata


def _pieces(values: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """Views of at most `most` values each, in C order."""
    if step := most // math.prod(values.shape[1:]):
        yield from (values[start : start + step] for start in range(0, len(values), step))
    else:
        yield from (piece for row in values for piece in _pieces(row, most))

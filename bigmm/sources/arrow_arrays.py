"""Numbers between NumPy and Arrow, by their buffers. Arrow's own conversions import pandas, for 0.3 s and 80 MB."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa


def number_dtype(kind: pa.DataType) -> np.dtype | None:
    """None unless it is a type of integers or floats."""
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    if pa.types.is_integer(kind):
        return np.dtype(f"{'u' if pa.types.is_unsigned_integer(kind) else 'i'}{kind.byte_width}")
    return None


def to_numpy(numbers: Any) -> np.ndarray:
    """Of an array, chunked or not, of integers or floats. A null becomes NaN."""
    dtype = number_dtype(numbers.type)
    if not len(numbers):
        return np.empty(0, dtype)
    if isinstance(numbers, pa.ChunkedArray):
        return to_numpy(numbers.chunk(0) if numbers.num_chunks == 1 else numbers.combine_chunks())
    (validity, data), start, stop = numbers.buffers(), numbers.offset, numbers.offset + len(numbers)
    values = np.frombuffer(data, dtype, stop)[start:]
    if not numbers.null_count:
        return values
    bits = np.unpackbits(np.frombuffer(validity, np.uint8)[start // 8 : -(-stop // 8)], bitorder="little")
    return np.where(bits[start % 8 :][: len(values)], values, np.nan)


def to_arrow(values: Any, nulls: np.ndarray | None = None) -> Any:
    """Of a NumPy vector. What is Arrow's already is returned as it is."""
    if not isinstance(values, np.ndarray):
        return values
    if values.dtype.kind not in "iuf":  # such as booleans, which Arrow packs into bits
        return pa.array(values, mask=nulls)
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    validity = None if nulls is None else pa.py_buffer(np.packbits(~nulls, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(values)])


def texts_to_arrow(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(pa.string(), len(texts), [None, *map(pa.py_buffer, (offsets, b"".join(encoded)))])

"""Fill values and scaling, by the CF conventions that xarray and netCDF follow."""

import base64
import contextlib
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigmm.errors import InputError


@dataclass(frozen=True)
class Packing:
    fills: tuple[float, ...]
    scale: float
    offset: float
    unsigned: bool
    dtype: np.dtype  # once unpacked

    @classmethod
    def of(cls, attributes: Mapping[str, Any], dtype: np.dtype, name: str) -> "Packing | None":
        """None if the stored numbers are the values."""
        if dtype.kind not in "iuf" or not attributes:
            return None
        fills = tuple(v for key in ("_FillValue", "missing_value") for v in _numbers(attributes.get(key)) if v == v)
        scale, offset = _one_number(attributes, "scale_factor", 1, name), _one_number(attributes, "add_offset", 0, name)
        unsigned = dtype.kind == "i" and attributes.get("_Unsigned") in ("true", b"true")
        if (scale, offset) != (1, 0):
            return cls(fills, scale, offset, unsigned, np.dtype(float))
        return cls(fills, 1, 0, unsigned, np.result_type(dtype, np.float32)) if fills or unsigned else None

    def unpack(self, stored: np.ndarray) -> np.ndarray:
        values = (stored.astype(f"u{stored.itemsize}") if self.unsigned else stored).astype(self.dtype)
        if (self.scale, self.offset) != (1, 0):
            values = values * self.scale + self.offset
        for fill in self.fills:
            values[stored == fill] = np.nan
        return values


def _one_number(attributes: Mapping[str, Any], key: str, default: float, name: str) -> float:
    if len(found := set(_numbers(attributes.get(key, default)))) != 1:
        raise InputError(
            f"The {key} of the array {name or '/'!r} is not one number, as the CF conventions require. "
            "Remove the attribute, and scale the columns with --derive."
        )
    return found.pop()


def _numbers(attribute: Any) -> Iterator[float]:
    """Without words such as NA, which no stored number can equal."""
    if isinstance(attribute, str) and attribute.endswith("="):  # xarray's way to put any float into Zarr 3
        attribute = struct.unpack("<d", base64.b64decode(attribute))
    for value in np.ravel(attribute).tolist():
        with contextlib.suppress(ValueError, TypeError):
            yield value if isinstance(value, int) else float(value)

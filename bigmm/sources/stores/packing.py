"""Fill values and scaling, by the CF conventions that xarray and netCDF follow."""

import base64
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Packing:
    fills: tuple[float, ...]
    scale: float
    offset: float
    unsigned: bool
    dtype: np.dtype  # once unpacked

    @classmethod
    def of(cls, attributes: Mapping[str, Any], dtype: np.dtype) -> "Packing | None":
        """None if the stored numbers are the values."""
        if dtype.kind not in "iuf":
            return None
        fills = tuple(v for key in ("_FillValue", "missing_value") for v in _numbers(attributes.get(key)) if v == v)
        (scale,), (offset,) = _numbers(attributes.get("scale_factor", 1)), _numbers(attributes.get("add_offset", 0))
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


def _numbers(attribute: Any) -> list[float]:
    if isinstance(attribute, str) and attribute.endswith("="):  # xarray's way to put any float into Zarr 3
        return list(struct.unpack("<d", base64.b64decode(attribute)))
    values = np.ravel([] if attribute is None else attribute).tolist()
    return [value if isinstance(value, int) else float(value) for value in values]

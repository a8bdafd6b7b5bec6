"""An image's pixels as rows of features."""

import os
from functools import cached_property
from typing import Any

import numpy as np

from bigmm.engine.samples import pick_rows
from bigmm.errors import InputError
from bigmm.sources.credentials import public
from bigmm.sources.images import Picture, picture_of, read_image
from bigmm.sources.source import SeekableSource

_RUN = 2**20  # pixels


def as_picture(image: Any) -> tuple[Picture, str]:
    """From a path, a Pillow image or an array. Also its name."""
    if isinstance(image, str | os.PathLike):
        return read_image(image), public(os.fspath(image))
    if hasattr(image, "getexif"):
        return picture_of(image), "The image"
    array = np.asarray(image)
    if array.dtype.kind not in "biuf" or not array.size or array.ndim not in (2, 3) or array.shape[2:] > (4,):
        raise InputError(
            f"The image is an array of {array.dtype} with shape {array.shape}. "
            "Give numbers, as (height, width) or (height, width, 1 to 4 channels)."
        )
    array = array * np.uint8(255) if array.dtype == bool else array
    return Picture.of(array.astype(_pixel_type(array), copy=False)), "The image"


def _pixel_type(array: np.ndarray) -> np.dtype:
    if array.dtype.kind == "f" or array.dtype == np.uint16:
        return array.dtype
    fits = (kind for kind in ("uint8", "uint16") if array.min() >= 0 and array.max() <= np.iinfo(kind).max)
    return np.dtype(next(fits, "float64"))


class Pixels(SeekableSource):
    """Each pixel's colour and, with `position`, its place, with the longer side spanning as much as colours do."""

    def __init__(self, picture: Picture, name: str, position: bool) -> None:
        (height, width, channels), kind = picture.colours.shape, picture.colours.dtype
        super().__init__(name, (height * width, channels + 2 * position), np.result_type(kind, np.float32))
        self.picture, self.position, self.is_whole = picture, position, kind.kind != "f"
        self.colours = picture.colours.reshape(-1, channels)
        self.visible = None if picture.alpha is None else picture.alpha.ravel() > 0
        if not self.is_whole and not (finite := np.isfinite(self.colours).all(1)).all():
            self.colours = np.where(finite[:, None], self.colours, 0)
            self.visible = finite if self.visible is None else finite & self.visible
        if self.visible is not None and not self.visible.any():
            raise InputError(f"{name} is wholly transparent, so there is nothing to segment.")

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._at(np.arange(start, stop)) if self.position else self.colours[start:stop]

    def sample(self, count: int, seed: int) -> np.ndarray:
        """About so many of the visible pixels, from all over the image."""
        return self._at(self._picked(count, seed))

    def distinct(self) -> np.ndarray:
        """The distinct rows of the visible pixels. Quick where there are few."""
        found = []
        for start in range(0, self.n_rows, _RUN):
            rows = self.read(start, min(start + _RUN, self.n_rows))
            rows = rows if self.visible is None else rows[self.visible[start : start + _RUN]]
            found.append(_distinct_rows(rows))
        return _distinct_rows(np.concatenate(found)).astype(self.dtype)

    @cached_property
    def span(self) -> float:
        """The range of the colours, less a few stray pixels."""
        colours = self.colours[self._picked(2**16, 0)].astype(float)
        return float(np.ptp(np.quantile(colours, [0.001, 0.999])) or np.ptp(colours) or abs(colours[0, 0]) or 1)

    def _picked(self, count: int, seed: int) -> np.ndarray:
        n_visible = self.n_rows if self.visible is None else int(self.visible.sum())
        picked = pick_rows(0, n_visible, -(-n_visible // count), seed)
        return picked if self.visible is None else np.flatnonzero(self.visible)[picked]

    def _at(self, numbers: np.ndarray) -> np.ndarray:
        features = [self.colours.take(numbers, axis=0)]
        if self.position:
            height, width = self.picture.colours.shape[:2]
            features += [place * (self.span / max(height, width)) for place in np.divmod(numbers, width)]
        return np.column_stack(features).astype(self.dtype)


def _distinct_rows(rows: np.ndarray) -> np.ndarray:
    """A handful of common rows are struck out first, since sorting rows is slow."""
    common: list[np.ndarray] = []
    while len(rows) > 1000 and len(common) < 16:
        common.append(rows[len(rows) // 2])
        differs = np.zeros(len(rows), bool)
        for column, value in zip(rows.T, common[-1], strict=True):
            differs |= column != value
        rows = rows.compress(differs, axis=0)
    return np.unique(np.vstack([rows, *common]), axis=0)

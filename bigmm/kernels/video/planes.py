"""Images of one byte a pixel, through which the stages of background subtraction talk to each other."""

from typing import NamedTuple

import numpy as np

from bigmm.kernels.compilation import helper
from bigmm.kernels.video.byte_vectors import BYTE_LANES

MARGIN = 24  # zeros on every side of a plane, so that no filter needs to know of edges

FULL_VOTE = 8  # of a pixel that is far from its background
HALF_VOTE = 4  # of one at the threshold
UNSHADED = 128  # the shade of a pixel that is as bright as its background

# Verdicts. OBJECT and PATCHY make up the mask.
CLEAR = 0
CHANGED = 1  # but by no object: by a shadow, say
OBJECT = 2
PATCHY = 3  # an object with much background inside it, as foliage has when the wind rises
STALE = 4  # the background is what is wrong: something has left it, or its light has changed


class Planes(NamedTuple):
    votes: np.ndarray  # from 0 to FULL_VOTE: how badly the background explains the pixel
    shades: np.ndarray  # its brightness, relative to the background's
    leeway: np.ndarray  # how far a shadow's shade may stray from that of its neighbours; 0 if this is no shadow
    outline: np.ndarray  # 255 in objects, before holes are filled
    last_outline: np.ndarray
    verdicts: np.ndarray  # these set the pace at which the next frame is learnt

    @classmethod
    def blank(cls, height: int, width: int) -> "Planes":
        pitch = -(-(width + 2 * MARGIN) // BYTE_LANES) * BYTE_LANES
        return cls(*(aligned_zeros((height + 2 * MARGIN, pitch), np.uint8) for _ in cls._fields))

    def turned(self) -> "Planes":
        """For the next frame, in which this outline is the last one."""
        return Planes(self.votes, self.shades, self.leeway, self.last_outline, self.outline, self.verdicts)


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that start on a cache line."""
    n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + BYTE_LANES, np.uint8)
    return raw[-raw.ctypes.data % BYTE_LANES :][:n_bytes].view(dtype).reshape(shape)


@helper
def place(plane: np.ndarray, y: int, x: int) -> int:
    """The flat index of a pixel."""
    return (y + MARGIN) * plane.shape[1] + x + MARGIN

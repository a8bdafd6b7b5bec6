"""Background subtraction one frame at a time: the settings, and how fast the scene is learnt."""

from numbers import Real
from typing import Any

import numpy as np

from bigmm.apps.background.scene import Scene
from bigmm.engine.resources import Resources
from bigmm.errors import InputError, SettingsError
from bigmm.kernels.video.votes import Rates
from bigmm.sources.video import as_levels, refuse_other_size

THRESHOLD, LEARNING_RATE = 3.0, 0.01

_CALM, _UPHEAVAL = 0.3, 0.6  # shares of a frame that the background does not explain
_LONGEST_UPHEAVAL = 30  # frames


class BackgroundSubtractor:
    """Finds what moves in front of a fixed camera, with an adaptive Gaussian mixture for each pixel.

    >>> subtractor = BackgroundSubtractor()
    >>> masks = (subtractor.apply(frame) for frame in frames)

    Parameters
    ----------
    threshold : float
        How many standard deviations from the background a colour must lie. Lower finds fainter objects.
    learning_rate : float
        From 0 to 1: the weight of each new frame. An object that stops fades after about 3 / learning_rate frames.
        At 0 the background follows nothing but broad changes of light.
    threads : int, optional
        All cores by default. The masks do not depend on it.

    `threshold` and `learning_rate` may be changed between frames.
    """

    def __init__(
        self, threshold: float = THRESHOLD, learning_rate: float = LEARNING_RATE, *, threads: int | None = None
    ) -> None:
        self.threshold, self.learning_rate = threshold, learning_rate
        self.n_frames = 0
        self._threads = Resources(threads).local_threads
        self._scene: Scene | None = None
        self._is_grey, self._was_calm = True, True
        self._age = self._upheaval = 0  # frames since the scene was started, and since it last explained enough

    @property
    def threshold(self) -> float:
        return self._threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self._threshold = _within(value, 0.1, 1000, "threshold, in standard deviations,")

    @property
    def learning_rate(self) -> float:
        return self._learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self._learning_rate = _within(value, 0, 1, "learning rate")

    @property
    def background(self) -> np.ndarray:
        """Each pixel's most usual colour, as bytes: (height, width, 3), or (height, width) for grey frames."""
        if self._scene is None:
            raise InputError("There is no background before the first frame. Call apply(frame) first.")
        image = self._scene.background()
        return image[..., 0].copy() if self._is_grey else image

    def apply(self, frame: Any) -> np.ndarray:
        """Learn the next frame, and return its mask: (height, width) bytes, 255 on objects and 0 elsewhere.

        A frame is (height, width) or (height, width, channels), in RGB or BGR order. Alpha is ignored.
        """
        name = f"Frame {self.n_frames + 1}"
        levels = as_levels(frame, name)
        if self._scene is None:
            self._scene = Scene(levels.shape[0], levels.shape[1], self._threads)
        refuse_other_size(levels, (self._scene.height, self._scene.width), name)
        self.n_frames += 1
        self._is_grey &= levels.shape[2] == 1
        if self._age:
            self._age += 1
            mask = self._scene.advance(levels, self.threshold, _rates(self.learning_rate, self._age))
            if not self._is_new_view(self._scene.surprise()):
                return mask
        self._age, self._upheaval, self._was_calm = 1, 0, True
        return self._scene.start(levels)

    def _is_new_view(self, surprise: float) -> bool:
        """Most of the frame has changed, either at once or for long: a cut, or a camera that was moved."""
        self._upheaval = self._upheaval + 1 if surprise > _UPHEAVAL and self.learning_rate else 0
        is_sudden, self._was_calm = self._was_calm and self._age > 2, surprise < _CALM
        return self._upheaval >= (1 if is_sudden else _LONGEST_UPHEAVAL)


def _within(value: float, low: float, high: float, name: str) -> float:
    if not isinstance(value, Real) or not low <= value <= high:
        raise SettingsError(f"The {name} must be a number from {low} to {high}, not {value!r}.")
    return float(value)


def _rates(learning_rate: float, age: int) -> Rates:
    """The first frames count equally. Objects are learnt slowly, and less so while the first frame may hold some."""
    if not learning_rate:
        return Rates(*[0.0] * len(Rates._fields))
    rate = max(learning_rate, 1 / age)
    return Rates(
        clear=rate,
        changed=rate / 2,
        object=max(0.03 * learning_rate, min(0.003, 10 / age**2)),
        patchy=min(6 * rate, 0.1),
        stale=0.9,
        unrest=min(3 * rate, 0.03),
    )

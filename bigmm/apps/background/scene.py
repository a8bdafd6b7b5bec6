"""All that is known of one camera's view, and the stages that take a frame to its mask."""

import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bigmm.kernels.video.byte_vectors import LANES
from bigmm.kernels.video.light import choose_probes, follow_light, room_for_light
from bigmm.kernels.video.mixtures import Mixtures
from bigmm.kernels.video.outlines import LONGEST_REACH, draw_outlines
from bigmm.kernels.video.planes import HALF_VOTE, MARGIN, Planes, aligned_zeros
from bigmm.kernels.video.runs import RUN, most_runs
from bigmm.kernels.video.verdicts import EVIDENCE, judge
from bigmm.kernels.video.votes import Rates, start_from, vote_and_learn

# The fewest pixels that repay waking another thread.
_VOTING_BAND, _OUTLINE_BAND = 30_000, 150_000


class Scene:
    def __init__(self, height: int, width: int, threads: int) -> None:
        self.height, self.width, self.threads = height, width, threads
        scale = math.sqrt(height * width / (320 * 240))
        self._reach, self._least_area = min(max(round(2 * math.sqrt(scale)), 2), LONGEST_REACH), max(20 * scale, 1.0)
        self._mixtures, self._planes = Mixtures.blank(height, width), Planes.blank(height, width)
        self._probes, self._light_room = choose_probes(height, width), room_for_light(width)
        self._probe_places = np.ravel_multi_index(tuple(self._probes + MARGIN), self._planes.votes.shape)
        self._voting_bands, self._outline_bands = self._bands(_VOTING_BAND), self._bands(_OUTLINE_BAND)
        room = 3, *self._planes.votes.shape  # a band touches only its own pages
        self._outline_rooms = {top: aligned_zeros(room, np.uint8) for top, _ in self._outline_bands}
        self._runs = np.zeros(most_runs(height, width, self._reach), RUN)
        self._evidence = np.zeros(len(self._runs), EVIDENCE)
        self._levels = np.zeros(3 * (height * width + LANES), np.uint8)

    def start(self, levels: np.ndarray) -> np.ndarray:
        """Forget everything, and take this frame for the background. Its mask is empty."""
        start_from(self._load(levels), self._mixtures)
        for plane in self._planes:
            plane.fill(0)
        return self._empty_mask()

    def advance(self, levels: np.ndarray, threshold: float, rates: Rates) -> np.ndarray:
        """Learn a frame, and return its mask."""
        frame, mixtures, mask = self._load(levels), self._mixtures, self._empty_mask()
        planes = self._planes = self._planes.turned()
        follow_light(frame, mixtures, planes, self._probes, self._light_room)
        self._over(self._voting_bands, functools.partial(vote_and_learn, frame, mixtures, planes, threshold, rates))
        self._over(self._outline_bands, self._draw_outlines)
        judge(frame, mixtures, planes, self._runs, self._evidence, self._least_area, mask)
        return mask

    def surprise(self) -> float:
        """The share of the last frame that the background did not explain."""
        votes = self._planes.votes.take(self._probe_places)
        return np.count_nonzero(votes > HALF_VOTE) / len(votes)

    def background(self) -> np.ndarray:
        return np.rint(self._mixtures.heaviest_means()[:, : self.width].clip(0, 255)).astype(np.uint8, order="C")

    def _load(self, levels: np.ndarray) -> np.ndarray:
        """A contiguous copy, with the room behind it that the kernels need."""
        frame = self._levels[: levels.size].reshape(levels.shape)
        frame[...] = levels
        return frame

    def _empty_mask(self) -> np.ndarray:
        return np.zeros((self.height, self.width), np.uint8)

    def _draw_outlines(self, top: int, bottom: int) -> None:
        draw_outlines(self._planes, self._outline_rooms[top], self._reach, top, bottom)

    def _bands(self, least_pixels: int) -> list[tuple[int, int]]:
        n = max(min(self.threads, self.height, self.height * self.width // least_pixels), 1)
        return [(self.height * i // n, self.height * (i + 1) // n) for i in range(n)]

    def _over(self, bands: list[tuple[int, int]], stage: Callable[[int, int], None]) -> None:
        others = [_pool(self.threads - 1, os.getpid()).submit(stage, *band) for band in bands[1:]]
        stage(*bands[0])
        for other in others:
            other.result()


@functools.cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """Kept apart from scenes, so that they can be copied, and for each process, since a fork has no threads."""
    return ThreadPoolExecutor(n_threads, "bigmm-band")

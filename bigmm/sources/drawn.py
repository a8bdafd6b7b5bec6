"""Rows drawn from a mixture as they are read."""

import numpy as np

from bigmm.model.drawing import draw_into
from bigmm.model.mixture import Mixture
from bigmm.sources.projection import Projection
from bigmm.sources.source import SeekableSource


class DrawnSource(SeekableSource):
    """Each block has a random stream of its own, so the rows do not depend on who draws them."""

    def __init__(self, mixture: Mixture, n_rows: int, dtype: str, seed: int, undone: Projection | None = None) -> None:
        width = len(undone.mean) if undone else mixture.n_features
        super().__init__("The drawn rows", (n_rows, width), np.dtype(dtype))
        self.mixture, self.seed, self.undone = mixture, seed, undone

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, self.n_features))
        self.draw_into(rows, np.empty(len(rows), np.int64), start)
        return rows.astype(self.dtype, copy=False)

    def draw_into(self, rows: np.ndarray, labels: np.ndarray, start: int) -> None:
        """The block that begins at row `start`, and the component of each row."""
        rng = np.random.Generator(np.random.SFC64([self.seed, 1, start]))  # the quickest of NumPy's generators
        if self.undone:
            projected, labels[:] = self.mixture.draw(len(rows), rng)
            rows[:] = self.undone.restored(projected)
        else:
            draw_into(self.mixture, rows, labels, rng)

"""Colour segmentation: a mixture is fitted to a sample of an image's pixels, and then labels them all."""

import logging
import os
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from bigmm.apps.pixels import Pixels, as_picture
from bigmm.engine.resources import Resources
from bigmm.engine.scoring import score_stream
from bigmm.engine.session import open_session
from bigmm.errors import SettingsError
from bigmm.fitting import job
from bigmm.fitting.settings import Settings
from bigmm.model.mixture import Mixture
from bigmm.sources.dataset import Dataset
from bigmm.sources.files import absolute
from bigmm.sources.images import Picture
from bigmm.sources.opening import Input
from bigmm.storage.files import OutputFile, encode_png
from bigmm.storage.formats import MATRIX
from bigmm.storage.outputs import Output
from bigmm.wording import counted

MOST_SEGMENTS = 1024

_SAMPLE_PIXELS, _PIXELS_A_SEGMENT = 2**16, 256
_TOLERANCE = 1e-4  # in log-likelihood a pixel: less would move no border that can be seen
_NOISE = 1 / 128  # of the range of the colours


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    labels: np.ndarray  # (height, width): 0 is the largest segment, and -1 is transparent
    colours: np.ndarray  # (segments, 1 or 3): the mean of each one's pixels, in the image's own units
    shares: np.ndarray  # (segments,): of the visible pixels
    original: Picture

    @property
    def image(self) -> np.ndarray:
        """Each pixel in its segment's colour: (height, width) for plain grey, and else with channels, alpha last."""
        dtype, alpha = self.original.colours.dtype, self.original.alpha
        palette = np.zeros((len(self.colours) + 1, self.colours.shape[1]), dtype)  # the last is for label -1
        palette[-1] = np.nan if dtype.kind == "f" and alpha is None else 0
        palette[:-1] = self.colours if dtype.kind == "f" else self.colours.round()
        painted = np.empty(self.original.colours.shape, dtype)
        for labels, line in zip(self.labels, painted, strict=True):
            palette.take(labels, axis=0, out=line, mode="wrap")
        if alpha is not None:
            return np.dstack([painted, alpha])
        return painted[..., 0] if painted.shape[2] == 1 else painted

    def save(
        self, path: str | os.PathLike[str], labels: str | os.PathLike[str] | None = None, force: bool = False
    ) -> None:
        """Write the mean colours as a PNG, and the labels as .png or .npy. `force` replaces what bigmm wrote."""
        Destination(path, labels, [], force).write(self)

    def __repr__(self) -> str:
        height, width = self.labels.shape
        return f"<Segmentation: {width} x {height} pixels in {counted(len(self.colours), 'segment')}>"


def segment(
    image: Any,
    k: int = 5,
    *,
    position: bool = False,
    covariance_type: str = "full",
    seed: int = 0,
    threads: int | None = None,
) -> Segmentation:
    """Divide an image into at most `k` segments.

    Parameters
    ----------
    image : a path, a Pillow image, or an array of (height, width) or (height, width, 1 to 4 channels)
        The last of 2 or 4 channels is alpha. Pixels that are fully transparent, or NaN, belong to no segment.
    position : bool
        Use each pixel's place as well as its colour, which favours compact segments.
    covariance_type, seed, threads : as `covariance_type`, `random_state` and `threads` of `GaussianMixture`
    """
    if not (isinstance(k, Integral) and 1 <= k <= MOST_SEGMENTS):
        raise SettingsError(f"The number of segments must be a whole number from 1 to {MOST_SEGMENTS:,}, not {k!r}.")
    settings = Settings((int(k),), (covariance_type,), seed=seed, tol=_TOLERANCE)
    resources = Resources(threads, local=True)
    pixels = Pixels(*as_picture(image), position)
    segmentation = _labelled(pixels, _model(pixels, settings, resources), resources)
    if (found := len(segmentation.colours)) < k:
        logging.getLogger("bigmm").warning("%s has colours for only %d of the %d segments.", pixels.name, found, k)
    return segmentation


class Destination:
    """Both files are checked when this is made, and encoded before either is written."""

    def __init__(self, path: Any, labels: Any, inputs: list[str], force: bool) -> None:
        self.colours = OutputFile(path, inputs, force, ".png")
        self.labels: OutputFile | Output | None = None
        if labels is None:
            return
        if absolute(labels) == absolute(path):
            raise SettingsError("The labels and the mean colours cannot share one file. Name another for --labels.")
        if os.fspath(labels).lower().endswith(".npy"):
            self.labels = Output(os.fspath(labels), inputs, force)
        else:
            self.labels = OutputFile(labels, inputs, force, ".png", ".npy")

    def write(self, segmentation: Segmentation) -> None:
        painted, labels = encode_png(segmentation.image, segmentation.original.profile), segmentation.labels
        if isinstance(self.labels, OutputFile):  # where -1 wraps round to the highest value
            self.labels.write(encode_png(labels.astype(np.uint8 if len(segmentation.colours) < 256 else np.uint16)))
        elif self.labels:
            self.labels.write(iter([{MATRIX: labels}]), len(labels))
        self.colours.write(painted)


def _model(pixels: Pixels, settings: Settings, resources: Resources) -> Mixture:
    (k,) = settings.components
    sample = pixels.sample(max(_SAMPLE_PIXELS, _PIXELS_A_SEGMENT * k), settings.seed)
    if _has_few_distinct(sample, k):  # a flat picture, in which the sample may have missed a small mark
        if _has_few_distinct(distinct := pixels.distinct(), k):
            return _one_component_each(distinct)
        sample = np.concatenate([sample, distinct[:: -(-len(distinct) // len(sample))]])
    # Without this much noise, a clipped highlight or a run of pure greys would claim a segment for itself.
    noise = max(_NOISE * pixels.span, 0.5 * pixels.is_whole)
    settings = replace(settings, reg_covar=noise**2)
    return job.fit(Input(sample), settings, resources).fitted.mixture


def _has_few_distinct(rows: np.ndarray, most: int) -> bool:
    """Columns are tried first, since sorting rows is slow."""
    return all(len(np.unique(column)) <= most for column in rows.T) and len(np.unique(rows, axis=0)) <= most


def _one_component_each(rows: np.ndarray) -> Mixture:
    steps = np.diff(np.sort(rows.astype(float), axis=0), axis=0)
    variance = min(steps[steps > 0], default=1.0) ** 2
    return Mixture("spherical", np.full(len(rows), 1 / len(rows)), rows.astype(float), np.full(len(rows), variance))


def _labelled(pixels: Pixels, mixture: Mixture, resources: Resources) -> Segmentation:
    """Segments are numbered by size, and components without pixels are dropped."""
    components, counts, sums = _components_of(pixels, mixture, resources)
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    ranks = np.full(len(counts) + 1, -1, np.int16)
    ranks[order] = np.arange(len(order))
    labels = ranks[components].reshape(pixels.picture.colours.shape[:2])
    return Segmentation(labels, sums[order] / counts[order, None], counts[order] / counts.sum(), pixels.picture)


def _components_of(pixels: Pixels, mixture: Mixture, resources: Resources) -> tuple[np.ndarray, ...]:
    """Each pixel's component, or K if it is invisible; and each component's count of pixels and sum of colours."""
    k, start = mixture.n_components, 0
    components, sums = np.empty(pixels.n_rows, np.int16), np.zeros((k + 1, 1 + pixels.colours.shape[1]))
    with open_session(resources) as session:
        for scores in score_stream(session, Dataset((pixels,)), mixture):
            run = slice(start, start + len(scores.labels))
            own = scores.labels if pixels.visible is None else np.where(pixels.visible[run], scores.labels, k)
            components[run], start = own, run.stop
            sums += np.column_stack([np.bincount(own, values, k + 1) for values in (None, *pixels.colours[run].T)])
    return components, sums[:k, 0], sums[:k, 1:]

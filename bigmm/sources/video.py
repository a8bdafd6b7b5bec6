"""The frames of a video file or of a folder of images, decoded a little ahead of their use."""

import contextlib
import logging
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from bigmm.errors import InputError, needing_extra
from bigmm.sources.access import kind_of, locate, open_file
from bigmm.sources.credentials import public
from bigmm.sources.files import absolute, natural_order
from bigmm.sources.images import Picture, eight_bits, read_image
from bigmm.sources.threads import one_ahead, pooled

MAX_FRAME_PIXELS = 40_000_000  # above 8K video; the model takes about 120 bytes for each

_IMAGE_ENDINGS = tuple(f".{name}" for name in "avif bmp gif jp2 jpeg jpg pgm png pnm ppm tga tif tiff webp".split())  # noqa: SIM905
_MOST_DECODERS = 8
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}  # FFmpeg would draw these as a terminal does

Frames = Generator[np.ndarray, None, None]


class Video(NamedTuple):
    frames: Frames  # as `as_levels` gives them, at least one, and all of one size
    n_frames: int  # what a file claims, which may be wrong; 0 if it does not say


def open_video(path: str, threads: int) -> Video:
    if (kind := kind_of(absolute(path))) is None:
        raise InputError(f"{public(path)} does not exist.")
    if kind == "directory":
        files = [f"{path.rstrip('/')}/{name}" for name in _image_names(*locate(absolute(path)), public(path))]
        images = pooled(lambda file: (read_image(file).colours, public(file)), files, min(threads, _MOST_DECODERS))
        return Video(_of_one_size(images), len(files))
    with _decoding(path) as stream:
        return Video(_of_one_size(one_ahead(_decode(path, threads))), stream.frames)


def as_levels(frame: Any, name: str) -> np.ndarray:
    """(height, width, 1 or 3) bytes. 16 bits are scaled, and so are floats if none is far above 1."""
    pixels = np.asarray(frame.convert("RGB") if getattr(frame, "palette", None) else frame)
    if pixels.ndim not in (2, 3) or pixels.shape[2:] > (4,) or not pixels.size or pixels.dtype.kind not in "buif":
        raise InputError(
            f"{name} is not an image: it has shape {pixels.shape} and type {pixels.dtype}. "
            "Give numbers in the shape (height, width) or (height, width, 3)."
        )
    _refuse_huge(pixels.shape[0], pixels.shape[1], name)
    colours = Picture.of(pixels).colours
    if colours.dtype.char in "BH":
        return eight_bits(colours)
    low, high = float(colours.min()), float(colours.max())
    if not -255 <= low <= high <= 510:  # added noise may overshoot; NaN fails too
        raise InputError(f"{name} has values from {low:g} to {high:g}. Scale them to lie from 0 to 255.")
    scale = 255 if colours.dtype.kind in "bf" and high <= 2 else 1
    return np.rint(colours.astype(np.float32) * scale).clip(0, 255).astype(np.uint8)


def refuse_other_size(levels: np.ndarray, size: tuple[int, ...], name: str) -> None:
    if levels.shape[:2] != size:
        raise InputError(
            f"{name} is {levels.shape[1]} x {levels.shape[0]} pixels, but the frames before it are "
            f"{size[1]} x {size[0]}. Give frames of one size."
        )


def _refuse_huge(height: int, width: int, name: str) -> None:
    if height * width > MAX_FRAME_PIXELS:
        raise InputError(f"{name} has more than {MAX_FRAME_PIXELS // 10**6} million pixels. Scale the video down.")


def _of_one_size(named_frames: Any) -> Frames:
    size = None
    with contextlib.closing(named_frames):
        for frame, name in named_frames:
            levels = as_levels(frame, name)
            size = size or levels.shape[:2]
            refuse_other_size(levels, size, name)
            yield levels


def _image_names(fs: Any, location: str, folder: str) -> list[str]:
    names = (entry["name"].rpartition("/")[2] for entry in fs.ls(location, detail=True) if entry["type"] != "directory")
    images = [name for name in names if name.lower().endswith(_IMAGE_ENDINGS) and not name.startswith(".")]
    if not images:
        raise InputError(f"{folder} holds no images. Name the folder that holds the frames themselves, or a video.")
    return sorted(images, key=natural_order)


def _decode(path: str, threads: int) -> Iterator[tuple[np.ndarray, str]]:
    n_frames, seconds = 0, None
    with _decoding(path) as stream:
        from av.video.reformatter import VideoReformatter

        stream.thread_type, stream.thread_count = "AUTO", min(threads, _MOST_DECODERS)
        converter = VideoReformatter()  # each frame would otherwise set up its own
        for packet in stream.container.demux(stream):
            if packet.is_corrupt:
                raise _damaged(path, f"after frame {n_frames}")
            for frame in packet.decode():
                n_frames, seconds = n_frames + 1, frame.time
                layout = "gray" if frame.format.name.startswith("gray") else "rgb24"
                pixels = converter.reformat(frame, format=layout).to_ndarray()
                yield np.rot90(pixels, round(frame.rotation / 90)), f"Frame {n_frames} of {public(path)}"
        if not n_frames:
            raise _damaged(path, "no frame can be decoded")
        _warn_if_short(stream, seconds, public(path))


def _warn_if_short(stream: Any, seconds: float | None, name: str) -> None:
    """A file that is cut between two packets decodes without an error."""
    start = float((stream.start_time or 0) * stream.time_base)
    expected = float(stream.duration * stream.time_base) if stream.duration else (stream.container.duration or 0) / 1e6
    if seconds is not None and seconds - start < 0.9 * expected - 1:
        message = "%s ends after %.1f of its %.1f seconds. It may be cut short."
        logging.getLogger("bigmm").warning(message, name, seconds - start, expected)


@contextlib.contextmanager
def _decoding(path: str) -> Iterator[Any]:
    """The file's video stream. FFmpeg may open nothing else, so a playlist cannot send it to other files or hosts."""
    name = public(path)
    try:
        with open_file(absolute(path)) as file:
            with needing_extra("video", "Reading a video"):
                import av
            try:
                container = av.open(file, "r", container_options={"protocol_whitelist": "none"})
            except (av.FFmpegError, OSError):
                raise _not_video(name) from None
            with container:
                stream = container.streams.best("video")
                if stream is None or stream.codec_context is None or container.format.name in _TEXT_FORMATS:
                    raise _not_video(name)
                _refuse_huge(stream.height, stream.width, f"A frame of {name}")
                try:
                    yield stream
                except av.FFmpegError as error:
                    raise _damaged(path, str(error.strerror)) from error
    except OSError as error:
        raise InputError(f"Cannot read {name} ({error.strerror or error}).") from error


def _not_video(name: str) -> InputError:
    return InputError(f"{name} is not a video that can be read. Give a whole video file, or a folder of frames.")


def _damaged(path: str, detail: str) -> InputError:
    return InputError(f"{public(path)} is damaged or cut short ({detail}). Use a whole copy of it.")

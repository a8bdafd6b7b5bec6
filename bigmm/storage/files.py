"""Outputs of one file, such as a picture or a page, that appear whole or not at all."""

import io
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from bigmm.errors import SettingsError, StorageError, needing_extra
from bigmm.sources.credentials import public
from bigmm.sources.images import eight_bits
from bigmm.storage.outputs import refuse_existing, refuse_overlap
from bigmm.storage.places import Place, explained

HTML_MARK = '<meta name="generator" content="bigmm">'  # a page must have this near its top
PNG_MARK = b"tEXtSoftware\0bigmm"  # a chunk's type and content

_MARKS = {".png": PNG_MARK, ".html": HTML_MARK.encode(), ".htm": HTML_MARK.encode()}
_MARK_WITHIN_BYTES = 2**22  # in a PNG, the colour profile comes first


class OutputFile:
    """Checked when it is made, so that a bad destination is refused before work begins.

    `endings` are those allowed. `force` replaces only a file that bigmm wrote.
    """

    def __init__(self, path: str | os.PathLike[str], inputs: Iterable[str], force: bool, *endings: str) -> None:
        self.name, self.force, self._given = public(os.fspath(path)), force, path
        self.ending = Path(self.name).suffix.lower()
        if self.ending not in (endings := endings or tuple(_MARKS)):
            raise SettingsError(f"The format of {self.name} is unknown. End its name in {' or '.join(endings)}.")
        refuse_overlap(os.fspath(path), inputs)
        self._place = Place.at(path)
        self._refuse_existing()
        if self._place.is_local:
            self._refuse_unwritable()

    def write(self, content: bytes) -> None:
        self._refuse_existing()
        write_file(self._given, content)

    def _refuse_existing(self) -> None:
        with explained(f"Cannot write {self.name}"):
            if self._place.exists():
                refuse_existing(self.name, "a file", _has_mark(self._place, self.ending), self.force)

    def _refuse_unwritable(self) -> None:
        folder = next(parent for parent in Path(self._place.path).parents if os.path.lexists(parent))
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise StorageError(f"Cannot write {self.name}: {folder} is not a folder that may be written to.")


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Write one file, to a path or a URL, so that it appears whole or not at all. It replaces what is there."""
    with explained(f"Cannot write {public(os.fspath(path))}"):
        place = Place.at(path)
        if place.is_local and place.exists() and not Path(place.path).is_file():
            raise StorageError(f"{os.fspath(path)} is a folder or a device. Name a file.")
        place.parent.make_folder()
        place.replace(content)


def is_ours(picture: Path) -> bool:
    return _has_mark(Place.at(picture), ".png")


def _has_mark(place: Place, ending: str) -> bool:
    if place.is_local:
        has_content = Path(place.path).is_file() and os.access(place.path, os.R_OK)
    else:
        has_content = place.call("info")["size"] > 0  # a folder in a bucket has none
    return has_content and _MARKS[ending] in place.call("cat_file", start=0, end=_MARK_WITHIN_BYTES)


def encode_png(pixels: np.ndarray, profile: bytes | None = None) -> bytes:
    """(height, width) or (height, width, 1 to 4 channels). Plain 16-bit grey keeps its depth; all else gets 8 bits."""
    with needing_extra("image", "Writing an image"):
        from PIL import Image, PngImagePlugin
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    image = Image.fromarray(pixels if pixels.ndim == 2 and pixels.dtype == np.uint16 else eight_bits(pixels))
    chunks, content = PngImagePlugin.PngInfo(), io.BytesIO()
    chunks.add_text("Software", "bigmm")
    image.save(content, "PNG", pnginfo=chunks, icc_profile=profile, compress_level=1)
    return content.getvalue()

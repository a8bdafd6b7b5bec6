"""A folder of masks, one PNG a frame, that appears whole or not at all."""

import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from bigmm.errors import StorageError
from bigmm.sources.credentials import public
from bigmm.sources.files import absolute
from bigmm.sources.threads import pooled
from bigmm.storage import durability, files, locks
from bigmm.storage.drafts import draft_folder
from bigmm.storage.outputs import refuse_existing, refuse_overlap
from bigmm.storage.places import Place, explained

_DIGITS = 8  # enough for a month of video
_MASK_NAME = re.compile(rf"\d{{{_DIGITS},}}\.png")
_MOST_ENCODERS = 8


class MaskFolder:
    """Masks are numbered from 1. The folder may exist if it is empty; `force` replaces one of masks alone."""

    def __init__(self, path: str, inputs: Iterable[str], force: bool, threads: int) -> None:
        if "://" in absolute(path):
            raise StorageError(f"Masks can be written only to a local folder, not to {public(path)}.")
        self.name, self.path, self.force, self.threads = path, Path(absolute(path)), force, threads
        refuse_overlap(path, inputs)
        if os.path.ismount(self.path) or self.path == Path.cwd():
            raise StorageError(f"{path} is a mount point or the working folder. Name a new folder inside it.")
        self._refuse_existing()

    def refuse_inside(self, other_output: str) -> None:
        other = Path(absolute(other_output))
        if other.is_relative_to(self.path) or self.path.is_relative_to(other):
            raise StorageError(f"{other_output} overlaps {self.name}, which holds masks alone. Put it beside that.")

    def write_masks(self, masks: Iterator[np.ndarray]) -> None:
        """Write beside the destination, and move into place at the end."""
        draft = draft_folder(target := Place.at(self.path))
        with locks.exclusive(draft, self.name), explained(f"Cannot write {self.name}"):
            try:
                (draft / "masks").remove()
                self._write_all(Path(draft.path, "masks"), masks)
                self._refuse_existing()
                (draft / "masks").supplant(target)
            finally:
                draft.remove()

    def _write_all(self, folder: Path, masks: Iterator[np.ndarray]) -> None:
        def write_one(numbered: tuple[int, np.ndarray]) -> None:
            (folder / f"{numbered[0]:0{_DIGITS}}.png").write_bytes(_as_png(numbered[1]))

        folder.mkdir()
        for _ in pooled(write_one, enumerate(masks, 1), min(self.threads, _MOST_ENCODERS)):
            pass
        durability.sync_tree(folder)

    def _refuse_existing(self) -> None:
        if os.path.lexists(self.path) and not (self.path.is_dir() and not any(self.path.iterdir())):
            is_ours = self.path.is_dir() and not self.path.is_symlink() and _holds_only_masks(self.path)
            refuse_existing(self.name, "a folder of masks", is_ours, self.force)


def _as_png(mask: np.ndarray) -> bytes:
    """Pillow tries every filter on every row, which takes longer than finding the mask. Runs need no filter."""
    packer, rows = zlib.compressobj(1, strategy=zlib.Z_RLE), np.pad(mask, ((0, 0), (1, 0)))  # 0 is a row's filter
    header = b"IHDR" + struct.pack(">IIB4x", mask.shape[1], mask.shape[0], 8)  # 8-bit grey
    chunks = header, files.PNG_MARK, b"IDAT" + packer.compress(rows.data) + packer.flush(), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)


def _holds_only_masks(folder: Path) -> bool:
    return all(_MASK_NAME.fullmatch(entry.name) and files.is_ours(entry) for entry in folder.iterdir())

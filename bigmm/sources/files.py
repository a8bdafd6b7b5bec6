"""Input files, local or behind an fsspec URL."""

import hashlib
import os
from typing import Any

from fsspec.core import url_to_fs


def absolute(path: str | os.PathLike[str]) -> str:
    """A name for the path that holds in any working directory."""
    name = os.fspath(path).removeprefix("file://")
    return name.rstrip("/") if "://" in name else os.path.realpath(os.path.expanduser(name))  # noqa: PTH111


def list_files(path: str) -> dict[str, dict[str, Any]]:
    """The details of a file, or of every file in a folder, by path relative to it."""
    fs, root = url_to_fs(path)
    fs.invalidate_cache(root)
    return {name[len(root) :].lstrip("/"): info for name, info in fs.find(root, detail=True).items()}


def stamp_files(path: str) -> str | None:
    """A digest of names, sizes and modification times; None where the file system keeps no times."""
    entries = sorted(
        (name, info["size"], str(info.get("mtime") or info.get("LastModified") or ""))
        for name, info in list_files(path).items()
    )
    dated = entries and all(time for _, _, time in entries)
    return hashlib.sha256(repr(entries).encode()).hexdigest()[:32] if dated else None

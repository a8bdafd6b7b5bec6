"""Input files, local or behind an fsspec URL: their names, their order and whether they have changed."""

import glob
import hashlib
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from bigmm.errors import InputError
from bigmm.sources.access import details, kind_of, locate
from bigmm.sources.credentials import public
from bigmm.sources.outages import read_patiently

ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")

_WORTH_A_LISTING = 8
_DATA_ENDINGS = "csv|tsv|tab|psv|txt|dat|data|parquet|parq|pq|h5|hdf5|hdf|he5|nc|npy|npz|gz|bz2|xz|zst|lz4|zip|c\\d+"
_DATA_FILE = re.compile(rf"(?!readme|licen[cs]e)([^.]*|.*\.({_DATA_ENDINGS}))", re.IGNORECASE)
_HIDDEN = re.compile(r"(^|/)(\.|_[^=/]*(/|$))")  # such as .part-0.crc and _SUCCESS, but not _day=3/


def absolute(path: str | os.PathLike[str]) -> str:
    """A name for the path that holds in any working directory."""
    name = os.fspath(path).removeprefix("file://")
    return name.rstrip("/") if "://" in name else os.path.realpath(os.path.expanduser(name))  # noqa: PTH111


def is_zarr(path: str) -> bool:
    return any(kind_of(f"{path}/{name}") for name in ZARR_METADATA)


def expand(path: str) -> list[str]:
    """The files and Zarr stores that a path, folder or glob stands for, in natural order."""
    (fs, location), kind = locate(path), kind_of(path)
    if kind == "file" or is_zarr(path):
        return [path]
    if kind == "directory":
        return _folder_content(path)
    if not (wildcard := re.search(r"[^/]*[*?[]", location)):
        raise InputError(f"{public(path)} does not exist.")
    root, pattern = location[: wildcard.start()], location[wildcard.start() :]
    names = read_patiently(public(path), _matches, fs, root, pattern)
    names = [name for name in names if _HIDDEN.search(pattern) or not _HIDDEN.search(name)]
    if not names:
        raise InputError(f"No file matches {public(path)}.")
    matches = (path.removesuffix(pattern) + name for name in sorted(names, key=natural_order))
    return list(dict.fromkeys(file for match in matches for file in expand(match)))


def list_files(path: str) -> dict[str, dict[str, Any]]:
    """The details of a file, or of every file in a folder, by path relative to it."""
    fs, root = locate(path)
    fs.invalidate_cache(root)
    found = read_patiently(public(path), _files_at, fs, root)
    return {name[len(root) :].lstrip("/"): info for name, info in found.items()}


def stamp_files(paths: Sequence[str]) -> str | None:
    """A digest of names, sizes and modification times; None where the file system keeps no times."""
    listed = _listed_together(paths)
    entries = [
        (path.rpartition("/")[2], name, info["size"], _version(info))
        for path in paths
        for name, info in sorted(({"": listed[path]} if path in listed else list_files(path)).items())
    ]
    dated = entries and all(time for *_, time in entries)
    return hashlib.sha256(repr(entries).encode()).hexdigest()[:32] if dated else None


def _listed_together(paths: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The details of objects that have many siblings among the paths. One request to S3 lists a thousand."""
    folders = Counter(path.rpartition("/")[0] for path in paths if path.startswith("s3://"))
    found: dict[str, dict[str, Any]] = {}
    for folder in (folder for folder, count in folders.items() if count >= _WORTH_A_LISTING):
        fs, location = locate(folder)
        for info in read_patiently(public(folder), fs.ls, location, True):
            found |= {f"s3://{info['name']}": info} if info["type"] == "file" else {}
    return found


def _version(info: dict[str, Any]) -> str:
    """An object's time is only to the second, so its tag counts too."""
    time = info.get("mtime") or info.get("LastModified")
    return f"{time}{info.get('ETag', '')}" if time else ""


def _files_at(fs: Any, root: str) -> dict[str, dict[str, Any]]:
    info = details(fs, root)
    return {root: info} if info and info["type"] == "file" else _files_under(fs, root, [])


def _matches(fs: Any, root: str, pattern: str) -> list[str]:
    """Relative to `root`. On a local disk, fsspec's own glob would pass over linked folders."""
    if not isinstance(fs, LocalFileSystem):
        return [match.removeprefix(root) for match in fs.glob(root + pattern)]
    if "**" not in pattern:
        return glob.glob(pattern, root_dir=root, include_hidden=True)  # noqa: PTH207
    paths = map(PurePosixPath, list_files(root))  # Python's glob would go round a loop of links
    names = {str(name) for path in paths for name in (path, *path.parents[:-1])}
    return list(filter(re.compile(glob_translate(pattern)).match, names))


def _files_under(fs: Any, folder: str, listed: list[Path]) -> dict[str, dict[str, Any]]:
    """Links to folders are followed, unless they lead back up, or to files that are `listed` already."""
    found: dict[str, dict[str, Any]] = fs.find(folder, detail=True)
    if not isinstance(fs, LocalFileSystem):
        return found
    listed.append(Path(folder).resolve())
    for link in [name for name, info in found.items() if info["islink"] and fs.isdir(name)]:
        del found[link]
        target = Path(link).resolve()
        if not _HIDDEN.search(link.removeprefix(folder)) and not any(_overlaps(target, other) for other in listed):
            found |= _files_under(fs, link, listed)
    return found


def _overlaps(target: Path, listed: Path) -> bool:
    is_inside = target.is_relative_to(listed) and not _HIDDEN.search(str(target.relative_to(listed)))
    return is_inside or listed.is_relative_to(target)


def _folder_content(folder: str) -> list[str]:
    names = list(list_files(folder))
    if any(re.search(r"(^|/)_delta_log/|\.metadata\.json$", name) for name in names):
        raise InputError(
            f"{public(folder)} is a Delta or Iceberg table, whose files may hold deleted rows. Export it to Parquet."
        )
    found = sorted(set(_data_among(names, folder)), key=natural_order)
    if not found:
        raise InputError(f"{public(folder)} holds no data files. Name the files themselves, or give a glob.")
    return [f"{folder}/{name}" for name in found]


def _data_among(names: list[str], folder: str) -> Iterator[str]:
    parts = (name.rpartition("/") for name in names)
    stores = {parent for parent, _, base in parts if base in ZARR_METADATA and not _HIDDEN.search(parent)}
    passed_over = []
    for name in names:
        parents = (name[: slash.start()] for slash in re.finditer("/", name))
        if store := next((parent for parent in parents if parent in stores), None):
            yield store
        elif not _HIDDEN.search(name):
            if _DATA_FILE.fullmatch(name.rpartition("/")[2]):
                yield name
            else:
                passed_over.append(name)
    if passed_over:
        message = "Files in %s that are not named as data are passed over: %s."
        logging.getLogger("bigmm").warning(message, public(folder), ", ".join(sorted(passed_over)[:5]))


def natural_order(name: str) -> tuple[list[Any], str]:
    """Puts part-2 before part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))], name

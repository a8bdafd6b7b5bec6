"""Whether bigmm wrote a file. Its Zarr and Parquet outputs carry a mark."""

import json

from bigmm.sources.files import open_file


def written_by_bigmm(path: str) -> bool:
    """False for a file that cannot be read, which its reader will report."""
    try:
        if path.endswith(".zarr"):
            return _zarr_writer(path) == "bigmm"
        return path.endswith(".parquet") and _parquet_writer(path) == b"bigmm"
    except (OSError, ValueError):
        return False


def _zarr_writer(path: str) -> object:
    with open_file(f"{path}/zarr.json") as file:
        return json.load(file).get("attributes", {}).get("written_by")


def _parquet_writer(path: str) -> object:
    import pyarrow.parquet

    with open_file(path) as file:
        return (pyarrow.parquet.read_schema(file).metadata or {}).get(b"written_by")

#!/bin/sh
# Write synthetic rows to disk, fit them, and compare the fit with the mixture that they came from.
# Usage: demo.sh FOLDER [ROWS]
set -eu
mkdir -p "$1"
cd "$1"
set -x

bigmm generate -n "${2:-5M}" -d 6 -k 8 -o rows.zarr --model truth.zarr --force --quiet
bigmm fit rows.zarr -k 8 -o run.zarr --force >/dev/null
bigmm predict run.zarr rows.zarr -o labels.parquet --force --quiet
bigmm inspect run.zarr --against truth.zarr

"""Files from other writers give what an independent reader finds in them."""

import numpy as np
import pandas as pd
import polars
import pytest
import zarr

import bigmm
from bigmm.errors import InputError
from tests.sources.reading import assert_reads_as, read
from tests.support import PUBLIC_DATA, needs_public_data

pytestmark = needs_public_data

AS_SAVED = {
    "AirQualityUCI_decimal_comma.csv": {"sep": ";", "decimal": ","},
    "airquality_write_csv.csv": {"index_col": 0},
    "horse-colic.data": {"sep": r"\s+", "header": None, "na_values": "?"},
    "iris.data": {"header": None},
    "winequality-white.csv": {"sep": ";"},
}


def numeric(frame):
    return frame.select_dtypes("number").dropna(axis=1, how="all")


@pytest.mark.parametrize("name", AS_SAVED)
def test_text(name):
    frame = pd.read_csv(path := PUBLIC_DATA / "as_saved" / name, **AS_SAVED[name])
    np.testing.assert_array_equal(read(path).rows, numeric(frame))


@pytest.mark.filterwarnings("ignore::bigmm.errors.FitWarning")
@pytest.mark.parametrize(
    "path", sorted([*PUBLIC_DATA.glob("as_saved/*"), *PUBLIC_DATA.glob("parquet/*")]), ids=lambda p: p.name
)
def test_one_component_has_the_means_of_the_complete_columns(path):
    if path.name in ("list_columns.parquet", "single_nan.parquet"):
        with pytest.raises(InputError, match="no column of numbers"):
            bigmm.GaussianMixture().fit(path)
        return
    rows = read(path).rows.astype(float)
    complete = ~np.isnan(rows).any(0)
    errors = bigmm.GaussianMixture().fit(path).means_[0] - rows.mean(0)
    assert (abs(errors) <= 1e-6 * abs(rows).max(0))[complete].all()


def test_a_frame_in_hdf5():
    assert_reads_as(path := PUBLIC_DATA / "as_saved/pandas_test_hdf5.h5", pd.read_hdf(path))


@pytest.mark.parametrize("path", sorted(PUBLIC_DATA.glob("parquet/*.parquet")), ids=lambda path: path.name)
def test_parquet(path):
    frame = polars.from_pandas(pd.read_parquet(path)).select(polars.selectors.numeric())
    if (frame := numeric(frame.cast(polars.String).cast(polars.Float64).to_pandas())).empty:
        with pytest.raises(InputError, match="no column of numbers"):
            read(path)
    else:
        found = read(path)
        assert found.columns == tuple(frame.columns)
        np.testing.assert_allclose(found.rows, frame, rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "inner"),
    [
        ("zarrs_v2_blosc_C.zarr", ""),
        ("zarrs_v2_blosc_F.zarr", ""),
        ("zarrs_v2_zstd_C.zarr", ""),
        ("zarrs_sharded_array_write_read.zarr", "group/array"),
    ],
)
def test_zarr(name, inner):
    path = PUBLIC_DATA / "zarr" / name
    np.testing.assert_array_equal(read(path).rows, zarr.open(path / inner, mode="r")[:])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("java_v2_double.zarr", r"shape \(16, 16, 16\)"),
        ("java_v3_shard_index_start.zarr", r"shape \(16, 16, 16\)"),
        ("zarrs_array_write_read.zarr", "Chunk c/0/0 .* is missing"),
    ],
)
def test_zarr_that_is_no_whole_table(name, message):
    with pytest.raises(InputError, match=message):
        read(PUBLIC_DATA / "zarr" / name)

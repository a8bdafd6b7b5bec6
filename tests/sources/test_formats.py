"""One table, however it is saved, gives the same rows, the same model and predictions in its order."""

import dask.dataframe as dd
import fsspec
import h5py
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import bigmm
from bigmm.errors import InputError
from bigmm.sources import prepared
from tests.sources.reading import assert_reads_as, read
from tests.support import assert_same_model, clusters, parameters, save_zarr

pytestmark = pytest.mark.filterwarnings(
    "ignore:Columns left out", "ignore::zarr.errors.ZarrUserWarning", "ignore:serializing objects"
)

FRAME = pd.DataFrame(clusters(3000)[0], columns=["u", "g", "r"])
NAMED = FRAME.assign(name=[f"star {i}" for i in range(len(FRAME))])[["u", "name", "g", "r"]]


def hdf5_columns(frame, path):
    with h5py.File(path, "w", track_order=True) as file:
        for name in FRAME:
            file.create_dataset(f"survey/{name}", data=frame[name], chunks=True, compression="gzip")


def hdf5_records(frame, path):
    with h5py.File(path, "w") as file:
        file["catalog"] = frame[[*FRAME]].to_records(index=False).astype([(name, ">f8") for name in FRAME])


def hdf5_matrix(frame, path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["deep/X"] = frame[[*FRAME]]


def to_file(save):
    def write(frame, path):
        with path.open("wb") as file:
            save(file, frame[[*FRAME]])

    return write


def text(**dialect):
    return lambda frame, path: frame.to_csv(path, **{"index": False} | dialect)


WRITERS = {
    "parquet": lambda frame, path: frame.set_axis(frame.index * 7 % 3001).to_parquet(path, row_group_size=700),
    "csv": text(index=True),
    "csv.gz": text(sep=";", decimal=",", lineterminator="\r\n", encoding="utf-8-sig"),
    "tsv": text(sep="\t", lineterminator="\r"),
    "txt": text(sep=" "),
    "fixed.h5": lambda frame, path: frame.to_hdf(path, key="stars"),
    "table.h5": lambda frame, path: frame.to_hdf(path, key="stars", format="table", data_columns=["g"]),
    "columns.h5": hdf5_columns,
    "records.h5": hdf5_records,
    "columns.npz": to_file(lambda file, frame: np.savez_compressed(file, **frame)),
    "records.npy": to_file(lambda file, frame: np.save(file, frame.to_records(index=False))),
    "zarr": lambda frame, path: frame.to_xarray().to_zarr(path),
}
BARE_WRITERS = {
    "data": text(header=False),
    "dat": lambda frame, path: np.savetxt(path, frame[[*FRAME]], "%28.18e"),
    "npz": to_file(lambda file, frame: np.savez(file, X=np.asfortranarray(frame), y=np.zeros(len(frame)))),
    "h5": hdf5_matrix,
}
IN_MEMORY = {
    "pandas": lambda: NAMED,
    "nullable pandas": NAMED.convert_dtypes,
    "Dask": lambda: dd.from_pandas(NAMED, npartitions=5),
    "Polars": lambda: polars.from_pandas(NAMED),
    "Arrow": lambda: pa.concat_tables([pa.table(NAMED[:5]), pa.table(NAMED[5:])]),
    "records": lambda: NAMED.to_records(index=False),
}


@pytest.fixture(scope="module")
def expected():
    fitted = bigmm.GaussianMixture(3).fit(FRAME.to_numpy())
    return fitted, fitted.score_samples(FRAME.to_numpy())


def assert_fits_as_expected(data, expected):
    model, densities = expected
    if read(data).columns in (None, ("x0", "x2", "x3")):
        source = data
    else:
        source = bigmm.read(data, columns=[*FRAME])
        assert set(read(data).columns) == {*FRAME}
    fitted = bigmm.GaussianMixture(3).fit(source)
    assert_same_model(parameters(fitted), parameters(model), 1e-6)
    np.testing.assert_allclose(np.asarray(fitted.score_samples(data)), densities, atol=1e-6)


def save_in_parts(folder, ending, n_parts):
    for i, rows in enumerate(np.array_split(np.arange(len(NAMED)), n_parts)):
        (WRITERS | BARE_WRITERS)[ending](NAMED.iloc[rows], folder / f"part-{i}.{ending}")
    return folder


@pytest.mark.parametrize("ending", [*WRITERS, *BARE_WRITERS])
@pytest.mark.parametrize("n_parts", [1, 11])
def test_every_format_whole_or_split(tmp_path, expected, ending, n_parts):
    assert_fits_as_expected(save_in_parts(tmp_path, ending, n_parts), expected)


@pytest.mark.long
@pytest.mark.parametrize("ending", ["parquet", "csv", "csv.gz", "tsv", "txt"])
def test_a_thousand_files(tmp_path, expected, ending):
    assert_fits_as_expected(save_in_parts(tmp_path, ending, 1000), expected)


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_every_kind_of_frame(expected, kind):
    assert_reads_as(IN_MEMORY[kind](), FRAME)
    assert_fits_as_expected(IN_MEMORY[kind](), expected)


@pytest.mark.parametrize("ending", ["parquet", "csv", "fixed.h5", "table.h5", "records.h5", "columns.npz"])
def test_columns_keep_their_order_behind_a_url_and_truncation_is_noticed(tmp_path, ending):
    WRITERS[ending](NAMED, path := tmp_path / f"stars.{ending}")
    with fsspec.open(url := f"memory://{tmp_path.name}/stars.{ending}", "wb") as file:
        file.write(path.read_bytes())
    assert_reads_as(url.replace("stars", "*"), FRAME)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=rf"stars\.{ending}.*truncated"):
        read(path)


def test_files_come_in_natural_order_without_the_litter_of_their_writer(tmp_path):
    folder = save_in_parts(tmp_path, "parquet", 12)
    for litter in "_SUCCESS", ".part-0.parquet.crc", "README.txt":
        (folder / litter).write_text("not data")
    NAMED[:0].to_csv(folder / "part-99.csv")
    assert_reads_as(folder, FRAME)
    assert_reads_as(folder / "part-*", FRAME)
    assert_reads_as([folder / "part-1.parquet", folder / "part-0.parquet"], pd.concat([FRAME[250:500], FRAME[:250]]))


def test_partition_keys_are_columns_but_no_features(tmp_path):
    FRAME.assign(day=FRAME.index // 250).to_parquet(tmp_path, partition_cols=["day"])
    assert assert_reads_as(tmp_path, FRAME).left_out == {"day": "a partition key"}
    assert_reads_as(tmp_path, FRAME[2500:], where="day >= 10")


def test_files_are_matched_by_name_and_must_agree(tmp_path):
    FRAME[:9].to_parquet(first := tmp_path / "a.parquet")
    FRAME[9:][["r", "u", "g"]].to_csv(second := tmp_path / "b.csv")
    assert_reads_as(tmp_path, FRAME)
    for other in FRAME[["u", "g"]], FRAME.assign(z=1.0):
        other.to_csv(second)
        with pytest.raises(InputError, match=r"(b\.csv has no column 'r'|a\.parquet has no column 'z').*--columns"):
            read(tmp_path)
    FRAME.astype({"g": str}).to_parquet(second)
    with pytest.raises(InputError, match=r"'g' of .*b\.csv holds text"):
        read([first, second])


def test_lists_are_spread_over_columns_and_a_null_list_is_gaps(tmp_path):
    lists = [[1.0, 2.0], None, [3.0, None], [5.0, 6.0]]
    pq.write_table(pa.table({"e": lists, "n": [1, None, 3, 4], "ragged": [[1], [], [1], [1]]}), path := tmp_path / "a")
    frame = pd.DataFrame({"e[0]": [1, None, 3, 5], "e[1]": [2, None, None, 6], "n": [1, None, 3, 4]})
    assert assert_reads_as(path, frame).left_out == {"ragged": "lists of varying length"}
    assert_reads_as(path, frame[["n", "e[0]", "e[1]"]], columns=["n", "e"])
    assert_reads_as(path, frame[["e[1]", "n"]], exclude="e[0]")
    pq.write_table(pa.table({"e": [[1.0, 2.0]] * 999 + [[1.0]]}), path)
    with pytest.raises(InputError, match=r"list of 1 value at row 999 .*column 'e'"):
        read(path)


@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_the_other_types_of_a_frame_in_hdf5(tmp_path, layout):
    mixed = NAMED.assign(bright=NAMED.r < 0, seen=pd.Timestamp("2020")).rename_axis("key")
    mixed.to_hdf(path := tmp_path / "x.h5", key="stars", format=layout)
    left_out = assert_reads_as(path, FRAME).left_out
    assert [left_out[name] for name in ("name", "bright", "seen")] == ["text", "true or false", "dates or times"]
    assert_reads_as(path, FRAME[mixed.bright], where="bright")


def test_only_a_large_row_group_is_staged(tmp_path, monkeypatch):
    FRAME.to_parquet(path := tmp_path / "a.parquet")
    assert bigmm.read(path).in_place() is not None
    monkeypatch.setattr(prepared, "_SMALL_CHUNK", 1000)
    assert bigmm.read(path).in_place() is None
    assert_reads_as(path, FRAME)


@settings(max_examples=25)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=6).filter(any), st.integers(1, 60), st.integers(1, 60))
def test_blocks_cover_any_row_groups_exactly(tmp_path_factory, sizes, rows, most):
    path, table = tmp_path_factory.getbasetemp() / "groups.parquet", pa.table(FRAME[: sum(sizes)])
    with pq.ParquetWriter(path, table.schema) as writer:
        for i, size in enumerate(sizes):
            writer.write_table(table.slice(sum(sizes[:i]), size))
    (source,) = bigmm.read(path).in_place().sources
    edges = [*source.starts(rows, most), source.n_rows]
    np.testing.assert_array_equal(np.concatenate(list(map(source.read, edges, edges[1:]))), FRAME[: sum(sizes)])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarrays_fill_values_and_scaling(tmp_path, zarr_format):
    gappy = FRAME.mask(FRAME > 3).set_axis(pd.date_range("2020", periods=len(FRAME), name="time"))
    packed = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 5.0, "_FillValue": -9999}
    encoding = {"u": packed, "g": {"_FillValue": -1e30}}
    gappy.to_xarray().to_zarr(path := tmp_path / "x.zarr", zarr_format=zarr_format, encoding=encoding)
    assert_reads_as(path, xarray.open_zarr(path).to_dataframe()[["g", "r", "u"]])


def test_a_matrix_takes_its_names_from_xarrays_coordinate(tmp_path):
    xarray.DataArray(FRAME, dims=["star", "band"], name="magnitude").to_zarr(tmp_path / "x.zarr")
    assert_reads_as(tmp_path / "x.zarr", FRAME)


def test_a_store_with_several_tables_asks_which(tmp_path):
    for name in "train", "test":
        save_zarr(path := tmp_path / "x.zarr", FRAME.to_numpy() + len(name), name=name)
    with pytest.raises(InputError, match=r"--array: .*test, train"):
        read(path)
    np.testing.assert_array_equal(read(path, array="test").rows, zarr.open(path, mode="r")["test"][:])


def test_an_absent_chunk_of_a_column_is_refused_unless_allowed(tmp_path):
    for name in FRAME:
        save_zarr(path := tmp_path / "x.zarr", FRAME[name].to_numpy(), name=name, chunks=(1000,))
    (path / "g/c/1").unlink()
    with pytest.raises(InputError, match=r"Chunk c/1 of .*x\.zarr/g .*--allow-missing-chunks"):
        read(path)
    assert not read(path, allow_missing_chunks=True).rows[1000:2000, 0].any()


@pytest.mark.parametrize("dtype", [object, str])
def test_a_word_among_the_numbers_of_a_frame_is_an_error(dtype):
    with pytest.raises(InputError, match=r"'oops' at row 2 .*column 'a'"):
        read(pd.DataFrame({"a": pd.Series([1.0, 2.0, "oops", 4.0], dtype=dtype), "b": 1.0}))


def test_too_many_columns_or_components_are_refused():
    with pytest.raises(InputError, match="limit is 1,000,000"):
        bigmm.GaussianMixture().fit(np.zeros((1, 10**6 + 1), bool))
    with pytest.raises(ValueError, match="limit is 100,000"):
        bigmm.GaussianMixture(10**5 + 1).fit(FRAME)


@pytest.mark.parametrize("pattern", ["", "d*/*.parquet", "**/*.parquet"])
def test_linked_folders_are_read_once(tmp_path, pattern):
    for folder, rows in ("linked/d1", FRAME[:9]), ("elsewhere", FRAME[9:]):
        (tmp_path / folder).mkdir(parents=True)
        rows.to_parquet(tmp_path / folder / "part.parquet")
    for link, target in {"linked/d2": "elsewhere", "linked/latest": "linked/d1", "elsewhere/back": "linked"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert_reads_as(tmp_path / "linked" / pattern, FRAME)


def test_a_broken_link_is_named(tmp_path):
    (tmp_path / "a.parquet").symlink_to(tmp_path / "gone")
    with pytest.raises(InputError, match=r"a\.parquet does not exist, or is a link"):
        read(tmp_path)


def test_xarrays_bounds_and_durations_are_no_features(tmp_path):
    dataset = FRAME.assign(lag=pd.to_timedelta(FRAME.index, "s")).to_xarray()
    dataset["edges"] = ("index", "side"), np.ones((len(FRAME), 2))
    dataset["index"].attrs["bounds"] = "edges"
    dataset.drop_vars("r").to_zarr(path := tmp_path / "x.zarr")
    assert assert_reads_as(path, FRAME[["g", "u"]]).left_out["lag"] == "dates or times"
    assert read(path, array="edges").rows.shape == (len(FRAME), 2)


def test_a_small_matrix_does_not_pass_for_the_table(tmp_path):
    np.savez(path := tmp_path / "x.npz", u=FRAME.u, g=FRAME.g, cov=np.eye(2))
    with pytest.raises(InputError, match=r"several arrays.*--array"):
        read(path)


def test_an_hdf5_group_has_its_linked_columns(tmp_path, caplog):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file["raw/g"], file["raw/r"], file["tab/u"] = FRAME.g, FRAME.r, FRAME.u
        file["tab/g"], file["tab/r"], file["tab/z"] = file["raw/g"], h5py.SoftLink("/raw/r"), h5py.SoftLink("/gone")
    assert_reads_as(path, FRAME[["g", "r", "u"]], array="tab")
    assert "tab/z links to nothing" in caplog.text


def test_attributes_that_break_the_cf_conventions(tmp_path):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file.create_dataset("u", data=FRAME.u).attrs["missing_value"] = "NA"
    assert_reads_as(path, FRAME[["u"]])
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=FRAME).attrs["scale_factor"] = [1, 2, 3]
    with pytest.raises(InputError, match="scale_factor of the array 'X' is not one number"):
        read(path)


@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_the_index_of_a_series_is_no_feature(tmp_path, layout):
    FRAME.u.to_hdf(path := tmp_path / "x.h5", key="s", format=layout)
    assert assert_reads_as(path, FRAME[["u"]]).left_out == {"index": "a row index"}


def test_the_categories_of_a_frame_are_not_a_second_table(tmp_path):
    NAMED.astype({"name": "category"}).to_hdf(path := tmp_path / "x.h5", key="stars", format="table")
    assert_reads_as(path, FRAME)


def test_periods_are_no_features(tmp_path):
    frame = FRAME.assign(day=pd.period_range("2000", periods=len(FRAME), freq="D"))
    frame.to_parquet(path := tmp_path / "x.parquet")
    for data in frame, path:
        assert assert_reads_as(data, FRAME).left_out == {"day": "dates or times"}


@pytest.mark.parametrize("kind", ["Dask", "Parquet"])
def test_a_word_among_fractions_is_an_error_but_not_one_among_ids(tmp_path, kind):
    data = FRAME.assign(key=FRAME.index, z=FRAME.u).astype({"key": str, "z": str})
    data.loc[2500, ["key", "z"]] = "oops"
    data.to_parquet(path := tmp_path / "x.parquet")
    data = dd.from_pandas(data, npartitions=1) if kind == "Dask" else path
    with pytest.raises(InputError, match=r"'oops' at row 2500 .*column 'z'"):
        read(data)
    assert_reads_as(data, FRAME, exclude="z")


def test_a_lazy_polars_frame_is_refused_with_a_remedy():
    with pytest.raises(InputError, match=r"X\.collect\(\)"):
        read(polars.from_pandas(FRAME).lazy())

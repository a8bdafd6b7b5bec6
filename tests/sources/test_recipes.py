"""A recipe gives the table that pandas would prepare, and later calls replay it."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bigmm
from bigmm.errors import InputError, SettingsError, StorageError
from bigmm.sources.credentials import public
from tests.sources.reading import assert_reads_as, read
from tests.support import assert_same_model, clusters, parameters, run_json, snapshot

pytestmark = pytest.mark.filterwarnings("ignore::bigmm.errors.FitWarning")

RAW = pd.DataFrame(clusters(4000)[0] + 20, columns=["u", "g", "r"])
RAW.loc[::17, "r"] = 99
RAW["kind"], RAW["n seen"] = np.where(RAW.index % 5, "star", "galaxy"), RAW.index % 4
RECIPE = {"missing": [99, -999], "derive": ["gr=g-r", "u=asinh(u/5)"], "where": "r<24", "columns": ["gr", "u"]}
PREPARED = RAW.replace(99, np.nan).eval("gr = g - r").assign(u=np.arcsinh(RAW.u / 5)).query("r < 24")
SAVES = {
    "frame": lambda _: RAW,
    "Dask": lambda _: dd.from_pandas(RAW, npartitions=3),
    "csv": lambda folder: RAW.to_csv(folder / "raw.csv") or folder / "raw.csv",
    "parquet": lambda folder: RAW.to_parquet(folder / "raw.parquet") or folder / "raw.parquet",
}
every_save = pytest.mark.parametrize("save", SAVES)


@every_save
def test_a_recipe_gives_the_model_of_pandas_and_is_replayed(tmp_path, save):
    data, table = SAVES[save](tmp_path), PREPARED[["gr", "u"]].to_numpy()
    bigmm.GaussianMixture(3).fit(bigmm.read(data, **RECIPE)).save(tmp_path / "model.zarr")
    fitted, expected = bigmm.load(tmp_path / "model.zarr"), bigmm.GaussianMixture(3).fit(table)
    assert_same_model(parameters(fitted), parameters(expected), 1e-6)
    labels = pd.Series(expected.predict(table), PREPARED.index).reindex(RAW.index, fill_value=-1)
    np.testing.assert_array_equal(fitted.predict(data), labels)
    assert fitted.bic(data) == pytest.approx(expected.bic(table))


@every_save
def test_a_column_of_weights_acts_as_repeated_rows(tmp_path, save):
    data, start = SAVES[save](tmp_path), {"n_components": 2, "means_init": RAW.iloc[1:3, :3], "tol": 1e-12}
    repeated = RAW.loc[RAW.index.repeat(RAW["n seen"]), ["u", "g", "r"]]
    fitted = bigmm.GaussianMixture(**start).fit(data, sample_weight="n seen")
    expected = bigmm.GaussianMixture(**start).fit(repeated)
    assert_same_model(parameters(fitted), parameters(expected), 1e-5)
    assert fitted.bic(data, sample_weight="n seen") == pytest.approx(expected.bic(repeated))
    assert np.asarray(fitted.predict(data)).min() == 0


@pytest.mark.parametrize("weight", [-1, np.nan])
def test_a_bad_weight_is_named(tmp_path, weight):
    RAW.assign(w=np.where(RAW.index == 70, weight, 1)).to_parquet(tmp_path / "raw.parquet")
    with pytest.raises(InputError, match=r"raw\.parquet has the weight .* row 70 .*'w'"):
        bigmm.GaussianMixture().fit(tmp_path / "raw.parquet", sample_weight="w")


@pytest.mark.parametrize(
    "condition",
    [
        "r < 24 & g > 19",
        "18 < g <= 21 or not (u > 20)",
        "~(r > 20) | (`n seen` == 0)",
        "kind == 'star' and abs(u - g) ** 2 > 1",
        "`n seen` in [1, 3]",
        "kind not in ('star', 'a&b')",
        "-u / 3 + `n seen` % 2 < -log10(g) * sqrt(25)",
    ],
)
def test_a_cut_keeps_the_rows_that_pandas_does(condition):
    assert_reads_as(RAW, RAW.query(condition).drop(columns="kind"), where=condition)


@pytest.mark.parametrize(
    "expression",
    ["u.real", "open('f')", "__import__('os')", "[u for u in g]", "lambda: 1", "u[g]", "9**9**9", "u +", "log(u, g)"],
)
def test_an_expression_is_arithmetic_and_nothing_else(expression):
    with pytest.raises(SettingsError, match="The expression"):
        read(RAW, derive=f"z={expression}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["U"]}, "no column 'U'. Did you mean 'u'"),
        ({"exclude": ["zz"]}, "no column 'zz'. It has u, g"),
        ({"where": "z > 0"}, "no column 'z'"),
        ({"where": "u > 1e9"}, "No row of the input passes"),
        ({"columns": ["kind"]}, "'kind' of X holds text"),
        ({"derive": "z=log(`n seen`)"}, "infinite value at row 0 .*'z'"),
    ],
)
def test_a_recipe_that_cannot_be_followed(options, message):
    with pytest.raises(InputError, match=message):
        read(RAW, **options)


@every_save
def test_gaps_are_fitted_as_in_the_plain_array(tmp_path, save):
    fitted = bigmm.GaussianMixture(3).fit(bigmm.read(SAVES[save](tmp_path), missing=99, exclude="n seen"))
    expected = bigmm.GaussianMixture(3).fit(RAW[["u", "g", "r"]].replace(99, np.nan).to_numpy())
    assert_same_model(parameters(fitted), parameters(expected), 1e-6)


def test_a_marker_matches_in_the_precision_of_its_column():
    assert np.isnan(read(np.float32([[99.9, 1]]), missing=99.9).rows).tolist() == [[True, False]]


def test_later_input_is_matched_by_name():
    fitted, table = bigmm.GaussianMixture(3).fit(RAW[["u", "g"]]), RAW[["u", "g"]].to_numpy()
    assert fitted.feature_names_in_.tolist() == ["u", "g"]
    np.testing.assert_array_equal(fitted.score_samples(RAW[["r", "g", "kind", "u"]]), fitted.score_samples(table))
    with pytest.raises(InputError, match="no column 'g'"):
        fitted.predict(RAW[["u", "r"]])
    with pytest.raises(InputError, match="3 numeric columns, but the model has 2"):
        fitted.predict(RAW[["u", "g", "r"]].to_numpy())
    before = parameters(fitted)
    assert_same_model(parameters(fitted.set_params(warm_start=True).fit(RAW[["g", "u"]])), before, 1e-2)


def test_a_checkpoint_works_on_a_joined_frame(tmp_path):
    def joined(shift):
        left, right = (dd.from_pandas(RAW[[name]].assign(key=RAW.index), npartitions=4) for name in "ug")
        return left.merge(right.assign(g=right.g + shift), on="key")[["u", "g"]]

    def fit(shift, **options):
        return bigmm.GaussianMixture(3, algorithm="em", tol=0, **options).fit(joined(shift))

    with pytest.warns(Warning, match="did not converge"):
        fits = [fit(0, max_iter=n, checkpoint=tmp_path / name) for n, name in ((2, "a"), (5, "a"), (5, "b"))]
    assert_same_model(parameters(fits[1]), parameters(fits[2]))
    before = snapshot(tmp_path)
    with pytest.raises(StorageError, match="values have changed"):
        fit(1, max_iter=9, checkpoint=tmp_path / "a")
    assert snapshot(tmp_path) == before


def test_a_stored_path_has_no_credentials():
    assert public("https://ann:secret@host/x.csv?signature=secret") == "https://host/x.csv"
    assert public("simplecache::s3://key:secret@bucket/x?.csv") == "simplecache::s3://bucket/x?.csv"


@pytest.mark.parametrize("condition", ["(n & 4) == 0", "n & 1 == 0", "n & m", "~n", "(n | 2 * m) > 1"])
def test_a_test_of_bits_is_refused_with_a_form_that_works(condition):
    frame = pd.DataFrame({"n": np.arange(16), "m": 4})
    with pytest.raises(SettingsError, match=r"floor\(flags / 4\) % 2 == 0"):
        read(frame, where=condition)
    assert_reads_as(frame, frame[frame.n & 4 == 0], where="floor(n / 4) % 2 == 0")


def test_flags_can_be_joined_by_symbols():
    frame = RAW[["u"]].assign(bright=RAW.r < 20, odd=RAW.index % 2)
    assert_reads_as(frame, frame[~frame.bright & (frame.odd == 1)], where="~bright & odd")


@pytest.mark.parametrize("condition", ["f <= 0.1", "f == 0.1", "-0.1 <= f < 0.2"])
def test_a_cut_compares_in_the_precision_of_its_column(condition):
    frame = pd.DataFrame({"f": np.float32([-0.1, 0.1, 0.2])})
    assert_reads_as(frame, frame.query(condition), where=condition)


def test_a_long_id_is_matched_as_text_and_not_rounded():
    frame = pd.DataFrame({"id": np.arange(9) + 2**60, "u": np.arange(9.0)})
    with pytest.raises(SettingsError, match="compare it as text"):
        read(frame, where=f"id == {2**60 + 5}")
    assert_reads_as(frame, frame[["u"]][5:6], where=f"id == '{2**60 + 5}'", exclude="id")


def test_a_column_may_have_a_name_that_python_would_not_allow():
    frame = RAW[["u", "kind"]].set_axis(["\N{MICRO SIGN}", "class"], axis=1)
    expected = frame[(RAW.u > 20) & (RAW.kind == "star")].drop(columns="class")
    assert_reads_as(frame, expected, where="\N{MICRO SIGN} > 20 and class == 'star'")


@pytest.mark.parametrize(
    ("given", "replayed"),
    [(["z=u+1"], ["u=u/5", "g=g-u", "z=u+1"]), (["z=r", "u=z", "y=g"], ["z=r", "u=z", "g=g-u", "y=g"])],
)
def test_a_new_derivation_overrides_only_the_stored_one_of_its_name(given, replayed):
    fitted = bigmm.GaussianMixture().fit(bigmm.read(RAW, derive=["u=u/5", "g=g-u"], columns=["u", "g"]))
    finished = read(RAW, derive=replayed, columns=["u", "g"]).rows
    assert fitted.score(bigmm.read(RAW, derive=given)) == pytest.approx(fitted.score(finished))


@pytest.mark.parametrize("ending", ["zarr", "parquet"])
@pytest.mark.long
def test_a_copy_of_finished_features_is_not_prepared_again(tmp_path, ending):
    def convert(*options):
        run_json("convert", raw, *options, "-o", tmp_path / f"copy.{ending}", "--force")
        return tmp_path / f"copy.{ending}"

    raw = SAVES["parquet"](tmp_path)
    fitted = bigmm.GaussianMixture().fit(bigmm.read(raw, **RECIPE))
    copy = convert("--derive", "gr=g-r", "--derive", "u=asinh(u/5)", "--where", "r<24", "--columns", "gr,u")
    assert fitted.score(copy) == pytest.approx(fitted.score(raw))

    fitted = bigmm.GaussianMixture().fit(bigmm.read(raw, derive="u=u/5", columns=["u", "g"]))
    assert fitted.score(convert("--columns", "u,g")) == pytest.approx(fitted.score(raw))
    copy = convert("--columns", "u,g", "--derive", "u=u/5")
    assert fitted.score(copy) == pytest.approx(fitted.score(raw))

    fitted.save(tmp_path / "model.zarr")
    run_json("sample", tmp_path / "model.zarr", "-n", "20k", "-o", tmp_path / f"drawn.{ending}")
    assert fitted.score(tmp_path / f"drawn.{ending}") == pytest.approx(fitted.score(raw), abs=0.05)


def test_an_array_of_weights_under_a_cut_is_explained():
    with pytest.raises(InputError, match=r"4,000 weights, but .* rows pass the cut 'r<24'.* column"):
        bigmm.GaussianMixture().fit(bigmm.read(RAW, where="r<24"), sample_weight=np.ones(len(RAW)))


def test_options_in_python_take_none_and_the_words_of_the_command_line(tmp_path):
    (path := tmp_path / "a.txt").write_text("1\t2\n3\t4\n")
    assert read(path, header="none", delimiter="tab", missing=None).rows.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(SettingsError, match="or 'none', not 'infer'"):
        read(path, header="infer")

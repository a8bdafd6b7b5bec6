"""Text as people save it gives the clean table, or a message that says what settles it."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bigmm.errors import InputError
from bigmm.sources.text import streams
from tests.sources.reading import assert_reads_as, read

NAN = np.nan
ROWS = [[1.5, 2], [3.25, -4], [5, 6]]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,2\n3.25,-4\n5,6",
        "\ufeffa;b\r\n1,5;2\r\n3,25;-4\r\n5;6\r\n",
        "a\tb\r1.5\t2\r3.25\t-4\r5\t6\r",
        "a|b\n1.5|2\n3.25|\u22124\n5|6\n",
        "   a    b\n 1.5    2 \n3.25\t-4\n   5    6\n",
        "a\t\tb\n1.5\t2\n3.25\t-4\n5\t\t6\n",
        "a b\n1,5 2\n3,25 -4\n5,0 6\n",
        '"a","b"\n"1,5","2"\n"3,25","-4"\n"5","6"\n',
        'a, b, c\n1.5, 2, "x, y"\n3.25, -4, z\n5, 6, z\n',
        "a,b,\n1.5,2,\n3.25,-4,\n5,6,\n,,\n,,\n",
        "a,b\n1.5,2,\n3.25,-4,\n5,6,\n",
        "\na,b\n\n1.5,2\n,\n3.25,-4\n  \n5,6\n\n\n",
        "Survey of 2024\n\na,b\n1.5,2\n3.25,-4\n5,6\n",
        "Survey,\n,\na,b\n1.5,2\n3.25,-4\n5,6\n",
        "sep=;\na;b\n1.5;2\n3.25;-4\n5;6\n",
        "Year,2024,\nBy,Ann,\na,b,c\n1.5,2,x\n3.25,-4,y\n5,6,z\n",
        "# made with care\n# a b\n1.5D0 2\n# a pause\n3.25e+00 -4\n5 +6\n",
        "#a,b\n1.5,2\n3.25,-4\n5,6\n",
        ",a,b\n0,1.5,2\n1,3.25,-4\n2,5,6\n",
        "Unnamed: 0,a,b\n0,1.5,2\n1,3.25,-4\n2,5,6\n",
        "rownames,a,b\n1,1.5,2\n2,3.25,-4\n3,5,6\n",
        "...1,a,b\n1,1.5,2\n2,3.25,-4\n3,5,6\n",
        ",,a,b\n0,0,1.5,2\n0,1,3.25,-4\n1,0,5,6\n",
        '"a" "b"\n"7" 1.5 2\n"2" 3.25 -4\n"30" 5 6\n',
        " a b\n2 1.5 2\n0 3.25 -4\n1 5 6\n",
        "Results, final\n\na b\n1,5 2\n3,25 -4\n5 6\n",
        "a,b,gene\n1.5,2,TP0|7157\n3.25,-4,TP1|7158\n5,6,TP2|7159\n",
        'a,b,tags\n1.5,2,"mon;1;x"\n3.25,-4,"tue;2;x"\n5,6,"wed;3;x"\n',
        "a;b;codes\n1.5;2;x,1,2,3\n3.25;-4;y,4,5,6\n5;6;z,7,8,9\n",
        '"a" "b"\n"1" 1.5 2\n"2" 3.25 -4\n"3" 5 6\n',
        'a,note,b\n1.5,"two\n\nlines; ""quoted""",2\n3.25,5" pipe,-4\n5,,6\n',
        "a,when,ok,b,none\n1.5,31.01.2024,True,2,\n3.25,01.02.2024,False,-4,NA\n5,02.02.2024,True,6,\n",
    ],
)
def test_each_form_gives_the_clean_table(saved, text):
    assert_reads_as(saved(text), pd.DataFrame(ROWS, columns=["a", "b"]))


@pytest.mark.parametrize(
    ("text", "columns", "rows"),
    [
        ("1.5,2\n3.25,-4\n5,6\n", None, ROWS),
        ("Survey\n1.5,2\n3.25,-4\n5,6\n", None, ROWS),
        ("Survey\n\n100 0,5\n7 1,25\nNA 0,75\n", None, [[100, 0.5], [7, 1.25], [NAN, 0.75]]),
        ("NA,NA\n1,2\n", None, [[NAN, NAN], [1, 2]]),
        ("1.5,2,x\n3.25,-4,y\n5,6,z\n", None, ROWS),
        ("?,2\n3,NA\n5,6\n,8\n", None, [[NAN, 2], [3, NAN], [5, 6], [NAN, 8]]),
        ("a,b\nNA,NA\n3,4\n5,6\n", ("a", "b"), [[NAN, NAN], [3, 4], [5, 6]]),
        ("id,a,b\nx,,\ny,3,4\nz,5,6\n", ("a", "b"), [[NAN, NAN], [3, 4], [5, 6]]),
        ("a,b,c\n1,,\n2,3,4\n5,6,7\n", ("a", "b", "c"), [[1, NAN, NAN], [2, 3, 4], [5, 6, 7]]),
        ('a\n1\n""\n3\n', ("a",), [[1], [NAN], [3]]),
        ("0,1\n1.5,2.5\n3.5,4.5\n", ("0", "1"), [[1.5, 2.5], [3.5, 4.5]]),
        ("0,1\n1,1\n0,0\n", None, [[0, 1], [1, 1], [0, 0]]),
        ("a,a\n1,2\n", ("a", "a.1"), [[1, 2]]),
        ("#,1.5,2\n# 2,3.25,-4\nx,5,6\n", ("x1", "x2"), ROWS),
        ("# 1.5 2\nx 3.25 -4\n# a pause\n# 5 6\n", ("x1", "x2"), ROWS),
        ("1.5,2,TP0|7157\n3.25,-4,TP1|7158\n5,6,TP2|7159\n", None, ROWS),
        (",2\n3,4\n5,6\n7,8\n", None, [[NAN, 2], [3, 4], [5, 6], [7, 8]]),
        ("3,17\n4,38\n5,0\n", None, [[3, 17], [4, 38], [5, 0]]),
        ('"","1","2"\n"1",1.5,2\n"2",3.25,-4\n"3",5,6\n', ("1", "2"), ROWS),
        (",0,3\n0,1.5,2\n1,3.25,-4\n2,5,6\n", ("0", "3"), ROWS),
        (",0,1,kind\n7,1.5,2,x\n3,3.25,-4,x\n5,5,6,x\n", ("0", "1"), ROWS),
        ("0,1,2,target\n1,2,3,0\n4,5,6,1\n", ("0", "1", "2", "target"), [[1, 2, 3, 0], [4, 5, 6, 1]]),
        ("7\n", None, [[7]]),
    ],
)
def test_no_row_is_taken_for_a_header_nor_a_header_for_a_row(saved, text, columns, rows):
    found = read(saved(text))
    assert found.columns == columns
    np.testing.assert_array_equal(found.rows, rows)


YEARS = "land,2019,2020\n" + "".join(f"l{i},{i}.5,{i}\n" for i in range(12))


@pytest.mark.parametrize(
    ("text", "message", "options", "rows"),
    [
        ("a;b\n1,234;2\n5,678;4\n", "'1,234' at line 2.*--decimal", {"decimal": ","}, [[1.234, 2], [5.678, 4]]),
        ("a;b\n1,234;2\n5,678;4\n", "--thousands", {"thousands": ","}, [[1234, 2], [5678, 4]]),
        ('a,b\n"1,234.5",2\n5.5,4\n', "line 2.*'a'.*--thousands", {"thousands": ","}, [[1234.5, 2], [5.5, 4]]),
        ("a;b\n1.234.567,5;2\n5,5;4\n", "--thousands", {"thousands": "."}, [[1234567.5, 2], [5.5, 4]]),
        ("a\n1,5\n2,25\n", "one column with decimal commas", {"decimal": ","}, [[1.5], [2.25]]),
        ("a,b\nm,kg\n1,2\n3,4\n", "--header 1 --lines 3", {"header": 1, "lines": (3, None)}, [[1, 2], [3, 4]]),
        ("size,mass\na,b\n1,2\n3,4\n", "--header 2", {"header": 2}, [[1, 2], [3, 4]]),
        ("n,a\nx,1\ny,2\nTotal,3\n\n", "'Total'.*--lines ..3", {"lines": (None, 3)}, [[1], [2]]),
        ("a,b\n1,n.d.\n3,4\n5,6\n", "'n.d.' at line 2.*--missing", {"missing": "n.d."}, [[1, NAN], [3, 4], [5, 6]]),
        ("a,b\n1,2\n3,x\n5,6\n", "'x' at line 3, row 1 .*'b'.*--exclude", {"exclude": "b"}, [[1], [3], [5]]),
        ("a,b\n1,2\n3,4\n5,6\nThe end\n", "1 cell at line 5.*--lines", {"lines": (None, 3)}, [[1, 2], [3, 4]]),
        ("°C,b\n1,2\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, [[1, 2]]),
        ("a\tb\n1\t2\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}, [[1, 2]]),
        ("4,38\n5,05\n", "one column with decimal commas", {"decimal": ","}, [[4.38], [5.05]]),
        ("a;b\n" + "1;0\n" * 1100 + "2;1,36\n", "--decimal ,", {"decimal": ","}, [[1, 0]] * 1100 + [[2, 1.36]]),
        ("n,a\nx,1\ny,2\nTotal,3\nSource: ONS,\n", "'Total'.*--lines ..3", {"lines": (None, 3)}, [[1], [2]]),
        ("a,,\nb,,\nc,1,2\nd,3,4\n", "--lines 1", {"lines": (1, None)}, [[NAN, NAN]] * 2 + [[1, 2], [3, 4]]),
        ("a,,\nb,,\nc,1,2\nd,3,4\n", "--lines 3", {"lines": (3, None)}, [[1, 2], [3, 4]]),
        (
            "x,1.5,nd,nd\ny,1,2,3\nz,4,5,6\n",
            "Line 1 .*--header none",
            {"header": 0, "missing": "nd"},
            [[1.5, NAN, NAN], [1, 2, 3], [4, 5, 6]],
        ),
        (YEARS, "Line 1 .*--header 1", {"header": 1}, [[i + 0.5, i] for i in range(12)]),
    ],
)
def test_doubt_is_a_message_and_its_option_settles_it(saved, text, message, options, rows):
    with pytest.raises(InputError, match=message):
        read(saved(text))
    np.testing.assert_array_equal(read(saved(text), **options).rows, rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "has no rows"),
        ("a,b\nx,y\nz,w\n", "no column of numbers"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8,9\n1,2", "2 cells at line 5"),
        ("a,b,c\n1,2\n4,5,6\n7,8,9\n1,2,3\n", "2 cells at line 2"),
        ("1,2\n4,5,6\n7,8,9\n1,2,3\n", "2 cells at line 1"),
        ("a,b\n1,2,3\n4,5\n7,8\n1,2\n", "3 cells at line 2"),
        ("a,b\nabout 1,2\n3,4\n5,6\n", "'about 1' at line 2"),
        ("part,a,b\n1,2,3\n# 7,0.1,0.2\n4,5,6\n7,8,9\n", "'# 7' at line 3"),
        pytest.param("a,b\n" + "1,-\n" * 1100 + "2,0.5\n3,1.5\n", "'-' at line 2", id="dashes, then numbers"),
        pytest.param("a,b\n1,due\n" + "1,\n" * 1100 + "2,0.5\n", "'due' at line 2", id="a word, gaps, then numbers"),
        ("a,b\n1,2\n#DIV/0!,4\n5,6\n", "'#DIV/0!' at line 3"),
        ("a,b\n1,2\n\n3,-inf\n", "infinite value at line 4, row 1 .* column 'b'"),
        ('a,b\n1,x\n2,x\n3,"open\n4,y\n5,z\n', "quote .* line 4"),
        ("a,b\n1,2\n3,4\na,b\n5,6\n7,8\n", "'a' at line 4"),
        (gzip.compress(b"a,b\n" + b"1,2\n" * 9999, mtime=0)[:-20], "truncated"),
    ],
)
def test_a_fault_is_named(saved, text, message):
    with pytest.raises(InputError, match=rf"table\.csv.*{message}"):
        read(saved(text))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("country,1990,2000,2015", "c{0},7{0}.5,6{0}.1,7{0}.2"),
        ('"Name","1960","1961","1962"', '"c{0}","{0}000","{0}2345","{0}9999"'),
        ("sample,400.1,402.3,406.6,class", "s{0},0.{0},1.{0},0.{0},a"),
        ("0,1,2", "-{0},{0},{0}"),
        ("dose,1,2,5", "d{0},{0}.5,{0}.25,{0}.1"),
    ],
)
def test_numbers_unlike_those_below_them_may_be_names(saved, header, row):
    path = saved("\n".join([header, *map(row.format, range(1, 13))]))
    with pytest.raises(InputError, match=r"Line 1 .*--header 1"):
        read(path)
    assert read(path, header=1).rows.shape == (12, 3)


def test_rows_chosen_by_line_keep_their_names(saved):
    assert_reads_as(
        saved("Survey,\na,b\n0,0\n9,9\n1.5,2\n3.25,-4\n5,6\n"), pd.DataFrame(ROWS, columns=["a", "b"]), lines=(5, None)
    )


def test_parts_of_no_bytes_are_passed_over(saved, tmp_path):
    for part, text in enumerate(["", "a,b\n1.5,2\n", "", "a,b\n3.25,-4\n5,6\n"]):
        saved(text, f"part-{part}.csv")
    assert_reads_as(tmp_path, pd.DataFrame(ROWS, columns=["a", "b"]))


def test_a_word_or_an_infinite_value_a_million_rows_down(saved):
    for cell, what in ("oops", "'oops'"), ("inf", "an infinite value"):
        with pytest.raises(InputError, match=rf"table\.csv has {what} at line 1000002, row 1000000 .*column 'b'"):
            read(saved("a,b\n" + "1.5,2\n" * 10**6 + f"3,{cell}\n4,5\n"))


def test_columns_that_begin_far_down_are_judged_there(saved):
    found = read(saved("a,late,note,never\n" + "1,,,\n" * 3000 + "2,0.5,hello,\n"))
    assert (found.columns, found.left_out) == (("a", "late"), {"note": "text", "never": "empty"})
    assert found.rows[-1].tolist() == [2, 0.5]


@pytest.mark.parametrize("text", ["a,b\n1,2\n,\n\n3,4\n", "a\n1\n\n3\n\n"])
def test_a_skipped_row_that_may_have_been_gaps_is_counted(saved, caplog, text):
    assert len(read(saved(text)).rows) == 2
    assert "skipped (1)" in caplog.text


def test_an_overlong_line_is_refused(saved, monkeypatch):
    monkeypatch.setattr(streams, "LONGEST_LINE", 100)
    with pytest.raises(InputError, match="line longer than the limit"):
        read(saved("1," * 60))


def zipped(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner.csv", data)
    return buffer.getvalue()


def by_arrow(codec):
    return lambda data: pa.compress(data, codec, asbytes=True)


@pytest.mark.parametrize(
    "pack", [gzip.compress, bz2.compress, lzma.compress, zipped, by_arrow("zstd"), by_arrow("lz4")]
)
def test_compressed_text_is_read_and_its_truncation_noticed(saved, pack, rng):
    frame = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["a", "b"])
    packed = pack(frame.to_csv(index=False).encode())
    assert_reads_as(saved(packed), frame)
    with pytest.raises(InputError, match="truncated"):
        read(saved(packed[:-30]))


numbers = st.one_of(st.floats(-1e100, 1e100), st.integers(-(10**6), 10**6), st.floats(0, 1).map(lambda x: round(x, 2)))
words = st.text('abcé字 ,;|"\t\n', max_size=8).map(lambda text: f"w{text}w")


@st.composite
def tables_in_dialects(draw):
    """The text, the names of its numeric columns if it has a header, and their values."""
    delimiter, n_numeric = draw(st.sampled_from(",;\t| ")), draw(st.integers(2, 5))
    decimal = draw(st.sampled_from("." if delimiter == "," else ".,"))
    gap = draw(st.sampled_from(["NA", "?", "NaN"] + [""] * (delimiter != " ")))
    text_at, has_header = draw(st.none() | st.integers(0, n_numeric)), draw(st.booleans())
    row = st.lists(st.one_of(numbers, numbers, st.none()), min_size=n_numeric, max_size=n_numeric)
    values = draw(st.lists(row.filter(lambda cells: any(c is not None for c in cells)), max_size=30))
    values.insert(draw(st.integers(0, len(values))), [0.5] * n_numeric)  # so no column is empty, and no mark in doubt
    names = [f"c{j}" for j in range(n_numeric)]
    lines = [[gap if v is None else repr(v).replace(".", decimal) for v in cells] for cells in values]
    lines = [list(names), *lines] if has_header else lines
    for cells in lines if text_at is not None else ():
        cells.insert(text_at, draw(words))
    ending, quoting = (
        draw(st.sampled_from(["\n", "\r\n", "\r"])),
        draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    out = io.StringIO(newline="")
    out.write(draw(st.sampled_from(["", "\ufeff"])) + draw(st.sampled_from(["", f"Results{ending * 2}"])) * has_header)
    for cells in lines:
        style = csv.QUOTE_ALL if delimiter == " " and "\t" in "".join(cells) else quoting
        csv.writer(line := io.StringIO(newline=""), delimiter=delimiter, quoting=style).writerow(cells)
        out.write(line.getvalue().removesuffix("\r\n") + ending * draw(st.sampled_from([1, 1, 1, 2])))
    return out.getvalue(), tuple(names) if has_header else None, np.array(values, float)


@settings(max_examples=150)
@given(tables_in_dialects(), st.sampled_from([100, 2**22]))
def test_random_tables_in_random_dialects_read_back_exactly(tmp_path_factory, table, chunk):
    (text, names, values), path = table, tmp_path_factory.getbasetemp() / "random.txt"
    path.write_bytes(text.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "_CHUNK", chunk)
        found = read(path)
    assert names in (None, found.columns)
    np.testing.assert_array_equal(found.rows, values)

import numpy as np
import pyarrow as pa
import pytest

from bigmm.sources.arrow import as_numbers
from bigmm.sources.arrow_arrays import texts_to_arrow, to_arrow, to_numpy


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i8", "u2", "u8"])
@pytest.mark.parametrize("share_of_nulls", [0, 0.3, 1])
def test_conversions_agree_with_those_of_arrow(rng, dtype, share_of_nulls):
    values, nulls = rng.uniform(0, 100, (45, 2)).astype(dtype)[:, 0], rng.random(45) < share_of_nulls
    theirs = pa.array(values, mask=nulls)
    assert to_arrow(values, nulls).equals(theirs)
    assert to_arrow(values.astype(values.dtype.newbyteorder())).equals(pa.array(values))
    for part in theirs, theirs[11:30], theirs[16:], pa.chunked_array([theirs[3:9], theirs[20:]]), theirs[45:]:
        np.testing.assert_array_equal(to_numpy(part), part.to_numpy(zero_copy_only=False), strict=True)


def test_texts_and_flags_arrive_whole():
    assert to_arrow(np.array([False, True, True])).to_pylist() == [False, True, True]
    assert texts_to_arrow(["µ", "", "a b"]).to_pylist() == ["µ", "", "a b"]


def test_categories_too_large_for_a_float_to_hold_exactly_are_rounded_like_plain_integers():
    categories = pa.array([2**60 + 1, None, 7]).dictionary_encode()
    np.testing.assert_array_equal(as_numbers(categories), [2.0**60, np.nan, 7])

"""What the engine would be handed for an input."""

from typing import NamedTuple

import numpy as np

import bigmm
from bigmm.engine.resources import Resources
from bigmm.engine.rows import row_stream
from bigmm.engine.session import open_session
from bigmm.engine.staging import open_input


class Read(NamedTuple):
    rows: np.ndarray
    columns: tuple[str, ...] | None
    left_out: dict[str, str]


def read(data, **options):
    given = bigmm.read(data, **options)
    with open_input(given, Resources()) as opened, open_session(Resources()) as session:
        rows = np.concatenate(list(row_stream(session, opened.dataset)))
    return Read(rows, opened.dataset.columns, dict(given.features.left_out))


def assert_reads_as(data, frame, **options):
    found = read(data, **options)
    assert found.columns == tuple(frame.columns)
    np.testing.assert_array_equal(found.rows, frame.to_numpy(float, na_value=np.nan))
    return found

"""Reading: each format against its library's plain read, the cost of weights, and memory on large files.

Name the parts to run, from speed, weights and memory; all by default. The last needs 8 GB of scratch space.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from files import FORMATS, as_table, read_matrix
from measuring import bigmm_command, print_header, print_row, timed

import bigmm
from bigmm.engine.passes import Passes, Size
from bigmm.engine.resources import Resources
from bigmm.engine.rows import row_stream
from bigmm.engine.session import open_session
from bigmm.engine.staging import open_input
from bigmm.model.forms import FORMS
from bigmm.model.synthetic import random_mixture

D = 16
MIXTURE = random_mixture(FORMS["full"], 16, D, 4.0, 0)
SLOW_TO_WRITE = {"rows.csv.gz": 500_000, "rows.npz": 1_000_000}  # these get fewer rows


def draw(n_rows, seed=0):
    return MIXTURE.draw(n_rows, np.random.default_rng(seed))[0]


def read_with_bigmm(path):
    """From the file's name until every row has been handed to the engine or, for a stream, staged for it."""
    with open_input(bigmm.read(path), Resources()) as opened, open_session(Resources()) as session:
        for _ in () if opened.scratch else row_stream(session, opened.dataset):
            pass


def best_of(count, *calls):
    """The least time of each call, taking turns."""
    return np.min([[timed(call)[0] for call in calls] for _ in range(count)], axis=0)


def speed(folder):
    rows = draw(2_000_000)
    print_header("File", "Library, s", "Library to a matrix, s", "bigmm, s", "Share", "Share, to a matrix")
    for name, (save, plain_read) in FORMATS.items():
        save(path := folder / name, rows[: SLOW_TO_WRITE.get(name)])
        times = best_of(4, *(partial(read, path) for read in (plain_read, read_matrix, read_with_bigmm)))
        print_row(name, *(f"{t:.3f}" for t in times), *(f"{t / times[2]:.0%}" for t in times[:2]))


def weights(folder):
    rows, path = draw(4_000_000), folder / "weighted.parquet"
    table = as_table(rows).append_column("w", [np.random.default_rng(1).uniform(0.5, 2, len(rows))])
    pq.write_table(table, path, row_group_size=2**16)
    print_header("Rows come from", "A pass, s", "With weights, s", "Extra")
    for name, options, memory in (
        ("memory", {}, None),
        ("the staged copy", {"where": "w > 0"}, None),
        ("Parquet, each pass", {}, 100 * 10**6),
    ):
        resources = Resources(memory=memory)
        plain, weighted = (
            open_input(bigmm.read(path, **options, **choice), resources)
            for choice in ({"exclude": "w"}, {"weights": "w"})
        )
        with plain, weighted, open_session(resources) as session:
            passes = [Passes(session, opened.dataset, [Size.of(MIXTURE)], single=False) for opened in (plain, weighted)]
            without, with_them = best_of(9, *(lambda each=each: list(each.run([MIXTURE])) for each in passes))
        print_row(name, f"{without:.3f}", f"{with_them:.3f}", f"{with_them / without - 1:+.1%}")


def save_large(path, n_bytes):
    if path.suffix == ".parquet":
        n_rows, pieces = n_bytes // (8 * D), 40
        table = pa.concat_tables(as_table(draw(n_rows // pieces, seed)) for seed in range(pieces))
        pq.write_table(table, path, row_group_size=n_rows, use_dictionary=False)
        return
    with path.open("wb") as file:
        while (size := file.tell()) < n_bytes:
            options = pyarrow.csv.WriteOptions(include_header=not size)
            pyarrow.csv.write_csv(as_table(draw(50_000, size)), file, options)


def memory(folder):
    print_header("File", "GB", "fit", "predict")
    for name, full_size in ("large.csv", 4 * 10**9), ("large.parquet", 2 * 10**9):
        for n_bytes in full_size // 10, full_size:
            save_large(path := folder / name, n_bytes)
            run, limit = folder / "run.zarr", ("--memory", "512MB", "--quiet", "--force")
            fit = bigmm_command("fit", path, "-k", 16, "-o", run, *limit)
            predict = bigmm_command("predict", run, path, "--keep", "@row", "-o", folder / "labels.parquet", *limit)
            figures = (f"{done.peak_mb:.0f} MB, {done.seconds:.1f} s" for done in (fit, predict))
            print_row(name, f"{path.stat().st_size / 1e9:.1f}", *figures)
            path.unlink()


if __name__ == "__main__":
    for part in speed, weights, memory:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
            print()

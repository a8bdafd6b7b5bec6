"""What the commands that write a row for each row share. It is slow to import, so they do that when they run."""

import contextlib
from collections.abc import Iterator

from bigmm.cli import options
from bigmm.cli.lifecycle import Outcome
from bigmm.cli.options import Options
from bigmm.cli.progress import Display
from bigmm.engine.rows import row_stream
from bigmm.engine.session import open_session
from bigmm.engine.staging import Opened, open_input, scratch_parent
from bigmm.fitting.results import Result
from bigmm.sources.dataset import Dataset
from bigmm.sources.drawn import DrawnSource
from bigmm.sources.opening import Input
from bigmm.storage.encoding import checksum_of
from bigmm.storage.formats import MATRIX, About, Batch, length_of
from bigmm.storage.outputs import BatchesFrom, Origin, Output
from bigmm.storage.work import WorkFolder
from bigmm.wording import counted


class RowJob:
    """A job that the same command carries on. Its output may not overlap the `inputs`."""

    def __init__(self, given: Options, display: Display, *inputs: str) -> None:
        self._given, self._display, self._resources = given, display, options.resources(given)
        self.output = Output(given["output"], inputs, given["force"])

    @contextlib.contextmanager
    def reading(self, source: Input) -> Iterator[tuple[Opened, Origin]]:
        """Claim the output, and open the input so that a later launch finds what this one has staged."""
        stamp, work = source.stamp(), WorkFolder(scratch_parent(self._resources), self.output.draft_name)
        with (
            self.output.claimed(work.has_saved_work),
            work,
            open_input(source, self._resources, self._display.update, work, stamp) as opened,
        ):
            yield opened, Origin(source.identity(stamp), lambda: source.refuse_change(stamp, during="the job"))

    def draw(self, model: Result) -> Outcome:
        mixture, projection, seed = model.fitted.mixture, model.intake.projection, self._given["seed"]
        source = DrawnSource(mixture, self._given["n_rows"], self._given["dtype"], seed, projection)
        about = About(model.input_columns, model.intake.preparation.derive)
        origin = Origin(checksum_of((mixture, projection, seed)))
        return self.copy(Dataset((source,), columns=about.columns), origin, about)

    def copy(self, dataset: Dataset, origin: Origin, about: About) -> Outcome:
        def batches_from(row: int) -> Iterator[Batch]:
            return ({MATRIX: rows.astype(dataset.dtype, copy=False)} for rows in stream.from_row(row))

        with open_session(self._resources) as session:
            stream = row_stream(session, dataset)
            return self.write(batches_from, origin.with_details(stream.layout, dataset.dtype), dataset.n_rows, about)

    def write(self, batches_from: BatchesFrom, origin: Origin, n_rows: int, about: About) -> Outcome:
        def reported(row: int) -> Iterator[Batch]:
            for batch in batches_from(row):
                yield batch
                self._display.update("writing", row := row + length_of(batch), n_rows)

        self.output.write_resumably(reported, origin, n_rows, about)
        name = self.output.name
        return Outcome({"output": name, "n_rows": n_rows}, f"Wrote {counted(n_rows, 'row')} to {name}")

"""When a fit is saved, and whether a saved one may be continued."""

import time
from collections.abc import Callable

from bigmm.errors import InputError, StorageError
from bigmm.fitting import records
from bigmm.fitting.records import Inputs, Record
from bigmm.fitting.settings import Settings
from bigmm.sources.dataset import Dataset
from bigmm.storage.runs import Run

_INTERVAL = 1.0  # seconds
_MOST_OVERHEAD = 0.05


class Checkpointer:
    """Saves the latest record that it was offered when one is due, and again as the job ends for any reason."""

    def __init__(self, run: Run | None, dataset: Dataset, stamp: str | None) -> None:
        self.run, self.dataset, self.stamp = run, dataset, stamp
        self._unsaved: Callable[[], Record] | None = None
        self._due = time.monotonic() + _INTERVAL

    def offer(self, record: Callable[[], Record], now: bool = False) -> None:
        self._unsaved = record
        if self.run and (now or time.monotonic() >= self._due):
            self.flush()

    def flush(self) -> None:
        if self._unsaved is None:
            return
        began = time.monotonic()
        if self.dataset.stamp() != self.stamp:
            self._unsaved = None
            raise InputError(f"{self.dataset.name} changed during the fit. Run it again once the data is settled.")
        if self.run:
            records.save(self.run, self._unsaved())
        self._unsaved, ended = None, time.monotonic()
        self._due = ended + max(_INTERVAL, (ended - began) / _MOST_OVERHEAD)


def refuse_other_job(run: Run, stored: Record, settings: Settings, inputs: Inputs) -> None:
    if stored.settings is None or stored.inputs is None:
        raise _refusal(run, "holds a saved model, not a fit that can go on")
    if stored.inputs.description != inputs.description:
        raise _refusal(run, f"was fitted to other data: {stored.inputs.description}, not {inputs.description}")
    if difference := settings.difference_from(stored.settings):
        raise _refusal(run, f"was fitted with {difference}")
    if None not in (inputs.digest, stored.inputs.digest) and inputs.digest != stored.inputs.digest:
        raise _refusal(run, "was fitted to other data: the input has the same shape, but its values have changed")


def _refusal(run: Run, reason: str) -> StorageError:
    return StorageError(f"{run.name} {reason}. Choose another output, or start again with --force.")

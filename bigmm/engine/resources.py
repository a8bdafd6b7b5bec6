"""Where a job runs and what it may use. Only the device changes a result, and only its rounding."""

from dataclasses import dataclass

import dask.config
from dask.system import CPU_COUNT
from dask.utils import parse_bytes, parse_timedelta

from bigmm.errors import SettingsError

DEFAULT_WAIT = 60.0  # seconds


@dataclass(frozen=True)
class Resources:
    threads: int | None = None  # in each process
    workers: int | None = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    memory: int | None = None
    device: str = "cpu"
    scratch: str | None = None  # where input is staged
    wait: float | None = None  # seconds, for a scheduler or for workers
    local: bool = False  # whether to stay in this process, even where a Dask client is active

    def __post_init__(self) -> None:
        if sum(option is not None for option in (self.workers, self.scheduler, self.scheduler_file)) > 1:
            raise SettingsError("Give only one of --workers, --scheduler and --scheduler-file.")
        if self.device not in ("cpu", "cuda"):
            raise SettingsError(f"There is no device {self.device!r}. Choose from cpu, cuda.")
        if self.threads is not None and self.threads < 1:
            raise SettingsError(f"The number of threads must be 1 or more, not {self.threads}.")
        if self.wait is not None and not self.wait >= 0:
            raise SettingsError(f"The wait must be 0 or more seconds, not {self.wait}.")

    @property
    def longest_wait(self) -> float:
        """`wait`, or else the one in Dask's settings."""
        setting = dask.config.get("bigmm.wait", DEFAULT_WAIT, override_with=self.wait)
        try:
            return float(parse_timedelta(setting) if str(setting) != "inf" else setting)
        except (ValueError, KeyError, IndexError, TypeError):
            raise SettingsError(f"bigmm.wait must be a time, such as 600 or '2h', not {setting!r}.") from None

    @property
    def threads_per_worker(self) -> int:
        return self.threads or max(CPU_COUNT // (self.workers or 1), 1)

    @property
    def local_threads(self) -> int:
        return self.threads_per_worker * (self.workers or 1)


def parse_memory(size: str | int | None) -> int | None:
    if size is None:
        return None
    try:
        n_bytes = parse_bytes(size)
    except (ValueError, OverflowError):
        n_bytes = 0
    if n_bytes < 10**6:
        raise SettingsError(f"The memory must be a size of at least 1MB, such as 512MB or 2GB, not {size!r}.")
    return n_bytes

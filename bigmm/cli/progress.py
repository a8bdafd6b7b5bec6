"""Progress on standard error: a bar on a terminal, and otherwise lines that suit a job's log."""

import shutil
import sys
import time

import click

_ERASE_LINE = "\r\x1b[K"


class Display:
    """Shows notes alone."""

    unit = "rows"

    def update(self, stage: str, rows_done: int, n_rows: int, log_likelihood: float | None = None) -> None:
        pass

    def note(self, message: str) -> None:
        click.echo(message, err=True)

    def close(self) -> None:
        pass


class _Metered(Display):
    """Measures the rate over the present stage."""

    def __init__(self) -> None:
        self._stage, self._rows_done = "", 0
        self._began = self._updated = self._started = time.monotonic()

    def update(self, stage: str, rows_done: int, n_rows: int, log_likelihood: float | None = None) -> None:
        now = time.monotonic()
        if stage != self._stage or rows_done <= self._rows_done:
            self._began = self._updated
        rate = rows_done / max(now - self._began, 1e-6)
        self._stage, self._rows_done, self._updated = stage, rows_done, now
        details = [f"{_short(rate)} {self.unit}/s"] if rows_done else []
        if not n_rows:  # unknown, as while text is first read
            details.insert(0, f"{_short(rows_done)} {self.unit}")
        elif 0 < rows_done < n_rows:
            details.append(f"{_duration((n_rows - rows_done) / rate)} left")
        if log_likelihood is not None:
            details.append(f"log-likelihood {log_likelihood:.6f}")
        self._show(stage, rows_done / n_rows if n_rows else None, ", ".join(details))

    def _show(self, stage: str, share: float | None, details: str) -> None:
        raise NotImplementedError


class _Lines(_Metered):
    """A line a second at first, slowing to one a minute."""

    def __init__(self, every_step: bool) -> None:
        super().__init__()
        self._every_step, self._due = every_step, 0.0

    def note(self, message: str) -> None:
        click.echo(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {message}", err=True)

    def _show(self, stage: str, share: float | None, details: str) -> None:
        if details and (self._every_step or self._updated >= self._due):
            self.note(f"{stage}: {details}" if share is None else f"{stage}: {share:.0%}, {details}")
            self._due = self._updated + min(max((self._updated - self._started) / 4, 1), 60)


class _Bar(_Metered):
    """One line, redrawn up to ten times a second and erased at the end."""

    def __init__(self) -> None:
        super().__init__()
        self._due = 0.0

    def note(self, message: str) -> None:
        self.close()
        super().note(message)

    def close(self) -> None:
        click.echo(_ERASE_LINE, err=True, nl=False)

    def _show(self, stage: str, share: float | None, details: str) -> None:
        if self._updated >= self._due:
            line = f"{stage} [{'#' * round(15 * (share or 0)):<15}] {details}"
            click.echo(_ERASE_LINE + line[: shutil.get_terminal_size().columns - 1], err=True, nl=False)
            self._due = self._updated + 0.1


def choose_display(quiet: bool, verbose: bool) -> Display:
    return Display() if quiet else _Bar() if sys.stderr.isatty() and not verbose else _Lines(verbose)


def _short(count: float) -> str:
    size, suffix = next(((size, s) for size, s in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if count >= size), (1, ""))
    return f"{count / size:.1f}{suffix}"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"

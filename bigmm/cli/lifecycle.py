"""What surrounds every command: signals, messages and exit codes."""

import atexit
import contextlib
import functools
import gc
import json
import logging
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import click

from bigmm.cli import options
from bigmm.cli.progress import Display, choose_display
from bigmm.errors import BigmmError, SettingsError
from bigmm.sources import outages
from bigmm.sources.credentials import redacted

GRACE = 10.0  # seconds that a job has to save and end in, after a signal
RESUMABLE = "The output is not in place yet; run the same command to carry on."


class Outcome(NamedTuple):
    """A command's result, as JSON and as text."""

    fields: dict[str, Any]
    text: str


class Stopped(BaseException):
    """Raised in the main thread by SIGINT or SIGTERM, so that work is saved as the stack unwinds."""

    def __init__(self, number: int, comfort: str) -> None:
        self.number, self.message = number, f"Stopped by {signal.Signals(number).name}. {comfort}"


def command(
    *decorators: options.Decorator, when_stopped: str = "Nothing was written."
) -> Callable[[Callable[[options.Options, Display], Outcome]], click.Command]:
    def define(body: Callable[[options.Options, Display], Outcome]) -> click.Command:
        @functools.wraps(body)
        def invoke(**given: Any) -> None:
            outcome = _run(body, given, when_stopped)
            click.echo(json.dumps(outcome.fields, allow_nan=False) if given["as_json"] else outcome.text)
            for warning in outcome.fields.get("warnings", ()):
                click.echo(f"Warning: {warning}", err=True)

        return click.command()(options.together(*decorators, options.reporting)(invoke))

    return define


def _run(body: Callable[[options.Options, Display], Outcome], given: options.Options, when_stopped: str) -> Outcome:
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, functools.partial(_stop, when_stopped))
    sys.unraisablehook = functools.partial(_stop_again, when_stopped)
    atexit.register(gc.freeze)  # or Python would spend 0.2 s on collecting the libraries' objects as it ends
    display = choose_display(given["quiet"], given["verbose"])
    _route_messages(display, given["quiet"], given["verbose"])
    try:
        with contextlib.closing(display):
            return body(given, display)
    except Stopped as stop:
        _exit(stop.message, 128 + stop.number)
    except Exception as error:
        if given["verbose"]:
            click.echo(redacted("".join(traceback.format_exception(error))), err=True, nl=False)
        _exit(f"Error: {redacted(_explanation(error))}", 2 if isinstance(error, SettingsError) else 1)


def _stop(comfort: str, number: int, _: Any) -> NoReturn:
    signal.signal(signal.SIGTERM, lambda *_: None)  # a batch system and its script may each send one: save in peace
    threading.Thread(target=_hurry, args=[stop := Stopped(number, comfort)], daemon=True).start()
    raise stop


def _hurry(stop: Stopped) -> None:
    """A disk or server that does not answer must not hold the job up. Saved work is safe against any sudden end."""
    outages.exiting.set()
    time.sleep(GRACE)
    with contextlib.suppress(OSError):
        os.write(2, f"\n{stop.message}\n".encode())
    os._exit(128 + stop.number)


def _stop_again(comfort: str, swallowed: Any) -> None:
    """Python drops an exception that is raised in a finalizer or a callback from C, and the job would run on."""
    if isinstance(swallowed.exc_value, Stopped):
        signal.signal(signal.SIGTERM, functools.partial(_stop, comfort))
        threading.Timer(0.01, os.kill, (os.getpid(), swallowed.exc_value.number)).start()
    else:
        sys.__unraisablehook__(swallowed)


def _exit(message: str, code: int) -> NoReturn:
    click.echo(message, err=True)
    sys.exit(code)


def _explanation(error: Exception) -> str:
    if isinstance(error, BigmmError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Set --memory to what is really free."
    if isinstance(error, OSError) and error.filename:
        return f"Cannot open {error.filename} ({error.strerror})."
    return f"{type(error).__name__}: {error}. Run again with --verbose to see where."


def _route_messages(display: Display, quiet: bool, verbose: bool) -> None:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            display.note(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())

    logger = logging.getLogger("bigmm")
    logger.handlers, logger.propagate = [Handler()], False
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    if not verbose:
        warnings.simplefilter("ignore")  # those of libraries are for programmers
        logging.getLogger().addHandler(logging.NullHandler())  # as is Dask's log, which then gets no other handler

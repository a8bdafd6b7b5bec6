"""A Dask cluster as an executor. Whatever waits for it also watches it, so that no wait lasts for ever."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import re
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from dask.sizeof import sizeof
from dask.task_spec import DataNode
from dask.tokenize import normalize_token

from bigmm.engine import vetting
from bigmm.engine.executors import Computed, Lost, Request
from bigmm.engine.patience import Patience
from bigmm.engine.roll import Roll
from bigmm.errors import ResourceError
from bigmm.sources.source import Graph

_TICK = 0.25  # seconds, as are the next three
_BUSY = 10.0  # for which a healthy scheduler may not answer
_ROLL_CALL_INTERVAL = 1.0
_VETTING_WAIT = 20.0  # a slower worker is not waited for, but its verdict still counts
_MOST_FETCHED, _MOST_FETCHED_BYTES = 16, 2**27  # of results, ahead of their turn; the others wait on their workers

_CANCELLED = asyncio.CancelledError, concurrent.futures.CancelledError


class _Unhashed(dict[Any, Any]):
    """A graph that Dask need not hash for a name, which would be most of the cost of sending it."""


normalize_token.register(_Unhashed, lambda graph: next(reversed(graph)))  # its last key is never used again


class Cluster:
    """`longest_wait` is the seconds that it may go without a scheduler that answers, or without workers."""

    def __init__(self, client: Any, longest_wait: float, where: str) -> None:
        self.client, self._longest_wait, self._where = client, longest_wait, where
        self._roll, self._roll_call_due = Roll(), 0.0
        self._check: vetting.Check | None = None
        self._verdicts: dict[str, Future[Any]] = {}
        self._queue = _Queue()

    @property
    def slots(self) -> int:
        return self._roll.slots

    @property
    def room(self) -> int:
        """Bytes on the workers for blocks that are kept between passes."""
        return self._roll.room

    def share(self, value: Any) -> Any:
        """Unlike scattered data, this outlives the workers that hold it."""
        key = f"bigmm-shared-{uuid.uuid4().hex}"
        return self.submit({key: DataNode(key, value)}, [key])[key]

    def start(self, request: Request) -> "_Pending":
        return _Pending(self, request, self._queue)

    def run(self, request: Request) -> Computed:
        return self.start(request).result()

    def submit(self, graph: Graph, keys: list[Any]) -> dict[Any, Any]:
        self._require_connection()
        # Without a FIFO timeout of 0, later segments would overtake the one that is awaited.
        return dict(zip(keys, self.client.get(_Unhashed(graph), keys, sync=False, fifo_timeout=0), strict=True))

    def call(self, method: Callable[..., Awaitable[Any]], *arguments: Any, **options: Any) -> Future[Any]:
        """Begin a call on the client's own thread, where its methods do not block."""

        async def called() -> Any:
            return await method(*arguments, **options)

        self._require_connection()
        return asyncio.run_coroutine_threadsafe(called(), self.client.loop.asyncio_loop)

    def wait(self, future: Future[Any]) -> Any:
        """The outcome of a call that needs workers."""
        while True:
            if time.monotonic() >= self._roll_call_due and not self._call_roll() and not future.done():
                self.await_workers()
            if _ends_soon(future):
                break
        if future.cancelled() or future.exception():
            self._await_verdicts()  # a lost scheduler or an unfit worker is the better explanation
        return future.result()

    def await_workers(self, count: int = 1, expected_in: float = 0) -> None:
        patience = Patience(self._longest_wait, "workers", expected_in)
        while (n_present := self._call_roll()) < count:
            fault = f"only {n_present} of {count} workers" if n_present else "no workers"
            fault += " that respond" * self._roll.has_silent_workers
            hint = " (one that lacks bigmm dies on its first task)" * bool(self._queue.waiting)
            patience.go_on(f"The cluster at {self._where} has {fault}", f"Start some with `dask worker`{hint}")
            time.sleep(_TICK / 5)

    def vet_scheduler(self) -> None:
        """It unpickles the graphs, so it needs bigmm too."""
        try:
            fault = self._ask(self.client.run_on_scheduler, vetting.release_fault, vetting.release())
        except (ImportError, AttributeError) as error:
            fault = _import_fault(error)
        except ValueError:  # its owner has blocked such calls
            return
        if fault:
            raise ResourceError(f"The scheduler at {self._where} {fault}")

    def vet_workers(self, check: vetting.Check) -> None:
        """Those that are here now, and from now on each that joins."""
        self._check, self._verdicts = check, {}
        self._await_verdicts()

    def _await_verdicts(self) -> None:
        deadline = time.monotonic() + _VETTING_WAIT
        self._call_roll()
        while (due := [v for v in self._verdicts.values() if not v.done()]) and time.monotonic() < deadline:
            concurrent.futures.wait(due, _TICK)
            self._call_roll()
        self._hear_verdicts()

    def _call_roll(self) -> int:
        """Returns the number of workers that can work."""
        self._roll.update(self._ask(lambda: self.client.scheduler.identity(n_workers=-1))["workers"])
        self._roll_call_due = time.monotonic() + _ROLL_CALL_INTERVAL
        self._hear_verdicts()
        if self._check:
            self._verdicts = {a: self._verdicts.get(a) or self._vet(a) for a in self._roll.present}
        return len(self._roll.present)

    def _vet(self, address: str) -> Future[Any]:
        return self.call(self.client.run, vetting.fault_of_worker, self._check, workers=[address])

    def _hear_verdicts(self) -> None:
        for address, verdict in self._verdicts.items():
            if not verdict.done() or verdict.cancelled():
                continue
            # The scheduler passes these on as text. Any other means that the worker has left, or takes no such calls.
            error = verdict.exception()
            if error and re.search("(ModuleNotFound|Import|Attribute)Error", repr(error)):
                raise ResourceError(f"The worker at {address} {_import_fault(error)}")
            if not error and (fault := verdict.result()[address]):
                raise ResourceError(f"The worker at {address} {fault}")

    def _ask(self, method: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        """The outcome of a call that needs only the scheduler."""
        answer, patience = self.call(method, *arguments), Patience(max(self._longest_wait, _BUSY), "it", _BUSY / 2)
        while not _ends_soon(answer):
            self._require_connection()
            patience.go_on(f"The scheduler at {self._where} does not answer", "Check that it runs")
        self._require_connection()
        try:
            return answer.result()
        except (OSError, *_CANCELLED) as error:
            raise self._disconnected() from error

    def _require_connection(self) -> None:
        if self.client.status != "running":
            raise self._disconnected()

    def _disconnected(self) -> ResourceError:
        return ResourceError(
            f"The connection to the scheduler at {self._where} was lost. Once it is back, run the same job again."
        )


@dataclass
class _Queue:
    waiting: dict["_Pending", None] = field(default_factory=dict)  # oldest first
    result_bytes: int = _MOST_FETCHED_BYTES  # of the latest

    def next_few(self) -> Iterator["_Pending"]:
        return itertools.islice(self.waiting, min(2 + _MOST_FETCHED_BYTES // self.result_bytes, _MOST_FETCHED))


class _Pending:
    """A request on its way."""

    def __init__(self, cluster: Cluster, request: Request, queue: _Queue) -> None:
        self._cluster, self._result, self._keep, self._queue = cluster, request.result, request.keep, queue
        self._futures = cluster.submit(request.graph, [*request.result.dependencies, *request.keep])
        self._fetched: Future[Any] | None = None
        queue.waiting[self] = None

    def result(self) -> Computed:
        from distributed import KilledWorker

        try:
            for pending in self._queue.next_few():
                pending._fetch()
            values = self._cluster.wait(self._fetch())
            self._queue.result_bytes = sizeof(values)
            return self._result(values), [self._futures.pop(key) for key in self._keep]
        except KilledWorker as error:  # Dask blames a task for the fourth death, though machines also die unprovoked
            raise Lost("Workers keep dying on the same rows. Look in their logs; they may lack memory.") from error
        except _CANCELLED as error:
            raise Lost("The cluster keeps cancelling tasks. Their data may have died with a worker.") from error
        finally:
            self.cancel()

    def cancel(self) -> None:
        self._queue.waiting.pop(self, None)
        with contextlib.suppress(RuntimeError):  # the client's thread has ended
            for future in self._futures.values():
                future.release()

    def _fetch(self) -> Future[Any]:
        if self._fetched is None:
            wanted = {key: self._futures[key] for key in self._result.dependencies}
            self._fetched = self._cluster.call(self._cluster.client.gather, wanted)
        return self._fetched


def _ends_soon(future: Future[Any]) -> bool:
    return bool(concurrent.futures.wait([future], _TICK).done)


def _import_fault(error: BaseException) -> str:
    return f"lacks bigmm, or has another version ({error}). {vetting.SAME_BIGMM}"

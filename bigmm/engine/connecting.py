"""Finding a job's cluster: starting one, joining one, or taking the active client's."""

import asyncio
import contextlib
import json
import logging
import re
import signal
import sys
import time
from collections.abc import Iterator
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import dask.config

from bigmm.engine.clusters import Cluster
from bigmm.engine.patience import Patience
from bigmm.engine.resources import DEFAULT_WAIT, Resources
from bigmm.engine.vetting import Check
from bigmm.errors import ResourceError, SettingsError

_STARTING_TIME, _CLOSING_WAIT = 15, 3  # seconds
_SHORTEST_TRY, _LONGEST_TRY = 2, 30  # seconds for a scheduler to answer in
# With no dashboard to show them, Dask's measurements of itself would only take the cores' time.
_UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
}


@contextlib.contextmanager
def find_cluster(resources: Resources) -> Iterator[Cluster | None]:
    """The cluster that the resources name, else that of the active Dask client, else None."""
    if resources.workers:
        with _local_cluster(resources) as local, _client(local) as client:
            cluster = Cluster(client, max(resources.longest_wait, DEFAULT_WAIT), local.scheduler_address)
            cluster.await_workers(resources.workers, expected_in=_STARTING_TIME)
            yield cluster
    elif (resources.scheduler, resources.scheduler_file) != (None, None):
        with _client(_await_scheduler(resources)) as client:
            yield _vetted(client, resources)
    else:
        client = None if resources.local else _active_client()
        yield client and _vetted(client, resources)


def may_span_machines(resources: Resources) -> bool:
    """Known without contacting the cluster. A scheduler on loopback has only this machine's workers."""
    if resources.workers or resources.scheduler or resources.scheduler_file:
        return not resources.workers
    client = None if resources.local else _active_client()
    address = getattr(getattr(client, "scheduler", None), "address", None)
    return bool(address) and not re.match(r"inproc://|\w+://(127\.|localhost:|\[::1\])", str(address))


def _vetted(client: Any, resources: Resources) -> Cluster:
    cluster = Cluster(client, resources.longest_wait, getattr(client.scheduler, "address", "the client's address"))
    cluster.vet_scheduler()
    demand = cluster.share(None)  # an adaptive cluster starts no worker until it has a task
    cluster.await_workers()
    cluster.vet_workers(Check())
    demand.release()
    return cluster


@contextlib.contextmanager
def _local_cluster(resources: Resources) -> Iterator[Any]:
    from distributed import LocalCluster

    with dask.config.set(_UNWATCHED), contextlib.ExitStack() as stack:
        with _sparing_children_ctrl_c():
            cluster = LocalCluster(
                n_workers=0,  # so that a signal need not wait for them to start
                threads_per_worker=resources.threads_per_worker,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",  # the default listens on every interface, whatever the host
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,  # the memory plan keeps the budget
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(_closing(cluster))
        cluster.scale(resources.workers)
        yield cluster


@contextlib.contextmanager
def _sparing_children_ctrl_c() -> Iterator[None]:
    """A terminal signals every process of a job. Threads begun here, and the processes that they start, are deaf."""
    resource_tracker.ensure_running()  # which unblocks the signal, in whichever thread first calls it
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def _client(address: Any) -> Iterator[Any]:
    from distributed import Client

    try:
        client = Client(address, set_as_default=False)
    except OSError as error:
        raise ResourceError(f"The scheduler at {address} has stopped answering. Check that it runs.") from error
    with _closing(client):
        yield client


@contextlib.contextmanager
def _closing(part: Any) -> Iterator[None]:
    """A broken cluster must neither delay the end of a job nor hide its outcome."""
    try:
        yield
    finally:
        with contextlib.suppress(Exception):
            part.close(timeout=_CLOSING_WAIT)


def _await_scheduler(resources: Resources) -> str:
    """An address at which one answers. Dask would wait for a file for ever, and never read it a second time."""
    from distributed.utils import LoopRunner

    patience, runner = Patience(resources.longest_wait, "a scheduler"), LoopRunner()
    runner.start()
    try:
        while True:
            left = resources.longest_wait - patience.spent
            seconds = max(min(patience.spent, left, _LONGEST_TRY), _SHORTEST_TRY)  # each try is given longer
            try:
                return _answering_address(resources, runner, seconds)
            except _NotYet as fault:
                patience.go_on(*fault.args)
            time.sleep(0.2)
    finally:
        runner.stop()


class _NotYet(Exception):
    """Holds a fault and its remedy."""


def _answering_address(resources: Resources, runner: Any, seconds: float) -> str:
    file = resources.scheduler_file
    address, expected_id = _read_scheduler_file(file) if file is not None else (str(resources.scheduler), None)
    found_id = runner.run_sync(_scheduler_id, address, seconds)
    if found_id and expected_id in (None, found_id):
        return address
    remedy = "Check that it runs" + " and accepts this job's certificate" * address.startswith("tls://")
    if not file:
        raise _NotYet(f"No Dask scheduler answers at {address}", f"{remedy}, check the address")
    who = "another scheduler" if found_id else "no Dask scheduler"
    raise _NotYet(f"The scheduler file {file} may be stale: {who} answers at {address}", remedy)


def _read_scheduler_file(file: str) -> tuple[str, str | None]:
    remedy = "Give the file that `dask scheduler --scheduler-file` writes"
    try:
        with Path(file).expanduser().open("rb") as opened:
            content = json.loads(opened.read(2**20))
        return str(content["address"]), content.get("id")
    except FileNotFoundError:
        raise _NotYet(f"The scheduler file {file} does not exist", remedy) from None
    except OSError as error:
        raise _NotYet(f"The scheduler file {file} cannot be read ({error.strerror})", remedy) from None
    except (ValueError, KeyError, TypeError):
        raise _NotYet(f"The scheduler file {file} holds no address", remedy) from None


async def _scheduler_id(address: str, seconds: float) -> str | None:
    """None if no scheduler answers. Raises where waiting could not help."""
    from distributed.comm.core import FatalCommClosedError
    from distributed.core import rpc

    options = _connection_options(address)
    try:
        async with asyncio.timeout(seconds), rpc(address, connection_args=options, timeout=seconds) as server:
            identity = await server.identity()
    except FatalCommClosedError as error:
        raise ResourceError(f"TLS to {address} failed. Each side must trust the other's certificate.") from error
    except Exception:  # whatever else is at that port may answer anything
        return None
    return str(identity["id"]) if identity["type"] == "Scheduler" else None


def _connection_options(address: str) -> dict[str, Any]:
    from distributed import Security
    from distributed.comm import get_address_host_port, parse_address

    try:
        scheme, (_, port) = parse_address(address)[0], get_address_host_port(address)
    except (ValueError, NotImplementedError):
        port = 0
    if not 0 < port < 2**16:
        raise SettingsError(f"{address!r} is not a scheduler's address, such as tcp://10.0.0.5:8786.")
    try:
        options: dict[str, Any] = Security().get_connection_args("client")
    except (OSError, ValueError) as error:
        raise ResourceError(f"The TLS files in Dask's settings cannot be loaded ({error}). Check them.") from error
    is_encrypted = scheme in ("tls", "wss")
    if is_encrypted and not options["ssl_context"]:
        raise ResourceError(f"{address} needs TLS. Give ca-file, client.cert and client.key in distributed.comm.tls.")
    if options["require_encryption"] and not is_encrypted:
        raise ResourceError(f"Dask's settings require encryption, and {address} has none. Use a tls:// address.")
    return options


def _active_client() -> Any:
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    with contextlib.suppress(ValueError):
        distributed.get_worker()
        return None  # inside a task, as under GridSearchCV: waiting here for other tasks could deadlock
    with contextlib.suppress(ValueError):
        client = distributed.default_client()
        return None if client.asynchronous else client  # a fit would block the very thread that serves it
    return None

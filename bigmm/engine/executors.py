"""The two places where a graph can run: this process's threads, or a Dask cluster."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import dask.threaded
from dask.task_spec import DataNode

from bigmm.engine.resources import Resources
from bigmm.errors import ResourceError
from bigmm.sources.source import Graph

_PATIENCE = 60  # seconds to wait for a cluster's first worker


class Executor(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks can run at once."""

    def run(self, graph: Graph, key: Any, keep: list[Any]) -> tuple[Any, list[Any]]:
        """Compute `key`. Also return, for each key in `keep`, what a later task can take as that value."""


class Threads:
    def __init__(self, slots: int) -> None:
        self.slots, self._pool = slots, ThreadPoolExecutor(slots, "bigmm")

    def run(self, graph: Graph, key: Any, keep: list[Any]) -> tuple[Any, list[Any]]:
        if len(graph) == 2 and not keep:  # the work and one block: scheduling would cost more than they do
            return graph[key]({name: node() for name, node in graph.items() if name != key}), []
        result, *kept = dask.threaded.get(graph, [key, *keep], pool=self._pool, callbacks=())
        return result, [DataNode(None, value) for value in kept]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class Cluster:
    def __init__(self, client: Any) -> None:
        self.client = client

    @property
    def slots(self) -> int:
        return max(sum(self.client.nthreads().values()), 1)

    @property
    def memory(self) -> int:
        """What the workers say that they have."""
        return sum(worker["memory_limit"] or 0 for worker in self.client.scheduler_info(-1)["workers"].values())

    def run(self, graph: Graph, key: Any, keep: list[Any]) -> tuple[Any, list[Any]]:
        from distributed import KilledWorker

        result, *kept = self.client.get(graph, [key, *keep], sync=False)
        try:
            return result.result(), kept
        except KilledWorker as error:
            raise ResourceError("Workers keep dying on one block. Look in their logs; they may lack memory.") from error


@contextlib.contextmanager
def find_cluster(resources: Resources) -> Iterator[Cluster | None]:
    """The cluster that the resources name, else that of the active Dask client, else None."""
    if resources.workers:
        with _local_cluster(resources) as cluster, _client(cluster) as client:
            yield Cluster(client)
    elif resources.scheduler or resources.scheduler_file:
        with _client(resources.scheduler, resources.scheduler_file) as client:
            yield Cluster(client)
    else:
        yield _active_cluster()


def _local_cluster(resources: Resources) -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=resources.workers,
        threads_per_worker=resources.threads_per_worker,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",  # the default listens on every interface, whatever the host
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,  # the memory plan keeps the budget
        silence_logs=logging.CRITICAL,
    )


@contextlib.contextmanager
def _client(address: Any, scheduler_file: str | None = None) -> Iterator[Any]:
    from distributed import Client

    where = scheduler_file or address
    try:
        client = Client(address, scheduler_file=scheduler_file, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ResourceError(f"No Dask scheduler answers at {where}. Check the address, and that it runs.") from error
    with client:
        if not client.nthreads():
            logging.getLogger("bigmm").info("Waiting up to %d s for a worker to join %s.", _PATIENCE, where)
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError as error:
            raise ResourceError(f"No worker has joined {where}. Start one with `dask worker`.") from error
        yield client


def _active_cluster() -> Cluster | None:
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    with contextlib.suppress(ValueError):
        distributed.get_worker()
        return None  # inside a task, as under GridSearchCV: waiting here for other tasks could deadlock
    with contextlib.suppress(ValueError):
        return Cluster(distributed.default_client())
    return None

"""A job's connection to the place where it runs."""

import contextlib
from collections.abc import Iterator

from bigmm.engine import memory
from bigmm.engine.executors import Cluster, Threads, find_cluster
from bigmm.engine.memory import Needs
from bigmm.engine.resources import Resources
from bigmm.engine.sweeps import Sweeper
from bigmm.model.blas import one_blas_thread
from bigmm.sources.arrays import ArraySource
from bigmm.sources.dataset import Blocks


class Session:
    def __init__(self, resources: Resources, cluster: Cluster | None) -> None:
        self.resources, self.cluster = resources, cluster
        self._pools: dict[int, Threads] = {}

    def sweeper(self, blocks: Blocks, needs: Needs, repeated: bool = False, local: bool = False) -> Sweeper:
        """Plan memory for sweeps over these blocks, or refuse. `local` keeps them off the cluster."""
        plan = memory.plan(blocks, needs, self.resources.memory, self.resources.local_threads, repeated)
        if self.cluster is None or local:
            if plan.threads not in self._pools:
                self._pools[plan.threads] = Threads(plan.threads)
            return Sweeper(blocks, self._pools[plan.threads], plan.kept_bytes)
        return Sweeper(blocks, self.cluster, self._kept_on(self.cluster, blocks, plan) if repeated else 0)

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    def _kept_on(self, cluster: Cluster, blocks: Blocks, plan: memory.Plan) -> int:
        if self.resources.workers:  # on this machine, so within this budget
            return plan.kept_bytes
        worth_it = any(source.slow_to_read or isinstance(source, ArraySource) for source in blocks.dataset.sources)
        return int(cluster.memory * 0.4) if worth_it else 0  # Dask's workers begin to spill at 0.6


@contextlib.contextmanager
def open_session(resources: Resources, local: bool = False) -> Iterator[Session]:
    with (
        one_blas_thread(),
        contextlib.nullcontext() if local else find_cluster(resources) as cluster,
        contextlib.closing(Session(resources, cluster)) as session,
    ):
        yield session

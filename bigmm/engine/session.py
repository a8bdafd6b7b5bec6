"""A job's connection to the place where it runs."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import replace

from bigmm.engine import memory
from bigmm.engine.clusters import Cluster
from bigmm.engine.connecting import find_cluster
from bigmm.engine.executors import Threads
from bigmm.engine.gpus import GpuNeeds, Gpus
from bigmm.engine.memory import Needs
from bigmm.engine.resources import Resources
from bigmm.engine.sweeps import Sweeper, Tactics
from bigmm.engine.vetting import Check
from bigmm.model.blas import one_blas_thread
from bigmm.sources.arrays import ArraySource
from bigmm.sources.dataset import Blocks, Dataset

_SMALL_TASK_BYTES = 2**23  # such a task's result is cheap to send


class Session:
    def __init__(self, resources: Resources, cluster: Cluster | None) -> None:
        self.resources, self.cluster = resources, cluster
        self._pools: dict[int, Threads] = {}
        self._sweepers: list[Sweeper] = []
        self._gpus = Gpus(cluster, resources.memory) if resources.device == "cuda" else None

    def sweeper(
        self, blocks: Blocks, needs: Needs, on_gpu: GpuNeeds | None = None, repeated: bool = False, local: bool = False
    ) -> Sweeper:
        """Plan memory for sweeps over these blocks, or refuse. `local` keeps them off the cluster."""
        threads, resident = self.resources.local_threads, None
        all_bytes = blocks.dataset.n_rows * blocks.dataset.row_bytes
        if self._gpus and on_gpu:
            threads, resident = self._gpus.plan(on_gpu, threads, all_bytes if repeated else 0)
        plan = memory.plan(blocks, needs, self.resources.memory, threads, repeated)
        if self.cluster and not local:
            return self._on_cluster(self.cluster, blocks, needs, plan if repeated else None, resident)
        if plan.threads not in self._pools:
            self._pools[plan.threads] = Threads(plan.threads)
        # Keeping a view takes no memory, and lets a GPU read it where it lies.
        kept = all_bytes if on_gpu and repeated and _gives_views(blocks.dataset) else plan.kept_bytes
        self._sweepers.append(Sweeper(blocks, self._pools[plan.threads], Tactics(lambda: kept, resident)))
        return self._sweepers[-1]

    def leave_the_gpu(self, reason: str) -> None:
        """Make all later passes on the CPU, and say why."""
        logging.getLogger("bigmm").warning("%s, so the fit runs on the CPU.", reason)
        self.resources = replace(self.resources, device="cpu")

    def close(self) -> None:
        for part in *self._pools.values(), *self._sweepers, self._gpus:
            if part:
                part.close()

    def _on_cluster(
        self, cluster: Cluster, blocks: Blocks, needs: Needs, keeping: memory.Plan | None, resident: int | None
    ) -> Sweeper:
        is_ours = bool(self.resources.workers)  # on this machine, so with its code and files, and within this budget
        if check := None if is_ours else Check.of(blocks):
            cluster.vet_workers(check)
        worth_it = blocks.dataset.slow_to_read or blocks.dataset.in_memory

        def kept_bytes() -> int:
            return 0 if keeping is None else keeping.kept_bytes if is_ours else cluster.room * worth_it

        # Results with values for each row would pile up behind long tasks, and a GPU's blocks are long already.
        branches = blocks.stand_alone and not needs.per_row and resident is None
        # A merge on a worker takes the place of its next task, and leaves it idle for a round trip.
        merges_here = bool(needs.per_row) or (branches and needs.per_task <= _SMALL_TASK_BYTES)
        tactics = Tactics(kept_bytes, resident, 2 + branches, branches, merges_here, check)
        self._sweepers.append(Sweeper(blocks, cluster, tactics))
        return self._sweepers[-1]


def _gives_views(dataset: Dataset) -> bool:
    weights = dataset.weights
    plain_weights = weights is None or (isinstance(weights, ArraySource) and weights.dtype == float)
    return plain_weights and dataset.in_memory and not dataset.projection


@contextlib.contextmanager
def open_session(resources: Resources) -> Iterator[Session]:
    with (
        one_blas_thread(),
        find_cluster(resources) as cluster,
        contextlib.closing(Session(resources, cluster)) as session,
    ):
        yield session

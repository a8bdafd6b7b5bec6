"""The pass: every block of rows, under each of a list of models, reduced to their statistics."""

import functools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bigmm.engine.gpus import GpuNeeds, on_gpu, on_host
from bigmm.engine.memory import Needs
from bigmm.engine.session import Session
from bigmm.kernels.cuda.tiling import scratch_bytes
from bigmm.model.evaluation import Evaluator, NotFinite
from bigmm.model.forms import Form
from bigmm.model.mixture import Mixture
from bigmm.model.statistics import Statistics
from bigmm.sources.dataset import Block, Blocks, Dataset

BLOCK_BYTES = 2**23
_LEAST_WORK, _MOST_WORK = 2**27, 2**30  # multiply-adds in a block: from a few to some tens of milliseconds
_LEAST_GPU_BYTES, _MOST_GPU_BYTES = 2**26, 2**27  # in a block: far more, as a GPU would otherwise wait for Python
_MOST_GPU_WORK = 2**40
_LEAST_GPU_SAMPLE_WORK = 2**27  # below this, a CPU is done by the time that a GPU has begun


@dataclass(frozen=True)
class Size:
    """All that planning needs to know of a model."""

    form: Form
    n_components: int
    n_features: int

    @classmethod
    def of(cls, mixture: Mixture) -> "Size":
        return cls(mixture.form, mixture.n_components, mixture.n_features)

    @property
    def work(self) -> int:
        """Multiply-adds for one row, roughly."""
        k, d = self.n_components, self.n_features
        return k * (4 * d + 20 + d * self.form.rank) + d * d * {"full": k, "tied": 2}.get(self.form.layout, 0)

    @property
    def bytes(self) -> int:
        """Of the parameters, or of their statistics."""
        k, d = self.n_components, self.n_features
        return 8 * (
            k * d + (2 * self.form.n_parameters(k, d) if self.form.correlated else k * d * (1 + self.form.rank))
        )

    @property
    def expanded_bytes(self) -> int:
        """With a covariance for each component, even where they share one."""
        lines = self.n_features if self.form.correlated else 1 + self.form.rank
        return 8 * self.n_components * self.n_features * (1 + lines)

    @property
    def tile_bytes(self) -> int:
        line = min(max(8 * BLOCK_BYTES // self.n_features, 700), 3300)  # a tile is no longer than its block
        return max(3 * 2**20, line * (self.n_components + 2 * self.n_features))


@dataclass(frozen=True, eq=False)
class PartialPass:
    """A pass up to a segment boundary. It can be saved, and continued over the same blocks."""

    layout: tuple[int, int]  # the number of blocks and the longest of them
    next_block: int
    rows_done: int
    statistics: tuple[Statistics, ...]


def block_rows(dataset: Dataset, size: Size, device: str = "cpu") -> int:
    """Enough blocks to share out, each worth a task's overhead. The executor has no say, as the bits follow."""
    if device == "cuda":
        n_bytes = _MOST_GPU_BYTES if 32 * size.bytes >= _LEAST_GPU_BYTES else _LEAST_GPU_BYTES  # fewer large merges
        return max(min(_MOST_GPU_WORK // size.work, n_bytes // dataset.row_bytes), 1)
    n_rows, usual = dataset.n_rows, min(max(dataset.n_rows // 24, _LEAST_WORK // size.work), _MOST_WORK // size.work)
    worth_merging, worth_grouping = min(8192, n_rows // 8), min(128 * size.n_components, n_rows // 40)
    least = max(2048, min(max(worth_merging, worth_grouping), 8 * _MOST_WORK // size.work))
    return _evened(n_rows, max(min(max(usual, least), BLOCK_BYTES // dataset.row_bytes) // 64 * 64, 64))


def _evened(n_rows: int, most: int) -> int:
    """Shorter, if that lets a few threads finish a few blocks together."""
    if not 1 < (n_blocks := -(-n_rows // most)) <= 64:
        return most
    n_blocks += -n_blocks % (2 if n_blocks < 7 else 4)
    return -(-n_rows // (64 * n_blocks)) * 64


def pass_needs(sizes: Sequence[Size], fixed: int = 0) -> Needs:
    total = sum(size.bytes for size in sizes)
    # Two segments each hold up to eight results that wait for their merge.
    return Needs(fixed + 18 * total, 3 * total + max(size.tile_bytes for size in sizes))


def gpu_needs(blocks: Blocks, sizes: Sequence[Size], device: str, per_row: int = 0) -> GpuNeeds | None:
    if device != "cuda":
        return None
    scratch = max(scratch_bytes(size.n_components, size.n_features, size.bytes) for size in sizes)
    model_bytes = sum(size.bytes for size in sizes)
    return GpuNeeds(scratch + model_bytes, model_bytes + blocks.longest * (blocks.dataset.row_bytes + per_row))


class Passes:
    """Any number of passes over one dataset, with models up to the given sizes."""

    def __init__(
        self,
        session: Session,
        dataset: Dataset,
        sizes: Sequence[Size],
        single: bool,
        fixed: int = 0,
        local: bool = False,
    ) -> None:
        self.single, self.n_rows, largest = single, dataset.n_rows, max(sizes, key=lambda size: size.work)
        # A sample stays with this process, and the GPUs of a cluster belong to its workers.
        stays_on_cpu = local and (session.cluster or self.n_rows * largest.work < _LEAST_GPU_SAMPLE_WORK)
        self.device = "cpu" if stays_on_cpu else session.resources.device
        blocks = Blocks(dataset, block_rows(dataset, largest, self.device))
        needs = pass_needs(sizes, fixed), gpu_needs(blocks, sizes, self.device)
        self._sweeper = session.sweeper(blocks, *needs, repeated=True, local=local)

    def run(self, models: Sequence[Mixture], done: PartialPass | None = None) -> Iterator[PartialPass]:
        """Yield the pass after each segment; the last is complete. Carry on from `done` if the blocks are the same."""
        blocks = self._sweeper.blocks
        layout = len(blocks), blocks.longest
        done = done if done and done.layout == layout else None
        work = _BlockStatistics([Evaluator(model, self.single, self.device) for model in models], self.device)
        for stop, statistics in self._sweeper.segments(work, _merge, done.next_block if done else 0):
            done = PartialPass(
                layout, stop, blocks.edges[stop], _merge(done.statistics, statistics) if done else statistics
            )
            yield done


@dataclass(frozen=True, eq=False)
class _BlockStatistics:
    evaluators: list[Evaluator]
    device: str

    def __call__(self, block: Block) -> tuple[Statistics, ...]:
        block = on_gpu(block) if self.device == "cuda" else block  # once, for all of the models
        try:
            return tuple(evaluator.statistics(block.rows, block.weights) for evaluator in self.evaluators)
        except NotFinite:
            raise on_host(block).fault() from None


def _merge(*parts: tuple[Statistics, ...]) -> tuple[Statistics, ...]:
    return tuple(functools.reduce(operator.add, of_one_model) for of_one_model in zip(*parts, strict=True))

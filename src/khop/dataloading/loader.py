"""The loader of sampled mini-batches."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import torch
from torch import Tensor

from khop import rng
from khop.collectives import agree, has_group, own_rank, world_size
from khop.core import DGLGraph
from khop.dataloading.cooperation import Cooperation
from khop.dataloading.destination import Destination
from khop.dataloading.kinds import Device, GraphSampler, SeedIds
from khop.dataloading.preparation import Preparation
from khop.dataloading.rebuilding import is_rebuilt, settings_of_copy
from khop.dataloading.workers import Workers
from khop.errors import DGLError
from khop.loading.driver import AnyPhase, Driver, JointPhase, OutsidePhase, Phase, default_threads
from khop.loading.position import Position
from khop.loading.safety import runs_on_threads
from khop.loading.seeds import SeedBatches, is_id_set
from khop.loading.specs import PassKeys
from khop.sampling.source import SampledGraph
from khop.storage import Feature, TensorFeature

_LONGEST_EPOCH = 1 << 32
_ORDER, _SAMPLES, _RUN = 0, 1, -2
_PROCESS_OPTIONS = ("worker_init_fn", "multiprocessing_context", "timeout")
_OPTIONS = {*_PROCESS_OPTIONS, "num_workers", "persistent_workers", "prefetch_factor", "generator"}


class DataLoader(torch.utils.data.DataLoader):
    """Cut ids into batches, and yield what a sampler makes of each.

    khop's samplers run ahead on threads, and so do subclasses that replace none of their methods,
    and samplers that set ``thread_safe = True``. Any other runs in the loop's own thread, or with
    ``num_workers`` in processes. The batches are the same either way.

    Args:
        graph: The graph to sample from.
        indices: Node or edge ids (N,), a dict of them by type, ``TimedSeeds``, or an iterable of
            ready batches.
        graph_sampler: An object with a method ``sample(graph, ids)``.
        device: Where batches go. By default, the graph's device.
        use_ddp: Give each rank of ``torch.distributed`` an equal share of ``indices``.
        ddp_seed: With ``use_ddp``, the seed of the shuffle. All ranks must give the same.
        batch_size: The number of ids in a batch.
        drop_last: Drop a short last batch.
        shuffle: Take the ids in a new random order in each epoch.
        use_prefetch_thread: ``False`` keeps all work in the loop's thread unless there are workers,
            and ``True`` always works ahead. By default, batches that stay on the CPU and take only
            a few milliseconds are made in the loop's thread, which is faster.
        use_alternate_streams: A tuning hint without effect: batches reach a GPU on a side stream.
        pin_prefetcher: ``False`` sends batches to a GPU without staging them in pinned memory.
        use_uva: Pin a graph on the CPU, and let the GPU sample it and read its features in place.
        gpu_cache: How many rows of prefetched features to keep on the GPU, as in
            ``{"node": {"feat": 500000}, "edge": {}}``.
        cooperative: All ranks make each batch together, from all their seeds, and each node is
            handled by its owner. The model then needs ``exchange`` and ``batch_mean``.
        **kwargs: ``num_workers``, ``prefetch_factor``, ``persistent_workers``, ``worker_init_fn``,
            ``multiprocessing_context``, ``timeout``, ``generator`` and ``pin_memory``, as in
            PyTorch's loader.

    Example:
        >>> g = khop.graph(([1, 2, 3, 4], [0, 0, 1, 1]))
        >>> sampler = khop.dataloading.NeighborSampler([5])
        >>> for inputs, outputs, blocks in khop.dataloading.DataLoader(g, [0, 1], sampler):
        ...     print(inputs, outputs)
        tensor([0, 1, 2]) tensor([0])
        tensor([1, 3, 4]) tensor([1])
    """

    def __init__(
        self,
        graph: SampledGraph,
        indices: SeedIds | Iterable[SeedIds],
        graph_sampler: GraphSampler,
        device: Device = None,
        use_ddp: bool = False,
        ddp_seed: int = 0,
        batch_size: int = 1,
        drop_last: bool = False,
        shuffle: bool = False,
        use_prefetch_thread: bool | None = None,
        use_alternate_streams: bool | None = None,
        pin_prefetcher: bool | None = None,
        use_uva: bool = False,
        gpu_cache: Mapping[str, Mapping[str, int]] | None = None,
        cooperative: bool = False,
        **kwargs: Any,
    ) -> None:
        pin_prefetcher = kwargs.pop("pin_memory", None) or pin_prefetcher
        if is_rebuilt(kwargs):
            batch_size, drop_last, shuffle = settings_of_copy(
                kwargs, batch_size, drop_last, shuffle
            )
        if unknown := sorted(kwargs.keys() - _OPTIONS):
            raise DGLError(f"DataLoader takes no {unknown}.")
        if not callable(getattr(graph_sampler, "sample", None)):
            raise DGLError(f'"graph_sampler" needs a sample() method: {graph_sampler!r}.')
        self.graph, self.indices, self.graph_sampler = graph, indices, graph_sampler
        self.use_ddp, self.ddp_seed, self.shuffle = use_ddp, ddp_seed, shuffle
        self.use_prefetch_thread, self.use_uva = use_prefetch_thread, use_uva
        self.gpu_cache, self.cooperative = gpu_cache, cooperative
        self._to = Destination(graph, device, pin_prefetcher is not False, use_uva, gpu_cache)
        self.device = self._to.device
        self.pin_prefetcher = self.device.type == "cuda" and self._to.pin
        self.other_storages: dict[str, Feature] = {}
        self._driver = Driver(Position(kwargs.get("generator")))
        self._workers: Workers | None = None
        seeds = self._seed_batches(indices, batch_size, drop_last)
        super().__init__(seeds, batch_size=None, **kwargs)
        if (cooperative or not isinstance(graph, DGLGraph)) and self._asks_for_processes():
            where = "With cooperative=True" if cooperative else "On a distributed graph"
            raise DGLError(f"{where} workers are threads: no {_PROCESS_OPTIONS}.")
        if cooperative:
            if not isinstance(seeds, Sized):
                raise DGLError('With cooperative=True, ready batches of "indices" need a len().')
            facts = Cooperation(self._work(), indices).facts()
            (self._longest,) = max(agree(facts, len(seeds)))

    def _seed_batches(self, indices: Any, batch_size: int, drop_last: bool) -> Any:
        if not is_id_set(indices):
            if self.use_ddp or (self.shuffle and not hasattr(indices, "shuffle")):
                raise DGLError('Ready batches of "indices" can be neither shared out nor shuffled.')
            return indices
        if self.use_ddp and not has_group():
            raise DGLError("use_ddp=True needs torch.distributed.init_process_group() first.")
        share = (own_rank(), world_size()) if self.use_ddp else (0, 1)
        idtype, device = self.graph.idtype, self.graph.device
        return SeedBatches(indices, idtype, device, batch_size, drop_last, *share)

    def __len__(self) -> int:
        return self._longest if self.cooperative else len(self.dataset)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        position = self._driver.position
        position.begin()
        if not self.cooperative:
            return self._driver.run(self._seeds(), self._keys(), self._phases())
        work = Cooperation(self._work(), self.indices)
        is_ahead = bool(self.num_workers) or self.use_prefetch_thread is not False
        facts = work.facts() | {"the place in the epoch": position.batch, "working ahead": is_ahead}
        seeds = work.padded(self._seeds(), len(self) - position.batch)
        told = agree(facts, work.has_features_at_hand(), *self._keys())
        # All ranks take the keys of rank 0.
        keys, work.sends_features = PassKeys(*told[0][1:]), not all(own[0] for own in told)
        threads = self._num_threads() if is_ahead else 0
        return self._driver.run(seeds, keys, [JointPhase(work.steps, threads)])

    def _seeds(self) -> Iterator[Any]:
        position, rank, seeds = self._driver.position, own_rank(), self.dataset
        if not isinstance(seeds, SeedBatches):
            if self.shuffle:
                seeds.shuffle()  # type: ignore[attr-defined]
            return itertools.islice(seeds, position.batch, None)  # type: ignore[call-overload]
        if self.use_ddp:
            shared_key = rng.derive_key(0, self.ddp_seed, position.epoch)
            return seeds.batches(shared_key if self.shuffle else None, position.batch)
        own_key = rng.derive_key(position.epoch_key(), _ORDER, rank)
        return seeds.batches(own_key if self.shuffle else None, position.batch)

    def _keys(self) -> PassKeys:
        position, rank = self._driver.position, own_rank()
        length = len(self) if isinstance(self.dataset, Sized) else _LONGEST_EPOCH
        return PassKeys(
            rng.derive_key(position.epoch_key(), _SAMPLES, rank),
            rng.derive_key(position.root, _RUN, rank),
            (position.epoch - position.root_epoch) * length,
        )

    def _work(self) -> Preparation:
        if self._to.graph is not self.graph or self._to.device != self.device:
            self._to = Destination(
                self.graph, self.device, self._to.pin, self.use_uva, self.gpu_cache
            )
        return Preparation(self.graph_sampler, self._to, self.other_storages)

    def _num_threads(self) -> int:
        # Threads that sample on a GPU would only wait for each other's kernels.
        is_on_gpu = self._to.zero_copy or self.graph.device.type != "cpu"
        return self.num_workers or (1 if is_on_gpu else default_threads())

    def _phases(self) -> list[AnyPhase]:
        work = self._work()
        finish = Phase(work.finish_sampled, 0, self._to.device, work.reads_device())
        graph = self.graph if isinstance(self.graph, DGLGraph) else None
        is_safe = runs_on_threads(self.graph_sampler)
        if self.num_workers and graph is not None and (self._asks_for_processes() or not is_safe):
            return [OutsidePhase(self._processes(work).sample), finish]
        if not self.num_workers and not (is_safe and self.use_prefetch_thread is not False):
            return [Phase(work.sample_alone), finish]
        ahead = finish._replace(
            work=work.prepare,
            num_threads=self._num_threads(),
            per_thread=self.prefetch_factor or 1,
            inputs=work.inputs,
        )
        is_default = not self.num_workers and self.use_prefetch_thread is None
        if is_default and graph is not None and graph.device.type == "cpu":
            ahead = ahead._replace(brief_for_relations=len(graph.etypes))
        return [ahead]

    def _asks_for_processes(self) -> bool:
        return bool(self.num_workers) and any(getattr(self, name) for name in _PROCESS_OPTIONS)

    def _processes(self, work: Preparation) -> Workers:
        if self.graph.device.type != "cpu":
            raise DGLError(f"Worker processes need a graph on the CPU, not {self.graph.device}.")
        if self._to.zero_copy:
            raise DGLError(
                "With use_uva=True the GPU samples, so there can be no worker processes."
            )
        if self._workers is None or not self.persistent_workers:
            options = {name: getattr(self, name) for name in _OPTIONS - {"generator"}}
            self._workers = Workers(work, **options)
        return self._workers

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. Without this, each pass takes the next."""
        self._driver.position.set_epoch(epoch)

    def state_dict(self) -> dict[str, int]:
        """Return the position after the last batch that was handed out, as plain integers."""
        return self._driver.position.state_dict(self._layout())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved position: the next pass gives the rest of that epoch."""
        self._driver.position.load_state_dict(state, self._layout())

    def _layout(self) -> dict[str, int]:
        seeds = self.dataset
        if not isinstance(seeds, SeedBatches):
            return {}
        return {**seeds.layout(self.shuffle), "ranks": seeds.num_ranks}

    def attach_data(self, name: str, data: Tensor | Feature) -> None:
        """Offer rows (N, ...) that a sampler asks for by returning ``LazyFeature(name, ids)``."""
        feature = data if isinstance(data, Feature) else TensorFeature(torch.as_tensor(data))
        self.other_storages[name] = feature

    @contextlib.contextmanager
    def enable_cpu_affinity(
        self,
        loader_cores: Sequence[int] | None = None,
        compute_cores: Sequence[int] | None = None,
        verbose: bool = True,
    ) -> Iterator[None]:
        """Meanwhile, pin each worker process to one core, and the caller to the other cores."""
        if not hasattr(os, "sched_setaffinity"):
            raise DGLError("This operating system cannot pin a process to cores.")
        cores, count = sorted(os.sched_getaffinity(0)), self.num_workers
        loading = list(loader_cores or cores[:count])
        computing = list(compute_cores or [core for core in cores if core not in loading])
        if not count or len(loading) != count or not computing or {*loading, *computing} - {*cores}:
            raise DGLError(
                f"Cannot give {count} workers the cores {loading} and training {computing}: "
                f"each needs some of {cores}."
            )
        initialize, num_threads = self.worker_init_fn, torch.get_num_threads()
        self.worker_init_fn = functools.partial(_start_on_core, loading, initialize)
        os.sched_setaffinity(0, computing)
        torch.set_num_threads(len(computing))
        try:
            if verbose:
                print(f"Workers use the cores {loading}, and training uses {computing}.")
            yield
        finally:
            os.sched_setaffinity(0, cores)
            torch.set_num_threads(num_threads)
            self.worker_init_fn = initialize


def _start_on_core(cores: list[int], initialize: Any, worker: int) -> None:
    os.sched_setaffinity(0, [cores[worker]])
    if initialize is not None:
        initialize(worker)

"""Loaders for the ranks of a job: khop's own, with the same number of batches on every rank."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop import rng
from khop.collectives import own_rank
from khop.dataloading import DataLoader, TimedSeeds, as_edge_prediction_sampler
from khop.dataloading.kinds import (
    Device,
    Exclusion,
    GraphSampler,
    NegativeSampler,
    ReverseTypes,
    SeedIds,
    TypedIds,
)
from khop.distributed.graph import DistGraph
from khop.distributed.read_ahead import Fetched, Habits
from khop.distributed.split import sizes_of_all_shares
from khop.errors import DGLError
from khop.loading.driver import AnyPhase, Driver, Phase
from khop.loading.position import Position
from khop.loading.seeds import SeedBatches, is_id_set
from khop.loading.specs import BatchSpec, PassKeys


class DistNodeDataLoader(DataLoader):
    """A ``DataLoader`` over this rank's nodes of a ``DistGraph``. Its workers are threads.

    Shares from ``node_split`` differ in size. Given such a share, every rank yields equally many
    batches, so none is left waiting for gradients.

    Args:
        nids: Node ids (N,), or a dict of them by type.
        queue_size: A tuning hint without effect; see ``prefetch_factor``.
        kwargs: As for ``DataLoader``. With ``cooperative``, the partition decides who owns a node.
    """

    def __init__(
        self,
        g: DistGraph,
        nids: SeedIds,
        graph_sampler: GraphSampler,
        device: Device = None,
        queue_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(g, nids, graph_sampler, device, **kwargs)
        self._habits = Habits()

    def _phases(self) -> list[AnyPhase]:
        phases, work, fetched = super()._phases(), self._work(), dict[int, Fetched]()
        is_spread = isinstance(self.graph, DistGraph) and self.graph._partition.job.size > 1
        if not (is_spread and isinstance(ahead := phases[0], Phase) and ahead.num_threads):
            return phases

        def prepare(spec: BatchSpec) -> Any:
            batch = work.sample(spec)
            fetched[spec.step] = self._habits.fetch(batch)
            return work.finish(batch)

        def hand_over(spec: BatchSpec) -> Any:
            self._habits.offer(fetched.pop(spec.step))
            return spec.items

        return [ahead._replace(work=prepare), Phase(hand_over)]

    def _seed_batches(self, indices: Any, batch_size: int, drop_last: bool) -> Any:
        if self.use_ddp or not is_id_set(indices):
            return super()._seed_batches(indices, batch_size, drop_last)
        return _MatchedBatches(
            indices, _all_sizes(indices), batch_size, drop_last, self.graph.device
        )


class DistEdgeDataLoader(DistNodeDataLoader):
    """A ``DistNodeDataLoader`` over this rank's edges ``eids`` (E,), for link prediction.

    ``graph_sampler`` samples nodes. It, the four arguments after ``device`` and the batches are
    those of ``as_edge_prediction_sampler``.
    """

    _edge_sampler: Callable[..., Any] = staticmethod(as_edge_prediction_sampler)

    def __init__(
        self,
        g: DistGraph,
        eids: SeedIds,
        graph_sampler: GraphSampler,
        device: Device = None,
        exclude: Exclusion = None,
        reverse_eids: TypedIds | None = None,
        reverse_etypes: ReverseTypes = None,
        negative_sampler: NegativeSampler | None = None,
        **kwargs: Any,
    ) -> None:
        options = (exclude, reverse_eids, reverse_etypes, negative_sampler)
        sampler = self._edge_sampler(graph_sampler, *options)
        super().__init__(g, eids, sampler, device, **kwargs)


class DistDataLoader:
    """Yield ``collate_fn(items)`` for lists of the items of ``dataset``, in the loop's thread.

    The ids of a tensor or an array come as ints. Batch counts agree between ranks as in
    ``DistNodeDataLoader``. ``queue_size`` is a tuning hint without effect.
    """

    def __init__(
        self,
        dataset: Sequence[Any] | Tensor | np.ndarray,
        batch_size: int,
        shuffle: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        drop_last: bool = False,
        queue_size: int | None = None,
    ) -> None:
        if isinstance(dataset, Mapping) or not hasattr(dataset, "__getitem__"):
            raise DGLError(f'"dataset" must be a sequence, not a {type(dataset).__name__}.')
        self.dataset, self.batch_size, self.shuffle = dataset, batch_size, shuffle
        self.collate_fn, self.drop_last = collate_fn, drop_last
        sizes = _all_sizes(dataset)
        self._places = _MatchedBatches(range(len(dataset)), sizes, batch_size, drop_last)
        self._driver = Driver(Position())

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[Any]:
        return self._begin_pass(self._collated)

    def _begin_pass(self, work: Callable[[BatchSpec], Any]) -> Iterator[Any]:
        position = self._driver.position
        position.begin()
        key = rng.derive_key(position.epoch_key(), own_rank())
        places = self._places.batches(key if self.shuffle else None, position.batch)
        return self._driver.run(places, PassKeys(key, key, 0), [Phase(work)])

    def state_dict(self) -> dict[str, int]:
        """Return the position after the last batch that was handed out, as plain integers."""
        return self._driver.position.state_dict(self._layout())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved position: the next pass gives the rest of that epoch."""
        self._driver.position.load_state_dict(state, self._layout())

    def _layout(self) -> dict[str, int]:
        return self._places.layout(self.shuffle)

    def _items(self, spec: BatchSpec) -> list[Any]:
        if isinstance(self.dataset, Tensor | np.ndarray):
            return self.dataset[spec.items.numpy()].tolist()
        return [self.dataset[place] for place in spec.items.tolist()]

    def _collated(self, spec: BatchSpec) -> Any:
        items = self._items(spec)
        return items if self.collate_fn is None else self.collate_fn(items)


class _MatchedBatches(SeedBatches):
    """As many batches as the rank with the most has, or with ``drop_last`` at most one fewer."""

    def __init__(
        self,
        indices: Any,
        sizes: Sequence[int],
        batch_size: int,
        drop_last: bool,
        device: Any = "cpu",
    ) -> None:
        super().__init__(indices, torch.int64, torch.device(device), batch_size, drop_last)
        sizes, step = [self.total, *sizes], self.batch_size
        # Keeping pace with a far shorter share would drop most of the others.
        fewest = max(min(sizes), max(sizes) - step)
        self._count = fewest // step if drop_last else -(-max(sizes) // step)

    def __len__(self) -> int:
        return self._count

    def batches(self, shuffle_key: int | None, first: int = 0) -> Iterator[Any]:
        if self._count <= super().__len__():
            return super().batches(shuffle_key, first)
        order = np.arange(self.total)
        if shuffle_key is not None:
            np.random.default_rng(shuffle_key).shuffle(order)
        return map(self._take, itertools.islice(np.array_split(order, self._count), first, None))


def _all_sizes(indices: Any) -> list[int]:
    """Return every rank's number of ids if ``indices`` are shares of a split, and else nothing."""
    known, indices = [], indices.ids if isinstance(indices, TimedSeeds) else indices
    for ids in indices.values() if isinstance(indices, Mapping) else [indices]:
        if isinstance(ids, list) and all(type(item) is int for item in ids):
            ids = np.array(ids)
        if isinstance(ids, np.ndarray) and ids.dtype.kind == "i":
            ids = torch.from_numpy(ids.astype(np.int64))
        sizes = sizes_of_all_shares(ids) if isinstance(ids, Tensor) and ids.ndim == 1 else None
        if sizes is None:
            return []
        known.append(sizes)
    return [sum(sizes) for sizes in zip(*known, strict=False)]

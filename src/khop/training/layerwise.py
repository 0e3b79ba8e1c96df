"""Pass layers over a graph of any size, exactly, for some nodes and just those that they need.

Each layer's rows are worked out once. A table that would crowd the memory is a nameless file.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from khop import kernels, rng
from khop.core.frame import Scheme
from khop.dataloading import NeighborSampler
from khop.dataloading.sweep import BlockFunction, Results, Sweep, cut_into_runs
from khop.distributed.job import Job
from khop.distributed.shards import ShardedFeature, Shards
from khop.io.claims import require_room
from khop.io.scratch import mapped_zeros
from khop.runtime.limits import fits_in_memory
from khop.structure import index_dtype
from khop.training.messages import MessageGraph

_BATCH_EDGES, _ENCODED_ROWS = 1 << 19, 1 << 15
_MOST_SHARE = 1 / 8
# Nodes with so many edges for each node of the graph have nearly all as their neighbours.
_COVERING_EDGES = 2
_STEP = "passing messages"


class _Table:
    """The ``rows`` of the ascending ``nodes`` (K,), or else of all ``count``. Any rank can read."""

    def __init__(self, rows: ShardedFeature, nodes: Tensor | None, count: int) -> None:
        self._rows, self._places = rows, None
        if nodes is not None:
            self._places = torch.full((count,), -1, dtype=index_dtype(count))
            self._places[nodes] = torch.arange(len(nodes), dtype=self._places.dtype)

    def __getitem__(self, nodes: Tensor) -> Tensor:
        nodes = nodes.cpu()
        return self._rows.read(
            nodes if self._places is None else kernels.gather_rows(self._places, nodes)
        )


class _Level(NamedTuple):
    """The ascending ``nodes`` (K,) whose rows a layer gives, or ``None`` for all.

    Attributes:
        bounds, owners: They are cut into stretches, each of which one rank works out and holds.
        own: This rank's stretches.
    """

    nodes: Tensor | None
    bounds: list[int]
    owners: list[int]
    own: list[int]

    def members(self, stretch: int) -> Tensor:
        start, stop = self.bounds[stretch : stretch + 2]
        return torch.arange(start, stop) if self.nodes is None else self.nodes[start:stop]


class Layerwise:
    """Works on ``graph``, which has the edges of ``messages``, with all ranks if ``is_spread``."""

    def __init__(
        self, messages: MessageGraph, graph: Any, is_spread: bool, device: torch.device
    ) -> None:
        self._messages, self._graph, self._device = messages, graph, device
        self._source, parts = messages.source, range(len(messages.source.bounds) - 1)
        if is_spread:
            partition = messages.shared._partition
            self._job, self._workers = partition.job, [*map(partition.placement.workers, parts)]
        else:
            self._job, self._workers = Job(is_alone=True), [[0] for _ in parts]

    def apply(
        self,
        encoded: Callable[[Tensor], Tensor],
        layers: Sequence[BlockFunction],
        nodes: Tensor | None,
    ) -> _Table:
        """Return the last layer's rows of ``nodes`` (K,), or of all.

        ``encoded`` gives the first layer's inputs (B, W) of any nodes (B,).
        """
        levels = [self._level(None if nodes is None else nodes.unique())]
        for _ in layers:
            levels.append(self._level(self._with_neighbours(levels[-1])))
        level = levels.pop()
        runs = [run for at in level.own for run in level.members(at).split(_ENCODED_ROWS)]
        results = ((run, encoded(run)) for run in [torch.zeros(0).long(), *runs])
        table = self._stored(level, "Reading the inputs", "", results)
        for number, layer in enumerate(layers, 1):
            level, (ntype,) = levels.pop(), self._graph.ntypes
            store = functools.partial(self._stored, level, f"Passing messages, layer {number}")
            # A first run without nodes tells the width, also to a rank that has no others.
            runs = [x.to(self._graph.device) for x in (torch.zeros(0).long(), *self._runs(level))]
            threads = 2 * (self._job.size > 1)
            sweep = Sweep(
                self._graph, {ntype: runs}, _Table.__getitem__, store, False, self._device, threads
            )
            table = sweep.apply([layer], {ntype: table})[ntype]
        return table

    def _level(self, nodes: Tensor | None) -> _Level:
        cuts = list(self._source.bounds)
        if nodes is not None:
            cuts = torch.searchsorted(nodes, torch.tensor(cuts)).tolist()
        bounds, owners = [0], list(itertools.chain.from_iterable(self._workers))
        for (start, stop), ranks in zip(itertools.pairwise(cuts), self._workers, strict=True):
            bounds += [start + (stop - start) * (at + 1) // len(ranks) for at in range(len(ranks))]
        own = [at for at, owner in enumerate(owners) if owner == self._job.rank]
        return _Level(nodes, bounds, owners, own)

    def _runs(self, level: _Level) -> Iterator[Tensor]:
        for nodes in map(level.members, level.own):
            work = self._messages.degrees(nodes).add_(1).cumsum_(0)
            yield from cut_into_runs(nodes, work, _BATCH_EDGES)

    def _with_neighbours(self, level: _Level) -> Tensor | None:
        count = self._source.num_nodes
        if (
            level.nodes is None
            or self._messages.degrees(level.nodes).sum() > _COVERING_EDGES * count
        ):
            return None
        is_needed = np.zeros(count, bool)
        for run in self._runs(level):
            with rng.keyed(0):
                found = NeighborSampler([-1]).sample(self._graph, run.to(self._graph.device))[0]
            is_needed[torch.as_tensor(found).cpu().numpy()] = True
        masks = self._job.all_gather(_STEP, torch.from_numpy(np.packbits(is_needed)))
        either = functools.reduce(torch.bitwise_or, masks).numpy()
        return torch.from_numpy(np.flatnonzero(np.unpackbits(either)))

    def _stored(self, level: _Level, step: str, _: str, results: Results) -> _Table:
        sizes = [level.bounds[at + 1] - level.bounds[at] for at in level.own]

        def fill() -> ShardedFeature:
            like, done = next(results)[1], 0
            rows = self._empty(sum(sizes), like, self._messages.scratch)
            for _, some in results:
                self._source.report.progress(step, done / max(len(rows), 1))
                rows[done : done + len(some)] = some
                done += len(some)
            held = dict(zip(level.own, rows.split(sizes) if sizes else (), strict=True))
            tables = {at: functools.partial(held.__getitem__, at) for at in held}
            key, scheme = self._job.fresh_key("rows"), Scheme(tuple(like.shape[1:]), like.dtype)
            return ShardedFeature(
                Shards(self._job, key, level.bounds, scheme, level.owners, tables), is_mapped=False
            )

        return _Table(self._job.together(_STEP, fill), level.nodes, self._source.num_nodes)

    def _empty(self, count: int, like: Tensor, folder: Path) -> Tensor:
        size = count * like.shape[1] * like.dtype.itemsize
        if not size or (
            _MOST_SHARE and fits_in_memory(int(size * len(self._job.neighbors) / _MOST_SHARE))
        ):
            return torch.empty(count, like.shape[1], dtype=like.dtype)
        require_room(folder, size, "a layer's rows")
        return mapped_zeros((count, like.shape[1]), like.dtype, folder)

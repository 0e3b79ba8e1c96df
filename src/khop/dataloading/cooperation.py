"""The work behind one batch that all ranks make together."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from khop import rng
from khop.collectives import Steps
from khop.core import DGLGraph
from khop.dataloading.base import Hop, HopSampler
from khop.dataloading.features import read_marked_sources
from khop.dataloading.links import EdgePredictionSampler
from khop.dataloading.preparation import (
    Job,
    Preparation,
    map_leaves,
    runs_on_threads,
    seeded_globally,
    working_on,
)
from khop.errors import DGLError
from khop.sampling import arguments
from khop.sampling.activations import lead_on
from khop.sampling.lanes import from_owners
from khop.sampling.shares import as_shares
from khop.sampling.team import Owned, Team, from_all

_OWN_DRAWS = -2


class _Start(NamedTuple):
    """A rank's own part of a batch. Only a batch of edges has ``pair_graphs``."""

    seeds: list[Tensor]
    pair_graphs: list[DGLGraph]
    excluded: list[Tensor | None]
    hops: list[Hop]


class Cooperation:
    """Makes one rank's share of each batch, for the seed ``indices`` of a loader."""

    def __init__(self, work: Preparation, indices: Any) -> None:
        self._work, sampler = work, work.sampler
        self._links = sampler if _samples_as(EdgePredictionSampler, sampler) else None
        self._blocks = sampler if self._links is None else sampler.sampler
        if not _samples_as(HopSampler, self._blocks):
            raise DGLError(
                "cooperative=True needs the sampling methods of NeighborSampler or LaborSampler, "
                f"but {type(self._blocks).__name__} has its own."
            )
        self._blocks._check_cooperation()
        self._named = list(indices) if isinstance(indices, Mapping) else None
        self.team = Team(work.graph._schema.ntypes, getattr(work.graph, "_partition", None))

    def facts(self) -> dict[str, int]:
        """Return what must be the same on all ranks."""
        g = self._work.graph
        sizes = [frame.num_rows for frame in (*g._node_frames, *g._edge_frames)]
        return {
            "the size of the graph": rng.derive_key(0, *sizes),
            "the number of layers": len(self._blocks.fanouts),
            "whether the seeds are edges": self._links is not None,
        }

    def padded(self, batches: Iterable[Any], count: int) -> Iterator[Any]:
        """Yield ``count`` batches of seeds: those given, and then empty ones."""
        g = self._work.graph
        types = g._schema.ntypes if self._links is None else g._schema.etypes
        nothing: Any = arguments.no_ids(g)
        if self._named is not None or len(types) > 1:
            nothing = dict.fromkeys(self._named or (), nothing)
        return itertools.islice(itertools.chain(batches, itertools.repeat(nothing)), max(count, 0))

    def steps(self, job: Job) -> Steps[Any]:
        """Return the steps to a batch. A user's code runs at once, on the caller's thread."""
        g = self._work.to.sampled_graph()
        try:
            return self._sampled(g, self._start(g, job))
        except Exception as error:
            return self.team.give_up(error)

    def _start(self, g: Any, job: Job) -> _Start:
        items = self._work.items(job)
        with working_on(job):
            hops = self._blocks._hops(g)
        if self._links is None:
            return _Start(arguments.node_ids(g, items, "seed_nodes"), [], [], hops)
        key = rng.derive_key(job.key, _OWN_DRAWS, self.team.rank)
        is_own = runs_on_threads(self._links)
        with rng.keyed(key), contextlib.nullcontext() if is_own else seeded_globally(key):
            nodes, graphs, excluded = self._links._pairs(g, items)
        return _Start(nodes, graphs, arguments.edge_ids(g, excluded, "exclude"), hops)

    def _sampled(self, g: Any, start: _Start) -> Steps[Any]:
        team, links, excluded = self.team, self._links, start.excluded
        owned = seeds = yield from team.hand_over(start.seeds, merge=links is not None)
        if links is not None and (isinstance(links.exclude, str) or callable(links.exclude)):
            nothing = arguments.no_ids(g)
            excluded = [*(yield from from_all([nothing if x is None else x for x in excluded]))]
        blocks: list[DGLGraph] = []
        routes, nodes = [owned.route], owned.nodes
        for hop in start.hops:
            block, nodes = yield from team.attempt(hop, owned.nodes, excluded)
            owned = yield from team.hand_over(nodes)
            blocks, routes = [block, *blocks], [owned.route, *routes]
        blocks = yield from as_shares(blocks, routes[:-1])
        # A batch of nodes ends with the owners, who have the labels.
        for block, route in zip(blocks, [*routes[1:-1], links and routes[-1]], strict=True):
            lead_on(block, map_leaves(self._work.to.move, route))
        inputs = arguments.copies_for_user(g._schema, nodes)
        batch = self._blocks.assign_lazy_features((inputs, self._outputs(g, seeds.nodes), blocks))
        yield from self._fetch(g, blocks[0], owned)
        if links is not None:
            batch = links.assign_lazy_features((inputs, *start.pair_graphs, blocks))
        return self._work.finish(batch)

    def _outputs(self, g: Any, nodes: Sequence[Tensor]) -> Any:
        nodes = [ids.clone() for ids in nodes]
        if self._named is None and len(nodes) == 1:
            return nodes[0]
        typed = zip(g._schema.ntypes, nodes, strict=True)
        return {ntype: ids for ntype, ids in typed if len(ids) or ntype in (self._named or ())}

    def _fetch(self, g: Any, block: DGLGraph, owned: Owned) -> Steps[None]:
        """Read the marked input features of this rank's nodes, and send them where they are due."""
        read = read_marked_sources(block, g, owned.nodes, self._work.to)
        arrived = yield from from_owners([owned.route[t] for t, _ in read], list(read.values()))
        for (ntype, name), rows in zip(read, arrived, strict=True):
            block._node_frames[block._schema.src_id(ntype)].columns[name] = rows


def _samples_as(kind: type, sampler: Any) -> bool:
    """Say whether ``sampler`` is a ``kind`` that has not replaced a way to sample."""
    return isinstance(sampler, kind) and all(
        getattr(type(sampler), name, None) is getattr(kind, name, None)
        for name in ("sample", "sample_blocks")
    )

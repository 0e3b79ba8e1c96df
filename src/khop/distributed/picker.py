"""Picking in a partitioned graph: each seed's edges are picked where they are held."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from khop import kernels
from khop.distributed.edge_copies import EdgeCopies
from khop.distributed.job import Job
from khop.distributed.local_edges import LocalEdges, PickedBy
from khop.distributed.routing import Router
from khop.distributed.shards import Shards
from khop.errors import DGLError
from khop.partition.layout import Layout
from khop.sampling.arguments import as_fanout
from khop.sampling.picking import pick_edges
from khop.sampling.request import Picks, Request
from khop.structure import as_ids, check_range
from khop.structure.checked import as_count, check_same_length, checked_relation

# With replacement, a small request could otherwise ask for all of an owner's memory.
_MOST_PICKS = 1 << 27


class Picker:
    """Picks edges in the parts that this process holds, and has the owners pick in the others.

    Args:
        edges: By part and then by relation, what this process holds.
    """

    def __init__(
        self,
        job: Job,
        layout: Layout,
        owners: Sequence[int],
        edges: Mapping[int, Sequence[LocalEdges]],
    ) -> None:
        self.key = job.fresh_key("edges")
        self._job, self._layout, self._owners, self._edges = job, layout, owners, edges
        self._routers = [Router(nodes.bounds, owners, edges) for nodes in layout.nodes]
        self._copies = EdgeCopies(layout, job.settings.cache_bytes, self._arrays)

    def pick(self, requests: Sequence[Request], features: Sequence[PickedBy]) -> list[Picks]:
        """Answer one hop's ``requests``, each with its features, in one call to each owner."""
        copies = [
            self._copies.held.get(request.etype) if _needs_only_edges(request, by) else None
            for request, by in zip(requests, features, strict=True)
        ]
        rest = [place for place, copy in enumerate(copies) if copy is None]
        routed = iter(self._routed([requests[x] for x in rest], [features[x] for x in rest], True))
        return [
            next(routed) if copy is None else pick_edges(copy, request.seeds, request, {})
            for request, copy in zip(requests, copies, strict=True)
        ]

    def _arrays(self, part: int, etype: int) -> Any:
        if part in self._edges:
            return self.serve_edges(part, etype)
        return self._job.call(self._owners[part], self.key, "edges", part, etype)

    def serve_edges(self, part: Any, etype: Any) -> Any:
        """Return one relation of a part that is held here."""
        return self._edges[as_count(part, "part")][as_count(etype, "etype")].arrays()

    def _routed(
        self, requests: Sequence[Request], features: Sequence[PickedBy], forward: bool
    ) -> list[Picks]:
        routes = [
            self._router(request, by.weights).split(request.seeds, forward)
            for request, by in zip(requests, features, strict=True)
        ]
        asked = collections.defaultdict(list)
        for request, by, (_, remote) in zip(requests, features, routes, strict=True):
            keys = [shards and shards.key for shards in by]
            for rank, ids, positions in remote:
                asked[rank].append([request.narrowed(ids, positions)._asdict(), *keys])
        calls = {rank: self._job.ask(rank, self.key, "pick", asked[rank]) for rank in asked}
        picked = [
            [
                self._edges[part][request.etype].pick(request.narrowed(ids, positions), by)
                for part, ids, positions in local
            ]
            for request, by, (local, _) in zip(requests, features, routes, strict=True)
        ]
        replies = {rank: iter(call.result()) for rank, call in calls.items()}
        for request, picks, (_, remote) in zip(requests, picked, routes, strict=True):
            picks += [self._checked(request, ids, *next(replies[rank])) for rank, ids, _ in remote]
        for request, by, (_, remote) in zip(requests, features, routes, strict=True):
            if remote and _needs_only_edges(request, by):
                self._copies.note_trip(request.etype)
        return [
            _merge(picks, [group.positions for group in (*local, *remote)])
            for picks, (local, remote) in zip(picked, routes, strict=True)
        ]

    def serve_pick(self, asked: Any) -> list[Any]:
        """Answer another rank's requests, each given as its fields and its features' keys."""
        requests = [self._checked_request(Request(**fields)) for fields, *_ in asked]
        features = [
            self._checked_features(request, keys)
            for request, (_, *keys) in zip(requests, asked, strict=True)
        ]
        return [picks[:3] for picks in self._routed(requests, features, forward=False)]

    def _checked_features(self, request: Request, keys: Sequence[Any]) -> PickedBy:
        by = PickedBy(*[None if key is None else self._job.service(key) for key in keys])
        neighbors = self._layout.nodes[self._layout.schema.ends[request.etype][request.outgoing]]
        for shards, entity in zip(
            by[1:], (self._layout.edges[request.etype], neighbors), strict=True
        ):
            fits = isinstance(shards, Shards) and shards.bounds == entity.bounds
            if shards is not None and not (fits and request.before is not None):
                raise DGLError("The times do not belong to this relation and these seeds.")
        return by

    def _router(self, request: Request, weight: Shards | None) -> Router:
        ntype = self._layout.schema.ends[request.etype][not request.outgoing]
        if weight is None:
            return self._routers[ntype]
        if request.outgoing:
            raise DGLError('On a DistGraph "prob" needs edge_dir="in": weights live with in-edges.')
        if weight.bounds != self._layout.edges[request.etype].bounds:
            raise DGLError(f"The weights {request.weight!r} do not belong to this relation.")
        return Router(self._layout.nodes[ntype].bounds, self._owners, weight.here)

    def _checked_request(self, request: Request) -> Request:
        etype = as_count(request.etype, "etype")
        if etype >= len(self._layout.edges):
            raise DGLError(f"There is no relation {etype}.")
        near = self._layout.nodes[self._layout.schema.ends[etype][not request.outgoing]]
        excluded = request.excluded
        if excluded is not None:
            excluded = as_ids(excluded, "excluded", self._layout.edges[etype].total)
        seeds, fanout = (
            as_ids(request.seeds, "seeds", near.total),
            as_fanout(request.fanout, "fanout"),
        )
        for times in (request.before, request.after):
            if times is not None and not (isinstance(times, Tensor) and times.shape == seeds.shape):
                raise DGLError(f"Each of {len(seeds)} seeds needs one time.")
        if request.replace and len(seeds) * fanout > _MOST_PICKS:
            raise DGLError(f"{len(seeds)} seeds with fanout {fanout} exceed {_MOST_PICKS} edges.")
        return request._replace(
            etype=etype,
            seeds=seeds,
            fanout=fanout,
            key=as_count(request.key, "key"),
            replace=bool(request.replace),
            outgoing=bool(request.outgoing),
            excluded=excluded,
            labor=bool(request.labor),
            next_key=as_count(request.next_key, "next_key"),
            drift=float(request.drift),
            latest=bool(request.latest),
        )

    def _checked(
        self, request: Request, seeds: Tensor, indptr: Tensor, neighbors: Tensor, eids: Tensor
    ) -> Picks:
        far = self._layout.nodes[self._layout.schema.ends[request.etype][request.outgoing]]
        checked_relation("csc", indptr, neighbors, None, far.total, len(seeds), copy=False)
        check_same_length(neighbors, eids)
        check_range(eids, self._layout.edges[request.etype].total, "edge ids")
        return Picks(indptr, neighbors, eids)


def _needs_only_edges(request: Request, by: PickedBy) -> bool:
    return not request.outgoing and by == PickedBy()


def _merge(picks: Sequence[Picks], positions: Sequence[Tensor]) -> Picks:
    """Join the picks for groups of the seeds, and put the rows back in the seeds' order."""
    if len(picks) == 1:
        return picks[0]
    starts, total = [], 0
    for picked in picks:
        starts.append(picked.indptr[:-1].long() + total)
        total += len(picked.neighbors)
    indptr = torch.cat([*starts, starts[0].new_tensor([total])])
    order = torch.cat(list(positions))
    rows = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device="cpu"))
    neighbors = torch.cat([picked.neighbors for picked in picks])
    eids = torch.cat([picked.edge_ids() for picked in picks])
    return Picks(*kernels.slice_rows(indptr, neighbors, eids, rows))

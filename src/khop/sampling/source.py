"""The little that sampling needs of a graph, so that the graph may live on other machines."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from khop.core import DGLGraph, contents
from khop.core.interface import ContentsHolder
from khop.core.schema import Schema
from khop.rng import derive_key
from khop.runtime.readback import all_answered
from khop.sampling.picking import is_worth_padding, picking_edges
from khop.sampling.request import ALL_EDGES, Hop, Picks, Request, Seeds
from khop.sampling.temporal import TensorTimes, Timeline, timeline_of, window_starts
from khop.sampling.variates import pick_with_importances
from khop.sampling.weights import scalars_at

SampledGraph = ContentsHolder
"""A graph as samplers see it. Unless it is a ``DGLGraph``, it also has a ``_neighbor_source``."""


class NeighborSource(abc.ABC):
    """The ``HopSource`` of the graph ``g``. Several threads may call it at once."""

    def __init__(self, g: SampledGraph) -> None:
        self.schema, self.edge_frames = contents(g).schema, contents(g).edge_frames
        self.num_nodes: Sequence[int] = contents(g).num_nodes

    @abc.abstractmethod
    def pick(self, requests: Sequence[Request]) -> list[Picks]:
        """Answer all the requests of one hop, each as ``pick_edges`` does."""

    def pick_padded(self, requests: Sequence[Request]) -> list[Picks]:
        """Do as ``pick``, with leave to pad as ``Hop.may_pad`` says."""
        return self.pick(requests)

    @abc.abstractmethod
    def ends(self, etype: int, eids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the sources (K,) and destinations (K,) of the edges ``eids`` (K,)."""

    def pick_hop(
        self, seeds: Seeds, hop: Hop, excluded: Sequence[Tensor | None] = ()
    ) -> list[Picks]:
        """Return the edges that each relation gives to ``seeds``."""
        requests = hop_requests(self.schema, seeds, hop, excluded)
        if hop.variates is None or (hop.weight is None and not hop.rounds):
            return answer(self.pick_padded if hop.may_pad else self.pick, requests)
        # Importances depend on the whole batch, so they are fitted here, not by a seed's owner.
        works = []
        for request, edges in zip(requests, self.eligible_edges(requests), strict=True):
            frame = self.edge_frames[request.etype]
            weights = scalars_at(frame, hop.weight, edges.edge_ids()) if hop.weight else None
            works.append(pick_with_importances(edges, weights, request, hop.rounds))
        return all_answered(works)

    def eligible_edges(self, requests: Sequence[Request]) -> list[Picks]:
        """Return all the edges that each request could pick, for the caller to choose among."""
        return answer(
            self.pick,
            [
                request._replace(fanout=request.fanout and ALL_EDGES, weight=None, labor=False)
                for request in requests
            ],
        )


class LocalSource(NeighborSource):
    """The edges of a graph in this process."""

    def __init__(self, g: DGLGraph) -> None:
        super().__init__(g)
        self.relations, self.node_frames = contents(g).relations, contents(g).node_frames

    def pick(self, requests: Sequence[Request], may_pad: bool = False) -> list[Picks]:
        """Answer all the requests of one hop. On a GPU they share their waits."""
        return all_answered(
            [
                picking_edges(
                    self.relations[request.etype],
                    request.seeds,
                    request,
                    self.edge_frames[request.etype],
                    None if request.before is None else self._timeline(request),
                    may_pad,
                )
                for request in requests
            ]
        )

    def pick_padded(self, requests: Sequence[Request]) -> list[Picks]:
        """Pad, unless that would take too much memory."""
        return self.pick(requests, is_worth_padding(requests))

    def ends(self, etype: int, eids: Tensor) -> tuple[Tensor, Tensor]:
        """Return the sources (K,) and destinations (K,) of the edges ``eids`` (K,)."""
        return self.relations[etype].ends(eids)

    def _timeline(self, request: Request) -> Timeline | None:
        far = self.schema.ends[request.etype][request.outgoing]
        edge_times, node_times = (
            TensorTimes(name, frame[name]) if name is not None and name in frame else None
            for frame, name in (
                (self.edge_frames[request.etype], request.edge_time),
                (self.node_frames[far], request.node_time),
            )
        )
        return timeline_of(self.relations[request.etype], request.outgoing, edge_times, node_times)


def source_of(g: Any) -> NeighborSource:
    """Return the neighbour source of a ``SampledGraph``."""
    return LocalSource(g) if isinstance(g, DGLGraph) else g._neighbor_source


def hop_requests(
    schema: Schema, seeds: Seeds, hop: Hop, excluded: Sequence[Tensor | None] = ()
) -> list[Request]:
    """Return the request of each relation."""
    requests = []
    for etype, ends in enumerate(schema.ends):
        request = request_for(etype, ends[not hop.outgoing], seeds, hop.fanouts[etype], hop)
        if excluded and excluded[etype] is not None:
            request = request._replace(excluded=excluded[etype])
        if hop.variates is not None:
            # Relations that reach the same node type share its variates.
            variates = hop.variates.derive(ends[hop.outgoing])
            request = request._replace(labor=True, **variates._asdict())
        requests.append(request)
    return requests


def request_for(etype: int, ntype: int, seeds: Seeds, fanout: int, hop: Hop) -> Request:
    """Return the request, with a random stream of its own, for the seeds of one node type."""
    rule = (fanout, derive_key(hop.key, etype), hop.replace, hop.outgoing, hop.weight)
    if seeds.times is None:
        return Request(etype, seeds.nodes[ntype], *rule)
    window = hop.time.window if seeds.windows is None else seeds.windows[ntype]
    return Request(
        etype,
        seeds.nodes[ntype],
        *rule,
        before=seeds.times[ntype],
        after=None if window is None else window_starts(seeds.times[ntype], window),
        edge_time=hop.time.edge_time,
        node_time=hop.time.node_time,
        latest=hop.time.latest,
    )


def answer(
    pick: Callable[[Sequence[Request]], list[Picks]], requests: Sequence[Request]
) -> list[Picks]:
    """Answer ``requests``, passing to ``pick`` only those that can give an edge."""
    needed = [bool(request.fanout and request.seeds.shape[0]) for request in requests]
    asked = [request for request, is_needed in zip(requests, needed, strict=True) if is_needed]
    answers = iter(pick(asked) if asked else ())
    return [
        next(answers) if is_needed else no_picks(request.seeds)
        for request, is_needed in zip(requests, needed, strict=True)
    ]


def no_picks(seeds: Tensor) -> Picks:
    """Return no edge for each of ``seeds`` (R,)."""
    indptr = seeds.new_zeros(seeds.shape[0] + 1, dtype=torch.int32)
    return Picks(indptr, indptr.new_empty(0), seeds.new_empty(0))

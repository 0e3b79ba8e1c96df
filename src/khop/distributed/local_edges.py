"""One relation in one part, answering in the ids of the whole graph."""

from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from khop import kernels
from khop.distributed.shards import Shards
from khop.errors import DGLError
from khop.partition.folder import Folder
from khop.sampling.picking import pick_edges
from khop.sampling.request import Picks, Request
from khop.sampling.temporal import Timeline, timeline_of
from khop.sampling.weights import as_scalars
from khop.structure import Relation, index_dtype
from khop.structure.ids import cast


class PickedBy(NamedTuple):
    """The features that one request picks by."""

    weights: Shards | None = None
    edge_times: Shards | None = None
    node_times: Shards | None = None


class _ShardedTimes:
    """The ``Times`` in a feature, whose rows may be on any rank.

    Args:
        table: The feature's row for each id that ``at`` is given; or a number to add to the id.
    """

    def __init__(self, name: str | None, shards: Shards, table: Tensor | int) -> None:
        if shards.is_exposed:
            raise DGLError(
                f"The times in {name!r} may change unnoticed, since a rank has taken their "
                "local_partition. Write them by index instead, as in times[ids] = values."
            )
        self.name: Hashable = name
        self._shards, self._table = shards, table

    def at(self, ids: Tensor) -> Tensor:
        table = self._table
        rows = ids.long() + table if isinstance(table, int) else kernels.gather_rows(table, ids)
        return as_scalars(self._shards.read(rows, watch=True), str(self.name))

    def snapshot(self) -> object:
        return self._shards.version

    def equals(self, snapshot: object) -> bool:
        return self._shards.version is snapshot


def _timeline(
    relation: Relation, request: Request, by: PickedBy, eids: Tensor | int
) -> Timeline | None:
    """Return a part's edges by time. ``eids`` leads from their own ids to the whole graph's."""
    edge_times = _ShardedTimes(request.edge_time, by.edge_times, eids) if by.edge_times else None
    node_times = _ShardedTimes(request.node_time, by.node_times, 0) if by.node_times else None
    return timeline_of(relation, request.outgoing, edge_times, node_times)


class LocalEdges:
    """A part's mapped in-edges, and indexes of its out-edges and edge ends built on first use."""

    def __init__(self, folder: Folder, part: int, etype: int) -> None:
        layout = folder.layout
        src, dst = (layout.nodes[end] for end in layout.schema.ends[etype])
        self._owned, self._halo = folder.edges(part, etype)
        self._first_src, self._num_src = src.bounds[part], src.size(part)
        self._first_dst, self._total_dst = dst.bounds[part], dst.total
        self._first_edge = layout.edges[etype].bounds[part]
        self._part, self._dtype = part, id_dtype(folder, etype)

    def pick(self, request: Request, by: PickedBy) -> Picks:
        """Answer a request whose seeds are this part's."""
        if request.outgoing:
            return self._pick_outgoing(request, by)
        if request.excluded is not None:
            excluded = request.excluded - self._first_edge
            inside = (excluded >= 0) & (excluded < self._owned.num_edges)
            request = request._replace(excluded=excluded[inside])
        weights = {str(request.weight): by.weights.tables[self._part]()} if by.weights else {}
        timeline = _timeline(self._owned, request, by, self._first_edge)
        picks = pick_edges(self._owned, request.seeds - self._first_dst, request, weights, timeline)
        eids = cast(picks.edge_ids(), self._dtype) + self._first_edge
        return Picks(picks.indptr, cast(picks.neighbors, self._dtype), eids)

    def _pick_outgoing(self, request: Request, by: PickedBy) -> Picks:
        relation, eids = self._outgoing()
        if request.excluded is not None:
            wanted = request.excluded.to(eids.dtype)
            places = torch.searchsorted(eids, wanted)
            found = torch.searchsorted(eids, wanted, right=True) > places
            request = request._replace(excluded=places[found])
        timeline = _timeline(relation, request, by, eids)
        picks = pick_edges(relation, request.seeds - self._first_src, request, {}, timeline)
        picked = kernels.gather_rows(eids, picks.edge_ids())
        return Picks(picks.indptr, cast(picks.neighbors, self._dtype), picked)

    def arrays(self) -> list[Tensor | None]:
        """Return the in-edges as they are stored."""
        return [*self._owned.csc()]

    def degrees(self, outgoing: bool) -> Tensor:
        """Return the out-degrees or in-degrees (K,) of the part's nodes, as int64."""
        relation = self._outgoing()[0] if outgoing else self._owned
        return relation.cached("long degrees", lambda: relation.degrees(outgoing).long())

    def ends(self) -> Tensor:
        """Return the source and the destination (E, 2) of each of the part's edges."""
        return self._owned.cached("global ends", lambda: torch.stack(self._expand(), 1))

    def _expand(self) -> tuple[Tensor, Tensor]:
        dst, src = kernels.expand_edges(*self._owned.csc())
        return cast(src, self._dtype), cast(dst, self._dtype) + self._first_dst

    def _outgoing(self) -> tuple[Relation, Tensor]:
        """Return the edges out of the part's nodes, in the order of their ids (E,), and those."""
        return self._owned.cached("outgoing", self._index_outgoing)

    def _index_outgoing(self) -> tuple[Relation, Tensor]:
        ids = torch.arange(self._owned.num_edges, dtype=self._dtype, device="cpu")
        edges = torch.cat([torch.stack([*self._expand(), ids + self._first_edge]), self._halo], 1)
        edges[0] -= self._first_src
        edges = edges[:, (edges[0] >= 0) & (edges[0] < self._num_src)]
        src, dst, eids = edges[:, edges[2].argsort()].contiguous()
        return Relation.from_coo(src, dst, self._num_src, self._total_dst), eids


def id_dtype(folder: Folder, etype: int) -> torch.dtype:
    """Return the dtype in which a relation's node and edge ids travel."""
    layout = folder.layout
    totals = [layout.nodes[end].total for end in layout.schema.ends[etype]]
    return index_dtype(*totals, layout.edges[etype].total)

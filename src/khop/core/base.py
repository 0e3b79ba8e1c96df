"""A graph's types and sizes. The other parts of the class build on this, one file each."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from khop.core.interface import ContentsHolder, placed_sizes
from khop.core.names import CanonicalEtype, Etype
from khop.errors import DGLError
from khop.structure import as_ids
from khop.structure.known import note

if TYPE_CHECKING:
    import networkx


class GraphBase(ContentsHolder):
    """Types and sizes."""

    @property
    def ntypes(self) -> list[str]:
        """Node type names by id. A block lists its source types, then its destination types."""
        return list(self._contents.schema.ntypes)

    @property
    def etypes(self) -> list[str]:
        """Relation names by id. A name may repeat."""
        return [name for _, name, _ in self._contents.schema.etypes]

    @property
    def canonical_etypes(self) -> list[CanonicalEtype]:
        """Relations by id, as (source type, name, destination type)."""
        return list(self._contents.schema.etypes)

    @property
    def srctypes(self) -> list[str]:
        """The source node types of a unibipartite graph, sorted; otherwise all node types."""
        return sorted(self._contents.schema.src_ids) if self.is_unibipartite else self.ntypes

    @property
    def dsttypes(self) -> list[str]:
        """The destination node types of a unibipartite graph, sorted; otherwise all node types."""
        return sorted(self._contents.schema.dst_ids) if self.is_unibipartite else self.ntypes

    @property
    def is_block(self) -> bool:
        """Whether sources and destinations are separate sets, even within one node type."""
        return self._contents.schema.is_block

    @property
    def is_unibipartite(self) -> bool:
        """Whether there are several node types and none both sends and receives edges."""
        return self._contents.schema.is_unibipartite

    @property
    def is_homogeneous(self) -> bool:
        """Whether there is one node type and one relation."""
        return len(self._contents.num_nodes) == 1 and len(self._contents.relations) == 1

    def metagraph(self) -> networkx.MultiDiGraph:
        """Return a NetworkX graph of the node types, with relation names as edge keys."""
        import networkx

        types = networkx.MultiDiGraph()
        types.add_edges_from(
            (src, dst, name, {}) for src, name, dst in self._contents.schema.etypes
        )
        return types

    def to_canonical_etype(self, etype: Etype) -> CanonicalEtype:
        """Return the triple (source type, name, destination type) of a relation."""
        if isinstance(etype, tuple):
            return etype
        return self._contents.schema.etypes[self._contents.schema.etype_id(etype)]

    def get_ntype_id(self, ntype: str | None) -> int:
        """Return a node type's position in ``ntypes``; "SRC/" or "DST/" before it picks a side."""
        return self._contents.schema.ntype_id(ntype)

    def get_ntype_id_from_src(self, ntype: str | None) -> int:
        """Return a source node type's position in ``ntypes``."""
        return self._contents.schema.src_id(ntype)

    def get_ntype_id_from_dst(self, ntype: str | None) -> int:
        """Return a destination node type's position in ``ntypes``."""
        return self._contents.schema.dst_id(ntype)

    def get_etype_id(self, etype: Etype) -> int:
        """Return a relation's position in ``canonical_etypes``."""
        return self._contents.schema.etype_id(etype)

    def num_nodes(self, ntype: str | None = None) -> int:
        """Count the nodes of one type, or of all."""
        if ntype is None:
            return sum(self._contents.num_nodes)
        return self._contents.num_nodes[self._contents.schema.ntype_id(ntype)]

    def num_src_nodes(self, ntype: str | None = None) -> int:
        """Count the source nodes of one type, or of all."""
        if ntype is None:
            return sum(
                [
                    self._contents.num_nodes[index]
                    for index in self._contents.schema.src_ids.values()
                ]
            )
        return self._contents.num_nodes[self._contents.schema.src_id(ntype)]

    def num_dst_nodes(self, ntype: str | None = None) -> int:
        """Count the destination nodes of one type, or of all."""
        if ntype is None:
            return sum(
                [
                    self._contents.num_nodes[index]
                    for index in self._contents.schema.dst_ids.values()
                ]
            )
        return self._contents.num_nodes[self._contents.schema.dst_id(ntype)]

    def num_edges(self, etype: Etype = None) -> int:
        """Count the edges of one relation, or of all."""
        if etype is None:
            return sum([relation.num_edges for relation in self._contents.relations])
        return self._contents.relation(etype).num_edges

    number_of_nodes = num_nodes
    number_of_src_nodes = num_src_nodes
    number_of_dst_nodes = num_dst_nodes
    number_of_edges = num_edges

    @property
    def batch_size(self) -> int:
        """The number of graphs batched into this one."""
        return (
            next(iter(self._contents.batch_nodes.values())).shape[0]
            if self._contents.batch_nodes
            else 1
        )

    def batch_num_nodes(self, ntype: str | None = None) -> Tensor:
        """Return the number of nodes (B,) of one type in each graph of the batch."""
        type_id = self._contents.schema.ntype_id(ntype)
        return self._batch_counts(
            self._contents.batch_nodes, type_id, self._contents.num_nodes[type_id]
        )

    def batch_num_edges(self, etype: Etype = None) -> Tensor:
        """Return the number of edges (B,) of one relation in each graph of the batch."""
        type_id = self._contents.schema.etype_id(etype)
        return self._batch_counts(
            self._contents.batch_edges, type_id, self._contents.relations[type_id].num_edges
        )

    def set_batch_num_nodes(self, val: Any) -> None:
        """Set each member's node count (B,), as a dict by type if there are several."""
        sizes = {
            self._contents.schema.ntype_id(ntype): self._as_counts(counts, "batch_num_nodes")
            for ntype, counts in by_type(val).items()
        }
        self._contents = self._contents._replace(batch_nodes=sizes)

    def set_batch_num_edges(self, val: Any) -> None:
        """Set each member's edge count (B,), as a dict by relation if there are several."""
        sizes = {
            self._contents.schema.etype_id(etype): self._as_counts(counts, "batch_num_edges")
            for etype, counts in by_type(val).items()
        }
        self._contents = self._contents._replace(batch_edges=sizes)

    def _as_counts(self, counts: Any, name: str) -> Tensor:
        counts = as_ids(counts, name, torch.iinfo(self._contents.idtype).max)
        return placed_sizes(counts.clone(), self._contents.device, self._contents.idtype)

    def _batch_counts(self, known: Mapping[int, Tensor] | None, type_id: int, total: int) -> Tensor:
        if known is None:
            counts = torch.full(
                (1,), total, dtype=self._contents.idtype, device=self._contents.device
            )
            return note(counts, values=[total])
        if type_id not in known:
            raise DGLError(f"Batch sizes were set for some types, but not for type {type_id}.")
        return known[type_id]


def by_type(value: Any) -> Mapping[Any, Any]:
    """Return a dict by type as it is, and anything else under ``None``, the graph's only type."""
    return value if isinstance(value, Mapping) else {None: value}

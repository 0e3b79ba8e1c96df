"""A graph's fields, types and sizes. The other parts of the class build on this, one file each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from khop.core.frame import Frame
from khop.core.names import CanonicalEtype, Etype
from khop.core.schema import Schema
from khop.errors import DGLError
from khop.structure import Relation, as_ids
from khop.structure.ids import INT32_MAX
from khop.structure.relation import FORMATS

if TYPE_CHECKING:
    import networkx


class GraphBase:
    """Fields, types and sizes. Sequences are indexed by type id."""

    _schema: Schema
    _num_nodes: tuple[int, ...]
    _relations: tuple[Relation, ...]
    _node_frames: list[Frame]
    _edge_frames: list[Frame]
    _idtype: torch.dtype
    _device: torch.device
    # Class-level defaults, which most graphs never override.
    _formats: tuple[str, ...] = FORMATS
    _batch_nodes: Mapping[int, Tensor] | None = None
    _batch_edges: Mapping[int, Tensor] | None = None
    _pinned: Any = False
    """While the graph is pinned, the ``PinnedParts`` that keep it so."""

    def _set_structure(
        self,
        num_nodes: Sequence[int],
        relations: Sequence[Relation],
        node_frames: Sequence[Frame] | None,
        edge_frames: Sequence[Frame] | None,
    ) -> None:
        check_fits(self._idtype, num_nodes, relations)
        self._num_nodes, self._relations = tuple(num_nodes), tuple(relations)
        if node_frames is None:
            node_frames = [Frame(count) for count in num_nodes]
        if edge_frames is None:
            edge_frames = [Frame(relation.num_edges) for relation in relations]
        self._node_frames, self._edge_frames = list(node_frames), list(edge_frames)

    def _relation(self, etype: Etype = None) -> Relation:
        return self._relations[self._schema.etype_id(etype)]

    def _ids(self, value: Any, name: str, bound: int | None) -> Tensor:
        """Return a caller's ids (K,) in ``idtype``, checked to be below ``bound``."""
        if self._pinned and isinstance(value, Tensor):
            value = value.cpu()
        return as_ids(value, name, bound, self._idtype, self._device)

    def _node_ids(self, value: Any, type_id: int, name: str) -> Tensor:
        return self._ids(value, name, self._num_nodes[type_id])

    def _edge_ids(self, value: Any, type_id: int, name: str) -> Tensor:
        return self._ids(value, name, self._relations[type_id].num_edges)

    @property
    def idtype(self) -> torch.dtype:
        """The dtype of node and edge ids: int32 or int64."""
        return self._idtype

    @property
    def device(self) -> torch.device:
        """The device of the structure and the features."""
        return self._device

    @property
    def ntypes(self) -> list[str]:
        """Node type names by id. A block lists its source types, then its destination types."""
        return list(self._schema.ntypes)

    @property
    def etypes(self) -> list[str]:
        """Relation names by id. A name may repeat."""
        return [name for _, name, _ in self._schema.etypes]

    @property
    def canonical_etypes(self) -> list[CanonicalEtype]:
        """Relations by id, as (source type, name, destination type)."""
        return list(self._schema.etypes)

    @property
    def srctypes(self) -> list[str]:
        """The source node types of a unibipartite graph, sorted; otherwise all node types."""
        return sorted(self._schema.src_ids) if self.is_unibipartite else self.ntypes

    @property
    def dsttypes(self) -> list[str]:
        """The destination node types of a unibipartite graph, sorted; otherwise all node types."""
        return sorted(self._schema.dst_ids) if self.is_unibipartite else self.ntypes

    @property
    def is_block(self) -> bool:
        """Whether sources and destinations are separate sets, even within one node type."""
        return self._schema.is_block

    @property
    def is_unibipartite(self) -> bool:
        """Whether there are several node types and none both sends and receives edges."""
        return self._schema.is_unibipartite

    @property
    def is_homogeneous(self) -> bool:
        """Whether there is one node type and one relation."""
        return len(self._num_nodes) == 1 and len(self._relations) == 1

    def metagraph(self) -> networkx.MultiDiGraph:
        """Return a NetworkX graph of the node types, with relation names as edge keys."""
        import networkx

        types = networkx.MultiDiGraph()
        types.add_edges_from((src, dst, name, {}) for src, name, dst in self._schema.etypes)
        return types

    def to_canonical_etype(self, etype: Etype) -> CanonicalEtype:
        """Return the triple (source type, name, destination type) of a relation."""
        if isinstance(etype, tuple):
            return etype
        return self._schema.etypes[self._schema.etype_id(etype)]

    def get_ntype_id(self, ntype: str | None) -> int:
        """Return a node type's position in ``ntypes``; "SRC/" or "DST/" before it picks a side."""
        return self._schema.ntype_id(ntype)

    def get_ntype_id_from_src(self, ntype: str | None) -> int:
        """Return a source node type's position in ``ntypes``."""
        return self._schema.src_id(ntype)

    def get_ntype_id_from_dst(self, ntype: str | None) -> int:
        """Return a destination node type's position in ``ntypes``."""
        return self._schema.dst_id(ntype)

    def get_etype_id(self, etype: Etype) -> int:
        """Return a relation's position in ``canonical_etypes``."""
        return self._schema.etype_id(etype)

    def num_nodes(self, ntype: str | None = None) -> int:
        """Count the nodes of one type, or of all."""
        if ntype is None:
            return sum(self._num_nodes)
        return self._num_nodes[self._schema.ntype_id(ntype)]

    def num_src_nodes(self, ntype: str | None = None) -> int:
        """Count the source nodes of one type, or of all."""
        if ntype is None:
            return sum([self._num_nodes[index] for index in self._schema.src_ids.values()])
        return self._num_nodes[self._schema.src_id(ntype)]

    def num_dst_nodes(self, ntype: str | None = None) -> int:
        """Count the destination nodes of one type, or of all."""
        if ntype is None:
            return sum([self._num_nodes[index] for index in self._schema.dst_ids.values()])
        return self._num_nodes[self._schema.dst_id(ntype)]

    def num_edges(self, etype: Etype = None) -> int:
        """Count the edges of one relation, or of all."""
        if etype is None:
            return sum([relation.num_edges for relation in self._relations])
        return self._relation(etype).num_edges

    number_of_nodes = num_nodes
    number_of_src_nodes = num_src_nodes
    number_of_dst_nodes = num_dst_nodes
    number_of_edges = num_edges

    @property
    def batch_size(self) -> int:
        """The number of graphs batched into this one."""
        return next(iter(self._batch_nodes.values())).shape[0] if self._batch_nodes else 1

    def batch_num_nodes(self, ntype: str | None = None) -> Tensor:
        """Return the number of nodes (B,) of one type in each graph of the batch."""
        type_id = self._schema.ntype_id(ntype)
        return self._batch_counts(self._batch_nodes, type_id, self._num_nodes[type_id])

    def batch_num_edges(self, etype: Etype = None) -> Tensor:
        """Return the number of edges (B,) of one relation in each graph of the batch."""
        type_id = self._schema.etype_id(etype)
        return self._batch_counts(self._batch_edges, type_id, self._relations[type_id].num_edges)

    def set_batch_num_nodes(self, val: Any) -> None:
        """Set each member's node count (B,), as a dict by type if there are several."""
        self._batch_nodes = {
            self._schema.ntype_id(ntype): self._as_counts(counts, "batch_num_nodes")
            for ntype, counts in by_type(val).items()
        }

    def set_batch_num_edges(self, val: Any) -> None:
        """Set each member's edge count (B,), as a dict by relation if there are several."""
        self._batch_edges = {
            self._schema.etype_id(etype): self._as_counts(counts, "batch_num_edges")
            for etype, counts in by_type(val).items()
        }

    def _as_counts(self, counts: Any, name: str) -> Tensor:
        counts = as_ids(counts, name, torch.iinfo(self._idtype).max)
        return counts.to(self._device, self._idtype, copy=True)

    def _batch_counts(self, known: Mapping[int, Tensor] | None, type_id: int, total: int) -> Tensor:
        if known is None:
            return torch.full((1,), total, dtype=self._idtype, device=self._device)
        if type_id not in known:
            raise DGLError(f"Batch sizes were set for some types, but not for type {type_id}.")
        return known[type_id]


def by_type(value: Any) -> Mapping[Any, Any]:
    """Return a dict by type as it is, and anything else under ``None``, the graph's only type."""
    return value if isinstance(value, Mapping) else {None: value}


def check_fits(
    idtype: torch.dtype, num_nodes: Sequence[int], relations: Sequence[Relation]
) -> None:
    """Raise if some type has more nodes or edges than ``idtype`` can number."""
    if idtype == torch.int32:
        largest = max([*num_nodes, *[relation.num_edges for relation in relations]])
        if largest > INT32_MAX:
            raise DGLError(f"{largest} nodes or edges are too many for int32 ids; use int64.")

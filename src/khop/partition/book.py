"""The partition book, which says where each node and edge lives, and its view of one type."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from khop.core.names import DEFAULT_ETYPE, DEFAULT_NTYPE, CanonicalEtype, Etype
from khop.errors import DGLError
from khop.partition.layout import Entity, Layout, etype_from_text, homogeneous_starts
from khop.structure import as_ids
from khop.structure.checked import as_count


class GraphPartitionBook:
    """Maps ids to parts. Each part owns one range of each type's ids.

    Ids count within their type. Homogeneous ids run through the parts and, in each, through the
    types; on a graph with several types they are what the default types "_N" and "_E" stand for.
    Get a book from ``DistGraph.get_partition_book`` or ``load_partition_book``.
    """

    def __init__(self, layout: Layout, part_id: int) -> None:
        self._layout = layout
        self._partid = self._part(part_id)

    @property
    def partid(self) -> int:
        """The part that this process is at home in."""
        return self._partid

    @property
    def ntypes(self) -> list[str]:
        """Node type names by id."""
        return list(self._layout.schema.ntypes)

    @property
    def etypes(self) -> list[str]:
        """Relation names by id."""
        return [name for _, name, _ in self._layout.schema.etypes]

    @property
    def canonical_etypes(self) -> list[CanonicalEtype]:
        """Relations by id, as (source type, name, destination type)."""
        return list(self._layout.schema.etypes)

    @property
    def is_homogeneous(self) -> bool:
        """Whether there is one node type and one relation."""
        return len(self._layout.nodes) == len(self._layout.edges) == 1

    def to_canonical_etype(self, etype: Etype) -> CanonicalEtype:
        """Return the triple of a relation."""
        return self._layout.schema.etypes[self._layout.schema.etype_id(etype)]

    def num_partitions(self) -> int:
        """Count the parts."""
        return self._layout.num_parts

    def metadata(self) -> list[dict[str, int]]:
        """Return each part's "machine_id" (its number), "num_nodes" and "num_edges"."""
        nodes, edges = self._nodes(None), self._edges(None)
        return [
            {"machine_id": part, "num_nodes": nodes.size(part), "num_edges": edges.size(part)}
            for part in range(self._layout.num_parts)
        ]

    def shared_memory(self, graph_name: str) -> None:
        """Do nothing: every process reads its own book from the JSON file."""

    def nid2partid(self, nids: Any, ntype: str | None = DEFAULT_NTYPE) -> Tensor:
        """Return the part (K,) that owns each of ``nids`` (K,)."""
        return _locate(self._nodes(ntype).bounds, nids, "nids")[0]

    def eid2partid(self, eids: Any, etype: Etype = DEFAULT_ETYPE) -> Tensor:
        """Return the part (K,) that owns each of ``eids`` (K,)."""
        return _locate(self._edges(etype).bounds, eids, "eids")[0]

    def partid2nids(self, partid: int, ntype: str = DEFAULT_NTYPE) -> Tensor:
        """Return the ids (K,) of the nodes that a part owns."""
        return torch.arange(*self._nodes(ntype).bounds[self._part(partid) :][:2])

    def partid2eids(self, partid: int, etype: Etype = DEFAULT_ETYPE) -> Tensor:
        """Return the ids (K,) of the edges that a part owns."""
        return torch.arange(*self._edges(etype).bounds[self._part(partid) :][:2])

    def nid2localnid(self, nids: Any, partid: int, ntype: str = DEFAULT_NTYPE) -> Tensor:
        """Return the places (K,) of ``nids`` (K,) in the part ``partid``, which must own them."""
        return _localise(self._nodes(ntype), nids, self._part(partid), "nids")

    def eid2localeid(self, eids: Any, partid: int, etype: Etype = DEFAULT_ETYPE) -> Tensor:
        """Return the places (K,) of ``eids`` (K,) in the part ``partid``, which must own them."""
        return _localise(self._edges(etype), eids, self._part(partid), "eids")

    def map_to_per_ntype(self, ids: Any) -> tuple[Tensor, Tensor]:
        """Return the type ids (K,) and the ids within them (K,) of homogeneous node ids (K,)."""
        return to_typed(self._layout.nodes, ids)

    def map_to_per_etype(self, ids: Any) -> tuple[Tensor, Tensor]:
        """Return the type ids (K,) and the ids within them (K,) of homogeneous edge ids (K,)."""
        return to_typed(self._layout.edges, ids)

    def map_to_homo_nid(self, ids: Any, ntype: str) -> Tensor:
        """Return the homogeneous ids (K,) of the nodes ``ids`` (K,) of one type."""
        return _to_homogeneous(self._layout.nodes, self._layout.schema.ntype_id(ntype), ids)

    def map_to_homo_eid(self, ids: Any, etype: Etype) -> Tensor:
        """Return the homogeneous ids (K,) of the edges ``ids`` (K,) of one relation."""
        return _to_homogeneous(self._layout.edges, self._layout.schema.etype_id(etype), ids)

    def _num_nodes(self, ntype: str = DEFAULT_NTYPE) -> int:
        return self._nodes(ntype).total

    def _num_edges(self, etype: Etype = DEFAULT_ETYPE) -> int:
        return self._edges(etype).total

    def _part(self, value: Any) -> int:
        part = as_count(value, "part id")
        if part >= self._layout.num_parts:
            raise DGLError(f"There is no part {part} among {self._layout.num_parts} parts.")
        return part

    def _nodes(self, ntype: str | None) -> Entity:
        if ntype is None or (ntype == DEFAULT_NTYPE and ntype not in self.ntypes):
            return self._merged(self._layout.nodes)
        return self._layout.nodes[self._layout.schema.ntype_id(ntype)]

    def _edges(self, etype: Etype) -> Entity:
        is_default = etype in (DEFAULT_ETYPE, DEFAULT_ETYPE[1])
        if etype is None or (is_default and etype not in (*self.etypes, *self.canonical_etypes)):
            return self._merged(self._layout.edges)
        return self._layout.edges[self._layout.schema.etype_id(etype)]

    def _merged(self, entities: Sequence[Entity]) -> Entity:
        cuts = range(self._layout.num_parts + 1)
        return Entity(tuple(sum(entity.bounds[cut] for entity in entities) for cut in cuts), {})


class PartitionPolicy:
    """How the rows of a tensor are spread: like one node type, or like one relation.

    Args:
        policy_str: "node~TYPE" or "edge~SOURCE:NAME:DESTINATION"; "node" and "edge" alone mean
            the default types.
        partition_book: The graph's book.
    """

    def __init__(self, policy_str: str, partition_book: GraphPartitionBook) -> None:
        kind, named, name = str(policy_str).partition("~")
        if kind not in ("node", "edge"):
            raise DGLError(f'"policy_str" must start with "node" or "edge", not {policy_str!r}.')
        if not named:
            name = DEFAULT_NTYPE if kind == "node" else ":".join(DEFAULT_ETYPE)
        self._text, self._book, self._is_node = f"{kind}~{name}", partition_book, kind == "node"
        self._type: Any = name if self._is_node else etype_from_text(name)
        find: Any = partition_book._nodes if self._is_node else partition_book._edges
        self._entity: Entity = find(self._type)

    @property
    def policy_str(self) -> str:
        """The policy as "node~TYPE" or "edge~SOURCE:NAME:DESTINATION"."""
        return self._text

    @property
    def partition_book(self) -> GraphPartitionBook:
        """The graph's book."""
        return self._book

    @property
    def part_id(self) -> int:
        """The part that this process is at home in."""
        return self._book.partid

    @property
    def is_node(self) -> bool:
        """Whether the rows follow nodes rather than edges."""
        return self._is_node

    @property
    def type_name(self) -> Any:
        """The node type, or the relation's triple."""
        return self._type

    def to_local(self, id_tensor: Any) -> Tensor:
        """Return the places (K,) of ids (K,) in the part ``part_id``, which must own them."""
        return _localise(self._entity, id_tensor, self.part_id, "id_tensor")

    def to_partid(self, id_tensor: Any) -> Tensor:
        """Return the part (K,) that owns each of the ids (K,)."""
        return _locate(self._entity.bounds, id_tensor, "id_tensor")[0]

    def get_part_size(self) -> int:
        """Count the rows in the part ``part_id``."""
        return self._entity.size(self.part_id)

    def get_size(self) -> int:
        """Count the rows in all parts."""
        return self._entity.total


def _locate(bounds: Sequence[int], value: Any, name: str) -> tuple[Tensor, Tensor]:
    """Return the range (K,) that holds each id, and its place (K,) there."""
    ids = as_ids(value, name, bounds[-1]).long()
    starts = ids.new_tensor(bounds)
    ranges = torch.searchsorted(starts, ids, right=True) - 1
    return ranges, ids - starts[ranges]


def _localise(entity: Entity, value: Any, part: int, name: str) -> Tensor:
    parts, places = _locate(entity.bounds, value, name)
    if bool((parts != part).any()):
        stray = int(as_ids(value, name, None)[parts != part][0])
        raise DGLError(f'"{name}" holds the id {stray}, which part {part} does not own.')
    return places


def to_typed(entities: Sequence[Entity], value: Any) -> tuple[Tensor, Tensor]:
    """Return the type ids (K,) and the ids within them (K,) of homogeneous ids (K,)."""
    ranges, places = _locate(homogeneous_starts(entities), value, "ids")
    starts = places.new_tensor([entity.bounds[:-1] for entity in entities]).t().flatten()
    return ranges % len(entities), starts[ranges] + places


def _to_homogeneous(entities: Sequence[Entity], type_id: int, value: Any) -> Tensor:
    if len(entities) == 1:
        return as_ids(value, "ids", entities[0].total).to(torch.int64, copy=True)
    parts, places = _locate(entities[type_id].bounds, value, "ids")
    return places.new_tensor(homogeneous_starts(entities)[type_id :: len(entities)])[parts] + places

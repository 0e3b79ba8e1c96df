"""A fused graph's arrays, checked, as the relations that the sampling engine reads."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop import kernels
from khop.core.schema import HOMOGENEOUS, graph_schema
from khop.errors import DGLError
from khop.graphbolt.errors import CheckError
from khop.graphbolt.names import etype_str_to_tuple
from khop.runtime.limits import require_memory
from khop.structure import Relation, as_ids
from khop.structure.checked import checked_relation
from khop.structure.ids import ID_DTYPES, cast, index_dtype, to_integers


class Columns(NamedTuple):
    """A relation in which node v of group g owns the column ``starts[g] + v * strides[g]``."""

    relation: Relation
    starts: list[int]
    strides: list[int]

    def of(self, group: int, nodes: Tensor) -> Tensor:
        """Return the columns (R,) of ``nodes`` (R,)."""
        start, stride = self.starts[group], self.strides[group]
        if (start, stride) == (0, 1):
            return nodes
        return torch.add(start, nodes.long(), alpha=stride)


class Topology:
    """The structure of a ``FusedCSCSamplingGraph``. A graph without types has one of each.

    Attributes:
        by_node: One column for each node; the groups are node types.
        offsets: The first fused id of each node type, and then the number of nodes.
        relation_keys: Each relation's name as users write it, or ``None`` without types.
        incoming: The relations that end at each node type.
    """

    def __init__(self, graph: Any) -> None:
        indptr = to_integers(graph.csc_indptr, "csc_indptr")
        indices = to_integers(graph.indices, "indices")
        count = max(len(indptr) - 1, 0)
        whole = checked_relation("csc", indptr, indices, None, count, count, copy=False)
        self.idtype, self.offset_type, self.device = indices.dtype, indptr.dtype, indices.device
        self.schema, self.offsets = HOMOGENEOUS, [0, count]
        self.relation_keys: list[str] | None = None
        self.edge_types = graph.type_per_edge
        self.views: dict[torch.device, Any] = {}
        if self.edge_types is not None:
            ntypes = in_id_order(graph.node_type_to_id, "node_type_to_id")
            self.relation_keys = in_id_order(graph.edge_type_to_id, "edge_type_to_id")
            self.schema = graph_schema(ntypes, map(etype_str_to_tuple, self.relation_keys))
            if graph.node_type_offset is not None:
                self.offsets = to_integers(graph.node_type_offset, "node_type_offset").tolist()
        self.num_nodes = [stop - start for start, stop in itertools.pairwise(self.offsets)]
        self.incoming: list[list[int]] = [[] for _ in self.schema.ntypes]
        for etype, (_, dst) in enumerate(self.schema.ends):
            self.incoming[dst].append(etype)
        self.by_node = Columns(whole, self.offsets, [1] * len(self.num_nodes))
        if self.edge_types is not None:
            self._check_types(count)

    def _check_types(self, count: int) -> None:
        is_complete = self.offsets[:1] + self.offsets[-1:] == [0, count]
        if not is_complete or len(self.num_nodes) != len(self.incoming) or min(self.num_nodes) < 0:
            raise DGLError(f'"node_type_offset" must rise from 0 to {count}, type by type.')
        grouped, types = self.by_node.relation.csc(), self._types()
        if len(types) != len(grouped.indices):
            raise DGLError(f'"type_per_edge" has {len(types)} of {len(grouped.indices)} entries.')
        for side, nodes in enumerate((grouped.indices, grouped.rows())):
            ntypes = [ends[side] for ends in self.schema.ends]
            wrong = nodes < _spread([self.offsets[ntype] for ntype in ntypes], types, nodes)
            wrong |= nodes >= _spread([self.offsets[ntype + 1] for ntype in ntypes], types, nodes)
            if wrong.any():
                edge = int(wrong.nonzero()[0])
                raise DGLError(
                    f"Edge {edge} is of the type {self.schema.etypes[types[edge]]}, but its end "
                    f'{int(nodes[edge])} is of another node type, by "node_type_offset".'
                )

    def _types(self) -> Tensor:
        types = self.edge_types
        if types.dtype not in ID_DTYPES and not types.is_floating_point():
            types = types.int()
        return as_ids(types, "type_per_edge", len(self.schema.etypes))

    def by_relation(self) -> Columns:
        """Return one column for each node and relation that ends at it; groups are relations."""
        return self.by_node.relation.cached("by relation", self._split_columns)

    def _split_columns(self) -> Columns:
        starts, strides, total = [0] * len(self.schema.etypes), [0] * len(self.schema.etypes), 0
        for count, etypes in zip(self.num_nodes, self.incoming, strict=True):
            for slot, etype in enumerate(etypes):
                starts[etype], strides[etype] = total + slot, len(etypes)
            total += count * len(etypes)
        require_memory(8 * total, "pairs of a node and a relation", total)
        grouped, types = self.by_node.relation.csc(), self._types()
        dtype = index_dtype(total, self.offsets[-1], len(types))
        columns = cast(grouped.rows(), dtype)
        columns -= _spread([self.offsets[dst] for _, dst in self.schema.ends], types, columns)
        columns *= _spread(strides, types, columns)
        columns += _spread(starts, types, columns)
        # Where each column is sorted by type, as is usual, this shares the graph's own indices.
        arrays = kernels.compress_edges(columns, cast(grouped.indices, dtype), total)
        return Columns(Relation.from_csc(*arrays, self.offsets[-1]), starts, strides)


def _spread(values: list[int], types: Tensor, like: Tensor) -> Tensor:
    return kernels.gather_rows(like.new_tensor(values), types)


def in_id_order(ids: Mapping[str, int] | None, name: str) -> list[str]:
    """Return the names in a table of ids, in the order of those."""
    if not ids or sorted(ids.values()) != list(range(len(ids))):
        raise CheckError(f'With types, "{name}" must number the types from 0, not {ids}.')
    return sorted(ids, key=ids.__getitem__)


def check_type_names(ntypes: Any, etypes: Any, node_type_offset: Tensor | None) -> None:
    """Raise unless the two tables map well-formed names to distinct ids."""
    for name, table in (("node_type_to_id", ntypes), ("edge_type_to_id", etypes)):
        pairs = (table or {}).items()
        if not all(isinstance(key, str) and isinstance(number, int) for key, number in pairs):
            raise CheckError(f'"{name}" must map strings to integers, not {table}.')
        if len({number for _, number in pairs}) != len(pairs):
            raise CheckError(f'"{name}" gives two types the same id: {table}.')
    if ntypes is None:
        return
    for etype in etypes or ():
        if unknown := set(etype_str_to_tuple(etype)[::2]) - set(ntypes):
            raise CheckError(f"The relation {etype!r} has the unknown node types {unknown}.")
    if node_type_offset is None:
        return
    if len(node_type_offset) != len(ntypes) + 1:
        raise CheckError(f'"node_type_offset" needs {len(ntypes) + 1} entries, for {ntypes}.')
    if ntypes:
        in_id_order(ntypes, "node_type_to_id")

"""Group edges by their type and one of their ends.

A type's matrix is then applied once for each distinct (type, node) pair, not once for each edge.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop import kernels
from khop.autograd import sddmm, spmm
from khop.autograd.typed_matmul import Grouping, Segments, grouped_by_type
from khop.runtime.watchers import is_transformed
from khop.structure import Relation
from khop.structure.ids import cast
from khop.structure.known import facts_of, note

# Up to this size a GPU takes room for the most pairs there can be, rather than wait to count them.
_MOST_PADDED_EDGES = 1 << 20


class TypedPairs(NamedTuple):
    """The P distinct pairs, sorted by type. On a GPU, spare ones without edges may follow.

    Attributes:
        edges: The graph's edges, with the pairs in place of the nodes at the grouped end.
        owners: An edge from each pair to its node.
        segments: The pairs of each type.
    """

    edges: Relation
    owners: Relation
    segments: Grouping

    def from_nodes(self, values: Tensor) -> Tensor:
        """Give each pair its node's row of ``values`` (N, ...)."""
        return sddmm(self.owners, "copy_lhs", values, None, "v")

    def to_nodes(self, values: Tensor) -> Tensor:
        """Sum ``values`` (P, ...) by node."""
        return spmm(self.owners, "copy_lhs", "sum", values, None)


def typed_pairs(relation: Relation, types: Tensor, num_types: int, by_source: bool) -> TypedPairs:
    """Group the edges by their checked ``types`` (E,), and by their source or destination."""
    if is_transformed(types):
        return _one_for_each_edge(relation, types, num_types, by_source)
    latest: dict[int, Any] = relation.cached(("pairs", by_source), dict)
    if types.is_cuda and 0 < relation.num_edges <= _MOST_PADDED_EDGES:
        # A block is met once. Only a graph that comes again repays a wait to count its pairs.
        is_new, latest[-1] = -1 not in latest, None
        if is_new or torch.cuda.is_current_stream_capturing():
            return _group(relation, types, num_types, by_source, is_padded=True)
    known = latest.get(num_types)
    # By content: a tensor's version counter misses edits through NumPy or ``.data``.
    if known is None or not (
        facts_of(types).get("copy") is known[0] or torch.equal(known[0], types)
    ):
        known = latest[num_types] = (
            kept := types.clone(),
            _group(relation, kept, num_types, by_source),
        )
    if facts_of(types):
        note(types, copy=known[0])
    return known[1]


def _one_for_each_edge(
    relation: Relation, types: Tensor, num_types: int, by_source: bool
) -> TypedPairs:
    """Share nothing between edges, and keep nothing, since a tracer or a transform is at work."""
    (src, dst), count = relation.coo(), relation.num_edges
    eids = torch.arange(count, device=relation.device)
    if by_source:
        edges = Relation.from_coo(eids, dst, count, relation.num_dst)
        owners = Relation.from_coo(eids, src, count, relation.num_src)
    else:
        edges = Relation.from_coo(src, eids, relation.num_src, count)
        owners = Relation.from_coo(eids, dst, count, relation.num_dst)
    return TypedPairs(edges, owners, grouped_by_type(types, num_types))


def _group(
    relation: Relation, types: Tensor, num_types: int, by_source: bool, is_padded: bool = False
) -> TypedPairs:
    rows, count = relation.grouped(by_source), relation.num_edges
    types = _take(cast(types, relation.dtype), rows.eids)
    # The sort is stable, so the nodes stay in order within each type.
    by_type, nodes, order = kernels.compress_edges(types, rows.rows(), num_types)
    opens = torch.ones(count + 1, dtype=torch.bool, device=relation.device)
    opens[1:count] = nodes[1:] != nodes[:-1]
    opens.index_fill_(0, by_type.long(), True)
    if is_padded:
        num_pairs = min(count, num_types * (len(rows.indptr) - 1))
        ranks = torch.arange(1, num_pairs + 2, device=relation.device)
        indptr = torch.searchsorted(opens.cumsum(0), ranks).clamp_(max=count)
    else:
        indptr = opens.nonzero()[:, 0]
        num_pairs = len(indptr) - 1
    eids = order if rows.eids is None else _take(rows.eids, order)
    if by_source:
        edges = Relation.from_csr(indptr, _take(rows.indices, order), eids, relation.num_dst)
    else:
        edges = Relation.from_csc(indptr, _take(rows.indices, order), eids, relation.num_src)
    pairs = torch.arange(num_pairs, dtype=relation.dtype, device=relation.device)
    pair_nodes = _take(nodes, indptr[:-1].clamp(max=max(count - 1, 0)))
    owners = Relation.from_coo(pairs, pair_nodes, num_pairs, len(rows.indptr) - 1)
    segments = cast(torch.searchsorted(indptr, by_type), relation.dtype)
    segments[-1:].fill_(num_pairs)
    return TypedPairs(edges, owners, Segments(segments, None))


def _take(values: Tensor, ids: Tensor | None) -> Tensor:
    return values if ids is None else kernels.gather_rows(values, ids)

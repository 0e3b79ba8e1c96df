"""The edges that sets of nodes induce."""

from torch import Tensor

from khop import kernels
from khop.structure.lookup import incident_edges
from khop.structure.relation import Relation


def induced_relation(relation: Relation, src: Tensor, dst: Tensor) -> tuple[Relation, Tensor]:
    """Keep the edges from ``src`` (S,) to ``dst`` (D,), both distinct, numbering nodes as given.

    Returns the relation, with edges grouped by source, and their ids (E',) in the parent.
    """
    if not (src.shape[0] and dst.shape[0]):
        nothing = src.new_empty(0, dtype=relation.dtype)
        return Relation.from_coo(nothing, nothing, src.shape[0], dst.shape[0]), nothing
    edges = incident_edges(relation, src, outgoing=True)
    _, (targets,) = kernels.relabel_ids(dst, [edges.indices], relation.num_dst)
    inside = (targets < len(dst)).nonzero()[:, 0]
    kept = Relation.from_coo(edges.rows()[inside], targets[inside], len(src), len(dst))
    return kept, edges.edge_ids()[inside]

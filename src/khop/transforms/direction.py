"""Turn edges round, or add their opposites."""

import warnings

import torch

from khop.core import EID, DGLGraph, Frame, assemble, contents
from khop.core.schema import graph_schema
from khop.errors import DGLWarning
from khop.structure import Relation
from khop.transforms._graphs import cloned, refuse_block, require_one_node_type, with_edges
from khop.transforms._pairs import joined, merge_parallel


def reverse(
    g: DGLGraph,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    *,
    share_ndata: bool | None = None,
    share_edata: bool | None = None,
) -> DGLGraph:
    """Turn each edge round, keeping its id. A batch becomes one graph.

    ``copy_ndata`` and ``copy_edata`` share the features; ``share_ndata`` and ``share_edata`` are
    their older names.

    Example:
        >>> khop.reverse(khop.graph(([0, 1], [1, 2]))).edges()
        (tensor([1, 2]), tensor([0, 1]))
    """
    refuse_block(g, "reverse")
    return assemble(
        graph_schema(
            contents(g).schema.ntypes, [etype[::-1] for etype in contents(g).schema.etypes]
        ),
        contents(g).num_nodes,
        [relation.reverse() for relation in contents(g).relations],
        g.idtype,
        cloned(contents(g).node_frames, copy_ndata if share_ndata is None else share_ndata),
        cloned(contents(g).edge_frames, copy_edata if share_edata is None else share_edata),
    )


def add_reverse_edges(
    g: DGLGraph,
    readonly: bool | None = None,
    copy_ndata: bool = True,
    copy_edata: bool = False,
    ignore_bipartite: bool = False,
    exclude_self: bool = True,
) -> DGLGraph:
    """Append the opposite of each edge. A batch becomes one graph.

    Args:
        g: The graph.
        readonly: Obsolete; it only draws a warning.
        copy_ndata: Share the node features.
        copy_edata: Give both directions an edge's features (E, ...), and its id under ``EID``.
        ignore_bipartite: Leave relations between two node types as they are, instead of raising.
        exclude_self: Do not repeat self-loops.

    Example:
        >>> khop.add_reverse_edges(khop.graph(([0, 1], [1, 1]))).edges()
        (tensor([0, 1, 1]), tensor([1, 1, 0]))
    """
    refuse_block(g, "add_reverse_edges")
    _warn_of_readonly(readonly)
    edges = {}
    for etype, relation, frame in zip(
        contents(g).schema.etypes, contents(g).relations, contents(g).edge_frames, strict=True
    ):
        if not ignore_bipartite:
            require_one_node_type(etype, "add_reverse_edges")
        wanted = frame if copy_edata else None
        if etype[0] == etype[2]:
            edges[etype] = _mirror(relation, wanted, exclude_self)
        else:
            ids = torch.arange(relation.num_edges, device=g.device)
            edges[etype] = relation, None if wanted is None else wanted.take(ids, EID)
    return with_edges(g, edges, copy_ndata)


def _mirror(
    relation: Relation, frame: Frame | None, skip_loops: bool
) -> tuple[Relation, Frame | None]:
    src, dst = relation.coo()
    kept = (src != dst).nonzero()[:, 0] if skip_loops and (src == dst).any() else None
    both = both_ways(relation, relation if kept is None else relation.subset(kept))
    if frame is None:
        return both, None
    ids = torch.arange(relation.num_edges, device=relation.device)
    return both, frame.take(joined([ids, ids if kept is None else kept]), EID)


def both_ways(forward: Relation, backward: Relation) -> Relation:
    """Return the edges of ``forward``, and then those of ``backward`` turned round."""
    src, dst = map(joined, zip(forward.coo(), backward.coo()[::-1], strict=True))
    return Relation.from_coo(src, dst, forward.num_src, forward.num_dst)


def to_bidirected(g: DGLGraph, copy_ndata: bool = False, readonly: bool | None = None) -> DGLGraph:
    """Return the simple graph with each edge in both directions, ordered by source.

    Edge features are dropped, and node features too unless ``copy_ndata``. A batch becomes one
    graph. ``readonly`` is obsolete and only draws a warning.

    Example:
        >>> khop.to_bidirected(khop.graph(([0, 1, 1], [1, 0, 2]))).edges()
        (tensor([0, 1, 1, 2]), tensor([1, 0, 2, 1]))
    """
    refuse_block(g, "to_bidirected")
    _warn_of_readonly(readonly)
    edges = {}
    for etype, relation in zip(contents(g).schema.etypes, contents(g).relations, strict=True):
        require_one_node_type(etype, "to_bidirected")
        edges[etype] = merge_parallel(both_ways(relation, relation)).relation, None
    return with_edges(g, edges, copy_ndata)


def _warn_of_readonly(readonly: bool | None) -> None:
    if readonly is not None:
        warnings.warn('"readonly" no longer has any effect.', DGLWarning, 3)

"""Transforms that return a graph with other edges, and leave their input as it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from khop.core import DGLGraph, Frame, contents
from khop.core.names import CanonicalEtype, Etype
from khop.structure import Relation
from khop.transforms._graphs import (
    cloned,
    homogeneous_relation,
    refuse_block,
    typed_graph,
    with_edges,
)
from khop.transforms.direction import both_ways
from khop.transforms.editing import add_self_loop, remove_self_loop
from khop.transforms.modules.base import BaseTransform
from khop.transforms.paths import khop_graph, line_graph, metapath_reachable_graph
from khop.transforms.simple import to_simple

_Edges = dict[CanonicalEtype, tuple[Relation, Frame | None]]


@dataclass(eq=False)
class AddSelfLoop(BaseTransform):
    """Give each node a self-loop in every relation within its type.

    Args:
        allow_duplicate: Keep the self-loops that exist, instead of replacing them.
        new_etypes: Also add a relation "self" of self-loops for each node type.
        edge_feat_names: As in ``add_self_loop``.
        fill_data: As in ``add_self_loop``.
    """

    allow_duplicate: bool = False
    new_etypes: bool = False
    edge_feat_names: Sequence[str] | None = None
    fill_data: float | str = 1.0

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Return the graph with self-loops."""
        for etype in _within_one_type(g):
            g = g if self.allow_duplicate else remove_self_loop(g, etype)
            g = add_self_loop(g, self.edge_feat_names, self.fill_data, etype)
        if not self.new_etypes:
            return g
        loops: _Edges = {}
        for ntype, count in zip(g.ntypes, contents(g).num_nodes, strict=True):
            nodes = g.nodes(ntype)
            loops[ntype, "self", ntype] = Relation.from_coo(nodes, nodes, count, count), None
        return with_edges(g, loops | _edges_of(g, "AddSelfLoop"))


class RemoveSelfLoop(BaseTransform):
    """Remove the self-loops of every relation within one node type."""

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Return the graph without self-loops."""
        for etype in _within_one_type(g):
            g = remove_self_loop(g, etype)
        return g


@dataclass(eq=False)
class AddReverse(BaseTransform):
    """Add the opposite of each edge; between two node types, as a relation "rev_" + name.

    Args:
        copy_edata: Give the opposites the edges' features (E, ...). Otherwise they get zeros, or
            in a new relation none.
        sym_new_etype: Use a new relation within one node type too.
    """

    copy_edata: bool = False
    sym_new_etype: bool = False

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Return the graph with both directions."""
        refuse_block(g, "AddReverse")
        edges: _Edges = {}
        for etype, relation, frame in zip(
            contents(g).schema.etypes, contents(g).relations, contents(g).edge_frames, strict=True
        ):
            src, name, dst = etype
            if src != dst or self.sym_new_etype:
                edges[etype] = relation, frame.clone()
                opposite = frame.clone() if self.copy_edata else None
                edges[dst, f"rev_{name}", src] = relation.reverse(), opposite
            else:
                added = {k: v if self.copy_edata else torch.zeros_like(v) for k, v in frame.items()}
                edges[etype] = both_ways(relation, relation), frame.extended(frame.num_rows, added)
        return with_edges(g, edges)


@dataclass(eq=False)
class ToSimple(BaseTransform):
    """Apply ``to_simple``, and merge the edge features."""

    return_counts: str | None = "count"
    aggregator: str = "arbitrary"

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Return the graph without parallel edges."""
        return to_simple(g, self.return_counts, copy_edata=True, aggregator=self.aggregator)


@dataclass(eq=False)
class LineGraph(BaseTransform):
    """Apply ``line_graph``, whose nodes get the edge features."""

    backtracking: bool = True

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Return the line graph."""
        return line_graph(g, self.backtracking, shared=True)


@dataclass(eq=False)
class KHopGraph(BaseTransform):
    """Apply ``khop_graph``."""

    k: int

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Return the graph of walks of ``k`` edges."""
        return khop_graph(g, self.k)


@dataclass(eq=False)
class AddMetaPaths(BaseTransform):
    """Add a relation for each metapath, as ``metapath_reachable_graph`` finds it.

    Args:
        metapaths: For each new relation's name, the relations to follow.
        keep_orig_edges: Keep the graph's own relations and their features.
    """

    metapaths: Mapping[str, Sequence[Etype]]
    keep_orig_edges: bool = True

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Return the graph with the new relations."""
        edges: _Edges = {}
        for name, metapath in self.metapaths.items():
            reach = metapath_reachable_graph(g, metapath)
            src, _, dst = contents(reach).schema.etypes[0]
            edges[src, name, dst] = contents(reach).relations[0], None
        return with_edges(
            g, edges | _edges_of(g, "AddMetaPaths") if self.keep_orig_edges else edges
        )


class ToLevi(BaseTransform):
    """Make each edge of a homogeneous graph a node of type "edge", between two of type "node".

    The relations are "n2e" and "e2n", and both node types keep their features.
    """

    def __call__(self, g: DGLGraph) -> DGLGraph:
        """Return the Levi graph."""
        relation = homogeneous_relation(g, "ToLevi")
        (src, dst), sizes = relation.coo(), (relation.num_src, relation.num_edges)
        ids = torch.arange(len(src), dtype=src.dtype, device=src.device)
        edges = {
            ("node", "n2e", "edge"): (Relation.from_coo(src, ids, *sizes), None),
            ("edge", "e2n", "node"): (Relation.from_coo(ids, dst, *sizes[::-1]), None),
        }
        nodes = {
            "node": contents(g).node_frames[0].clone(),
            "edge": contents(g).edge_frames[0].clone(),
        }
        return typed_graph(nodes, edges, g.idtype)


def _within_one_type(g: DGLGraph) -> list[CanonicalEtype]:
    return [etype for etype in contents(g).schema.etypes if etype[0] == etype[2]]


def _edges_of(g: DGLGraph, transform: str) -> _Edges:
    refuse_block(g, transform)
    parts = zip(contents(g).relations, cloned(contents(g).edge_frames), strict=True)
    return dict(zip(contents(g).schema.etypes, parts, strict=True))

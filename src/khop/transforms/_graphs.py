"""What the transforms ask of their input, and how they put a result together."""

from collections.abc import Mapping, Sequence

import torch

from khop.core import DGLGraph, Frame, assemble, contents
from khop.core.names import CanonicalEtype
from khop.core.schema import graph_schema
from khop.errors import DGLError
from khop.structure import Relation

TypedEdges = Mapping[CanonicalEtype, tuple[Relation, Frame | None]]


def refuse_block(g: DGLGraph, function: str) -> None:
    """Raise if ``g`` is a block."""
    if g.is_block:
        raise DGLError(f"{function} does not take a block; see block_to_graph.")


def homogeneous_relation(g: DGLGraph, function: str) -> Relation:
    """Return the relation of a graph that has one node type and one relation."""
    if not g.is_homogeneous:
        raise DGLError(f"{function} needs a homogeneous graph, not one of {g.canonical_etypes}.")
    return contents(g).relations[0]


def require_one_node_type(etype: CanonicalEtype, function: str) -> None:
    """Raise unless a relation starts and ends at the same node type."""
    if etype[0] != etype[2]:
        raise DGLError(f"{function} needs a relation within one node type, not {etype}.")


def cloned(frames: Sequence[Frame], wanted: bool = True) -> list[Frame]:
    """Return frames with their own key tables, which are empty unless ``wanted``."""
    return [frame.clone() if wanted else Frame(frame.num_rows) for frame in frames]


def typed_graph(nodes: Mapping[str, Frame], edges: TypedEdges, idtype: torch.dtype) -> DGLGraph:
    """Make a graph of frames by node type and edges by relation, with the types sorted."""
    ntypes, etypes = sorted(nodes), sorted(edges)
    parts = [edges[etype] for etype in etypes]
    return assemble(
        graph_schema(ntypes, etypes),
        [nodes[ntype].num_rows for ntype in ntypes],
        [relation for relation, _ in parts],
        idtype,
        [nodes[ntype] for ntype in ntypes],
        [Frame(relation.num_edges) if frame is None else frame for relation, frame in parts],
    )


def with_edges(g: DGLGraph, edges: TypedEdges, copy_ndata: bool = True) -> DGLGraph:
    """Make a graph of the nodes of ``g`` and other edges."""
    nodes = dict(
        zip(contents(g).schema.ntypes, cloned(contents(g).node_frames, copy_ndata), strict=True)
    )
    return typed_graph(nodes, edges, g.idtype)

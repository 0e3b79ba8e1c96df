"""The graphs of a batch, as a pooling layer sees them."""

from torch import Tensor, nn

from khop.batching.members import node_rows
from khop.core import DGLGraph, contents
from khop.errors import DGLError
from khop.nn._checks import check_shape
from khop.structure import Relation


def membership(layer: nn.Module, graph: DGLGraph, feat: Tensor, *row_shape: object) -> Relation:
    """Check ``feat``, and return the relation whose edge i leads from node i to its graph."""
    if not isinstance(graph, DGLGraph) or len(contents(graph).num_nodes) != 1:
        found = graph.ntypes if isinstance(graph, DGLGraph) else type(graph).__name__
        raise DGLError(f"{type(layer).__name__} takes a graph with one node type, not {found}.")
    check_shape(layer, "features", feat, contents(graph).num_nodes[0], *row_shape)
    return node_rows(graph, None).membership()

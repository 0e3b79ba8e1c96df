"""The checks and counts that the measures share."""

import torch
from torch import Tensor

from khop import kernels
from khop.core import DGLGraph, contents
from khop.errors import DGLError
from khop.structure import Relation, index_dtype
from khop.transforms import to_bidirected


def labelled(
    graph: DGLGraph, y: Tensor, undirected: bool = False
) -> tuple[Relation, Tensor, Tensor]:
    """Return the edges, the labels that occur (C,), and each node's place (N,) among those."""
    if not graph.is_homogeneous:
        raise DGLError(f'"graph" must be homogeneous, but has {graph.canonical_etypes}.')
    count = graph.num_nodes()
    if not isinstance(y, Tensor) or y.shape not in ((count,), (count, 1)):
        found = tuple(y.shape) if isinstance(y, Tensor) else type(y).__name__
        raise DGLError(f'"y" must be a tensor with a label for each of {count} nodes, not {found}.')
    labels, classes = torch.unique(y.to(graph.device).flatten(), return_inverse=True)
    relation = contents(to_bidirected(graph) if undirected else graph).relations[0]
    return relation, labels, classes.to(index_dtype(count))


def end_classes(relation: Relation, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the class (E,) of each edge's source, and that of its destination."""
    src, dst = relation.coo()
    return kernels.gather_rows(classes, src), kernels.gather_rows(classes, dst)


def shares(ids: Tensor, bound: int) -> Tensor:
    """Return the float64 fraction (bound,) of ``ids`` (K,) that has each value."""
    return kernels.count_ids(ids, bound).double() / len(ids)

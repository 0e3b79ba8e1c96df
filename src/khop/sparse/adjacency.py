"""A graph's adjacency matrix."""

import torch

from khop.core import DGLGraph, contents
from khop.core.names import Etype
from khop.sparse.matrix import SparseMatrix
from khop.sparse.pattern import transposed


def adj(g: DGLGraph, etype: Etype = None, eweight_name: str | None = None) -> SparseMatrix:
    """Return one relation as a matrix (num_src, num_dst) of ones, or of an edge feature."""
    type_id = g.get_etype_id(etype)
    relation = contents(g).relations[type_id]
    if eweight_name is None:
        values = torch.ones(relation.num_edges, device=g.device)
    else:
        values = contents(g).edge_frames[type_id][eweight_name]
    return SparseMatrix(transposed(relation), values, g.idtype)

"""Graphs whose edges stand for paths of another graph."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop import kernels
from khop.core import DGLGraph, assemble, contents
from khop.core.names import DEFAULT_ETYPE, Etype
from khop.core.schema import HOMOGENEOUS
from khop.errors import DGLError
from khop.runtime.limits import require_memory
from khop.structure import Relation
from khop.structure.checked import as_count
from khop.transforms._graphs import cloned, homogeneous_relation, refuse_block, typed_graph
from khop.transforms._matrices import count_matrix, pattern_of, product, require_dense


def line_graph(g: DGLGraph, backtracking: bool = True, shared: bool = False) -> DGLGraph:
    """Return the graph with a node for each edge, joined to the other edges that continue it.

    Args:
        g: A homogeneous graph.
        backtracking: Let an edge continue with one that leads straight back.
        shared: Make the edge features (E, ...) the new node features.

    Example:
        >>> khop.line_graph(khop.graph(([0, 1, 1], [1, 0, 2])), backtracking=False).edges()
        (tensor([0]), tensor([2]))
    """
    relation = homogeneous_relation(g, "line_graph")
    (src, dst), count = relation.coo(), relation.num_edges
    rows = relation.csr()
    total = int(relation.degrees(True).index_select(0, dst).sum())
    require_memory(32 * total, "edges of a line graph", total)
    indptr, targets, second = kernels.slice_rows(*rows, dst)
    pairs = Relation.from_csr(indptr, second, None, count)
    first, second = pairs.coo()
    kept = first != second if backtracking else src.index_select(0, first) != targets
    if not kept.all():
        first, second = first[kept], second[kept]
    edges = Relation.from_coo(first, second, count, count)
    return assemble(
        HOMOGENEOUS, [count], [edges], g.idtype, cloned(contents(g).edge_frames, shared)
    )


def khop_adj(g: DGLGraph, k: int) -> Tensor:
    """Return the number of walks of ``k`` edges from each node to each, as float32 (N, N)."""
    relation = homogeneous_relation(g, "khop_adj")
    require_dense(relation.num_src**2, 4)
    walks = _power(count_matrix(relation), as_count(k, "k"))
    return torch.from_numpy(walks.astype(np.float32).toarray())


def khop_graph(g: DGLGraph, k: int, copy_ndata: bool = True) -> DGLGraph:
    """Return the graph with an edge for each walk of ``k`` edges, grouped by source if k > 1.

    Example:
        >>> khop.khop_graph(khop.graph(([0, 1, 2], [1, 2, 3])), 2).edges()
        (tensor([0, 1]), tensor([2, 3]))
    """
    relation = homogeneous_relation(g, "khop_graph")
    if as_count(k, "k") != 1:
        walks = _power(count_matrix(relation), int(k)).tocoo()
        total = int(min(walks.data.sum(), 2.0**63))
        require_memory(16 * total, f"walks of {k} edges", total)
        repeats = walks.data.astype(np.int64)
        src, dst = (
            torch.from_numpy(e.repeat(repeats)).to(g.device) for e in (walks.row, walks.col)
        )
        relation = Relation.from_coo(src, dst, *walks.shape)
    nodes = cloned(contents(g).node_frames, copy_ndata)
    return assemble(HOMOGENEOUS, contents(g).num_nodes, [relation], g.idtype, nodes)


def _power(matrix: Any, k: int) -> Any:
    from scipy import sparse

    if k < 2:
        return matrix if k else sparse.csr_array(sparse.identity(matrix.shape[0]))
    half = _power(matrix, k // 2)
    return product(product(matrix, half) if k % 2 else half, half)


def metapath_reachable_graph(g: DGLGraph, metapath: Sequence[Etype]) -> DGLGraph:
    """Return the graph with one edge wherever following the relations of ``metapath`` leads.

    It has the first source type and the last destination type, with their features. Edges are
    ordered by source and then by destination.

    Example:
        >>> g = khop.heterograph({("a", "x", "b"): ([0, 1], [0, 0]), ("b", "y", "a"): ([0], [1])})
        >>> khop.metapath_reachable_graph(g, ["x", "y"]).edges()
        (tensor([0, 1]), tensor([1, 1]))
    """
    refuse_block(g, "metapath_reachable_graph")
    if not len(metapath):
        raise DGLError(f'"metapath" must list at least one relation, not be {metapath!r}.')
    # Text is one relation's name, or else a row of one-letter names.
    path = [metapath] if isinstance(metapath, str) and metapath in g.etypes else metapath
    steps = [contents(g).schema.etype_id(etype) for etype in path]
    reach = functools.reduce(
        product, [count_matrix(contents(g).relations[step], bool) for step in steps]
    )
    edges = Relation.from_coo(*pattern_of(reach, g.device).coo(), *reach.shape)
    ends = contents(g).schema.ends[steps[0]][0], contents(g).schema.ends[steps[-1]][1]
    src, dst = (contents(g).schema.ntypes[end] for end in ends)
    nodes = {contents(g).schema.ntypes[end]: contents(g).node_frames[end].clone() for end in ends}
    return typed_graph(nodes, {(src, DEFAULT_ETYPE[1], dst): (edges, None)}, g.idtype)

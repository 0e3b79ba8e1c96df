"""Graphs from sparse matrices, and the matrices of a graph."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop.convert.construct import heterograph
from khop.core import DGLGraph, contents
from khop.core.names import DEFAULT_ETYPE, Etype
from khop.errors import DGLError


def from_scipy(
    sp_mat: Any,
    eweight_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Any = None,
) -> DGLGraph:
    """Build a graph with an edge from row to column for each stored entry of a matrix (N, N).

    Args:
        sp_mat: A SciPy sparse matrix or array. Edges follow the order of its entries.
        eweight_name: The edge feature (E,) in which to keep the entries' values.
        idtype: By default, int64.
        device: By default, the CPU.

    Example:
        >>> import scipy.sparse
        >>> khop.from_scipy(scipy.sparse.csr_array([[0, 5], [7, 0]]), "w").edata["w"]
        tensor([5, 7])
    """
    return bipartite_from_scipy(sp_mat, *DEFAULT_ETYPE, eweight_name, idtype, device)


def bipartite_from_scipy(
    sp_mat: Any,
    utype: str,
    etype: str,
    vtype: str,
    eweight_name: str | None = None,
    idtype: torch.dtype | None = None,
    device: Any = None,
) -> DGLGraph:
    """As ``from_scipy``, for a matrix (U, V) between nodes of ``utype`` and of ``vtype``."""
    import scipy.sparse

    if not scipy.sparse.issparse(sp_mat) or sp_mat.ndim != 2:
        raise DGLError(f"Expected a SciPy sparse matrix, not {type(sp_mat).__name__}.")
    rows, columns = sp_mat.shape
    if utype == vtype and rows != columns:
        raise DGLError(f"Within one node type the matrix must be square, not {sp_mat.shape}.")
    if sp_mat.format in ("csr", "csc"):
        edges: Any = (sp_mat.format, (sp_mat.indptr, sp_mat.indices[: sp_mat.nnz], []))
    else:
        sp_mat = sp_mat.tocoo()
        edges = (sp_mat.row, sp_mat.col)
    g = heterograph({(utype, etype, vtype): edges}, {utype: rows, vtype: columns}, idtype, device)
    if eweight_name is not None:
        weights = torch.from_numpy(sp_mat.data[: sp_mat.nnz].copy())
        contents(g).edge_frames[0][eweight_name] = weights.to(g.device)
    return g


def adj_external(
    graph: DGLGraph,
    transpose: bool = False,
    ctx: Any = "cpu",
    scipy_fmt: str | None = None,
    etype: Etype = None,
) -> Any:
    """Return the adjacency matrix (num_src, num_dst), with an entry of 1 for each edge.

    Args:
        transpose: Put the destinations in the rows.
        ctx: The device of the PyTorch sparse tensor.
        scipy_fmt: "coo" or "csr" for a SciPy matrix of integers instead.
    """
    if not isinstance(transpose, bool):
        raise DGLError(f'"transpose" must be a bool, not {transpose!r}.')
    relation = contents(graph).relation(etype)
    step = -1 if transpose else 1
    shape = (relation.num_src, relation.num_dst)[::step]
    if scipy_fmt is None:
        ones = torch.ones(relation.num_edges, dtype=torch.float32)
        rows, columns = relation.coo()[::step]
        return _sparse_tensor(rows, columns, ones, shape, ctx)
    import scipy.sparse

    values = np.ones(relation.num_edges, dtype=f"int{8 * graph.idtype.itemsize}")
    if scipy_fmt == "coo":
        ends = tuple(ids.numpy(force=True) for ids in relation.coo()[::step])
        return scipy.sparse.coo_matrix((values, ends), shape, copy=True)
    if scipy_fmt == "csr":
        indptr, indices = (ids.numpy(force=True) for ids in relation.grouped(not transpose)[:2])
        return scipy.sparse.csr_matrix((values, indices, indptr), shape, copy=True)
    raise DGLError(f'"scipy_fmt" must be "coo" or "csr", not {scipy_fmt!r}.')


def inc(graph: DGLGraph, typestr: str, ctx: Any = "cpu", etype: Etype = None) -> Tensor:
    """Return the incidence matrix (N, E) as a PyTorch sparse tensor on ``ctx``.

    With "in" an edge has 1 at its destination, and with "out" at its source. With "both" it has
    -1 at its source and 1 at its destination, and a self-loop has nothing.
    """
    relation = contents(graph).relation(etype)
    (src, dst), count = relation.coo(), relation.num_edges
    eids = torch.arange(count, device=graph.device)
    if typestr in ("in", "out"):
        nodes, height = (dst, relation.num_dst) if typestr == "in" else (src, relation.num_src)
        ones = torch.ones(count, dtype=torch.float32)
        return _sparse_tensor(nodes, eids, ones, (height, count), ctx)
    if typestr != "both":
        raise DGLError(f'"typestr" must be "in", "out" or "both", not {typestr!r}.')
    if len(set(contents(graph).schema.ends[graph.get_etype_id(etype)])) > 1:
        raise DGLError('The incidence matrix "both" needs a relation within one node type.')
    eids = eids[src != dst]
    signs = torch.tensor([-1, 1], dtype=torch.float32).repeat_interleave(len(eids))
    nodes = torch.cat([src[eids], dst[eids]])
    return _sparse_tensor(nodes, eids.repeat(2), signs, (relation.num_src, count), ctx)


def _sparse_tensor(
    rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, ...], device: Any
) -> Tensor:
    places = torch.stack([rows.long(), columns.long()]).to(device)
    return torch.sparse_coo_tensor(places, values.to(device), shape, check_invariants=False)

"""Assign nodes to parts: METIS for a small cut, then a refinement for balance in every respect."""

import itertools
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop.core import DGLGraph, contents
from khop.cutting.balance import Adjacency, Loads, refine
from khop.cutting.multilevel import split_by_levels
from khop.errors import DGLError, DGLWarning
from khop.structure.checked import as_count

_PRICES = np.geomspace(0.02, 1e4, 60)
WITHOUT_METIS = "khop's own multilevel method, since pymetis 2025.2.1 or later is not installed"


def metis_partition_assignment(
    g: DGLGraph,
    k: int,
    balance_ntypes: Any = None,
    balance_edges: bool = False,
    mode: str = "k-way",
    objtype: str = "cut",
) -> Tensor:
    """Assign each node to one of ``k`` parts of nearly equal size, so that few edges are cut.

    The result depends on the arguments alone. Several node types count one after the other. Where
    pymetis is missing, khop's own multilevel method stands in for METIS, with a warning.

    Args:
        g: The graph. The direction of edges matters only to ``balance_edges``.
        k: The number of parts.
        balance_ntypes: A class (N,) for each node, such as a training mask. Each class is spread
            evenly too.
        balance_edges: Also give each part an equal share of the in-edges.
        mode: METIS's scheme, "k-way" or "recursive".
        objtype: What METIS minimises: "cut" edges, or with "k-way" the communication "vol".

    Returns:
        The part (N,) of each node, as int64.

    Example:
        >>> g = khop.graph(([0, 1, 2, 3, 4, 5, 2], [1, 2, 0, 4, 5, 3, 3]))
        >>> parts = khop.metis_partition_assignment(g, 2, mode="recursive")
        >>> parts == parts[0]
        tensor([ True,  True,  True, False, False, False])
    """
    check_whole_graph(g)
    k, count = part_count(k, "k"), g.num_nodes()
    if (mode, objtype) not in (("k-way", "cut"), ("k-way", "vol"), ("recursive", "cut")):
        raise DGLError(
            '"mode" must be "k-way" or "recursive", and "objtype" "cut" or, with "k-way", "vol"; '
            f"got {mode!r} and {objtype!r}."
        )
    classes = None if balance_ntypes is None else as_classes(balance_ntypes, count)
    if k == 1 or count <= k:
        return torch.arange(count) % k
    adjacency, degrees = _undirected(g)
    if classes is None and not balance_edges:
        return torch.from_numpy(split_links(adjacency, k, None, mode, objtype))
    loads = Loads(classes, degrees if balance_edges else None, count)
    # Neither start is the better one on all graphs.
    starts = (split_links(adjacency, k, each, mode, objtype) for each in (None, loads.shares()))
    results = (refine(Adjacency.of(adjacency), loads, start, k, _PRICES) for start in starts)
    return torch.from_numpy(min(results, key=lambda result: result[:2]).parts).long()


def method_in_memory() -> str:
    """Name what splits a graph here: "metis", or "multilevel" where pymetis is missing."""
    try:
        from pymetis import zero_copy_dtype  # noqa: F401
    except ImportError:
        return "multilevel"
    return "metis"


def check_whole_graph(g: Any) -> None:
    """Raise unless ``g`` is a graph that can be partitioned."""
    if not isinstance(g, DGLGraph) or g.is_block:
        raise DGLError(f'"g" must be a graph, not a {type(g).__name__}.')


def part_count(value: Any, name: str) -> int:
    """Return ``value`` as an int of at least 1."""
    if not as_count(value, name):
        raise DGLError(f'"{name}" must be at least 1, not {value}.')
    return as_count(value, name)


def as_classes(values: Any, count: int) -> np.ndarray:
    """Number the distinct ``values`` (count,) from 0. All NaNs make one class."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    array = np.asarray(values)
    if array.shape not in ((count,), (count, 1)) or array.dtype.kind not in "biuf":
        raise DGLError(
            f'"balance_ntypes" must hold a number for each of {count} nodes, '
            f"but is {array.dtype} of shape {array.shape}."
        )
    return np.unique(array.reshape(-1), return_inverse=True)[1]


def _undirected(g: DGLGraph) -> tuple[Any, np.ndarray]:
    """Return the ``link_counts`` over all types, and the in-degrees (N,)."""
    starts = [0, *itertools.accumulate(contents(g).num_nodes)]
    count, edges = starts[-1], [np.empty((2, 0), np.int64)]
    for relation, (src_type, dst_type) in zip(
        contents(g).relations, contents(g).schema.ends, strict=True
    ):
        shift = np.array([[starts[src_type]], [starts[dst_type]]])
        edges.append(torch.stack(relation.coo()).cpu().numpy() + shift)
    src, dst = np.concatenate(edges, 1)
    del edges
    return link_counts(src, dst, count), np.bincount(dst, minlength=count)


def link_counts(src: np.ndarray, dst: np.ndarray, count: int) -> Any:
    """Return a symmetric CSR matrix (count, count) that counts the edges (E,) between two nodes."""
    from scipy import sparse

    directed = sparse.csr_matrix(((src != dst).astype(np.int32), (src, dst)), (count, count))
    adjacency = directed + directed.T
    adjacency.eliminate_zeros()
    return adjacency


def split_links(
    adjacency: Any, k: int, shares: np.ndarray | None, mode: str = "k-way", objtype: str = "cut"
) -> np.ndarray:
    """Return the parts (N,) for ``link_counts``, with nodes weighted by ``shares`` (N,)."""
    count = adjacency.shape[0]
    if not adjacency.nnz:
        return np.arange(count) * k // count
    sizes = np.ones(count) if shares is None else np.ceil(16 * shares / shares.mean())
    if method_in_memory() == "metis":
        return _run_metis(adjacency, k, sizes, mode, objtype)
    unused = "" if (mode, objtype) == ("k-way", "cut") else ' It has no "mode" or "objtype".'
    warnings.warn(f"Partitioning by {WITHOUT_METIS}.{unused}", DGLWarning, stacklevel=1)
    return split_by_levels(adjacency, sizes.astype(np.int64), k)


def _run_metis(adjacency: Any, k: int, sizes: np.ndarray, mode: str, objtype: str) -> np.ndarray:
    import pymetis

    dtype = pymetis.zero_copy_dtype()
    goal = pymetis.ObjType.CUT if objtype == "cut" else pymetis.ObjType.VOL
    result = pymetis.part_graph(
        k,
        pymetis.CSRAdjacency(adjacency.indptr.astype(dtype), adjacency.indices.astype(dtype)),
        vweights=sizes.astype(dtype),
        eweights=adjacency.data.astype(dtype),
        recursive=mode == "recursive",
        options=pymetis.Options(objtype=goal),
    )
    return np.array(result.vertex_part, np.int64)

"""Methods that DGL's graph class once had. Importing ``dgl`` attaches them to khop's."""

from collections.abc import Callable
from typing import Any

import torch

from khop import DGLError, DGLGraph
from khop.core.names import Etype


def _adjacency_matrix_scipy(
    self: DGLGraph,
    transpose: bool = False,
    fmt: str = "csr",
    return_edge_ids: bool | None = None,
    etype: Etype = None,
) -> Any:
    """Return a SciPy matrix (num_src, num_dst) of ones, or of edge ids if those are asked for."""
    matrix = self.adj_external(bool(transpose), scipy_fmt=fmt, etype=etype)
    if return_edge_ids:
        layout = "csc" if transpose else "csr"
        order = self.adj_tensors(layout, etype)[2] if fmt == "csr" else torch.arange(matrix.nnz)
        matrix.data[:] = order.numpy(force=True)
    return matrix


def _adj_of_any_age(self: DGLGraph, *args: Any, **kwargs: Any) -> Any:
    """Return ``adj(etype, eweight_name)``, or ``adj_external`` given the arguments of DGL 1.0."""
    if kwargs.keys() & {"transpose", "ctx", "scipy_fmt"} or (args and isinstance(args[0], bool)):
        return self.adj_external(*args, **kwargs)
    from khop.sparse.adjacency import adj

    return adj(self, *args, **kwargs)


def _edge_id(
    self: DGLGraph,
    u: Any,
    v: Any,
    force_multi: bool | None = None,
    return_uv: bool = False,
    etype: Etype = None,
) -> Any:
    """Return ``edge_ids``; ``force_multi`` is the older name of ``return_uv``."""
    return self.edge_ids(u, v, return_uv or bool(force_multi), etype)


def _is_homograph(self: DGLGraph) -> bool:
    """Return ``is_homogeneous``."""
    return self.is_homogeneous


def _readonly(self: DGLGraph, readonly_state: bool = True) -> DGLGraph:
    """Take a tuning hint without effect: every graph is both indexed and mutable."""
    return self


def _refusal(name: str, advice: str) -> Callable[..., Any]:
    def method(self: DGLGraph, *args: Any, **kwargs: Any) -> Any:
        """Raise an error that says what to use instead."""
        raise DGLError(f"khop, which provides `dgl` here, leaves out DGLGraph.{name}: {advice}")

    return method


_RENAMED = {
    "add_edge": "add_edges",
    "adj_sparse": "adj_tensors",
    "has_edge_between": "has_edges_between",
    "has_node": "has_nodes",
    "in_degree": "in_degrees",
    "out_degree": "out_degrees",
}
_PASS_FUNCTIONS = "it is from DGL 0.4; pass the functions to update_all or send_and_recv."
_LEFT_OUT = {
    **dict.fromkeys(("send", "recv", "multi_recv", "multi_send_and_recv"), _PASS_FUNCTIONS),
    **{
        f"register_{kind}_func": _PASS_FUNCTIONS
        for kind in ("message", "reduce", "apply_node", "apply_edge")
    },
    "from_networkx": "it is from DGL 0.4; call dgl.from_networkx, which returns a new graph.",
    "from_scipy_sparse_matrix": "it is from DGL 0.4; call dgl.from_scipy.",
    "group_apply_edges": "it is from DGL 0.4; use dgl.ops.edge_softmax or update_all.",
    "copy_from_parent": "it is from DGL 0.4; a subgraph already has its parent's features.",
    "to_cugraph": "khop does not use cuGraph; export the edges with edges().",
}
_METHODS: dict[str, Any] = {
    **{old: getattr(DGLGraph, new) for old, new in _RENAMED.items()},
    **{name: _refusal(name, advice) for name, advice in _LEFT_OUT.items()},
    "adj": _adj_of_any_age,
    "adjacency_matrix": _adj_of_any_age,
    "adjacency_matrix_scipy": _adjacency_matrix_scipy,
    "edge_id": _edge_id,
    "is_homograph": _is_homograph,
    "is_readonly": property(lambda self: False),
    "readonly": _readonly,
}


def install() -> None:
    """Attach the methods."""
    for name, method in _METHODS.items():
        setattr(DGLGraph, name, method)

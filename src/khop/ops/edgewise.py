"""Generalised SDDMM and edge softmax: operators with a result on each edge."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from khop import autograd
from khop.core import DGLGraph, contents
from khop.core.names import ALL, is_all
from khop.errors import DGLError
from khop.structure import Relation

__all__ = [
    "copy_e",
    "copy_u",
    "copy_v",
    "e_add_u",
    "e_add_v",
    "e_div_u",
    "e_div_v",
    "e_dot_u",
    "e_dot_v",
    "e_mul_u",
    "e_mul_v",
    "e_sub_u",
    "e_sub_v",
    "edge_softmax",
    "gsddmm",
    "u_add_e",
    "u_add_v",
    "u_div_e",
    "u_div_v",
    "u_dot_e",
    "u_dot_v",
    "u_mul_e",
    "u_mul_v",
    "u_sub_e",
    "u_sub_v",
    "v_add_e",
    "v_add_u",
    "v_div_e",
    "v_div_u",
    "v_dot_e",
    "v_dot_u",
    "v_mul_e",
    "v_mul_u",
    "v_sub_e",
    "v_sub_u",
]


def gsddmm(
    g: DGLGraph,
    op: str,
    lhs_data: Tensor | None,
    rhs_data: Tensor | None,
    lhs_target: str = "u",
    rhs_target: str = "v",
) -> Tensor:
    """Compute ``op(lhs_data, rhs_data)`` on each edge of a one-relation graph.

    Args:
        op: "add", "sub", "mul", "div", "dot", "copy_lhs" or "copy_rhs".
        lhs_data: Features (num_src, ...), (num_dst, ...) or (E, ...).
        rhs_data: Likewise.
        lhs_target: Where ``lhs_data`` sits: "u", "v" or "e".
        rhs_target: Where ``rhs_data`` sits.

    Returns:
        (E, ...), with the feature shapes broadcast; "dot" leaves the last axis at size 1.
    """
    return autograd.sddmm(contents(g).relation(), op, lhs_data, rhs_data, lhs_target, rhs_target)


def copy_u(g: DGLGraph, x: Tensor) -> Tensor:
    """Return each edge's row (E, ...) of the source features ``x`` (num_src, ...)."""
    return gsddmm(g, "copy_lhs", x, None)


def copy_v(g: DGLGraph, x: Tensor) -> Tensor:
    """Return each edge's row (E, ...) of the destination features ``x`` (num_dst, ...)."""
    return gsddmm(g, "copy_rhs", None, x)


def copy_e(g: DGLGraph, x: Tensor) -> Tensor:
    """Return the edge features ``x`` (E, ...) themselves."""
    return gsddmm(g, "copy_lhs", x, None, "e")


def edge_softmax(graph: DGLGraph, logits: Any, eids: Any = ALL, norm_by: str = "dst") -> Any:
    """Normalise ``logits`` (E, ...) among the edges that share a destination, or a source.

    Args:
        logits: A tensor, or a dict by relation; edges of different relations then compete.
        eids: Use only these edges (K,) of a one-relation graph; ``logits`` is then (K, ...).
        norm_by: "dst" or "src".

    Returns:
        Weights in the form of ``logits``. A dict's keys are canonical edge types.

    Example:
        >>> khop.ops.edge_softmax(khop.graph(([0, 1, 1], [1, 1, 0])), torch.zeros(3))
        tensor([0.5000, 0.5000, 1.0000])
    """
    if norm_by not in ("src", "dst"):
        raise DGLError(f'"norm_by" must be "src" or "dst", not {norm_by!r}.')
    over = "u" if norm_by == "src" else "v"
    for relation in contents(graph).relations if over == "u" else ():
        relation.require_out_edges('edge_softmax with norm_by="src"')
    if isinstance(logits, Mapping):
        if not is_all(eids):
            raise DGLError('"eids" cannot be combined with a dict of logits.')
        return _softmax_across_relations(graph, logits, over)
    relation = contents(graph).relation()
    if not is_all(eids):
        relation = relation.subset(contents(graph).edge_ids(eids, 0, "eids"))
    return autograd.edge_softmax(relation, logits, over)


def _softmax_across_relations(graph: DGLGraph, logits: Mapping[Any, Tensor], over: str) -> Any:
    side, schema = int(over == "v"), contents(graph).schema
    scores = {schema.etype_id(etype): values for etype, values in logits.items()}
    if not scores:
        return {}
    # One softmax for all node types, so that every input gets a gradient, if only of zeros.
    type_ids, starts = sorted(scores), [0, *itertools.accumulate(contents(graph).num_nodes)]
    ends = []
    for type_id in type_ids:
        relation = contents(graph).relations[type_id]
        autograd.operators.checked(relation, scores[type_id], "e")
        ends.append(relation.coo()[side].long() + starts[schema.ends[type_id][side]])
    kinds = {(tuple(map(int, x.shape[1:])), x.dtype) for x in scores.values()}
    if len(kinds) > 1:
        raise DGLError(f"The logits of all relations need one row shape and dtype, not {kinds}.")
    rivals, parts = torch.cat(ends), [scores[type_id] for type_id in type_ids]
    joint = Relation.from_coo(rivals, rivals, starts[-1], starts[-1])
    weights = autograd.edge_softmax(joint, torch.cat(parts)).split(
        [part.shape[0] for part in parts]
    )
    return {schema.etypes[type_id]: part for type_id, part in zip(type_ids, weights, strict=True)}


def _named(name: str) -> Callable[[DGLGraph, Tensor, Tensor], Tensor]:
    lhs_at, op, rhs_at = name.split("_")

    def function(g: DGLGraph, x: Tensor, y: Tensor) -> Tensor:
        return gsddmm(g, op, x, y, lhs_at, rhs_at)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Return ``{op}(x[{lhs_at}], y[{rhs_at}])`` (E, ...); see ``gsddmm``."
    return function


u_add_v = _named("u_add_v")
u_sub_v = _named("u_sub_v")
u_mul_v = _named("u_mul_v")
u_div_v = _named("u_div_v")
u_dot_v = _named("u_dot_v")
u_add_e = _named("u_add_e")
u_sub_e = _named("u_sub_e")
u_mul_e = _named("u_mul_e")
u_div_e = _named("u_div_e")
u_dot_e = _named("u_dot_e")
v_add_u = _named("v_add_u")
v_sub_u = _named("v_sub_u")
v_mul_u = _named("v_mul_u")
v_div_u = _named("v_div_u")
v_dot_u = _named("v_dot_u")
v_add_e = _named("v_add_e")
v_sub_e = _named("v_sub_e")
v_mul_e = _named("v_mul_e")
v_div_e = _named("v_div_e")
v_dot_e = _named("v_dot_e")
e_add_u = _named("e_add_u")
e_sub_u = _named("e_sub_u")
e_mul_u = _named("e_mul_u")
e_div_u = _named("e_div_u")
e_dot_u = _named("e_dot_u")
e_add_v = _named("e_add_v")
e_sub_v = _named("e_sub_v")
e_mul_v = _named("e_mul_v")
e_div_v = _named("e_div_v")
e_dot_v = _named("e_dot_v")

"""Generalised SpMM, SDDMM and edge softmax: the checked front of the differentiable functions."""

from collections.abc import Callable

import torch
from torch import Tensor

from khop.autograd.broadcast import aligned
from khop.autograd.functions import (
    combine_on_edges,
    select_messages,
    softmax_on_edges,
    sum_messages,
)
from khop.autograd.launch import count_at
from khop.errors import DGLError
from khop.kernels.reference._shared import combine, widened
from khop.runtime.watchers import is_symbolic
from khop.structure import Relation

BINARY = ("add", "sub", "mul", "div", "dot")
FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
# Summing one value along an edge takes as long as this many multiply-adds of a matrix product.
EDGE_COST = 8
_PLACES = {"u": "source node", "v": "destination node", "e": "edge"}


def spmm(
    relation: Relation,
    op: str,
    reduce: str,
    node: Tensor | None,
    edge: Tensor | None,
    finite: bool = False,
) -> Tensor:
    """Reduce ``op(node[u], edge[e])`` over the in-edges of each destination.

    Args:
        op: "add", "sub", "mul", "div", "copy_lhs" or "copy_rhs".
        reduce: "sum", "mean", "max" or "min".
        node: (num_src, ...), unless ``op`` is "copy_rhs".
        edge: (E, ...), unless ``op`` is "copy_lhs".
        finite: Turn infinite maxima and minima, such as those of empty rows, into 0. That is
            always done on a relation without edges.

    Returns:
        (num_dst, ...), with the broadcast feature shape.
    """
    narrow = None
    if op == "copy_lhs":
        op, node, edge = "copy", checked(relation, node, "u"), None
    elif op == "copy_rhs":
        op, node, edge = "copy", None, checked(relation, edge, "e")
    elif op in ("add", "sub", "mul", "div"):
        node, edge = checked(relation, node, "u"), checked(relation, edge, "e")
        op, node, edge, narrow = _binary(op, node, edge)
    else:
        raise DGLError(f"Unknown message operator {op!r}: use add, sub, mul, div or a copy.")
    if reduce in ("sum", "mean"):
        return rounded(sum_messages(relation, "v", op, node, edge, reduce == "mean"), narrow)
    if reduce in ("max", "min"):
        finite = finite or (not is_symbolic(relation.num_edges) and relation.num_edges == 0)
        return rounded(select_messages(relation, op, node, edge, reduce == "max", finite), narrow)
    raise DGLError(f"Unknown reducer {reduce!r}: use sum, mean, max or min.")


def sum_rectified(relation: Relation, node: Tensor, edge: Tensor, mean: bool = False) -> Tensor:
    """Sum or average ``relu(node[u] + edge[e])``, of (num_src, ...) and (E, ...), at each end v."""
    _, node, edge, _ = edge_operands(relation, "add", node, edge, "u", "e")
    return sum_messages(relation, "v", "relu", node, edge, mean)


def sddmm(
    relation: Relation,
    op: str,
    lhs: Tensor | None,
    rhs: Tensor | None,
    lhs_at: str = "u",
    rhs_at: str = "v",
) -> Tensor:
    """Compute ``op(lhs, rhs)`` on each edge, from operands at "u", "v" or "e".

    ``op`` is "add", "sub", "mul", "div", "dot", "copy_lhs" or "copy_rhs". The result is (E, ...)
    with the broadcast feature shape; "dot" leaves the last axis at size 1.
    """
    if op in ("copy_lhs", "copy_rhs"):
        values, at = (lhs, lhs_at) if op == "copy_lhs" else (rhs, rhs_at)
        return _on_edges(relation, checked(relation, values, at), at)
    if op not in BINARY:
        raise DGLError(f"Unknown edge operator {op!r}: use add, sub, mul, div, dot or a copy.")
    op, lhs, rhs, narrow = edge_operands(relation, op, lhs, rhs, lhs_at, rhs_at)
    if lhs_at != rhs_at:
        return rounded(combine_on_edges(relation, op, lhs, lhs_at, rhs, rhs_at), narrow)
    if op == "dot":
        lhs, rhs, narrow = widened(lhs), widened(rhs), lhs.dtype
    return _on_edges(relation, rounded(combine(op, lhs, rhs), narrow), lhs_at)


def edge_operands(
    relation: Relation, op: str, lhs: Tensor | None, rhs: Tensor | None, lhs_at: str, rhs_at: str
) -> tuple[str, Tensor, Tensor, torch.dtype | None]:
    """Return a binary operator as "add", "mul" or "dot", with its checked and aligned operands.

    Last comes the dtype that the result must be ``rounded`` to, if the operands were widened.
    """
    lhs, rhs = checked(relation, lhs, lhs_at), checked(relation, rhs, rhs_at)
    op, lhs, rhs, narrow = _binary(op, lhs, rhs)
    return "mul" if op == "dot" and lhs.ndim == 1 else op, lhs, rhs, narrow


def rounded(values: Tensor, dtype: torch.dtype | None) -> Tensor:
    """Return ``values`` in ``dtype``, if that is given."""
    return values if dtype is None else values.to(dtype)


def edge_softmax(relation: Relation, scores: Tensor, over: str = "v") -> Tensor:
    """Normalise ``scores`` (E, ...) among edges that share their end ``over``, "u" or "v"."""
    return softmax_on_edges(relation, checked(relation, scores, "e"), over)


def checked(relation: Relation, values: Tensor | None, at: str) -> Tensor:
    """Return ``values`` if a kernel may read it as an operand at "u", "v" or "e"."""
    if at not in _PLACES:
        raise DGLError(f'An operand sits at "u", "v" or "e", not at {at!r}.')
    if not isinstance(values, Tensor):
        raise DGLError(f"The {_PLACES[at]} data must be a tensor, not {type(values).__name__}.")
    if values.dtype not in FLOATS or values.layout != torch.strided:
        raise DGLError(
            f"The {_PLACES[at]} data must be dense float16, bfloat16, float32 or float64, "
            f"but is {values.dtype} ({values.layout})."
        )
    if not values.ndim or values.shape[0] != count_at(relation, at):
        raise DGLError(
            f"The {_PLACES[at]} data has shape {tuple(values.shape)}, "
            f"but the graph has {count_at(relation, at)} {_PLACES[at]}s."
        )
    if values.device != relation.device:
        raise DGLError(
            f"The {_PLACES[at]} data is on {values.device}, but the graph is on {relation.device}."
        )
    return autocast(values) if values.is_cuda else values


def autocast(values: Tensor) -> Tensor:
    """Cast ``values`` as PyTorch's autocast casts the operands of a matrix product."""
    kind = values.device.type
    if values.dtype != torch.float64 and torch.is_autocast_enabled(kind):
        return values.to(torch.get_autocast_dtype(kind))
    return values


def _unnarrowed(reduce: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """Return ``reduce(values)``; under CUDA's autocast in float32, as PyTorch's sums are."""
    if not (values.is_cuda and values.is_floating_point() and torch.is_autocast_enabled("cuda")):
        return reduce(values)
    with torch.autocast("cuda", enabled=False):
        return reduce(widened(values))


def reduce_members(members: Relation, reduce: str, values: Tensor) -> Tensor:
    """Reduce the rows ``values`` (N, ...), which are the edges of ``members``, to (B, ...)."""
    return _unnarrowed(lambda rows: spmm(members, "copy_rhs", reduce, None, rows, True), values)


def softmax_members(members: Relation, values: Tensor) -> Tensor:
    """Normalise the rows ``values`` (N, ...), which are the edges of ``members``."""
    return _unnarrowed(lambda rows: edge_softmax(members, rows), values)


def _on_edges(relation: Relation, values: Tensor, at: str) -> Tensor:
    return values if at == "e" else combine_on_edges(relation, "copy", values, at, None, "e")


def _binary(op: str, lhs: Tensor, rhs: Tensor) -> tuple[str, Tensor, Tensor, torch.dtype | None]:
    """Align two operands, and rewrite subtraction and division in terms of add and mul."""
    if lhs.dtype != rhs.dtype:
        lhs, rhs = autocast(lhs), autocast(rhs)
        if lhs.dtype != rhs.dtype:
            raise DGLError(f"Operands must share a dtype, but are {lhs.dtype} and {rhs.dtype}.")
    if op == "dot" and (lhs.shape[1:][-1:] or (1,)) != (rhs.shape[1:][-1:] or (1,)):
        raise DGLError(
            "A dot product needs equal last sizes, but the feature shapes are "
            f"{tuple(lhs.shape[1:])} and {tuple(rhs.shape[1:])}."
        )
    narrow = None
    if op == "sub":
        op, rhs = "add", -rhs
    elif op == "div":
        # A half's reciprocal may overflow, and would round the quotient twice.
        op, lhs, rhs, narrow = "mul", widened(lhs), widened(rhs).reciprocal(), lhs.dtype
    elif lhs is rhs and torch.compiler.is_dynamo_compiling():
        # Dynamo cannot trace a Function that is given one tensor twice.
        rhs = rhs.view_as(rhs)
    return op, *aligned(lhs, rhs), narrow

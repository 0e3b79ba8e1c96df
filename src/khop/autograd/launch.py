"""Run kernels on a relation, without gradients, in a form that ``torch.compile`` can call.

An operand sits at "u" (sources), "v" (destinations) or "e" (edges). Operands are aligned.
"""

import torch
from torch import Tensor

from khop import kernels
from khop.autograd import cusparse
from khop.autograd.broadcast import flat, folded, joint_shape
from khop.runtime.watchers import is_plain
from khop.structure import Compressed, Relation, relation_op
from khop.structure.tracing import Sizes

_MOST_NARROW = 8
# A float32 sum of this many terms is still right to four digits.
_MOST_PLAIN_TERMS = 1 << 12


def count_at(relation: Relation | Sizes, place: str) -> int:
    """Return the number of rows of an operand at ``place``."""
    if place == "e":
        return relation.num_edges
    return relation.num_src if place == "u" else relation.num_dst


def _row_operands(
    rows: Compressed, op: str, node: Tensor | None, edge: Tensor | None
) -> tuple[
    tuple[Tensor, Tensor | None, Tensor | None, str, Tensor, Tensor | None], tuple[int, ...]
]:
    """Return the leading arguments of an SpMM kernel, and the feature shape of its result."""
    if node is not None and edge is not None:
        return (*rows, op, *folded(node, edge)), joint_shape(node, edge)
    values, ids = (edge, rows.eids) if node is None else (node, rows.indices)
    assert values is not None
    return (rows.indptr, ids, None, op, flat(values), None), values.shape[1:]


def _fake_rows(
    sizes: Sizes, into: str, op: str, node: Tensor | None, edge: Tensor | None, *_: bool
) -> Tensor:
    first, second = (edge, None) if node is None else (node, edge)
    assert first is not None
    return first.new_empty((count_at(sizes, into), *joint_shape(first, second)))


def _shaped(result: Tensor, shape: tuple[int, ...]) -> Tensor:
    # Not a view: autograd forbids in-place changes to a view that a Function returns.
    return result.resize_(result.shape[0], *shape)


@relation_op("(str into, str op, Tensor? node, Tensor? edge, bool mean) -> Tensor", _fake_rows)
def sum_messages(
    relation: Relation, into: str, op: str, node: Tensor | None, edge: Tensor | None, mean: bool
) -> Tensor:
    """Sum or average messages at ``into``; ``node`` sits at the other end of the edges."""
    operands, shape = _row_operands(relation.grouped(into == "u"), op, node, edge)
    if node is not None and op in ("copy", "mul") and cusparse.competes(relation, *operands[4:]):
        return _shaped(cusparse.sum_rows(relation, into == "u", *operands[4:], mean), shape)
    return _shaped(kernels.spmm_sum(*operands, mean), shape)


def message_gradients(
    relation: Relation, into: str, op: str, node: Tensor, edge: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor] | None:
    """Return both gradients of ``sum_messages`` if one pass on the CPU gives them, or ``None``."""
    if grad.is_cuda or not is_plain(node, edge, grad) or node.shape[1:] != grad.shape[1:]:
        return None
    x, w = folded(node, edge)
    is_whole = w.shape[2] == x.shape[2] or op == "mul"
    if not (is_whole and w.numel() == edge.numel() and w.shape[1] == x.shape[1] and x.shape[2] > 1):
        return None
    arriving = grad.contiguous().view(grad.shape[0], *x.shape[1:])
    grad_x, grad_w = kernels.spmm_backward(*relation.grouped(into == "v"), op, x, w, arriving)
    return _shaped(grad_x, node.shape[1:]), _shaped(grad_w, edge.shape[1:])


def _fake_select(
    sizes: Sizes, op: str, node: Tensor | None, edge: Tensor | None, *_: bool
) -> tuple[Tensor, Tensor]:
    values = _fake_rows(sizes, "v", op, node, edge)
    return values, torch.empty_like(values, dtype=sizes.dtype)


@relation_op(
    "(str op, Tensor? node, Tensor? edge, bool largest, bool finite) -> (Tensor, Tensor)",
    _fake_select,
)
def select_messages(
    relation: Relation,
    op: str,
    node: Tensor | None,
    edge: Tensor | None,
    largest: bool,
    finite: bool,
) -> tuple[Tensor, Tensor]:
    """Return each destination's extreme message, and where in CSC order the winners stand."""
    operands, shape = _row_operands(relation.csc(), op, node, edge)
    values, winners = kernels.spmm_select(*operands, largest, finite)
    return _shaped(values, shape), _shaped(winners, shape)


def _fake_route(sizes: Sizes, winners: Tensor, values: Tensor, place: str, back: bool) -> Tensor:
    return values.new_empty((count_at(sizes, place if back else "v"), *winners.shape[1:]))


@relation_op("(Tensor winners, Tensor values, str place, bool back) -> Tensor", _fake_route)
def route_winners(
    relation: Relation, winners: Tensor, values: Tensor, place: str, back: bool
) -> Tensor:
    """Bring the winners' ``values`` from ``place`` to the destinations, or sum them ``back``."""
    rows = relation.csc()
    operands = (
        flat(winners)[:, 0],
        rows.indices if place == "u" else rows.eids,
        flat(values)[:, 0],
    )
    if back and place == "u" and values.is_cpu and _has_busy_source(relation):
        routed = kernels.add_to_winners(*operands[:2], operands[2].double(), relation.num_src)
        routed = routed.to(values.dtype)
    elif back:
        routed = kernels.add_to_winners(*operands, count_at(relation, place))
    else:
        routed = kernels.take_winners(*operands)
    return _shaped(routed, winners.shape[1:])


def _has_busy_source(relation: Relation) -> bool:
    if min(relation.num_dst, relation.num_edges) <= _MOST_PLAIN_TERMS:
        return False
    most = relation.cached("most_out_edges", lambda: int(relation.degrees(True).max()))
    return most > _MOST_PLAIN_TERMS


def edge_shape(op: str, lhs: Tensor, rhs: Tensor | None) -> tuple[int, ...]:
    """Return the feature shape of ``op(lhs, rhs)``."""
    shape = joint_shape(lhs, rhs)
    return (*shape[:-1], 1) if op == "dot" else shape


def _fake_edges(
    sizes: Sizes, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str
) -> Tensor:
    return lhs.new_empty((sizes.num_edges, *edge_shape(op, lhs, rhs)))


@relation_op("(str op, Tensor lhs, str lhs_at, Tensor? rhs, str rhs_at) -> Tensor", _fake_edges)
def combine_on_edges(
    relation: Relation, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str
) -> Tensor:
    """Combine two operands at different places on each edge, or copy ``lhs`` from the nodes."""
    if rhs is None:
        return kernels.gather_rows(lhs.contiguous(), relation.coo()[lhs_at == "v"])
    left, right = folded(lhs, rhs, last_alone=op == "dot")
    # Going by rows saves a read but scatters the writes, which pays only for wide rows.
    is_wide = left.shape[1] * left.shape[2] > _MOST_NARROW
    if op == "dot" and "e" not in (lhs_at, rhs_at) and is_wide and relation.has("csc"):
        at_src, at_dst = (left, right) if lhs_at == "u" else (right, left)
        result = kernels.sddmm_row_dot(*relation.csc(), at_src, at_dst)
    else:
        ids = dict(zip("uv", relation.coo(), strict=True))
        result = kernels.sddmm_coo(left, ids.get(lhs_at), op, right, ids.get(rhs_at))
    return _shaped(result, edge_shape(op, lhs, rhs))


def _fake_softmax(sizes: Sizes, scores: Tensor, over: str) -> Tensor:
    return scores.new_empty(scores.shape)


@relation_op("(Tensor scores, str over) -> Tensor", _fake_softmax)
def softmax_on_edges(relation: Relation, scores: Tensor, over: str) -> Tensor:
    """Normalise ``scores`` (E, ...) among the edges that share their end ``over``."""
    rows = relation.grouped(over == "u")
    weights = kernels.row_softmax(rows.indptr, rows.eids, flat(scores)[:, 0])
    return _shaped(weights, scores.shape[1:])

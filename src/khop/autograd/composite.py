"""The launchers again, in operators that PyTorch can trace, batch and differentiate by itself.

They serve wherever ``watchers.is_transformed`` holds, and store a message for each edge. Nothing
is changed in place, and no shape depends on a value.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import torch
from torch import Tensor

from khop.autograd.launch import count_at
from khop.kernels.reference import spmm_extreme
from khop.kernels.reference._shared import combine, rows_at, sum_by, sum_dtype, widened
from khop.runtime.watchers import hides_values, is_recording, is_symbolic
from khop.structure import Relation

Reduction = Callable[[Tensor, Tensor, int, str], Tensor | None]
"""Takes ids (E,), terms (E, ...), the number of rows, and "sum", "amax" or "amin"; may decline."""
_reduction: ContextVar[Reduction] = ContextVar("reduction", default=lambda *_: None)


@contextlib.contextmanager
def reducing_by(reduction: Reduction) -> Iterator[None]:
    """Meanwhile, offer each sum and extreme of a trace to ``reduction``, for another runtime."""
    token = _reduction.set(reduction)
    try:
        yield
    finally:
        _reduction.reset(token)


def sum_messages(
    relation: Relation, into: str, op: str, node: Tensor | None, edge: Tensor | None, mean: bool
) -> Tensor:
    """See ``launch.sum_messages``."""
    sent, dtype = _messages(relation, op, node, "u" if into == "v" else "v", edge)
    total = _sum_at(relation, into, sent)
    if mean:
        total = total / _by_row(relation.degrees(into == "u").clamp(min=1), total)
    return narrowed(total, dtype)


def select_messages(
    relation: Relation,
    op: str,
    node: Tensor | None,
    edge: Tensor | None,
    largest: bool,
    finite: bool,
) -> Tensor:
    """Return the values of ``launch.select_messages``. The lowest edge id wins a tie."""
    sent, dtype = _messages(relation, op, node, "u", edge)
    how, loser = ("amax", -math.inf) if largest else ("amin", math.inf)
    if hides_values() and not torch.is_grad_enabled():
        # In a program for inference, it does not matter who wins.
        values = _extreme_at(relation, "v", sent, how, loser)
    else:
        values = _winning(relation, sent, how, loser)
    if finite:
        values = values.masked_fill(values.isinf(), 0)
    elif is_symbolic(relation.num_edges):
        values = values.masked_fill(lacks_edges(relation), 0)
    return narrowed(values, dtype)


def lacks_edges(relation: Relation) -> Tensor:
    """Return a tensor () that says whether there is no edge, for a number that is left open."""
    return torch.full((), relation.num_edges, dtype=torch.int64, device=relation.device) == 0


def _winning(relation: Relation, sent: Tensor, how: str, loser: float) -> Tensor:
    known, count = sent.detach(), relation.num_edges
    best = _extreme_at(relation, "v", known, how, loser)
    wins = (known == _on_edges(relation, best, "v")) | known.isnan()
    eids = _by_row(torch.arange(count, device=sent.device), sent)
    winners = _extreme_at(relation, "v", torch.where(wins, eids, count), "amin", count)
    return torch.cat([sent, sent.new_full((1, *sent.shape[1:]), loser)]).gather(0, winners)


def route_winners(
    relation: Relation, winners: Tensor, values: Tensor, place: str, back: bool
) -> Tensor:
    """See ``launch.route_winners``."""
    rows, shape = relation.csc(), winners.shape[1:]
    ids = rows.indices if place == "u" else rows.eids
    winners, values = (x.reshape(x.shape[0], math.prod(shape)) for x in (winners, values))
    if back:
        routed = spmm_extreme.add_to_winners(winners, ids, values, count_at(relation, place))
    else:
        routed = spmm_extreme.take_winners(winners, ids, values)
    return routed.reshape(routed.shape[0], *shape)


def combine_on_edges(
    relation: Relation, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str
) -> Tensor:
    """See ``launch.combine_on_edges``."""
    values = _on_edges(relation, lhs, lhs_at)
    if rhs is not None:
        values = combine(op, values, _on_edges(relation, rhs, rhs_at))
    return narrowed(values, lhs.dtype)


def softmax_on_edges(relation: Relation, scores: Tensor, over: str) -> Tensor:
    """See ``launch.softmax_on_edges``."""
    wide = widened(scores)
    peaks = _extreme_at(relation, over, wide.detach(), "amax", -math.inf)
    powers = (wide - _on_edges(relation, peaks, over)).exp()
    shares = powers / _on_edges(relation, _sum_at(relation, over, powers), over)
    return narrowed(shares, scores.dtype)


def narrowed(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Return ``values`` in ``dtype``, as a tensor that the caller may change in place."""
    if values.dtype == dtype:
        return values
    # In a program of PyTorch 2.6, what `to` returns is frozen.
    return values.to(dtype).clone() if hides_values() else values.to(dtype)


def _messages(
    relation: Relation, op: str, node: Tensor | None, node_at: str, edge: Tensor | None
) -> tuple[Tensor, torch.dtype]:
    """Return the widened messages (E, ...), and the dtype of the operands."""
    if node is None:
        assert edge is not None
        return widened(edge), edge.dtype
    sent = _on_edges(relation, node, node_at)
    return sent if edge is None else combine(op, sent, widened(edge)), node.dtype


def _on_edges(relation: Relation, values: Tensor, at: str) -> Tensor:
    # Widened first, so that the gradient is summed before it is rounded.
    return rows_at(widened(values), None if at == "e" else relation.coo()[at == "v"])


def _sum_at(relation: Relation, at: str, sent: Tensor) -> Tensor:
    if not is_recording():
        return sum_by(relation.coo()[at == "v"], sent, count_at(relation, at))
    if (total := _offered(relation, at, sent, "sum")) is not None:
        return total
    # In one piece, whatever the size. And not by `index_add`: ONNX Runtime runs that on several
    # threads, which lose each other's terms where edges share a node.
    wide = sent.to(sum_dtype(sent))
    total = wide.new_zeros((count_at(relation, at), *sent.shape[1:]))
    return narrowed(total.scatter_add(0, _rows_for(relation, at, sent), wide), sent.dtype)


def _extreme_at(relation: Relation, at: str, sent: Tensor, how: str, start: float) -> Tensor:
    if (best := _offered(relation, at, sent, how)) is not None:
        return best
    initial = sent.new_full((count_at(relation, at), *sent.shape[1:]), start)
    return initial.scatter_reduce(0, _rows_for(relation, at, sent), sent, how)


def _offered(relation: Relation, at: str, sent: Tensor, how: str) -> Tensor | None:
    return _reduction.get()(relation.coo()[at == "v"], sent, count_at(relation, at), how)


def _rows_for(relation: Relation, at: str, sent: Tensor) -> Tensor:
    return _by_row(relation.coo()[at == "v"].long(), sent).expand_as(sent)


def _by_row(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))

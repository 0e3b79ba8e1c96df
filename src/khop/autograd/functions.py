"""The derivatives of the launchers. A backward pass only applies these same functions."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from khop.autograd import composite, launch
from khop.autograd.broadcast import sum_to
from khop.kernels.reference._shared import widened
from khop.runtime.watchers import is_transformed
from khop.structure import Relation
from khop.structure.tracing import copy_degrees

_Launcher = Callable[..., Tensor]
_OTHER_END = {"u": "v", "v": "u"}


class SumMessages(torch.autograd.Function):
    """Differentiable ``launch.sum_messages``."""

    @staticmethod
    def forward(
        ctx: Any,
        relation: Relation,
        into: str,
        op: str,
        node: Tensor | None,
        edge: Tensor | None,
        mean: bool,
    ) -> Tensor:
        """Sum or average the messages."""
        ctx.relation, ctx.into, ctx.op, ctx.mean = relation, into, op, mean
        _remember(ctx, op, node, edge, 3, 4)
        return launch.sum_messages(relation, into, op, node, edge, mean)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        """Send the gradient back along the edges."""
        relation, into, origin = ctx.relation, ctx.into, _OTHER_END[ctx.into]
        node, edge = ctx.saved_tensors
        if ctx.mean:
            wide = torch.promote_types(grad.dtype, torch.float32)
            degrees = copy_degrees(relation, into == "u", wide).clamp(min=1)
            shares = grad / degrees.view(-1, *[1] * (grad.ndim - 1))
            # float16 would lose small shares that a sum or a factor is about to make large again.
            if grad.dtype == torch.float16 and ctx.lhs_shape is not None:
                grad, node, edge = shares, *[x if x is None else x.float() for x in (node, edge)]
            else:
                grad = shares.to(grad.dtype)
        if node is not None and edge is not None and not torch.is_grad_enabled():
            both = launch.message_gradients(relation, into, ctx.op, node, edge, grad)
            if both is not None:
                return None, None, None, *both, None
        if ctx.op == "relu":
            sums = combine_on_edges(relation, "add", node.detach(), origin, edge.detach(), "e")
            grad = combine_on_edges(relation, "copy", grad, into, None, "e").where(~(sums <= 0), 0)
            into, node, edge = "e", None, None
        grad_node = grad_edge = None
        if ctx.needs_input_grad[3]:
            grad_node = _deliver(relation, grad, into, edge, "e", origin, ctx.lhs_shape)
        if ctx.needs_input_grad[4]:
            grad_edge = _deliver(relation, grad, into, node, origin, "e", ctx.rhs_shape)
        return None, None, None, grad_node, grad_edge, None


class CombineOnEdges(torch.autograd.Function):
    """Differentiable ``launch.combine_on_edges``."""

    @staticmethod
    def forward(
        ctx: Any,
        relation: Relation,
        op: str,
        lhs: Tensor,
        lhs_at: str,
        rhs: Tensor | None,
        rhs_at: str,
    ) -> Tensor:
        """Compute each edge's value."""
        remember_ends(ctx, relation, op, lhs, lhs_at, rhs, rhs_at)
        return launch.combine_on_edges(relation, op, lhs, lhs_at, rhs, rhs_at)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        """Collect the gradient where each operand sits."""
        relation, lhs_at, rhs_at = ctx.relation, ctx.lhs_at, ctx.rhs_at
        lhs, rhs = ctx.saved_tensors
        grad_lhs = grad_rhs = None
        if ctx.needs_input_grad[2]:
            grad_lhs = _deliver(relation, grad, "e", rhs, rhs_at, lhs_at, ctx.lhs_shape)
        if ctx.needs_input_grad[4]:
            grad_rhs = _deliver(relation, grad, "e", lhs, lhs_at, rhs_at, ctx.rhs_shape)
        return None, None, grad_lhs, None, grad_rhs, None


class SelectMessages(torch.autograd.Function):
    """Differentiable ``launch.select_messages``. The gradient goes whole to each winner."""

    @staticmethod
    def forward(
        ctx: Any,
        relation: Relation,
        op: str,
        node: Tensor | None,
        edge: Tensor | None,
        largest: bool,
        finite: bool,
    ) -> Tensor:
        """Take the extreme messages."""
        values, winners = launch.select_messages(relation, op, node, edge, largest, finite)
        ctx.relation = relation
        _remember(ctx, op, node, edge, 2, 3, winners)
        return values

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        """Route the gradient to the winning sources and edges."""
        node, edge, winners = ctx.saved_tensors

        def route(factor: Tensor | None, factor_at: str, at: str, shape: Any) -> Tensor:
            share = grad
            if factor is not None:
                table = factor.expand(-1, *winners.shape[1:])
                share = grad * route_winners(ctx.relation, winners, table, factor_at, False)
            return sum_to(route_winners(ctx.relation, winners, share, at, True), shape)

        grad_node = route(edge, "e", "u", ctx.lhs_shape) if ctx.needs_input_grad[2] else None
        grad_edge = route(node, "u", "e", ctx.rhs_shape) if ctx.needs_input_grad[3] else None
        return None, None, grad_node, grad_edge, None, None


class RouteWinners(torch.autograd.Function):
    """Differentiable ``launch.route_winners``: each direction is the other's derivative."""

    @staticmethod
    def forward(
        ctx: Any, relation: Relation, winners: Tensor, values: Tensor, place: str, back: bool
    ) -> Tensor:
        """Move the winners' values."""
        ctx.relation, ctx.place, ctx.back = relation, place, back
        ctx.save_for_backward(winners)
        return launch.route_winners(relation, winners, values, place, back)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        """Move the gradient the other way."""
        (winners,) = ctx.saved_tensors
        routed = route_winners(ctx.relation, winners, grad, ctx.place, not ctx.back)
        return None, None, routed, None, None


class SoftmaxOnEdges(torch.autograd.Function):
    """Differentiable ``launch.softmax_on_edges``."""

    @staticmethod
    def forward(ctx: Any, relation: Relation, scores: Tensor, over: str) -> Tensor:
        """Normalise the scores."""
        weights = launch.softmax_on_edges(relation, scores, over)
        ctx.relation, ctx.over = relation, over
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        """Apply the softmax's Jacobian: weights * (grad - the weighted mean of grad)."""
        weights, grad = widened(ctx.saved_tensors[0]), widened(grad)
        mean = sum_messages(ctx.relation, ctx.over, "copy", None, weights * grad, False)
        centred = combine_on_edges(ctx.relation, "add", grad, "e", -mean, ctx.over)
        return None, weights * centred, None


def sum_messages(
    relation: Relation, into: str, op: str, node: Tensor | None, edge: Tensor | None, mean: bool
) -> Tensor:
    """Run ``launch.sum_messages`` so that every kind of derivative and tracer follows it."""
    run = _chosen(composite.sum_messages, launch.sum_messages, node, edge)
    return (run or SumMessages.apply)(relation, into, op, node, edge, mean)


def combine_on_edges(
    relation: Relation, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str
) -> Tensor:
    """Likewise for ``launch.combine_on_edges``."""
    run = _chosen(composite.combine_on_edges, launch.combine_on_edges, lhs, rhs)
    return (run or CombineOnEdges.apply)(relation, op, lhs, lhs_at, rhs, rhs_at)


def softmax_on_edges(relation: Relation, scores: Tensor, over: str) -> Tensor:
    """Likewise for ``launch.softmax_on_edges``."""
    run = _chosen(composite.softmax_on_edges, launch.softmax_on_edges, scores)
    return (run or SoftmaxOnEdges.apply)(relation, scores, over)


def select_messages(
    relation: Relation,
    op: str,
    node: Tensor | None,
    edge: Tensor | None,
    largest: bool,
    finite: bool,
) -> Tensor:
    """Likewise for the values of ``launch.select_messages``."""
    run = composite.select_messages if is_transformed(node, edge) else SelectMessages.apply
    return run(relation, op, node, edge, largest, finite)


def route_winners(
    relation: Relation, winners: Tensor, values: Tensor, place: str, back: bool
) -> Tensor:
    """Likewise for ``launch.route_winners``."""
    run = _chosen(composite.route_winners, launch.route_winners, values)
    return (run or RouteWinners.apply)(relation, winners, values, place, back)


def _chosen(
    visible: _Launcher, bare: _Launcher, first: Tensor | None, second: Tensor | None = None
) -> _Launcher | None:
    """Return the launcher for these operands, or ``None`` if autograd has to record the call."""
    if is_transformed(first, second):
        return visible
    # ``apply`` costs more than the kernel on a small graph.
    is_recorded = torch.is_grad_enabled() and (
        (first is not None and first.requires_grad) or (second is not None and second.requires_grad)
    )
    return None if is_recorded else bare


def remember_ends(
    ctx: Any, relation: Relation, op: str, lhs: Tensor, lhs_at: str, rhs: Tensor | None, rhs_at: str
) -> None:
    """Save what ``CombineOnEdges.backward`` needs."""
    ctx.relation, ctx.lhs_at, ctx.rhs_at = relation, lhs_at, rhs_at
    _remember(ctx, op, lhs, rhs, 2, 4)


def _remember(
    ctx: Any,
    op: str,
    lhs: Tensor | None,
    rhs: Tensor | None,
    lhs_index: int,
    rhs_index: int,
    *more: Tensor,
) -> None:
    """Save the operands' shapes, and a factor only if the other factor needs its gradient."""
    ctx.lhs_shape = None if lhs is None else tuple(lhs.shape[1:])
    ctx.rhs_shape = None if rhs is None else tuple(rhs.shape[1:])
    is_product = op in ("mul", "dot")
    ctx.save_for_backward(
        lhs if op == "relu" or (is_product and ctx.needs_input_grad[rhs_index]) else None,
        rhs if op == "relu" or (is_product and ctx.needs_input_grad[lhs_index]) else None,
        *more,
    )


def _deliver(
    relation: Relation,
    grad: Tensor,
    grad_at: str,
    factor: Tensor | None,
    factor_at: str,
    at: str,
    shape: tuple[int, ...],
) -> Tensor:
    """Sum each edge's ``grad * factor`` at the place ``at``, in the feature shape ``shape``."""
    if at == "e":
        return _deliver_to_edges(relation, grad, grad_at, factor, factor_at, shape)
    if factor is not None and grad_at == factor_at:
        grad, factor = sum_to(grad * factor, shape), None
    node, edge = (factor, grad) if grad_at == "e" else (grad, factor)
    op = "copy" if factor is None else "mul"
    return sum_to(sum_messages(relation, at, op, node, edge, False), shape)


def _deliver_to_edges(
    relation: Relation,
    grad: Tensor,
    grad_at: str,
    factor: Tensor | None,
    factor_at: str,
    shape: tuple[int, ...],
) -> Tensor:
    if factor is None:
        grad = sum_to(grad, shape)
        if grad_at == "e":
            return grad
        return combine_on_edges(relation, "copy", grad, grad_at, None, "e")
    # Trailing axes that would be summed away are a dot product, which never makes them per edge.
    kept = len(shape)
    while kept and shape[kept - 1] == 1 and grad.shape[kept] == factor.shape[kept]:
        kept -= 1
    if kept == len(shape):
        return sum_to(combine_on_edges(relation, "mul", grad, grad_at, factor, factor_at), shape)
    lhs, rhs = _merged_after(grad, kept), _merged_after(factor, kept)
    dots = combine_on_edges(relation, "dot", lhs, grad_at, rhs, factor_at)
    return sum_to(dots.view(*dots.shape[:-1], *shape[kept:]), shape)


def _merged_after(values: Tensor, axis: int) -> Tensor:
    # Not ``flatten``, which the gradients of ``is_grads_batched`` lack.
    return values.reshape(*values.shape[: axis + 1], math.prod(values.shape[axis + 1 :]))

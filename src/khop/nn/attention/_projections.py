"""Several linear maps of one input."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from khop.nn._products import _is_large_and_ordinary, is_plain, sum_of_products
from khop.runtime.watchers import is_transformed


def is_worth_bypassing(linear: nn.Linear, x: Tensor) -> bool:
    """Say whether ``products`` may stand in for ``linear`` on ``x`` (N, ..., K), and is quicker."""
    return is_plain(linear) and _is_large_and_ordinary(x, linear.weight)


def project(x: Tensor, *linears: nn.Linear) -> Sequence[Tensor]:
    """Return each of ``linears`` applied to ``x`` (N, ..., K)."""
    if all(is_worth_bypassing(linear, x) for linear in linears):
        return products(
            x, *[tensor for linear in linears for tensor in (linear.weight, linear.bias)]
        )
    return [linear(x) for linear in linears]


def products(x: Tensor, *maps: Any) -> Sequence[Tensor]:
    """Map ``x`` (N, K) by each weight (M, K) in ``maps``, and the bias or ``None`` after it."""
    if is_transformed(x, *maps):
        return [nn.functional.linear(x, *pair) for pair in zip(maps[::2], maps[1::2], strict=True)]
    return _Products.apply(x, *maps)


class _Products(torch.autograd.Function):
    """Sums the input's gradient in one pooled buffer, where autograd would make one a map."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *maps: Any) -> tuple[Tensor, ...]:
        weights, biases = maps[::2], maps[1::2]
        ctx.save_for_backward(x, *weights)
        return tuple(sum_of_products([(x, w.T)], b) for w, b in zip(weights, biases, strict=True))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        (x, *weights), (for_x, *for_maps) = ctx.saved_tensors, ctx.needs_input_grad
        found = [sum_of_products(list(zip(grads, weights, strict=True))) if for_x else None]
        for grad, for_weight, for_bias in zip(grads, for_maps[::2], for_maps[1::2], strict=True):
            found += [grad.T @ x if for_weight else None, grad.sum(0) if for_bias else None]
        return tuple(found)

"""Matrix products for layers that may reorder or merge their linear maps."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as _registry

from khop.autograd.operators import EDGE_COST
from khop.kernels.dispatch import dispatched
from khop.kernels.reference import tall
from khop.runtime import watchers
from khop.structure import Relation

# Below this many values PyTorch's allocator reuses memory anyway, and its autograd is quicker.
_LARGE = 1 << 19
_tall_products, _tall_outer = dispatched(tall.tall_products), dispatched(tall.tall_outer)


def is_plain(module: Any, kind: type[nn.Module] = nn.Linear) -> bool:
    """Say whether ``module`` is an unmodified ``kind``, so that nobody sees if it is bypassed."""
    return (
        type(module) is kind
        and "forward" not in module.__dict__
        and type(module._parameters.get("weight")) in (nn.Parameter, Tensor, type(None))
        and not (
            module._forward_hooks
            or module._forward_pre_hooks
            or module._backward_hooks
            or module._backward_pre_hooks
            or _registry._global_forward_hooks
            or _registry._global_forward_pre_hooks
            or _registry._global_backward_hooks
            or _registry._global_backward_pre_hooks
        )
    )


def is_idle(dropout: Any) -> bool:
    """Say whether ``dropout`` is an unmodified ``nn.Dropout`` that changes nothing just now."""
    return is_plain(dropout, nn.Dropout) and not (dropout.training and dropout.p)


def projects_first(
    relation: Relation, in_width: int, out_width: int, weights: Tensor | None
) -> bool:
    """Say whether a linear map should come before a sum over in-edges, rather than after it.

    Edge ``weights`` with a value per feature fix the order: they multiply the narrower side.
    """
    is_open = torch.compiler.is_dynamo_compiling() or watchers.is_symbolic(relation.num_edges)
    if is_open or not is_scalar_per_edge(weights):
        return in_width > out_width
    extra_products = (relation.num_src - relation.num_dst) * in_width * out_width
    return extra_products < EDGE_COST * relation.num_edges * (in_width - out_width)


def is_scalar_per_edge(weights: Tensor | None) -> bool:
    """Say whether ``weights`` (E, ...) treat all features of the last axis alike."""
    return weights is None or weights.ndim == 1 or weights.shape[-1] == 1


def linear_of_parts(linear: nn.Linear, parts: Sequence[Tensor]) -> Tensor:
    """Return ``linear`` of ``parts`` (N, ..., K) side by side, without joining large ones."""
    if not (is_plain(linear) and _is_large_and_ordinary(parts[0], linear.weight)):
        return linear(torch.cat(list(parts), -1) if len(parts) > 1 else parts[0])
    weights = linear.weight.T.split([part.shape[-1] for part in parts])
    return sum_of_products(list(zip(parts, weights, strict=True)), linear.bias)


def sum_of_products(pairs: Sequence[tuple[Tensor, Tensor]], bias: Tensor | None = None) -> Tensor:
    """Return ``bias`` (M,) plus each pair's ``x`` (N, ..., K) times its ``weight`` (K, M)."""
    first, weight = pairs[0]
    if _is_large_and_ordinary(first, weight):
        factors = [factor for pair in pairs for factor in pair]
        if watchers.is_plain(bias, *factors):
            return _SumOfProducts.apply(bias, *factors)
    total = bias
    for values, weight in pairs:
        if total is None:
            total = values @ weight
        elif values.ndim == 2:
            total = torch.addmm(total, values, weight)
        else:
            total = total + values @ weight
    assert total is not None
    return total


def _is_large_and_ordinary(values: Tensor, weight: Tensor) -> bool:
    return (
        not torch.compiler.is_dynamo_compiling()
        and not watchers.is_symbolic(values.shape[0])
        and values.shape[0] * max(weight.shape) >= _LARGE
        and values.ndim == 2
        and values.is_cpu
        and values.layout == torch.strided
        and not torch.is_autocast_enabled("cpu")
        and watchers.is_plain(values, weight)
    )


class _SumOfProducts(torch.autograd.Function):
    """Accumulates in one pooled buffer: touching fresh memory takes as long as the product."""

    @staticmethod
    def forward(ctx: Any, bias: Tensor | None, *factors: Tensor) -> Tensor:
        needed = ctx.needs_input_grad[1:]
        ctx.save_for_backward(*[x if needed[i ^ 1] else None for i, x in enumerate(factors)])
        total = _tall_products(*factors)
        # Last, since starting from a copy of the bias would take one more pass over the memory.
        return total if bias is None else total.add_(bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        factors, grad = ctx.saved_tensors, grad.contiguous()
        grads = [grad.sum(0) if ctx.needs_input_grad[0] else None]
        outer = tall.tall_outer if torch.is_grad_enabled() else _tall_outer
        for values, weight in zip(factors[::2], factors[1::2], strict=True):
            grads.append(None if weight is None else sum_of_products([(grad, weight.T)]))
            grads.append(None if values is None else outer(values, grad))
        return tuple(grads)

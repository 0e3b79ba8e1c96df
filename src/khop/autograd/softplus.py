"""The shifted softplus, whose first two derivatives each take one pass over memory.

A model of forces needs the second, which PyTorch builds from eight operators.
"""

from typing import Any

import torch
from torch import Tensor

from khop.kernels.dispatch import dispatched
from khop.kernels.reference import softplus as reference
from khop.runtime.watchers import is_plain

# PyTorch's operators are quicker to call.
_FEWEST_VALUES = 1 << 14
_values, _slope = dispatched(reference.softplus), dispatched(reference.softplus_slope)
_curve = dispatched(reference.softplus_curve)


def shifted_softplus(x: Tensor, beta: float, threshold: float, shift: float) -> Tensor:
    """Return ``softplus(x, beta, threshold) - shift`` for ``x`` (...)."""
    if (
        is_plain(x)
        and (x.is_cpu or x.is_cuda)
        and x.dtype in (torch.float32, torch.float64)
        and x.layout == torch.strided
        and x.numel() >= _FEWEST_VALUES
        and beta > 0
    ):
        return _Softplus.apply(x.contiguous(), beta, threshold, shift)
    return reference.softplus(x, beta, threshold, shift)


class _Softplus(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, beta: float, threshold: float, shift: float) -> Tensor:
        ctx.constants = beta, threshold
        ctx.save_for_backward(x)
        return _values(x, beta, threshold, shift)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        slope = _Slope.apply if is_plain(grad) else reference.softplus_slope
        x = ctx.saved_tensors[0].contiguous()
        return slope(x, grad.contiguous(), *ctx.constants), None, None, None


class _Slope(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, grad: Tensor, beta: float, threshold: float) -> Tensor:
        ctx.constants = beta, threshold
        ctx.save_for_backward(x, grad)
        return _slope(x, grad, beta, threshold)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> Any:
        curve = reference.softplus_curve if torch.is_grad_enabled() else _curve
        tensors = [tensor.contiguous() for tensor in (*ctx.saved_tensors, outer)]
        return *curve(tensors[0], tensors[1], tensors[2], *ctx.constants), None, None

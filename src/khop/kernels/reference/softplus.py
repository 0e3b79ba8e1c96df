"""The shifted softplus and its first two derivatives, each in one step."""

import torch
from torch import Tensor
from torch.nn import functional


def softplus(x: Tensor, beta: float, threshold: float, shift: float) -> Tensor:
    """Return ``softplus(x) - shift`` for ``x`` (...) of float32 or float64."""
    return functional.softplus(x, beta, threshold) - shift


def softplus_slope(x: Tensor, grad: Tensor, beta: float, threshold: float) -> Tensor:
    """Return ``grad`` (...) times the derivative at ``x`` (...)."""
    return grad * _slope(x, beta, threshold)


def softplus_curve(
    x: Tensor, grad: Tensor, outer: Tensor, beta: float, threshold: float
) -> tuple[Tensor, Tensor]:
    """Return the gradients of ``x`` and ``grad``, given that of ``softplus_slope``'s result."""
    slope = _slope(x, beta, threshold)
    return outer * grad * (beta * slope * (1 - slope)), outer * slope


def _slope(x: Tensor, beta: float, threshold: float) -> Tensor:
    return torch.where(x * beta > threshold, 1, torch.sigmoid(x * beta))

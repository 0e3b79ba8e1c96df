"""The shifted softplus and its first two derivatives, with a lane for each value."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._entries import grid_over, lane_items
from khop.kernels.gpu._launch import Kernel, same_dtype
from khop.kernels.gpu._powers import precise_exp


def softplus(x: Tensor, beta: float, threshold: float, shift: float) -> Tensor:
    """See the reference."""
    out = torch.empty_like(x)
    _values[grid_over(x.numel())](out, x, x.numel(), beta, threshold, shift)
    return out


def softplus_slope(x: Tensor, grad: Tensor, beta: float, threshold: float) -> Tensor:
    """See the reference."""
    out = torch.empty_like(x, dtype=same_dtype(x, grad))
    _derive[grid_over(x.numel())](None, out, x, None, grad, x.numel(), beta, threshold)
    return out


def softplus_curve(
    x: Tensor, grad: Tensor, outer: Tensor, beta: float, threshold: float
) -> tuple[Tensor, Tensor]:
    """See the reference."""
    to_x, to_grad = (torch.empty_like(x, dtype=same_dtype(x, grad, outer)) for _ in range(2))
    _derive[grid_over(x.numel())](to_x, to_grad, x, grad, outer, x.numel(), beta, threshold)
    return to_x, to_grad


@triton.jit
def _power(scaled: tl.tensor) -> tl.tensor:
    return precise_exp(-tl.abs(scaled))


@Kernel
def _values(
    out: tl.tensor,
    x: tl.tensor,
    count: tl.int64,
    beta: tl.float64,
    threshold: tl.float64,
    shift: tl.float64,
) -> None:
    place = lane_items()
    own = tl.load(x + place, place < count, 0)
    scaled = own * beta.to(own.dtype)
    power = _power(scaled)
    # log(1 + power), with the error that the sum has made divided out.
    rounded = (1 + power) - 1
    bend = tl.where(rounded == 0, power, tl.log(1 + power) * (power / rounded))
    smooth = (tl.where(scaled < 0, 0, scaled) + bend) / beta.to(own.dtype)
    value = tl.where(scaled > threshold.to(own.dtype), own, smooth)
    tl.store(out + place, value - shift.to(own.dtype), place < count)


@Kernel
def _derive(
    to_x: tl.tensor,
    sloped: tl.tensor,
    x: tl.tensor,
    grad: tl.tensor,
    outer: tl.tensor,
    count: tl.int64,
    beta: tl.float64,
    threshold: tl.float64,
) -> None:
    place = lane_items()
    live = place < count
    own, arriving = tl.load(x + place, live, 0), tl.load(outer + place, live, 0)
    scaled = own * beta.to(own.dtype)
    power, is_linear = _power(scaled), scaled > threshold.to(own.dtype)
    slope = tl.where(is_linear, 1, tl.where(scaled < 0, power, 1) / (1 + power))
    tl.store(sloped + place, arriving * slope, live)
    if to_x is not None:
        curve = tl.where(is_linear, 0, beta.to(own.dtype) * power / ((1 + power) * (1 + power)))
        tl.store(to_x + place, arriving * tl.load(grad + place, live, 0) * curve, live)

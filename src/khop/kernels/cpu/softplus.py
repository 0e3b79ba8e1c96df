"""The shifted softplus and its derivatives, from one exponential that cannot overflow."""

import functools
from typing import Any

from torch import Tensor

from khop.kernels.cpu._jit import inline, jit
from khop.kernels.cpu._lanes import exp, fma, where
from khop.kernels.cpu._memory import pointer
from khop.kernels.cpu._vector import full_like, load, store, zeros
from khop.runtime import buffers, threads

_LANES, _COST = 32, 4


def softplus(x: Tensor, beta: float, threshold: float, shift: float) -> Tensor:
    """See ``reference.softplus.softplus``."""
    out = buffers.empty(x.shape, x.dtype)
    _run(_values(2 * x.itemsize + 1), (x, out), beta, threshold, shift)
    return out


def softplus_slope(x: Tensor, grad: Tensor, beta: float, threshold: float) -> Tensor:
    """See ``reference.softplus.softplus_slope``."""
    out = buffers.empty(x.shape, x.dtype)
    _run(_slopes, (x, grad, out), beta, threshold)
    return out


def softplus_curve(
    x: Tensor, grad: Tensor, outer: Tensor, beta: float, threshold: float
) -> tuple[Tensor, Tensor]:
    """See ``reference.softplus.softplus_curve``."""
    outs = buffers.empty(x.shape, x.dtype), buffers.empty(x.shape, x.dtype)
    _run(_curves, (x, grad, outer, *outs), beta, threshold)
    return outs


def _run(kernel: Any, tensors: tuple[Tensor, ...], *numbers: float) -> None:
    arguments = (*map(pointer, tensors), *map(float, numbers))
    threads.run_range(kernel, tensors[0].numel(), _COST, *arguments)


@inline
def _scaled_and_decay(x: Any, at: int, count: int, beta: float) -> Any:
    """Return beta * x, and e to the minus of its size."""
    scaled = load(x, at, count, zeros(x, _LANES)) * beta
    return scaled, exp(where(scaled > 0, 0 - scaled, scaled))


@functools.cache
def _values(terms: int) -> Any:
    @jit
    def kernel(
        start: int, stop: int, x: Any, out: Any, beta: float, threshold: float, shift: float
    ) -> None:
        for at in range(start, stop, _LANES):
            scaled, decay = _scaled_and_decay(x, at, stop - at, beta)
            # log(1 + d) = 2 (z + z^3 / 3 + z^5 / 5 + ...), where z = d / (2 + d) is at most 1 / 3.
            z = decay / (2 + decay)
            series = full_like(z, 2 / (2 * terms - 1))
            for term in range(terms - 2, -1, -1):
                series = fma(series, z * z, 2 / (2 * term + 1))
            smooth = fma(series, z, where(scaled > 0, scaled, 0)) * (1 / beta)
            value = where(scaled > threshold, load(x, at, stop - at, z), smooth)
            store(out, at, stop - at, value - shift)

    return kernel


@jit
def _slopes(
    start: int, stop: int, x: Any, grad: Any, out: Any, beta: float, threshold: float
) -> None:
    for at in range(start, stop, _LANES):
        scaled, decay = _scaled_and_decay(x, at, stop - at, beta)
        slope = where(scaled > threshold, 1, where(scaled > 0, 1, decay) / (1 + decay))
        store(out, at, stop - at, slope * load(grad, at, stop - at, slope))


@jit
def _curves(
    start: int,
    stop: int,
    x: Any,
    grad: Any,
    outer: Any,
    to_x: Any,
    to_grad: Any,
    beta: float,
    threshold: float,
) -> None:
    for at in range(start, stop, _LANES):
        scaled, decay = _scaled_and_decay(x, at, stop - at, beta)
        inverse, factor = 1 / (1 + decay), load(outer, at, stop - at, decay)
        slope = where(scaled > threshold, 1, where(scaled > 0, 1, decay) * inverse)
        curve = where(scaled > threshold, 0, decay * inverse * inverse * beta)
        store(to_x, at, stop - at, factor * load(grad, at, stop - at, decay) * curve)
        store(to_grad, at, stop - at, factor * slope)

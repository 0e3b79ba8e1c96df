"""Sums of messages. A span of a row's sum stays in registers while its entries stream past."""

import functools
from typing import Any

from torch import Tensor

from khop.kernels.cpu._huge_rows import run_sums
from khop.kernels.cpu._jit import jit
from khop.kernels.cpu._lanes import fma, where
from khop.kernels.cpu._laps import (
    fetch,
    fetch_weight,
    fetch_weights,
    is_far,
    lanes_of,
    next_span,
    plan_laps,
    write,
)
from khop.kernels.cpu._long_sums import RUN, carry
from khop.kernels.cpu._memory import get, is_given, keep_rolled, pointer
from khop.kernels.cpu._messages import ONE_LINE_LANES, WHOLE_HEAD, plan_messages
from khop.kernels.cpu._narrow import COPIES_AHEAD, sum_narrow_copies, sum_scalars
from khop.kernels.cpu._vector import is_worth_streaming, zeros
from khop.runtime import buffers, threads


def spmm_sum(
    indptr: Tensor,
    indices: Tensor | None,
    eids: Tensor | None,
    op: str,
    x: Tensor,
    w: Tensor | None,
    mean: bool,
) -> Tensor:
    """See ``reference.spmm.spmm_sum``."""
    shape, (op, _, group), tiling, values, weights = plan_messages(indices, eids, op, x, w)
    if shape == (1, 1):
        kernel, cost = sum_scalars(op), threads.MISS // 2
    else:
        span, body, tail = plan_laps(tiling[1], x.dtype, group)
        kernel, cost = _sum_rows(op, body, tail, group), shape[0] * shape[1] + threads.MISS

    def run(bounds: Tensor, mean: bool, out: Tensor) -> None:
        if shape == (1, 1):
            layout: tuple[Any, ...] = (is_far(x, w),)
        else:
            streamed = is_worth_streaming(out, tiling[1], body) and span == body
            layout = (*tiling, span, is_far(x, w), streamed)
        arguments = (pointer(bounds), values, weights, *layout, mean, pointer(out))
        threads.run_rows(kernel, bounds, cost, *arguments)

    out = buffers.empty((indptr.shape[0] - 1, *shape), x.dtype)
    run_sums(run, indptr, (x if indices is None else indices).shape[0], mean, out)
    return out


@functools.cache
def _sum_rows(op: str, body_lanes: int, tail_lanes: int, group: int) -> Any:
    is_copy, is_product, is_rectified = op == "copy", op == "mul", op == "relu"
    is_narrow_copy = is_copy and body_lanes < ONE_LINE_LANES
    is_scaled, has_tail = group == WHOLE_HEAD, tail_lanes > 0
    body_lanes, tail_lanes, body_heads, tail_heads = lanes_of(body_lanes, tail_lanes, group)

    @jit
    def kernel(
        start: int,
        stop: int,
        indptr: Any,
        values: Any,
        weights: Any,
        heads: int,
        width: int,
        span: int,
        far: bool,
        streamed: bool,
        mean: bool,
        out: Any,
    ) -> None:
        final = get(indptr, stop) - 1 if far else -1
        roomy = get(indptr, stop) - COPIES_AHEAD
        lap = (zeros(out, body_lanes), zeros(out, tail_lanes), has_tail)
        few = (zeros(out, body_heads), zeros(out, tail_heads), has_tail)
        for row in range(start, stop):
            first, last = get(indptr, row), get(indptr, row + 1)
            head = column = 0
            while head < heads and width:
                body, tail, earlier_body, earlier_tail = lap[0], lap[1], lap[0], lap[1]
                run_end, begun = first + RUN, first
                if is_narrow_copy and last <= min(run_end, roomy) and is_given(values[1]):
                    begun = last
                    body, tail = sum_narrow_copies(values, first, last, head, column, span, lap)
                for p in range(begun, last):
                    keep_rolled()
                    if p == run_end:
                        earlier_body, body = carry(earlier_body, body)
                        earlier_tail, tail = carry(earlier_tail, tail)
                        run_end += RUN
                    a, b = fetch(values, p, final, head, column, span, lap)
                    if is_copy:
                        body, tail = body + a, tail + b
                        continue
                    if is_scaled:
                        v, w = fetch_weight(weights, p, final, head, lap)
                    else:
                        v, w = fetch_weights(weights, p, final, head, column, span, lap, few)
                    if is_product:
                        body, tail = fma(a, v, body), fma(b, w, tail)
                        continue
                    a, b = a + v, b + w
                    if is_rectified:
                        a, b = where(a <= 0, 0, a), where(b <= 0, 0, b)
                    body, tail = body + a, tail + b
                if last - first > RUN:
                    body, tail = body + earlier_body, tail + earlier_tail
                if mean:
                    body, tail = body / max(last - first, 1), tail / max(last - first, 1)
                at = (row * heads + head) * width + column
                write(out, at, span, body, tail, lap, streamed)
                head, column = next_span(head, column, width, span)

    return kernel

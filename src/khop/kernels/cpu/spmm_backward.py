"""Both gradients of a sum of messages. Each row of the result's gradient is read once for both."""

import functools
from typing import Any

from torch import Tensor

from khop.kernels.cpu._huge_rows import find_huge_rows
from khop.kernels.cpu._jit import jit
from khop.kernels.cpu._lanes import fma, group_sums, lane_sum, where
from khop.kernels.cpu._laps import (
    fetch,
    fetch_weight,
    fetch_weights,
    is_far,
    lanes_of,
    next_span,
    plan_laps,
    read,
    write,
)
from khop.kernels.cpu._long_sums import RUN, carry
from khop.kernels.cpu._memory import get, keep_rolled, pointer, prefetch, put
from khop.kernels.cpu._messages import AHEAD, WHOLE_HEAD, index_of, plan_messages
from khop.kernels.cpu._vector import first_lanes, zeros
from khop.kernels.cpu.sddmm import sddmm_row_dot
from khop.kernels.cpu.spmm import spmm_sum
from khop.runtime import buffers, threads


def spmm_backward(
    indptr: Tensor,
    indices: Tensor,
    eids: Tensor | None,
    op: str,
    x: Tensor,
    w: Tensor,
    grad: Tensor,
) -> tuple[Tensor, Tensor]:
    """See ``reference.spmm_backward.spmm_backward``."""
    shape, (_, _, group), tiling, arriving, weights = plan_messages(indices, eids, op, grad, w)
    span, body, tail = plan_laps(tiling[1], x.dtype, group, sets=2)
    if group == WHOLE_HEAD and (span != tiling[1] or find_huge_rows(indptr, len(indices))):
        # A dot product needs its whole head in the registers.
        grad_x = spmm_sum(indptr, indices, eids, op, grad, w, False)
        return grad_x, sddmm_row_dot(indptr, indices, eids, grad, x)
    grad_x, grad_w = buffers.empty(x.shape, x.dtype), buffers.empty(w.shape, w.dtype)
    arguments = (pointer(indptr), arriving, weights, *tiling, span, is_far(grad, w))
    tensors = (pointer(x), pointer(grad_x), pointer(grad_w))
    cost = 2 * shape[0] * shape[1] + threads.MISS
    threads.run_rows(_both(op, body, tail, group), indptr, cost, *arguments, *tensors)
    return grad_x, grad_w


@functools.cache
def _both(op: str, body_lanes: int, tail_lanes: int, group: int) -> Any:
    is_product, is_scaled, has_tail = op == "mul", group == WHOLE_HEAD, tail_lanes > 0
    body_lanes, tail_lanes, body_heads, tail_heads = lanes_of(body_lanes, tail_lanes, group)
    unit = max(group, 1)

    @jit
    def kernel(
        start: int,
        stop: int,
        indptr: Any,
        arriving: Any,
        weights: Any,
        heads: int,
        width: int,
        span: int,
        far: bool,
        x: Any,
        grad_x: Any,
        grad_w: Any,
    ) -> None:
        final = get(indptr, stop) - 1 if far else -1
        lap = (zeros(x, body_lanes), zeros(x, tail_lanes), has_tail)
        few = (zeros(x, body_heads), zeros(x, tail_heads), has_tail)
        in_body_too = first_lanes(body_lanes + tail_lanes - span, lap[1])
        for row in range(start, stop):
            first, last = get(indptr, row), get(indptr, row + 1)
            head = column = 0
            while head < heads and width:
                at = (row * heads + head) * width + column
                own_body, own_tail = read(x, at, span, lap)
                body, tail, earlier_body, earlier_tail = lap[0], lap[1], lap[0], lap[1]
                run_end = first + RUN
                for p in range(first, last):
                    keep_rolled()
                    if p == run_end:
                        earlier_body, body = carry(earlier_body, body)
                        earlier_tail, tail = carry(earlier_tail, tail)
                        run_end += RUN
                    a, b = fetch(arriving, p, final, head, column, span, lap)
                    if far:
                        soon = index_of(weights, min(p + AHEAD, final), head, column // unit)
                        prefetch(grad_w, soon)
                    to = index_of(weights, p, head, column // unit)
                    if is_scaled:
                        v, w = fetch_weight(weights, p, final, head, lap)
                        dot = lane_sum(a * own_body)
                        if has_tail:
                            dot += lane_sum(where(in_body_too, 0, b * own_tail))
                        put(grad_w, to, dot)
                        body, tail = fma(a, v, body), fma(b, w, tail)
                        continue
                    v, w = fetch_weights(weights, p, final, head, column, span, lap, few)
                    if is_product:
                        body, tail = fma(a, v, body), fma(b, w, tail)
                        a, b = a * own_body, b * own_tail
                    else:
                        a, b = where(own_body + v <= 0, 0, a), where(own_tail + w <= 0, 0, b)
                        body, tail = body + a, tail + b
                    by_body, by_tail = group_sums(a, unit), group_sums(b, unit)
                    write(grad_w, to, span // unit, by_body, by_tail, few, False)
                if last - first > RUN:
                    body, tail = body + earlier_body, tail + earlier_tail
                write(grad_x, at, span, body, tail, lap, False)
                head, column = next_span(head, column, width, span)

    return kernel

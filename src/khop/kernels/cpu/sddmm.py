"""A value for each edge, from the values at its ends."""

import functools
from typing import Any

from torch import Tensor

from khop.kernels.cpu._jit import jit
from khop.kernels.cpu._lanes import fma, group_sums, lane_sum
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
from khop.kernels.cpu._memory import id_at, pointer, prefetch, put
from khop.kernels.cpu._messages import (
    AHEAD,
    WHOLE_HEAD,
    load_values,
    packs_heads,
    plan_messages,
)
from khop.kernels.cpu._narrow import MOST_DOT_WIDTH, combine_scalars, short_dots
from khop.kernels.cpu._vector import is_worth_streaming, store, tile_lanes, zeros
from khop.runtime import buffers, threads


def sddmm_coo(
    lhs: Tensor, lhs_ids: Tensor | None, op: str, rhs: Tensor, rhs_ids: Tensor | None
) -> Tensor:
    """See ``reference.sddmm.sddmm_coo``."""
    num_edges = (lhs if lhs_ids is None else lhs_ids).shape[0]
    if lhs.shape[1:] == rhs.shape[1:] == (1, 1):
        out, cost = buffers.empty((num_edges, 1, 1), lhs.dtype), 1
        kernel = combine_scalars("add" if op == "add" else "mul")
        operands = (pointer(lhs), pointer(lhs_ids)), (pointer(rhs), pointer(rhs_ids))
        arguments: tuple[Any, ...] = (*operands, pointer(out))
    elif op == "dot":
        kernel, out, arguments = _plan_dots(None, lhs, lhs_ids, rhs, rhs_ids, None, num_edges)
        cost = out.shape[1] * lhs.shape[2]
    else:
        shape, (_, _, group), tiling, values, weights = plan_messages(
            lhs_ids, rhs_ids, op, lhs, rhs
        )
        span, body, tail = plan_laps(tiling[1], lhs.dtype, group)
        kernel, out = _combine(op, body, tail, group), buffers.empty((num_edges, *shape), lhs.dtype)
        streamed = is_worth_streaming(out, tiling[1], body) and span == body
        arguments = (values, weights, *tiling, span, is_far(lhs, rhs), streamed, pointer(out))
        cost = shape[0] * shape[1]
    threads.run_range(kernel, num_edges, 2 * cost + threads.MISS, *arguments)
    return out


def sddmm_row_dot(
    indptr: Tensor, indices: Tensor, eids: Tensor | None, x: Tensor, y: Tensor
) -> Tensor:
    """See ``reference.sddmm.sddmm_row_dot``."""
    kernel, out, arguments = _plan_dots(indptr, x, indices, y, None, eids, indices.shape[0])
    threads.run_rows(kernel, indptr, out.shape[1] * x.shape[2] + threads.MISS, *arguments)
    return out


def _plan_dots(
    indptr: Tensor | None,
    x: Tensor,
    x_ids: Tensor | None,
    y: Tensor,
    y_ids: Tensor | None,
    eids: Tensor | None,
    num_edges: int,
) -> tuple[Any, Tensor, tuple[Any, ...]]:
    """Prepare dots of ``x`` by entry and ``y`` by row. Without ``indptr`` each entry is a row."""
    (_, x_heads, width), y_heads = x.shape, y.shape[1]
    heads = y_heads if x_heads == 1 else x_heads
    out = buffers.empty((num_edges, heads, 1), x.dtype)
    lanes = tile_lanes(heads * width, x.dtype)
    if x_heads == y_heads > 1 and packs_heads(width, lanes):
        kernel = _packed_dots(lanes, width)
    elif 0 < width <= MOST_DOT_WIDTH:
        kernel = short_dots(width)
    else:
        lanes = tile_lanes(width, x.dtype)
        kernel = _dots(lanes, width > 0 and width % lanes == 0)
    by_entry = (pointer(x), pointer(x_ids), x_heads * width, width * (x_heads > 1))
    by_row = (pointer(y), pointer(y_ids), y_heads * width, width * (y_heads > 1))
    return (
        kernel,
        out,
        (pointer(indptr), by_entry, by_row, heads, width, pointer(eids), pointer(out)),
    )


@functools.cache
def _dots(lanes: int, has_whole_tiles: bool) -> Any:
    @jit
    def kernel(
        start: int,
        stop: int,
        indptr: Any,
        x: Any,
        y: Any,
        heads: int,
        width: int,
        eids: Any,
        out: Any,
    ) -> None:
        final, like = id_at(indptr, stop) - 1, zeros(out, lanes)
        # The last tile comes first, as it alone may be partial.
        tail = max(width - 1, 0) // lanes * lanes
        # A count that the compiler knows needs no mask.
        count = lanes if has_whole_tiles else width - tail
        for row in range(start, stop):
            for head in range(heads):
                own = load_values(y, row, stop - 1, head, tail, count, like)
                for p in range(id_at(indptr, row), id_at(indptr, row + 1)):
                    prefetch(out, id_at(eids, min(p + AHEAD, final)) * heads + head)
                    total = load_values(x, p, final, head, tail, count, like) * own
                    for column in range(0, tail, lanes):
                        value = load_values(x, p, final, head, column, lanes, like)
                        total = fma(
                            value, load_values(y, row, stop - 1, head, column, lanes, like), total
                        )
                    put(out, id_at(eids, p) * heads + head, lane_sum(total))

    return kernel


@functools.cache
def _packed_dots(lanes: int, group: int) -> Any:
    @jit
    def kernel(
        start: int,
        stop: int,
        indptr: Any,
        x: Any,
        y: Any,
        heads: int,
        width: int,
        eids: Any,
        out: Any,
    ) -> None:
        final, like = id_at(indptr, stop) - 1, zeros(out, lanes)
        for row in range(start, stop):
            for column in range(0, heads * width, lanes):
                count, head = min(heads * width - column, lanes), column // group
                own = load_values(y, row, stop - 1, 0, column, count, like)
                for p in range(id_at(indptr, row), id_at(indptr, row + 1)):
                    prefetch(out, id_at(eids, min(p + AHEAD, final)) * heads + head)
                    sums = group_sums(load_values(x, p, final, 0, column, count, like) * own, group)
                    store(out, id_at(eids, p) * heads + head, count // group, sums)

    return kernel


@functools.cache
def _combine(op: str, body_lanes: int, tail_lanes: int, group: int) -> Any:
    is_product, is_scaled, has_tail = op == "mul", group == WHOLE_HEAD, tail_lanes > 0
    body_lanes, tail_lanes, body_heads, tail_heads = lanes_of(body_lanes, tail_lanes, group)

    @jit
    def kernel(
        start: int,
        stop: int,
        values: Any,
        weights: Any,
        heads: int,
        width: int,
        span: int,
        far: bool,
        streamed: bool,
        out: Any,
    ) -> None:
        final = stop - 1 if far else -1
        lap = (zeros(out, body_lanes), zeros(out, tail_lanes), has_tail)
        few = (zeros(out, body_heads), zeros(out, tail_heads), has_tail)
        for edge in range(start, stop):
            head = column = 0
            while head < heads and width:
                a, b = fetch(values, edge, final, head, column, span, lap)
                if is_scaled:
                    v, w = fetch_weight(weights, edge, final, head, lap)
                else:
                    v, w = fetch_weights(weights, edge, final, head, column, span, lap, few)
                body, tail = (a * v, b * w) if is_product else (a + v, b + w)
                at = (edge * heads + head) * width + column
                write(out, at, span, body, tail, lap, streamed)
                head, column = next_span(head, column, width, span)

    return kernel

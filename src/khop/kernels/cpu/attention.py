"""Fused attention. A row's scores live in scratch space, and its features stay in the cache.

The backward pass needs only the operands. It walks the edges by destination, which repeats the
softmax and gives the destinations' gradients, and then by source. So each sum has one owner.
"""

import functools
import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from khop.kernels.cpu._attention_weights import (
    edge_factors,
    gain_of,
    recall_softmax,
    write_powers,
)
from khop.kernels.cpu._heads import (
    SHEET_SLACK,
    Tiling,
    plan_tile,
    sum_entries,
    sum_slopes,
    write_dots,
    write_sums,
)
from khop.kernels.cpu._jit import jit
from khop.kernels.cpu._lanes import fma, lane_sum, where
from khop.kernels.cpu._long_sums import carried
from khop.kernels.cpu._memory import get, id_at, is_given, keep_rolled, pointer, put
from khop.kernels.cpu._vector import first_lanes, load, store, tile_lanes, zeros
from khop.kernels.reference.attention import Operands, Rows, Settings, dropout_rule
from khop.runtime import buffers, threads

# The gradient of ``attn`` is summed within parts and then across them, so their number must not
# depend on the threads.
_PART_WORK, _MOST_PARTS = 1 << 21, 256


class _Plan:
    """The constants and the arguments that both passes take."""

    def __init__(self, operands: Operands, settings: Settings) -> None:
        values, (score, constant, dropout, key) = operands.messages(), settings
        (_, heads, width), key_width = values.shape, operands.src.shape[2]
        self.dtype, self.wide = values.dtype, torch.promote_types(values.dtype, torch.float32)
        lanes = min(max(1 << (heads - 1).bit_length(), 4), tile_lanes(1, self.dtype))
        value_tile = plan_tile(heads, width, self.dtype)
        key_tile = value_tile if score == "additive" else plan_tile(heads, key_width, self.dtype)
        self.constants = (score, lanes, key_tile, value_tile)
        self.stride = -(-heads // lanes) * lanes
        self.cost = heads * (width + key_width) + 2 * threads.MISS
        above, below = {"additive": (1, constant), "dot": (constant, constant)}.get(score, (1, 1))
        gate = (pointer(operands.attn, self.wide), float(constant))
        self.arguments = (
            (heads, key_width, width, self.stride),
            (float(above), float(below)),
            gate,
        )
        weight_heads = 0 if operands.weights is None else operands.weights.shape[1]
        weights = pointer(operands.weights, self.wide)
        self.edges = (weights, weight_heads, key, *dropout_rule(dropout))

    def run(self, kernel: Any, rows: Rows, sheets: int, *args: Any, sums: int = 0) -> Tensor:
        """Run ``kernel`` over ``rows``, and return the ``sums`` numbers of each part."""
        indptr, indices, eids = rows
        offsets = indptr.numpy()
        bounds = _cut_rows(offsets, self.cost)
        totals = torch.zeros((len(bounds) - 1, sums), dtype=self.wide, device="cpu")
        edges = (pointer(eids, indices.dtype), *self.edges)
        shared = (pointer(indptr), pointer(indices), edges, *self.arguments, *args)

        def run_parts(first: int, last: int) -> None:
            most = int(np.diff(offsets[bounds[first] : bounds[last] + 1]).max(initial=0))
            size = most * self.stride + SHEET_SLACK
            scratch = buffers.empty((sheets, size), self.wide)
            spaces = _row_pointers(scratch)
            for part, total in enumerate(_row_pointers(totals[first:last]), first):
                kernel(bounds[part], bounds[part + 1], spaces, total, *shared)

        threads.run_range(run_parts, len(bounds) - 1, _PART_WORK)
        return totals


def _row_pointers(table: Tensor) -> tuple[tuple[int, Any], ...]:
    (address, sample), step = pointer(table), table.shape[1] * table.itemsize
    return tuple([(address + row * step, sample) for row in range(table.shape[0])])


def _cut_rows(offsets: np.ndarray, cost: int) -> list[int]:
    rows, entries = len(offsets) - 1, int(offsets[-1])
    parts = min((rows + entries) * cost // _PART_WORK, _MOST_PARTS)
    if parts < 2:
        return [0, rows]
    cuts = np.searchsorted(offsets, (np.arange(parts) * entries // parts).astype(offsets.dtype))
    # Rows cost something even when empty, so a long run of them is cut as well.
    evenly = range(0, rows, (rows + entries) // parts + 1)
    return sorted(set(itertools.chain(cuts.tolist(), evenly, [rows])))


def attend(
    indptr: Tensor,
    indices: Tensor,
    eids: Tensor | None,
    operands: Operands,
    settings: Settings,
    get_attention: bool,
) -> tuple[Tensor, Tensor]:
    """See ``reference.attention.attend``."""
    plan, values = _Plan(operands, settings), operands.messages()
    out = buffers.empty((indptr.shape[0] - 1, *values.shape[1:]), plan.dtype)
    attention = buffers.empty((indices.shape[0] * get_attention, values.shape[1], 1), plan.dtype)
    tensors = (operands.dst, operands.src, values, out, attention if get_attention else None)
    pointers = [pointer(tensor, plan.dtype) for tensor in tensors]
    plan.run(_forward(*plan.constants), (indptr, indices, eids), 1, *pointers)
    return out, attention


def attend_backward(
    grad: Tensor,
    grad_attention: Tensor | None,
    by_dst: Rows,
    by_src: Rows,
    operands: Operands,
    settings: Settings,
) -> Operands:
    """See ``reference.attention.attend_backward``."""
    plan = _Plan(operands, settings)
    grads = Operands._make(x if x is None else buffers.empty(x.shape, x.dtype) for x in operands)
    stats = buffers.empty((grad.shape[0], 3, grad.shape[1]), plan.wide)
    kernel, sums = _backward(*plan.constants), 0 if grads.attn is None else grads.attn.numel()
    dst_side, src_side = (operands.dst, grad), (operands.src, operands.messages())
    shared = (
        pointer(grad_attention, plan.dtype),
        pointer(stats),
        pointer(grads.weights, plan.wide),
        pointer(grads.messages()),
        operands.values is None,
    )

    def walk(rows: Rows, by_source: bool, *tensors: Tensor) -> Tensor:
        return plan.run(kernel, rows, 3, by_source, *map(pointer, tensors), *shared, sums=sums)

    from_dst = walk(by_dst, False, *dst_side, *src_side, grads.dst)
    from_src = walk(by_src, True, *src_side, *dst_side, grads.src)
    if grads.attn is not None:
        # NumPy adds in one order, whatever the threads.
        grads.attn.view(-1).numpy()[:] = from_dst.numpy().sum(0) + from_src.numpy().sum(0)
    return grads


@functools.cache
def _forward(score: str, lanes: int, for_keys: Tiling, for_values: Tiling) -> Any:
    (key_lanes, key_heads, keys_fill), (value_lanes, value_heads, values_fill) = (
        for_keys,
        for_values,
    )
    is_additive, is_gated = score == "additive", score == "gatv2"
    key_group, value_group = key_lanes // key_heads, value_lanes // value_heads

    @jit
    def kernel(
        start: int,
        stop: int,
        scratch: Any,
        unused: Any,
        indptr: Any,
        indices: Any,
        edges: Any,
        sizes: Any,
        gains: Any,
        gate: Any,
        dst: Any,
        src: Any,
        values: Any,
        out: Any,
        attention: Any,
    ) -> None:
        heads, key_width, width, stride = sizes
        sheet, few, final = (scratch[0], heads, stride), zeros(out, lanes), get(indptr, stop) - 1
        key_tile = (zeros(out, key_lanes), zeros(out, key_heads), zeros(out, key_group), keys_fill)
        value_tile = (
            zeros(out, value_lanes),
            zeros(out, value_heads),
            zeros(out, value_group),
            values_fill,
        )
        for row in range(start, stop):
            first, last = get(indptr, row), get(indptr, row + 1)
            walk = (indices, first, last, final)
            if is_additive:
                write_sums(sheet, walk, dst, row, src, few)
            elif is_gated:
                write_dots(sheet, walk, dst, row, src, key_width, key_tile, gate)
            else:
                write_dots(sheet, walk, dst, row, src, key_width, key_tile, None)
            for head in range(0, heads, lanes):
                _, inverse = write_powers(sheet, sheet, last - first, head, gains, few)
                for p in range(first, last):
                    keep_rolled()
                    at = (p - first) * stride + head
                    kept, weight = edge_factors(edges, p, final, head, heads, few)
                    share = load(sheet[0], at, lanes, few) * inverse * (kept * weight)
                    store(sheet[0], at, lanes, share)
                    if is_given(attention):
                        store(attention, id_at(edges[0], p) * heads + head, heads - head, share)
            sum_entries(out, row, sheet, walk, values, width, value_tile, False)

    return kernel


@functools.cache
def _backward(score: str, lanes: int, for_keys: Tiling, for_values: Tiling) -> Any:
    (key_lanes, key_heads, keys_fill), (value_lanes, value_heads, values_fill) = (
        for_keys,
        for_values,
    )
    is_additive, is_gated = score == "additive", score == "gatv2"
    key_group, value_group = key_lanes // key_heads, value_lanes // value_heads

    @jit
    def kernel(
        start: int,
        stop: int,
        scratch: Any,
        grad_attn: Any,
        indptr: Any,
        indices: Any,
        edges: Any,
        sizes: Any,
        gains: Any,
        gate: Any,
        by_source: bool,
        own_key: Any,
        own: Any,
        keys: Any,
        others: Any,
        grad_key: Any,
        grad_attention: Any,
        stats: Any,
        grad_weights: Any,
        grad_values: Any,
        is_shared: bool,
    ) -> None:
        # Of ``own`` and ``others``, one is the values and one the gradient of the result.
        (heads, key_width, width, stride), eids, weight_heads = sizes, edges[0], edges[2]
        # ``scores`` ends as the raw scores' gradient, and ``shares`` as the attention.
        scores, pulls = (scratch[0], heads, stride), (scratch[1], heads, stride)
        shares, few, final = (scratch[2], heads, stride), zeros(own, lanes), get(indptr, stop) - 1
        key_tile = (zeros(own, key_lanes), zeros(own, key_heads), zeros(own, key_group), keys_fill)
        value_tile = (
            zeros(own, value_lanes),
            zeros(own, value_heads),
            zeros(own, value_group),
            values_fill,
        )
        for row in range(start, stop):
            first, last = get(indptr, row), get(indptr, row + 1)
            walk = (indices, first, last, final)
            if is_additive:
                write_sums(scores, walk, own_key, row, keys, few)
            elif is_gated:
                write_dots(scores, walk, own_key, row, keys, key_width, key_tile, gate)
            else:
                write_dots(scores, walk, own_key, row, keys, key_width, key_tile, None)
            write_dots(pulls, walk, own, row, others, width, value_tile, None)
            for head in range(0, heads, lanes):
                count, peak, inverse, mean, total = heads - head, few, few, few, few
                earlier_mean = earlier = few
                if not by_source:
                    peak, inverse = write_powers(shares, scores, last - first, head, gains, few)
                for p in range(first, last):
                    keep_rolled()
                    at, edge = (p - first) * stride + head, id_at(eids, p)
                    raw, pull = load(scores[0], at, count, few), load(pulls[0], at, count, few)
                    if is_given(grad_attention):
                        pull += load(grad_attention, edge * heads + head, count, few)
                    gain = gain_of(raw, gains)
                    kept, weight = edge_factors(edges, p, final, head, heads, few)
                    if by_source:
                        softmax, mean = recall_softmax(stats, walk, p, head, heads, raw * gain)
                        store(shares[0], at, lanes, softmax * (kept * weight))
                        slope = softmax * gain * (pull * (kept * weight) - mean)
                        store(scores[0], at, lanes, slope)
                        earlier, total = carried(earlier, total, p - first)
                        total += slope
                        continue
                    softmax = load(shares[0], at, lanes, few) * inverse
                    if weight_heads > 1:
                        store(grad_weights, edge * heads + head, count, softmax * kept * pull)
                    elif weight_heads:
                        part = where(first_lanes(count, few), softmax * kept * pull, few)
                        before = get(grad_weights, edge) if head else 0
                        put(grad_weights, edge, before + lane_sum(part))
                    pull *= kept * weight
                    earlier_mean, mean = carried(earlier_mean, mean, p - first)
                    mean = fma(softmax, pull, mean)
                    store(scores[0], at, lanes, softmax * gain)
                    store(pulls[0], at, lanes, pull)
                if not by_source:
                    mean += earlier_mean
                    for entry in range(last - first):
                        keep_rolled()
                        earlier, total = carried(earlier, total, entry)
                        at = entry * stride + head
                        centred = load(pulls[0], at, lanes, few) - mean
                        slope = load(scores[0], at, lanes, few) * centred
                        store(scores[0], at, lanes, slope)
                        total += slope
                    store(stats, row * 3 * heads + head, count, peak)
                    store(stats, (row * 3 + 1) * heads + head, count, inverse)
                    store(stats, (row * 3 + 2) * heads + head, count, mean)
                if is_additive:
                    store(grad_key, row * heads + head, count, earlier + total)
            if is_gated:
                sum_slopes(
                    grad_key, row, scores, walk, own_key, keys, key_width, key_tile, gate, grad_attn
                )
            elif not is_additive:
                sum_entries(grad_key, row, scores, walk, keys, key_width, key_tile, False)
            if by_source:
                sum_entries(grad_values, row, shares, walk, others, width, value_tile, is_shared)

    return kernel

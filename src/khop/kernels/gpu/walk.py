"""Random walks, with a lane for each. They take the same steps as the CPU's."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._launch import Kernel, ceil_div
from khop.kernels.gpu._random import draw_bits, draw_uniform, stream_of
from khop.kernels.gpu._tiles import ids_at
from khop.kernels.reference.walk import BAD_WEIGHT, DEAD_END, MOST_REJECTIONS, Edges, biases

# One warp, since all lanes of a program wait for its longest row.
_LANES = 32
_DEAD_END, _BAD_WEIGHT, _MOST_REJECTIONS = map(
    tl.constexpr, (DEAD_END, BAD_WEIGHT, MOST_REJECTIONS)
)


def walk_paths(
    relations: Sequence[Edges], path: Tensor, stops: Tensor, starts: Tensor, key: int, ids: bool
) -> tuple[Tensor, Tensor | None, bool]:
    """See ``reference.walk``. Each run of steps along one relation is one launch."""
    count, length = starts.shape[0], path.shape[0]
    traces, taken, faults = _results(starts, length, ids)
    first, stops = 0, stops.to(starts.device, non_blocking=True)
    for relation, steps in itertools.groupby(path.tolist()):
        stop = first + len(list(steps))
        plan = (stops, count, length, first, stop, key, _LANES)
        _walk[ceil_div(count, _LANES),](
            traces, taken, faults, *relations[relation], *plan, num_warps=1
        )
        first = stop
    return traces, taken, all(edges[3] is None for edges in relations) or not faults.item()


def walk_second_order(
    edges: Edges,
    incoming: tuple[Tensor, Tensor],
    starts: Tensor,
    length: int,
    p: float,
    q: float,
    key: int,
) -> tuple[Tensor, Tensor | None, bool]:
    """See ``reference.walk``."""
    count, (traces, taken, faults) = starts.shape[0], _results(starts, length, True)
    plan = (*biases(p, q), count, length, key, _LANES)
    _walk_biased[ceil_div(count, _LANES),](
        traces, taken, faults, *edges, *incoming, *plan, num_warps=1
    )
    return traces, taken, edges[3] is None or not faults.item()


def _results(starts: Tensor, length: int, ids: bool) -> tuple[Tensor, Tensor | None, Tensor]:
    traces = starts.new_empty((starts.shape[0], length + 1))
    traces[:, 0] = starts
    taken = starts.new_empty((starts.shape[0], length)) if ids else None
    return traces, taken, starts.new_zeros(1, dtype=torch.int32)


class _Bias(NamedTuple):
    """Each lane's previous node and the span of its in-edges, and node2vec's three factors."""

    previous: tl.tensor
    sources: tl.tensor
    first: tl.tensor
    degree: tl.tensor
    back: tl.tensor
    near: tl.tensor
    away: tl.tensor


@triton.jit
def _span(indptr: tl.tensor, node: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    first = tl.load(indptr + node, live, 0).to(tl.int64)
    return first, tl.load(indptr + node + 1, live, 0).to(tl.int64) - first


@triton.jit
def _weight(weights: tl.tensor, eids: tl.tensor, position: tl.tensor, live: tl.tensor) -> tl.tensor:
    return tl.load(weights + ids_at(eids, position, live), live, 0).to(tl.float64)


@triton.jit
def _next_position(
    stream: tl.tensor,
    draw: tl.tensor,
    first: tl.tensor,
    degree: tl.tensor,
    eids: tl.tensor,
    weights: tl.tensor,
) -> tl.tensor:
    if weights is None:
        found = first + draw_bits(stream, draw) % tl.maximum(degree, 1)
        found = tl.where(degree > 0, found, _DEAD_END)
    else:
        longest, total = tl.max(degree, 0), tl.zeros(degree.shape, tl.float64)
        is_valid = degree >= 0
        for rank in range(longest):
            weight = _weight(weights, eids, first + rank, rank < degree)
            total, is_valid = total + weight, is_valid & (weight >= 0)
        target, is_valid = draw_uniform(stream, draw) * total, is_valid & (total - total == 0)
        found, total = tl.full(degree.shape, _DEAD_END, tl.int64), tl.zeros_like(total)
        for rank in range(longest):
            is_open = (rank < degree) & (found < 0)
            total += _weight(weights, eids, first + rank, is_open)
            found = tl.where(is_open & (total >= target) & (total > 0), first + rank, found)
        found = tl.where(is_valid, found, _BAD_WEIGHT)
    return found


@triton.jit
def _take(
    traces: tl.tensor,
    taken: tl.tensor,
    faults: tl.tensor,
    indices: tl.tensor,
    eids: tl.tensor,
    position: tl.tensor,
    walk: tl.tensor,
    place: tl.tensor,
    live: tl.tensor,
) -> tl.tensor:
    """Write a step, which is at ``place`` among those of all walks, and return the new nodes."""
    node = tl.load(indices + position, position >= 0, _DEAD_END).to(tl.int64)
    tl.store(traces + place + walk + 1, node, live)
    if taken is not None:
        eid = ids_at(eids, position, position >= 0)
        tl.store(taken + place, tl.where(position >= 0, eid, _DEAD_END), live)
    tl.store(faults + tl.zeros_like(walk), 1, position == _BAD_WEIGHT)
    return node


@Kernel
def _walk(
    traces: tl.tensor,
    taken: tl.tensor,
    faults: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    eids: tl.tensor,
    weights: tl.tensor,
    stops: tl.tensor,
    count: tl.int64,
    length: tl.int64,
    first_step: tl.int64,
    stop_step: tl.int64,
    key: tl.int64,
    LANES: tl.constexpr,
) -> None:
    walk = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    live, stream = walk < count, stream_of(key, walk)
    node = tl.load(traces + walk * (length + 1) + first_step, live, _DEAD_END).to(tl.int64)
    for step in range(first_step, stop_step):
        goes_on = (node >= 0) & (draw_uniform(stream, 2 * step + 1) >= tl.load(stops + step))
        first, degree = _span(indptr, node, goes_on)
        position = _next_position(stream, 2 * step, first, degree, eids, weights)
        node = _take(
            traces, taken, faults, indices, eids, position, walk, walk * length + step, live
        )


@triton.jit
def _factor(bias: _Bias, node: tl.tensor, live: tl.tensor) -> tl.tensor:
    at, size = bias.first, tl.where(live, bias.degree, 0)
    while tl.max(size, 0) > 0:
        half = size // 2
        at += tl.where(tl.load(bias.sources + at + half, size > 0, 0) < node, size - half, 0)
        size = half
    is_near = tl.load(bias.sources + at, live & (at < bias.first + bias.degree), -1) == node
    return tl.where(node == bias.previous, bias.back, tl.where(is_near, bias.near, bias.away))


@Kernel
def _walk_biased(
    traces: tl.tensor,
    taken: tl.tensor,
    faults: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    eids: tl.tensor,
    weights: tl.tensor,
    in_indptr: tl.tensor,
    sources: tl.tensor,
    back: tl.float64,
    near: tl.float64,
    away: tl.float64,
    count: tl.int64,
    length: tl.int64,
    key: tl.int64,
    LANES: tl.constexpr,
) -> None:
    walk = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    live = walk < count
    node = tl.load(traces + walk * (length + 1), live, _DEAD_END).to(tl.int64)
    previous = tl.full(node.shape, _DEAD_END, tl.int64)
    for step in range(length):
        stream = stream_of(stream_of(key, walk), step)
        first, degree = _span(indptr, node, node >= 0)
        first_in, degree_in = _span(in_indptr, previous, previous >= 0)
        bias = _Bias(previous, sources, first_in, degree_in, back, near, away)
        position, trial = tl.full(node.shape, _DEAD_END, tl.int64), tl.zeros_like(length)
        # A lane that has its step goes on with an empty row.
        while (tl.max(degree, 0) > 0) & (trial < _MOST_REJECTIONS):
            tried = _next_position(stream, 2 * trial, first, degree, eids, weights)
            is_judged = (tried >= 0) & (previous >= 0)
            factor = _factor(bias, tl.load(indices + tried, is_judged, 0), is_judged)
            is_rejected = is_judged & (draw_uniform(stream, 2 * trial + 1) >= factor)
            position = tl.where((degree > 0) & ~is_rejected, tried, position)
            degree = tl.where(is_rejected, degree, 0)
            trial += 1
        total = tl.zeros(node.shape, tl.float64)
        for rank in range(tl.max(degree, 0)):
            inside = rank < degree
            weight = _factor(bias, tl.load(indices + first + rank, inside, 0), inside)
            if weights is not None:
                weight *= _weight(weights, eids, first + rank, inside)
            total += weight
            level = draw_uniform(stream, 2 * _MOST_REJECTIONS + rank) * total
            position = tl.where(inside & (level < weight), first + rank, position)
        previous = node
        node = _take(
            traces, taken, faults, indices, eids, position, walk, walk * length + step, live
        )

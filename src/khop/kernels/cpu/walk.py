"""Random walks. A group of them advances together, so that their cache misses overlap."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from khop.kernels.cpu._jit import inline, jit
from khop.kernels.cpu._memory import get, id_at, is_given, pointer, prefetch, put
from khop.kernels.cpu._random import draw_below, draw_uniform, stream_of
from khop.kernels.cpu._search import first_at_least
from khop.kernels.reference.walk import BAD_WEIGHT, DEAD_END, MOST_REJECTIONS, Edges, biases
from khop.runtime import buffers, threads

_GROUP = 32


def walk_paths(
    relations: Sequence[Edges], path: Tensor, stops: Tensor, starts: Tensor, key: int, ids: bool
) -> tuple[Tensor, Tensor | None, bool]:
    """See ``reference.walk``."""
    count, length = starts.shape[0], path.shape[0]
    traces = buffers.empty((count, length + 1), starts.dtype)
    taken = buffers.empty((count, length), starts.dtype) if ids else None
    traces[:, 0], faults = starts, torch.zeros(1, dtype=torch.int64, device="cpu")
    if length:
        addresses = [[pointer(array)[0] for array in edges] for edges in relations]
        table = torch.tensor(addresses, device="cpu")
        weights = next((edges[3] for edges in relations if edges[3] is not None), None)
        samples = (pointer(relations[0][1])[1], pointer(weights, torch.float32)[1])
        plan = (pointer(table), *samples, pointer(path), pointer(stops), length, key)
        results = (pointer(traces), pointer(taken, starts.dtype), pointer(faults))
        threads.run_range(_walk, count, 2 * threads.MISS * length, *plan, *results)
    return traces, taken, not faults.item()


@inline
def _next_position(stream: Any, draw: int, first: int, end: int, eids: Any, weights: Any) -> int:
    """Choose among the positions ``first:end``, in proportion to their weights if there are any."""
    if first == end:
        return DEAD_END
    if not is_given(weights):
        return first + draw_below(stream, draw, end - first)
    total, valid = 0.0, True
    for position in range(first, end):
        weight = get(weights, id_at(eids, position))
        total, valid = total + weight, valid & (weight >= 0)
    if not valid or total - total != 0:
        return BAD_WEIGHT
    target, total = draw_uniform(stream, draw) * total, 0.0
    for position in range(first, end):
        total += get(weights, id_at(eids, position))
        if total >= target and total > 0:
            return position
    return DEAD_END


@jit
def _walk(
    start: int,
    stop: int,
    table: Any,
    index: Any,
    real: Any,
    path: Any,
    stops: Any,
    length: int,
    key: int,
    traces: Any,
    taken: Any,
    faults: Any,
) -> None:
    for group in range(start, stop, _GROUP):
        for step in range(length):
            row, later = 4 * get(path, step), 4 * get(path, min(step + 1, length - 1))
            indptr, indices = (get(table, row), index), (get(table, row + 1), index)
            eids, weights = (get(table, row + 2), index), (get(table, row + 3), real)
            chance = get(stops, step)
            for walk in range(group, min(group + _GROUP, stop)):
                at, stream, position = walk * (length + 1) + step, stream_of(key, walk), DEAD_END
                node = get(traces, at)
                if node >= 0 and not (chance > 0 and draw_uniform(stream, 2 * step + 1) < chance):
                    first, end = get(indptr, node), get(indptr, node + 1)
                    position = _next_position(stream, 2 * step, first, end, eids, weights)
                    prefetch(indices, position)
                    if is_given(taken):
                        prefetch(eids, position)
                if position == BAD_WEIGHT:
                    put(faults, 0, 1)
                # The position waits in the next node's place until its cache line arrives.
                put(traces, at + 1, position)
            for walk in range(group, min(group + _GROUP, stop)):
                at = walk * (length + 1) + step + 1
                position = get(traces, at)
                node = get(indices, position) if position >= 0 else DEAD_END
                put(traces, at, node)
                prefetch((get(table, later), index), node)
                if is_given(taken):
                    eid = id_at(eids, position) if position >= 0 else DEAD_END
                    put(taken, walk * length + step, eid)


def walk_second_order(
    edges: Edges,
    incoming: tuple[Tensor, Tensor],
    starts: Tensor,
    length: int,
    p: float,
    q: float,
    key: int,
) -> tuple[Tensor, Tensor, bool]:
    """See ``reference.walk``."""
    count, (indptr, indices, eids, weights) = starts.shape[0], edges
    traces = buffers.empty((count, length + 1), starts.dtype).fill_(DEAD_END)
    taken = buffers.empty((count, length), starts.dtype).fill_(DEAD_END)
    traces[:, 0], faults = starts, torch.zeros(1, dtype=torch.int64, device="cpu")
    graph: Any = (pointer(indptr), pointer(indices), pointer(eids, indices.dtype))
    graph += tuple(map(pointer, incoming))
    plan = (pointer(weights, torch.float32), biases(p, q), length, key)
    results = (pointer(traces), pointer(taken), pointer(faults))
    threads.run_range(_walk_biased, count, 8 * threads.MISS * length, graph, *plan, *results)
    return traces, taken, not faults.item()


@inline
def _factor(graph: Any, factors: Any, previous: int, node: int) -> float:
    """Return the bias for going back, staying next to ``previous``, or moving away."""
    if node == previous:
        return factors[0]
    indptr, ascending = graph[3], graph[4]
    end = get(indptr, previous + 1)
    place = first_at_least(ascending, get(indptr, previous), end, node)
    return factors[1] if place < end and get(ascending, place) == node else factors[2]


@inline
def _biased_position(
    stream: Any, graph: Any, weights: Any, factors: Any, previous: int, node: int
) -> int:
    indptr, indices, eids, _, _ = graph
    first, end = get(indptr, node), get(indptr, node + 1)
    for trial in range(MOST_REJECTIONS):
        position = _next_position(stream, 2 * trial, first, end, eids, weights)
        if position < 0 or previous < 0:
            return position
        level, candidate = draw_uniform(stream, 2 * trial + 1), get(indices, position)
        if level < min(factors) or level < _factor(graph, factors, previous, candidate):
            return position
    total, chosen = 0.0, DEAD_END
    for position in range(first, end):
        weight = _factor(graph, factors, previous, get(indices, position))
        weight *= get(weights, id_at(eids, position)) if is_given(weights) else 1.0
        total += weight
        if draw_uniform(stream, 2 * MOST_REJECTIONS + position - first) * total < weight:
            chosen = position
    return chosen


@jit
def _walk_biased(
    start: int,
    stop: int,
    graph: Any,
    weights: Any,
    factors: Any,
    length: int,
    key: int,
    traces: Any,
    taken: Any,
    faults: Any,
) -> None:
    indptr, indices, eids, _, _ = graph
    for group in range(start, stop, _GROUP):
        for step in range(length):
            for walk in range(group, min(group + _GROUP, stop)):
                node = max(get(traces, walk * (length + 1) + step), 0)
                prefetch(indices, get(indptr, node))
                prefetch(eids, get(indptr, node))
            for walk in range(group, min(group + _GROUP, stop)):
                at = walk * (length + 1) + step
                node, previous = get(traces, at), get(traces, at - 1) if step else DEAD_END
                if node < 0:
                    continue
                stream = stream_of(stream_of(key, walk), step)
                position = _biased_position(stream, graph, weights, factors, previous, node)
                if position == BAD_WEIGHT:
                    put(faults, 0, 1)
                elif position >= 0:
                    put(traces, at + 1, get(indices, position))
                    put(taken, walk * length + step, id_at(eids, position))
                    prefetch(indptr, get(indices, position))

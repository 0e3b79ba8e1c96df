"""Steps of attention that turn one row's scores into weights, for a vector of heads at a time.

``_heads`` explains sheets and walks. ``gains`` is the pair of factors on positive and on other raw
scores. ``edges`` is (edge ids, weights, their heads, key, least kept draw, factor on the kept).
``stats`` holds (num_dst, 3, H): the peak score, 1 / the sum of powers, and the mean gradient.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from khop.kernels.cpu._halves import constant
from khop.kernels.cpu._heads import AHEAD
from khop.kernels.cpu._jit import inline
from khop.kernels.cpu._lanes import exp, maximum, where
from khop.kernels.cpu._long_sums import carried
from khop.kernels.cpu._memory import get, id_at, is_given, keep_rolled, prefetch, prefetch_span
from khop.kernels.cpu._random import stream_of
from khop.kernels.cpu._vector import Vector, emit_splat, full_like, load, num_lanes, store
from khop.rng import GAMMA, LAST_SHIFT, MIX_STEPS


@intrinsic
def _draws(typing: Any, stream: Any, first: Any, like: Any) -> Any:
    """Return the top 53 bits of a stream's draws, from the ``first`` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(ir.IntType(64), like.lanes)
        base = builder.add(args[0], builder.mul(args[1], words.element(GAMMA)))
        steps = [words.element((lane + 1) * GAMMA % 2**64) for lane in range(like.lanes)]
        word = builder.add(emit_splat(builder, base, like.lanes), ir.Constant(words, steps))
        for shift, factor in MIX_STEPS:
            word = builder.xor(word, builder.lshr(word, constant(words, shift)))
            word = builder.mul(word, constant(words, factor))
        word = builder.xor(word, builder.lshr(word, constant(words, LAST_SHIFT)))
        return builder.lshr(word, constant(words, 11))

    return Vector(types.int64, like.lanes)(types.uint64, types.int64, like), emit


@inline
def gain_of(raw: Any, gains: Any) -> Any:
    """Return the factor from each raw score to the score, which is also its derivative."""
    return where(raw > 0, full_like(raw, gains[0]), full_like(raw, gains[1]))


@inline
def write_powers(powers: Any, raws: Any, entries: int, head: int, gains: Any, few: Any) -> Any:
    """Write exp(score - peak), and return the peak and 1 / their sum."""
    scratch, heads, stride = raws
    peak, earlier, total = full_like(few, -math.inf), few, few
    for entry in range(entries):
        keep_rolled()
        raw = load(scratch, entry * stride + head, heads - head, few)
        peak = maximum(raw * gain_of(raw, gains), peak)
    for entry in range(entries):
        keep_rolled()
        raw = load(scratch, entry * stride + head, heads - head, few)
        power = exp(raw * gain_of(raw, gains) - peak)
        store(powers[0], entry * stride + head, num_lanes(few), power)
        earlier, total = carried(earlier, total, entry)
        total += power
    return peak, 1 / (earlier + total)


@inline
def recall_softmax(stats: Any, walk: Any, p: int, head: int, heads: int, score: Any) -> Any:
    """Return the softmax of ``score`` and the mean gradient, from the entry's destination."""
    indices, _, _, final = walk
    prefetch_span(stats, get(indices, min(p + AHEAD, final)) * 3 * heads, 3 * heads)
    at, count = get(indices, p) * 3 * heads + head, heads - head
    power = exp(score - load(stats, at, count, score))
    return power * load(stats, at + heads, count, score), load(stats, at + 2 * heads, count, score)


@inline
def edge_factors(edges: Any, p: int, final: int, head: int, heads: int, few: Any) -> Any:
    """Return the dropout factors and the weights of an entry."""
    eids, weights, weight_heads, key, least, scale = edges
    kept = weight = full_like(few, 1)
    if least > 0:
        draws = _draws(stream_of(key, id_at(eids, p)), head, few)
        kept = where(draws >= least, full_like(few, scale), few)
    if is_given(weights):
        prefetch(weights, id_at(eids, min(p + AHEAD, final)) * weight_heads)
        if weight_heads == 1:
            weight = full_like(few, get(weights, id_at(eids, p)))
        else:
            weight = load(weights, id_at(eids, p) * heads + head, heads - head, few)
    return kept, weight

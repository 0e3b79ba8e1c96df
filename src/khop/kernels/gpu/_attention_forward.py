"""Attention's forward pass: scores, a running softmax and the sum, in one read of each edge."""

import triton.language as tl

from khop.kernels.gpu._attention_terms import (
    Dropout,
    factors,
    heads_at,
    key_at,
    keys_at,
    read,
    score,
    values_at,
    vector_of,
    write,
)
from khop.kernels.gpu._launch import Kernel
from khop.kernels.gpu._pieces import claim
from khop.kernels.gpu._powers import raise_peak
from khop.kernels.gpu._tiles import heads_of, ids_at, over_entries, place


@Kernel
def attend_rows(
    indptr: tl.tensor,
    indices: tl.tensor,
    eids: tl.tensor,
    src: tl.tensor,
    dst: tl.tensor,
    values: tl.tensor,
    attn: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    edge_scores: tl.tensor,
    edge_factors: tl.tensor,
    piece_totals: tl.tensor,
    piece_sums: tl.tensor,
    num_rows: tl.int64,
    shift: tl.int32,
    of_pieces: tl.int32,
    constant: tl.float64,
    key: tl.tensor,
    least: tl.int64,
    scale: tl.float64,
    SHAPE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Write ``out`` and, if there are arrays for them, each edge's scores and factors."""
    slots, entries, part = place(tl.program_id(0), TILE)
    heads, dropout = heads_of(part, TILE.heads), Dropout(key_at(key, least), least, scale)
    work = claim(indptr, num_rows, shift, of_pieces, slots)
    own = read(dst, keys_at(work.row, heads, work.live, SHAPE), TILE)
    vector = vector_of(attn, heads, SHAPE, TILE)
    total = tl.full((TILE.rows, 1, TILE.heads, 1), 0, TILE.wide)
    sums = tl.full((TILE.rows, 1, TILE.heads, SHAPE.values), 0, TILE.wide)
    peak = total - float("inf")
    for step in range(0, tl.max(work.count), TILE.entries):
        positions, mask = work.start + (step + entries), step + entries < work.count
        sources, edges = ids_at(indices, positions, mask), ids_at(eids, positions, mask)
        other = read(src, keys_at(sources, heads, mask, SHAPE), TILE)
        sent = (
            other if values is None else read(values, values_at(sources, heads, mask, SHAPE), TILE)
        )
        scores, _ = score(own, other, vector, constant.to(TILE.wide), mask, SHAPE)
        factor = factors(edges, heads, mask, weights, dropout, SHAPE, TILE)[1]
        if edge_scores is not None:
            write(edge_scores, heads_at(edges, heads, mask, SHAPE), scores)
        if edge_factors is not None:
            write(edge_factors, heads_at(edges, heads, mask, SHAPE), factor)
        peak, fade, powers = raise_peak(peak, scores)
        total = total * fade + over_entries(powers)
        sums = sums * fade + over_entries(powers * factor * sent)
    for step in range(0, tl.max(work.pieces), TILE.entries):
        pieces, mask = work.first_piece + (step + entries), step + entries < work.pieces
        found, present = heads_at(pieces, heads, mask, SHAPE)
        peaks = tl.load(piece_totals + 2 * found, present, -float("inf"))
        peak, fade, powers = raise_peak(peak, peaks)
        total = total * fade + over_entries(
            powers * tl.load(piece_totals + 2 * found + 1, present, 0.0)
        )
        merged = read(piece_sums, values_at(pieces, heads, mask, SHAPE), TILE)
        sums = sums * fade + over_entries(powers * merged)
    result = values_at(slots, heads, work.live, SHAPE)
    if of_pieces:
        target, stored = heads_at(slots, heads, work.live, SHAPE)
        tl.store(piece_totals + 2 * target, peak, stored)
        tl.store(piece_totals + 2 * target + 1, total, stored)
        write(piece_sums, result, sums)
    else:
        write(out, result, tl.where(work.degree > 0, sums / total, 0.0))

"""Attention's backward pass: one read of the edges by destination, and one by source.

With p for the softmax and g for the gradient that reaches it, a score's gradient is
``p * (g - mean)``, where the mean of g is weighted by p. Nothing is kept for each edge.
"""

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
def to_destinations(
    indptr: tl.tensor,
    indices: tl.tensor,
    eids: tl.tensor,
    src: tl.tensor,
    dst: tl.tensor,
    values: tl.tensor,
    attn: tl.tensor,
    weights: tl.tensor,
    grad: tl.tensor,
    grad_attention: tl.tensor,
    summary: tl.tensor,
    to_dst: tl.tensor,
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
    """Write ``to_dst``, and each row's peak, inverse total and mean to ``summary`` (R, H, 4).

    The mean is known only at a row's end, so the slopes are summed both with g and without.
    """
    slots, entries, part = place(tl.program_id(0), TILE)
    heads, dropout = heads_of(part, TILE.heads), Dropout(key_at(key, least), least, scale)
    work = claim(indptr, num_rows, shift, of_pieces, slots)
    own = read(dst, keys_at(work.row, heads, work.live, SHAPE), TILE)
    incoming = read(grad, values_at(work.row, heads, work.live, SHAPE), TILE)
    vector = vector_of(attn, heads, SHAPE, TILE)
    total = tl.full((TILE.rows, 1, TILE.heads, 1), 0, TILE.wide)
    plain = tl.full((TILE.rows, 1, TILE.heads, SHAPE.keys), 0, TILE.wide)
    peak, pulled, weighted = total - float("inf"), total, plain
    for step in range(0, tl.max(work.count), TILE.entries):
        positions, mask = work.start + (step + entries), step + entries < work.count
        sources, edges = ids_at(indices, positions, mask), ids_at(eids, positions, mask)
        other = read(src, keys_at(sources, heads, mask, SHAPE), TILE)
        sent = (
            other if values is None else read(values, values_at(sources, heads, mask, SHAPE), TILE)
        )
        scores, slopes = score(own, other, vector, constant.to(TILE.wide), mask, SHAPE)
        pull = tl.sum(incoming * sent, 3, keep_dims=True)
        if grad_attention is not None:
            pull += read(grad_attention, heads_at(edges, heads, mask, SHAPE), TILE)
        peak, fade, powers = raise_peak(peak, scores)
        shares = powers * pull * factors(edges, heads, mask, weights, dropout, SHAPE, TILE)[1]
        total = total * fade + over_entries(powers)
        pulled = pulled * fade + over_entries(shares)
        plain = plain * fade + over_entries(powers * slopes)
        weighted = weighted * fade + over_entries(shares * slopes)
    for step in range(0, tl.max(work.pieces), TILE.entries):
        pieces, mask = work.first_piece + (step + entries), step + entries < work.pieces
        found, present = heads_at(pieces, heads, mask, SHAPE)
        totals = piece_totals + 4 * found
        peak, fade, powers = raise_peak(peak, tl.load(totals, present, -float("inf")))
        total = total * fade + over_entries(powers * tl.load(totals + 1, present, 0.0))
        pulled = pulled * fade + over_entries(powers * tl.load(totals + 2, present, 0.0))
        merged = read(piece_sums, keys_at(2 * pieces, heads, mask, SHAPE), TILE)
        plain = plain * fade + over_entries(powers * merged)
        merged = read(piece_sums, keys_at(2 * pieces + 1, heads, mask, SHAPE), TILE)
        weighted = weighted * fade + over_entries(powers * merged)
    target, stored = heads_at(slots, heads, work.live, SHAPE)
    if of_pieces:
        tl.store(piece_totals + 4 * target, peak, stored)
        tl.store(piece_totals + 4 * target + 1, total, stored)
        tl.store(piece_totals + 4 * target + 2, pulled, stored)
        write(piece_sums, keys_at(2 * slots, heads, work.live, SHAPE), plain)
        write(piece_sums, keys_at(2 * slots + 1, heads, work.live, SHAPE), weighted)
    else:
        mean = pulled / total
        tl.store(summary + 4 * target, peak, stored)
        tl.store(summary + 4 * target + 1, 1.0 / total, stored)
        tl.store(summary + 4 * target + 2, mean, stored)
        result = tl.where(work.degree > 0, (weighted - mean * plain) / total * vector, 0.0)
        write(to_dst, keys_at(slots, heads, work.live, SHAPE), result)


@Kernel
def to_sources(
    indptr: tl.tensor,
    indices: tl.tensor,
    eids: tl.tensor,
    src: tl.tensor,
    dst: tl.tensor,
    values: tl.tensor,
    attn: tl.tensor,
    weights: tl.tensor,
    grad: tl.tensor,
    grad_attention: tl.tensor,
    summary: tl.tensor,
    to_src: tl.tensor,
    to_values: tl.tensor,
    to_attn: tl.tensor,
    to_weights: tl.tensor,
    piece_keys: tl.tensor,
    piece_values: tl.tensor,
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
    """Write the other gradients: ``to_attn`` by tile of rows, ``to_weights`` by head."""
    slots, entries, part = place(tl.program_id(0), TILE)
    heads, dropout = heads_of(part, TILE.heads), Dropout(key_at(key, least), least, scale)
    work = claim(indptr, num_rows, shift, of_pieces, slots)
    # A node without edges is not read, so that a NaN of its own reaches no gradient.
    own = read(src, keys_at(work.row, heads, work.count > 0, SHAPE), TILE)
    sent = own
    if values is not None:
        sent = read(values, values_at(work.row, heads, work.count > 0, SHAPE), TILE)
    vector = vector_of(attn, heads, SHAPE, TILE)
    for_keys = tl.full((TILE.rows, 1, TILE.heads, SHAPE.keys), 0, TILE.wide)
    for_values = tl.full((TILE.rows, 1, TILE.heads, SHAPE.values), 0, TILE.wide)
    for_attn = for_keys
    for step in range(0, tl.max(work.count), TILE.entries):
        positions, mask = work.start + (step + entries), step + entries < work.count
        targets, edges = ids_at(indices, positions, mask), ids_at(eids, positions, mask)
        other = read(dst, keys_at(targets, heads, mask, SHAPE), TILE)
        incoming = read(grad, values_at(targets, heads, mask, SHAPE), TILE)
        found, present = heads_at(targets, heads, mask, SHAPE)
        peak = tl.load(summary + 4 * found, present, 0.0)
        inverse = tl.load(summary + 4 * found + 1, present, 0.0)
        mean = tl.load(summary + 4 * found + 2, present, 0.0)
        scores, slopes = score(own, other, vector, constant.to(TILE.wide), mask, SHAPE)
        softmax = tl.exp(scores - peak) * inverse
        kept, factor = factors(edges, heads, mask, weights, dropout, SHAPE, TILE)
        pull = tl.sum(incoming * sent, 3, keep_dims=True)
        if grad_attention is not None:
            pull += read(grad_attention, heads_at(edges, heads, mask, SHAPE), TILE)
        if to_weights is not None:
            write(to_weights, heads_at(edges, heads, mask, SHAPE), pull * softmax * kept)
        moves = softmax * (pull * factor - mean) * slopes
        for_keys += over_entries(moves)
        for_values += over_entries(softmax * factor * incoming)
        if attn is not None:
            for_attn += over_entries(moves * (own + other))
    if attn is not None:
        tile = tl.program_id(0) // TILE.parts + of_pieces * tl.cdiv(num_rows, TILE.rows)
        write(to_attn, keys_at(tile, heads, heads >= 0, SHAPE), tl.sum(for_attn, 0, keep_dims=True))
    for step in range(0, tl.max(work.pieces), TILE.entries):
        pieces, mask = work.first_piece + (step + entries), step + entries < work.pieces
        for_keys += over_entries(read(piece_keys, keys_at(pieces, heads, mask, SHAPE), TILE))
        for_values += over_entries(read(piece_values, values_at(pieces, heads, mask, SHAPE), TILE))
    key_places = keys_at(slots, heads, work.live, SHAPE)
    value_places = values_at(slots, heads, work.live, SHAPE)
    if of_pieces:
        write(piece_keys, key_places, for_keys)
        write(piece_values, value_places, for_values)
    elif values is None:
        write(to_src, key_places, for_keys * vector + for_values)
    else:
        write(to_src, key_places, for_keys * vector)
        write(to_values, value_places, for_values)

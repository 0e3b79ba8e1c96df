"""Steps of attention that read the features of one row's entries, head by head.

A ``walk`` is (indices, first, last, final): the row's entries, and the last one to prefetch for.
A ``sheet`` is (pointer, heads, stride): scratch space with a number for each entry and head.
A ``tile`` is three sample vectors, whose lanes say how many values a tile holds, how many heads,
and how many values for each of these; and whether all tiles are full, which spares the masks.
A head that does not pack with others takes tiles of its own.
"""

from typing import Any

import torch

from khop.kernels.cpu._jit import inline
from khop.kernels.cpu._lanes import fma, group_sums, spread, where
from khop.kernels.cpu._long_sums import carried
from khop.kernels.cpu._memory import get, keep_rolled, prefetch, prefetch_span
from khop.kernels.cpu._messages import packs_heads
from khop.kernels.cpu._vector import full_like, load, num_lanes, store, tile_lanes

AHEAD, FAR_AHEAD, _ROWS_AHEAD = 20, 32, 2
# A sheet needs this many spare numbers at its end, since tiles read it unmasked.
SHEET_SLACK = 128

Tiling = tuple[int, int, bool]
"""The lanes of a tile, the heads in it, and whether all tiles are full."""


def plan_tile(heads: int, width: int, dtype: torch.dtype) -> Tiling:
    """Lay tiles over rows of ``heads`` times ``width`` values."""
    lanes = tile_lanes(heads * width, dtype)
    if heads > 1 and packs_heads(width, lanes):
        return lanes, lanes // width, heads * width % lanes == 0
    lanes = tile_lanes(width, dtype)
    return lanes, 1, width % lanes == 0


@inline
def _count(left: int, like: Any, full: bool) -> int:
    return num_lanes(like) if full else min(left, num_lanes(like))


@inline
def _fetch(table: Any, walk: Any, p: int, size: int, column: int, count: int, like: Any) -> Any:
    indices, _, _, final = walk
    prefetch(table, get(indices, min(p + FAR_AHEAD, final)) * size + column)
    prefetch_span(table, get(indices, min(p + AHEAD, final)) * size + column, count)
    return load(table, get(indices, p) * size + column, count, like)


@inline
def write_sums(sheet: Any, walk: Any, own: Any, row: int, table: Any, few: Any) -> None:
    """Write ``own[row] + table[entry]``, for operands of one number per head."""
    (scratch, heads, stride), (indices, first, last, final) = sheet, walk
    for head in range(0, heads, num_lanes(few)):
        mine = load(own, row * heads + head, heads - head, few)
        for p in range(first, last):
            keep_rolled()
            prefetch(table, get(indices, min(p + FAR_AHEAD, final)) * heads + head)
            theirs = load(table, get(indices, p) * heads + head, heads - head, few)
            store(scratch, (p - first) * stride + head, num_lanes(few), mine + theirs)


@inline
def write_dots(
    sheet: Any, walk: Any, own: Any, row: int, table: Any, width: int, tile: Any, gate: Any
) -> None:
    """Write ``own[row] . table[entry]``, or with ``gate`` = (attn, slope) the GATv2 score."""
    (scratch, heads, stride), (_, first, last, _), (like, few, group, full) = sheet, walk, tile
    for head in range(0, heads, num_lanes(few)):
        held = _count(heads - head, few, full)
        begin, end = head * width, (head + held) * width
        for column in range(begin, end, num_lanes(like)):
            count = _count(end - column, like, full)
            prefetch_span(own, (row + _ROWS_AHEAD) * heads * width + column, count)
            mine = attn = load(own, row * heads * width + column, count, like)
            if gate is not None:
                attn = load(gate[0], column, count, like)
            for p in range(first, last):
                keep_rolled()
                theirs = _fetch(table, walk, p, heads * width, column, count, like)
                if gate is not None:
                    theirs += mine
                    theirs = where(theirs > 0, theirs, theirs * gate[1])
                dots, at = group_sums(theirs * attn, group), (p - first) * stride + head
                if column > begin:
                    dots += load(scratch, at, num_lanes(few), few)
                store(scratch, at, held, dots)


@inline
def sum_entries(
    out: Any, row: int, sheet: Any, walk: Any, table: Any, width: int, tile: Any, add: bool
) -> None:
    """Set ``out[row]`` to the sum of ``table[entry]`` times the sheet, or ``add`` that to it."""
    (scratch, heads, stride), (_, first, last, _), (like, few, _, full) = sheet, walk, tile
    for head in range(0, heads, num_lanes(few)):
        end = min(head + num_lanes(few), heads) * width
        for column in range(head * width, end, num_lanes(like)):
            count, at = _count(end - column, like, full), row * heads * width + column
            prefetch_span(out, at + _ROWS_AHEAD * heads * width, count)
            earlier, total = load(out, at, count, like) if add else like, like
            for p in range(first, last):
                keep_rolled()
                earlier, total = carried(earlier, total, p - first)
                factors = load(scratch, (p - first) * stride + head, num_lanes(few), few)
                theirs = _fetch(table, walk, p, heads * width, column, count, like)
                total = fma(theirs, spread(factors, like), total)
            store(out, at, count, earlier + total)


@inline
def sum_slopes(
    out: Any,
    row: int,
    sheet: Any,
    walk: Any,
    own: Any,
    table: Any,
    width: int,
    tile: Any,
    gate: Any,
    grad_attn: Any,
) -> None:
    """Set ``out[row]`` to the gradient of ``own[row]``, from those of GATv2 scores on the sheet.

    A leaky ReLU is its slope times the sum of both ends, so each end adds to ``grad_attn``.
    """
    (scratch, heads, stride), (indices, first, last, _), (like, few, _, full) = sheet, walk, tile
    one, slope = full_like(like, 1), full_like(like, gate[1])
    for head in range(0, heads, num_lanes(few)):
        end = min(head + num_lanes(few), heads) * width
        for column in range(head * width, end, num_lanes(like)):
            count, at = _count(end - column, like, full), row * heads * width + column
            prefetch_span(out, at + _ROWS_AHEAD * heads * width, count)
            mine, earlier, total = load(own, at, count, like), like, like
            for p in range(first, last):
                keep_rolled()
                earlier, total = carried(earlier, total, p - first)
                factors = load(scratch, (p - first) * stride + head, num_lanes(few), few)
                theirs = load(table, get(indices, p) * heads * width + column, count, like)
                total = fma(where(mine + theirs > 0, one, slope), spread(factors, like), total)
            total += earlier
            store(out, at, count, total * load(gate[0], column, count, like))
            if last > first:
                store(
                    grad_attn, column, count, fma(total, mine, load(grad_attn, column, count, like))
                )

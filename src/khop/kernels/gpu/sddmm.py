"""A value for each edge, from the values at its ends."""

import itertools

import torch
import triton
import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._launch import Kernel, ceil_div, same_dtype
from khop.kernels.gpu._messages import Form, form_of, messages
from khop.kernels.gpu._pieces import Cuts, claim, row_holding
from khop.kernels.gpu._tiles import Tile, columns_of, flat_tile, head_tile, heads_of, ids_at, place
from khop.kernels.reference.sddmm import EdgeOperands

_TILE_VALUES = 1024
# Wider dot products are summed in steps.
_MOST_COLUMNS = 128


def sddmm_coo(
    lhs: Tensor, lhs_ids: Tensor | None, op: str, rhs: Tensor, rhs_ids: Tensor | None
) -> Tensor:
    """See the reference."""
    form = form_of(op, lhs, rhs)
    tile, out = _tile(form, lhs.dtype), _result(EdgeOperands(lhs, lhs_ids, rhs, rhs_ids), form)
    arguments = (lhs, lhs_ids, rhs, rhs_ids, out, out.shape[0], form, tile)
    _by_edge[_programs(out, tile),](*arguments, num_warps=tile.warps)
    return out


def sddmm_relations(like: Tensor, op: str, relations: list[EdgeOperands]) -> list[Tensor]:
    """See the reference. One launch reads each relation's addresses from a table."""
    form = form_of(op, relations[0].lhs, relations[0].rhs)
    # An address tells no dtype, so the kernel takes those of the first relation for all.
    same_dtype(like, *(values for own in relations for values in (own.lhs, own.rhs)))
    same_dtype(*(ids for own in relations for ids in (own.lhs_ids, own.rhs_ids)))
    tile, results = _tile(form, like.dtype), [_result(operands, form) for operands in relations]
    arrays = [(*operands, out) for operands, out in zip(relations, results, strict=True)]
    starts = [0, *itertools.accumulate(_programs(out, tile) for out in results)]
    addresses = [0 if x is None else x.data_ptr() for own in arrays for x in own]
    counts = [out.shape[0] for out in results]
    table = torch.tensor([*starts, *counts, *addresses], device="cpu", pin_memory=True)
    alignment = 1 if any(address % 16 for address in addresses) else 16
    _by_relation[starts[-1],](
        table.to(like.device, non_blocking=True),
        *(like, relations[0].lhs_ids, relations[0].rhs_ids, len(relations), alignment, form, tile),
        num_warps=tile.warps,
        also_reaches=arrays,
    )
    return results


def sddmm_row_dot(
    indptr: Tensor, indices: Tensor, eids: Tensor | None, x: Tensor, y: Tensor
) -> Tensor:
    """See the reference."""
    form, cuts = form_of("dot", x, y), Cuts.of(indptr, indices.shape[0])
    tile, out = _tile(form, x.dtype), x.new_empty((indices.shape[0], form.heads, 1))
    # Pieces need no merging here, so they go first in the same launch.
    for_pieces = tile.programs(cuts.count)
    arguments = (
        indptr,
        indices,
        eids,
        x,
        y,
        out,
        cuts.num_rows,
        cuts.shift,
        for_pieces,
        form,
        tile,
    )
    _by_row[for_pieces + tile.programs(cuts.num_rows),](*arguments, num_warps=tile.warps)
    return out


def _tile(form: Form, dtype: torch.dtype) -> Tile:
    if form.op == "dot":
        return head_tile(form.heads, min(form.width, _MOST_COLUMNS), dtype, _TILE_VALUES)
    return flat_tile(form.size, dtype, _TILE_VALUES)


def _result(operands: EdgeOperands, form: Form) -> Tensor:
    count = (operands.lhs if operands.lhs_ids is None else operands.lhs_ids).shape[0]
    return operands.lhs.new_empty((count, form.heads, 1 if form.op == "dot" else form.width))


def _programs(out: Tensor, tile: Tile) -> int:
    return tile.programs(ceil_div(out.shape[0], tile.entries))


@triton.jit
def _dots(
    left: tl.tensor,
    left_mask: tl.tensor,
    right: tl.tensor,
    right_mask: tl.tensor,
    heads: tl.tensor,
    FORM: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """Return the dot products of the rows that start at the pointers ``left`` and ``right``."""
    left += heads * (FORM.width if FORM.left_heads > 1 else 0)
    right += heads * (FORM.width if FORM.right_heads > 1 else 0)
    products = tl.full((TILE.rows, TILE.entries, TILE.heads, TILE.columns), 0, TILE.wide)
    for start in range(0, FORM.width, TILE.columns):
        columns = start + columns_of(0, TILE.columns)
        inside = (heads < FORM.heads) & (columns < FORM.width)
        factor = tl.load(left + columns, left_mask & inside, 0.0).to(TILE.wide)
        products += factor * tl.load(right + columns, right_mask & inside, 0.0).to(TILE.wide)
    return tl.sum(products, 3, keep_dims=True)


@triton.jit
def _combine(
    program: tl.tensor,
    lhs: tl.tensor,
    lhs_ids: tl.tensor,
    rhs: tl.tensor,
    rhs_ids: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    FORM: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    slots, entries, part = place(program, TILE)
    edges = slots * TILE.entries + entries
    mask = edges < count
    left, right = ids_at(lhs_ids, edges, mask), ids_at(rhs_ids, edges, mask)
    if FORM.op == "dot":
        heads = heads_of(part, TILE.heads)
        lhs += left * (FORM.left_heads * FORM.width)
        rhs += right * (FORM.right_heads * FORM.width)
        dots = _dots(lhs, mask, rhs, mask, heads, FORM, TILE)
        tl.store(out + edges * FORM.heads + heads, dots, mask & (heads < FORM.heads))
    else:
        columns = columns_of(part, TILE.columns)
        values = messages(lhs, left, rhs, right, columns, mask, FORM, TILE)
        tl.store(out + edges * FORM.size + columns, values, mask & (columns < FORM.size))


@Kernel
def _by_edge(
    lhs: tl.tensor,
    lhs_ids: tl.tensor,
    rhs: tl.tensor,
    rhs_ids: tl.tensor,
    out: tl.tensor,
    count: tl.int64,
    FORM: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    _combine(tl.program_id(0), lhs, lhs_ids, rhs, rhs_ids, out, count, FORM, TILE)


@triton.jit
def _pointer(address: tl.tensor, like: tl.tensor, ALIGNMENT: tl.constexpr) -> tl.tensor:
    return tl.multiple_of(tl.load(address).to(like.dtype), ALIGNMENT)


@Kernel
def _by_relation(
    table: tl.tensor,
    like: tl.tensor,
    lhs_ids: tl.tensor,
    rhs_ids: tl.tensor,
    num_relations: tl.int64,
    ALIGNMENT: tl.constexpr,
    FORM: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    # Of the three arrays after the table, only the types are used.
    relation = row_holding(table, num_relations, tl.program_id(0).to(tl.int64))
    program = tl.program_id(0) - tl.load(table + relation).to(tl.int32)
    count = tl.load(table + num_relations + 1 + relation)
    own = table + 2 * num_relations + 1 + 5 * relation
    if lhs_ids is not None:
        lhs_ids = _pointer(own + 1, lhs_ids, ALIGNMENT)
    if rhs_ids is not None:
        rhs_ids = _pointer(own + 3, rhs_ids, ALIGNMENT)
    lhs, rhs = _pointer(own, like, ALIGNMENT), _pointer(own + 2, like, ALIGNMENT)
    out = _pointer(own + 4, like, ALIGNMENT)
    _combine(program, lhs, lhs_ids, rhs, rhs_ids, out, count, FORM, TILE)


@Kernel
def _by_row(
    indptr: tl.tensor,
    indices: tl.tensor,
    eids: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    out: tl.tensor,
    num_rows: tl.int64,
    shift: tl.int32,
    for_pieces: tl.int32,
    FORM: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    program = tl.program_id(0)
    of_pieces = (program < for_pieces).to(tl.int32)
    slots, entries, part = place(program - (1 - of_pieces) * for_pieces, TILE)
    heads = heads_of(part, TILE.heads)
    work = claim(indptr, num_rows, shift, of_pieces, slots)
    own = y + work.row * (FORM.right_heads * FORM.width)
    for step in range(0, tl.max(work.count), TILE.entries):
        positions, mask = work.start + (step + entries), step + entries < work.count
        others = x + ids_at(indices, positions, mask) * (FORM.left_heads * FORM.width)
        places = ids_at(eids, positions, mask) * FORM.heads + heads
        dots = _dots(others, mask, own, work.live, heads, FORM, TILE)
        tl.store(out + places, dots, mask & (heads < FORM.heads))

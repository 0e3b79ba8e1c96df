"""Matrix products with one block-diagonal weight matrix for each segment of rows.

Segments are cut into runs of rows. Those of segment t take the slots from
``indptr[t] // length + t`` on, which leaves room for all of them without counting any.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._launch import Kernel, ceil_div, power_of_two, same_dtype
from khop.kernels.gpu._tiles import ids_at
from khop.kernels.gpu.spmm import spmm_sum
from khop.kernels.reference import typed_matmul as reference

_RUN, _STEP = 64, 32
# Enough programs to fill a large card several times over.
_PROGRAMS = 2048


def segment_matmul(indptr: Tensor, rows: Tensor | None, x: Tensor, weights: Tensor) -> Tensor:
    """See the reference, which float64 takes, to cuBLAS."""
    if same_dtype(x, weights) == torch.float64:
        return reference.segment_matmul(indptr, rows, x, weights)
    segments, blocks, depth, width = weights.shape
    out, across = x.new_empty((x.shape[0], blocks, width)), _side(width, 64)
    slots = x.shape[0] // _RUN + segments if x.shape[0] else 0
    sizes = (blocks, depth, width, _RUN, _side(depth, _STEP), across, _precision(x))
    grid = (slots * blocks * ceil_div(width, across),)
    _multiply[grid](indptr, rows, x, weights, out, segments, *sizes)
    return out


def segment_outer(indptr: Tensor, rows: Tensor | None, x: Tensor, y: Tensor) -> Tensor:
    """See the reference, which float64 takes, to cuBLAS."""
    if same_dtype(x, y) == torch.float64:
        return reference.segment_outer(indptr, rows, x, y)
    (count, blocks, depth), width, segments = x.shape, y.shape[2], indptr.shape[0] - 1
    down, across = _side(depth, 64), _side(width, 64)
    tiles = blocks * ceil_div(depth, down) * ceil_div(width, across)
    run = max(ceil_div(count * tiles, _PROGRAMS * _STEP) * _STEP, 2 * _RUN)
    slots = count // run + segments
    partial = x.new_empty((slots, 1, blocks * depth * width), dtype=torch.float32)
    sizes = (blocks, depth, width, _STEP, down, across, _precision(x))
    _outer[slots * tiles,](indptr, rows, x, y, partial, segments, run, *sizes)
    firsts = indptr // run + torch.arange(segments + 1, device=x.device)
    sums = spmm_sum(firsts, None, None, "mul", partial, None, False)
    return sums.to(x.dtype).resize_(segments, blocks, depth, width)


def _side(size: int, most: int) -> int:
    return min(max(power_of_two(size), 16), most)


def _precision(x: Tensor) -> str:
    may_round = x.dtype != torch.float32 or torch.backends.cuda.matmul.fp32_precision == "tf32"
    return "tf32" if may_round else "ieee"


@triton.jit
def _run_at(
    indptr: tl.tensor, segments: tl.tensor, slot: tl.tensor, length: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the segment of a slot, its first position, and its number of rows, or less than 1."""
    segment, size = tl.zeros_like(slot), segments
    while size > 1:
        middle = segment + size // 2
        segment = tl.where(tl.load(indptr + middle) // length + middle <= slot, middle, segment)
        size -= size // 2
    begin = tl.load(indptr + segment)
    start = begin + (slot - segment - begin // length) * length
    return segment, start, tl.minimum(tl.load(indptr + segment + 1) - start, length).to(tl.int32)


@Kernel
def _multiply(
    indptr: tl.tensor,
    rows: tl.tensor,
    x: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    segments: tl.int64,
    BLOCKS: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
    RUN: tl.constexpr,
    STEP: tl.constexpr,
    ACROSS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    PARTS: tl.constexpr = (WIDTH + ACROSS - 1) // ACROSS
    program = tl.program_id(0).to(tl.int64)
    segment, start, count = _run_at(indptr, segments, program // (PARTS * BLOCKS), RUN)
    if count > 0:
        block, mask = program // PARTS % BLOCKS, tl.arange(0, RUN) < count
        own = (ids_at(rows, start + tl.arange(0, RUN), mask) * BLOCKS + block)[:, None]
        columns = (program % PARTS * ACROSS + tl.arange(0, ACROSS))[None, :]
        matrix = weights + (segment * BLOCKS + block) * DEPTH * WIDTH + columns
        total = tl.full((RUN, ACROSS), 0, tl.float32)
        for first in range(0, DEPTH, STEP):
            inner = (first + tl.arange(0, STEP)).to(tl.int64)
            wanted = mask[:, None] & (inner < DEPTH)[None, :]
            left = tl.load(x + own * DEPTH + inner[None, :], wanted, 0.0)
            inside = (inner < DEPTH)[:, None] & (columns < WIDTH)
            right = tl.load(matrix + inner[:, None] * WIDTH, inside, 0.0)
            total = tl.dot(left, right, total, input_precision=PRECISION)
        tl.store(out + own * WIDTH + columns, total, mask[:, None] & (columns < WIDTH))


@Kernel
def _outer(
    indptr: tl.tensor,
    rows: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    partial: tl.tensor,
    segments: tl.int64,
    run: tl.int64,
    BLOCKS: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    PARTS: tl.constexpr = (WIDTH + ACROSS - 1) // ACROSS
    BANDS: tl.constexpr = (DEPTH + DOWN - 1) // DOWN
    program = tl.program_id(0).to(tl.int64)
    matrix = program // (PARTS * BANDS)
    _, start, count = _run_at(indptr, segments, matrix // BLOCKS, run)
    inner = program // PARTS % BANDS * DOWN + tl.arange(0, DOWN)
    columns = (program % PARTS * ACROSS + tl.arange(0, ACROSS))[None, :]
    total = tl.full((DOWN, ACROSS), 0, tl.float32)
    for first in range(0, count, STEP):
        steps = first + tl.arange(0, STEP)
        own = (ids_at(rows, start + steps, steps < count) * BLOCKS + matrix % BLOCKS)[:, None]
        mask = (steps < count)[:, None]
        left = tl.load(x + own * DEPTH + inner[None, :], mask & (inner < DEPTH)[None, :], 0.0)
        right = tl.load(y + own * WIDTH + columns, mask & (columns < WIDTH), 0.0)
        total = tl.dot(tl.trans(left), right, total, input_precision=PRECISION)
    places = (matrix * DEPTH + inner[:, None]) * WIDTH + columns
    tl.store(partial + places, total, (inner < DEPTH)[:, None] & (columns < WIDTH))

"""Farthest-point sampling, one cloud per program, with coordinates laid out axis by axis."""

import torch
import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._launch import Kernel

_POINTS, _WARPS = 2048, 16


def farthest_points(points: Tensor, starts: Tensor, count: int) -> Tensor:
    """See the reference."""
    clouds, size, axes = points.shape
    picks, gaps = starts.new_empty(clouds, count), points.new_full((clouds, size), torch.inf)
    arrays = (picks, gaps, points.mT.contiguous(), starts)
    _pick[clouds,](*arrays, size, axes, count, _POINTS, num_warps=_WARPS)
    return picks


@Kernel
def _pick(
    picks: tl.tensor,
    gaps: tl.tensor,
    points: tl.tensor,
    starts: tl.tensor,
    size: tl.int64,
    axes: tl.int64,
    count: tl.int64,
    POINTS: tl.constexpr,
) -> None:
    cloud = tl.program_id(0).to(tl.int64)
    REAL: tl.constexpr = points.dtype.element_ty
    points += cloud * axes * size
    gaps += cloud * size
    latest = tl.load(starts + cloud)
    for step in range(count):
        tl.store(picks + cloud * count + step, latest)
        widest, where = tl.full((POINTS,), -1, REAL), tl.zeros((POINTS,), tl.int64)
        for first in range(0, size, POINTS):
            point = first + tl.arange(0, POINTS)
            squares = tl.zeros((POINTS,), REAL)
            for axis in range(axes):
                line = points + axis * size
                offset = tl.load(line + point, point < size, 0) - tl.load(line + latest)
                squares += offset * offset
            gap = tl.minimum(tl.load(gaps + point, point < size, -1), squares)
            tl.store(gaps + point, gap, point < size)
            widest, where = tl.maximum(widest, gap), tl.where(gap > widest, point, where)
        latest = tl.min(tl.where(widest == tl.max(widest, 0), where, size), 0)
        # The next step reads the gaps that this one wrote.
        tl.debug_barrier()

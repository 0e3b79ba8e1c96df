"""Layer-neighbour sampling with an exact fanout: slice, draw, and keep the least by sorting."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from khop.kernels.gpu._entries import grid_over, lane_items
from khop.kernels.gpu._launch import Kernel
from khop.kernels.gpu.labor import drift_in_bits, variate_of
from khop.kernels.gpu.slicing import slice_rows
from khop.kernels.gpu.weighted import pick_least
from khop.runtime.readback import Asking, asks, steps_of


def variates_of(nodes: Tensor, key: int, next_key: int, drift: float) -> Tensor:
    """See ``reference.ranked.variates_of``."""
    variates, count = torch.empty_like(nodes, dtype=torch.float64), nodes.shape[0]
    _draw[grid_over(count)](variates, nodes, count, key, next_key, drift_in_bits(drift))
    return variates


@asks
def pick_lowest(
    indptr: Tensor, indices: Tensor, rows: Tensor, fanout: int, *streams: Any
) -> Asking[tuple[Tensor, Tensor, Tensor]]:
    """See ``reference.ranked.pick_lowest``. ``streams`` are the arguments of ``variates_of``."""
    spans, *entries = yield from steps_of(slice_rows, indptr, indices, None, rows)
    offsets, kept = yield from steps_of(
        pick_least, spans, variates_of(entries[0], *streams), fanout
    )
    in_order = kept.sort().values
    return offsets, entries[0][in_order], entries[1][in_order]


@Kernel
def _draw(
    variates: tl.tensor,
    nodes: tl.tensor,
    count: tl.int64,
    key: tl.int64,
    next_key: tl.int64,
    drift_bits: tl.int64,
) -> None:
    place = lane_items()
    node = tl.load(nodes + place, place < count, 0)
    tl.store(variates + place, variate_of(node, key, next_key, drift_bits), place < count)

"""Softmax over rows, in three passes over each. Nothing is rounded before the last."""

import functools
import math
from typing import Any

from torch import Tensor

from khop.kernels.cpu._jit import jit
from khop.kernels.cpu._lanes import exp, maximum
from khop.kernels.cpu._long_sums import carried
from khop.kernels.cpu._memory import LINE_BYTES, get, id_at, pointer, prefetch
from khop.kernels.cpu._vector import full_like, load, store, tile_lanes, zeros
from khop.runtime import buffers, threads

_AHEAD = 24


def row_softmax(indptr: Tensor, eids: Tensor | None, scores: Tensor) -> Tensor:
    """See ``reference.softmax.row_softmax``."""
    width = scores.shape[1]
    out = buffers.empty(scores.shape, scores.dtype)
    kernel = _normalise_rows(tile_lanes(width, scores.dtype, LINE_BYTES))
    arguments = (pointer(indptr), pointer(eids), pointer(scores), width, pointer(out))
    threads.run_rows(kernel, indptr, 4 * width + 2 * threads.MISS, *arguments)
    return out


@functools.cache
def _normalise_rows(lanes: int) -> Any:
    @jit
    def kernel(
        start: int, stop: int, indptr: Any, eids: Any, scores: Any, width: int, out: Any
    ) -> None:
        final = get(indptr, stop) - 1
        for row in range(start, stop):
            first, last = get(indptr, row), get(indptr, row + 1)
            for column in range(0, width, lanes):
                count, total = width - column, zeros(out, lanes)
                peak, earlier = full_like(total, -math.inf), total
                for p in range(first, last):
                    score = load(scores, id_at(eids, p) * width + column, count, lanes)
                    peak = maximum(score, peak)
                for p in range(first, last):
                    later = id_at(eids, min(p + _AHEAD, final)) * width + column
                    prefetch(scores, later)
                    prefetch(out, later)
                    earlier, total = carried(earlier, total, p - first)
                    total += exp(load(scores, id_at(eids, p) * width + column, count, lanes) - peak)
                scale = 1 / (earlier + total)
                for p in range(first, last):
                    at = id_at(eids, p) * width + column
                    store(out, at, count, exp(load(scores, at, count, lanes) - peak) * scale)

    return kernel

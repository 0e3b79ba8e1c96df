"""Loops for rows of a few values, such as scores and coordinates.

Their time goes by instructions rather than bytes, so each has as few as it can.
An operand is (pointer, ids, row step, head step), as in ``_messages``.
"""

import functools
from typing import Any

from khop.kernels.cpu._jit import inline, jit
from khop.kernels.cpu._laps import read
from khop.kernels.cpu._memory import get, id_at, keep_rolled, prefetch, put
from khop.kernels.cpu._messages import index_of

MOST_DOT_WIDTH = 4
COPIES_AHEAD = 64
_AHEAD = 48


@inline
def sum_narrow_copies(
    values: Any, first: int, last: int, head: int, column: int, span: int, lap: Any
) -> Any:
    """Return the sum of a span over some entries, whose ids go on for ``COPIES_AHEAD`` more."""
    (body, tail, has_tail), (memory, ids, step, head_step) = lap, values
    offset = head * head_step + column
    for p in range(first, last):
        keep_rolled()
        soon = get(ids, p + COPIES_AHEAD) * step + offset
        prefetch(memory, soon)
        if has_tail:
            prefetch(memory, soon + span - 1)
        a, b = read(memory, get(ids, p) * step + offset, span, lap)
        body, tail = body + a, tail + b
    return body, tail


@functools.cache
def sum_scalars(op: str) -> Any:
    """Return the kernel that sums or averages messages of one value."""
    is_copy, is_product, is_rectified = op == "copy", op == "mul", op == "relu"

    @jit
    def kernel(
        start: int, stop: int, indptr: Any, x: Any, w: Any, far: bool, mean: bool, out: Any
    ) -> None:
        final = get(indptr, stop) - 1
        for row in range(start, stop):
            first, last = get(indptr, row), get(indptr, row + 1)
            total = 0.0
            for p in range(first, last):
                keep_rolled()
                # Whichever operand sits on the edges is too large for a cache.
                if far:
                    prefetch(w[0], id_at(w[1], min(p + _AHEAD, final)))
                value = get(x[0], id_at(x[1], p))
                if is_product:
                    value *= get(w[0], id_at(w[1], p))
                elif not is_copy:
                    value += get(w[0], id_at(w[1], p))
                if not (is_rectified and value <= 0):
                    total += value
            put(out, row, total / max(last - first, 1) if mean else total)

    return kernel


@functools.cache
def combine_scalars(op: str) -> Any:
    """Return the kernel that adds or multiplies one value on each edge."""
    is_product = op == "mul"

    @jit
    def kernel(start: int, stop: int, x: Any, y: Any, out: Any) -> None:
        for edge in range(start, stop):
            left, right = get(x[0], id_at(x[1], edge)), get(y[0], id_at(y[1], edge))
            put(out, edge, left * right if is_product else left + right)

    return kernel


@functools.cache
def short_dots(width: int) -> Any:
    """Return the kernel for dots of up to ``MOST_DOT_WIDTH`` values, called as ``sddmm._dots``."""

    @jit
    def kernel(
        start: int, stop: int, indptr: Any, x: Any, y: Any, heads: int, _: int, eids: Any, out: Any
    ) -> None:
        final = id_at(indptr, stop) - 1
        for row in range(start, stop):
            for p in range(id_at(indptr, row), id_at(indptr, row + 1)):
                ahead = min(p + _AHEAD, final)
                prefetch(x[0], index_of(x, ahead, 0, 0))
                prefetch(out, id_at(eids, ahead) * heads)
                left, right = index_of(x, p, 0, 0), index_of(y, row, 0, 0)
                for at in range(id_at(eids, p) * heads, (id_at(eids, p) + 1) * heads):
                    total = get(x[0], left) * get(y[0], right)
                    for column in range(1, width):
                        total += get(x[0], left + column) * get(y[0], right + column)
                    put(out, at, total)
                    left, right = left + x[3], right + y[3]

    return kernel

"""Sums of messages. A tile of a row's sum stays in registers while its entries stream past."""

import functools
from typing import Any

from torch import Tensor

from khop.kernels.cpu._jit import jit
from khop.kernels.cpu._lanes import fma
from khop.kernels.cpu._long_sums import carried
from khop.kernels.cpu._memory import get, pointer
from khop.kernels.cpu._messages import (
    WHOLE_HEAD,
    load_values,
    load_weight,
    load_weights,
    plan_messages,
)
from khop.kernels.cpu._narrow import sum_scalars
from khop.kernels.cpu._vector import is_worth_streaming, store, stream, zeros
from khop.runtime import buffers, threads


def spmm_sum(
    indptr: Tensor,
    indices: Tensor | None,
    eids: Tensor | None,
    op: str,
    x: Tensor,
    w: Tensor | None,
    mean: bool,
) -> Tensor:
    """See ``reference.spmm.spmm_sum``."""
    shape, constants, tiling, values, weights = plan_messages(indices, eids, op, x, w)
    out = buffers.empty((indptr.shape[0] - 1, *shape), x.dtype)
    if shape == (1, 1):
        scalars = (pointer(indptr), values, weights, mean, pointer(out))
        threads.run_rows(sum_scalars(constants[0]), indptr, threads.MISS // 2, *scalars)
        return out
    streamed = is_worth_streaming(out, tiling[1], constants[1])
    arguments = (pointer(indptr), values, weights, *tiling, mean, streamed, pointer(out))
    threads.run_rows(_sum_rows(*constants), indptr, shape[0] * shape[1] + threads.MISS, *arguments)
    return out


@functools.cache
def _sum_rows(op: str, lanes: int, group: int) -> Any:
    is_copy, is_product, is_scaled = op == "copy", op == "mul", group == WHOLE_HEAD
    weight_lanes = lanes // max(group, 1)

    @jit
    def kernel(
        start: int,
        stop: int,
        indptr: Any,
        values: Any,
        weights: Any,
        heads: int,
        width: int,
        mean: bool,
        streamed: bool,
        out: Any,
    ) -> None:
        final, few = get(indptr, stop) - 1, zeros(out, weight_lanes)
        for row in range(start, stop):
            first, last = get(indptr, row), get(indptr, row + 1)
            for head in range(heads):
                for column in range(0, width, lanes):
                    count, total = min(width - column, lanes), zeros(out, lanes)
                    earlier = total
                    for p in range(first, last):
                        earlier, total = carried(earlier, total, p - first)
                        value = load_values(values, p, final, head, column, count, total)
                        if is_copy:
                            total += value
                            continue
                        if is_scaled:
                            w = load_weight(weights, p, final, head, total)
                        else:
                            w = load_weights(weights, p, final, head, column, count, total, few)
                        total = fma(value, w, total) if is_product else total + (value + w)
                    total += earlier
                    if mean:
                        total /= max(last - first, 1)
                    at = (row * heads + head) * width + column
                    if streamed:
                        stream(out, at, total)
                    else:
                        store(out, at, count, total)

    return kernel

"""Deal a table's rows into parts, and collect them again. Each is the other's derivative.

The ids of the parts, taken together, name each row of the table once.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from khop import kernels
from khop.runtime import buffers
from khop.runtime.watchers import is_plain


def deal_rows(table: Tensor, ids: Sequence[Tensor]) -> Sequence[Tensor]:
    """Return the rows of ``table`` (N, ...) for each of ``ids``, in its shape, as new tensors."""
    if is_plain(table):
        return _Deal.apply(ids, table)
    # One gather and one split, so that the backward pass is not repeated for each part.
    rows = table.index_select(0, _joined(ids)).split([part.numel() for part in ids])
    shapes = [(*part.shape, *table.shape[1:]) for part in ids]
    return [part.reshape(shape).clone() for part, shape in zip(rows, shapes, strict=True)]


def collect_rows(parts: Sequence[Tensor], ids: Sequence[Tensor]) -> Tensor:
    """Return the table (N, ...) that ``deal_rows`` would turn into ``parts``."""
    if is_plain(*parts):
        return _Collect.apply(ids, *parts)
    shape = parts[0].shape[ids[0].ndim :]
    rows = torch.cat([x.reshape(i.numel(), *shape) for x, i in zip(parts, ids, strict=True)])
    return rows.index_select(0, _joined(ids).argsort())


def _joined(ids: Sequence[Tensor]) -> Tensor:
    # Under vmap, PyTorch 2.6 takes only int64.
    return torch.cat([part.flatten() for part in ids]).long()


class _Deal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ids: Sequence[Tensor], table: Tensor) -> tuple[Tensor, ...]:
        ctx.ids, table = ids, table.contiguous()
        return tuple(
            kernels.gather_rows(table, part.view(-1)).resize_(*part.shape, *table.shape[1:])
            for part in ids
        )

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, collect_rows(grads, ctx.ids)


class _Collect(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ids: Sequence[Tensor], *parts: Tensor) -> Tensor:
        ctx.ids, first, row = ids, parts[0], parts[0].shape[ids[0].ndim :]
        shape = (sum(part.numel() for part in ids), *row)
        table = buffers.empty(shape, first.dtype) if first.is_cpu else first.new_empty(shape)
        for rows, values in zip(ids, parts, strict=True):
            kernels.put_rows(table, rows.view(-1), values.contiguous().view(rows.numel(), *row))
        return table

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, *deal_rows(grad, ctx.ids)

"""A feature column whose rows are gathered on first read."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from khop.kernels.reference._shared import widened
from khop.runtime.watchers import is_plain, lasting
from khop.storage import Feature, TensorFeature, take_rows
from khop.structure.ids import copied, uploaded
from khop.structure.known import as_known


class LazyColumn:
    """Rows of a feature, still to be gathered, moved and cast, in that order.

    Frames may share one; they then get the same tensor. The mode in which it is first read, such
    as ``no_grad``, leaves no mark on later reads.
    """

    non_blocking = False
    """Whether the host goes on while the values are copied to a GPU."""
    _is_traced = False

    def __init__(
        self,
        source: Feature,
        rows: Tensor | None = None,
        device: torch.device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        # One attribute, so that a reader on another thread sees both or neither change.
        self.pending = (source, rows)
        self.device = source.device if device is None else device
        self.dtype = source.dtype if dtype is None else dtype
        if not is_plain():
            self._is_traced = True

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape (N, ...) that reading will give."""
        source, rows = self.pending
        return tuple(source.shape) if rows is None else (rows.shape[0], *source.shape[1:])

    def read(self) -> Tensor:
        """Return the values (N, ...), and let go of the source."""
        values = lasting(self._gather, self._is_traced)
        if not self.is_backed():
            self.pending = (TensorFeature(values), None)
        return values.detach() if values.requires_grad and not torch.is_grad_enabled() else values

    def _gather(self) -> Tensor:
        source, rows = self.pending
        table = source.tensor if type(source) is TensorFeature else None
        if rows is not None and table is not None and _is_trained(table):
            values = _KeptRows.apply(table, rows)
        else:
            values = source.read(rows)
        if self.device.type != "cuda":
            return values.to(self.device, self.dtype)
        return as_known(values.to(self.device, self.dtype, self.non_blocking), values)

    def has_become(self, values: Tensor) -> bool:
        """Say whether a frame may replace this column by ``values``, which ``read`` returned."""
        source, rows = self.pending
        return rows is None and type(source) is TensorFeature and source.tensor is values

    def is_backed(self) -> bool:
        """Say whether this is all of a file, cache or remote table, so reads stay with that."""
        source, rows = self.pending
        unchanged = rows is None and (self.device, self.dtype) == (source.device, source.dtype)
        return unchanged and type(source) is not TensorFeature


def _is_trained(table: Tensor) -> bool:
    return table.requires_grad and is_plain(table) and table.layout == torch.strided


class _KeptRows(torch.autograd.Function):
    """A gather that saves no tensor, so that it outlasts a checkpoint or a backward pass."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor) -> Tensor:
        ctx.rows, ctx.shape = copied(uploaded(rows, table.device), torch.int64), table.shape
        return take_rows(table, ctx.rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        wide = widened(grad)
        return wide.new_zeros(ctx.shape).index_add_(0, ctx.rows, wide), None


Column = Tensor | LazyColumn


def deferred(
    column: Column,
    rows: Tensor | None = None,
    device: torch.device | None = None,
    dtype: torch.dtype | None = None,
) -> LazyColumn:
    """Return ``column`` with a further gather of ``rows`` (K,), a move or a cast pending."""
    if isinstance(column, Tensor):
        return LazyColumn(TensorFeature(column), rows, device, dtype)
    if dtype is not None and column.dtype != column.pending[0].dtype:
        # Two casts in a row may round twice, so they cannot be merged.
        return deferred(column.read(), rows, device, dtype)
    source, earlier = column.pending
    if earlier is not None:
        rows = earlier if rows is None else take_rows(earlier, rows)
    further = LazyColumn(source, rows, device or column.device, dtype or column.dtype)
    if column.non_blocking:
        further.non_blocking = True
    return further


def moved(column: Column, device: torch.device, non_blocking: bool) -> LazyColumn:
    """Return ``column`` with a move to ``device`` pending."""
    pending = deferred(column, None, device)
    pending.non_blocking = non_blocking
    return pending


def leading(column: Column, count: int) -> Column:
    """Return the first ``count`` rows of ``column``, without gathering any."""
    if isinstance(column, Tensor):
        return as_known(column[:count], column)
    source, rows = column.pending
    if rows is None:
        return deferred(leading(source.read(), count), None, column.device, column.dtype)
    return LazyColumn(source, as_known(rows[:count], rows), column.device, column.dtype)

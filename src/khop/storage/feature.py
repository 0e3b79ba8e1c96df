"""The one interface to rows of data, wherever they are kept."""

import abc
from typing import Any

import torch
from torch import Tensor

from khop import kernels
from khop.runtime.watchers import is_plain
from khop.structure import as_ids, check_range
from khop.structure.ids import uploaded, vouched
from khop.structure.known import facts_of

# Below this many values PyTorch is as quick as a kernel, and Numba need not be imported.
_FEW = 1 << 15


class Feature(abc.ABC):
    """A table of rows that can be read and written by id."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape (N, ...) of the whole table."""

    @property
    @abc.abstractmethod
    def dtype(self) -> torch.dtype:
        """The dtype of the values."""

    @property
    def device(self) -> torch.device:
        """The device of the tensors that ``read`` returns."""
        return torch.device("cpu")

    @abc.abstractmethod
    def read(self, ids: Tensor | None = None) -> Tensor:
        """Return the rows ``ids`` (K,) as (K, ...), or else all rows."""

    @abc.abstractmethod
    def write(self, ids: Tensor, values: Tensor) -> None:
        """Set the rows ``ids`` (K,) to ``values`` (K, ...)."""


class TensorFeature(Feature):
    """Rows of a tensor (N, ...), which may be memory-mapped."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @property
    def shape(self) -> tuple[int, ...]:
        """The tensor's shape."""
        return self.tensor.shape

    @property
    def dtype(self) -> torch.dtype:
        """The tensor's dtype."""
        return self.tensor.dtype

    @property
    def device(self) -> torch.device:
        """The tensor's device."""
        return self.tensor.device

    def read(self, ids: Tensor | None = None) -> Tensor:
        """Return the rows ``ids`` (K,) as (K, ...), or else the tensor itself."""
        return self.tensor if ids is None else take_rows(self.tensor, ids)

    def write(self, ids: Tensor, values: Tensor) -> None:
        """Set the rows ``ids`` (K,) to ``values`` (K, ...), in place."""
        self.tensor[as_ids(ids, "ids", self.shape[0]).to(self.device)] = values


def take_rows(table: Any, ids: Tensor) -> Tensor:
    """Return the rows ``ids`` (K,) of ``table`` (N, ...); differentiable."""
    ids = uploaded(ids, table.device)
    if not is_plain(table, ids):
        return table.index_select(0, ids)
    is_left_to_pytorch = (
        (table.requires_grad and torch.is_grad_enabled())
        or not table.is_contiguous()
        or ids.shape[0] * table.stride(0) < _FEW
    )
    # Ids that were checked earlier may since have been changed in place, as `g.ndata[NID]` can be.
    # On a GPU, PyTorch's own check would leave the device unusable.
    if not is_left_to_pytorch or table.is_cuda:
        check_range(ids, table.shape[0], "rows")
    if is_left_to_pytorch:
        rows = table.index_select(0, ids)
    else:
        rows = kernels.gather_rows(table.detach(), ids.contiguous())
    bound = facts_of(table).get("bound") if table.is_cuda else None
    return rows if bound is None else vouched(rows, bound)

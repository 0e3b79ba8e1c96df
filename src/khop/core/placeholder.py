"""Columns that stand for rows which a loader will gather."""

import torch
from torch import Tensor

from khop.core.column import Column, LazyColumn, deferred
from khop.errors import DGLError
from khop.storage import Feature


class LazyFeature:
    """Stands for rows that the loader will fetch.

    A sampler may store one as a feature of a graph that it returns, or return it on its own to
    get rows of data given to ``DataLoader.attach_data``.

    Args:
        name: The feature of the loader's graph. By default, the key that this is stored under.
        id_: The rows (K,). By default, the graph's ``NID`` or ``EID``.
    """

    def __init__(self, name: str | None = None, id_: Tensor | None = None) -> None:
        self.name, self.id_ = name, id_

    def _feature(self, key: str, num_rows: int) -> Feature:
        """Return what a frame of ``num_rows`` rows keeps under ``key`` meanwhile."""
        return MarkedFeature(self.name or key, num_rows, self.id_, None)


class MarkedFeature(Feature):
    """A marked column. If the graph had it already, it can also be read without a loader."""

    def __init__(self, name: str, num_rows: int, ids: Tensor | None, known: Column | None) -> None:
        self.name, self.num_rows, self.ids, self.known = name, num_rows, ids, known

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape (N, ...), as far as it is known."""
        return (self.num_rows,) if self.known is None else self.known.shape

    @property
    def dtype(self) -> torch.dtype:
        """The dtype, if it is known."""
        return torch.float32 if self.known is None else self.known.dtype

    @property
    def device(self) -> torch.device:
        """The device, if it is known."""
        return super().device if self.known is None else self.known.device

    def read(self, ids: Tensor | None = None) -> Tensor:
        """Return the rows ``ids`` (K,), or else all."""
        if self.known is None:
            raise DGLError(f"Feature {self.name!r} is a placeholder that no loader has filled.")
        if ids is None and isinstance(self.known, LazyColumn):
            # The column itself, so that its rows are gathered only once.
            return self.known.read()
        return deferred(self.known, ids).read()

    def write(self, ids: Tensor, values: Tensor) -> None:
        """Refuse: frames replace their columns."""
        raise DGLError(f"Feature {self.name!r} is a placeholder, and cannot be written.")

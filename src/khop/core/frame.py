"""The feature table of one node type or relation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop.core.column import Column, LazyColumn, deferred
from khop.core.placeholder import LazyFeature
from khop.errors import DGLError
from khop.storage import Feature
from khop.structure.ids import copied, vouched

Initializer = Callable[[tuple[int, ...], torch.dtype, torch.device, slice], Tensor]


class Scheme(NamedTuple):
    """The shape of one row of a feature, and its dtype."""

    shape: tuple[int, ...]
    dtype: torch.dtype


def zero_initializer(
    shape: tuple[int, ...], dtype: torch.dtype, ctx: torch.device, id_range: slice
) -> Tensor:
    """Return zeros of ``shape``: the default for rows that were given no value."""
    return torch.zeros(shape, dtype=dtype, device=ctx)


class Frame(MutableMapping[str, Tensor]):
    """Named tensors (num_rows, ...). A write replaces a column and never changes a tensor.

    Attributes:
        columns: Tensors, or lazy columns until they are first read.
        initializers: By key, with the default under ``None``. Shared, so replaced when changed.
        renumberings: How often a removal from the graph has given the rows other ids.
    """

    def __init__(
        self,
        num_rows: int,
        columns: dict[str, Column] | None = None,
        initializers: Mapping[str | None, Initializer] | None = None,
        renumberings: int = 0,
    ) -> None:
        self.num_rows = num_rows
        self.columns = {} if columns is None else columns
        self.initializers = initializers
        self.renumberings = renumberings

    def __getitem__(self, key: str) -> Tensor:
        column = self.columns[key]
        if isinstance(column, LazyColumn):
            values = column.read()
            if column.has_become(values):
                self.columns[key] = values
            return values
        return column

    def __setitem__(self, key: str, value: Column | Feature) -> None:
        self.columns[key] = as_column(key, value, self.num_rows)

    def __delitem__(self, key: str) -> None:
        del self.columns[key]

    def __contains__(self, key: object) -> bool:
        return key in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)

    def __repr__(self) -> str:
        return repr(dict(self))

    @property
    def schemes(self) -> dict[str, Scheme]:
        """The scheme of each column, found without reading it."""
        return {key: _scheme(column) for key, column in self.columns.items()}

    def clone(self) -> Frame:
        """Return a frame with its own key table and the same tensors."""
        return Frame(self.num_rows, dict(self.columns), self.initializers, self.renumberings)

    def take(self, rows: Tensor, id_key: str | None = None) -> Frame:
        """Return the checked ``rows`` (K,), gathered lazily; ``id_key`` stores their ids."""
        # Users may change the stored ids in place before the other columns are read.
        is_shown = id_key is not None and len(self.columns) > (id_key in self.columns)
        if rows.is_cuda:
            # Ids that are not stored may be the caller's own, so an alias is vouched for.
            rows = vouched(rows.detach() if id_key is None else rows, self.num_rows)
        own = copied(rows, rows.dtype) if is_shown else rows
        columns: dict[str, Column] = {
            key: rows if key == id_key else deferred(column, own)
            for key, column in self.columns.items()
        }
        if id_key is not None:
            columns[id_key] = rows
        return Frame(rows.shape[0], columns, self.initializers)

    def mapped(self, change: Callable[[Column], Column]) -> Frame:
        """Return a frame with ``change`` applied to each column."""
        columns = {key: change(column) for key, column in self.columns.items()}
        return Frame(self.num_rows, columns, self.initializers, self.renumberings)

    def set_initializer(self, initializer: Initializer, key: str | None) -> None:
        """Set the initializer of one column, or with ``None`` the default."""
        self.initializers = {**(self.initializers or {}), key: initializer}

    def initial(self, key: str, like: Column, start: int, stop: int) -> Tensor:
        """Return initial values for the rows ``start:stop`` of a column such as ``like``."""
        chosen = self.initializers or {}
        initializer = chosen.get(key) or chosen.get(None) or zero_initializer
        shape = (stop - start, *like.shape[1:])
        return initializer(shape, like.dtype, like.device, slice(start, stop))

    def write_rows(self, key: str, rows: Tensor, values: Tensor) -> None:
        """Replace a column by one whose ``rows`` (K,) hold ``values`` (K, ...)."""
        old = self[key] if key in self else self.initial(key, values, 0, self.num_rows)
        if values.dtype != old.dtype and old.is_floating_point() and _is_autocast(values):
            values = values.to(old.dtype)
        _check_same_scheme(key, old, values)
        self.columns[key] = old.index_copy(0, rows.long(), values)

    def extended(self, count: int, data: Mapping[str, Tensor] | None = None) -> Frame:
        """Return a frame with ``count`` more rows, taken from ``data`` or else initialized."""
        old_rows, data = self.num_rows, data or {}
        grown = Frame(old_rows + count, None, self.initializers, self.renumberings)
        for key in {**self.columns, **data}:
            if key in data:
                new = data[key]
                as_column(key, new, count)
                old = self[key] if key in self else self.initial(key, new, 0, old_rows)
                _check_same_scheme(key, old, new)
            else:
                old = self[key]
                new = self.initial(key, old, old_rows, grown.num_rows)
            grown[key] = torch.cat([old, new])
        return grown


def as_column(key: str, value: Any, num_rows: int, device: torch.device | None = None) -> Column:
    """Return ``value`` as a column, checking that it has ``num_rows`` rows and is on ``device``."""
    if not isinstance(value, (Tensor, LazyColumn)):
        if isinstance(value, LazyFeature):
            value = value._feature(key, num_rows)
        if not isinstance(value, Feature):
            raise DGLError(f"Feature {key!r} must be a tensor, not {type(value).__name__}.")
        value = LazyColumn(value, device=device)
    if not value.shape or value.shape[0] != num_rows:
        raise DGLError(
            f"Feature {key!r} needs {num_rows} rows, but has shape {tuple(value.shape)}."
        )
    if device is not None and value.device != device:
        raise DGLError(
            f"Feature {key!r} is on {value.device}, but the graph is on {device}; "
            "move one of them with to()."
        )
    return value


def checked_frame(
    num_rows: int,
    columns: Mapping[str, Any],
    initializers: Mapping[str | None, Initializer] | None = None,
) -> Frame:
    """Return a frame of ``columns`` from outside, each checked to be (num_rows, ...)."""
    checked = {key: as_column(key, values, num_rows) for key, values in columns.items()}
    return Frame(num_rows, checked, initializers)


def _is_autocast(values: Tensor) -> bool:
    """Say whether autocast, and not the caller, may have chosen the dtype of ``values``."""
    is_known = values.is_floating_point() and (values.is_cpu or values.is_cuda)
    return is_known and torch.is_autocast_enabled(values.device.type)


def _scheme(column: Column) -> Scheme:
    return Scheme(tuple(column.shape[1:]), column.dtype)


def _check_same_scheme(key: str, old: Tensor, new: Tensor) -> None:
    if _scheme(old) != _scheme(new):
        raise DGLError(f"Feature {key!r} has {_scheme(old)}, but the new rows have {_scheme(new)}.")

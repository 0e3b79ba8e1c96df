"""Forms: recipes for a tensor (E, *shape) that has not been computed.

A form never changes, and nobody else holds its tensors. So it means the same whenever it is
computed, whatever the user has edited in place since.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor

from khop import kernels
from khop.fusion.contraction import Factor
from khop.fusion.places import Place, rows_in_use
from khop.runtime import buffers
from khop.structure import Relation

# The place of a table (1, ...) whose one row serves every edge.
EVERYWHERE = "everywhere"
_MOST_HEADS = 16
_Part = TypeVar("_Part")


class Edges:
    """The edges of one call of a message function, and what has been stored for them.

    Attributes:
        widest: The most values in a row that the function has read.
        operation: The operation now at work, or ``None`` while a result is being stored.
        stopped_by: The first operation that needed a wide form computed.
    """

    def __init__(self, relation: Relation) -> None:
        self.relation, self.count, self.widest = relation, relation.num_edges, 0
        self.operation: str | None = None
        self.stopped_by: str | None = None

    def note_stored(self, form: Form) -> None:
        """Blame the operation at work, unless ``form`` is narrow, as a score for each head is."""
        if self.stopped_by is None and form.width > min(self.widest // 4, _MOST_HEADS):
            self.stopped_by = self.operation


@dataclasses.dataclass(eq=False)
class Form:
    """What all forms have. ``shape`` leaves out the edges' axis."""

    edges: Edges
    shape: tuple[int, ...]
    dtype: torch.dtype

    def __post_init__(self) -> None:
        self.width = math.prod(self.shape)
        self.settled: Form | None = None
        self.values: Tensor | None = None


@dataclasses.dataclass(eq=False)
class Rows(Form):
    """Each edge's row of ``table``, which sits at ``place``."""

    place: Place
    table: Tensor

    def factor(self) -> Factor:
        """Return the table where kernels can read it."""
        if self.place == EVERYWHERE:
            return Factor("v", self.table.expand(self.edges.relation.num_dst, *self.shape))
        return Factor(self.place, self.table)


@dataclasses.dataclass(eq=False)
class Product(Form):
    """The product of ``factors``, each at another place, and perhaps of another form."""

    factors: tuple[Rows, ...]
    body: Form | None


@dataclasses.dataclass(eq=False)
class Sum(Form):
    """The sum of two or more ``terms``."""

    terms: tuple[Form, ...]


@dataclasses.dataclass(eq=False)
class Concat(Form):
    """``parts`` side by side along ``axis`` of the shape."""

    parts: tuple[Form, ...]
    axis: int


@dataclasses.dataclass(eq=False)
class Mapped(Form):
    """A linear map of the last axis of ``body``, which is first cast to the weight's dtype."""

    body: Form
    weight: Tensor
    bias: Tensor | None


@dataclasses.dataclass(eq=False)
class Rectified(Form):
    """The ReLU of the sources' rows ``node`` plus ``edge``."""

    node: Rows
    edge: Form


@dataclasses.dataclass(eq=False)
class Reshaped(Form):
    """The values of ``body`` in another shape."""

    body: Form


def rows(edges: Edges, place: Place, table: Tensor) -> Rows:
    """Return the rows of a ``table`` (rows, ...) that nobody else holds."""
    return Rows(edges, tuple(table.shape[1:]), table.dtype, place, table)


def borrowed_rows(edges: Edges, place: Place, table: Tensor) -> Rows:
    """Return the rows that a user's ``table`` (rows, ...) holds just now."""
    if place in ("e", EVERYWHERE):
        return rows(edges, place, copy_of(table, table.dtype))
    edges.widest = max(edges.widest, math.prod(table.shape[1:]))
    return rows(edges, place, _CopyRowsInUse.apply(table, rows_in_use(edges.relation, place)))


def copy_of(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Return a contiguous copy of ``values`` in ``dtype``; differentiable."""
    if values.is_cpu:
        return buffers.empty(values.shape, dtype).copy_(values)
    return values.to(dtype, memory_format=torch.contiguous_format, copy=True)


class _CopyRowsInUse(torch.autograd.Function):
    """Copy a table, with a row that is read in the place of each that is not.

    Maps run on whole tables. An unread row may hold anything, such as the infinite norm of a node
    without edges, and would turn a zero gradient into NaN.
    """

    @staticmethod
    def forward(ctx: Any, table: Tensor, in_use: Tensor) -> Tensor:
        return kernels.gather_rows(table.contiguous(), in_use)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad, None


def tensors_of(part: Any) -> Iterator[Tensor]:
    """Yield the tensors in a form, in the order in which ``rebuilt`` meets them."""
    if isinstance(part, Tensor):
        yield part
    elif isinstance(part, Form):
        yield from tensors_of(_fields(part))
    elif isinstance(part, tuple):
        for item in part:
            yield from tensors_of(item)


def rebuilt(part: _Part, change: Callable[[Tensor], Any]) -> _Part:
    """Return a copy of a form, with ``change`` applied to each tensor and nothing computed yet."""
    if isinstance(part, Tensor):
        return change(part)
    if isinstance(part, Form):
        return type(part)(*rebuilt(_fields(part), change))
    if isinstance(part, tuple):
        return tuple([rebuilt(item, change) for item in part])  # type: ignore[return-value]
    return part


def _fields(form: Form) -> tuple[Any, ...]:
    return tuple([getattr(form, name) for name in form.__match_args__])

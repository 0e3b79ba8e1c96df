"""Build forms from forms, doing the work on the tables wherever it can be done there.

Operands of one product or sum share a dtype and a number of axes, and can be broadcast.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from khop.fusion.forms import (
    EVERYWHERE,
    Concat,
    Form,
    Mapped,
    Product,
    Reshaped,
    Rows,
    Sum,
    rows,
)


class Window(NamedTuple):
    """A view within each row of a contiguous tensor, as ``as_strided`` describes one."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


def joint_shape(forms: Sequence[Form]) -> tuple[int, ...]:
    """Return the shape that ``forms`` broadcast to."""
    return tuple(max(sizes) for sizes in zip(*(form.shape for form in forms), strict=True))


def multiplied(factors: Sequence[Rows], body: Form | None = None) -> Form:
    """Return the product of ``factors`` and ``body``."""
    if isinstance(body, Rows):
        factors, body = [*factors, body], None
    elif isinstance(body, Product):
        factors, body = [*factors, *body.factors], body.body
    factors = merged(factors, operator.mul)
    everything = [*factors] if body is None else [*factors, body]
    if len(everything) == 1:
        return everything[0]
    if body is not None and len(factors) == 1 and factors[0].place == EVERYWHERE:
        scaled = _scaled(body, factors[0])
        if scaled is not None:
            return scaled
    first = factors[0]
    return Product(first.edges, joint_shape(everything), first.dtype, tuple(factors), body)


def _scaled(form: Form, constant: Rows) -> Form | None:
    """Move a constant factor into the parts of ``form``, where it costs least."""
    if isinstance(form, Sum):
        return added([multiplied([constant], term) for term in form.terms])
    if isinstance(form, Mapped) and constant.width == 1 and form.settled is None:
        number = constant.table.reshape(())
        bias = None if form.bias is None else form.bias * number
        return mapped(form.body, form.weight * number, bias)
    if isinstance(form, Concat):
        axis, sizes = form.axis, [part.shape[form.axis] for part in form.parts]
        is_shared = constant.shape[axis] == 1
        tables = (
            [constant.table] * len(sizes) if is_shared else constant.table.split(sizes, axis + 1)
        )
        pieces = [rows(form.edges, EVERYWHERE, table) for table in tables]
        return joined(
            [multiplied([x], part) for x, part in zip(pieces, form.parts, strict=True)], axis
        )
    return None


def added(forms: Sequence[Form]) -> Form:
    """Return the sum of ``forms``."""
    terms = [term for form in forms for term in (form.terms if isinstance(form, Sum) else [form])]
    tables = merged([term for term in terms if isinstance(term, Rows)], operator.add)
    terms = [*tables, *(term for term in terms if not isinstance(term, Rows))]
    if len(terms) == 1:
        return terms[0]
    return Sum(terms[0].edges, joint_shape(terms), terms[0].dtype, tuple(terms))


def merged(forms: Sequence[Rows], combine: Callable[[Tensor, Tensor], Tensor]) -> list[Rows]:
    """Combine the tables that share a place, and a constant with the table that suits it best."""
    by_place: dict[object, Rows] = {}
    for form in forms:
        known = by_place.get(form.place)
        by_place[form.place] = form if known is None else _combined(known, form, combine)
    if EVERYWHERE in by_place and len(by_place) > 1:
        constant = by_place.pop(EVERYWHERE)
        host = min(
            by_place.values(),
            key=lambda form: form.table.shape[0] * math.prod(joint_shape([form, constant])),
        )
        by_place[host.place] = _combined(host, constant, combine)
    return list(by_place.values())


def _combined(host: Rows, other: Rows, combine: Callable[[Tensor, Tensor], Tensor]) -> Rows:
    return rows(host.edges, host.place, combine(host.table, other.table))


def joined(parts: Sequence[Form], axis: int) -> Form:
    """Return ``parts`` side by side along ``axis`` of their shape."""
    first = parts[0]
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    return Concat(first.edges, shape, first.dtype, tuple(parts), axis)


def mapped(form: Form, weight: Tensor, bias: Tensor | None) -> Form:
    """Return the linear map by ``weight`` (M, K) and ``bias`` (M,), which nobody else holds.

    Nothing is multiplied yet, since a sum over the edges may follow, and then should come first.
    """
    if isinstance(form, Concat) and form.axis == len(form.shape) - 1:
        weights = weight.split([part.shape[-1] for part in form.parts], 1)
        biases = [bias, *[None] * (len(weights) - 1)]
        return added(list(map(mapped, form.parts, weights, biases)))
    return Mapped(form.edges, (*form.shape[:-1], weight.shape[0]), weight.dtype, form, weight, bias)


def apply_map(form: Mapped, values: Tensor, biased: bool = True) -> Tensor:
    """Return the map of ``values`` (rows, ..., K), with or without its bias."""
    return functional.linear(values.to(form.dtype), form.weight, form.bias if biased else None)


def bias_of(form: Mapped) -> list[Rows]:
    """Return the map's bias as a constant, if it has one."""
    if form.bias is None:
        return []
    return [rows(form.edges, EVERYWHERE, form.bias.view(*[1] * len(form.shape), -1))]


def is_mappable(form: Form) -> bool:
    """Say whether ``form`` is rows of a table on which work costs no more than on the edges."""
    return isinstance(form, Rows) and form.place != "e" and form.table.shape[0] <= form.edges.count


def settled(form: Form) -> Form:
    """Return ``form`` with each linear map done on the tables, where that is the cheaper way."""
    if form.settled is None:
        result = _settle(form)
        # A form that held itself would keep its tensors until the garbage collector came.
        if result is form:
            return form
        form.settled = result
    return form.settled


def _settle(form: Form) -> Form:
    if isinstance(form, Mapped):
        return _map_tables(form, settled(form.body)) or form
    if isinstance(form, Sum):
        terms = tuple(map(settled, form.terms))
        return form if terms == form.terms else added(terms)
    if isinstance(form, Product) and form.body is not None:
        body = settled(form.body)
        return form if body is form.body else multiplied(form.factors, body)
    return form


def _map_tables(form: Mapped, body: Form) -> Form | None:
    def on_table(source: Rows, biased: bool) -> Rows:
        return rows(form.edges, source.place, apply_map(form, source.table, biased))

    if isinstance(body, Rows):
        return on_table(body, True) if is_mappable(body) else None
    # Rounding to half before a subtraction, rather than after it, could lose the whole difference.
    if form.dtype.itemsize < 4 or form.dtype != body.dtype:
        return None
    if isinstance(body, Sum):
        tables = [x for x in body.terms if isinstance(x, Rows) and x.shape[-1] == body.shape[-1]]
        count = sum(table.table.shape[0] for table in tables)
        if len(tables) == len(body.terms) and count <= form.edges.count:
            return added([on_table(table, table is tables[0]) for table in tables])
    if isinstance(body, Product) and body.body is None:
        wide = [factor for factor in body.factors if factor.shape[-1] > 1]
        if len(wide) == 1 and is_mappable(wide[0]):
            others = [factor for factor in body.factors if factor is not wide[0]]
            return added([multiplied([on_table(wide[0], False), *others]), *bias_of(form)])
    return None


def viewed(form: Form, window: Window) -> Form | None:
    """Return the ``window`` of each edge's row, or ``None`` if that takes the values."""
    if window.offset == 0 and math.prod(window.shape) == form.width and is_dense(window):
        return reshaped(form, window.shape)
    return _view_tables(settled(form), window)


def reshaped(form: Form, shape: tuple[int, ...]) -> Form:
    """Return the values of ``form`` in another ``shape``."""
    if isinstance(form, Reshaped):
        form = form.body
    if shape == form.shape:
        return form
    form = settled(form)
    return _each_table(
        form, shape, lambda table: table.reshape(table.shape[0], *shape)
    ) or Reshaped(form.edges, shape, form.dtype, form)


def _view_tables(form: Form, window: Window) -> Form | None:
    def view(table: Tensor) -> Tensor:
        table = table.contiguous()
        shape, strides = (table.shape[0], *window.shape), (form.width, *window.strides)
        return table.as_strided(shape, strides, table.storage_offset() + window.offset)

    return _each_table(form, window.shape, view)


def _each_table(
    form: Form, shape: tuple[int, ...], view: Callable[[Tensor], Tensor]
) -> Form | None:
    """Apply ``view`` to every table, if each has the whole row or one number for it."""
    parts: Sequence[Form] = [form]
    if isinstance(form, Sum):
        parts = form.terms
    elif isinstance(form, Product) and form.body is None:
        parts = form.factors
    tables = [x for x in parts if isinstance(x, Rows) and x.width in (1, form.width)]
    if len(tables) < len(parts):
        return None
    ones = [1] * len(shape)
    views = [
        rows(
            form.edges, x.place, view(x.table) if x.width == form.width else x.table.view(-1, *ones)
        )
        for x in tables
    ]
    return added(views) if isinstance(form, Sum) else multiplied(views)


def is_dense(window: Window) -> bool:
    """Say whether ``window`` reads one run of values, in order."""
    run = 1
    for size, stride in zip(window.shape[::-1], window.strides[::-1], strict=True):
        if size != 1 and stride != run:
            return False
        run *= size
    return True


def constant(like: Form, value: float | Tensor, dtype: torch.dtype) -> Rows:
    """Return a number, or a tensor that broadcasts against a row of ``like``, as a form."""
    if isinstance(value, Tensor):
        table = value.to(like.edges.relation.device, dtype, copy=True)
    else:
        table = torch.full((), value, dtype=dtype, device=like.edges.relation.device)
    missing = len(like.shape) + 1 - table.ndim
    return rows(like.edges, EVERYWHERE, table.reshape((1,) * missing + table.shape))

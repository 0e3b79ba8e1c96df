"""Compute forms on the edges, with as few stored steps as khop's operators allow."""

from collections.abc import Sequence
from typing import TypeGuard

import torch
from torch import Tensor

from khop import autograd
from khop.fusion import algebra
from khop.fusion.contraction import Factor, multiply_on_edges
from khop.fusion.forms import (
    EVERYWHERE,
    Concat,
    Form,
    Mapped,
    Product,
    Rectified,
    Reshaped,
    Rows,
    Sum,
    copy_of,
    rows,
)


def computed(form: Form) -> Tensor:
    """Return the values (E, *shape) as a contiguous tensor that nobody else holds."""
    form = algebra.settled(form)
    if form.values is not None or (isinstance(form, Rows) and form.place == "e"):
        return copy_of(values_of(form), form.dtype)
    form.edges.note_stored(form)
    if isinstance(form, Rows):
        return multiply_on_edges(form.edges.relation, [form.factor()])
    if isinstance(form, Product):
        return multiply_on_edges(form.edges.relation, factors_of(form))
    if isinstance(form, Sum):
        return _add_up(form)
    if isinstance(form, Concat):
        return torch.cat([values_of(part) for part in form.parts], form.axis + 1)
    if isinstance(form, Mapped):
        return algebra.apply_map(form, values_of(form.body))
    if isinstance(form, Rectified):
        operands = form.node.table, values_of(form.edge)
        # Unlike ``relu``, this does not keep its result, which the user may edit.
        return torch.threshold(
            autograd.sddmm(form.edges.relation, "add", *operands, "u", "e"), 0, 0
        )
    assert isinstance(form, Reshaped)
    return computed(form.body).view(form.edges.count, *form.shape)


def stored(form: Form) -> Tensor:
    """Return ``computed(form)`` as a result that the user wants, and so no operation's fault."""
    edges, operation = form.edges, form.edges.operation
    edges.operation = None
    try:
        return computed(form)
    finally:
        edges.operation = operation


def values_of(form: Form) -> Tensor:
    """Return the values (E, *shape), which are computed once and must not be changed."""
    form = algebra.settled(form)
    if isinstance(form, Rows) and form.place == "e":
        return form.table
    if form.values is None:
        form.values = computed(form)
    return form.values


def on_edges(form: Form) -> Rows:
    """Return ``form`` as a table on the edges."""
    return rows(form.edges, "e", values_of(form))


def factors_of(form: Product) -> list[Factor]:
    """Return the factors of a product, with its body computed."""
    body = [] if form.body is None else [on_edges(form.body)]
    return [factor.factor() for factor in (*form.factors, *body)]


def product_of(forms: Sequence[Form]) -> Form:
    """Return the product of any ``forms``. One wide form may stay a body; others are computed."""
    shape = algebra.joint_shape(forms)
    if sum(not _is_of_tables(form) for form in forms) > 1:
        forms = list(map(algebra.settled, forms))
    factors: list[Rows] = []
    body = None
    for form in forms:
        if body is None and form.shape == shape and not _is_of_tables(form):
            body = form
            continue
        form = algebra.settled(form)
        if isinstance(form, Product) and form.body is None:
            factors += form.factors
        else:
            factors.append(form if isinstance(form, Rows) else on_edges(form))
    return algebra.multiplied(factors, body)


def _is_of_tables(form: Form) -> bool:
    return isinstance(form, Rows) or (isinstance(form, Product) and form.body is None)


def summed(form: Form) -> Form | None:
    """Return ``form`` summed over its last axis, which stays at size 1, if that stores less."""
    form = algebra.settled(form)
    if form.shape[-1] == 1:
        return form
    if isinstance(form, Rows):
        return rows(form.edges, form.place, form.table.sum(-1, keepdim=True))
    if isinstance(form, Product):
        return _dot(form)
    parts: Sequence[Form] = ()
    if isinstance(form, Sum) and all(term.shape[-1] > 1 for term in form.terms):
        parts = form.terms
    elif isinstance(form, Concat) and form.axis == len(form.shape) - 1:
        parts = form.parts
    if not parts or form.dtype.itemsize < 4:
        return None
    return algebra.added([summed(part) or summed(on_edges(part)) or part for part in parts])


def _dot(form: Product) -> Form | None:
    factors = [*form.factors] if form.body is None else [*form.factors, on_edges(form.body)]
    wide = [factor for factor in factors if factor.shape[-1] > 1]
    narrow = [factor for factor in factors if factor.shape[-1] == 1]
    if len(wide) == 1:
        place, table = wide[0].place, wide[0].table.sum(-1, keepdim=True)
    else:
        operands = [factor.factor() for factor in wide]
        place, table = "e", multiply_on_edges(form.edges.relation, operands, dot=True)
    return algebra.multiplied([rows(form.edges, place, table), *narrow])


def _add_up(form: Sum) -> Tensor:
    def operand(term: Form) -> tuple[Tensor, str]:
        if isinstance(term, Rows) and term.place in ("u", "v", EVERYWHERE):
            place, table = term.factor()
            return table, str(place)
        return values_of(term), "e"

    # A map on the edges can add its product as it goes.
    maps = [x for x in form.terms if _can_accumulate(x, form)][: len(form.terms) - 2]
    terms = [term for term in form.terms if term not in maps]
    # Tables on the nodes come first, so that the kernel reads them without a gather.
    (lhs, lhs_at), (rhs, rhs_at), *others = sorted(map(operand, terms), key=lambda x: x[1] == "e")
    total = autograd.sddmm(form.edges.relation, "add", lhs, rhs, lhs_at, rhs_at)
    for values, _ in others:
        total = total.add_(values) if total.shape[1:] == form.shape else total + values
    for term in maps:
        add = total.addmm_ if total.shape[1:] == form.shape else total.addmm
        total = add(values_of(term.body).to(term.dtype), term.weight.T)
    return total


def _can_accumulate(term: Form, total: Sum) -> TypeGuard[Mapped]:
    is_new_map = isinstance(term, Mapped) and term.bias is None and term.values is None
    return is_new_map and term.shape == total.shape == (total.width,)

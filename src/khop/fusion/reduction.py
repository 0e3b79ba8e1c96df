"""Reduce forms at the destinations without computing them on the edges."""

import functools
import math
import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from khop import autograd
from khop.autograd.operators import EDGE_COST, sum_rectified
from khop.fusion import algebra
from khop.fusion.contraction import sum_at_destinations
from khop.fusion.evaluation import on_edges, values_of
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
    rows,
)
from khop.fusion.places import degrees_at

_AT_DESTINATIONS = ("v", EVERYWHERE)


def reduced(form: Form, reducer: str, finite: bool) -> Tensor:
    """Return what the built-in ``reducer`` makes of ``form``, as (num_dst, *shape).

    With ``finite``, the infinities of "max" and "min" become 0.
    """
    if reducer in ("max", "min"):
        return _extreme(algebra.settled(form), reducer, finite)
    if form.dtype == torch.float16:
        # A partial sum, or one that a factor is yet to shrink, could overflow.
        form = algebra.settled(form)
        form = form if _as_operands(form) else on_edges(form)
    return _total(form, (), reducer == "mean")


def _total(form: Form, scale: Sequence[Rows], mean: bool) -> Tensor:
    """Return the sum or mean of ``form`` times the factors ``scale``."""
    if form.values is not None:
        form = on_edges(form)
    if isinstance(form, Rows):
        return _total_of_product([*scale, form], mean)
    if isinstance(form, Product):
        factors = algebra.merged([*scale, *form.factors], operator.mul)
        return (
            _total_of_product(factors, mean)
            if form.body is None
            else _total(form.body, factors, mean)
        )
    if isinstance(form, Sum):
        return functools.reduce(operator.add, (_total(term, scale, mean) for term in form.terms))
    if isinstance(form, Concat) and all(factor.shape[form.axis] == 1 for factor in scale):
        return torch.cat([_total(part, scale, mean) for part in form.parts], form.axis + 1)
    if isinstance(form, Reshaped) and all(factor.width == 1 for factor in scale):
        ones = (1,) * len(form.body.shape)
        scale = [rows(form.edges, x.place, x.table.view(-1, *ones)) for x in scale]
        return _total(form.body, scale, mean).reshape(-1, *form.shape)
    if isinstance(form, Mapped) and _reduces_first(form, scale):
        cast = [rows(form.edges, x.place, x.table.to(form.body.dtype)) for x in scale]
        total = algebra.apply_map(form, _total(form.body, cast, mean), biased=False)
        return sum((_total(bias, scale, mean) for bias in algebra.bias_of(form)), total)
    if isinstance(form, Rectified) and all(x.place in _AT_DESTINATIONS for x in scale):
        total = sum_rectified(form.edges.relation, form.node.table, values_of(form.edge), mean)
        return functools.reduce(operator.mul, (factor.table for factor in scale), total)
    simpler = algebra.settled(form)
    return _total(on_edges(form) if simpler is form else simpler, scale, mean)


def _reduces_first(form: Mapped, scale: Sequence[Rows]) -> bool:
    """Say whether to reduce and then map, rather than map on the tables or edges and reduce."""
    if form.settled is not None or any(factor.shape[-1] > 1 for factor in scale):
        return False
    edges, body = form.edges, form.body
    if not isinstance(body, Rows):
        return True
    # Factors for each head make several sums of one row.
    copies = math.prod(algebra.joint_shape([form, *scale])) // form.width
    depth, width, along_edges = body.shape[-1], form.shape[-1], copies * EDGE_COST * edges.count
    extra_products = (body.table.shape[0] - copies * edges.relation.num_dst) * depth * width
    return extra_products > along_edges * (depth - width)


def _total_of_product(factors: Sequence[Rows], mean: bool) -> Tensor:
    """A factor at the destinations is the same for all in-edges, so it multiplies their sum."""
    factors = algebra.merged(factors, operator.mul)
    relation, dtype = factors[0].edges.relation, factors[0].dtype
    inside = [factor.factor() for factor in factors if factor.place not in _AT_DESTINATIONS]
    outside = next((factor.table for factor in factors if factor.place in _AT_DESTINATIONS), None)
    if inside:
        total = sum_at_destinations(relation, inside, mean)
        return total if outside is None else total * outside
    assert outside is not None
    counts = _by_destination(degrees_at(relation, "v"), outside)
    counts = (counts > 0 if mean else counts).to(torch.promote_types(dtype, torch.float32))
    return (outside * counts).to(dtype)


def _extreme(form: Form, reducer: str, finite: bool) -> Tensor:
    relation = form.edges.relation
    if isinstance(form, Sum) and form.dtype.itemsize >= 4:
        shifts = [x for x in form.terms if isinstance(x, Rows) and x.place in _AT_DESTINATIONS]
        if shifts:
            rest = algebra.added([term for term in form.terms if term is not shifts[0]])
            best = _extreme(rest, reducer, False)
            has_edges = _by_destination(degrees_at(relation, "v") > 0, best)
            best = torch.where(has_edges, best + shifts[0].table, best)
            return best.masked_fill(best.isinf(), 0) if finite else best
    op, node, edge = _as_operands(form) or ("copy_rhs", None, on_edges(form).table)
    return autograd.spmm(relation, op, reducer, node, edge, finite)


def _as_operands(form: Form) -> tuple[str, Tensor | None, Tensor | None] | None:
    """Return the operator and the operands of one SpMM that sends ``form``, if there is one."""
    if isinstance(form, Rows):
        return ("copy_lhs", form.table, None) if form.place == "u" else None
    if isinstance(form, Product) and form.body is None:
        op, parts = "mul", list[Form](form.factors)
    elif isinstance(form, Sum):
        op, parts = "add", list(form.terms)
    else:
        return None
    tables = {part.place: part.table for part in parts if isinstance(part, Rows)}
    return (op, tables["u"], tables["e"]) if len(parts) == 2 and set(tables) == {"u", "e"} else None


def _by_destination(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))

"""Sum, at one place, each edge's product of rows from other places.

This generalises SpMM and SDDMM to lookups and to any number of factors. Its gradient for one factor
is the same operator, with that factor and the result changing roles.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop import autograd, kernels
from khop.autograd.broadcast import flat, folded, joint_shape, sum_to
from khop.autograd.launch import edge_shape
from khop.fusion.places import Place, count_at, degrees_at, grouped_ids, groups_at, ids_at
from khop.runtime.watchers import is_plain
from khop.structure import Relation


class Factor(NamedTuple):
    """A table (rows, ...) at a place. The tables of one product have the same number of axes."""

    place: Place
    table: Tensor


def multiply_on_edges(relation: Relation, factors: Sequence[Factor], dot: bool = False) -> Tensor:
    """Return each edge's product (E, ...) as a new tensor; ``dot`` sums its last axis to size 1."""
    (first_at, first), (last_at, last) = factors[0], factors[-1]
    if len(factors) <= 2 and isinstance(first_at, str) and isinstance(last_at, str):
        op = "copy_lhs" if len(factors) == 1 else "dot" if dot else "mul"
        return autograd.sddmm(relation, op, first, last, first_at, last_at)
    shape = _joint_shape(factors)
    return contract(relation, "e", (*shape[:-1], 1) if dot else shape, factors)


def sum_at_destinations(relation: Relation, factors: Sequence[Factor], mean: bool) -> Tensor:
    """Return the sum or mean (num_dst, ...) of the product. No factor sits at "v"."""
    tables = dict(factors)
    if len(tables) == len(factors) and set(tables) <= {"u", "e"}:
        op = "mul" if len(tables) == 2 else "copy_lhs" if "u" in tables else "copy_rhs"
        reduce = "mean" if mean else "sum"
        return autograd.spmm(relation, op, reduce, tables.get("u"), tables.get("e"))
    total = contract(relation, "v", _joint_shape(factors), factors)
    if not mean:
        return total
    degrees = degrees_at(relation, "v").clamp(min=1).view(-1, *[1] * (total.ndim - 1))
    return (total / degrees.to(torch.promote_types(total.dtype, torch.float32))).to(total.dtype)


def contract(
    relation: Relation, into: Place, shape: tuple[int, ...], factors: Sequence[Factor]
) -> Tensor:
    """Sum the edges' products at ``into``, and over axes that have size 1 in ``shape``.

    No factor sits at ``into``, unless that is "e", and no axis is summed that only one factor has.
    The result is (rows, *shape).
    """
    places, tables = zip(*factors, strict=True)
    if is_plain(*tables):
        return _Contract.apply(relation, into, shape, places, *tables)
    # Batched gradients, for one, must be made of PyTorch's own operators.
    rows = [_select(table, ids_at(relation, place)) for place, table in factors]
    product, ids = sum_to(functools.reduce(torch.mul, rows), shape), ids_at(relation, into)
    if ids is None:
        return product
    return product.new_zeros(count_at(relation, into), *shape).index_add(0, ids.long(), product)


class _Contract(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        relation: Relation,
        into: Place,
        shape: tuple[int, ...],
        places: tuple[Place, ...],
        *tables: Tensor,
    ) -> Tensor:
        ctx.relation, ctx.into, ctx.places = relation, into, places
        ctx.shapes = [tuple(table.shape[1:]) for table in tables]
        needed = ctx.needs_input_grad[4:]
        ctx.save_for_backward(
            *[x if sum(needed) > needed[i] else None for i, x in enumerate(tables)]
        )
        factors = list(map(Factor, places, tables))
        while len(factors) > 2:
            factors = _with_one_pair_multiplied(relation, factors)
        if into == "e":
            return _launch_on_edges(relation, factors, shape)
        return sum_to(_launch_sum(relation, into, factors), shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        factors, grads = list(map(Factor, ctx.places, ctx.saved_tensors)), []
        for index, is_needed in enumerate(ctx.needs_input_grad[4:]):
            others = [Factor(ctx.into, grad), *factors[:index], *factors[index + 1 :]]
            target = (ctx.relation, ctx.places[index], ctx.shapes[index])
            grads.append(contract(*target, others) if is_needed else None)
        return None, None, None, None, *grads


def _with_one_pair_multiplied(relation: Relation, factors: list[Factor]) -> list[Factor]:
    """Replace the two factors that have the narrowest product by that product, on the edges."""
    chosen = min(
        itertools.combinations(range(len(factors)), 2),
        key=lambda pair: math.prod(_joint_shape([factors[index] for index in pair])),
    )
    pair = [factors[index] for index in chosen]
    product = Factor("e", _launch_on_edges(relation, pair, _joint_shape(pair)))
    return [*(x for index, x in enumerate(factors) if index not in chosen), product]


def _launch_on_edges(relation: Relation, factors: list[Factor], shape: tuple[int, ...]) -> Tensor:
    (lhs_at, lhs), (rhs_at, rhs) = factors[0], factors[-1]
    lhs_ids, rhs_ids = ids_at(relation, lhs_at), ids_at(relation, rhs_at)
    if len(factors) == 1:
        assert lhs_ids is not None
        return kernels.gather_rows(lhs.contiguous(), lhs_ids)
    op = "dot" if shape[-1:] == (1,) and lhs.shape[-1] == rhs.shape[-1] > 1 else "mul"
    left, right = folded(lhs, rhs, last_alone=op == "dot")
    values = kernels.sddmm_coo(left, lhs_ids, op, right, rhs_ids)
    return sum_to(values.resize_(relation.num_edges, *edge_shape(op, lhs, rhs)), shape)


def _launch_sum(relation: Relation, into: Place, factors: list[Factor]) -> Tensor:
    indptr = groups_at(relation, into).indptr
    # The kernel is quickest with the wider factor first.
    factors = sorted(factors, key=lambda factor: -math.prod(factor.table.shape[1:]))
    ids = [grouped_ids(relation, place, into) for place, _ in factors]
    if len(factors) == 1:
        total = kernels.spmm_sum(indptr, ids[0], None, "copy", flat(factors[0].table), None, False)
    else:
        tables = folded(factors[0].table, factors[1].table)
        total = kernels.spmm_sum(indptr, ids[0], ids[1], "mul", *tables, False)
    return total.resize_(total.shape[0], *_joint_shape(factors))


def _joint_shape(factors: Sequence[Factor]) -> tuple[int, ...]:
    if len(factors) <= 2:
        return joint_shape(factors[0].table, factors[-1].table)
    return tuple(map(max, *(table.shape[1:] for _, table in factors)))


def _select(table: Tensor, ids: Tensor | None) -> Tensor:
    return table if ids is None else table.index_select(0, ids)

"""Products with a normalised adjacency matrix."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from khop import kernels
from khop.autograd import sddmm
from khop.autograd.broadcast import flat
from khop.autograd.functions import sum_messages
from khop.autograd.operators import checked
from khop.errors import DGLError
from khop.nn._checks import check_shape
from khop.nn._messages import aggregate, collect, degree_power
from khop.nn._precision import in_range
from khop.runtime.watchers import assert_none, hides_values, is_plain, unbatched
from khop.structure import Relation


class Scaling(NamedTuple):
    """Edge u -> v counts degree(u) ** source * in_degree(v) ** destination; 0 counts as 1."""

    source: float
    destination: float
    source_by_out_degree: bool = True


SCALINGS = {
    "none": Scaling(0, 0),
    "both": Scaling(-0.5, -0.5),
    "right": Scaling(0, -1),
    "left": Scaling(-1, 0),
}
SYMMETRIC_BY_IN_DEGREE = Scaling(-0.5, -0.5, False)


def scaled_sum(
    relation: Relation, values: Tensor, scaling: Scaling, weights: Tensor | None = None
) -> Tensor:
    """Sum ``values`` (num_src, ...) over in-edges, scaled, and times ``weights`` (E, ...)."""
    if scaling == SCALINGS["right"]:
        return aggregate(relation, "mean", values, weights)
    if scaling == SCALINGS["none"]:
        return aggregate(relation, "sum", values, weights)
    return in_range(_scaled_sum, values, weights, relation, scaling)


def _scaled_sum(
    values: Tensor, weights: Tensor | None, relation: Relation, scaling: Scaling
) -> Tensor:
    if (
        scaling.source
        and weights is None
        and is_plain(values)
        # A kept factor per edge then takes less memory than the scaled copies that it saves.
        and relation.num_edges <= values.numel()
    ):
        return _ScaledSum.apply(relation, checked(relation, values, "u"), scaling, False)
    if scaling.source:
        values = values * degree_power(
            relation, scaling.source_by_out_degree, scaling.source, values
        )
    total = aggregate(relation, "sum", values, weights)
    if scaling.destination:
        total = total * degree_power(relation, False, scaling.destination, total)
    return total


class _ScaledSum(torch.autograd.Function):
    """One pass with each edge's factor, which is kept in the order that the kernel reads."""

    @staticmethod
    def forward(
        ctx: Any, relation: Relation, values: Tensor, scaling: Scaling, back: bool
    ) -> Tensor:
        ctx.relation, ctx.scaling, ctx.back = relation, scaling, back
        rows = relation.grouped(back)
        factors = relation.cached(
            (scaling, back, values.dtype), lambda: _edge_factors(relation, scaling, back, values)
        )
        total = kernels.spmm_sum(
            rows.indptr, rows.indices, None, "mul", flat(values), factors, False
        )
        return total.resize_(total.shape[0], *values.shape[1:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        relation, scaling, back = ctx.relation, ctx.scaling, not ctx.back
        if is_plain(grad):
            return None, _ScaledSum.apply(relation, grad, scaling, back), None, None
        of_rows, of_columns = _node_factors(relation, scaling, back, grad)
        total = sum_messages(relation, "u" if back else "v", "copy", grad * of_columns, None, False)
        return None, total * of_rows, None, None


def _node_factors(
    relation: Relation, scaling: Scaling, by_source: bool, like: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the factors of the nodes that are summed into, and of those at the other end."""
    at_src = degree_power(relation, scaling.source_by_out_degree, scaling.source, like)
    at_dst = degree_power(relation, False, scaling.destination, like)
    return (at_src, at_dst) if by_source else (at_dst, at_src)


def _edge_factors(relation: Relation, scaling: Scaling, by_source: bool, like: Tensor) -> Tensor:
    wide = like.new_empty((0, 1, 1), dtype=torch.promote_types(like.dtype, torch.float32))
    of_rows, of_columns = _node_factors(relation, scaling, by_source, wide)
    rows = relation.grouped(by_source)
    return kernels.sddmm_coo(of_rows, rows.rows(), "mul", of_columns, rows.indices).to(like.dtype)


def normalized_weights(
    layer: nn.Module, relation: Relation, weights: Tensor, norm: str = "both", eps: float = 0.0
) -> Tensor:
    """Divide ``weights`` (E,) by their sum at the destination, or the root of both ends' sums."""
    check_shape(layer, "edge_weight", weights, relation.num_edges)
    if norm == "none":
        return weights.clone()
    return in_range(_normalized, weights, layer, relation, norm, eps)


def _normalized(
    weights: Tensor, layer: nn.Module, relation: Relation, norm: str, eps: float
) -> Tensor:
    arriving = sddmm(relation, "copy_rhs", None, collect(relation, "sum", weights) + eps)
    if norm == "right":
        return weights / arriving
    relation.require_out_edges(f'{type(layer).__name__} with norm="both"')
    if hides_values():
        assert_none(weights <= 0, f"{type(layer).__name__} needs a positive edge_weight.")
    elif (unbatched(weights) <= 0).any():
        raise DGLError(
            f"{type(layer).__name__} takes square roots, so edge_weight must be positive, "
            f"but holds {unbatched(weights).min().item()}."
        )
    leaving = sum_messages(relation, "u", "copy", None, weights, False)
    return weights * arriving.rsqrt() * sddmm(relation, "copy_lhs", leaving + eps, None).rsqrt()


def symmetric(
    layer: nn.Module, relation: Relation, edge_weight: Tensor | None, unweighted: Scaling
) -> tuple[Scaling, Tensor | None]:
    """Return the last arguments of ``scaled_sum`` for D^-1/2 A D^-1/2, where A may have weights."""
    if edge_weight is None:
        return unweighted, None
    return SCALINGS["none"], normalized_weights(layer, relation, edge_weight)

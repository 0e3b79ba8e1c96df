"""The steps of message passing that most layers share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from khop.autograd import spmm
from khop.nn._checks import check_rows
from khop.structure import Relation
from khop.structure.tracing import copy_degrees


def aggregate(
    relation: Relation, reduce: str, values: Tensor, weights: Tensor | None = None
) -> Tensor:
    """Reduce the sources' ``values`` (num_src, ...), times ``weights`` (E, ...), by destination.

    ``reduce`` is "sum", "mean", "max" or "min". A node without in-edges gets 0.
    """
    if weights is None:
        return spmm(relation, "copy_lhs", reduce, values, None, True)
    return spmm(relation, "mul", reduce, values, weights, True)


def collect(relation: Relation, reduce: str, messages: Tensor) -> Tensor:
    """Reduce ``messages`` (E, ...) by destination. A node without in-edges gets 0."""
    return spmm(relation, "copy_rhs", reduce, None, messages, True)


def check_edge_weight(layer: nn.Module, relation: Relation, edge_weight: Tensor | None) -> None:
    """Raise unless ``edge_weight`` is ``None`` or (E, ...)."""
    if edge_weight is not None:
        check_rows(layer, "edge_weight", edge_weight, relation.num_edges)


def degree_power(relation: Relation, of_source: bool, exponent: float, like: Tensor) -> Tensor:
    """Return max(degree, 1) ** exponent as (N, 1, ...), with the dtype and the axes of ``like``."""
    return by_degree(relation, of_source, _clamped_power, like, exponent)


def _clamped_power(degrees: Tensor, exponent: float) -> Tensor:
    return degrees.clamp(min=1).pow(exponent)


def by_degree(
    relation: Relation, of_source: bool, function: Callable[..., Tensor], like: Tensor, *args: Any
) -> Tensor:
    """Return ``function(degrees, *args)`` as (N, 1, ...), with the dtype and the axes of ``like``.

    The result is kept on the relation, so it must not be changed or handed to users.
    """

    def build() -> Tensor:
        wide = torch.promote_types(like.dtype, torch.float32)
        if of_source and relation.is_partial:
            # Compiled operators see only the arrays, from which they would count one rank's edges.
            degrees = relation.degrees(True).to(wide, copy=True)
        else:
            degrees = copy_degrees(relation, of_source, wide)
        return per_row(function(degrees, *args).to(like.dtype), like)

    if torch.compiler.is_dynamo_compiling():
        return build()
    return relation.cached((function, of_source, like.dtype, like.ndim, args), build)


def per_row(factors: Tensor, like: Tensor) -> Tensor:
    """Return ``factors`` (N,) as (N, 1, ...), with as many axes as ``like``."""
    return factors.view(-1, *[1] * (like.ndim - 1))

"""Read a node's neighbours and the node itself from one tensor."""

from typing import Any

import torch
from torch import Tensor

from khop.autograd.functions import sum_messages
from khop.nn._messages import aggregate, degree_power
from khop.runtime.watchers import is_plain
from khop.structure import Relation


def aggregate_beside_own(relation: Relation, reduce: str, values: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``aggregate(relation, reduce, values)`` and a read-only ``values[:num_dst]``."""
    if reduce in ("sum", "mean") and values.requires_grad and values.is_cpu and is_plain(values):
        return _BesideOwn.apply(relation, reduce, values)
    return aggregate(relation, reduce, values), values[: relation.num_dst]


class _BesideOwn(torch.autograd.Function):
    """Autograd would pad the slice's gradient with zeros, and add the two in a new array."""

    @staticmethod
    def forward(ctx: Any, relation: Relation, reduce: str, values: Tensor) -> tuple[Tensor, Tensor]:
        ctx.relation, ctx.is_mean = relation, reduce == "mean"
        return aggregate(relation, reduce, values), values[: relation.num_dst]

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_own: Tensor) -> Any:
        relation = ctx.relation
        if grad.dtype == torch.float16:
            grad = grad.float()
        if ctx.is_mean:
            grad = grad * degree_power(relation, False, -1, grad)
        total = sum_messages(relation, "u", "copy", grad, None, False)
        if not is_plain(grad, grad_own):
            rest = grad_own.new_zeros((relation.num_src - relation.num_dst, *grad_own.shape[1:]))
            return None, None, total + torch.cat([grad_own, rest])
        total[: relation.num_dst].add_(grad_own)
        return None, None, total

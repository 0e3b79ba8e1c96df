"""SDDMM on several relations, with one launch on a GPU for all that are alike."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from khop.autograd.broadcast import folded
from khop.autograd.functions import CombineOnEdges, remember_ends
from khop.autograd.launch import edge_shape
from khop.autograd.operators import BINARY, edge_operands, rounded, sddmm
from khop.kernels.dispatch import dispatched, has_triton
from khop.kernels.reference import sddmm as reference
from khop.runtime.watchers import is_plain
from khop.structure import Relation

_sddmm_relations = dispatched(reference.sddmm_relations)

Job = tuple[Relation, Tensor, Tensor]
"""A relation and its two operands."""


def shares_launch(device: torch.device, op: str, lhs_at: str, rhs_at: str) -> bool:
    """Say whether ``sddmm_across`` serves this operator on ``device``."""
    if torch.compiler.is_dynamo_compiling():
        return False
    is_served = op in BINARY and lhs_at != rhs_at and has_triton(device)
    # A CUDA graph would read the table of addresses again, long after it was freed.
    return is_served and not torch.cuda.is_current_stream_capturing()


def sddmm_across(jobs: Sequence[Job], op: str, lhs_at: str, rhs_at: str) -> list[Tensor]:
    """Return ``sddmm`` (E, ...) of each job. Each result has a backward pass of its own."""
    if not all(is_plain(*job) for job in jobs):
        return [sddmm(relation, op, lhs, rhs, lhs_at, rhs_at) for relation, lhs, rhs in jobs]
    alike: dict[tuple[Any, ...], dict[int, Job]] = {}
    for number, (relation, lhs, rhs) in enumerate(jobs):
        plain_op, lhs, rhs, narrow = edge_operands(relation, op, lhs, rhs, lhs_at, rhs_at)
        kind = (plain_op, narrow, relation.dtype, lhs.dtype, lhs.shape[1:], rhs.shape[1:])
        alike.setdefault(kind, {})[number] = (relation, lhs, rhs)
    results = {}
    for (plain_op, narrow, *_), group in alike.items():
        found = _launch(list(group.values()), plain_op, lhs_at, rhs_at)
        for (number, (relation, lhs, rhs)), values in zip(group.items(), found, strict=True):
            values.resize_(relation.num_edges, *edge_shape(plain_op, lhs, rhs))
            adopted = _Adopt.apply(relation, plain_op, lhs, lhs_at, rhs, rhs_at, [values])
            results[number] = rounded(adopted, narrow)
    return [results[number] for number in range(len(jobs))]


@torch.no_grad()
def _launch(jobs: list[Job], op: str, lhs_at: str, rhs_at: str) -> list[Tensor]:
    operands = []
    for relation, lhs, rhs in jobs:
        left, right = folded(lhs, rhs, last_alone=op == "dot")
        ids = dict(zip("uv", relation.coo(), strict=True))
        operands.append(reference.EdgeOperands(left, ids.get(lhs_at), right, ids.get(rhs_at)))
    return _sddmm_relations(operands[0].lhs, op, operands)


class _Adopt(torch.autograd.Function):
    """``CombineOnEdges``, whose result is already there, in a list as the last argument."""

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Tensor:
        remember_ends(ctx, *args[:-1])
        return args[-1][0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return *CombineOnEdges.backward(ctx, grad), None

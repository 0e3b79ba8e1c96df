"""Operators over consecutive runs of rows, such as the members of a batch."""

import torch
from torch import Tensor

from khop import autograd
from khop.errors import DGLError
from khop.runtime.watchers import is_recording
from khop.structure import Relation, as_ids
from khop.structure.runs import runs_relation

__all__ = ["segment_reduce", "segment_softmax"]


def segment_relation(seglen: Tensor, value: Tensor) -> Relation:
    """Return the relation whose edge i leads from row i of ``value`` (N, ...) to its segment."""
    if not isinstance(value, Tensor) or not value.ndim:
        raise DGLError('"value" must be a tensor with a row for each item.')
    count = value.shape[0]
    lengths = as_ids(seglen, "seglen", None).to(value.device)
    if is_recording():
        return runs_relation(lengths, count, "The segment lengths")
    indptr = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    if len(lengths) and not 0 <= int(lengths.min()) <= int(lengths.max()) <= count:
        raise DGLError(f"Segment lengths must be between 0 and the number of rows, {count}.")
    if indptr[-1] != count:
        raise DGLError(f"Segment lengths sum to {int(indptr[-1])}, but there are {count} rows.")
    return Relation.from_csc(indptr, torch.arange(count, device=value.device), None, count)


def segment_reduce(seglen: Tensor, value: Tensor, reducer: str = "sum") -> Tensor:
    """Reduce ``value`` (N, ...) over segments of lengths ``seglen`` (B,), giving (B, ...).

    ``reducer`` is "sum", "mean", "max" or "min". An empty segment gives 0, and so does an
    infinite maximum or minimum.

    Example:
        >>> khop.ops.segment_reduce(torch.tensor([2, 0, 1]), torch.tensor([1.0, 2.0, 4.0]))
        tensor([3., 0., 4.])
    """
    return autograd.spmm(segment_relation(seglen, value), "copy_rhs", reducer, None, value, True)


def segment_softmax(seglen: Tensor, value: Tensor) -> Tensor:
    """Normalise ``value`` (N, ...) within segments of lengths ``seglen`` (B,)."""
    return autograd.edge_softmax(segment_relation(seglen, value), value)

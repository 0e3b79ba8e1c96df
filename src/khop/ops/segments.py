"""Operators over consecutive runs of rows, such as the members of a batch."""

import torch
from torch import Tensor

from khop.autograd.operators import reduce_members, softmax_members
from khop.errors import DGLError
from khop.runtime.watchers import is_recording
from khop.structure import Relation, as_ids
from khop.structure.ids import uploaded
from khop.structure.known import facts_of
from khop.structure.runs import runs_relation

__all__ = ["segment_reduce", "segment_softmax"]


def segment_relation(seglen: Tensor, value: Tensor) -> Relation:
    """Return the relation whose edge i leads from row i of ``value`` (N, ...) to its segment."""
    if not isinstance(value, Tensor) or not value.ndim:
        raise DGLError('"value" must be a tensor with a row for each item.')
    count = value.shape[0]
    lengths = as_ids(seglen, "seglen", None)
    if is_recording():
        return runs_relation(lengths.to(value.device), count, "The segment lengths")
    if (known := facts_of(lengths).get("values")) is not None:
        least, most, total = min(known, default=0), max(known, default=0), sum(known)
    elif len(lengths):
        # Inside torch.func, PyTorch 2.6 has no tolist.
        least, most, total = map(int, torch.stack([*lengths.aminmax(), lengths.sum()]).cpu())
    else:
        least = most = total = 0
    if not 0 <= least <= most <= count:
        raise DGLError(f"Segment lengths must be between 0 and the number of rows, {count}.")
    if total != count:
        raise DGLError(f"Segment lengths sum to {total}, but there are {count} rows.")
    indptr = uploaded(torch.nn.functional.pad(lengths.cumsum(0), (1, 0)), value.device)
    return Relation.from_csc(indptr, torch.arange(count, device=value.device), None, count)


def segment_reduce(seglen: Tensor, value: Tensor, reducer: str = "sum") -> Tensor:
    """Reduce ``value`` (N, ...) over segments of lengths ``seglen`` (B,), giving (B, ...).

    ``reducer`` is "sum", "mean", "max" or "min". An empty segment gives 0, and so does an
    infinite maximum or minimum.

    Example:
        >>> khop.ops.segment_reduce(torch.tensor([2, 0, 1]), torch.tensor([1.0, 2.0, 4.0]))
        tensor([3., 0., 4.])
    """
    return reduce_members(segment_relation(seglen, value), reducer, value)


def segment_softmax(seglen: Tensor, value: Tensor) -> Tensor:
    """Normalise ``value`` (N, ...) within segments of lengths ``seglen`` (B,)."""
    return softmax_members(segment_relation(seglen, value), value)

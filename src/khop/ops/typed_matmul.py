"""Matrix products with one weight matrix per type. No matrix is ever copied for a row."""

import torch
from torch import Tensor

from khop.autograd.typed_matmul import Segments, grouped_by_type, typed_matmul
from khop.errors import DGLError
from khop.runtime.watchers import is_recording
from khop.structure import as_ids
from khop.structure.runs import runs_relation
from khop.structure.tracing import copy_ends

__all__ = ["gather_mm", "segment_mm"]


def segment_mm(a: Tensor, b: Tensor, seglen_a: Tensor) -> Tensor:
    """Multiply consecutive runs of the rows of ``a`` (N, D1) by the matrices ``b`` (R, D1, D2).

    ``seglen_a`` (R,) holds the lengths of the runs, which sum to N. The result is (N, D2).

    Example:
        >>> b = torch.tensor([[[2.0]], [[10.0]]])
        >>> khop.ops.segment_mm(torch.ones(3, 1), b, torch.tensor([1, 2])).flatten()
        tensor([ 2., 10., 10.])
    """
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(segment_mm)(a, b, seglen_a)
    _check_operands(a, b)
    lengths = as_ids(seglen_a, "seglen_a", None)
    if len(lengths) != len(b):
        raise DGLError(f'"seglen_a" has {len(lengths)} lengths, but "b" has {len(b)} matrices.')
    if is_recording():
        return _recorded_segment_mm(a, b, lengths.to(a.device))
    if len(wrong := lengths[(lengths < 0) | (lengths > len(a))]):
        raise DGLError(f'"seglen_a" holds the length {int(wrong[0])}, but "a" has {len(a)} rows.')
    indptr = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    if indptr[-1] != len(a):
        raise DGLError(f'"seglen_a" sums to {int(indptr[-1])}, but "a" has {len(a)} rows.')
    return typed_matmul(Segments(indptr.to(a.device), None), a, b.unsqueeze(1))


def _recorded_segment_mm(a: Tensor, b: Tensor, lengths: Tensor) -> Tensor:
    types = copy_ends(runs_relation(lengths, a.shape[0], "The segment lengths"), False, torch.int64)
    return typed_matmul(types, a, b.unsqueeze(1))


def gather_mm(a: Tensor, b: Tensor, *, idx_b: Tensor) -> Tensor:
    """Multiply row i of ``a`` (N, D1) by the matrix ``b[idx_b[i]]``, giving (N, D2).

    ``b`` is (R, D1, D2), and ``idx_b`` (N,) holds integers below R.

    Example:
        >>> b = torch.tensor([[[2.0]], [[10.0]]])
        >>> khop.ops.gather_mm(torch.ones(3, 1), b, idx_b=torch.tensor([1, 0, 1])).flatten()
        tensor([10.,  2., 10.])
    """
    if torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(gather_mm)(a, b, idx_b=idx_b)
    _check_operands(a, b)
    types = as_ids(idx_b, "idx_b", len(b)).to(a.device)
    if types.shape[0] != a.shape[0]:
        raise DGLError(f'"idx_b" has {len(types)} entries, but "a" has {len(a)} rows.')
    return typed_matmul(grouped_by_type(types, len(b)), a, b.unsqueeze(1))


def _check_operands(a: Tensor, b: Tensor) -> None:
    for name, operand in (("a", a), ("b", b)):
        if not isinstance(operand, Tensor) or operand.layout != torch.strided:
            raise DGLError(f'"{name}" must be a dense tensor, not {repr(operand)[:80]}.')
    if a.ndim != 2 or b.ndim != 3 or a.shape[1] != b.shape[1]:
        raise DGLError(
            '"a" and "b" must have the shapes (N, D1) and (R, D1, D2), '
            f"but have {tuple(a.shape)} and {tuple(b.shape)}."
        )

"""Both gradients of a sum of messages, from one walk over the edges."""

import torch
from torch import Tensor

from khop.kernels.reference._shared import row_of_entries, rows_at, sum_by


def spmm_backward(
    indptr: Tensor,
    indices: Tensor,
    eids: Tensor | None,
    op: str,
    x: Tensor,
    w: Tensor,
    grad: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the gradients of ``x`` (R, H, D) and of ``w`` (E, H, D or 1).

    Entry p of row r has sent ``op(x[r], w[eids[p]])`` to a sum whose gradient is
    ``grad[indices[p]]``, of (H, D). ``op`` is "mul", or "relu" with ``w`` of full width.
    """
    rows = row_of_entries(indptr)
    own, weights, arriving = rows_at(x, rows), rows_at(w, eids), rows_at(grad, indices)
    if op == "mul":
        to_x, to_w = arriving * weights, (arriving * own).sum_to_size(w.shape)
    else:
        to_x = to_w = torch.where(own + weights <= 0, 0, arriving)
    if eids is not None:
        to_w = to_w.index_copy(0, eids.long(), to_w)
    return sum_by(rows, to_x, len(x)).to(x.dtype), to_w.to(w.dtype)

"""Softmax over the rows of a compressed matrix."""

import torch
from torch import Tensor

from khop.kernels.reference._shared import row_of_entries, sum_by, widened


def row_softmax(indptr: Tensor, eids: Tensor | None, scores: Tensor) -> Tensor:
    """Normalise ``scores`` (E, F), given and returned in edge-id order, within each row."""
    rows = row_of_entries(indptr)
    if eids is not None:
        rows = torch.empty_like(rows).index_copy_(0, eids.long(), rows)
    wide = widened(scores)
    peaks = wide.new_full((len(indptr) - 1, wide.shape[1]), -torch.inf)
    peaks.scatter_reduce_(0, rows[:, None].expand_as(wide), wide, "amax")
    weights = (wide - peaks[rows]).exp()
    totals = sum_by(rows, weights, len(peaks))
    return (weights / totals[rows]).to(scores.dtype)

"""Relabelling of ids by first appearance."""

from collections.abc import Sequence

import torch
from torch import Tensor


def relabel_ids(first: Tensor, rest: Sequence[Tensor], bound: int) -> tuple[Tensor, list[Tensor]]:
    """Number the ids in ``first`` (K,) and then in each array of ``rest`` as they first appear.

    Ids are below ``bound``, which may be far too large for a dense table. Returns the distinct
    ids (U,) in the dtype of ``first``, and the new ids of each array in ``rest``, in its dtype.
    Ids in ``first`` may repeat; they are distinct exactly if the result starts with ``first``.
    """
    ids = torch.cat([first.long(), *(array.long() for array in rest)])
    distinct, inverse = ids.unique(return_inverse=True)
    positions = torch.arange(len(ids), device=ids.device)
    earliest = torch.full_like(distinct, len(ids)).scatter_reduce_(0, inverse, positions, "amin")
    order = earliest.argsort()
    labels = order.argsort()[inverse].split([len(first), *map(len, rest)])[1:]
    relabelled = [new.to(old.dtype) for new, old in zip(labels, rest, strict=True)]
    return distinct[order].to(first.dtype), relabelled


def relabel_padded(
    first: Tensor, rest: Sequence[Tensor], bound: int
) -> tuple[Tensor, list[Tensor], int]:
    """Do as ``relabel_ids``, but leave -1 in ``rest`` as it is, and count the ids of ``first``."""
    distinct, labels = relabel_ids(first, [ids[ids >= 0] for ids in rest], bound)
    padded = [ids.masked_scatter(ids >= 0, new) for ids, new in zip(rest, labels, strict=True)]
    return distinct, padded, len(first.unique())

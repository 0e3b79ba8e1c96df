"""Drop sampled edges by their ends, looking only into the columns that could hold one."""

import torch
from torch import Tensor

from khop import kernels
from khop.graphbolt.arrays import isin
from khop.graphbolt.errors import CheckError
from khop.graphbolt.matrix import CheckedArrays
from khop.storage import take_rows
from khop.structure import as_ids
from khop.structure.ids import id_limit


def check_pairs(pairs: Tensor) -> None:
    """Raise unless ``pairs`` has the shape (K, 2)."""
    if pairs.shape[1:] != (2,):
        raise CheckError(f"Only tensor with shape N*2 is supported now, but got {pairs.shape}.")


def without_pairs(
    edges: CheckedArrays, row_ids: Tensor | None, column_ids: Tensor | None, pairs: Tensor
) -> tuple[CheckedArrays, Tensor] | None:
    """Return the edges that join none of ``pairs`` and their positions (E',); or ``None`` if all.

    ``pairs`` (K, 2) are in the ids ``row_ids`` (S,) and ``column_ids`` (R,), where those are given.
    """
    check_pairs(pairs)
    indptr, indices, count = edges.indptr, edges.indices, edges.indptr.shape[0] - 1
    if not len(pairs) or not len(indices):
        return None
    sources, targets = (as_ids(ids, "edges", None).to(indices.device) for ids in pairs.T)
    if column_ids is None:
        column_ids = torch.arange(count, device=indices.device)
    if len(column_ids) != count or (row_ids is not None and len(row_ids) < edges.bound):
        raise CheckError("The subgraph does not have an original id for each row and column.")

    targets, columns = _labels(targets, column_ids)
    suspects = (columns <= targets.max()).nonzero()[:, 0]
    offsets, rows, positions = kernels.slice_rows(indptr, indices, None, suspects)
    sources, rows = _labels(sources, rows if row_ids is None else take_rows(row_ids, rows))
    near = (rows <= sources.max()).nonzero()[:, 0]
    owners = suspects[torch.searchsorted(offsets, near, right=True) - 1]
    keys = rows[near] * len(pairs) + columns[owners]
    dropped = positions[near[isin(keys, sources * len(pairs) + targets)]].long()
    if not len(dropped):
        return None
    # Every other of these spans is one dropped edge.
    cuts = torch.stack([dropped, dropped + 1], dim=1).flatten()
    cuts = torch.cat([cuts.new_zeros(1), cuts, cuts.new_tensor([len(indices)])])
    between = torch.arange(0, len(cuts), 2, device=cuts.device)
    _, indices, kept = kernels.slice_rows(cuts, indices, None, between)
    return edges._replace(
        indptr=indptr - torch.searchsorted(dropped, indptr), indices=indices
    ), kept


def _labels(wanted: Tensor, ids: Tensor) -> list[Tensor]:
    """Number both vectors alike, so that the ids in ``wanted`` get the lowest numbers."""
    bound = max(id_limit(wanted, "edges"), id_limit(ids, "original ids"))
    _, labels = kernels.relabel_ids(wanted[:0], [wanted, ids.contiguous()], bound)
    return [numbers.long() for numbers in labels]

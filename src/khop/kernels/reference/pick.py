"""Uniform neighbour picking."""

import torch
from torch import Tensor

from khop.kernels.reference._shared import offsets, padded
from khop.rng import random_bits

MOST_PADDED, MOST_ROOM = 32, 1 << 24


def pick_uniform(
    indptr: Tensor,
    indices: Tensor,
    eids: Tensor | None,
    rows: Tensor,
    items: Tensor,
    fanout: int,
    replace: bool,
    key: int,
    skipped: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Pick up to ``fanout`` >= 0 entries of each of ``rows`` (R,); results as ``slice_rows``.

    ``items`` (R,) are the global ids that index the random stream. With ``replace``, draw j of a
    row of degree d > 0 takes entry ``bits % d``. Without it, a row with d <= fanout is taken whole
    and in order; any other follows Floyd's method: with ``top = d - fanout + j``, draw j takes
    entry ``bits % (top + 1)``, or ``top`` if that one is taken. The ascending, distinct int64
    positions in ``skipped`` count as absent.
    """
    starts, stops = indptr[rows].long(), indptr[rows + 1].long()
    if skipped is not None:
        starts, stops = (ends - torch.searchsorted(skipped, ends) for ends in (starts, stops))
    degrees = (stops - starts)[:, None]
    if not replace:
        fanout = min(fanout, int(degrees.max()) if len(rows) else 0)
    draws = torch.arange(fanout, device=rows.device)
    bits = random_bits(key, items[:, None], draws)
    if replace:
        picks = bits % degrees.clamp(min=1)
        valid = (degrees > 0).expand_as(picks)
    else:
        tops = (degrees - fanout).clamp(min=0) + draws
        picks = bits % (tops + 1)
        for draw in range(fanout):
            taken = (picks[:, :draw] == picks[:, draw, None]).any(1)
            picks[:, draw] = torch.where(taken, tops[:, draw], picks[:, draw])
        valid = draws < degrees
    positions = (starts[:, None] + picks)[valid]
    if skipped is not None:
        kept_before = skipped - torch.arange(len(skipped), device=rows.device)
        positions += torch.searchsorted(kept_before, positions, right=True)
    picked = positions.to(indices.dtype) if eids is None else eids[positions]
    return offsets(valid.sum(1)), indices[positions], picked


def pick_padded(
    indptr: Tensor,
    indices: Tensor,
    rows: Tensor,
    items: Tensor,
    fanout: int,
    replace: bool,
    key: int,
    skipped: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Do as ``pick_uniform`` without edge ids, for a ``fanout`` up to ``MOST_PADDED``.

    The neighbours and positions are (R * fanout,), so that a GPU's host need not wait for their
    number. The spare neighbours, at the end, are -1, and the spare positions 0.
    """
    picked = pick_uniform(indptr, indices, None, rows, items, fanout, replace, key, skipped)
    return padded(*picked, len(rows) * fanout)

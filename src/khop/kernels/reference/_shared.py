"""Steps that several reference kernels take."""

import torch
from torch import Tensor

_PIECE_ROWS = 1 << 20


def row_of_entries(indptr: Tensor) -> Tensor:
    """Return the int64 row (E,) of each entry that ``indptr`` (R + 1,) delimits."""
    return torch.repeat_interleave(indptr.diff().long())


def offsets(counts: Tensor) -> Tensor:
    """Return the int64 running sum (R + 1,) of ``counts`` (R,), starting at 0."""
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def widened(values: Tensor) -> Tensor:
    """Return ``values`` in the type that sums are kept in: float32 for the halves."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def sum_dtype(terms: Tensor) -> torch.dtype:
    """Return the dtype in which any number of ``terms`` can be added one by one."""
    if not terms.is_floating_point():
        return terms.dtype
    # Apple's GPUs have no float64.
    return torch.float32 if terms.is_mps else torch.float64


def sum_by(ids: Tensor, terms: Tensor, count: int) -> Tensor:
    """Sum ``terms`` (E, ...) by their ``ids`` (E,), giving (count, ...), with one rounding."""
    dtype = sum_dtype(terms)
    total = terms.new_zeros((count, *terms.shape[1:]), dtype=dtype)
    # In pieces, so that the wider copy stays small.
    for part, rows in zip(terms.split(_PIECE_ROWS), ids.split(_PIECE_ROWS), strict=True):
        total = total.index_add(0, rows.long(), part.to(dtype))
    return total.to(terms.dtype)


def rows_at(values: Tensor, ids: Tensor | None) -> Tensor:
    """Return ``values[ids]``, widened; ``None`` stands for all rows in order."""
    # Under vmap, PyTorch 2.6 takes only int64.
    return widened(values if ids is None else values.index_select(0, ids.long()))


def combine(op: str, lhs: Tensor, rhs: Tensor) -> Tensor:
    """Apply "add", "relu" (of the sum), "mul" or "dot" (over the last axis, kept at size 1)."""
    if op in ("add", "relu"):
        return lhs + rhs if op == "add" else (lhs + rhs).relu()
    return lhs * rhs if op == "mul" else (lhs * rhs).sum(-1, keepdim=True)


def messages(
    indices: Tensor | None, eids: Tensor | None, op: str, x: Tensor, w: Tensor | None
) -> Tensor:
    """Return the message (E, H, D) of each entry, in the order of the entries."""
    return rows_at(x, indices) if w is None else combine(op, rows_at(x, indices), rows_at(w, eids))


def padded(
    indptr: Tensor, neighbors: Tensor, positions: Tensor, size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return picks whose neighbours (size,) end in -1, and whose positions (size,) end in 0."""
    spare = (0, size - len(neighbors))
    return (
        indptr,
        torch.constant_pad_nd(neighbors, spare, -1),
        torch.constant_pad_nd(positions, spare),
    )

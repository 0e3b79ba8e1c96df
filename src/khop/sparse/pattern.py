"""Operations on where a matrix's entries stand.

A pattern is a relation from columns to rows, so that ``A @ X`` is a sum over in-edges.
"""

import torch
from torch import Tensor

from khop import kernels
from khop.errors import DGLError
from khop.kernels.reference._shared import sum_by
from khop.rng import next_key, random_uniform
from khop.structure import Relation, lookup


def transposed(pattern: Relation) -> Relation:
    """Return the transposed pattern, the same one each time so that its formats are kept."""
    return pattern.cached("transposed", pattern.reverse)


def row_major(pattern: Relation) -> tuple[Tensor, Tensor]:
    """Return sorted keys (nnz,) of the entries' (row, column), and the entry (nnz,) of each."""
    return lookup.sorted_pairs(transposed(pattern))


def has_duplicate(pattern: Relation) -> bool:
    """Say whether two entries stand in one place."""
    keys, _ = row_major(pattern)
    return bool((keys[1:] == keys[:-1]).any())


def require_distinct(operation: str, *patterns: Relation) -> None:
    """Raise if one of ``patterns`` has a duplicate entry."""
    if any(map(has_duplicate, patterns)):
        raise DGLError(f"{operation} needs matrices without duplicate entries; call coalesce().")


def is_diagonal(pattern: Relation) -> bool:
    """Say whether the entries are exactly the main diagonal, in order."""
    if pattern.num_edges != min(pattern.num_src, pattern.num_dst):
        return False
    steps = torch.arange(pattern.num_edges, device=pattern.device)
    return all(bool((ends == steps).all()) for ends in pattern.coo())


def coalesced(pattern: Relation, values: Tensor) -> tuple[Relation, Tensor]:
    """Sum the ``values`` (nnz, ...) that share a place, and sort the entries row by row."""
    keys, order = row_major(pattern)
    _, places, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
    sums = sum_by(places, values[order], len(counts))
    return pattern.subset(order[counts.cumsum(0) - counts]), sums


def stacked(first: Relation, second: Relation) -> Relation:
    """Return the entries of ``first`` followed by those of ``second``."""
    columns, rows = (torch.cat(ends) for ends in zip(first.coo(), second.coo(), strict=True))
    return Relation.from_coo(columns, rows, first.num_src, first.num_dst)


def partners(first: Relation, second: Relation) -> Tensor:
    """Return, for each entry (nnz,) of ``first``, the entry of ``second`` in its place, or -1."""
    order, starts, counts = lookup.edge_ranges(second, *first.coo())
    return torch.nn.functional.pad(order, (0, 1))[starts].where(counts > 0, -1)


def selected_rows(pattern: Relation, rows: Tensor) -> tuple[Relation, Tensor]:
    """Return the pattern made of ``rows`` (K,), and the entries (nnz',) that it holds."""
    entries = lookup.incident_edges(pattern, rows, outgoing=False)
    part = Relation.from_csc(entries.indptr, entries.indices, None, pattern.num_src)
    return part, entries.edge_ids()


def sampled_rows(
    pattern: Relation, rows: Tensor, fanout: int, replace: bool, weights: Tensor | None
) -> tuple[Relation, Tensor]:
    """As ``selected_rows``, with up to ``fanout`` entries per row, drawn by ``weights`` (nnz,)."""
    if weights is None:
        items = torch.arange(len(rows), device=rows.device)
        picks = kernels.pick_uniform(*pattern.csc(), rows, items, fanout, replace, next_key())
        return Relation.from_csc(picks[0], picks[1], None, pattern.num_src), picks[2]
    part, entries = selected_rows(pattern, rows)
    chances = weights.detach()[entries].double()
    if not bool((chances.isfinite() & (chances >= 0)).all()):
        raise DGLError("Biased sampling needs finite, non-negative values.")
    eligible = chances.nonzero()[:, 0]
    part, entries, chances = part.subset(eligible), entries[eligible], chances[eligible]
    picked = (_draw_with_replacement if replace else _draw_distinct)(part, chances, fanout)
    return part.subset(picked), entries[picked]


def _draw_distinct(part: Relation, chances: Tensor, fanout: int) -> Tensor:
    """Take the first arrivals of an exponential race in each row of a row-sorted pattern."""
    rows, positions = part.coo()[1], torch.arange(len(chances), device=chances.device)
    by_time = (-random_uniform(next_key(), positions).log() / chances).argsort()
    by_row = by_time[rows[by_time].argsort(stable=True)]
    return by_row[positions - part.csc().indptr[rows] < fanout]


def _draw_with_replacement(part: Relation, chances: Tensor, fanout: int) -> Tensor:
    """Invert each row's cumulative distribution in a row-sorted pattern."""
    rows, indptr = part.coo()[1], part.csc().indptr.long()
    totals = chances.new_zeros(part.num_dst).index_add(0, rows, chances)
    cumulative = (chances / totals[rows]).cumsum(0)
    filled = totals.nonzero()[:, 0].repeat_interleave(fanout)
    starts, lasts = indptr[filled], indptr[filled + 1] - 1
    draws = random_uniform(next_key(), torch.arange(len(filled), device=filled.device))
    targets = torch.nn.functional.pad(cumulative, (1, 0))[starts] + draws
    return torch.searchsorted(cumulative, targets).clamp(starts, lasts)


def compacted_rows(pattern: Relation, leading: Tensor) -> tuple[Relation, Tensor]:
    """Keep ``leading`` (K,) and then the other rows that have entries; return their ids too."""
    columns, rows = pattern.coo()
    kept, (_, new_rows) = kernels.relabel_ids(leading, [rows.unique(), rows], pattern.num_dst)
    return Relation.from_coo(columns, new_rows, pattern.num_src, len(kept)), kept

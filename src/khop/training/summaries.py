"""What each node's edges tell about it: their number, and statistics of their columns."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from khop.training.columns import as_numbers, places_in
from khop.training.source import Side, Source

DEGREE, DIRECTED_DEGREES = "degree", "in-degree and out-degree"
BETWEEN = "edges each way between its ends"
COUNTS = (DEGREE, DIRECTED_DEGREES, BETWEEN)
_PIECE_VALUES = 1 << 22


class Summary(NamedTuple):
    """An edge column to be summed up at both ends. A category gives the shares of its ``names``."""

    column: str
    kind: str
    width: int
    names: list[str] | None = None


def summarise(
    edges: Side, summaries: Sequence[Summary], sides: Sequence[tuple[Tensor, Tensor]], count: int
) -> list[Tensor]:
    """Return both degrees (count, 2) of some nodes, and then a table (count, W) for each summary.

    ``sides`` holds, for in-edges and for out-edges, each edge's node (K,) and id (K,).
    """
    degrees = torch.stack([nodes.bincount(minlength=count) for nodes, _ in sides], 1)
    tables = [degrees.float()]
    for summary in summaries:
        both = [_statistics(edges, summary, nodes, eids, count) for nodes, eids in sides]
        tables.append(torch.cat(both, 1))
    return tables


def _statistics(edges: Side, summary: Summary, nodes: Tensor, eids: Tensor, count: int) -> Tensor:
    """Return the means, and for one number the sum, the least and the most. NaN stands for none."""
    column, names = edges.columns[summary.column], edges.names(summary.column)
    places = None if summary.names is None else places_in(summary.names, names)

    def read(ids: Tensor) -> Tensor:
        if places is None:
            return as_numbers(column[ids])
        return (places[column[ids].long(), None] == torch.arange(len(summary.names or ()))).float()

    like = read(eids[:0])
    sums, counts = (torch.zeros(count, like.shape[1], dtype=torch.float64) for _ in range(2))
    is_scalar = places is None and like.shape[1] == 1
    least, most = torch.full((2, count, int(is_scalar)), torch.nan, dtype=torch.float64)
    step = max(_PIECE_VALUES // like.shape[1], 1)
    for own, ids in zip(nodes.split(step), eids.split(step), strict=True):
        values = read(ids).double()
        is_given = values.isfinite()
        sums.index_add_(0, own, values.where(is_given, 0))
        counts.index_add_(0, own, is_given.double())
        if is_scalar:
            own, values = own[is_given[:, 0]], values[is_given]
            for table, how, start in ((least, "amin", torch.inf), (most, "amax", -torch.inf)):
                table[own, 0] = table[own, 0].nan_to_num(start)
                table[:, 0].scatter_reduce_(0, own, values, how)
    return torch.cat([sums / counts, *([sums, least, most] if is_scalar else [])], 1).to(like.dtype)


class EdgesBetween:
    """Rows (E, 2): how many edges run beside each edge, itself among them, and how many back."""

    dtype = torch.float32

    def __init__(self, source: Source) -> None:
        self._source, self.shape = source, (source.edges.count, 2)

    def __getitem__(self, eids: Tensor) -> Tensor:
        ends, pairs = self._source.ends[eids], self._source.by_pair.values
        wanted = ends * self._source.num_nodes + ends.flip(1)
        return (torch.searchsorted(pairs, wanted + 1) - torch.searchsorted(pairs, wanted)).float()

"""Where a table's rows sit, and so which row each edge reads.

A place is "u" (sources), "v" (destinations), "e" (edges) or a ``Lookup``.
"""

import collections

import torch
from torch import Tensor

from khop import kernels
from khop.autograd import launch
from khop.structure import Compressed, Relation, index_dtype
from khop.structure.ids import copied

_LOOKUPS_KEPT = 3


class Lookup:
    """A row, of ``count``, for each edge, as ``table[edges.data["kind"]]`` chooses it."""

    def __init__(self, ids: Tensor, count: int) -> None:
        ids = copied(ids, index_dtype(count, ids.shape[0]))
        # A loop for each edge, at its row: the relation then groups and counts the edges by row.
        self.loops = Relation.from_coo(ids, ids, count, count)


Place = str | Lookup


def find_lookup(relation: Relation, ids: Tensor, count: int) -> Lookup | None:
    """Return the lookup by ``ids`` (E,), or ``None`` if they are not all in [0, count)."""
    known = relation.cached("lookups", lambda: collections.deque[Lookup](maxlen=_LOOKUPS_KEPT))
    for lookup in tuple(known):
        if lookup.loops.num_dst == count and torch.equal(lookup.loops.coo()[0], ids):
            return lookup
    low, high = torch.stack(torch.aminmax(ids)).tolist()
    if low < 0 or high >= count:
        return None
    with torch.inference_mode(False):
        lookup = Lookup(ids, count)
    known.append(lookup)
    return lookup


def count_at(relation: Relation, place: Place) -> int:
    """Return the number of rows of a table at ``place``."""
    return place.loops.num_dst if isinstance(place, Lookup) else launch.count_at(relation, place)


def ids_at(relation: Relation, place: Place) -> Tensor | None:
    """Return the row (E,) that each edge reads, or ``None`` where that is the edge's own id."""
    if place == "e":
        return None
    owner, is_source = _as_end(relation, place)
    return owner.coo()[not is_source]


def groups_at(relation: Relation, place: Place) -> Compressed:
    """Return the edges grouped by their row at ``place``, which is not "e"."""
    owner, is_source = _as_end(relation, place)
    return owner.grouped(is_source)


def degrees_at(relation: Relation, place: Place) -> Tensor:
    """Return how many edges (rows,) read each row at ``place``, which is not "e"."""
    owner, is_source = _as_end(relation, place)
    return owner.degrees(is_source)


def grouped_ids(relation: Relation, place: Place, by: Place) -> Tensor | None:
    """Return ``ids_at(relation, place)`` in the order of ``groups_at(relation, by)``."""
    groups, ids = groups_at(relation, by), ids_at(relation, place)
    if ids is None or groups.eids is None:
        return groups.eids if ids is None else ids
    if isinstance(place, str) and isinstance(by, str):
        return groups.indices
    if isinstance(place, Lookup) and isinstance(by, Lookup):
        return kernels.gather_rows(ids, groups.eids)
    # Kept with the lookup, so that it is freed with it.
    lookup, end = (place, by) if isinstance(place, Lookup) else (by, place)
    assert isinstance(lookup, Lookup)
    key = ("grouped", end, lookup is by)
    return lookup.loops.cached(key, lambda: kernels.gather_rows(ids, groups.edge_ids()))


def rows_in_use(relation: Relation, place: Place) -> Tensor:
    """Return each row's own id (rows,), or the first edge's row where no edge reads it."""
    owner, is_source = _as_end(relation, place)

    def build() -> Tensor:
        degrees, first = owner.degrees(is_source), owner.coo()[not is_source][0]
        own = torch.arange(degrees.shape[0], dtype=owner.dtype, device=owner.device)
        return torch.where(degrees > 0, own, first)

    return owner.cached(("rows in use", is_source), build)


def _as_end(relation: Relation, place: Place) -> tuple[Relation, bool]:
    """Return the relation of which ``place`` is one end, and whether it is the sources."""
    return (place.loops, False) if isinstance(place, Lookup) else (relation, place == "u")

"""How rows travel between the ranks that own nodes and the ranks that ask for them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop import kernels
from khop.collectives import Parcel, Steps, Swap, new_rows
from khop.kernels.dispatch import dispatched
from khop.kernels.reference import routing

_copy_rows = dispatched(routing.copy_rows)


class Route(NamedTuple):
    """Where one rank's rows come from and go to, for one node type in one layer.

    The rank needs a row for each node that it asked for, and computes one for each of the
    ``num_owned`` nodes that it owns. Those that it both owns and asked for stand first among the
    owned. All arrays are int64.

    Say rank 0 owns the even nodes and asks for [3, 4], and rank 1 asks for [2, 4]. Rank 0 then
    computes [4, 2], and has ``own`` [1], ``far`` [0] and ``serves`` [1, 0].

    Attributes:
        own: Where the nodes that it owns stand among those that it asked for.
        far: Where the others stand, in the order of their owners.
        serves: Where the nodes that other ranks asked for stand among the owned, rank by rank.
        asked: How many nodes it asked of each other rank.
        served: How many each other rank asked of it.
        spread: If it merged repeated nodes before asking, which merged node each one became.
    """

    own: Tensor
    far: Tensor
    serves: Tensor
    asked: list[int]
    served: list[int]
    num_owned: int
    spread: Tensor | None = None

    def on(self, device: torch.device) -> "Route":
        """Return the route with its arrays on ``device``."""
        moved: list[Any] = [item.to(device) if isinstance(item, Tensor) else item for item in self]
        return Route(*moved)


Routes = dict[str, Route]
"""The route of each node type, by its name."""


def from_owners(routes: Sequence[Route], owned: Sequence[Tensor]) -> Steps[list[Tensor]]:
    """Give each rank the rows (K, ...) that it asked for, out of the ``owned`` rows (U, ...)."""
    pairs = _together(routes, owned)
    arrived = yield Swap(
        [
            Parcel(kernels.gather_rows(rows, route.serves), route.served, route.asked)
            for route, rows in pairs
        ]
    )
    results = []
    for (route, rows), far in zip(pairs, arrived, strict=True):
        result = new_rows(len(route.own) + len(route.far), rows)
        _copy_rows(result, route.own, rows[: len(route.own)], None)
        _copy_rows(result, route.far, far, None)
        results.append(
            result if route.spread is None else kernels.gather_rows(result, route.spread)
        )
    return results


def to_owners(routes: Sequence[Route], asked: Sequence[Tensor]) -> Steps[list[Tensor]]:
    """Do the reverse: give each owner the sums (U, ...) of all ranks' ``asked`` rows (K, ...)."""
    pairs = [(route, _merged(route, rows)) for route, rows in _together(routes, asked)]
    arrived = yield Swap(
        [
            Parcel(kernels.gather_rows(rows, route.far), route.asked, route.served)
            for route, rows in pairs
        ]
    )
    results = []
    for (route, rows), far in zip(pairs, arrived, strict=True):
        total, count = new_rows(route.num_owned, rows), len(route.own)
        _copy_rows(total, torch.arange(count, device=rows.device), rows, route.own)
        total[count:] = 0
        results.append(total.index_add_(0, route.serves, far))
    return results


def _together(routes: Sequence[Route], values: Sequence[Tensor]) -> list[tuple[Route, Tensor]]:
    return [
        (route.on(rows.device), rows.detach().resolve_conj().resolve_neg().contiguous())
        for route, rows in zip(routes, values, strict=True)
    ]


def _merged(route: Route, rows: Tensor) -> Tensor:
    if route.spread is None:
        return rows
    return new_rows(len(route.own) + len(route.far), rows).zero_().index_add_(0, route.spread, rows)


def summed_over_ranks(routes: Sequence[Route], values: Sequence[Tensor]) -> Steps[list[Tensor]]:
    """Replace each node's row in ``values`` (K, ...) by the sum of its rows on all ranks."""
    return (yield from from_owners(routes, (yield from to_owners(routes, values))))

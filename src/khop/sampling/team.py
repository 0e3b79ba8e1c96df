"""The ranks that sample one batch together: each hop's nodes go to their owners.

Whatever needs other ranks is written as ``Steps``, so that the caller decides when it is sent.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from khop import kernels
from khop.collectives import Parcel, Steps, Swap, failed_counts, own_rank, swap_counts, world_size
from khop.kernels.dispatch import dispatched
from khop.kernels.reference import routing
from khop.sampling.numbering import number_after, number_timed_after
from khop.sampling.ownership import Ownership
from khop.sampling.request import Seeds
from khop.sampling.routes import Route, Routes
from khop.structure.ids import id_limit

_Result = TypeVar("_Result")
_swap_counts = functools.partial(swap_counts, failure="failed to sample; see its own error")
_group_ids = dispatched(routing.group_ids)


class Team:
    """One rank alone. It owns every node, so its steps send nothing."""

    def attempt(self, work: Callable[..., _Result], *args: Any) -> Steps[_Result]:
        """Return ``work(*args)``. If it raises, so does the other ranks' next hand-over."""
        yield from ()
        return work(*args)

    def hand_over_seeds(self, seeds: Seeds, merge: bool) -> Steps[tuple[Seeds, Routes | None]]:
        """Do as ``hand_over`` with a batch's seeds, whose copies stay apart unless ``merge``."""
        return self.hand_over(seeds)

    def hand_over(
        self, seeds: Seeds, repeating: bool = False
    ) -> Steps[tuple[Seeds, Routes | None]]:
        """Send ``seeds`` to their owners. Return those that this rank got, and the ways back.

        A node is returned once, or once for each of its times, however many ranks sent it. With
        ``repeating``, the copies among this rank's own ``seeds`` are merged too.
        """
        yield from ()
        return seeds, None

    def pool(self, ids: Sequence[Tensor | None], like: Tensor) -> Steps[Sequence[Tensor | None]]:
        """Join each of ``ids`` (K,), which are such as ``like``, with those of the other ranks."""
        yield from ()
        return ids


class AllRanks(Team):
    """All ranks of ``torch.distributed``, on a graph with the node types ``ntypes``.

    Args:
        partition: As in ``Ownership``.
    """

    def __init__(self, ntypes: Sequence[str], partition: Any = None) -> None:
        self.ntypes, self.rank, self.size = list(ntypes), own_rank(), world_size()
        self._ownership = Ownership(self.rank, self.size, partition)

    def attempt(self, work: Callable[..., _Result], *args: Any) -> Steps[_Result]:
        """See ``Team.attempt``."""
        try:
            return work(*args)
        except Exception as error:
            return (yield from self.give_up(error))

    def give_up(self, error: Exception) -> Steps[Any]:
        """Raise ``error``, and make the other ranks' next hand-over raise."""
        yield failed_counts(len(self.ntypes))
        raise error

    def hand_over_seeds(self, seeds: Seeds, merge: bool) -> Steps[tuple[Seeds, Routes | None]]:
        """See ``Team.hand_over_seeds``."""
        if seeds.times is not None:
            # Times travel as their bits, and a rank without seeds cannot know their dtype.
            floats = [
                [int(len(at) > 0 and at.is_floating_point())] * self.size for at in seeds.times
            ]
            dtype = (
                torch.float64 if any(map(any, (yield from _swap_counts(floats)))) else torch.int64
            )
            seeds = seeds._replace(times=[at.to(dtype) for at in seeds.times])
        return (yield from self._send(seeds, merge, merge))

    def hand_over(
        self, seeds: Seeds, repeating: bool = False
    ) -> Steps[tuple[Seeds, Routes | None]]:
        """See ``Team.hand_over``."""
        return (yield from self._send(seeds, True, repeating))

    def pool(self, ids: Sequence[Tensor | None], like: Tensor) -> Steps[Sequence[Tensor | None]]:
        """See ``Team.pool``."""
        return (yield from from_all([like[:0] if own is None else own for own in ids]))

    def _send(self, seeds: Seeds, merge: bool, repeating: bool) -> Steps[tuple[Seeds, Routes]]:
        # An item is an id, or a row of an id and the bits of its time.
        items, times = [ids.long() for ids in seeds.nodes], seeds.times
        if times is not None:
            items = [
                torch.stack([ids, at.view(torch.int64)], 1)
                for ids, at in zip(items, times, strict=True)
            ]
        spreads: Sequence[Tensor | None] = [None] * len(items)
        if repeating:
            items, spreads = map(list, zip(*[_merged(own[:0], own) for own in items], strict=True))
        own, far, asked = zip(*[self._sort(*typed) for typed in enumerate(items)], strict=True)
        served = yield from _swap_counts(asked)
        sent = map(kernels.gather_rows, items, far)
        arrived = yield Swap(list(map(Parcel, sent, asked, served)))
        owned, routes = [], {}
        for index, ntype in enumerate(self.ntypes):
            kept = kernels.gather_rows(items[index], own[index])
            handled, serves = (_merged if merge else _chained)(kept, arrived[index])
            traffic = (asked[index], served[index], len(handled), spreads[index])
            routes[ntype] = Route(own[index], far[index], serves, *traffic)
            owned.append(handled)
        nodes = [_ids(rows).to(like.dtype) for rows, like in zip(owned, seeds.nodes, strict=True)]
        times = times and [rows[:, 1].contiguous().view(times[0].dtype) for rows in owned]
        return Seeds(nodes, times, None, seeds.unrepeated if merge else frozenset()), routes

    def _sort(self, ntype: int, items: Tensor) -> tuple[Tensor, Tensor, list[int]]:
        """Return the places of this rank's items, of the others by rank, and their counts."""
        owners = self._ownership.of(ntype, _ids(items)).long()
        steps = torch.arange(self.size + 1, device=items.device)
        # This rank's own come first, and the rest in the order in which they are sent.
        groups = ((steps[:-1] + self.rank) % self.size + 1) * (steps[:-1] > 0)
        starts, _, places = _group_ids(owners, steps, groups, self.size + 1)
        count, *counts = starts.diff().tolist()
        return places[:count], places[count:], counts


def from_all(values: Sequence[Tensor]) -> Steps[list[Tensor]]:
    """Join each of ``values`` (K, ...) with those of the other ranks, in the order of ranks."""
    size = world_size()
    counts = [[len(rows)] * size for rows in values]
    received = yield from _swap_counts(counts)
    copies = [torch.cat([rows] * size) for rows in values]
    return (yield Swap(list(map(Parcel, copies, counts, received))))


def _chained(own: Tensor, arrived: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``own`` followed by all the items that ``arrived``, and where each of those stands."""
    places = torch.arange(len(own), len(own) + len(arrived), device=own.device)
    return torch.cat([own, arrived]), places


def _merged(own: Tensor, arrived: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``own`` followed by the new items that ``arrived``, and where each of those stands."""
    ids = [_ids(own), _ids(arrived)]
    bound = max(id_limit(nodes, "nodes") for nodes in ids)
    if own.ndim == 1:
        items, (places,) = number_after(own, [arrived], bound)
        return items, places
    nodes, bits, (places,) = number_timed_after(
        ids, [rows[:, 1].contiguous() for rows in (own, arrived)], bound
    )
    return torch.stack([nodes, bits], 1), places


def _ids(items: Tensor) -> Tensor:
    return items if items.ndim == 1 else items[:, 0].contiguous()

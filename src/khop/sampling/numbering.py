"""Number the nodes that a hop has reached from 0, with its seeds first.

``ends`` gives, for each relation, the node type of its seeds and that of their neighbours.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from khop import kernels
from khop.kernels.dispatch import asking, dispatched
from khop.kernels.reference.relabel import relabel_padded
from khop.runtime.readback import Asking, all_answered, answered
from khop.sampling.request import Picks, Seeds
from khop.structure.ids import cast, vouched
from khop.structure.known import note

_relabel_padded = dispatched(relabel_padded)
Ends = Sequence[tuple[int, int]]
# With so high a bound, relabelling hashes, and takes any 64 bits for an id.
_ANY_ID = 2**63 - 1


def number_nodes(
    seeds: Seeds, picks: Sequence[Picks], ends: Ends, num_nodes: Sequence[int]
) -> tuple[Seeds, list[Picks]]:
    """Return the seeds followed by their new neighbours, and ``picks`` in those numbers.

    With times, a neighbour takes the time of its seed, and is new for each new time. On a GPU
    the picks may be padded, and all types and relations share one wait.
    """
    nodes, numbered, unrepeated = list(seeds.nodes), list(picks), set(seeds.unrepeated)
    times = None if seeds.times is None else list(seeds.times)
    moments, moment_of = (None, []) if times is None else number_times(times)
    reaching, on_gpu = _reaching(picks, ends), nodes[0].is_cuda
    works: list[Asking[Any]] = []
    for ntype, etypes in reaching.items():
        own, bound = seeds.nodes[ntype], num_nodes[ntype]
        others = [picks[etype].neighbors for etype in etypes]
        if moments is not None:
            own = join_moments(own, moment_of[ntype], bound)
            for place, (etype, ids) in enumerate(zip(etypes, others, strict=True)):
                inherited = picks[etype].for_each_edge(moment_of[ends[etype][0]])
                joined = join_moments(ids, inherited, bound)
                others[place] = joined.where(ids >= 0, -1) if on_gpu else joined
            bound = joined_bound(bound, moments)
        works.append(_number_after(own, others, bound, ntype in unrepeated))
    results: Iterator[Any] = iter(
        all_answered([*works, *map(_count_edges, picks)] if on_gpu else works)
    )
    for ntype, etypes in reaching.items():
        found, labels, has_repeats = next(results)
        if not has_repeats:
            unrepeated.add(ntype)
        if times is not None and moments is not None:
            found, times[ntype] = split_moments(found, moments, num_nodes[ntype])
        nodes[ntype] = vouched(cast(found, seeds.nodes[ntype].dtype), num_nodes[ntype])
        for etype, positions in zip(etypes, labels, strict=True):
            numbered[etype] = picks[etype]._replace(neighbors=positions)
    for etype, count in enumerate(results):
        numbered[etype] = numbered[etype].unpadded(count)
    return Seeds(nodes, times, None, frozenset(unrepeated)), numbered


def _count_edges(picks: Picks) -> Asking[int]:
    """Count the edges. Some layers ask whether every seed has one, so note that on the way."""
    if not picks.neighbors.shape[0]:
        note(picks.indptr, has_full_rows=picks.indptr.shape[0] == 1)
        return 0
    count, fewest = yield [picks.indptr[-1], picks.indptr.diff().min()]
    note(picks.indptr, has_full_rows=fewest > 0)
    return count


def number_every_edge(
    seeds: Seeds, picks: Sequence[Picks], ends: Ends
) -> tuple[Seeds, list[Picks]]:
    """Do as ``number_nodes``, but give the neighbour of every edge a number of its own."""
    nodes, numbered, reaching = list(seeds.nodes), list(picks), _reaching(picks, ends)
    for ntype, etypes in reaching.items():
        nodes[ntype], labels = appended(nodes[ntype], [picks[etype].neighbors for etype in etypes])
        for etype, positions in zip(etypes, labels, strict=True):
            numbered[etype] = picks[etype]._replace(neighbors=positions)

    def inherited(values: list[Tensor] | None) -> list[Tensor] | None:
        return values and [
            torch.cat([own, *[picks[e].for_each_edge(values[ends[e][0]]) for e in etypes]])
            for own, etypes in ((own, reaching.get(t, ())) for t, own in enumerate(values))
        ]

    return Seeds(nodes, inherited(seeds.times), inherited(seeds.windows)), numbered


def _reaching(picks: Sequence[Picks], ends: Ends) -> dict[int, list[int]]:
    """Return, by node type, the relations that have picked a neighbour of that type."""
    reaching: dict[int, list[int]] = {}
    for etype, (_, far) in enumerate(ends):
        if picks[etype].neighbors.shape[0]:
            reaching.setdefault(far, []).append(etype)
    return reaching


def appended(seeds: Tensor, others: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Return ``seeds`` (R,) followed by all the ids in ``others``, and where those stand."""
    nodes = torch.cat([seeds, *others]).to(seeds.dtype)
    places = torch.arange(len(seeds), len(nodes), dtype=nodes.dtype, device=nodes.device)
    return nodes, list(places.split([len(ids) for ids in others]))


def number_after(
    seeds: Tensor, others: Sequence[Tensor], bound: int
) -> tuple[Tensor, list[Tensor]]:
    """Return ``seeds`` (R,) followed by the new ids in ``others``, and where each of those stands.

    All ids are below ``bound``. A seed that repeats keeps all its places, and is referred to by
    the first.
    """
    return answered(_number_after(seeds, others, bound, False))[:2]


def _number_after(
    seeds: Tensor, others: Sequence[Tensor], bound: int, is_unrepeated: bool
) -> Asking[tuple[Tensor, list[Tensor], bool]]:
    """Also say whether a seed repeats."""
    count = num_distinct = seeds.shape[0]
    if seeds.is_cuda:
        distinct, labels, num_distinct = yield from asking(_relabel_padded, seeds, others, bound)
    else:
        distinct, labels = kernels.relabel_ids(seeds, others, bound)
        if not (is_unrepeated or count < 2 or torch.equal(distinct[:count], seeds)):
            num_distinct = seeds.unique().shape[0]
    if num_distinct == count:
        return distinct, labels, False
    nodes = torch.cat([seeds, distinct[num_distinct:]])
    _, (label_of,) = yield from asking(kernels.relabel_ids, distinct, [nodes], bound)
    places = torch.arange(len(nodes), device=seeds.device)
    first = places[: len(distinct)].scatter_reduce(
        0, label_of.long(), places, "amin", include_self=False
    )
    return nodes, [first[label] for label in labels], True


def number_times(times: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Return the distinct values (M,) in ``times``, and each time's moment: its place among them.

    The times are all int64 or all float64.
    """
    bits = [own.view(torch.int64) for own in times]
    distinct, moments = kernels.relabel_ids(bits[0][:0], bits, _ANY_ID)
    return distinct.view(times[0].dtype), moments


def join_moments(ids: Tensor, moments: Tensor, bound: int) -> Tensor:
    """Return one int64 (K,) for each pair of an id (K,) below ``bound`` and a moment (K,)."""
    return torch.add(ids, moments, alpha=1 << bound.bit_length())


def joined_bound(bound: int, distinct_times: Tensor) -> int:
    """Return a number above all that ``join_moments`` gives."""
    return distinct_times.shape[0] << bound.bit_length()


def split_moments(joined: Tensor, distinct_times: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """Undo ``join_moments``: return the ids (K,) and their times (K,)."""
    bits = bound.bit_length()
    return joined & ((1 << bits) - 1), kernels.gather_rows(distinct_times, joined >> bits)


def number_timed_after(
    ids: Sequence[Tensor], times: Sequence[Tensor], bound: int
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Do as ``number_after`` for pairs of an id and a time; the first of each list are the seeds.

    Returns the ids (U,) as int64, their times (U,), and the places of all but the seeds.
    """
    distinct, moments = number_times(times)
    seeds, *others = [join_moments(*pair, bound) for pair in zip(ids, moments, strict=True)]
    joined, places = number_after(seeds, others, joined_bound(bound, distinct))
    return *split_moments(joined, distinct, bound), places

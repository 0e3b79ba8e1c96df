"""Seed edges as graphs over just their ends, and the edges that a batch must not see."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from khop import kernels
from khop.core import EID, DGLGraph, assemble, contents, derive
from khop.core.base import by_type
from khop.core.zero_copy import seen_from
from khop.errors import DGLError
from khop.kernels.dispatch import asking
from khop.runtime.readback import Asking, all_answered
from khop.sampling import arguments
from khop.sampling.graphs import frames_of
from khop.sampling.numbering import number_timed_after
from khop.sampling.request import Seeds
from khop.sampling.source import SampledGraph
from khop.structure import Relation, as_ids
from khop.structure.checked import check_same_length
from khop.structure.ids import check_range, vouched

Pairs = Sequence[tuple[Tensor, Tensor]]
"""Sources (K,) and destinations (K,) for each relation."""
EXCLUSION_MODES = ("self", "reverse_id", "reverse_types")


def checked_pairs(g: SampledGraph, pairs: Any, name: str) -> Pairs:
    """List a caller's (sources, destinations), or a dict of them by relation."""
    listed = [(arguments.no_ids(g),) * 2] * len(contents(g).edge_frames)
    for etype, ends in by_type(pairs).items():
        type_id = contents(g).schema.etype_id(etype)
        src, dst = (
            # Users' samplers draw these with torch's defaults, whatever the graph's are.
            arguments.converted_ids(g, ids, name, contents(g).num_nodes[ntype])
            for ids, ntype in zip(ends, contents(g).schema.ends[type_id], strict=True)
        )
        check_same_length(src, dst)
        listed[type_id] = (src, dst)
    return listed


def number_ends(
    g: SampledGraph, groups: Sequence[Pairs], times: Sequence[Tensor] | None = None
) -> tuple[Seeds, list[list[Relation]]]:
    """Number the ends in all ``groups`` by first appearance; return those nodes and the edges.

    With ``times`` (K,) for each relation's pairs in the first group, a node is numbered once for
    each of its times. A later group has equally many pairs for each of those, with the same time.
    """
    ends: list[list[Tensor]] = [[arguments.no_ids(g)] for _ in contents(g).num_nodes]
    moments = [[] if times is None else [times[0][:0]] for _ in contents(g).num_nodes]
    for pairs in groups:
        for etype, (ntypes, sides) in enumerate(zip(contents(g).schema.ends, pairs, strict=True)):
            at = [] if times is None else [_repeated(times[etype], len(sides[0]))]
            for ntype, ids in zip(ntypes, sides, strict=True):
                ends[ntype].append(ids)
                moments[ntype] += at
    sides_of = list(zip(ends, moments, contents(g).num_nodes, strict=True))
    numbered: list[Any]
    if times is None:
        numbered = all_answered(
            [
                asking(kernels.relabel_ids, arrays[0], arrays[1:], bound)
                for arrays, _, bound in sides_of
            ]
        )
    else:
        numbered = [number_timed_after(*own) for own in sides_of]
    nodes = [
        vouched(own[0].to(g.idtype), bound)
        for own, bound in zip(numbered, contents(g).num_nodes, strict=True)
    ]
    node_times = [] if times is None else [own[1] for own in numbered]
    labels = [iter(own[-1]) for own in numbered]
    return Seeds(nodes, node_times or None), [
        [
            Relation.from_coo(
                next(labels[src]), next(labels[dst]), len(nodes[src]), len(nodes[dst])
            )
            for src, dst in contents(g).schema.ends
        ]
        for _ in groups
    ]


def _repeated(times: Tensor, count: int) -> Tensor:
    ratio, rest = divmod(count, len(times)) if len(times) else (0, count)
    if rest:
        raise DGLError(
            f"{count} negative edges cannot take the times of {len(times)} seed edges: "
            "there must be equally many for each."
        )
    return times.repeat_interleave(ratio)


def pair_graph(
    g: SampledGraph, nodes: Seeds, relations: list[Relation], eids: Sequence[Tensor] | None
) -> DGLGraph:
    """Return a graph over ``nodes``, with ``g``'s features if its edges are ``eids`` (K,)."""
    sizes, node_frames = [len(ids) for ids in nodes.nodes], frames_of(g, nodes, eids is not None)
    if eids is None:
        return assemble(contents(g).schema, sizes, relations, g.idtype, node_frames)
    edge_frames = [
        frame.take(ids, EID) for frame, ids in zip(contents(g).edge_frames, eids, strict=True)
    ]
    return assemble(contents(g).schema, sizes, relations, g.idtype, node_frames, edge_frames)


def check_exclusion(exclude: Any, reverse_eids: Any, reverse_etypes: Any) -> None:
    """Raise unless ``exclude`` is a known way to exclude edges and has what it needs."""
    if not isinstance(exclude, str):
        return
    if exclude not in EXCLUSION_MODES:
        raise DGLError(f'"exclude" must be one of {EXCLUSION_MODES}, not {exclude!r}.')
    if exclude == "reverse_id" and reverse_eids is None:
        raise DGLError('exclude="reverse_id" needs "reverse_eids".')
    if exclude == "reverse_types" and not isinstance(reverse_etypes, Mapping):
        raise DGLError('exclude="reverse_types" needs a dict "reverse_etypes".')


def find_exclude_eids(
    g: SampledGraph,
    seed_edges: Any,
    exclude: Any,
    reverse_eids: Any = None,
    reverse_etypes: Any = None,
    output_device: Any = None,
) -> Any:
    """Return the edges to hide for ``seed_edges`` (B,): ids (X,), a dict by relation, or ``None``.

    The arguments are those of ``as_edge_prediction_sampler``.
    """
    check_exclusion(exclude, reverse_eids, reverse_etypes)
    if isinstance(exclude, str):
        found: Any = _by_mode(
            seen_from(g, seed_edges), seed_edges, exclude, reverse_eids, reverse_etypes
        )
        is_typed = isinstance(seed_edges, Mapping)
        found = found if is_typed else found[contents(g).schema.etypes[0]]
    else:
        found = exclude(seed_edges) if callable(exclude) else exclude
    if found is None or output_device is None:
        return found
    if isinstance(found, Mapping):
        return {etype: ids.to(output_device) for etype, ids in found.items()}
    return found.to(output_device)


def _by_mode(
    g: SampledGraph, seed_edges: Any, mode: str, reverse_eids: Any, reverse_etypes: Any
) -> dict[Any, Tensor]:
    schema, listed = contents(g).schema, arguments.edge_ids(g, seed_edges, "seed_edges")
    seeds = {etype: ids for etype, ids in enumerate(listed) if ids is not None}
    found = {etype: [ids] for etype, ids in seeds.items()}
    if mode == "reverse_id":
        tables = {schema.etype_id(etype): ids for etype, ids in by_type(reverse_eids).items()}
        for etype, ids in seeds.items():
            if etype not in tables:
                raise DGLError(f'"reverse_eids" lacks the relation {schema.etypes[etype]}.')
            check_range(ids, len(tables[etype]), "seed_edges")
            reverses = tables[etype][ids.to(getattr(tables[etype], "device", "cpu"))]
            found[etype].append(as_ids(reverses, "reverse_eids", None))
        _check_reverses(g, found)
    elif mode == "reverse_types":
        for forward, backward in reverse_etypes.items():
            if schema.etype_id(forward) in seeds:
                found.setdefault(schema.etype_id(backward), []).append(
                    seeds[schema.etype_id(forward)]
                )
    return {
        schema.etypes[etype]: _joined(parts, contents(g).edge_frames[etype].num_rows)
        for etype, parts in found.items()
    }


def _check_reverses(g: SampledGraph, found: dict[int, list[Tensor]]) -> None:
    """Check the last ids (K,) of each relation, with one wait for all, and convert them."""

    def check(etype: int, parts: list[Tensor]) -> Asking[None]:
        ids, bound = parts.pop(), contents(g).edge_frames[etype].num_rows
        if ids.is_cuda and len(ids):
            low, high = yield list(ids.aminmax())
            ids = vouched(ids, high + 1) if low >= 0 else ids
        parts.append(arguments.converted_ids(g, ids, "reverse_eids", bound))

    all_answered([check(*own) for own in found.items()])


def _joined(parts: list[Tensor], bound: int) -> Tensor:
    for ids in parts:
        check_range(ids, bound, "exclude_eids")
    return vouched(torch.cat(parts), bound)


def without_edges(sample: DGLGraph, excluded: Sequence[Tensor | None]) -> DGLGraph:
    """Return ``sample`` without the edges whose ``EID`` is among their relation's ``excluded``."""
    relations, frames = (
        list(contents(sample).relations),
        [frame.clone() for frame in contents(sample).edge_frames],
    )
    for etype, ids in enumerate(excluded):
        if ids is not None:
            is_kept = torch.isin(frames[etype][EID], ids.to(sample.device), invert=True)
            kept = is_kept.nonzero()[:, 0]
            relations[etype] = relations[etype].subset(kept)
            frames[etype] = frames[etype].take(kept)
    return derive(sample, relations, None, frames)

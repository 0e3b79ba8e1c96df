"""The graph that messages travel on: each link in both directions, and no held-out link at all.

It is a partition of its own, over the source's nodes, of which each rank writes its own parts. So
samplers need no masks, and nothing that reads it can see what was held out.
"""

import contextlib
import dataclasses
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from khop import rng
from khop.core import EID
from khop.core.frame import Scheme
from khop.distributed import DistGraph, sample_neighbors
from khop.distributed.context import current_job
from khop.io.claims import writing
from khop.partition.folder import FolderWriter, PartEdges
from khop.partition.layout import Entity
from khop.structure import Relation
from khop.training import team
from khop.training.labels import TEST, TRAIN, VALIDATION
from khop.training.source import Source

TYPE, IS_LINK = "type", "is_link"
_NAME, _PAIR = "messages", "pair"
_SCHEMES = {
    TYPE: Scheme((), torch.int32),
    IS_LINK: Scheme((), torch.bool),
    _PAIR: Scheme((), torch.int64),
}
_VALIDATION_SHARE, _TEST_SHARE = 0.05, 0.1
# Past this many edges the shares shrink: more held-out links would only take time.
_FULL_SHARE_EDGES = 400_000
_STREAM = 2


class _Part(NamedTuple):
    features: dict[str, Tensor]
    held_out: Tensor
    """Source, destination and split (H, 3)."""


class MessageGraph:
    """All ranks build it together, in a ``scratch`` folder that they all see.

    An edge's ``TYPE`` is its relation and its direction. ``IS_LINK`` marks one edge for each
    (source, destination) of the table.

    Args:
        is_typed: Keep an edge for each type, rather than one for each ordered pair of nodes.
        seed: Hold links out, by this seed. By default all are kept.

    Attributes:
        held_out: By split, the sources and destinations (K, 2), in an order that is the same in
            every partition.
        degrees: The in-degrees (N,).
    """

    def __init__(self, source: Source, scratch: Path, is_typed: bool, seed: int | None) -> None:
        self._source, self.is_typed, self._seed = source, is_typed, seed
        has_names = is_typed and source.relation is not None
        # One more for the edges whose relation is empty.
        self._relations = (
            len(source.stored.edge_categories(str(source.relation))) + 1 if has_names else 1
        )
        self.num_types = 2 * self._relations
        parts = current_job().together(
            "linking", lambda: {part: self._derive(part) for part in source.own_parts}
        )
        self._write(scratch, parts)
        self.graph = DistGraph(_NAME, part_config=scratch / f"{_NAME}.json")
        for name in source.kinds:
            self.graph.ndata[name] = source.graph.ndata[name]
        self.degrees = torch.as_tensor(self.graph.in_degrees())
        folder = self.graph._partition.folder
        self._pairs = [
            folder.features(part, True, 0)[_PAIR] for part in range(len(source.bounds) - 1)
        ]
        own = [torch.empty(0, 3).long(), *(part.held_out for part in parts.values())]
        links = team.gathered(torch.cat(own))
        links = links[
            (source.rows[links[:, 0]] * source.num_nodes + source.rows[links[:, 1]]).argsort()
        ]
        self.held_out = {split: links[links[:, 2] == split, :2] for split in (VALIDATION, TEST)}

    def between(self, one: Tensor, other: Tensor) -> Tensor:
        """Return the ids (X,) of all edges, either way, between ``one`` (K,) and ``other`` (K,)."""
        size, found = self._source.num_nodes, []
        pairs = torch.cat([one.long() * size + other, other.long() * size + one]).unique()
        cuts = torch.searchsorted(pairs, torch.tensor(self._source.bounds[1:-1]).long() * size)
        first = 0
        for stored, wanted in zip(self._pairs, pairs.tensor_split(cuts), strict=True):
            found.append(first + matches(stored, wanted)[1])
            first += len(stored)
        return torch.cat(found)

    def sorted_pairs(self) -> list[Tensor]:
        """Return ``receiver * N + sender`` (E,) of each part's edges. Joined, they ascend."""
        return self._pairs

    def links_into(self, nodes: Tensor) -> Tensor:
        """Return the table's links (X, 2) that end at ``nodes`` (K,), held out or not."""
        edges = sample_neighbors(self.graph, nodes, -1)
        kept = torch.stack(edges.edges(), 1)[self.graph.edata[IS_LINK][edges.edata[EID]]]
        held_out = torch.cat(list(self.held_out.values()))
        return torch.cat([kept, held_out[torch.isin(held_out[:, 1], nodes)]])

    def _derive(self, part: int) -> _Part:
        size = self._source.num_nodes
        pairs, types = self._messages_into(part)
        order = torch.from_numpy(np.lexsort((types.numpy(), pairs.numpy())))
        pairs, types = pairs[order], types[order]
        is_first = _starts_run(pairs)
        # Forward types sort first.
        is_link = is_first & (types < self._relations)
        ends = torch.stack([pairs % size, pairs // size], 1)
        splits = self._splits(ends)
        is_held_out = is_link & (splits != TRAIN)
        held_out = torch.cat([ends[is_held_out], splits[is_held_out, None]], 1)
        is_kept = (is_first | _starts_run(types) if self.is_typed else is_first) & (splits == TRAIN)
        columns = {TYPE: types, IS_LINK: is_link, _PAIR: pairs}
        return _Part({name: values[is_kept] for name, values in columns.items()}, held_out)

    def _messages_into(self, part: int) -> tuple[Tensor, Tensor]:
        """Return ``receiver * N + sender`` (M,) and the type (M,) of a part's messages."""
        source = self._source
        start, stop = source.bounds[part : part + 2]
        owned, halo = source.folder.edges(part, 0)
        src, dst = owned.coo()
        eids = torch.arange(len(src)) + source.folder.layout.edges[0].bounds[part]
        edges = torch.cat([torch.stack([src.long(), dst.long() + start, eids]), halo.long()], 1)
        src, dst, eids = edges[:, edges[0] != edges[1]]
        types = torch.zeros(len(src), dtype=torch.int32)
        if self._relations > 1:
            types += source.graph.edata[str(source.relation)][eids].int() + 1
        enters, leaves = ((start <= end) & (end < stop) for end in (dst, src))
        size = source.num_nodes
        pairs = torch.cat([(dst * size + src)[enters], (src * size + dst)[leaves]])
        return pairs, torch.cat([types[enters], types[leaves] + self._relations])

    def _splits(self, ends: Tensor) -> Tensor:
        """Return the split (M,) of pairs (M, 2), whatever their direction and numbering."""
        splits = torch.full((len(ends),), TRAIN)
        if self._seed is not None:
            low, high = self._source.rows[ends].aminmax(dim=1)
            draws = rng.random_uniform(rng.derive_key(0, self._seed, _STREAM), low, high)
            draws *= max(self._source.graph.num_edges() / _FULL_SHARE_EDGES, 1)
            splits[draws < _VALIDATION_SHARE + _TEST_SHARE] = TEST
            splits[draws < _VALIDATION_SHARE] = VALIDATION
        return splits

    def _write(self, scratch: Path, parts: dict[int, _Part]) -> None:
        source, job = self._source, current_job()
        sizes = torch.zeros(len(source.bounds) - 1, dtype=torch.int64)
        for number, part in parts.items():
            sizes[number] = len(part.features[_PAIR])
        edges = Entity((0, *itertools.accumulate(team.add_up(sizes).tolist())), _SCHEMES)
        layout = dataclasses.replace(
            source.folder.layout, name=_NAME, nodes=(Entity(source.bounds, {}),), edges=(edges,)
        )
        writer = FolderWriter(scratch, layout)

        def write_own() -> None:
            writer.join(root)
            for number, part in parts.items():
                pairs, size = part.features[_PAIR], source.num_nodes
                starts = torch.arange(source.bounds[number], source.bounds[number + 1] + 1) * size
                owned = Relation.from_csc(
                    torch.searchsorted(pairs, starts), pairs % size, None, size
                )
                writer.write_edges(number, 0, PartEdges(owned, torch.empty(3, 0).long()))
                for name, values in part.features.items():
                    writer.write_feature(number, True, 0, name, [values])

        with contextlib.ExitStack() as stack:
            team.first_rank_does("linking", lambda: stack.enter_context(writer))
            root = job.all_gather("linking", None if job.rank else writer.root_name)[0]
            job.together("linking", writing(scratch.parent)(write_own))
            team.first_rank_does("linking", writer.commit)


def matches(ascending: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Return the places (X,), in ``wanted`` (K,) and ``ascending`` (M,), of all equal pairs."""
    starts = torch.searchsorted(ascending, wanted)
    counts = torch.searchsorted(ascending, wanted, right=True) - starts
    owners = torch.repeat_interleave(counts)
    return owners, (starts - (counts.cumsum(0) - counts))[owners] + torch.arange(len(owners))


def _starts_run(values: Tensor) -> Tensor:
    return values.diff(prepend=values[:1] - 1) != 0

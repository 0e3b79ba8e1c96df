"""The graph that messages travel on: each link in both directions, and no held-out link at all.

It is a partition of its own, over the source's nodes, which ``message_files`` writes and keeps.
So samplers need no masks, and nothing that reads it can see what was held out.
"""

import functools
import os
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from khop.core import DGLGraph, assemble
from khop.distributed import DistGraph
from khop.partition.arrays import map_array
from khop.partition.folder import Folder
from khop.structure import Relation
from khop.training.message_files import HELD_OUT, NAME, kept_messages
from khop.training.reading import check_column
from khop.training.recipe import IS_LINK, PAIR, TYPE, Recipe
from khop.training.source import Rows, Source, mapped_columns
from khop.training.splits import TEST, VALIDATION


class MessageGraph:
    """Opens the messages of ``source``. If that is shared, all ranks do so together.

    An edge's ``TYPE`` is its relation and its direction. ``IS_LINK`` marks one edge for each
    (source, destination) of the table.

    Args:
        spare: Where to keep the files if they cannot stand beside the graph. All ranks see it.

    Attributes:
        summaries: The degree (N, 1), both degrees in the table (N, 2), and the recipe's summaries.
        scratch: A folder for files that do not last.
    """

    def __init__(self, source: Source, recipe: Recipe, spare: Path) -> None:
        self.source, self.recipe = source, recipe
        for summary in recipe.summaries:
            check_column(source.edges, summary.column, summary.kind, summary.width)
        if recipe.relation is not None:
            check_column(source.edges, recipe.relation, "relation")
        self._config = kept_messages(source, recipe, spare) / f"{NAME}.json"
        self._folder = Folder(self._config)
        home = self._config.parent.parent
        self.scratch = home if os.access(home, os.W_OK) else spare
        self.num_edges = self._folder.layout.edges[0].total
        self.summaries: list[Rows] = list(mapped_columns(self._folder, False).values())

    @functools.cached_property
    def shared(self) -> DistGraph:
        """The graph over all ranks, which must first ask for it together."""
        return DistGraph(NAME, part_config=self._config)

    def degrees(self, nodes: Tensor) -> Tensor:
        """Return how many messages (K,) each of ``nodes`` (K,) receives."""
        return self.summaries[0][nodes][:, 0]

    def in_parts(self) -> DistGraph:
        """Return the graph in this process, with each part left in its files."""
        return DistGraph._alone(NAME, self._config)

    def local(self) -> DGLGraph:
        """Return the graph in this process, with the edges' ``TYPE`` if it has types."""
        size, layout = self.source.num_nodes, self._folder.layout
        parts = [self._folder.edges(part, 0).owned for part in range(layout.num_parts)]
        edges = parts[0]
        if len(parts) > 1:
            arrays = [part.csc() for part in parts]
            shifted = zip(arrays, layout.edges[0].bounds, strict=False)
            indptr = [torch.zeros(1).long(), *(x.indptr[1:].long() + at for x, at in shifted)]
            edges = Relation.from_csc(
                torch.cat(indptr), _joined([x.indices for x in arrays]), None, size
            )
        graph = assemble(layout.schema, [size], [edges], torch.int64)
        if self.recipe.is_typed:
            graph.edata[TYPE] = self.edge_column(TYPE)
        return graph

    def _parts_of(self, name: str) -> list[Tensor]:
        parts = range(self._folder.layout.num_parts)
        return [self._folder.features(part, True, 0)[name] for part in parts]

    def edge_column(self, name: str) -> Tensor:
        """Return ``TYPE``, ``IS_LINK`` or ``PAIR`` (E,)."""
        return _joined(self._parts_of(name))

    @functools.cached_property
    def _links(self) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self._parts_of(PAIR), self._parts_of(IS_LINK), strict=True))

    @functools.cached_property
    def held_out(self) -> dict[int, Tensor]:
        """By split, the sources and destinations (K, 2), in the same order in every partition."""
        rows, parts = self.source.rows, range(self._folder.layout.num_parts)
        paths = [self._folder.path(part, "part_graph") / HELD_OUT for part in parts]
        links = torch.cat([map_array(path, [None, 3], torch.int64) for path in paths])
        links = links[(rows[links[:, 0]] * len(rows) + rows[links[:, 1]]).argsort()]
        if self.recipe.cuts is not None:
            # Predictions are for sources with a past. Those who join later would drown them out.
            has_past = self.degrees(links[:, 0]) > 0
            links = links[has_past] if len(links[has_past, 2].unique()) == 2 else links
        return {split: links[links[:, 2] == split, :2] for split in (VALIDATION, TEST)}

    def between(self, one: Tensor, other: Tensor) -> Tensor:
        """Return the ids (X,) of all edges, either way, between ``one`` (K,) and ``other`` (K,)."""
        size, first, found = self.source.num_nodes, 0, []
        pairs = torch.cat([one.long() * size + other, other.long() * size + one]).unique()
        for stored, _ in self._links:
            found.append(first + spans(stored, pairs, pairs + 1)[1])
            first += len(stored)
        return torch.cat(found)

    def links_into(self, nodes: Tensor) -> Tensor:
        """Return the table's links (X, 2) that end at ``nodes`` (K,), held out or not."""
        size, found = self.source.num_nodes, []
        for stored, is_link in self._links:
            places = spans(stored, nodes * size, (nodes + 1) * size)[1]
            found.append(stored[places[is_link[places]]])
        pairs, held_out = torch.cat(found), torch.cat(list(self.held_out.values()))
        kept = torch.stack([pairs % size, pairs // size], 1)
        return torch.cat([kept, held_out[torch.isin(held_out[:, 1], nodes)]])

    def links_from(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the kept links that leave ``nodes`` (K,): the place there, and the end (X,)."""
        size, found = self.source.num_nodes, []
        # Every link has a message back, which leads to its own.
        for stored, _ in self._links:
            owners, places = spans(stored, nodes * size, (nodes + 1) * size)
            found.append(torch.stack([owners, stored[places] % size]))
        owners, ends = torch.cat(found, 1)
        forward, is_kept = ends * size + nodes[owners], torch.zeros(len(ends), dtype=torch.bool)
        for stored, is_link in self._links:
            asked, places = spans(stored, forward, forward + 1)
            is_kept[asked[is_link[places]]] = True
        return owners[is_kept], ends[is_kept]


def spans(ascending: Tensor, starts: Tensor, stops: Tensor) -> tuple[Tensor, Tensor]:
    """Find the values of ``ascending`` (M,) from ``starts`` (K,) up to ``stops`` (K,).

    Returns the range (X,) that each falls in, and its place (X,).
    """
    firsts = torch.searchsorted(ascending, starts)
    return ranges(firsts, torch.searchsorted(ascending, stops) - firsts)


def ranges(firsts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Count ``counts`` (K,) up from ``firsts`` (K,). Return each one's range, and it (X,)."""
    owners = torch.repeat_interleave(counts)
    return owners, (firsts - (counts.cumsum(0) - counts))[owners] + torch.arange(len(owners))


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))

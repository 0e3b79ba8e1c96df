"""A partition that all ranks have opened: who holds what, and its features and edges."""

import functools
import hashlib
import json
import weakref
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor

from khop.core import DGLGraph
from khop.core.frame import Scheme
from khop.distributed.job import Job
from khop.distributed.local_edges import LocalEdges, id_dtype
from khop.distributed.picker import Picker
from khop.distributed.placement import Placement
from khop.distributed.shards import ShardedFeature, Shards
from khop.errors import DGLError
from khop.partition import GraphPartitionBook
from khop.partition.folder import Folder
from khop.partition.layout import Entity, layout_to_json
from khop.partition.load import part_graph


class OpenPartition:
    """Opens a partition, together with all other ranks.

    Attributes:
        stored: For nodes and then edges, by type id, the features on disk.
        degrees: By relation, the in-degrees and the out-degrees.
        ends: By relation, each edge's source and destination (E, 2).
        named: The tensors made at run time that are still in use, by policy and name.
        persistent: Those of them that stay until the job ends.
    """

    def __init__(self, job: Job, name: str, part_config: Any) -> None:
        step = f"DistGraph({name!r})"
        self.job, self.folder = job, job.together(step, lambda: _open_folder(name, part_config))
        self.layout = self.folder.layout
        self.placement = self._agree(step)
        self.book = GraphPartitionBook(self.layout, self.placement.homes[job.rank])
        self.owned = [p for p, owner in enumerate(self.placement.owners) if owner == job.rank]
        self.named: MutableMapping[tuple[str, str], ShardedFeature] = weakref.WeakValueDictionary()
        self.persistent: set[ShardedFeature] = set()
        job.together(step, self._map_parts)

    @functools.cached_property
    def home_graph(self) -> DGLGraph | None:
        """This rank's home part with its halo, or ``None`` if it is not on this host."""
        return part_graph(self.folder, self.book) if self.folder.has(self.book.partid) else None

    def _agree(self, step: str) -> Placement:
        described = json.dumps(layout_to_json(self.layout), sort_keys=True)
        digest = hashlib.sha256(described.encode()).hexdigest()
        on_disk = [part for part in range(self.layout.num_parts) if self.folder.has(part)]
        digests, files = zip(*self.job.all_gather(step, [digest, on_disk]), strict=True)
        for rank, other in enumerate(digests):
            if other != digest:
                raise DGLError(f"Ranks {self.job.rank} and {rank} opened different partitions.")
        return Placement(self.layout.num_parts, files)

    def _map_parts(self) -> None:
        job, folder, layout = self.job, self.folder, self.layout
        near = job.neighbors if job.settings.share_parts else {job.rank}
        held = [p for p, by in enumerate(self.placement.owners) if by in near and folder.has(p)]
        etypes = range(len(layout.edges))
        edges = {part: [LocalEdges(folder, part, etype) for etype in etypes] for part in held}
        self.picker = Picker(job, layout, self.placement.owners, edges)
        job.offer(self.picker.key, self.picker, self)
        self.stored = [
            [self._map_features(held, side, index) for index in range(len(layout.entities(side)))]
            for side in (False, True)
        ]
        self.degrees, self.ends = [], []
        for etype in etypes:
            parts = {part: edges[part][etype] for part in held}
            self.degrees.append([self._degrees(parts, etype, side) for side in (False, True)])
            scheme, tables = Scheme((2,), id_dtype(folder, etype)), {p: parts[p].ends for p in held}
            self.ends.append(self._feature(f"ends/{etype}", layout.edges[etype], scheme, tables))

    def _map_features(
        self, held: list[int], of_edges: bool, type_id: int
    ) -> dict[str, ShardedFeature]:
        entity = self.layout.entities(of_edges)[type_id]
        mapped = {part: self.folder.features(part, of_edges, type_id) for part in held}
        return {
            key: self._feature(
                f"stored/{of_edges}/{type_id}/{key}",
                entity,
                scheme,
                {part: _constant(mapped[part][key]) for part in held},
            )
            for key, scheme in entity.features.items()
        }

    def _degrees(
        self, parts: Mapping[int, LocalEdges], etype: int, outgoing: bool
    ) -> ShardedFeature:
        nodes = self.layout.nodes[self.layout.schema.ends[etype][not outgoing]]
        tables = {part: functools.partial(parts[part].degrees, outgoing) for part in parts}
        return self._feature(f"degrees/{etype}/{outgoing}", nodes, Scheme((), torch.int64), tables)

    def new_feature(
        self, step: str, entity: Entity, scheme: Scheme, fill: Callable[[int], Tensor]
    ) -> ShardedFeature:
        """With all other ranks, make a feature. ``fill(part)`` gives an owned part's rows."""

        def create() -> ShardedFeature:
            tables = {part: _constant(fill(part)) for part in self.owned}
            return self._feature("tensor", entity, scheme, tables, is_mapped=False)

        return self.job.together(step, create)

    def _feature(
        self,
        name: str,
        entity: Entity,
        scheme: Scheme,
        tables: Mapping[int, Callable[[], Tensor]],
        is_mapped: bool = True,
    ) -> ShardedFeature:
        key, owners = self.job.fresh_key(name), self.placement.owners
        shards = Shards(self.job, key, entity.bounds, scheme, owners, tables)
        return ShardedFeature(shards, is_mapped)


def _open_folder(name: str, part_config: Any) -> Folder:
    folder = Folder(part_config)
    if folder.layout.name != name:
        raise DGLError(f"{part_config} holds the graph {folder.layout.name!r}, not {name!r}.")
    return folder


def _constant(table: Tensor) -> Callable[[], Tensor]:
    return lambda: table

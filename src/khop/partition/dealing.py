"""Write a partition from a folder of one part, with only tables of nodes in memory.

Nodes keep their order within a part. So the folder is read from front to back, and each piece of
it gives the next piece of every part's file.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from khop import kernels
from khop.partition.folder import Folder, FolderWriter
from khop.partition.layout import Entity, Layout
from khop.partition.pieces import PIECE_ITEMS, Progress, grouped, groups, in_edges, row_ranges
from khop.storage import DiskFeature
from khop.structure import Relation, index_dtype
from khop.structure.ids import cast

_PIECE_BYTES = 1 << 26


class Dealer:
    """Deals a folder's nodes and edges to ``k`` parts.

    Args:
        relations: The folder's relations.
        parts: By node type, the part (N,) of each node.

    Attributes:
        layout: That of the partition.
        halo_sizes: By relation, how many edges (k,) lead from each part to another.
    """

    def __init__(
        self,
        folder: Folder,
        relations: Sequence[Relation],
        parts: Sequence[Tensor],
        k: int,
        method: str,
    ) -> None:
        self._folder, self._relations, self._parts, self._k = folder, relations, parts, k
        old, self._ends = folder.layout, folder.layout.schema.ends
        node_sizes = [np.bincount(ids.numpy(), minlength=k) for ids in parts]
        edge_sizes = [
            np.bincount(parts[dst].numpy(), relation.csc().indptr.diff().numpy(), k)
            for relation, (_, dst) in zip(relations, self._ends, strict=True)
        ]
        nodes, edges = _entities(old.nodes, node_sizes), _entities(old.edges, edge_sizes)
        self.layout: Layout = dataclasses.replace(old, method=method, nodes=nodes, edges=edges)
        self.halo_sizes = [self._count_halo(type_id) for type_id in range(len(relations))]

    def members(self, type_id: int) -> Sequence[Tensor]:
        """Return, by part, the old ids (K,) of the nodes of a type."""
        order, bounds = grouped(self._parts[type_id], self._k)
        return [order[start:stop] for start, stop in itertools.pairwise(bounds)]

    def write(self, writer: FolderWriter, progress: Progress) -> None:
        """Write every part's edges and features."""
        new_ids = [self._new_ids(type_id) for type_id in range(len(self._parts))]
        advance = _meter(progress, "Writing edges", self.layout.edges)
        for type_id in range(len(self._relations)):
            self._write_edges(writer, type_id, new_ids, advance)
        del new_ids
        for of_edges, kind in ((False, "node"), (True, "edge")):
            entities = self.layout.entities(of_edges)
            columns = [entity for entity in entities for _ in entity.features]
            advance = _meter(progress, f"Writing {kind} features", columns)
            for type_id in range(len(entities)):
                for key, table in self._folder.features(0, of_edges, type_id).items():
                    self._write_feature(writer, of_edges, type_id, key, table, advance)

    def _new_ids(self, type_id: int) -> Tensor:
        order = grouped(self._parts[type_id], self._k)[0]
        ids = np.empty_like(order.numpy())
        ids[order.numpy()] = np.arange(len(ids), dtype=ids.dtype)
        return torch.from_numpy(ids)

    def _halo_keys(self, type_id: int, sources: Tensor, dst_parts: Tensor) -> Tensor:
        """Return the part (E,) in whose halo each edge is, or ``k`` if it is not cut."""
        keys = kernels.gather_rows(self._parts[self._ends[type_id][0]], sources).int()
        return keys.masked_fill_(keys == dst_parts, self._k)

    def _count_halo(self, type_id: int) -> Tensor:
        indptr, sources, _ = self._relations[type_id].csc()
        sizes, parts = torch.zeros(self._k + 1).long(), self._parts[self._ends[type_id][1]]
        for first, last in row_ranges(indptr):
            src, dst = in_edges(indptr, sources, first, last)
            keys = self._halo_keys(type_id, src, kernels.gather_rows(parts[first:], dst))
            sizes += kernels.count_ids(cast(keys, src.dtype), self._k + 1)
        return sizes[:-1]

    def _rows(self, type_id: int) -> Iterator[tuple[Tensor, list[int]]]:
        """Yield a relation's destinations (K,) in pieces, each grouped by part, and the bounds."""
        indptr = self._relations[type_id].csc().indptr
        for first, last in row_ranges(indptr):
            order, bounds = grouped(self._parts[self._ends[type_id][1]][first:last], self._k)
            yield cast(order, indptr.dtype) + first, bounds

    def _write_edges(
        self,
        writer: FolderWriter,
        type_id: int,
        new_ids: Sequence[Tensor],
        advance: Callable[[int], None],
    ) -> None:
        (src_type, dst_type), entity = self._ends[type_id], self.layout.edges[type_id]
        indptr, sources, _ = self._relations[type_id].csc()
        halo_sizes, written = self.halo_sizes[type_id].tolist(), [0] * self._k
        files = [writer.edge_files(part, type_id, size) for part, size in enumerate(halo_sizes)]
        for own in files:
            own.indptr.append(torch.zeros(1))
        for nodes, bounds in self._rows(type_id):
            offsets, old, positions = kernels.slice_rows(indptr, sources, None, nodes)
            src = kernels.gather_rows(new_ids[src_type], old)
            rows = kernels.expand_edges(offsets, old, None)[0]
            # The positions are not needed, so their memory takes the new edge ids.
            eids = torch.arange(len(old), out=positions)
            for part, span in groups(bounds):
                start, stop = int(offsets[span.start]), int(offsets[span.stop])
                files[part].indptr.append(offsets[1:][span] + (written[part] - start))
                files[part].sources.append(src[start:stop])
                eids[start:stop] += entity.bounds[part] + written[part] - start
                written[part] += stop - start
            dst_parts = kernels.gather_rows(self._parts[dst_type][nodes], rows)
            order, bounds = grouped(self._halo_keys(type_id, old, dst_parts), self._k + 1)
            dst = kernels.gather_rows(new_ids[dst_type][nodes], rows)
            for lane, column in enumerate((src, dst, eids)):
                halo = kernels.gather_rows(column, order[: bounds[-2]])
                for part, span in groups(bounds[:-1]):
                    files[part].halo.append(halo[span], lane)
            advance(len(old))
        for file in itertools.chain(*files):
            file.finish()

    def _write_feature(
        self,
        writer: FolderWriter,
        of_edges: bool,
        type_id: int,
        key: str,
        table: Tensor,
        advance: Callable[[int], None],
    ) -> None:
        files = [writer.feature_file(part, of_edges, type_id, key) for part in range(self._k)]
        feature = DiskFeature(table)
        most = _PIECE_BYTES // max(math.prod(table.shape[1:]) * table.itemsize, 1) + 1
        pieces = self._edge_ids(type_id) if of_edges else self._node_ids(type_id, most)
        for ids, bounds in pieces:
            for part, span in groups(bounds):
                for some in ids[span].split(most):
                    files[part].append(feature.read(some))
            advance(len(ids))
        for file in files:
            file.finish()

    def _node_ids(self, type_id: int, most: int) -> Iterator[tuple[Tensor, list[int]]]:
        parts, size = self._parts[type_id], min(most, PIECE_ITEMS)
        for first in range(0, len(parts), size):
            order, bounds = grouped(parts[first : first + size], self._k)
            yield cast(order, index_dtype(len(parts))) + first, bounds

    def _edge_ids(self, type_id: int) -> Iterator[tuple[Tensor, list[int]]]:
        for nodes, bounds in self._rows(type_id):
            offsets, _, eids = kernels.slice_rows(*self._relations[type_id].csc(), nodes)
            yield eids, offsets[bounds].tolist()


def _entities(old: Sequence[Entity], sizes: Sequence[np.ndarray]) -> tuple[Entity, ...]:
    return tuple(
        Entity((0, *counts.astype(np.int64).cumsum().tolist()), entity.features)
        for entity, counts in zip(old, sizes, strict=True)
    )


def _meter(progress: Progress, step: str, entities: Sequence[Entity]) -> Callable[[int], None]:
    """Return a function that hears how many more of the entities' rows are done."""
    done, total = 0, max(sum(entity.total for entity in entities), 1)

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(step, done / total)

    return advance

"""Write the nodes, edges and columns that were read into a graph folder."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from khop import kernels
from khop.core.schema import Schema
from khop.io.claims import require_room
from khop.io.files import PathLike
from khop.partition.buckets import BUCKET_PIECES, Buckets
from khop.partition.folder import FolderWriter, stored_bytes
from khop.partition.layout import Entity, Layout
from khop.partition.pieces import PIECE_ITEMS, Progress, row_ranges, unheard
from khop.structure.ids import cast, index_dtype
from khop.tables.graph_folder import NAME, write_words
from khop.tables.kinds import Kinds, digest_of, write_kinds
from khop.tables.reading import Columns

SORTING_BYTES = 12
"""The disk that an edge takes while it is sorted."""


class Nodes(NamedTuple):
    """The ids (N,) and the features of one node type."""

    ids: Any
    columns: Columns


class Edges(NamedTuple):
    """The ``count`` edges and the features of one relation.

    Attributes:
        ends: Yields sources (K,) and destinations (K,), piece by piece, as often as it is called.
        loops: If the table's rows stand a second time, reversed: the ascending ones that do not.
    """

    count: int  # type: ignore[assignment]
    ends: Callable[[], Iterable[Sequence[np.ndarray]]]
    columns: Columns
    loops: np.ndarray | None = None

    @classmethod
    def in_memory(cls, src: np.ndarray, dst: np.ndarray, columns: Columns) -> "Edges":
        """Take all sources (E,) and destinations (E,) at once."""
        return cls(len(src), lambda: [(src, dst)], columns)


def write_graph(
    out: PathLike,
    schema: Schema,
    nodes: list[Nodes],
    edges: list[Edges],
    progress: Progress = unheard,
    **roles: Any,
) -> None:
    """Write all types, in the order of ``schema``. A database's ``roles`` go into its ``Kinds``."""
    node_entities = tuple(_entity(len(kind.ids), kind.columns) for kind in nodes)
    edge_entities = tuple(_entity(kind.count, kind.columns) for kind in edges)
    layout = Layout(NAME, "none", 1, schema, node_entities, edge_entities)
    sorting = SORTING_BYTES * max((relation.count for relation in edges), default=0)
    require_room(Path(out), stored_bytes(layout, 2) + sorting, "the graph")
    with FolderWriter(out, layout) as writer:
        words = writer.folder(0, "part_graph")
        for type_id, kind in enumerate(nodes):
            write_words(words, False, type_id, None, kind.ids)
        for type_id, relation in enumerate(edges):
            _write_edges(writer, type_id, relation, Path(out), progress)
        progress("Writing columns", 0.0)
        for of_edges, kinds in ((False, nodes), (True, edges)):
            for type_id, entity in enumerate(layout.entities(of_edges)):
                loops = edges[type_id].loops if of_edges else None
                for index, key in enumerate(entity.features):
                    column = kinds[type_id].columns[key]
                    writer.write_feature(0, of_edges, type_id, key, _pieces(column, loops))
                    if column.categories is not None:
                        write_words(words, of_edges, type_id, index, column.categories)
        node_kinds, edge_kinds = (
            [_kinds(kind.columns, entity) for kind, entity in zip(*side, strict=True)]
            for side in ((nodes, node_entities), (edges, edge_entities))
        )
        learnt = Kinds(node_kinds, edge_kinds, "", **roles)
        write_kinds(words, learnt._replace(digest=digest_of(words.parent, learnt)))
        writer.commit()


def _write_edges(
    writer: FolderWriter, type_id: int, edges: Edges, out: Path, progress: Progress
) -> None:
    """Write a relation by destination. Only one range of destinations is in memory at a time."""
    sizes = [writer.layout.nodes[end].total for end in writer.layout.schema.ends[type_id]]
    dtype = index_dtype(*sizes, edges.count)

    def pieces(step: str) -> Iterator[tuple[int, Tensor, Tensor]]:
        start = 0
        for ends in edges.ends():
            for src, dst in zip(
                *(torch.from_numpy(x).split(PIECE_ITEMS) for x in ends), strict=True
            ):
                progress(step, start / max(edges.count, 1))
                yield start, cast(src, dtype), cast(dst, dtype)
                start += len(src)

    indptr, latest, is_sorted = np.zeros(sizes[1] + 1, np.int64), 0, True
    for _, _, dst in pieces("Counting edges"):
        np.add.at(indptr[1:], dst.numpy(), 1)
        if is_sorted and len(dst):
            is_sorted, latest = bool(latest <= dst[0] and dst.diff().ge(0).all()), int(dst[-1])
    offsets = torch.from_numpy(indptr).cumsum_(0)
    files = writer.edge_files(0, type_id, 0, has_ids=not is_sorted)
    files.indptr.append(offsets)
    with tempfile.TemporaryFile(dir=out) as scratch:
        ranges = row_ranges(offsets, BUCKET_PIECES)
        counts = [int(offsets[last] - offsets[first]) for first, last in ranges]
        buckets = Buckets(scratch, ranges, counts, 3, dtype)
        for start, src, dst in pieces("Grouping edges"):
            buckets.deal(dst, src, torch.arange(start, start + len(src), dtype=dtype))
        for bucket, (first, last) in enumerate(ranges):
            progress("Sorting edges", bucket / len(ranges))
            dst, src, eids = buckets.read(bucket)
            _, sources, order = kernels.compress_edges(dst.sub_(first), src, last - first)
            files.sources.append(sources)
            if not is_sorted:
                files.eids.append(eids if order is None else kernels.gather_rows(eids, order))
    for file in files:
        file.finish()


def _kinds(columns: Columns, entity: Entity) -> dict[str, str]:
    return {key: str(columns[key].kind) for key in entity.features}


def _entity(count: int, columns: Columns) -> Entity:
    schemes = {key: column.finish() for key, column in columns.items()}
    return Entity((0, count), {key: scheme for key, scheme in schemes.items() if scheme})


def _pieces(column: Any, loops: np.ndarray | None) -> Iterator[Tensor]:
    yield from column.pieces()
    if loops is not None:
        start = 0
        for piece in column.pieces():
            first, last = np.searchsorted(loops, [start, start + len(piece)])
            yield torch.from_numpy(np.delete(piece.numpy(), loops[first:last] - start, 0))
            start += len(piece)

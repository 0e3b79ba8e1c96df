"""A graph on disk: a partition of one part, with the ids and category names of its tables."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import torch
from torch import Tensor

from khop.core import DGLGraph, Frame, assemble
from khop.core.frame import checked_frame
from khop.core.names import Etype
from khop.errors import DGLError
from khop.io.claims import claimed
from khop.io.files import PathLike
from khop.partition.book import GraphPartitionBook
from khop.partition.folder import Folder, FolderWriter
from khop.storage import CachedFeature, DiskFeature
from khop.structure.checked import as_count
from khop.tables.kinds import read_kinds, write_kinds

NAME = "graph"
_ORIGINAL = "node{}.original.parquet"


class GraphFolder:
    """Opens what ``import_tables`` wrote, or the ids and names in what ``partition_folder`` wrote.

    Attributes:
        part_config: The folder's JSON file, which ``DistGraph`` also takes.
        caches: The caches of the latest ``graph``, by (node type, feature).
    """

    def __init__(self, path: PathLike) -> None:
        self.part_config = Path(path, f"{NAME}.json")
        self.caches: dict[tuple[str, str], CachedFeature] = {}
        self._folder = Folder(self.part_config)
        self._layout = self._folder.layout

    def graph(self, cache_bytes: int = 0) -> DGLGraph:
        """Return the graph, with structure and features memory-mapped. Changes stay in memory.

        ``cache_bytes`` are shared among the node features, by size, to cache their rows; the
        caches are then in ``caches``.
        """
        folder, layout = whole_graph(self), self._layout
        node_frames, edge_frames = (
            [self._frame(of_edges, type_id) for type_id in range(len(layout.entities(of_edges)))]
            for of_edges in (False, True)
        )
        if as_count(cache_bytes, "cache_bytes"):
            self._add_caches(node_frames, cache_bytes)
        relations = [folder.edges(0, type_id).owned for type_id in range(len(layout.edges))]
        num_nodes = [entity.total for entity in layout.nodes]
        return assemble(layout.schema, num_nodes, relations, torch.int64, node_frames, edge_frames)

    def node_ids(self, ntype: str | None = None, part: int | None = None) -> pa.Array:
        """Return the tables' id (N,) of each node: int64 if all are integers, else strings.

        With ``part``, return only those of its nodes, for which no other part need be on disk.
        """
        type_id = self._layout.schema.ntype_id(ntype)
        return self._by_node(type_id, _words_name(False, type_id, None), part)

    def original_nodes(self, ntype: str | None = None, part: int | None = None) -> Tensor:
        """Return each node's number (N,) before partitioning, which is its row in its table."""
        type_id = self._layout.schema.ntype_id(ntype)
        if self._layout.num_parts == 1 and not part:
            return torch.arange(self._layout.nodes[type_id].total)
        return torch.tensor(self._by_node(type_id, _ORIGINAL.format(type_id), part).to_numpy())

    def node_indices(self, ids: Any, ntype: str | None = None) -> Tensor:
        """Return the nodes (K,) that the tables' ``ids`` (K,) stand for."""
        wanted = pa.array(
            [str(value) for value in getattr(ids, "tolist", lambda: ids)()], pa.large_string()
        )
        places = pc.index_in(wanted, self.node_ids(ntype).cast(pa.large_string()))
        if places.null_count:
            raise DGLError(f"There is no node {wanted.filter(places.is_null())[0].as_py()!r}.")
        return torch.tensor(places.to_numpy(), dtype=torch.int64)

    def node_categories(self, key: str, ntype: str | None = None) -> pa.Array:
        """Return the names (C,) that the codes of a node column stand for; -1 means empty."""
        return self._categories(False, self._layout.schema.ntype_id(ntype), key)

    def edge_categories(self, key: str, etype: Etype = None) -> pa.Array:
        """Return the names (C,) that the codes of an edge column stand for; -1 means empty."""
        return self._categories(True, self._layout.schema.etype_id(etype), key)

    def _frame(self, of_edges: bool, type_id: int) -> Frame:
        tables = self._folder.features(0, of_edges, type_id)
        count = self._layout.entities(of_edges)[type_id].total
        return checked_frame(count, {key: DiskFeature(rows) for key, rows in tables.items()})

    def _add_caches(self, frames: list[Frame], cache_bytes: int) -> None:
        total = sum(rows.nbytes for frame in frames for rows in frame.values())
        for ntype, frame in zip(self._layout.schema.ntypes, frames, strict=True):
            for key, rows in dict(frame).items():
                share = cache_bytes * rows.nbytes // max(total, 1)
                frame[key] = self.caches[ntype, key] = CachedFeature(DiskFeature(rows), share)

    def _categories(self, of_edges: bool, type_id: int, key: str) -> pa.Array:
        keys = list(self._layout.entities(of_edges)[type_id].features)
        if key not in keys:
            raise DGLError(f"There is no feature {key!r}; there are {keys}.")
        part = next(filter(self._folder.has, range(self._layout.num_parts)), 0)
        names = _read_words(self._folder, part, _words_name(of_edges, type_id, keys.index(key)))
        if names is None:
            raise DGLError(f"{key!r} has no categories from a table in {self.part_config.parent}.")
        return names

    def _by_node(self, type_id: int, name: str, part: int | None) -> pa.Array:
        pieces: list[Any] = []
        entity = self._layout.nodes[type_id]
        every = range(self._layout.num_parts)
        for each in every if part is None else [GraphPartitionBook(self._layout, part).partid]:
            pieces.append(_read_words(self._folder, each, name))
            if pieces[-1] is None:
                raise DGLError(f"The nodes have no ids from a table in {self.part_config.parent}.")
            if len(pieces[-1]) != entity.size(each) or pieces[-1].type != pieces[0].type:
                raise DGLError(f"{self._folder.path(each, 'part_graph') / name} is damaged.")
        return pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)


def whole_graph(stored: GraphFolder) -> Folder:
    """Return the arrays of a folder, which must have one part."""
    if (count := stored._layout.num_parts) != 1:
        raise DGLError(f"{stored.part_config.parent} holds {count} parts; open it as a DistGraph.")
    return stored._folder


@contextlib.contextmanager
def claimed_for_graph(out: PathLike, overwrite: bool) -> Iterator[None]:
    """Make the folder ``out``, and keep other writers out of it."""
    with claimed(config := Path(out, f"{NAME}.json")):
        if config.exists() and not overwrite:
            raise DGLError(f"{out} already holds a graph; pass overwrite=True to replace it.")
        yield


def write_words(folder: Path, of_edges: bool, type_id: int, index: int | None, words: Any) -> None:
    """Store a node type's ids, or the category names of the feature at ``index``."""
    _write_words(folder / _words_name(of_edges, type_id, index), words)


def deal_words(
    stored: GraphFolder, writer: FolderWriter, members: Callable[[int], Sequence[Tensor]]
) -> None:
    """Give each part all names and kinds, and the ids of the nodes that ``members(type)`` lists."""
    folder = whole_graph(stored)
    for type_id in range(len(folder.layout.nodes)):
        name = _words_name(False, type_id, None)
        has_ids = (folder.path(0, "part_graph") / name).exists()
        ids = stored._by_node(type_id, name, None) if has_ids else None
        for part, nodes in enumerate(members(type_id)):
            target, rows = writer.folder(part, "part_graph"), pa.array(nodes.long().numpy())
            _write_words(target / _ORIGINAL.format(type_id), rows)
            _write_words(target / name, rows if ids is None else ids.take(rows))
    for path in folder.path(0, "part_graph").glob("*.categories.parquet"):
        names = _read_words(folder, 0, path.name)
        for part in range(writer.layout.num_parts):
            _write_words(writer.folder(part, "part_graph") / path.name, names)
    if kinds := read_kinds(folder):
        for part in range(writer.layout.num_parts):
            write_kinds(writer.folder(part, "part_graph"), kinds)


def _write_words(path: Path, words: Any) -> None:
    with path.open("xb") as file:
        pa.parquet.write_table(pa.table({"value": words}), file)
        file.flush()
        os.fsync(file.fileno())


def _read_words(folder: Folder, part: int, name: str) -> pa.Array | None:
    path = folder.path(part, "part_graph") / name
    if not folder.has(part):
        raise DGLError(f"Part {part} is not on this host: there is no {path.parent}.")
    try:
        return pa.parquet.read_table(path).column(0).combine_chunks() if path.exists() else None
    except (OSError, pa.ArrowException) as error:
        raise DGLError(f"Cannot read {path}: {error}") from None


def _words_name(of_edges: bool, type_id: int, index: int | None) -> str:
    role = "ids" if index is None else f"{index}.categories"
    return f"{'edge' if of_edges else 'node'}{type_id}.{role}.parquet"

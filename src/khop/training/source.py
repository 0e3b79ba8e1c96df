"""The user's graph: in this process alone, or as all ranks see it."""

import bisect
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from khop import rng
from khop.distributed import DistGraph, DistTensor, get_num_client
from khop.errors import DGLError
from khop.partition.folder import Folder
from khop.structure.checked import as_count
from khop.tables import GraphFolder
from khop.tables.graph_folder import NAME
from khop.tables.kinds import Kinds, read_kinds
from khop.tables.naming import normal_name
from khop.tables.vocabulary import Vocabulary, from_letters, letters_of
from khop.training.report import Report, listed

Rows = Any
"""A tensor (M, ...), or anything else that has its ``shape``, ``dtype`` and ``[ids]``."""
_CODED = ("category", "label", "relation", "set")
# For more ids than this, one pass over all is quicker than a search for each.
_MOST_SEARCHED, _PIECE_WORDS = 1000, 1 << 20
_HASH_FACTOR = 0x100000001B3


def open_imported(path: Path) -> tuple[GraphFolder, Kinds]:
    """Open a folder that ``khop import`` or ``khop partition`` wrote."""
    if not (path / f"{NAME}.json").is_file():
        raise DGLError(f"{path} is not a graph folder. `khop import` makes one from tables.")
    stored = GraphFolder(path)
    if (kinds := read_kinds(stored._folder)) is None:
        raise DGLError(f"{path} does not say what its columns are. Make it with `khop import`.")
    return stored, kinds


class _Joined:
    """The rows of several parts, one after another, left where they are."""

    def __init__(self, parts: Sequence[Tensor]) -> None:
        self._parts, self.dtype = parts, parts[0].dtype
        self._stops = torch.tensor([*itertools.accumulate(map(len, parts))])
        self.shape = (int(self._stops[-1]), *parts[0].shape[1:])

    def __getitem__(self, ids: Tensor) -> Tensor:
        if len(ids):
            # Runs of ids mostly lie in one part, which saves sorting them out.
            low, high = torch.searchsorted(self._stops, torch.stack(ids.aminmax()), right=True)
            if low == high:
                return self._parts[low][ids - (self._stops[low] - len(self._parts[low]))]
        rows = self._parts[0].new_empty((len(ids), *self.shape[1:]))
        owners = torch.searchsorted(self._stops, ids.long().contiguous(), right=True)
        for part, (table, stop) in enumerate(zip(self._parts, self._stops, strict=True)):
            own = (owners == part).nonzero()[:, 0]
            rows[own] = table[ids[own] - (stop - len(table))]
        return rows


def mapped_columns(folder: Folder, of_edges: bool, type_id: int = 0) -> dict[str, Rows]:
    """Map the columns of all parts, which must be on this host."""
    parts = [folder.features(part, of_edges, type_id) for part in range(folder.layout.num_parts)]
    if len(parts) == 1:
        return dict(parts[0])
    return {name: _Joined([part[name] for part in parts]) for name in parts[0]}


class Side:
    """The M nodes or the M edges, with their ``columns`` and those columns' ``kinds``."""

    def __init__(
        self,
        what: str,
        title: str,
        count: int,
        kinds: Mapping[str, str],
        columns: Mapping[str, Rows],
        categories: Callable[[str], pa.Array],
    ) -> None:
        self.what, self.title, self.count, self.kinds = what, title, count, kinds
        self.columns, self._categories = columns, functools.cache(categories)

    def called(self, name: str) -> str:
        """Return what messages call a column."""
        return f"{self.what} column {name!r}".lstrip()

    def find(self, name: str) -> str:
        """Return the stored name of a column, which must exist."""
        if (stored := self.stored_name(name)) is None:
            known = listed(list(self.kinds), 30)
            raise DGLError(f"{self.title} has no {self.called(name)}; its columns: {known}.")
        return stored

    def stored_name(self, name: str) -> str | None:
        """Return the stored name of a column. One from a chunked graph may have capitals."""
        alike = (x for x in self.kinds if normal_name(x) == normal_name(name))
        return name if name in self.kinds else next(alike, None)

    def names(self, column: str) -> pa.Array | None:
        """Return what the codes of a column stand for, if it holds codes."""
        return self._categories(column) if self.kinds[column] in _CODED else None

    def cells(self, column: str, ids: Tensor) -> pa.Array:
        """Return the values (K,) that the rows ``ids`` (K,) have in the user's table."""
        values, names = self.columns[column][ids].numpy(), self.names(column)
        if names is None:
            return pa.array(list(values) if values.ndim > 1 else values, from_pandas=True)
        codes = values.ravel()
        cells = names.take(pa.array(codes, mask=codes < 0))
        return (
            cells if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(cells, values.shape[1])
        )

    def cells_or_gaps(self, column: str, ids: Tensor) -> pa.Array:
        """Do as ``cells``, but for a column that is not there, return nulls."""
        return self.cells(column, ids) if column in self.kinds else pa.nulls(len(ids), pa.string())


def spelled(id_: Any) -> str:
    """Return an id as text. A data frame with gaps turns 7 into 7.0."""
    return str(int(id_) if isinstance(id_, float) and id_.is_integer() else id_)


def hashed(ids: pa.Array) -> Tensor:
    """Return a number (N,) for each of ``ids`` (N,), which is the same in any graph."""
    starts, letters = letters_of(ids)
    found, active = torch.zeros(len(ids), dtype=torch.int64), np.arange(len(ids))
    for place in range(int(np.diff(starts).max(initial=0))):
        active = active[starts[active] + place < starts[active + 1]]
        own = torch.from_numpy(letters[starts[active] + place]).long()
        found[active] = found[active] * _HASH_FACTOR + own
    return rng.random_bits(0, found)


def _found(known: Vocabulary, words: pa.Array) -> Tensor:
    """Return the number (N,) that each of ``words`` (N,) has in ``known``, or -1."""
    starts = range(0, len(words) or 1, _PIECE_WORDS)
    return torch.cat([torch.from_numpy(known.find(words[x : x + _PIECE_WORDS])) for x in starts])


class _IdService:
    """Gives the ids of this host's parts to the other ranks."""

    def __init__(self, stored: GraphFolder) -> None:
        self._stored = stored

    def serve_ids(self, part: Any) -> Any:
        ids = self._stored.node_ids(part=as_count(part, "part"))
        arrays = [ids.to_numpy()] if pa.types.is_integer(ids.type) else letters_of(ids)
        return [torch.tensor(values) for values in arrays]


class Ids:
    """The distinct ids ``words`` (N,) of a table's rows, and a way to find them."""

    def __init__(self, words: pa.Array) -> None:
        self.words = words

    @functools.cached_property
    def _ascending(self) -> np.ndarray:
        return pc.sort_indices(self.words).to_numpy()

    def places(self, ids: Sequence[str]) -> Tensor:
        """Return the place (K,) of each of ``ids``, or -1."""
        if len(ids) <= _MOST_SEARCHED and len(self.words):
            return torch.tensor([*map(self._search, ids)], dtype=torch.int64)
        asked = Vocabulary()
        codes = asked.add(pa.array(ids, pa.large_string()))
        found = _found(asked, self.words)
        rows, places = (found >= 0).nonzero()[:, 0], torch.full((len(asked),), -1)
        return places.index_put_((found[rows],), rows)[torch.from_numpy(codes)]

    def _search(self, word: str) -> int:
        wanted: Any = word
        if pa.types.is_integer(self.words.type):
            wanted = int(word) if re.fullmatch(r"-?[0-9]{1,19}", word) else 0
        at = bisect.bisect_left(self._ascending, wanted, key=lambda x: self.words[x].as_py())
        place = int(self._ascending[min(at, len(self.words) - 1)])
        return place if str(self.words[place].as_py()) == word else -1


class NodeType(NamedTuple):
    """The ``count`` nodes from ``start`` on, whose stored ids begin with the type's number."""

    name: str
    start: int
    count: int  # type: ignore[assignment]
    has_integer_ids: bool
    columns: list[str]


class Source:
    """A graph folder or its parts. With ``is_shared``, all ranks open it together.

    Attributes:
        title: What messages call it.
        report: Hears how long work on it is going.
        graph: With ``is_shared``, the graph over all ranks.
        relation: The edge column that names the relations, if there is one.
        own_parts: The parts that this process serves.
        rows: Each node's row (N,) in its table, which no partition changes.
        types: If ``flattening`` made it of a graph with ``digest``: its one or two types of nodes.
    """

    def __init__(
        self,
        path: Path,
        is_shared: bool,
        title: str | None = None,
        types: Sequence[NodeType] = (),
        digest: str | None = None,
        report: Report | None = None,
    ) -> None:
        self.report = report or Report()
        self.path, self.title, self.types = path, title or str(path), types
        self.stored, kinds = open_imported(path)
        self.digest, self.folder = digest or kinds.digest, self.stored._folder
        self.relation = next((x for x, kind in kinds.edges[0].items() if kind == "relation"), None)
        (nodes,), (edges,) = self.folder.layout.nodes, self.folder.layout.edges
        self.num_nodes, self.bounds = nodes.total, nodes.bounds
        self.graph = DistGraph(NAME, part_config=self.stored.part_config) if is_shared else None
        self.own_parts = self.graph._partition.owned if self.graph else range(len(self.bounds) - 1)
        self.is_all_here = all(map(self.folder.has, range(len(self.bounds) - 1)))
        if self.graph is not None:
            job = self.graph._partition.job
            self._ids_key = job.fresh_key("ids")
            job.offer(self._ids_key, _IdService(self.stored), self)
        self.rows = self.by_part(lambda part: self.stored.original_nodes(part=part))
        columns: Sequence[Mapping[str, Rows]]
        if self.graph is None or self.is_all_here:
            columns = [mapped_columns(self.folder, of_edges) for of_edges in (False, True)]
        else:
            columns = [self.graph.ndata, self.graph.edata]
        names = self.stored.node_categories, self.stored.edge_categories
        self.nodes = Side("node", self.title, nodes.total, kinds.nodes[0], columns[0], names[0])
        self.edges = Side("edge", self.title, edges.total, kinds.edges[0], columns[1], names[1])

    def by_part(self, work: Callable[[int], Tensor]) -> Tensor:
        """With all ranks, return an int64 (N,) for each node. ``work`` gives those of a part."""
        if self.graph is None or get_num_client() == 1:
            return torch.cat([work(part) for part in self.own_parts])
        found = self.new_tensor((), torch.int64)
        for part in self.own_parts:
            found[self.bounds[part] : self.bounds[part + 1]] = work(part)
        self.graph.barrier()
        return found[:]

    @functools.cached_property
    def keys(self) -> Tensor:
        """A hash (N,) of each node's id. All ranks must first ask for it together."""
        return self.by_part(lambda part: hashed(self.stored.node_ids(part=part)))

    def places_among(self, ids: pa.Array) -> Tensor:
        """With all ranks, return the place (N,) of each node's id in ``ids``, or -1."""
        known = Vocabulary(ids)
        return self.by_part(lambda part: _found(known, self.stored.node_ids(part=part)).long())

    @property
    def shared(self) -> DistGraph:
        """The graph over all ranks."""
        assert self.graph is not None
        return self.graph

    def new_tensor(self, shape: tuple[int, ...], dtype: torch.dtype) -> DistTensor:
        """With all ranks, make zeros (N, *shape)."""
        return DistTensor((self.num_nodes, *shape), dtype, part_policy=self.shared.ndata.policy)

    def own_nodes(self, size: int) -> Iterator[Tensor]:
        """Yield the nodes of this process's own parts, in runs (K,) of at most ``size``."""
        for part in self.own_parts:
            yield from torch.arange(*self.bounds[part : part + 2]).split(size)

    @functools.cached_property
    def in_table_order(self) -> Tensor:
        """The node (N,) in each row of the table."""
        return torch.empty_like(self.rows).scatter_(0, self.rows, torch.arange(self.num_nodes))

    @functools.cached_property
    def ids(self) -> Ids:
        """Each node's stored id."""
        if self.graph is None or self.is_all_here:
            return Ids(self.stored.node_ids())
        return Ids(pa.concat_arrays([*map(self._ids_in, range(len(self.bounds) - 1))]))

    def _ids_in(self, part: int) -> pa.Array:
        if self.folder.has(part):
            ids = self.stored.node_ids(part=part)
            return ids if pa.types.is_integer(ids.type) else ids.cast(pa.large_string())
        job, owners = self.shared._partition.job, self.shared._partition.placement.owners
        arrays = [x.numpy() for x in job.call(owners[part], self._ids_key, "ids", part)]
        return from_letters(*arrays) if len(arrays) > 1 else pa.array(arrays[0])

    def _type_at(self, end: int) -> int:
        return min(end, len(self.types) - 1)

    def span(self, end: int) -> range:
        """Return the nodes that can be sources, for ``end`` 0, or else targets."""
        if not self.types:
            return range(self.num_nodes)
        kind = self.types[self._type_at(end)]
        return range(kind.start, kind.start + kind.count)

    def nodes_at(self, end: int) -> Tensor:
        """Return those nodes (K,), in the order of their table."""
        return self.in_table_order[self.span(end).start : self.span(end).stop]

    def ids_of(self, nodes: Tensor, end: int) -> pa.Array:
        """Return the user's ids (K,) of ``nodes`` (K,), which are at ``end`` of the edges."""
        words = self.ids.words.take(nodes.contiguous().numpy())
        if not self.types:
            return words
        words = pc.binary_replace_slice(words, 0, 1, "")
        return words.cast(pa.int64()) if self.types[self._type_at(end)].has_integer_ids else words

    def name_of(self, node: int) -> str:
        """Return a node's id, after its type if there are two."""
        end = int(node not in self.span(0))
        word = str(self.ids_of(torch.tensor([node]), end)[0].as_py())
        return f"{self.types[end].name} {word}" if len(self.types) > 1 else word

    def places_of(self, ids: Sequence[Any], end: int) -> Tensor:
        """Return the nodes (K,) at ``end`` that the user's ``ids`` stand for, or -1."""
        prefix = self._type_at(end) if self.types else ""
        return self.ids.places([f"{prefix}{spelled(word)}" for word in ids])

    def find_nodes(self, ids: Sequence[Any], end: int) -> Tensor:
        """Do as ``places_of``, but refuse an id that is not there."""
        if len(nodes := self.places_of(ids, end)) and nodes.min() < 0:
            kind = self.types[self._type_at(end)].name if self.types else "node"
            raise DGLError(f"{self.title} has no {kind} {str(ids[int(nodes.argmin())])!r}.")
        return nodes

    @functools.cached_property
    def ends(self) -> Tensor:
        """The source and the destination (E, 2) of each edge."""
        if self.graph is not None:
            return torch.stack(self.graph.find_edges(torch.arange(self.edges.count)), 1)
        parts = [self.folder.edges(part, 0).owned.coo() for part in self.own_parts]
        pairs = zip(parts, self.bounds, strict=False)
        return torch.cat(
            [torch.stack([src.long(), dst.long() + at], 1) for (src, dst), at in pairs]
        )

    @functools.cached_property
    def by_pair(self) -> Any:
        """The ascending ``values`` (E,) of ``source * N + destination``, and edge ``indices``."""
        return (self.ends[:, 0] * self.num_nodes + self.ends[:, 1]).sort(stable=True)

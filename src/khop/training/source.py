"""The user's graph: in this process alone, or as all ranks see it."""

import bisect
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from khop.distributed import DistGraph, DistTensor
from khop.errors import DGLError
from khop.partition.folder import Folder
from khop.tables import GraphFolder
from khop.tables.graph_folder import NAME
from khop.tables.kinds import Kinds, read_kinds
from khop.tables.naming import normal_name
from khop.training.report import listed

Rows = Any
"""A tensor (M, ...), or anything else that has its ``shape``, ``dtype`` and ``[ids]``."""
_CODED = ("category", "label", "relation", "set")
# For more ids than this, one pass over all is quicker than a search for each.
_MOST_SEARCHED = 1000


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
        rows = self._parts[0].new_empty((len(ids), *self.shape[1:]))
        owners = torch.searchsorted(self._stops, ids.long().contiguous(), right=True)
        for part, (table, stop) in enumerate(zip(self._parts, self._stops, strict=True)):
            own = (owners == part).nonzero()[:, 0]
            rows[own] = table[ids[own] - (stop - len(table))]
        return rows


def mapped_columns(folder: Folder, of_edges: bool) -> dict[str, Rows]:
    """Map the columns of all parts, which must be on this host."""
    parts = [folder.features(part, of_edges, 0) for part in range(folder.layout.num_parts)]
    if len(parts) == 1:
        return parts[0]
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

    def find(self, name: str) -> str:
        """Return the stored name of a column, which must exist."""
        if normal_name(name) not in self.kinds:
            known = listed(list(self.kinds), 30)
            raise DGLError(
                f"{self.title} has no {self.what} column {name!r}; its columns: {known}."
            )
        return normal_name(name)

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


class Source:
    """A graph folder or its parts. With ``is_shared``, all ranks open it together.

    Attributes:
        title: What messages call it.
        graph: With ``is_shared``, the graph over all ranks.
        relation: The edge column that names the relations, if there is one.
        own_parts: The parts that this process serves.
        rows: Each node's row (N,) in its table, which no partition changes.
    """

    def __init__(self, path: Path, is_shared: bool, title: str | None = None) -> None:
        self.path, self.title = path, title or str(path)
        self.stored, kinds = open_imported(path)
        if len(kinds.nodes) > 1 or len(kinds.edges) > 1:
            raise DGLError(
                f"{self.title} has several types of nodes or edges, but training takes one of each. "
                "Name the relations in a column, and import that as the relation."
            )
        self.digest, self.folder = kinds.digest, self.stored._folder
        self.relation = next((x for x, kind in kinds.edges[0].items() if kind == "relation"), None)
        (nodes,), (edges,) = self.folder.layout.nodes, self.folder.layout.edges
        self.num_nodes, self.bounds = nodes.total, nodes.bounds
        self.graph = DistGraph(NAME, part_config=self.stored.part_config) if is_shared else None
        self.own_parts = self.graph._partition.owned if self.graph else range(len(self.bounds) - 1)
        self.is_all_here = all(map(self.folder.has, range(len(self.bounds) - 1)))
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
        if self.graph is None:
            return torch.cat([work(part) for part in self.own_parts])
        found = self.new_tensor((), torch.int64)
        for part in self.own_parts:
            found[self.bounds[part] : self.bounds[part + 1]] = work(part)
        self.graph.barrier()
        return found[:]

    def places_among(self, ids: pa.Array) -> Tensor:
        """With all ranks, return the place (N,) of each node's id in ``ids``, or -1."""
        known = ids.cast(pa.large_string())

        def find(part: int) -> Tensor:
            places = pc.index_in(self.stored.node_ids(part=part).cast(pa.large_string()), known)
            return torch.tensor(places.fill_null(-1).to_numpy()).long()

        return self.by_part(find)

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
    def ids(self) -> pa.Array:
        """Each node's id (N,) in the user's tables. All parts must be on this host."""
        return self.stored.node_ids()

    @functools.cached_property
    def _ascending(self) -> np.ndarray:
        return pc.sort_indices(self.ids).to_numpy()

    def find_nodes(self, ids: Sequence[Any]) -> Tensor:
        """Return the nodes (K,) that the user's ``ids`` stand for."""
        words = [str(word) for word in ids]
        if len(words) > _MOST_SEARCHED:
            found = pc.index_in(
                pa.array(words, pa.large_string()), self.ids.cast(pa.large_string())
            )
            nodes = found.fill_null(-1).to_pylist()
        else:
            nodes = [self._search(word) for word in words]
        if -1 in nodes:
            raise DGLError(f"{self.title} has no node {words[nodes.index(-1)]!r}.")
        return torch.tensor(nodes, dtype=torch.int64)

    def _search(self, word: str) -> int:
        wanted: Any = word
        if pa.types.is_integer(self.ids.type):
            wanted = int(word) if re.fullmatch(r"-?[0-9]{1,19}", word) else 0
        place = bisect.bisect_left(self._ascending, wanted, key=lambda at: self.ids[at].as_py())
        node = int(self._ascending[min(place, self.num_nodes - 1)])
        return node if str(self.ids[node].as_py()) == word else -1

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

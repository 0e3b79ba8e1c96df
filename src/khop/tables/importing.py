"""Turn node and edge tables into a graph folder."""

import collections
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from khop.core.schema import Schema, graph_schema
from khop.errors import DGLError
from khop.io.claims import require_room
from khop.io.files import PathLike
from khop.io.scratch import Spool
from khop.partition.layout import etype_to_text
from khop.partition.pieces import Progress, unheard
from khop.tables.ends import check_ends, warn_of_odd_ids
from khop.tables.graph_folder import GraphFolder, claimed_for_graph
from khop.tables.reading import Columns, Watch, read_edges, read_nodes
from khop.tables.rows import Rows
from khop.tables.spec import EdgeTable, NodeTable, Table
from khop.tables.vocabulary import Vocabulary, as_integers_if_exact
from khop.tables.writing import SORTING_BYTES, Edges, Nodes, write_graph

# The first rows may be unlike the rest.
_LEAST_TELLING_SHARE = 0.01


def import_tables(
    out: PathLike,
    edges: PathLike | EdgeTable | Sequence[EdgeTable] | Any,
    nodes: PathLike | NodeTable | Sequence[NodeTable] | Any = (),
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> GraphFolder:
    """Stream node and edge tables into the graph folder ``out``, atomically, and open it.

    Nodes are numbered by their table's rows, and edges by theirs. A node type without a table has
    the ids that its edges use, sorted. Other columns become features (N, ...) or (E, ...) under
    their names in lower case.

    Args:
        edges: An ``EdgeTable`` for each relation, or just the ``path`` of one: a file, a folder, a
            pattern, a data frame or a list of those.
        nodes: Likewise, with at most one ``NodeTable`` for each node type.
        overwrite: Replace a graph that ``out`` already holds.
        progress: Called often with the name of a step and the share of it that is done.

    Example:
        >>> folder = getfixture("tmp_path")
        >>> _ = (folder / "edges.csv").write_text("source,target,weight\\nbo,al,0.5\\nal,cy,2\\n")
        >>> stored = khop.tables.import_tables(folder / "graph", folder / "edges.csv")
        >>> stored.node_ids().to_pylist(), stored.graph().edges()
        (['al', 'bo', 'cy'], (tensor([1, 0]), tensor([0, 2])))
    """
    edge_tables = _by_type(edges, EdgeTable, "etype")
    node_tables = _by_type(nodes, NodeTable, "ntype")
    for etype, table in edge_tables.items():
        etype_to_text(etype)
        if table.undirected and etype[0] != etype[2]:
            raise DGLError(f"{etype} joins two node types, so it cannot be undirected.")
    if not edge_tables:
        raise DGLError('"edges" must name at least one table.')
    ntypes = {*node_tables, *(end for etype in edge_tables for end in etype[::2])}
    schema = graph_schema(sorted(ntypes), sorted(edge_tables))
    # Beside the result, since the system's temporary folder is often small, or held in memory.
    with claimed_for_graph(out, overwrite), tempfile.TemporaryFile(dir=out) as scratch:
        forecast = _Forecast(Path(out), scratch, progress := progress or unheard)
        write_graph(
            out, schema, *_read(schema, node_tables, edge_tables, scratch, forecast), progress
        )
    return GraphFolder(out)


def _by_type(given: Any, kind: Any, type_field: str) -> dict[Any, Any]:
    listed = given if isinstance(given, list | tuple) else [given]
    if listed and not any(isinstance(table, Table) for table in listed):
        listed = [kind(given)]
    tables = [table if isinstance(table, kind) else kind(table) for table in listed]
    counts = collections.Counter(getattr(table, type_field) for table in tables)
    for name, count in counts.items():
        if count > 1:
            raise DGLError(f"{count} tables have the {type_field} {name!r}, but only one may.")
    return {getattr(table, type_field): table for table in tables}


def _read(
    schema: Schema,
    node_tables: dict[str, Any],
    edge_tables: dict[Any, Any],
    scratch: IO[bytes],
    forecast: "_Forecast",
) -> tuple[list[Nodes], list[Edges]]:
    ids, columns = {ntype: Vocabulary() for ntype in schema.ntypes}, {}
    for ntype, table in node_tables.items():
        ids[ntype], columns[ntype] = read_nodes(table, scratch, forecast.watcher("nodes"))
    read = []
    for etype in schema.etypes:
        rows, sides = Rows(edge_tables[etype]), [ids[ntype] for ntype in etype[::2]]
        closed = [ntype in node_tables for ntype in etype[::2]]
        ends, features = read_edges(rows, sides, closed, scratch, forecast.watcher("edges"))
        check_ends(rows, ends, features, sides[0].words, closed[0])
        read.append((rows, ends, features))
    nodes, ranks = [], {}
    for ntype in schema.ntypes:
        if ntype in node_tables:
            nodes.append(Nodes(as_integers_if_exact(ids.pop(ntype).words), columns[ntype]))
            continue
        words, ranks[ntype] = ids.pop(ntype).sorted()
        warn_of_odd_ids(words)
        nodes.append(Nodes(words, {}))
    orders = [[ranks.get(ntype) for ntype in etype[::2]] for etype in schema.etypes]
    return nodes, [_edges(*own, order) for own, order in zip(read, orders, strict=True)]


def _edges(rows: Rows, read: Spool, columns: Columns, ranks: list[np.ndarray | None]) -> Edges:
    """Return a table's edges, with the ends renumbered by ``ranks`` (N,) where those are given."""

    def forward() -> Iterator[Sequence[np.ndarray]]:
        for piece in read:
            yield [x if new is None else new[x] for x, new in zip(piece, ranks, strict=True)]

    def both_ways() -> Iterator[Sequence[np.ndarray]]:
        yield from forward()
        yield from ((dst[src != dst], src[src != dst]) for src, dst in forward())

    assert isinstance(rows.table, EdgeTable)
    if not rows.table.undirected:
        return Edges(rows.count, forward, columns)
    loops, start = [np.empty(0, np.int64)], 0
    for src, dst in read:
        loops.append(start + np.flatnonzero(src == dst))
        start += len(src)
    return Edges(2 * start - sum(map(len, loops)), both_ways, columns, np.concatenate(loops))


class _Forecast:
    """Reports how far the reading is, and stops it early if the graph would not fit on the disk."""

    def __init__(self, out: Path, scratch: IO[bytes], progress: Progress) -> None:
        self._out, self._scratch, self._progress = out, scratch, progress

    def watcher(self, what: str) -> Watch:
        """Return the watcher of the next table."""
        before = self._scratch.seek(0, os.SEEK_END)

        def watch(rows: Rows) -> None:
            self._progress(f"Reading {what}", share := rows.share_read)
            if share > _LEAST_TELLING_SHARE:
                now = self._scratch.seek(0, os.SEEK_END)
                at_end = before + (now - before) / share
                edges = rows.count / share * (what == "edges")
                edges *= 1 + getattr(rows.table, "undirected", False)
                # The graph is about as large as the scratch file, which goes only afterwards.
                require_room(self._out, 2 * at_end - now + SORTING_BYTES * edges, "the graph")

        return watch

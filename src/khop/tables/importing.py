"""Turn node and edge tables into a graph folder."""

import collections
import tempfile
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from khop.core.schema import Schema, graph_schema
from khop.errors import DGLError
from khop.io.files import PathLike
from khop.partition.layout import etype_to_text
from khop.tables.ends import check_ends, warn_of_odd_ids
from khop.tables.graph_folder import GraphFolder, claimed_for_graph
from khop.tables.reading import read_edges, read_nodes
from khop.tables.rows import Rows
from khop.tables.spec import EdgeTable, NodeTable, Table
from khop.tables.vocabulary import Vocabulary, as_integers_if_exact
from khop.tables.writing import Edges, Nodes, write_graph


def import_tables(
    out: PathLike,
    edges: PathLike | EdgeTable | Sequence[EdgeTable] | Any,
    nodes: PathLike | NodeTable | Sequence[NodeTable] | Any = (),
    *,
    overwrite: bool = False,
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
        write_graph(out, schema, *_read(schema, node_tables, edge_tables, scratch))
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
    schema: Schema, node_tables: dict[str, Any], edge_tables: dict[Any, Any], scratch: IO[bytes]
) -> tuple[list[Nodes], list[Edges]]:
    ids = {ntype: Vocabulary() for ntype in schema.ntypes}
    columns = {
        ntype: read_nodes(table, ids[ntype], scratch) for ntype, table in node_tables.items()
    }
    edges = []
    for etype in schema.etypes:
        table, sides = edge_tables[etype], etype[::2]
        closed = [ntype in node_tables for ntype in sides]
        rows = Rows(table)
        ends, features = read_edges(rows, [ids[ntype] for ntype in sides], closed, scratch)
        check_ends(rows, ends, features, ids[sides[0]].words, closed[0])
        mirrored = ends[0] != ends[1] if table.undirected else None
        if mirrored is not None:
            ends = [np.concatenate([ends[side], ends[1 - side][mirrored]]) for side in (0, 1)]
        edges.append(Edges(ends, features, mirrored))
    nodes = []
    for type_id, ntype in enumerate(schema.ntypes):
        if ntype in node_tables:
            nodes.append(Nodes(as_integers_if_exact(ids[ntype].words), columns[ntype]))
            continue
        words, ranks = ids.pop(ntype).sorted()
        warn_of_odd_ids(words)
        nodes.append(Nodes(words, {}))
        for relation, end_types in zip(edges, schema.ends, strict=True):
            for side in (side for side in (0, 1) if end_types[side] == type_id):
                relation.ends[side] = ranks[relation.ends[side]]
    return nodes, edges

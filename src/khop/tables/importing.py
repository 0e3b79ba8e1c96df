"""Write the graph that tables describe into a graph folder."""

import collections
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from khop.core.schema import Schema, graph_schema
from khop.errors import DGLError
from khop.io.files import PathLike
from khop.partition.folder import FolderWriter, PartEdges
from khop.partition.layout import Entity, Layout, etype_to_text
from khop.structure import Relation
from khop.tables.ends import check_ends, warn_of_odd_ids
from khop.tables.graph_folder import NAME, GraphFolder, claimed_for_graph, write_words
from khop.tables.kinds import Kinds, digest_of, write_kinds
from khop.tables.reading import Columns, read_edges, read_nodes
from khop.tables.rows import Rows
from khop.tables.spec import EdgeTable, NodeTable, Table
from khop.tables.vocabulary import Vocabulary, as_integers_if_exact


class _Nodes(NamedTuple):
    ids: Any
    columns: Columns


class _Edges(NamedTuple):
    ends: list[np.ndarray]
    columns: Columns
    mirrored: np.ndarray | None
    """Which of the table's edges stand a second time, reversed."""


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
        _write(out, schema, *_read(schema, node_tables, edge_tables, scratch))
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
) -> tuple[list[_Nodes], list[_Edges]]:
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
        edges.append(_Edges(ends, features, mirrored))
    nodes = []
    for type_id, ntype in enumerate(schema.ntypes):
        if ntype in node_tables:
            nodes.append(_Nodes(as_integers_if_exact(ids[ntype].words), columns[ntype]))
            continue
        words, ranks = ids.pop(ntype).sorted()
        warn_of_odd_ids(words)
        nodes.append(_Nodes(words, {}))
        for relation, end_types in zip(edges, schema.ends, strict=True):
            for side in (side for side in (0, 1) if end_types[side] == type_id):
                relation.ends[side] = ranks[relation.ends[side]]
    return nodes, edges


def _write(out: PathLike, schema: Schema, nodes: list[_Nodes], edges: list[_Edges]) -> None:
    node_entities = tuple(_entity(len(kind.ids), kind.columns) for kind in nodes)
    edge_entities = tuple(_entity(len(kind.ends[0]), kind.columns) for kind in edges)
    layout = Layout(NAME, "none", 1, schema, node_entities, edge_entities)
    with FolderWriter(out, layout) as writer:
        words = writer.folder(0, "part_graph")
        for type_id, kind in enumerate(nodes):
            write_words(words, False, type_id, None, kind.ids)
        for type_id, (src, dst) in enumerate(schema.ends):
            ends = map(torch.from_numpy, edges[type_id].ends)
            relation = Relation.from_coo(
                next(ends), next(ends), len(nodes[src].ids), len(nodes[dst].ids)
            )
            writer.write_edges(0, type_id, PartEdges(relation, torch.empty(3, 0).long()))
        for of_edges, kinds in ((False, nodes), (True, edges)):
            for type_id, entity in enumerate(layout.entities(of_edges)):
                mirrored = edges[type_id].mirrored if of_edges else None
                for index, key in enumerate(entity.features):
                    column = kinds[type_id].columns[key]
                    writer.write_feature(0, of_edges, type_id, key, _pieces(column, mirrored))
                    if column.categories is not None:
                        write_words(words, of_edges, type_id, index, column.categories)
        node_kinds, edge_kinds = (
            [_kinds(kind.columns, entity) for kind, entity in zip(*side, strict=True)]
            for side in ((nodes, node_entities), (edges, edge_entities))
        )
        write_kinds(words, Kinds(node_kinds, edge_kinds, digest_of(words.parent)))
        writer.commit()


def _kinds(columns: Columns, entity: Entity) -> dict[str, str]:
    return {key: str(columns[key].kind) for key in entity.features}


def _entity(count: int, columns: Columns) -> Entity:
    schemes = {key: column.finish() for key, column in columns.items()}
    return Entity((0, count), {key: scheme for key, scheme in schemes.items() if scheme})


def _pieces(column: Any, mirrored: np.ndarray | None) -> Iterator[Tensor]:
    yield from column.pieces()
    if mirrored is not None:
        start = 0
        for piece in column.pieces():
            yield piece[torch.from_numpy(mirrored[start : start + len(piece)])]
            start += len(piece)

"""What a caller gives as a graph: a folder, or tables that are first imported into one."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from khop.core.names import DEFAULT_ETYPE
from khop.errors import DGLError
from khop.tables import EdgeTable, GraphFolder, NodeTable, import_database, import_tables
from khop.tables.graph_folder import NAME
from khop.tables.naming import id_roles, normal_name
from khop.tables.rows import Rows
from khop.training.encoder import DERIVED, Encoder
from khop.training.plan import Plan

TITLE = "The graph"
_EDGES, _LASTING = " edges", ("time_format", "missing", "undirected")
# A boolean column with gaps is a category, and either serves for the other.
_IMPORTED_AS = {"boolean": "category", "relation": "category", "label": "category"}


class Tables(NamedTuple):
    """A table of edges, and perhaps tables of nodes."""

    edges: EdgeTable
    nodes: list[NodeTable]

    def imported(self, out: Path, plan: Plan | None = None) -> Path:
        """Import into ``out``. With a ``plan``, columns are read as the kinds that it has."""
        edges, nodes = self
        if plan is not None:
            of_nodes, *of_items = map(_kinds_of, plan.encoders or [Encoder([])])
            of_edges = {x.column: x.kind for x in plan.summaries} | dict(*of_items)
            edges = _with_kinds(edges, of_edges | {plan.relation or "": "relation"})
            nodes = [_with_kinds(table, of_nodes) for table in nodes]
            edges = _read_as(edges, plan.reading.get(_EDGES, {}))
            nodes = [_read_as(table, plan.reading.get(table.ntype, {})) for table in nodes]
            if plan.types and edges.etype == DEFAULT_ETYPE:
                edges = dataclasses.replace(edges, etype=(plan.types[0], "to", plan.types[-1]))
        import_tables(out, edges, nodes, overwrite=True)
        return out

    def reading(self) -> dict[str, dict[str, Any]]:
        """Return, by table, the columns of its ids and what else later tables are read by."""
        found = {}
        for name, table in [
            (_EDGES, self.edges),
            *((x.ntype, x) for x in self.nodes if x.path is not None),
        ]:
            rows = Rows(table)
            found[name] = dict(
                zip(id_roles(table), (rows.names[x] for x in rows.id_columns), strict=True)
            )
            found[name] |= {x: getattr(table, x) for x in _LASTING if getattr(table, x, None)}
        return found


class DatabaseTables(NamedTuple):
    """What ``import_database`` takes."""

    source: Any

    def imported(self, out: Path, plan: Plan | None = None) -> Path:
        """Import into ``out``. Tables by name get the schema that ``plan`` was made with."""
        source, known = self.source, plan and plan.database
        is_named = isinstance(source, Mapping) and not isinstance(source.get("tables"), Mapping)
        if plan and known and is_named:
            if lacking := [name for name in known.tables if name not in source]:
                raise DGLError(f"The tables lack {lacking[0]!r}, which the run needs.")
            tables = {x: {"file": source[x], **y} for x, y in known.schema.items() if x in source}
            for name, entry in tables.items():
                entry["links"] = {x: y for x, y in entry.get("links", {}).items() if y in tables}
                if name in known.tables:
                    kinds = _kinds_of(plan.encoders[known.tables.index(name)])
                    kinds = {x: kind for x, kind in kinds.items() if x not in entry["links"]}
                    entry["columns"] = _with_kinds(NodeTable(source[name]), kinds).columns
            source = {"tables": tables}
        import_database(out, source, overwrite=True)
        return out


def _read_as(table: Any, options: Mapping[str, Any]) -> Any:
    """Give ``table`` those earlier ``options`` that it leaves open, and has the columns for."""
    if table.path is None:
        return table
    roles, names = id_roles(table), Rows(table).names
    has_ids = all(given is None and options.get(role) in names for role, given in roles.items())
    taken = [x for x in options if (has_ids if x in roles else not getattr(table, x))]
    return dataclasses.replace(table, **{name: options[name] for name in taken})


def as_pairs(given: Any, plan: Plan) -> EdgeTable:
    """Return a table of pairs, whose ends are named as the run's edges or types were, if it can."""
    table = given if isinstance(given, EdgeTable) else EdgeTable(given)
    ends = {x: y for x, y in plan.reading.get(_EDGES, {}).items() if x not in _LASTING}
    if len(plan.types) > 1:
        table = _read_as(
            table, dict(zip(("src", "dst"), map(normal_name, plan.types), strict=True))
        )
    return _read_as(table, ends)


def _kinds_of(encoder: Encoder) -> dict[str, str]:
    # A run of format version 1 read booleans as numbers.
    columns = [x for x in encoder.columns if not (x.kind == "boolean" and x.is_numeric)]
    return {column.name: column.kind for column in columns if column.kind not in (DERIVED, "set")}


def _with_kinds(table: Any, kinds: Mapping[str, str]) -> Any:
    if table.path is None:
        return table
    names = {*Rows(table).names} - {*map(normal_name, table.columns)}
    wanted = {name: _IMPORTED_AS.get(kind, kind) for name, kind in kinds.items() if name in names}
    return dataclasses.replace(table, columns={**wanted, **table.columns})


def folder_or_tables(
    graph: Any, nodes: Any, edges: Any, is_database: bool
) -> Path | Tables | DatabaseTables | None:
    """Return what a caller's three arguments stand for, or ``None`` if they are empty."""
    is_graph = isinstance(graph, Mapping) and "edges" in graph and {*graph} <= {"nodes", "edges"}
    if is_graph and not is_database:
        if nodes is not None or edges is not None:
            raise DGLError('Give the tables in "graph", or as "nodes" and "edges", but not both.')
        graph, nodes, edges = None, graph.get("nodes"), graph["edges"]
    graph = graph.part_config.parent if isinstance(graph, GraphFolder) else graph
    if isinstance(graph, str | os.PathLike) and Path(graph, f"{NAME}.json").exists():
        if nodes is not None or edges is not None:
            raise DGLError(f'{graph} is a whole graph, so it takes no "nodes" or "edges".')
        return Path(graph)
    if graph is not None and (is_database or isinstance(graph, Mapping)):
        if nodes is not None or edges is not None:
            raise DGLError('A database takes no "nodes" or "edges".')
        return DatabaseTables(graph)
    if graph is not None and edges is not None:
        raise DGLError('Give the table of edges as "graph" or as "edges", but not both.')
    if (edges := graph if edges is None else edges) is None:
        if nodes is not None:
            raise DGLError('A table of "nodes" needs a table of "edges" too.')
        return None
    if isinstance(edges, tuple):
        raise DGLError(
            'Name the tables, as in {"nodes": ..., "edges": ...}: a tuple does not tell them apart.'
        )
    is_typed = isinstance(nodes, list) and all(isinstance(table, NodeTable) for table in nodes)
    listed = nodes if is_typed else [] if nodes is None else [nodes]
    return Tables(
        edges if isinstance(edges, EdgeTable) else EdgeTable(edges),
        [table if isinstance(table, NodeTable) else NodeTable(table) for table in listed],
    )

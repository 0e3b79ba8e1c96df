"""What a caller gives as a graph: a folder, or tables that are first imported into one."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from khop.errors import DGLError
from khop.tables import EdgeTable, GraphFolder, NodeTable, import_tables
from khop.tables.graph_folder import NAME
from khop.tables.naming import normal_name
from khop.tables.rows import Rows
from khop.training.encoder import DERIVED
from khop.training.plan import Plan

TITLE = "The graph"
# A boolean column with gaps is a category, and either serves for the other.
_IMPORTED_AS = {"boolean": "category", "relation": "category", "label": "category"}


class Tables(NamedTuple):
    """A table of edges, and perhaps one of nodes."""

    edges: EdgeTable
    nodes: NodeTable | None

    def imported(self, out: Path, plan: Plan | None = None) -> Path:
        """Import into ``out``. With a ``plan``, columns are read as the kinds that it has."""
        edges, nodes = self
        if plan is not None:
            kinds = [{x.name: x for x in own.columns if x.kind != DERIVED} for own in plan.encoders]
            of_edges = {x.column: x.kind for x in plan.summaries} | {
                x: y.kind for own in kinds[1:] for x, y in own.items()
            }
            edges = _with_kinds(
                edges, of_edges | ({plan.relation: "relation"} if plan.relation else {})
            )
            nodes = nodes and _with_kinds(
                nodes,
                {x: y.kind for x, y in kinds[0].items() if y.kind != "boolean" or not y.is_numeric},
            )
        import_tables(out, edges, [nodes] if nodes else [], overwrite=True)
        return out


def _with_kinds(table: Any, kinds: Mapping[str, str]) -> Any:
    if table.path is None:
        return table
    names = {*Rows(table).names} - {*map(normal_name, table.columns)}
    wanted = {name: _IMPORTED_AS.get(kind, kind) for name, kind in kinds.items() if name in names}
    return dataclasses.replace(table, columns={**wanted, **table.columns})


def folder_or_tables(graph: Any, nodes: Any, edges: Any) -> Path | Tables | None:
    """Return the graph that a caller's three arguments stand for, or ``None`` if they are empty."""
    if isinstance(graph, Mapping) and "edges" in graph and {*graph} <= {"nodes", "edges"}:
        if nodes is not None or edges is not None:
            raise DGLError('Give the tables in "graph", or as "nodes" and "edges", but not both.')
        graph, nodes, edges = None, graph.get("nodes"), graph["edges"]
    graph = graph.part_config.parent if isinstance(graph, GraphFolder) else graph
    if isinstance(graph, str | os.PathLike) and Path(graph, f"{NAME}.json").exists():
        if nodes is not None or edges is not None:
            raise DGLError(f'{graph} is a whole graph, so it takes no "nodes" or "edges".')
        return Path(graph)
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
    return Tables(
        edges if isinstance(edges, EdgeTable) else EdgeTable(edges),
        nodes if nodes is None or isinstance(nodes, NodeTable) else NodeTable(nodes),
    )

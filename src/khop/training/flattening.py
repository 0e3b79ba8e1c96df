"""Edges between two types of nodes, or a table with two links, as a graph with one type.

The sources come first, and then the targets. The result is kept beside the messages.
"""

import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from khop.core.frame import Scheme
from khop.core.names import DEFAULT_ETYPE, DEFAULT_NTYPE
from khop.core.schema import graph_schema
from khop.errors import DGLError
from khop.io.claims import writing
from khop.tables.cells import MISSING_TIME
from khop.tables.naming import normal_name
from khop.tables.writing import Edges, Nodes, write_graph
from khop.training import choosing, kept, team
from khop.training.database import Database, Table, is_named
from khop.training.options import Options, refuse
from khop.training.report import Report, listed
from khop.training.source import NodeType, Side, Source, mapped_columns, open_imported

_VERSION, _TYPES = 1, "types.json"
TYPE_COLUMN = "node type"
_PIECE_VALUES = 1 << 22


def open_source(
    path: Path, options: Options, is_shared: bool, title: str | None, spare: Path, report: Report
) -> Source:
    """Open any graph folder. ``spare`` takes what cannot be kept beside the graph."""
    _, kinds = open_imported(path)
    if not kinds.is_database:
        refuse(vars(options), ("of", "src"), f"a database, which {title or path} is not")
    if len(kinds.nodes) == 1 == len(kinds.edges) and not kinds.is_database:
        return Source(path, is_shared, title, report=report)
    at = None if options.at in kinds.times.values() else options.at
    made_of = [_VERSION, kinds.digest, options.of and [options.of, options.src, options.ignore, at]]
    name = "flat-" + hashlib.sha256(json.dumps(made_of).encode()).hexdigest()[:24]

    def flat() -> Path:
        beside = path / kept.FOLDER
        folder = (beside if kept.can_keep(beside, name) else spare / kept.FOLDER) / name
        if not folder.exists():
            with writing(folder.parent.parent), kept.drafted(folder) as draft:
                _write(Database(path, title), options, draft)
        return folder

    if is_shared:
        team.first_rank_does("flattening", flat)
    folder = flat()
    types = [NodeType(*fields) for fields in json.loads((folder / _TYPES).read_bytes())]
    return Source(folder, is_shared, title or str(path), types, kinds.digest, report)


class _Column:
    """A stored column, with gaps for so many rows ``before`` and ``after`` it."""

    def __init__(self, side: Side, name: str, before: int = 0, after: int = 0) -> None:
        self._rows, self._counts = side.columns[name], (before, side.count, after)
        self.kind, self.categories = side.kinds[name], side.names(name)
        self._dtype, self._gap = self._rows.dtype, MISSING_TIME if self.kind == "time" else -1
        if (before or after) and self.kind == "boolean":
            self.kind, self.categories = "category", pa.array(["false", "true"], pa.large_string())
            self._dtype = torch.int64
        elif (before or after) and self.kind in ("number", "vector"):
            self._gap = math.nan  # type: ignore[assignment]
            self._dtype = self._dtype if self._dtype.is_floating_point else torch.float64

    def finish(self) -> Scheme:
        return Scheme(tuple(self._rows.shape[1:]), self._dtype)

    def pieces(self) -> Iterator[Tensor]:
        shape = self._rows.shape[1:]
        for place, count in enumerate(self._counts):
            for ids in torch.arange(count).split(_PIECE_VALUES // max(math.prod(shape), 1) + 1):
                if place == 1:
                    yield self._rows[ids].to(self._dtype)
                elif len(ids):
                    yield torch.full((len(ids), *shape), self._gap, dtype=self._dtype)


def _picked(side: Side, names: Sequence[str], rows: Tensor) -> Side:
    columns = {name: side.columns[name][rows] for name in names}
    kinds = {name: side.kinds[name] for name in names}
    return Side(side.what, side.title, len(rows), kinds, columns, side.names)


def _columns_of(database: Database, table: Table, options: Options) -> list[str]:
    """List the columns that are no links, and in a database not ignored."""
    ignored = options.ignore * database.kinds.is_database
    if is_named(ignored, table.name):
        return []
    names = [x for x in table.side.kinds if (table.name, x) not in (y[:2] for y in database.links)]
    return [name for name in names if not is_named(ignored, table.name, name)]


def _edges(database: Database, options: Options) -> tuple[list[Table], list[Tensor], Side]:
    """Return the tables at both ends, each edge's rows (E,) there, and the edges' columns."""
    if not database.kinds.is_database:
        layout, stored = database.stored._layout, database.stored
        if len(layout.edges) > 1 or len(layout.nodes) > 2:
            raise DGLError(
                f"{database.title} has several relations, but training takes one. Name the "
                "relations in a column of one table, or import a database with --schema."
            )
        columns, count = mapped_columns(stored._folder, True), layout.edges[0].total
        side = Side("edge", "", count, database.kinds.edges[0], columns, stored.edge_categories)
        return [database.tables[x] for x in layout.schema.etypes[0][::2]], database.ends(0), side
    if options.of is None:
        raise DGLError("For links in a database, name the table that holds them with --of.")
    table = database.find(options.of)
    choosing.check_named(
        database.title, database.names(), dataclasses.replace(options, use=[], text=[])
    )
    own = [link for link in database.links if link.table == table.name]
    src = normal_name(options.src or "")
    links = sorted(
        (x for x in own if not is_named(options.ignore, x.table, x.column)),
        key=lambda x: x.column != src,
    )
    if len(links) != 2 or links[0].column != src:
        raise DGLError(
            f"The links of {table.name!r} are: {listed([x.column for x in own])}. Name that of the "
            "sources with --src, and leave out all but one other with --ignore."
        )
    ends = [database.parents(link) for link in links]
    rows = ((ends[0] >= 0) & (ends[1] >= 0)).nonzero()[:, 0]
    # Other dates may lie after the link's own.
    others = {x for x, kind in table.side.kinds.items() if kind == "time"} - {
        normal_name(options.at or table.time or "")
    }
    names = [x for x in _columns_of(database, table, options) if x not in others]
    tables = [database.tables[link.parent] for link in links]
    return tables, [end[rows] for end in ends], _picked(table.side, names, rows)


def _write(database: Database, options: Options, out: Path) -> None:
    tables, ends, edges = _edges(database, options)
    tables = list(dict.fromkeys(tables))
    ends[1] = ends[1] + (tables[0].count if len(tables) > 1 else 0)
    total, start, types, ids = sum(table.count for table in tables), 0, [], []
    columns: dict[str, Any] = {}
    for place, table in enumerate(tables):
        own = {}
        for name in _columns_of(database, table, options):
            is_shared = sum(name in other.side.kinds for other in tables) > 1
            spelled = normal_name(f"{table.name}.{name}") if is_shared else name
            own[spelled] = _Column(table.side, name, start, total - start - table.count)
        words = table.ids.words
        types.append(NodeType(table.name, start, table.count, words.type == pa.int64(), [*own]))
        ids.append(pc.binary_replace_slice(words.cast(pa.large_string()), 0, 0, str(place)))
        columns, start = columns | own, start + table.count
    if len(tables) > 1:
        codes = {TYPE_COLUMN: (torch.arange(total) >= tables[0].count).long()}
        names = pa.array([table.name for table in tables], pa.large_string())
        side = Side("node", "", total, {TYPE_COLUMN: "category"}, codes, lambda _: names)
        columns[TYPE_COLUMN] = _Column(side, TYPE_COLUMN)
    of_edges: dict[str, Any] = {name: _Column(edges, name) for name in edges.kinds}
    write_graph(
        out,
        graph_schema([DEFAULT_NTYPE], [DEFAULT_ETYPE]),
        [Nodes(pa.concat_arrays(ids), columns)],
        [Edges.in_memory(ends[0].numpy(), ends[1].numpy(), of_edges)],
    )
    with (out / _TYPES).open("x", encoding="utf-8") as file:
        json.dump(types, file)
        file.flush()
        os.fsync(file.fileno())

"""A folder with several types of nodes, as tables whose rows are in the user's order.

All parts of a partition must be on this host. Their numbering is undone, so it changes no result.
"""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from khop.errors import DGLError
from khop.sampling.temporal import TensorTimes, Timeline, timeline_of
from khop.structure import Relation
from khop.tables.cells import MISSING_TIME
from khop.tables.graph_folder import GraphFolder
from khop.tables.naming import normal_name
from khop.training.report import listed
from khop.training.source import Ids, Rows, Side, mapped_columns, open_imported

NEVER = torch.iinfo(torch.int64).max
SECOND, DAY = 10**6, 86_400 * 10**6
_STEP_ROWS = 1 << 22


class Link(NamedTuple):
    """A ``column`` of ``table`` that names rows of ``parent``."""

    table: str
    column: str
    parent: str


class _Reordered:
    def __init__(self, rows: Rows, places: Tensor) -> None:
        self._rows, self._places, self.shape, self.dtype = rows, places, rows.shape, rows.dtype

    def __getitem__(self, ids: Tensor) -> Tensor:
        return self._rows[self._places[ids]]


class Table:
    """The M rows of one type.

    Attributes:
        side: Its columns. Each link is one of them: a category, whose codes are the linked rows.
        key: The column that its ids came from, if it had one.
        time: The column that dates its rows, if it has one.
        rows: For each node, its row (M,), unless the two are the same.
    """

    def __init__(self, database: "Database", name: str) -> None:
        stored, kinds, layout = database.stored, database.kinds, database.stored._layout
        type_id, self._stored, self.name = layout.schema.ntype_id(name), stored, name
        self.key, self.time = kinds.keys.get(name), kinds.times.get(name)
        self.count, columns = (
            layout.nodes[type_id].total,
            mapped_columns(stored._folder, False, type_id),
        )
        self.rows = stored.original_nodes(name) if layout.num_parts > 1 else None
        self._places = None if self.rows is None else self.rows.argsort()
        if self._places is not None:
            columns = {x: _Reordered(rows, self._places) for x, rows in columns.items()}
        parents = {x.column: x.parent for x in database.links if x.table == name}

        def categories(column: str) -> pa.Array:
            if column in parents:
                return database.tables[parents[column]].ids.words
            return stored.node_categories(column, name)

        self.columns, title = columns, f"The table {name!r} of {database.title}"
        own = kinds.nodes[type_id] | dict.fromkeys(parents, "category")
        self.side = Side("", title, self.count, own, columns, categories)

    @functools.cached_property
    def ids(self) -> Ids:
        """The rows' keys, or else their numbers."""
        words = self._stored.node_ids(self.name)
        return Ids(words if self._places is None else words.take(self._places.numpy()))

    @functools.cached_property
    def times(self) -> Tensor:
        """When each row (M,) came to be. An unknown time is ``NEVER``: it may lie ahead."""
        if self.time is None:
            return torch.full((1,), MISSING_TIME).expand(self.count)
        pieces = torch.arange(self.count).split(_STEP_ROWS)
        times = torch.cat([self.columns[self.time][rows] for rows in pieces])
        return times.masked_fill_(times == MISSING_TIME, NEVER)


class Database:
    """Opens the folder ``path``, which messages call ``title``.

    Attributes:
        tables: By name.
        links: None unless the folder was imported from a schema.
    """

    def __init__(self, path: Path, title: str | None = None) -> None:
        self.title = title or str(path)
        self.stored, self.kinds = open_imported(path)
        layout = self.stored._layout
        if not all(map(self.stored._folder.has, range(layout.num_parts))):
            raise DGLError(
                f"{self.title} has several types of nodes, so every host must see all its parts, "
                "as in a shared folder."
            )
        self.links = [Link(*etype) for etype in layout.schema.etypes if self.kinds.is_database]
        self.tables = {name: Table(self, name) for name in layout.schema.ntypes}
        self._timelines: dict[Link, Timeline] = {}
        for place, link in enumerate(self.links):
            own, linked = self.ends(place)
            parents = torch.full((self.tables[link.table].count,), -1, dtype=linked.dtype)
            self.tables[link.table].columns[link.column] = parents.index_put_((own,), linked)

    def find(self, name: str) -> Table:
        """Return the table of a name, in any letter case."""
        alike = [own for own in self.tables if normal_name(own) == normal_name(name)]
        if name not in self.tables and len(alike) != 1:
            known = listed(list(self.tables), 30)
            raise DGLError(f"{self.title} has no table {name!r}; its tables: {known}.")
        return self.tables[name if name in self.tables else alike[0]]

    def names(self) -> list[str]:
        """List all that an option may name: tables, columns, and columns after their tables."""
        columns = [(name, column) for name, own in self.tables.items() for column in own.side.kinds]
        spelled = [*self.tables, *(x for _, x in columns), *(f"{x}.{y}" for x, y in columns)]
        return list(dict.fromkeys(map(normal_name, spelled)))

    def schema(self) -> dict[str, dict[str, Any]]:
        """Return each table's entry in a schema, without its file."""
        entries = {}
        for name, table in self.tables.items():
            links = {link.column: link.parent for link in self.links if link.table == name}
            entry = {"key": table.key, "time": table.time, "links": links}
            entries[name] = {option: value for option, value in entry.items() if value}
        return entries

    def ends(self, relation: int) -> list[Tensor]:
        """Return the rows (E,) at both ends of the edges of a relation."""
        stored: GraphFolder = self.stored
        layout = stored._layout
        types, found = layout.schema.ends[relation], []
        for part, start in enumerate(layout.nodes[types[1]].bounds[:-1]):
            src, dst = stored._folder.edges(part, relation).owned.coo()
            found.append((src, dst + start))
        tables = [self.tables[layout.schema.ntypes[type_id]] for type_id in types]
        joined = [torch.cat(end) for end in zip(*found, strict=True)]
        return [x if y.rows is None else y.rows[x] for x, y in zip(joined, tables, strict=True)]

    def parents(self, link: Link) -> Tensor:
        """Return the row (M,) that each row links to, or -1."""
        return self.tables[link.table].columns[link.column]

    def timeline(self, link: Link) -> Timeline:
        """Return, for each linked row, the rows that link to it, the latest first."""
        if link not in self._timelines:
            table, parents = self.tables[link.table], self.parents(link)
            rows = (parents >= 0).nonzero()[:, 0].to(parents.dtype)
            sizes = table.count, self.tables[link.parent].count
            relation = Relation.from_coo(rows, parents[rows], *sizes)
            found = timeline_of(relation, False, None, TensorTimes("time", table.times))
            assert found is not None
            self._timelines[link] = found
        return self._timelines[link]


def is_named(names: Iterable[str], table: str, column: str | None = None) -> bool:
    """Say whether an option's ``names`` include a table, or else one of its columns."""
    spellings = [table] if column is None else [column, f"{table}.{column}"]
    return bool({*map(normal_name, names)} & {*map(normal_name, spellings)})


def present(tables: Iterable[Table], until: int) -> int:
    """Return the second after the tables' latest row up to ``until``; for dates, the next day."""
    seen = [table.times[table.times <= until] for table in tables if table.time]
    if seen and not any(map(len, seen)):
        raise DGLError("No dated row can be seen, so there is no present to predict from.")
    latest = max((int(times.max()) for times in seen if len(times)), default=0)
    step = SECOND if latest % DAY else DAY
    return (latest // step + 1) * step


def as_text(time: int) -> str:
    """Spell a time for a message."""
    return str(np.datetime64(time, "us").astype("datetime64[s]")).removesuffix("T00:00:00")


def too_early(database: Database, times: Tensor) -> str | None:
    """Say so if all ``times`` (K,) lie before every dated row, as misread ones do."""
    first = min(
        (int(x.times.min()) for x in database.tables.values() if x.time and x.count), default=NEVER
    )
    if first == NEVER or times.max() >= first:
        return None
    return (
        f"The targets' times end at {as_text(int(times.max()))}, before the first row of the "
        f"database, at {as_text(first)}. Numbers are read as Unix times."
    )

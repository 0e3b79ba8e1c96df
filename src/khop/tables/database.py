"""Turn a database into a graph folder, in which rows are nodes and links are edges."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from khop.core.schema import graph_schema
from khop.errors import DGLError
from khop.io.files import PathLike
from khop.partition.layout import etype_to_text
from khop.tables import keys
from khop.tables.cells import MISSING_TIME
from khop.tables.finding import holds_tables
from khop.tables.graph_folder import GraphFolder, claimed_for_graph
from khop.tables.linked_rows import DatabaseColumn, LinkedRows
from khop.tables.naming import normal_name, suggestion
from khop.tables.proposing import Proposal, propose, refuse_if_edited, save_proposal
from khop.tables.rows import warn
from khop.tables.schemas import checked_tables, read_schema
from khop.tables.spec import DatabaseTable
from khop.tables.times import BorrowedTimes
from khop.tables.writing import Edges, Nodes, write_graph


class _Dating(NamedTuple):
    """Where a table's times are: in ``column`` of ``table``, which ``steps`` lead to."""

    steps: list[tuple[str, str]]
    """Each a table and its link."""
    table: str
    column: str

    @property
    def feature(self) -> str:
        return ".".join([*(link for _, link in self.steps), self.column])


def import_database(out: PathLike, source: Any, *, overwrite: bool = False) -> GraphFolder:
    """Stream the tables of a database into the graph folder ``out``, atomically, and open it.

    Each table is a node type, whose nodes are its rows in order. Each link is a relation
    (table, column in lower case, linked table). The other columns become features.

    Args:
        source: A schema file, or a mapping in its shape whose files may be data frames. Or what
            ``propose_schema`` takes or returns: then the proposal is imported and, unless it has
            data frames, written to ``schema.yaml`` in ``out``.
        overwrite: Replace a graph that ``out`` already holds, but never an edited schema.

    Example:
        >>> import pyarrow as pa
        >>> users, posts = pa.table({"id": ["al", "bo"]}), pa.table({"user": ["bo", "al", "bo"]})
        >>> tables = {"users": users, "posts": posts}
        >>> stored = khop.tables.import_database(getfixture("tmp_path"), tables)
        >>> stored.graph().edges(etype=("posts", "user", "users"))
        (tensor([0, 1, 2]), tensor([1, 0, 1]))
    """
    return import_source(out, source, overwrite, {}, lambda proposal: None)


def import_source(
    out: PathLike,
    source: Any,
    overwrite: bool,
    options: dict[str, Any],
    announce: Callable[[Proposal], None],
) -> GraphFolder:
    """Do ``import_database``, with reading ``options`` for all tables, announcing any proposal."""
    with claimed_for_graph(out, overwrite):
        if isinstance(source, Mapping) and _is_schema(source):
            tables = checked_tables(source, options)
        elif isinstance(source, str | os.PathLike) and not holds_tables(Path(source)):
            tables = read_schema(Path(source), options)
        else:
            refuse_if_edited(out)
            proposal = source if isinstance(source, Proposal) else propose(source, options)
            tables = checked_tables(proposal.schema, {})
            # Before the import, so that there is a schema to correct if that fails.
            save_proposal(out, proposal)
            announce(proposal)
        # Beside the result, since the system's temporary folder is often small, or held in memory.
        with tempfile.TemporaryFile(dir=out) as scratch:
            _import(out, tables, scratch)
    return GraphFolder(out)


def _is_schema(source: Mapping[Any, Any]) -> bool:
    """Tell a schema, even a misspelt one, from tables by name, of which one may be "tables"."""
    return any(isinstance(value, Mapping) for value in source.values())


def _import(out: PathLike, described: dict[str, DatabaseTable], scratch: IO[bytes]) -> None:
    tables = {}
    for name in sorted(described):
        with _in_table(name):
            tables[name] = LinkedRows(described[name])
    etypes = sorted((name, *link) for name, table in tables.items() for link in table.links.items())
    for etype in etypes:
        etype_to_text(etype)
    datings = {
        name: _dating(tables, name, normal_name(time), [name])
        for name in tables
        if (time := described[name].time) is not None
    }
    for dating in datings.values():
        with _in_table(dating.table):
            tables[dating.table].read_as_time(dating.column)
    for name, table in tables.items():
        with _in_table(name):
            table.read(scratch)
    linked = {(name, link): _linked_rows(tables, name, link) for name, link, _ in etypes}
    for name, dating in datings.items():
        _date_rows(tables, name, dating, linked)
    _report_readings(tables, list(datings.values()))
    write_graph(
        out,
        graph_schema(tables, etypes),
        [Nodes(table.ids, table.columns) for table in tables.values()],
        [_edges(linked.pop(etype[:2])) for etype in etypes],
        times={name: dating.feature for name, dating in datings.items()},
        keys={name: table.key for name, table in tables.items() if table.key is not None},
        from_schema=True,
    )


@contextlib.contextmanager
def _in_table(name: str) -> Iterator[None]:
    try:
        yield
    except DGLError as error:
        raise DGLError(f"In the table {name!r}: {error}") from None


def _dating(tables: dict[str, LinkedRows], name: str, time: str, askers: list[str]) -> _Dating:
    """Follow a time such as "raceid.date". ``askers`` are the tables whose times wait for it."""
    table = tables[name]
    if time in table.rows.names:
        return _Dating([], name, time)
    for link in sorted(table.links, key=len, reverse=True):
        if time.startswith(f"{link}."):
            found = _dating(tables, table.links[link], time[len(link) + 1 :], askers)
            return found._replace(steps=[(name, link), *found.steps])
    own = normal_name(table.table.time or time)
    if time == "time" and own != time:
        if name in askers:
            circle = " -> ".join([*askers, name])
            raise DGLError(f"The tables take their times from each other in a circle: {circle}.")
        return _dating(tables, name, own, [*askers, name])
    known = [*table.rows.names, *(f"{link}.time" for link in table.links)]
    raise DGLError(
        f"The time of {askers[-1]!r} needs {time!r} in {name!r}, but that is neither one of its "
        f"columns {table.rows.names[:30]} nor LINK.COLUMN with one of its links "
        f"{list(table.links)}.{suggestion(time, known)}"
    )


def _linked_rows(tables: dict[str, LinkedRows], name: str, link: str) -> np.ndarray:
    """Return the row (N,) that each row links to, or -1, and report those."""
    target = tables[name].links[link]
    values, codes = tables[name].values.pop(link)
    places = keys.find_rows(values, tables[target].ids)
    # The code -1 of a gap takes the last entry.
    found = np.append(places, np.int32(-1))[codes]
    if unlinked := np.count_nonzero(found < 0):
        is_lost = (places < 0) & ~keys.are_gaps(values)
        lost = np.count_nonzero(np.append(is_lost, False)[codes])
        causes = [f"{unlinked - lost:,} empty"] if unlinked > lost else []
        if lost:
            example = values.filter(pa.array(is_lost))[0].as_py()
            causes.append(f"{lost:,} not in {target!r}, such as {example!r:.80}")
        warn(
            f"{name}.{link}: {unlinked:,} of {len(codes):,} rows make no edge: {'; '.join(causes)}."
        )
    return found


def _edges(linked: np.ndarray) -> Edges:
    rows = np.arange(len(linked), dtype=linked.dtype)
    return Edges.in_memory(rows[linked >= 0], linked[linked >= 0], {})


def _date_rows(
    tables: dict[str, LinkedRows],
    name: str,
    dating: _Dating,
    linked: dict[tuple[str, str], np.ndarray],
) -> None:
    pieces = tables[dating.table].columns[dating.column].pieces()
    times = np.concatenate([np.empty(0, np.int64), *(piece.numpy() for piece in pieces)])
    for step in reversed(dating.steps):
        times = np.append(times, MISSING_TIME)[linked[step]]
    if dating.steps:
        tables[name].columns[dating.feature] = BorrowedTimes(times)
    if undated := np.count_nonzero(times == MISSING_TIME):
        warn(f"{name}.{dating.feature}: {undated:,} of {len(times):,} rows have no time.")


def _report_readings(tables: dict[str, LinkedRows], datings: list[_Dating]) -> None:
    """Say where the times of rows were open to more than one reading."""
    by_zone: dict[bool, list[str]] = {True: [], False: []}
    for name, column in dict.fromkeys(dating[1:] for dating in datings):
        read = tables[name].columns[column]
        assert isinstance(read, DatabaseColumn)
        for is_zoned in read.times.zones:
            by_zone[is_zoned].append(f"{name}.{column}")
        if read.times.doubt:
            warn(f"{name}.{column}: the numbers are read as {read.times.doubt}.")
    if all(by_zone.values()):
        warn(
            f"Times in {', '.join(by_zone[True])} have a time zone, but times in "
            f"{', '.join(by_zone[False])} have none and are read as UTC. If those are local times, "
            "rows that are hours apart may be in the wrong order: save them with their offset."
        )

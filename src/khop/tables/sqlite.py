"""Read the tables of a SQLite file, and the keys that it declares."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from khop.errors import DGLError
from khop.io.files import PathLike
from khop.tables.naming import suggestion
from khop.tables.part import Batch, Part

MAGIC = b"SQLite format 3\0"
# Each cell is a Python object for a while, so batches are smaller than other formats'.
_BATCH_CELLS = 1 << 18


class ForeignKey(NamedTuple):
    """Columns that refer to those of another table, or to its primary key if none are named."""

    columns: list[str]
    table: str
    targets: list[str]


class Declared(NamedTuple):
    """The columns of a table's primary key, and its foreign keys."""

    key: list[str]
    links: list[ForeignKey]


class SqlitePart(Part):
    """One table or view, in the order in which it is stored."""

    def __init__(self, path: str, name: str | None) -> None:
        self._path = path
        with _connected(path) as database:
            names = _names(database, "table")
            if name is None and len(names) != 1:
                raise DGLError(f'it has the tables {names}. Choose one with "table".')
            name, known = names[0] if name is None else name, names + _names(database, "view")
            if name.lower() not in map(str.lower, known):
                raise DGLError(f"it has no table {name!r}, only {known}.{suggestion(name, known)}")
            # An index that covers all columns would give the rows in its own order.
            self._query = 'SELECT * FROM "{}" NOT INDEXED'.format(name.replace('"', '""'))
            described = database.execute(f"{self._query} LIMIT 0").description
        super().__init__([column[0] for column in described])

    def batches(self) -> Iterator[Batch]:
        """Yield all the rows."""
        with _connected(self._path) as database:
            cursor, done = database.execute(self._query), 0
            while rows := cursor.fetchmany(max(1, _BATCH_CELLS // len(self.header))):
                columns = [_array(values) for values in zip(*rows, strict=True)]
                yield Batch(range(done + 1, done + len(rows) + 1), columns)
                done += len(rows)


def is_sqlite(path: Path) -> bool:
    """Say whether a path is a SQLite file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def declared_tables(path: PathLike) -> dict[str, Declared]:
    """Return what a file declares about each of its tables."""
    try:
        with _connected(path) as database:
            return {name: _declared(database, name) for name in _names(database, "table")}
    except DGLError as error:
        raise DGLError(f"Cannot read {path}: {error}") from None


def _declared(database: sqlite3.Connection, name: str) -> Declared:
    key = database.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", [name])
    links: dict[int, ForeignKey] = {}
    query = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
    for number, table, column, target in database.execute(query, [name]):
        link = links.setdefault(number, ForeignKey([], table, []))
        link.columns.append(column)
        link.targets.extend([target] if target else [])
    return Declared([column for (column,) in key], list(links.values()))


def _names(database: sqlite3.Connection, kind: str) -> list[str]:
    query = "SELECT name, sql FROM sqlite_master WHERE type = ? ORDER BY name"
    found = dict(database.execute(query, [kind]))
    # A virtual table, such as an index for text search, keeps its data in tables named after it.
    virtual = [name for name, sql in found.items() if sql.upper().startswith("CREATE VIRTUAL")]
    internal = ("sqlite_", *(f"{name}_" for name in virtual))
    return [name for name in found if name not in virtual and not name.startswith(internal)]


@contextlib.contextmanager
def _connected(path: PathLike) -> Iterator[sqlite3.Connection]:
    address = f"{Path(path).resolve().as_uri()}?mode=ro"
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            database.execute("PRAGMA trusted_schema = OFF")
            yield database
    except sqlite3.Error as error:
        raise DGLError(f"{error!s:.200}.") from None


def _array(values: tuple[Any, ...]) -> Any:
    """SQLite lets a column mix types, as when a gap among numbers is an empty text."""
    try:
        return pa.array(values)
    except pa.ArrowException:
        return pa.array([None if value is None else str(value) for value in values])

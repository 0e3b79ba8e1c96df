"""What a user says about each table."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from khop.core.names import DEFAULT_ETYPE, DEFAULT_NTYPE, CanonicalEtype
from khop.errors import DGLError
from khop.io.files import PathLike


@dataclass(frozen=True)
class Table:
    """The options that node and edge tables share. What is ``None`` is worked out from the file.

    Attributes:
        path: A file of separated text, JSON Lines, Matrix Market, Parquet or Excel, perhaps
            compressed; a SQLite file; a folder or pattern of such files; a table of pandas, Polars
            or Arrow; or a list of any of these, whose rows are joined.
        columns: Kinds by column name: "number", "boolean", "category", "vector", "time",
            "label", "relation" or "ignore". Others get the kind that their first rows suggest.
        features: A ``.npy`` file (rows, ...) with a row for each of the table's, or for nodes a
            ``.json`` file that maps ids to lists. It is stored as "feat".
        separator: One character, or "whitespace" for any run of spaces and tabs.
        header: Whether the first row names the columns.
        decimal: "." or ",".
        time_format: A ``strptime`` format for times that are not in ISO 8601.
        encoding: The encoding of a text file.
        missing: Further spellings of a gap, in any column but the ids.
        short_rows: Read the cells that a row lacks at its end as gaps. ``None`` does so with
            a warning.
        quotes: ``False`` if quotes are plain text. ``True`` accepts even a quoted cell whose lines
            look like rows of the table.
        sheet: The sheet of an Excel workbook. By default the first.
        table: The table or view of a SQLite file. Needed if it has several.
    """

    path: Any
    _: KW_ONLY
    columns: Mapping[str, str] = field(default_factory=dict)
    features: PathLike | None = None
    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    time_format: str | None = None
    encoding: str = "utf-8"
    missing: Sequence[str] = ()
    short_rows: bool | None = False
    quotes: bool | None = None
    sheet: str | None = None
    table: str | None = None

    def _check(self) -> None:
        mark = self.separator
        is_character = isinstance(mark, str) and len(mark) == 1 and mark.isascii()
        if mark not in (None, "whitespace") and (not is_character or mark in ('"', "\r", "\n")):
            raise DGLError(f'"separator" must be one character or "whitespace": {mark!r}.')
        if self.decimal not in (None, ".", ","):
            raise DGLError(f'"decimal" must be "." or ",", not {self.decimal!r}.')
        if isinstance(self.missing, str) or not all(isinstance(gap, str) for gap in self.missing):
            raise DGLError(f'"missing" must be a list of strings, not {self.missing!r}.')
        try:
            "".encode(self.encoding)
        except LookupError as error:
            raise DGLError(f'{error}. Pass its "encoding" by a name that Python knows.') from None


@dataclass(frozen=True, kw_only=True)
class NodeTable(Table):
    """The N nodes of one type, a row each. Without a path, they are the rows of ``features``.

    Attributes:
        ntype: The node type.
        id: The name of the id column, or its position from 0. By default one called "id", or else
            the first.
    """

    ntype: str = DEFAULT_NTYPE
    id: str | int | None = None


@dataclass(frozen=True, kw_only=True)
class EdgeTable(Table):
    """The E edges of one relation, a row each.

    Attributes:
        etype: (source type, name, destination type). Needed where sources and destinations are
            different things with the same numbers, such as users and films.
        src: The name or position of the sources' column. By default one with a usual name, such
            as "source", or else the first.
        dst: Likewise for the destinations.
        undirected: Append the reverse of each edge that is not a self-loop.
    """

    etype: CanonicalEtype = DEFAULT_ETYPE
    src: str | int | None = None
    dst: str | int | None = None
    undirected: bool = False


@dataclass(frozen=True, kw_only=True)
class DatabaseTable(Table):
    """One table of a schema.

    Attributes:
        key: The column that tells the rows apart. Without one they are numbered from 0.
        time: The column that dates a row, or "link.column" for one of the linked row.
        links: For each column that holds keys of a table, the name of that table.
    """

    short_rows: bool | None = None
    key: str | None = None
    time: str | None = None
    links: Mapping[str, str] = field(default_factory=dict)

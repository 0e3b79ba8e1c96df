"""Find the tables of a database in a folder, a SQLite file or a workbook."""

import collections
import re
from pathlib import Path
from typing import Any, NamedTuple

from khop.errors import DGLError
from khop.tables import sqlite
from khop.tables.graph_folder import NAME
from khop.tables.rows import Rows, reading
from khop.tables.sheets import filled_sheets
from khop.tables.sources import find_sources, in_counting_order
from khop.tables.spec import DatabaseTable

_PACKED = r"(\.(gz|bz2|xz|zst|zstd|lz4|zip))?"
_TABLE = re.compile(
    rf"(.+?)\.(csv|tsv|tab|psv|tbl|jsonl|ndjson|(snappy\.)?parquet|pq){_PACKED}", re.I
)
# Files that are as often something else.
_PERHAPS = re.compile(rf"(.+?)\.(txt|dat|json|zip){_PACKED}", re.I)
_PROSE = re.compile(r"(readme|licen[cs]e|copying|notice|changelog|citation|requirements)\b", re.I)
_WORKBOOKS = (".xlsx", ".xlsm")
_PIECE = re.compile(r"(.*[^\W\d_])[-_. ](?:part[-_]?)?\d[-\d_]*")


class Found(NamedTuple):
    """What may be a table."""

    entry: dict[str, Any]
    """Where it is, in the options of a schema."""
    declared: sqlite.Declared | None = None
    is_doubtful: bool = False
    """Whether it is to be left out if it cannot be read as a table."""


def holds_tables(path: Path) -> bool:
    """Say whether a path is a database itself, rather than the schema of one."""
    if not path.exists():
        raise DGLError(f"Cannot read {path}: there is no such file or folder.")
    if _TABLE.fullmatch(path.name) and path.is_file():
        raise DGLError(f"{path} is one table. Name its folder, a SQLite file or a schema.")
    return path.is_dir() or path.suffix.lower() in _WORKBOOKS or sqlite.is_sqlite(path)


def find_tables(path: Path, options: dict[str, Any]) -> tuple[dict[str, Found], list[str]]:
    """Return the tables by name, and the names of the files and folders that are none."""
    listed = sorted(path.iterdir(), key=in_counting_order) if path.is_dir() else [path]
    tables: dict[str, Found] = {}
    others = []
    for entry in listed:
        is_own = entry.name.startswith((f"{NAME}.json", f"{NAME}.parts"))
        # Excel keeps a file "~$name" beside an open workbook.
        if path.is_dir() and (entry.name.startswith((".", "~$", "__")) or is_own):
            continue
        inside = _tables_in(entry)
        others += [] if inside else [entry.name]
        for name, found in inside.items():
            name = name.replace(":", "_")
            if name in tables:
                raise DGLError(
                    f"{tables[name].entry['file']} and {entry} both hold a table {name!r}. "
                    "Move one away, or write a schema."
                )
            tables[name] = found
    return _with_pieces_joined(tables, options), others


def _tables_in(path: Path) -> dict[str, Found]:
    if path.is_dir():
        return (
            {path.name.removesuffix(".parquet"): Found({"file": path})} if _is_split(path) else {}
        )
    if sqlite.is_sqlite(path):
        return {
            name: Found({"file": path, "table": name}, declared)
            for name, declared in sqlite.declared_tables(path).items()
        }
    if path.suffix.lower() in _WORKBOOKS:
        with reading(str(path)):
            sheets = filled_sheets(find_sources(path)[0].opener)
        if len(sheets) == 1:
            return {path.stem: Found({"file": path})}
        return {sheet: Found({"file": path, "sheet": sheet}) for sheet in sheets}
    if _PROSE.match(path.name) or not path.stat().st_size:
        return {}
    if named := _TABLE.fullmatch(path.name):
        return {named[1]: Found({"file": path})}
    named = _PERHAPS.fullmatch(path.name)
    return {named[1]: Found({"file": path}, is_doubtful=True)} if named else {}


def _is_split(folder: Path) -> bool:
    """Say whether a folder holds the numbered pieces of one table, as Spark writes them."""
    if not any(file.is_file() and file.name[0] not in "._" for file in folder.rglob("*")):
        return False
    stems = set()
    for source in find_sources(folder):
        name = Path(source.name).name
        if not (named := _TABLE.fullmatch(name) or _PERHAPS.fullmatch(name)):
            return False
        stems.add(re.sub(r"[\da-f]*\d[\da-f]*|[-_.]", "", named[1].lower()))
    return all(stem.startswith(("part", "data", "chunk")) or not stem for stem in stems) or (
        stems == {re.sub(r"[-_.]", "", folder.name.lower())}
    )


def _with_pieces_joined(tables: dict[str, Found], options: dict[str, Any]) -> dict[str, Found]:
    """Make one table of files such as orders_2023 and orders_2024, if their columns agree."""
    pieces = collections.defaultdict(list)
    for name, found in tables.items():
        if (numbered := _PIECE.fullmatch(name)) and len(found.entry) == 1:
            pieces[numbered[1]].append(name)
    for whole, names in pieces.items():
        if len(names) > 1 and whole not in tables:
            files = [tables[name].entry["file"] for name in names]
            columns = {frozenset(Rows(DatabaseTable(file, **options)).names) for file in files}
            if len(columns) == 1:
                tables = {name: found for name, found in tables.items() if name not in names}
                tables[whole] = Found({"file": files})
    return tables

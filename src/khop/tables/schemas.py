"""Read and check a schema: a database's tables with their keys, times and links."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from khop.errors import DGLError
from khop.io.yaml_files import refuse_repeated_keys
from khop.tables.cells import KINDS
from khop.tables.naming import normal_name, suggestion
from khop.tables.spec import DatabaseTable

_OPTIONS = ("file", *(option.name for option in dataclasses.fields(DatabaseTable)[1:]))
_FLAGS = ("header", "short_rows", "quotes")
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NOTHING = (None, "", "~", "null")
# What other tools call the same things.
_OTHER_WORDS = {
    **dict.fromkeys(("path", "source", "data"), "file"),
    **dict.fromkeys(("id", "pk", "pkey", "pkey_col", "primary_key"), "key"),
    **dict.fromkeys(("date", "timestamp", "time_col", "time_column"), "time"),
    **dict.fromkeys(("fk", "fkeys", "foreign_key", "foreign_keys", "references"), "links"),
    **dict.fromkeys(("sep", "delimiter"), "separator"),
}
_EXAMPLE = "tables: {orders: {file: orders.csv, key: id}}"


def read_schema(path: Path, defaults: Mapping[str, Any]) -> dict[str, DatabaseTable]:
    """Return the tables of a YAML file, whose paths are relative to it."""
    import yaml

    try:
        text = path.read_bytes()
        # This loader leaves all text as it is, so a column may be called "no" or "010".
        refuse_repeated_keys(yaml.compose(text, yaml.BaseLoader))
        return checked_tables(yaml.load(text, yaml.BaseLoader), defaults, path.parent)
    except (OSError, RecursionError, yaml.YAMLError, DGLError) as error:
        raise DGLError(f"Cannot read the schema {path}: {error}") from None


def checked_tables(
    schema: Any, defaults: Mapping[str, Any], home: Path = Path()
) -> dict[str, DatabaseTable]:
    """Return the tables of a mapping in the shape of a schema file, with paths from ``home``.

    Args:
        defaults: Options for the tables that do not set them.
    """
    if isinstance(schema, Mapping):
        _refuse_unknown(schema, ("tables",), "a schema")
    entries = schema.get("tables") if isinstance(schema, Mapping) else None
    if not isinstance(entries, Mapping) or not entries:
        raise DGLError(f'"tables" must name each table, as in "{_EXAMPLE}".')
    tables = {}
    for name, entry in entries.items():
        if not isinstance(name, str) or not name or ":" in name:
            raise DGLError(f'A table\'s name must be text without ":", not {name!r}.')
        try:
            tables[name] = _table(entry, defaults, home)
        except DGLError as error:
            raise DGLError(f"In the table {name!r}, {error}") from None
    for name, table in tables.items():
        for column, target in table.links.items():
            link = f"{name}.{column} links to {target!r}"
            if target not in tables:
                hint = suggestion(target, tables)
                raise DGLError(f"{link}, but the tables are {list(tables)}.{hint}")
            if tables[target].key is None:
                raise DGLError(f'{link}, so that table needs a "key".')
    return tables


def _table(entry: Any, defaults: Mapping[str, Any], home: Path) -> DatabaseTable:
    entry = entry if isinstance(entry, Mapping) else {"file": entry}
    _refuse_unknown(entry, _OPTIONS, "a table")
    options = {
        option: _value(option, value, home)
        for option, value in entry.items()
        if not (isinstance(value, str | None) and value in _NOTHING)
    }
    if "file" not in options:
        raise DGLError('"file" must say where its rows are.')
    table = DatabaseTable(options.pop("file"), **{**defaults, **options})
    table._check()
    if "%Z" in (table.time_format or ""):
        raise DGLError('"time_format" cannot tell offsets from names of zones (%Z). Use %z.')
    for column, kind in table.columns.items():
        if kind not in KINDS:
            hint = suggestion(kind, KINDS)
            raise DGLError(f"the kind of {column!r} must be one of {KINDS}, not {kind!r}.{hint}")
    return table


def _refuse_unknown(entry: Mapping[Any, Any], known: tuple[str, ...], owner: str) -> None:
    for option in entry:
        if option not in known:
            hint = suggestion(_OTHER_WORDS.get(option, option), known)
            raise DGLError(f"{option!r} is no option of {owner}, which has {list(known)}.{hint}")


def _value(option: str, value: Any, home: Path) -> Any:
    if option in ("file", "features"):
        return _paths(value, home)
    if option in _FLAGS:
        if not isinstance(value, str | bool) or str(value).lower() not in _TRUTHS:
            raise DGLError(f'"{option}" must be true or false, not {value!r:.80}.')
        return _TRUTHS[str(value).lower()]
    if option == "missing":
        gaps = value if isinstance(value, list | tuple) else [value]
        return [str(gap) if isinstance(gap, int | float) else gap for gap in gaps]
    if option in ("links", "columns"):
        return _by_column(option, value)
    if option == "key" and isinstance(value, list | tuple):
        raise DGLError('"key" must be one column. A table that nothing links to needs none.')
    if not isinstance(value, str):
        raise DGLError(f'"{option}" must be text, not {value!r:.80}.')
    return "\t" if option == "separator" and value in ("tab", r"\t") else value


def _paths(value: Any, home: Path) -> Any:
    if isinstance(value, list | tuple):
        return [_paths(one, home) for one in value]
    return home / os.path.expanduser(value) if isinstance(value, str | os.PathLike) else value


def _by_column(option: str, value: Any) -> dict[str, str]:
    is_mapping = isinstance(value, Mapping)
    if not is_mapping or not all(isinstance(word, str) for word in (*value, *value.values())):
        what = "table" if option == "links" else "kind"
        raise DGLError(f'"{option}" must read {{column: {what}, ...}}, not {value!r:.80}.')
    if len({*map(normal_name, value)}) < len(value):
        raise DGLError(f'"{option}" names a column twice: {list(value)}.')
    return dict(value)

"""Propose a schema for tables that come without one, and keep it for the user to edit."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from khop.errors import DGLError
from khop.io.files import PathLike, replacing
from khop.tables import terms
from khop.tables.finding import Found, find_tables, holds_tables
from khop.tables.guessed_links import guess_links
from khop.tables.guessed_times import guess_times
from khop.tables.schemas import checked_tables
from khop.tables.surveying import Survey

SCHEMA_FILE = "schema.yaml"
_HEADING = "# khop proposed this schema. Edit it, and import it with --schema. Checksum: "


class Proposal(NamedTuple):
    """What ``propose_schema`` returns. ``import_database`` takes it, or its ``schema``.

    Attributes:
        schema: A mapping in the shape of a schema file, to be changed at will.
        guesses: A sentence for each table, and one for each doubt.
    """

    schema: dict[str, Any]
    guesses: list[str]


def propose_schema(source: PathLike | Mapping[str, Any]) -> Proposal:
    """Guess the key, the links and the time of each table, from names and values.

    Args:
        source: A folder of tables, a SQLite file, an Excel workbook, or a mapping from the names
            of tables to paths or data frames.

    Example:
        >>> import pyarrow as pa
        >>> users = pa.table({"id": [1, 2], "born": ["1990-05-01", "1985-11-23"]})
        >>> posts = pa.table({"UserID": [2, 2], "created": ["2024-01-05", "2024-02-11"]})
        >>> khop.tables.propose_schema({"users": users, "posts": posts}).guesses
        ['users: key id; no time', 'posts: no key; time created; links UserID -> users']
    """
    return propose(source, {})


def propose(source: Any, options: dict[str, Any]) -> Proposal:
    """Propose a schema in which every table is read with ``options``."""
    found, others = _find(source, options)
    surveys, faults = _survey(found, options)
    for name, one in list(found.items()):
        table = surveys.get(name)
        if one.is_doubtful and (table is None or len(table.columns) < 2 or not table.count):
            others.append(found.pop(name).entry["file"].name)
            surveys.pop(name, None)
    if not found:
        raise DGLError(
            f"There is no table in {source}" + (f", only {others[:30]}." if others else ".")
        )
    notes = [f"Left out, as no tables: {', '.join(others[:30])}."] if others else []
    declared = {name: stated for name in surveys if (stated := found[name].declared)}
    keys, links = guess_links(surveys, declared, notes)
    times = guess_times(surveys, links, options.get("time_format"), notes)
    tables, guesses = {}, []
    for name in found:
        entry = tables[name] = {**found[name].entry, **options}
        if name in faults:
            # It stays, so that the user can give it the option that it needs.
            guesses.append(f"{name}: nothing is guessed. {faults[name]}")
            continue
        if name in keys:
            entry["key"] = keys[name].name
        if name in times:
            entry["time"] = times[name].name
            if len(times[name].formats) == 1:
                entry["time_format"] = times[name].formats[0]
        said = [
            f"{role} {entry[role]}" if role in entry else f"no {role}" for role in ("key", "time")
        ]
        own = sorted(
            (one for one in links if one.table == name), key=lambda one: one.column.position
        )
        if own:
            entry["links"] = {link.column.name: link.target for link in own}
            drawn = (f"{link.column.name} -> {link.target}{link.reason()}" for link in own)
            said.append(f"links {', '.join(drawn)}")
        guesses.append(f"{name}: {'; '.join(said)}")
    return Proposal({"tables": tables}, guesses + notes)


def _find(source: Any, options: dict[str, Any]) -> tuple[dict[str, Found], list[str]]:
    if isinstance(source, Mapping):
        return {name: Found({"file": table}) for name, table in source.items()}, []
    if not isinstance(source, str | os.PathLike) or not holds_tables(Path(source)):
        raise DGLError(
            f"{source!s:.200} is no folder, SQLite file or workbook, and no mapping of tables."
        )
    return find_tables(Path(source), options)


def _survey(
    found: dict[str, Found], options: dict[str, Any]
) -> tuple[dict[str, Survey], dict[str, str]]:
    """Return the tables that can be read, and why the others cannot."""
    entries = {name: one.entry for name, one in found.items()}
    tables = checked_tables({"tables": entries}, options) if found else {}
    nouns, surveys, faults = terms.table_nouns(tables), {}, {}
    stated = [link for one in found.values() if one.declared for link in one.declared.links]
    for name, table in tables.items():
        declared = found[name].declared
        keys = [*declared.key] if declared and len(declared.key) == 1 else []
        for link in stated:
            keys += link.targets if link.table.lower() == name.lower() else []
        try:
            surveys[name] = Survey(table, nouns[name], {*map(str.lower, keys)})
        except DGLError as error:
            faults[name] = str(error)
    return surveys, faults


def refuse_if_edited(out: PathLike) -> None:
    """Keep a new proposal from replacing a schema in ``out`` that the user has worked on."""
    path = Path(out, SCHEMA_FILE)
    if path.exists():
        heading, _, body = path.read_text("utf-8", "replace").partition("\n")
        if heading != _heading(body):
            raise DGLError(
                f"{path} has been edited, and a new proposal would replace it. "
                "Import that file as the schema, or delete it."
            )


def save_proposal(out: PathLike, proposal: Proposal) -> None:
    """Write a proposal into ``out``, with paths from there, unless it has tables in memory."""
    import yaml

    home, tables = Path(out).resolve(), {}
    for name, entry in proposal.schema["tables"].items():
        is_list = isinstance(entry["file"], list | tuple)
        files = entry["file"] if is_list else [entry["file"]]
        if not all(isinstance(file, str | os.PathLike) for file in files):
            return
        paths = [_seen_from(home, file) for file in files]
        tables[name] = {**entry, "file": paths if is_list else paths[0]}
    refuse_if_edited(out)
    comments = "".join(f"# {_printable(guess)}\n" for guess in proposal.guesses)
    body = comments + yaml.safe_dump({"tables": tables}, sort_keys=False, allow_unicode=True)
    with replacing(home / SCHEMA_FILE) as file:
        file.write(f"{_heading(body)}\n{body}".encode())


def _heading(body: str) -> str:
    return _HEADING + hashlib.sha256(body.encode()).hexdigest()[:12]


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _seen_from(home: Path, file: PathLike) -> str:
    """Return a relative path, so that both folders can move, unless only the root joins them."""
    path = Path(file).expanduser()
    path = path.parent.resolve() / path.name
    is_near = path.parts[:2] == home.parts[:2]
    return Path(os.path.relpath(path, home) if is_near else path).as_posix()

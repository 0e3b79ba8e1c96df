"""Column names, and which of them hold ids."""

import collections
import difflib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from khop.errors import DGLError
from khop.tables import meanings
from khop.tables.spec import DatabaseTable, EdgeTable, NodeTable, Table

_USUAL = {
    "id": ("id", "nodeid", "node"),
    "src": ("src", "source", "from", "srcid", "sourceid", "fromid", "fromnodeid", "head"),
    "dst": ("dst", "target", "to", "dstid", "targetid", "toid", "tonodeid", "tail", "destination"),
}
# As Neo4j marks them, perhaps after a name and before an id space: "person:START_ID(Person)".
_MARKED = {
    role: re.compile(rf".*:{mark}(\(.*\))?(\{{.*\}})?", re.IGNORECASE)
    for role, mark in (("id", "ID"), ("src", "START_ID"), ("dst", "END_ID"))
}
_LONGEST_NAME = 200


class IdColumns(NamedTuple):
    """The position of the id column, or of the source and destination columns."""

    columns: list[int]
    is_doubtful: bool = False
    """Whether they are a guess that other names in the header speak against."""


def normal_name(name: str) -> str:
    """Return a column's name as khop stores and compares it."""
    return name.strip().lstrip("#").strip().lower()


def id_roles(table: Table) -> dict[str, str | int | None]:
    """Return what the user said about each id column of a table."""
    if isinstance(table, EdgeTable):
        return {"src": table.src, "dst": table.dst}
    if isinstance(table, DatabaseTable):
        return {"id": table.key}
    assert isinstance(table, NodeTable)
    return {"id": table.id}


def given_names(table: Table, width: int) -> set[str]:
    """Return the column names that the user's options mention, but for possible positions."""
    links = table.links if isinstance(table, DatabaseTable) else ()
    given = (*id_roles(table).values(), *table.columns, *links)
    names = (name for name in given if isinstance(name, str))
    return {normal_name(name) for name in names if not (name.isdecimal() and int(name) < width)}


def has_usual_names(table: Table, cells: list[str]) -> bool:
    """Say whether a row has a usual name for each id column."""
    return all(_usual_column(role, cells) is not None for role in id_roles(table))


def are_names(cells: list[str]) -> bool:
    """Say whether the first cells of a row read like the names of columns."""
    names = [cell.strip() for cell in cells if cell.strip()][:2]
    if not names or any(len(name) > _LONGEST_NAME for name in names):
        return False
    if meanings.is_id(names[0]) or all(map(meanings.is_known, names)):
        return True
    # "a,b" and "1,2" may well be ids, but "node1,weight,node2" hardly.
    return meanings.is_known(names[0]) and bool(meanings.find_pair(dict(enumerate(cells[:3]))))


def column_names(header: list[str]) -> list[str]:
    """Return the stored name of each column; one without a name is called after its position."""
    names = [normal_name(cell) or unnamed(index) for index, cell in enumerate(header)]
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise DGLError(f"two columns are named {name!r}.")
    return names


def unnamed(index: int) -> str:
    """Return the name of a column that the file does not name."""
    return f"column_{index}"


def find_column(wanted: str | int, names: list[str]) -> int:
    """Return the position of a column that is given by name or, failing that, by position."""
    if isinstance(wanted, str) and normal_name(wanted) in names:
        return names.index(normal_name(wanted))
    if str(wanted).isdecimal() and int(wanted) < len(names):
        return int(wanted)
    raise DGLError(
        f"there is no column {wanted!r}; the columns, counted from 0, are {names[:30]!s:.2000}."
        + suggestion(wanted, names)
    )


def suggestion(wrong: object, known: Iterable[str]) -> str:
    """Return a sentence with the known name that is closest to a wrong one, if any is close."""
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(str(wrong).lower()[:_LONGEST_NAME], by_lower, 1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def id_columns(table: Table, header: list[str], row_labels: Sequence[int] = ()) -> IdColumns:
    """Return the id columns: those that the user named, or else the likeliest."""
    names, roles = column_names(header), id_roles(table)
    given = [None if wanted is None else find_column(wanted, names) for wanted in roles.values()]
    usual = [_usual_column(role, header) for role in roles]
    found = [guess if own is None else own for own, guess in zip(given, usual, strict=True)]
    if len(roles) == 1:
        # An index that has a name was made from a column, to look rows up by.
        keys = [index for index in row_labels if not is_unnamed_index(header[index])]
        return IdColumns([(keys or [0])[0] if found[0] is None else found[0]])
    pool, is_doubtful = _candidates(header, row_labels), False
    if given == [None, None] and None in found:
        found, is_doubtful = _guess_ends(header, pool, usual)
    found = [
        None if own is None and at in given else at for own, at in zip(given, found, strict=True)
    ]
    free = (index for index in pool if index not in found)
    columns = [next(free, -1) if index is None else index for index in found]
    if -1 in columns or columns[0] == columns[1]:
        raise DGLError(
            f"it needs a column of sources and one of destinations, but has {names!s:.2000}."
        )
    return IdColumns(columns, is_doubtful)


def is_usual(role: str, name: str) -> bool:
    """Say whether a name is a usual one for "id", "src" or "dst"."""
    return _usual_column(role, [name]) is not None


def is_unnamed_index(name: str) -> bool:
    """Say whether a name is what pandas gives to an index that has none."""
    return bool(re.fullmatch(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__", name))


def _candidates(header: list[str], row_labels: Sequence[int]) -> list[int]:
    """Return the columns that may hold the ends of edges, the likelier first."""
    named = [index for index, name in enumerate(header) if not is_unnamed_index(name)]
    if len(named) < 2:
        return list(range(len(header)))
    keys = [index for index in row_labels if index in named]
    if len(keys) == 2:
        named = [*keys, *(index for index in named if index not in keys)]
    first = [header[index] for index in named[:3]]
    if len(first) == 3 and normal_name(first[0]) == "id" and all(map(meanings.is_end, first[1:])):
        named = named[1:]  # The edge's own id.
    likely = [index for index in named if not meanings.is_attribute(header[index])]
    return likely if len(likely) > 1 else named


def _guess_ends(
    header: list[str], pool: list[int], usual: list[int | None]
) -> tuple[list[int | None], bool]:
    """Return what the names show of the ends, when one has no usual name, and any doubt."""
    first = pool[:2]
    lone = next((index for index in usual if index is not None), None)
    pair = meanings.find_pair({index: header[index] for index in pool[:50]})
    if pair and {*pair} & {*first}:
        return [*pair], False
    if lone is not None and (lone in first or len(first) < 2):
        return usual, False
    if lone is None and all(meanings.is_id(header[index]) for index in first):
        return [None, None], False
    passed = sum(not is_unnamed_index(name) for name in header[: max(first, default=0)]) > 1
    ids = sum(meanings.is_id(header[index]) for index in pool[:50])
    return [None, None], bool(pair) or lone is not None or passed or ids > 1


def _usual_column(role: str, cells: list[str]) -> int | None:
    short = [cell.strip() if len(cell) < _LONGEST_NAME else "" for cell in cells]
    for index, cell in enumerate(short):
        if ":" in cell and _MARKED[role].fullmatch(cell):
            return index
    bare = [re.sub(r"[\W_]", "", cell.lower()) for cell in short]
    return next((bare.index(name) for name in _USUAL[role] if name in bare), None)

"""Read one node or edge table: number its ids, and collect its features."""

import re
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import pyarrow as pa

from khop.errors import DGLError
from khop.io.files import PathLike
from khop.io.scratch import Spool
from khop.tables import cells, naming
from khop.tables.columns import ArrayColumn, TableColumn
from khop.tables.lists import ListColumn, is_json
from khop.tables.rows import Rows, warn
from khop.tables.sniffing import HEADER_ADVICE
from khop.tables.spec import EdgeTable, NodeTable
from khop.tables.times import BorrowedTimes
from khop.tables.vocabulary import Vocabulary

Columns = dict[str, TableColumn | ArrayColumn | ListColumn | BorrowedTimes]
Watch = Callable[[Rows], None]
"""Is shown a table after each batch."""

_ARRAY_KEY = "feat"
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def _unwatched(rows: Rows) -> None:
    pass


def read_nodes(
    table: NodeTable, scratch: IO[bytes], watch: Watch = _unwatched
) -> tuple[Vocabulary, Columns]:
    """Return the ids, numbered by their rows, and the features."""
    if table.path is None and table.features is not None:
        if is_json(table.features):
            lists = ListColumn(table.features)
            return Vocabulary(lists.ids), {_ARRAY_KEY: lists}
        array = ArrayColumn(table.features)
        return Vocabulary(pa.array(np.arange(array.count))), {_ARRAY_KEY: array}
    rows, ids = Rows(table), Vocabulary()

    def number(start: int, words: list[Any]) -> None:
        codes = ids.add(words[0])
        if len(ids) < start + len(codes):
            at = int(np.argmax(codes != start + np.arange(len(codes))))
            problem = (
                f"the id {words[0][at].as_py()!r} repeats {rows.place(codes[at], start + at)}."
            )
            raise rows.error(start + at, rows.id_columns[0], problem)

    columns = _read(rows, number, scratch, watch)
    if table.features is not None:
        add_features(columns, rows, ids.words)
    warn_of_totals(rows, ids.words)
    return ids, columns


def read_ids(path: PathLike) -> list[str]:
    """Return the ids in a table of nodes, in their order. They may repeat."""
    advice, ids = "start with a row 'id'", list[str]()
    try:
        rows = Rows(NodeTable(path))
    except DGLError as error:
        # No option comes with this table.
        raise DGLError(str(error).replace(HEADER_ADVICE, advice)) from None
    first = rows.header[rows.id_columns[0]]
    if len(rows.header) == 1 and rows.separator and first and not naming.is_usual("id", first):
        raise DGLError(f"{rows.path}: {first!r} may be a header or an id; {advice}.")
    for start, batch in rows:
        ids += _ids_in(rows, start, batch)[0].cast(pa.large_string()).to_pylist()
    if not ids:
        raise DGLError(f"{rows.path} has a header, but no ids.")
    return ids


def warn_of_totals(rows: Rows, ids: pa.Array) -> None:
    """Point out a last row whose id is "Total" or the like."""
    if len(ids) > 1 and _TOTAL.fullmatch(last := str(ids[-1].as_py())):
        warn(f"{rows.place(len(ids) - 1)}: {last!r} is read as a node. Remove a row of totals.")


def read_edges(
    rows: Rows,
    ids: list[Vocabulary],
    closed: list[bool],
    scratch: IO[bytes],
    watch: Watch = _unwatched,
) -> tuple[Spool, Columns]:
    """Return both ends' numbers in pieces (2, K), and the features. No ``closed`` type grows."""
    if rows.ids_are_doubtful:
        src, dst = (rows.names[position] for position in rows.id_columns)
        warn(f'{rows.path}: edges lead from {src!r} to {dst!r}. If not, pass "src" and "dst".')
    ends = Spool(scratch)

    def number(start: int, words: list[Any]) -> None:
        codes = np.stack([(ids[x].find if closed[x] else ids[x].add)(words[x]) for x in (0, 1)])
        if codes.min() < 0:
            at, side = map(int, np.argwhere(codes.T < 0)[0])
            problem = f"the node {words[side][at].as_py()!r} is not in the node table."
            raise rows.error(start + at, rows.id_columns[side], problem)
        ends.add(codes)

    columns = _read(rows, number, scratch, watch)
    if rows.table.features is not None:
        add_features(columns, rows, None)
    return ends, columns


def _read(
    rows: Rows, number: Callable[[int, list[Any]], None], scratch: IO[bytes], watch: Watch
) -> Columns:
    """Give ``number`` each batch's first index and its ids, and return the other columns."""
    for position in rows.id_columns:
        if (role := rows.kinds.get(position)) in cells.ROLES:
            name = rows.names[position]
            raise DGLError(f"{rows.path}: the column {name!r} cannot hold both ids and {role}s.")
    features = {
        position: TableColumn(rows, position, scratch)
        for position in feature_positions(rows, rows.id_columns)
    }
    for start, batch in rows:
        number(start, _ids_in(rows, start, batch))
        for position, column in features.items():
            column.add(start, batch[position])
        watch(rows)
    return {rows.names[position]: column for position, column in features.items()}


def _ids_in(rows: Rows, start: int, batch: list[Any]) -> list[Any]:
    words = []
    for position in rows.id_columns:
        try:
            words.append(cells.as_ids(batch[position]))
        except cells.BadCellError as bad:
            raise rows.error(start + bad.index, position, bad.problem) from None
    return words


def feature_positions(rows: Rows, id_columns: list[int]) -> list[int]:
    """Return the columns that hold neither ids nor a saved index."""
    left_out = {*rows.row_numbers} - {*id_columns, *rows.kinds}
    for position in left_out:
        warn(f"{rows.path}: the column {rows.names[position]!r} is a saved index, and is left out.")
    return sorted({*range(len(rows.names))} - {*id_columns} - left_out)


def add_features(columns: Columns, rows: Rows, ids: pa.Array) -> None:
    """Add the file that a table's option "features" names, once its rows have been read."""
    if _ARRAY_KEY in columns:
        raise DGLError(f'{rows.path} has a column "feat", the name that "features" would take.')
    columns[_ARRAY_KEY] = _features(rows, ids)


def _features(rows: Rows, ids: pa.Array) -> ArrayColumn | ListColumn:
    path = rows.table.features
    if not isinstance(rows.table, EdgeTable) and is_json(path):
        return ListColumn(path, ids)
    array = ArrayColumn(path)
    if array.count != rows.count:
        raise DGLError(f"{path} has {array.count} rows, but {rows.path} has {rows.count}.")
    return array

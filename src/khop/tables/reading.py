"""Read one node or edge table: number its ids, and collect its features."""

import re
from typing import IO

import numpy as np
import pyarrow as pa

from khop.errors import DGLError
from khop.tables import cells
from khop.tables.columns import ArrayColumn, TableColumn
from khop.tables.lists import ListColumn, is_json
from khop.tables.rows import Rows, warn
from khop.tables.spec import EdgeTable, NodeTable
from khop.tables.times import BorrowedTimes
from khop.tables.vocabulary import Vocabulary

Columns = dict[str, TableColumn | ArrayColumn | ListColumn | BorrowedTimes]

_ARRAY_KEY = "feat"
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def read_nodes(table: NodeTable, ids: Vocabulary, scratch: IO[bytes]) -> Columns:
    """Number the nodes, in an empty vocabulary, by their rows; return their features."""
    if table.path is None and table.features is not None:
        if is_json(table.features):
            lists = ListColumn(table.features)
            ids.words = lists.ids
            return {_ARRAY_KEY: lists}
        array = ArrayColumn(table.features)
        ids.words = pa.array(np.arange(array.count)).cast(pa.large_string())
        return {_ARRAY_KEY: array}
    rows = Rows(table)
    (codes,), columns = _read(rows, [ids], scratch)
    repeats = np.flatnonzero(codes != np.arange(len(codes)))
    if len(repeats):
        index, first = int(repeats[0]), int(codes[repeats[0]])
        problem = f"the id {ids.words[first].as_py()!r} repeats {rows.place(first, index)}."
        raise rows.error(index, rows.id_columns[0], problem)
    warn_of_totals(rows, ids.words)
    return columns


def warn_of_totals(rows: Rows, ids: pa.Array) -> None:
    """Point out a last row whose id is "Total" or the like."""
    if len(ids) > 1 and _TOTAL.fullmatch(last := str(ids[-1].as_py())):
        warn(f"{rows.place(len(ids) - 1)}: {last!r} is read as a node. Remove a row of totals.")


def read_edges(
    rows: Rows, ids: list[Vocabulary], closed: list[bool], scratch: IO[bytes]
) -> tuple[list[np.ndarray], Columns]:
    """Return the numbers (E,) of both ends, and the features. A ``closed`` type gains no node."""
    known = [len(vocabulary.words) for vocabulary in ids]
    if rows.ids_are_doubtful:
        src, dst = (rows.names[position] for position in rows.id_columns)
        warn(f'{rows.path}: edges lead from {src!r} to {dst!r}. If not, pass "src" and "dst".')
    ends, columns = _read(rows, ids, scratch)
    unknown = [
        (int(np.argmax(codes >= known[side])), side)
        for side, codes in enumerate(ends)
        if closed[side] and len(codes) and codes.max() >= known[side]
    ]
    if unknown:
        index, side = min(unknown)
        word = ids[side].words[ends[side][index]].as_py()
        problem = f"the node {word!r} is not in the node table."
        raise rows.error(index, rows.id_columns[side], problem)
    return ends, columns


def _read(
    rows: Rows, vocabularies: list[Vocabulary], scratch: IO[bytes]
) -> tuple[list[np.ndarray], Columns]:
    for position in rows.id_columns:
        if (role := rows.kinds.get(position)) in cells.ROLES:
            name = rows.names[position]
            raise DGLError(f"{rows.path}: the column {name!r} cannot hold both ids and {role}s.")
    features = {
        position: TableColumn(rows, position, scratch)
        for position in feature_positions(rows, rows.id_columns)
    }
    codes: list[list[np.ndarray]] = [[np.empty(0, np.int32)] for _ in vocabularies]
    for start, batch in rows:
        for position, vocabulary, found in zip(rows.id_columns, vocabularies, codes, strict=True):
            try:
                vocabulary.add(cells.as_ids(batch[position]), found)
            except cells.BadCellError as bad:
                raise rows.error(start + bad.index, position, bad.problem) from None
        for position, column in features.items():
            column.add(start, batch[position])
    for vocabulary in vocabularies:
        vocabulary.flush()
    columns: Columns = {rows.names[position]: column for position, column in features.items()}
    if rows.table.features is not None:
        add_features(columns, rows, vocabularies[0].words)
    return [np.concatenate(codes.pop(0)) for _ in vocabularies], columns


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

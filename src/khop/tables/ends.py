"""Check that the ends of an edge table are what the user would take them for."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from khop.core.names import DEFAULT_ETYPE
from khop.errors import DGLError
from khop.tables import meanings, naming
from khop.tables.cells import GAPS, is_text
from khop.tables.columns import TableColumn
from khop.tables.reading import Columns
from khop.tables.rows import Rows, warn
from khop.tables.spec import EdgeTable


def check_ends(
    rows: Rows, ends: Iterable[np.ndarray], columns: Columns, ids: Any, has_node_table: bool
) -> None:
    """Refuse to merge two types that are numbered alike, and point out a likelier destination."""
    table = rows.table
    assert isinstance(table, EdgeTable)
    if table.etype != DEFAULT_ETYPE:
        return
    source, destination = (rows.header[index] for index in rows.id_columns)
    sureness = 3 if rows.ends_differ else meanings.how_distinct(source, destination)
    is_guess = table.dst is None and not naming.is_usual("dst", destination)
    named = {
        name: column
        for name, column in columns.items()
        if isinstance(column, TableColumn) and column.kind == "category" and is_guess
    }
    if not (sureness or named):
        return
    is_source, is_destination = np.zeros((2, len(ids)), bool)
    for src, dst in ends:
        is_source[src] = is_destination[dst] = True
    shared = ids.filter(is_source & is_destination)
    numbers = shared.filter(pc.ascii_is_decimal(shared))
    if sureness and len(numbers):
        message = (
            f"{rows.path}: {source!r} and {destination!r} seem to number two types of nodes, and "
            f"{numbers[0].as_py()} is in both. Name the types with "
            "etype=(source, name, destination), giving one name twice if the nodes are of one type."
        )
        if sureness > 1 + has_node_table:
            raise DGLError(message)
        if not has_node_table or sureness > 1:
            warn(message)
    for name, column in named.items() if not len(shared) else ():
        values = column.values()
        if 2 * pc.is_in(values, ids.filter(is_source)).true_count >= max(1, len(values)):
            warn(
                f"{rows.path}: the destinations are read from {rows.names[rows.id_columns[1]]!r}, "
                f'but it is {name!r} that shares ids with the sources. Name them with "dst".'
            )
            return


def warn_of_odd_ids(ids: Any) -> None:
    """Without a node table, nothing else would show ids that were saved as floats, or are gaps."""
    if not is_text(ids):
        return
    odd = ids.filter(pc.invert(pc.ascii_is_decimal(ids)))
    pointed = odd.filter(pc.match_substring_regex(odd, r"^\d+\.0$"))
    twins = pointed.filter(pc.is_in(pc.utf8_slice_codeunits(pointed, 0, -2), ids))
    if len(twins):
        word = twins[0].as_py()
        warn(f"The ids {word!r} and {word[:-2]!r} are two nodes.")
    if 0 < len(odd) <= len(GAPS) and pc.all(pc.is_in(pc.ascii_lower(odd), pa.array(GAPS))).as_py():
        warn(f"The id {odd[0].as_py()!r} is a node, though it looks like a gap among numbers.")

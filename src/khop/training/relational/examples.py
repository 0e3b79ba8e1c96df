"""The rows to predict, each at its time: from a table of targets, or from their own table."""

import dataclasses
import tempfile
from typing import IO, Any, NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from khop.errors import DGLError
from khop.tables import NodeTable, keys
from khop.tables.cells import MISSING_TIME, BadCellError, parse_time
from khop.tables.columns import TableColumn
from khop.tables.naming import normal_name
from khop.tables.reading import feature_positions
from khop.tables.rows import Rows
from khop.training.database import NEVER, Table
from khop.training.defaults import TIME_NAME
from khop.training.options import Options
from khop.training.report import listed
from khop.training.source import Side

_TITLE = "The table of targets"


class Examples(NamedTuple):
    """K targets.

    Attributes:
        rows: Their rows (K,) in the table.
        times: Their times (K,), if they have any.
        side: Their own columns, such as the label and the split.
        at: The column of that which holds the times.
        splits: Their splits (K,), if khop has made them.
    """

    rows: Tensor
    times: Tensor | None
    side: Side
    at: str | None = None
    splits: Tensor | None = None


def side_of(columns: dict[str, Tensor], kinds: dict[str, str], names: dict[str, Any]) -> Side:
    """Return the columns of some targets, where those with ``names`` hold codes."""
    count = len(next(iter(columns.values()), ()))
    return Side("target", _TITLE, count, kinds, columns, names.__getitem__)


def read_examples(given: Any, table: Table, options: Options, is_training: bool) -> Examples:
    """Read a table of targets. For predictions it may lack the column ``options.at``."""
    spec = given if isinstance(given, NodeTable) else NodeTable(given)
    names = Rows(spec).names
    key = next((x for x in (spec.id, table.key, "id") if x is not None and x in names), spec.id)
    if key is None:
        raise DGLError(
            f"{_TITLE} needs a column {table.key or 'id'!r} that names rows of {table.name!r}; its "
            f"columns: {listed(names, 30)}."
        )
    at = options.at and normal_name(options.at)
    if at and at not in names and is_training:
        raise DGLError(f"{_TITLE} has no column {options.at!r}; its columns: {listed(names, 30)}.")
    others = [x for x in names if x not in (key, normal_name(options.label or ""))]
    timed = [at] if at in names else [x for x in others if TIME_NAME.fullmatch(x)]
    kinds = {**dict.fromkeys(timed, "time"), **spec.columns}
    rows = Rows(dataclasses.replace(spec, id=key, columns=kinds))
    with tempfile.TemporaryFile() as scratch:
        found, read = _read(rows, table, scratch)
        schemes = {
            name: x for name, column in read.items() if len(found) and (x := column.finish())
        }
        columns = {x: torch.cat([*read[x].pieces()]).to(schemes[x].dtype) for x in schemes}
    if is_training and (label := normal_name(str(options.label))) in read.keys() - columns.keys():
        raise DGLError(f"{_TITLE} has no label in its column {label!r}.")
    kinds = {name: str(read[name].kind) for name in columns}
    side = side_of(columns, kinds, {name: read[name].categories for name in columns})
    side.count = len(found)
    timed = [at] if at in names else [x for x in others if kinds.get(x) == "time" or x in timed]
    if len(timed) > 1:
        raise DGLError(f"{_TITLE} has several times: {listed(timed)}. Name one with --at.")
    if not timed:
        return Examples(found, None, side)
    times = columns.get(timed[0], torch.full((len(found),), MISSING_TIME))
    if (times == MISSING_TIME).any():
        raise rows.error(int(times.argmin()), names.index(timed[0]), "the target has no time.")
    return Examples(found, times, side, timed[0])


def _read(rows: Rows, table: Table, scratch: IO[bytes]) -> tuple[Tensor, dict[str, TableColumn]]:
    """Return the rows (K,) of ``table`` that the targets name, and their other columns."""
    (key,), pieces = rows.id_columns, [pa.array([], pa.int64())]
    columns = {x: TableColumn(rows, x, scratch) for x in feature_positions(rows, [key])}
    for start, batch in rows:
        try:
            pieces.append(keys.as_keys(batch[key]))
        except BadCellError as bad:
            raise rows.error(start + bad.index, key, bad.problem) from None
        for position, column in columns.items():
            column.add(start, batch[position])
    words = keys.joined(pieces)
    found = torch.from_numpy(keys.find_rows(words, table.ids.words)).long()
    if len(found) and found.min() < 0:
        word = words[first := int(found.argmin())].as_py()
        problem = f"{str(word)!r} is not in the table {table.name!r}."
        raise rows.error(first, key, "the key is missing." if word is None else problem)
    return found, {rows.names[position]: column for position, column in columns.items()}


def own_examples(table: Table, rows: Tensor, options: Options) -> Examples:
    """Return ``rows`` (K,) with their table's own label and split, where it has them."""
    names = [x for x in (options.label, options.split) if x and x in table.side.kinds]
    columns = {name: table.columns[name][rows] for name in names}
    kinds = {name: table.side.kinds[name] for name in names}
    side = side_of(columns, kinds, {name: table.side.names(name) for name in names})
    side.count = len(rows)
    return Examples(rows, None, side)


def dated_by_rows(examples: Examples, table: Table) -> Examples:
    """Give each target the time of its own row."""
    if ((times := table.times[examples.rows]) == NEVER).any():
        word = table.ids.words[int(examples.rows[times.argmax()])].as_py()
        raise DGLError(
            f"The row {word!r} of {table.name!r} is a target, but has no time in {table.time!r}."
        )
    return examples._replace(times=times)


def seeds_of(rows: Tensor, times: Tensor, until: int) -> Tensor:
    """Return seeds (K, 3): each a row, its time, and the latest time that it may see."""
    return torch.stack([rows, times, times.clamp(max=until)], 1)


def until_of(text: Any) -> int:
    """Return the latest time that ``--until`` lets anything see."""
    return NEVER - 2 if text is None else parse_time(text)


def existing(table: Table, until: int) -> Tensor:
    """Return the rows (K,) that have a time up to ``until``, or need none."""
    return (table.times <= until).nonzero()[:, 0]

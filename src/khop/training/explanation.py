"""An explanation, and the search for the inputs that belong in one."""

import heapq
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from torch import Tensor

from khop.io.files import PathLike, replacing
from khop.tables.cells import MISSING_TIME
from khop.training import plot
from khop.training.source import Side

OWN, AROUND, NEIGHBOUR = "column", "neighbours' column", "neighbour"
_MOST_GROUPS, _BRANCHES, _MOST_REFINED = 48, 4, 24
_LONGEST_VALUE = 60
_SCHEMA = pa.schema(
    {
        "kind": pa.string(),
        "name": pa.string(),
        "value": pa.string(),
        "hops": pa.int64(),
        "effect": pa.float64(),
    }
)


class Explanation:
    """Why a run predicts what it does for one item.

    Attributes:
        subject: What the effects are changes of, such as the probability of the predicted class.
        table: The columns and then the neighbours, each strongest first. ``kind`` is "column",
            "neighbours' column" or "neighbour", and ``name`` the column's name or the node's id.
            ``value`` is the item's own cell, or a neighbour's in the column that matters most.
            ``effect`` is how much that input adds to the subject, beside a typical one.
    """

    def __init__(self, title: str, subject: str, rows: Sequence[Sequence[Any]]) -> None:
        named = [dict(zip(_SCHEMA.names, row, strict=True)) for row in rows]
        self._title, self.subject = title, subject
        self.table = pa.Table.from_pylist(named, _SCHEMA)

    def __repr__(self) -> str:
        lines = [f"{self._title}: what adds to {self.subject}"]
        for row in self.table.to_pylist():
            value = "" if row["value"] is None else f" ({row['value']})"
            lines.append(f"{row['effect']:+10.4f}  {row['kind']:<18}  {row['name']}{value}")
        return "\n".join(lines)

    def _repr_png_(self) -> bytes:
        return plot.explanation(self._title, self.subject, self.table.to_pylist(), NEIGHBOUR)

    def draw(self, path: PathLike) -> None:
        """Write a PNG picture of the columns and of the neighbours."""
        with replacing(Path(path)) as file:
            file.write(self._repr_png_())


def strongest(players: Sequence[int], effect: Callable[[list[int]], float]) -> dict[int, float]:
    """Return the ``effect`` of single players. Of many, only strong groups are looked into."""
    found: dict[int, float] = {}
    waiting: list[tuple[float, list[int]]] = []

    def look_into(group: Sequence[int], count: int) -> None:
        for part in (list(group[start::count]) for start in range(min(count, len(group)))):
            if len(part) == 1:
                found[part[0]] = effect(part)
            else:
                heapq.heappush(waiting, (-abs(effect(part)), part))

    look_into(players, _MOST_GROUPS)
    for _ in range(_MOST_REFINED):
        if waiting:
            look_into(heapq.heappop(waiting)[1], _BRANCHES)
    return found


def best(effects: dict[int, float], top: int) -> dict[int, float]:
    """Return the ``top`` of those ``effects`` that are not nil, strongest first."""
    ranked = sorted((x for x in effects if abs(effects[x]) > 1e-6), key=lambda x: -abs(effects[x]))
    return {player: effects[player] for player in ranked[:top]}


def shown_cells(side: Side, column: str, rows: Tensor) -> str | None:
    """Return the cells of ``rows`` (K,) as text, if each is a single value."""
    if side.kinds[column] in ("vector", "set"):
        return None
    cells = side.cells(column, rows).to_pylist()
    if side.kinds[column] == "time":
        cells = [None if cell == MISSING_TIME else cell for cell in cells]
        cells = pa.array(cells, pa.timestamp("us")).to_pylist()
    words = [
        f"{x:.6g}" if isinstance(x, float) else "empty" if x is None else str(x) for x in cells
    ]
    return ", ".join(words)[:_LONGEST_VALUE]

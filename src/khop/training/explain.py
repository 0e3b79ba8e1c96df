"""The columns and the neighbours behind one prediction."""

import bisect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from khop.io.files import PathLike, replacing
from khop.training import plot
from khop.training.attribution import Part, Trial, strongest
from khop.training.blend import Candidate
from khop.training.encoder import DERIVED
from khop.training.tasks import Task
from khop.training.view import Surroundings

OWN, AROUND, NEIGHBOUR = "column", "neighbours' column", "neighbour"
# A larger reach is thinned past the first hop, since it is worked through hundreds of times.
_MOST_EDGES, _THINNED_FANOUT = 50_000, 8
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

    def __init__(self, title: str, subject: str, table: pa.Table) -> None:
        self._title, self.subject, self.table = title, subject, table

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


def explain(task: Task, model: Candidate, item: Tensor, top: int) -> Explanation:
    """Explain the prediction for ``item`` (1, ...) by the ``top`` columns and neighbours.

    An effect is the mean of two changes: on taking an input from all, and on giving it to none.
    """
    ends = task.ends(item).flatten()
    near = Surroundings(task.view, ends, [-1] * model.hops)
    place, unit, subject = task.explained(task.answers(model.answering(near), near, item)[0])
    if near.num_edges > _MOST_EDGES:
        near = Surroundings(task.view, ends, [*[_THINNED_FANOUT] * (model.hops - 1), -1])
    trial, own = Trial(task, model, item, near), near.counts[0]

    def effects(
        cleared: list[Tensor], mark: Callable[[list[Tensor], list[int], bool], None]
    ) -> Callable[[list[int]], float]:
        """``cleared`` are the masks without any player, and ``mark`` sets some players in masks."""
        spread = float((trial.answers(*trial.everything()) - trial.answers(*cleared))[0, place])

        def effect(group: list[int]) -> float:
            without, alone = [*trial.everything()], [mask.clone() for mask in cleared]
            mark(without, group, False)
            mark(alone, group, True)
            return (
                unit
                * (spread + float((trial.answers(*alone) - trial.answers(*without))[0, place]))
                / 2
            )

        return effect

    players = [
        (part, is_own) for part in trial.parts for is_own in (True, False)[: 2 - part.of_items]
    ]

    def mark_columns(masks: list[Tensor], group: list[int], is_kept: bool) -> None:
        for part, is_own in map(players.__getitem__, group):
            masks[part.of_items][slice(own) if is_own else slice(own, None), part.column] = is_kept

    def mark_nodes(masks: list[Tensor], group: list[int], is_kept: bool) -> None:
        masks[0][group] = is_kept

    nothing, alone = [~mask for mask in trial.everything()], [*trial.everything()]
    # What is known at an item's ends is taken away there.
    nothing[1][:, -2:], alone[0][own:] = True, False
    columns = _best(strongest(range(len(players)), effects(nothing, mark_columns)), top)
    of_nodes = effects(alone, mark_nodes)
    nodes = strongest(range(own, near.counts[1]), of_nodes) | strongest(
        range(near.counts[1], near.counts[-1]), of_nodes
    )
    telling = next((players[x][0] for x in columns if not players[x][1]), None)
    rows: list[tuple[Any, ...]] = []
    for (part, is_own), effect in ((players[x], effect) for x, effect in columns.items()):
        value = _value(task, part, item if part.of_items else ends) if is_own else None
        rows.append((OWN if is_own else AROUND, part.name, value, None, effect))
    for node, effect in _best(nodes, top).items():
        value = telling and _value(task, telling, near.nodes[node : node + 1])
        name, hops = (
            str(task.source.ids[int(near.nodes[node])].as_py()),
            bisect.bisect_right(near.counts, node),
        )
        rows.append(
            (NEIGHBOUR, name, telling and value and f"{telling.name}: {value}", hops, effect)
        )
    table = pa.Table.from_pylist(
        [dict(zip(_SCHEMA.names, row, strict=True)) for row in rows], _SCHEMA
    )
    return Explanation(
        " to ".join(map(str, task.source.ids.take(ends.numpy()).to_pylist())), subject, table
    )


def _best(effects: dict[int, float], top: int) -> dict[int, float]:
    ranked = sorted((x for x in effects if abs(effects[x]) > 1e-6), key=lambda x: -abs(effects[x]))
    return {player: effects[player] for player in ranked[:top]}


def _value(task: Task, part: Part, rows: Tensor) -> str | None:
    """Return the cells of ``rows`` (K,) as text, if the input is a stored column of single values."""
    column = None if part.column < 0 else task.plan.encoders[part.of_items].columns[part.column]
    if column is None or column.kind in (DERIVED, "vector", "set"):
        return None
    cells = (task.source.edges if part.of_items else task.source.nodes).cells(column.name, rows)
    if column.kind == "time":
        cells = pa.array(
            [None if x == torch.iinfo(torch.int64).min else x for x in cells.to_pylist()],
            pa.timestamp("us"),
        )
    words = [
        f"{x:.6g}" if isinstance(x, float) else "empty" if x is None else str(x)
        for x in cells.to_pylist()
    ]
    return ", ".join(words)[:_LONGEST_VALUE]

"""The columns and the neighbours behind one prediction."""

import bisect
from collections.abc import Callable
from typing import Any

from torch import Tensor

from khop.training.attribution import Items, Part, Trial
from khop.training.blend import Candidate
from khop.training.encoder import DERIVED
from khop.training.explanation import (
    AROUND,
    NEIGHBOUR,
    OWN,
    Explanation,
    best,
    shown_cells,
    strongest,
)
from khop.training.view import Surroundings

# A larger reach is thinned past the first hop, since it is worked through hundreds of times.
_MOST_EDGES, _THINNED_FANOUT = 50_000, 8


def explain(task: Items, model: Candidate, item: Tensor, top: int) -> Explanation:
    """Explain the prediction for ``item`` (1, ...) by the ``top`` columns and neighbours.

    An effect is the mean of two changes: on taking an input from all, and on giving it to none.
    """
    source, ends = task.view.source, task.ends(item).flatten()
    near = Surroundings(task.view, ends, [-1] * model.hops)
    answer = model.answering(near)(ends[None], task.own(item, near))[0]
    place, unit, subject = task.explained(answer)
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
    columns = best(strongest(range(len(players)), effects(nothing, mark_columns)), top)
    of_nodes = effects(alone, mark_nodes)
    nodes = strongest(range(own, near.counts[1]), of_nodes) | strongest(
        range(near.counts[1], near.counts[-1]), of_nodes
    )
    telling = next((players[x][0] for x in columns if not players[x][1]), None)
    rows: list[tuple[Any, ...]] = []
    for (part, is_own), effect in ((players[x], effect) for x, effect in columns.items()):
        value = _value(task, part, item if part.of_items else ends) if is_own else None
        rows.append((OWN if is_own else AROUND, part.name, value, None, effect))
    for node, effect in best(nodes, top).items():
        value = telling and _value(task, telling, near.nodes[node : node + 1])
        name, hops = source.name_of(int(near.nodes[node])), bisect.bisect_right(near.counts, node)
        rows.append(
            (NEIGHBOUR, name, telling and value and f"{telling.name}: {value}", hops, effect)
        )
    return Explanation(" to ".join(map(source.name_of, ends.tolist())), subject, rows)


def _value(task: Items, part: Part, rows: Tensor) -> str | None:
    column = None if part.column < 0 else task.plan.encoders[part.of_items].columns[part.column]
    if column is None or column.kind == DERIVED:
        return None
    source = task.view.source
    return shown_cells(source.edges if part.of_items else source.nodes, column.name, rows)

"""The columns, links and rows behind a database's predictions. Each is taken away in turn."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop.training.blend import Blend
from khop.training.database import Link
from khop.training.explanation import (
    AROUND,
    NEIGHBOUR,
    OWN,
    Explanation,
    best,
    shown_cells,
    strongest,
)
from khop.training.labels import Label
from khop.training.relational.routes import Route, all_of
from khop.training.relational.scene import Hidden, Scene, Visit

_SAMPLED_SEEDS = 64


class Part(NamedTuple):
    """One input: a column of ``table``, or all that its ``link`` leads to."""

    table: str
    column: str
    link: Link | None = None

    @property
    def name(self) -> str:
        """What the user calls it."""
        return f"{self.table} via {self.column}" if self.link else f"{self.table}.{self.column}"


def parts_of(scene: Scene) -> list[Part]:
    """List the inputs."""
    relations = scene.relations
    parts = [Part(x[0], x[1], Link(*x)) for x in relations.links]
    for table, encoder in scene.encoders.items():
        parts += [
            Part(table, x) for x in (*(x.name for x in encoder.columns), *relations.dates[table])
        ]
    return parts


def _without(parts: list[Part]) -> Hidden:
    return Hidden({x[:2] for x in parts if not x.link}, {x.link for x in parts if x.link})


def importances(scene: Scene, model: Blend, label: Label, seeds: Tensor) -> dict[str, float]:
    """Return, by input, how far answers move on average without it. The strongest come first."""
    seeds, parts = seeds[:: max(len(seeds) // _SAMPLED_SEEDS, 1)], parts_of(scene)
    usual = model.answering(scene)(seeds)

    def effect(group: list[int]) -> float:
        answers = model.answering(scene.without(_without([parts[x] for x in group])))(seeds)
        return float((answers - usual).abs().amax(1).mean())

    found, unit = strongest(range(len(parts)), effect), label.explained(usual[0])[1]
    return {parts[x].name: unit * effect for x, effect in best(found, len(found)).items()}


def _rows_in(visit: Visit, hops: int, found: dict[tuple[str, int], int]) -> None:
    for row in visit.rows.tolist():
        found[visit.route.table, row] = min(found.get((visit.route.table, row), hops), hops)
    for below in visit.below:
        _rows_in(below, hops + 1, found)


def explain(
    scene: Scene, model: Blend, routes: list[Route], label: Label, seed: Tensor, top: int
) -> Explanation:
    """Explain the answer for ``seed`` (1, 3) by the ``top`` inputs and rows along ``routes``."""
    usual, parts, tables = model.answering(scene)(seed)[0], parts_of(scene), scene.database.tables
    (place, unit, subject), own = label.explained(usual), scene.relations.tables[0]

    def effects(hide: Callable[[list[int]], Hidden]) -> Callable[[list[int]], float]:
        def effect(group: list[int]) -> float:
            return unit * float(
                (usual - model.answering(scene.without(hide(group)))(seed)[0])[place]
            )

        return effect

    hops: dict[tuple[str, int], int] = {}
    for route in routes:
        _rows_in(scene.visit(route, seed), 0, hops)
    reached = [row for row in hops if hops[row]]

    def without_rows(group: list[int]) -> Hidden:
        rows = [reached[x] for x in group]
        return Hidden(rows={x: torch.tensor([y for z, y in rows if z == x]) for x, _ in rows})

    of_parts = effects(lambda group: _without([parts[x] for x in group]))
    columns = best(strongest(range(len(parts)), of_parts), top)
    is_seen = bool(tables[own].times[seed[0, 0]] <= seed[0, 2])
    is_reached_again = any(x.table == own for route in routes for x in all_of(route)[1:])
    lines: list[tuple[Any, ...]] = []
    for part, effect in ((parts[x], effect) for x, effect in columns.items()):
        is_own = part.table == own and not part.link and is_seen
        value = shown_cells(tables[own].side, part.column, seed[:, 0]) if is_own else None
        lines.append(
            (OWN if is_own and not is_reached_again else AROUND, part.name, value, None, effect)
        )
    for at, effect in best(strongest(range(len(reached)), effects(without_rows)), top).items():
        table, row = tables[reached[at][0]], reached[at][1]
        telling = [
            parts[x].column for x in columns if parts[x].table == table.name and not parts[x].link
        ]
        names = dict.fromkeys(filter(None, (table.time, *telling[:1])))
        value = ", ".join(f"{x}: {shown_cells(table.side, x, torch.tensor([row]))}" for x in names)
        name = f"{table.name} {table.ids.words[row].as_py()}"
        lines.append((NEIGHBOUR, name, value or None, hops[reached[at]], effect))
    return Explanation(f"{own} {tables[own].ids.words[int(seed[0, 0])].as_py()}", subject, lines)

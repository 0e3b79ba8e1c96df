"""A database as a target sees it at its time. Both models read it through this alone.

A target sees the rows that name a row if they are earlier than itself, and a row that is named
unless it is later. At its own row's time it also sees the rows of that moment which name it.
"""

import copy
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop.errors import DGLError
from khop.structure import Relation
from khop.tables.cells import MISSING_TIME
from khop.training.database import NEVER, Database, Link
from khop.training.encoder import Encoder, Inputs
from khop.training.messages import ranges
from khop.training.plan import Relations
from khop.training.reading import check_column, encoded
from khop.training.relational.routes import Route

# A table with no more encoded values is encoded whole, once.
_MOST_HELD_VALUES = 1 << 25


class Visit(NamedTuple):
    """The K rows that a route reaches from the A rows above.

    Attributes:
        rows: (K,).
        starts: Where the rows of each one above begin and end (A + 1,). The latest come first.
        inputs: Those of the U distinct rows.
        places: Each row's place (K,) among those.
        ages: How long ago (K, dates) the table's dates were, in microseconds. NaN if not yet.
        counts: Downwards, how many rows there are (A, windows + 1): in each window, and in all.
    """

    route: Route
    rows: Tensor
    starts: Tensor
    inputs: Inputs
    places: Tensor
    ages: Tensor
    counts: Tensor | None
    below: list["Visit"]

    def ranks(self) -> Tensor:
        """Return each row's place (K,) among those of the same row above."""
        return ranges(torch.zeros_like(self.starts[1:]), self.starts.diff())[1]


def grouped(starts: Tensor, members: Tensor, count: int) -> Relation:
    """Return the relation from ``members`` (K,), of ``count``, to groups that ``starts`` cut."""
    return Relation.from_csc(starts, members, None, count)


class Hidden(NamedTuple):
    """What is taken away: ``columns`` as (table, name), ``links``, ``rows`` by table."""

    columns: Collection[tuple[str, str]] = ()
    links: Collection[Link] = ()
    rows: Mapping[str, Tensor] = {}


class Scene:
    """Applies a run's encoders to ``database``, which must have the tables that the run had."""

    def __init__(self, database: Database, relations: Relations, encoders: list[Encoder]) -> None:
        self.database, self.relations, self._hidden = database, relations, Hidden()
        self.encoders = dict(zip(relations.tables, encoders, strict=True))
        self._features: dict[str, Any] = {}
        self._check()
        for name, encoder in self.encoders.items():
            numbers, tokens = encoded(encoder, (table := database.tables[name]).side)
            is_held = table.count * (numbers.shape[1] + tokens.shape[1]) <= _MOST_HELD_VALUES
            self._features[name] = [numbers, tokens], is_held, []

    def _check(self) -> None:
        database, relations = self.database, self.relations
        for name in relations.tables:
            if name not in database.tables:
                raise DGLError(f"{database.title} lacks the table {name!r}, which the run needs.")
            table, time = database.tables[name], relations.times.get(name)
            if table.time != time:
                raise DGLError(
                    f"{table.side.title} has the time {table.time!r}, but the run was trained with "
                    f"{time!r}. Import it with the same schema."
                )
            for column in relations.dates[name]:
                check_column(table.side, column, "time")
        for table_name, column, parent in relations.links:
            if (table_name, column, parent) not in database.links:
                raise DGLError(
                    f"{database.title} lacks the link {column!r} from {table_name!r} to "
                    f"{parent!r}, which the run needs."
                )

    def without(self, hidden: Hidden) -> "Scene":
        """Return this scene with something taken away."""
        scene = copy.copy(self)
        scene._hidden = hidden
        return scene

    def read(self, table: str, rows: Tensor) -> Inputs:
        """Return the inputs of ``rows`` (U,). Row -1 says nothing."""
        (features, is_held, held), encoder = self._features[table], self.encoders[table]
        if is_held and not held:
            held += [feature.read() for feature in features]
        is_row, known = rows >= 0, rows.clamp(min=0)
        parts = [x.index_select(0, known) for x in held] or [x.read(known) for x in features]
        if not is_row.all():
            parts = [part * is_row[:, None] for part in parts]
        if self._hidden.columns:
            names = [(table, column.name) for column in encoder.columns]
            is_kept = torch.tensor(
                [name not in self._hidden.columns for name in names], dtype=torch.bool
            )
            owners = encoder.number_owners, encoder.token_owners
            parts = [part * is_kept[own] for part, own in zip(parts, owners, strict=True)]
        return Inputs(parts[0], parts[1], torch.zeros(len(rows), 0))

    def visit(self, route: Route, seeds: Tensor) -> Visit:
        """Follow ``route`` from ``seeds`` (B, 3), as ``seeds_of`` makes them."""
        rows, times, lasts = seeds.T.contiguous()
        born = self.database.tables[route.table].times[rows]
        # Where `--until` or a lag has set the limit, that moment itself is in the past.
        befores = lasts + (lasts < times)
        shown = rows.where(born <= lasts, -1)
        below = [
            self._down(x, rows, lasts, befores, befores + ((born == times) & (lasts == times)))
            if x.most
            else self._up(x, shown, lasts, befores)
            for x in route.below
        ]
        return self._reached(route, shown, torch.arange(len(rows) + 1), lasts, None, below)

    def _onward(self, route: Route, rows: Tensor, lasts: Tensor, befores: Tensor) -> list[Visit]:
        return [
            self._down(x, rows, lasts, befores, befores)
            if x.most
            else self._up(x, rows, lasts, befores)
            for x in route.below
        ]

    def _is_shown(self, route: Route, rows: Tensor) -> Tensor:
        hidden = self._hidden.rows.get(route.table)
        is_shown = torch.full(rows.shape, route.link not in self._hidden.links)
        return is_shown if hidden is None else is_shown & ~torch.isin(rows, hidden)

    def _up(self, route: Route, above: Tensor, lasts: Tensor, befores: Tensor) -> Visit:
        assert route.link is not None
        rows = self.database.parents(route.link)[above].long()
        is_seen = (above >= 0) & (rows >= 0) & self._is_shown(route, rows)
        if (table := self.database.tables[route.table]).time and table.count:
            is_seen &= table.times[rows] <= lasts
        rows, lasts, befores = rows[is_seen], lasts[is_seen], befores[is_seen]
        below = self._onward(route, rows, lasts, befores)
        return self._reached(route, rows, _starts(is_seen), lasts, None, below)

    def _down(
        self, route: Route, above: Tensor, lasts: Tensor, befores: Tensor, limits: Tensor
    ) -> Visit:
        assert route.link is not None
        timeline = self.database.timeline(route.link)
        windows = self.relations.windows if route.table in self.relations.times else []
        firsts, ends = timeline.spans(above, limits, None)
        stops = [timeline.spans(above, limits, lasts - window - 1)[1] for window in windows]
        counts = torch.stack([*stops, ends], 1) - firsts[:, None]
        owners, places = ranges(firsts, counts[:, -1].clamp(max=route.most))
        rows = timeline.relation.csc().indices[places].long()
        if self._hidden.links or self._hidden.rows:
            is_seen = self._is_shown(route, rows)
            is_within = places[:, None] < (firsts[:, None] + counts)[owners]
            counts.index_add_(0, owners, (is_within & ~is_seen[:, None]).long(), alpha=-1)
            counts *= route.link not in self._hidden.links
            owners, rows = owners[is_seen], rows[is_seen]
        starts, lasts = _starts(owners.bincount(minlength=len(above))), lasts[owners]
        below = self._onward(route, rows, lasts, befores[owners])
        return self._reached(route, rows, starts, lasts, counts.float(), below)

    def _reached(
        self,
        route: Route,
        rows: Tensor,
        starts: Tensor,
        lasts: Tensor,
        counts: Tensor | None,
        below: list[Visit],
    ) -> Visit:
        distinct, places = rows.unique(return_inverse=True)
        table, names = self.database.tables[route.table], self.relations.dates[route.table]
        ages = torch.full((len(rows), len(names)), torch.nan)
        for place, name in enumerate(names):
            if (route.table, name) not in self._hidden.columns:
                dates = table.columns[name][distinct.clamp(min=0)]
                # A date in a row that is seen may still lie ahead, as that of a delivery does.
                dates = dates.masked_fill_((dates == MISSING_TIME) | (distinct < 0), NEVER)[places]
                ages[:, place] = (lasts - dates).float().masked_fill_(dates > lasts, torch.nan)
        inputs = self.read(route.table, distinct)
        return Visit(route, rows, starts, inputs, places, ages, counts, below)


def _starts(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def clock(relations: Relations, seeds: Tensor) -> Tensor:
    """Return what the times of ``seeds`` (B, 3) say (B, X): places in cycles, and the lag."""
    periods = torch.tensor(relations.periods, dtype=torch.int64)
    angles = 2 * torch.pi * (seeds[:, 1:2] % periods) / periods
    lags = (seeds[:, 1:2] - seeds[:, 2:]) / max(relations.windows, default=1)
    return torch.cat(
        [angles.sin(), angles.cos(), lags.log1p()[:, : relations.reads_lag]], 1
    ).float()

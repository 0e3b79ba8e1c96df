"""A database as a target sees it at its time. Both models read it through this alone.

A target sees the rows that name a row if they are earlier than itself, and a row that is named
unless it is later. Rows that take their time from its own row are a part of that, and seen with it.
"""

import copy
import functools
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
# The latest time that a target may see, the first of others' that it may not, and where ages start.
_LAST, _BEFORE, _ORIGIN = range(3)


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

    @functools.cached_property
    def _ticks(self) -> Tensor:
        tables = map(self.database.tables.__getitem__, self.relations.times)
        return torch.cat([table.times.unique() for table in tables]).unique()

    def _moments(self, seeds: Tensor) -> Tensor:
        """Return, for ``seeds`` (B, 3), the times (B, 3) that ``_LAST`` and its kin index."""
        _, times, lasts = seeds.T
        befores, origins = lasts + (lasts < times), times
        if self.relations.reads_lag and len(self._ticks):
            # The data ends long before the target, so ages count from its latest row.
            places = torch.searchsorted(self._ticks, befores) - 1
            origins = self._ticks[places].where(places >= 0, times)
        return torch.stack([lasts, befores, origins], 1)

    def clock(self, seeds: Tensor) -> Tensor:
        """Return what the times of ``seeds`` (B, 3) say (B, X): places in cycles, and the lag."""
        relations, times = self.relations, seeds[:, 1:2]
        periods = torch.tensor(relations.periods, dtype=torch.int64)
        angles = 2 * torch.pi * (times % periods) / periods
        lags = (times - self._moments(seeds)[:, _ORIGIN, None]) / relations.windows[-1]
        return torch.cat([angles.sin(), angles.cos(), lags.log1p()[:, : relations.reads_lag]], 1)

    def visit(self, route: Route, seeds: Tensor) -> Visit:
        """Follow ``route`` from ``seeds`` (B, 3), as ``seeds_of`` makes them."""
        rows, moments, below = seeds[:, 0].contiguous(), self._moments(seeds), []
        shown = rows.where(self.database.tables[route.table].times[rows] <= seeds[:, 2], -1)
        for step in route.below:
            column, time = step.link and step.link.column, self.relations.times.get(step.table, "")
            limits = moments[:, _LAST] + 1 if time.startswith(f"{column}.") else moments[:, _BEFORE]
            is_down = step.most > 0
            below.append(
                self._down(step, rows, moments, limits)
                if is_down
                else self._up(step, shown, moments)
            )
        return self._reached(route, shown, torch.arange(len(rows) + 1), moments, None, below)

    def _onward(self, route: Route, rows: Tensor, moments: Tensor) -> list[Visit]:
        return [
            self._down(x, rows, moments, moments[:, _BEFORE])
            if x.most
            else self._up(x, rows, moments)
            for x in route.below
        ]

    def _is_shown(self, route: Route, rows: Tensor) -> Tensor:
        hidden = self._hidden.rows.get(route.table)
        is_shown = torch.full(rows.shape, route.link not in self._hidden.links)
        return is_shown if hidden is None else is_shown & ~torch.isin(rows, hidden)

    def _up(self, route: Route, above: Tensor, moments: Tensor) -> Visit:
        assert route.link is not None
        rows = self.database.parents(route.link)[above].long()
        is_seen = (above >= 0) & (rows >= 0) & self._is_shown(route, rows)
        if (table := self.database.tables[route.table]).time and table.count:
            is_seen &= table.times[rows] <= moments[:, _LAST]
        rows, moments = rows[is_seen], moments[is_seen]
        below = self._onward(route, rows, moments)
        return self._reached(route, rows, _starts(is_seen), moments, None, below)

    def _down(self, route: Route, above: Tensor, moments: Tensor, limits: Tensor) -> Visit:
        assert route.link is not None
        timeline, limits = self.database.timeline(route.link), limits.contiguous()
        windows = self.relations.windows if route.table in self.relations.times else []
        firsts, ends = timeline.spans(above, limits, None)
        stops = [timeline.spans(above, limits, moments[:, _ORIGIN] - x - 1)[1] for x in windows]
        counts = torch.stack([*stops, ends], 1) - firsts[:, None]
        owners, places = ranges(firsts, counts[:, -1].clamp(max=route.most))
        rows = timeline.relation.csc().indices[places].long()
        if self._hidden.links or self._hidden.rows:
            is_seen = self._is_shown(route, rows)
            is_within = places[:, None] < (firsts[:, None] + counts)[owners]
            counts.index_add_(0, owners, (is_within & ~is_seen[:, None]).long(), alpha=-1)
            counts *= route.link not in self._hidden.links
            owners, rows = owners[is_seen], rows[is_seen]
        starts = _starts(owners.bincount(minlength=len(above)))
        below = self._onward(route, rows, moments := moments.index_select(0, owners))
        return self._reached(route, rows, starts, moments, counts.float(), below)

    def _reached(
        self,
        route: Route,
        rows: Tensor,
        starts: Tensor,
        moments: Tensor,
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
                ages[:, place] = (moments[:, _ORIGIN] - dates).clamp_(min=0)
                ages[:, place].masked_fill_(dates > moments[:, _LAST], torch.nan)
        inputs = self.read(route.table, distinct)
        return Visit(route, rows, starts, inputs, places, ages, counts, below)


def _starts(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))

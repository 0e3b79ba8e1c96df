"""Which tables, links and columns of a database become inputs, judged by the rows training sees."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from khop.errors import DGLWarning
from khop.training import choosing
from khop.training.columns import shuffled_sample
from khop.training.database import Database, Link, Table, is_named
from khop.training.encoder import NAMES, Encoder, fit_encoder
from khop.training.options import Options
from khop.training.relational.examples import Examples
from khop.training.source import Side
from khop.training.splits import TRAIN
from khop.training.targets import Targets

# A link to no more rows than this, such as a status, is also read as a category.
_MOST_NAMED_ROWS = 256


class Chosen(NamedTuple):
    """An encoder and the dates for each table, and why the other columns are left out."""

    encoders: list[Encoder]
    dates: dict[str, list[str]]
    left_out: dict[str, str]


def _is_barred(table: str, column: str, options: Options) -> bool:
    if table == options.of and column in (options.label, options.split):
        return True
    return is_named(options.ignore, table, column)


def followed(database: Database, tables: list[str], options: Options) -> list[Link]:
    """List the links between ``tables`` that the user has not ruled out."""
    links = [x for x in database.links if x.table in tables and x.parent in tables]
    return [link for link in links if not _is_barred(link.table, link.column, options)]


def reachable(database: Database, table: str, options: Options) -> list[str]:
    """List ``table``, and the others that a model can reach from it."""
    allowed = [x for x in database.tables if x == table or not is_named(options.ignore, x)]
    found, links = {table: None}, followed(database, allowed, options)
    for _ in range(max(options.layers, 3)):
        near = [x for x in links if x.table in found or x.parent in found]
        found |= dict.fromkeys(end for link in near for end in link[::2])
    return list(found)


def samples(database: Database, tables: list[str], trained: Tensor) -> dict[str, Tensor]:
    """Return, by table, some of the rows (K,) that the seeds ``trained`` (B, 3) may see."""
    limit, found = (trained[:, 2] + (trained[:, 2] < trained[:, 1])).max(), {}
    for name in tables:
        times = database.tables[name].times
        rows = (times < limit if name != tables[0] else times <= trained[:, 2].max()).nonzero()[
            :, 0
        ]
        found[name] = rows[shuffled_sample(torch.arange(len(rows)))]
    return found


def choose(
    database: Database,
    sampled: Mapping[str, Tensor],
    options: Options,
    examples: Examples,
    targets: Targets,
    seeds: Tensor,
) -> Chosen:
    """Fit the encoders on the ``sampled`` rows of each table."""
    choosing.check_named(database.title, database.names(), options)
    chosen = Chosen([], {}, {})
    for name in examples.side.kinds.keys() - {options.label, options.split, examples.at}:
        chosen.left_out[name] = "it stands among the targets, not in the database"
    for name, rows in sampled.items():
        table = database.tables[name]
        own = _for_table(table, options)
        side, dates = _seen(table, rows, options), [table.time] if table.time else []
        links = {x.column for x in database.links if x.table == name}
        found = choosing.choose_columns(
            _only(side, side.kinds.keys() - links), torch.arange(len(rows)), own, None
        )
        if name == options.of:
            _drop_giveaways(table, found, own, targets, seeds)
        dates += [x for x in found.forms if side.kinds[x] == "time" and x != table.time]
        forms = {x: form for x, form in found.forms.items() if side.kinds[x] != "time"}
        for column in sorted(links & side.kinds.keys()):
            count = len(side.names(column) or ())
            forms |= {column: NAMES} if 1 < count <= min(_MOST_NAMED_ROWS, len(rows) // 10) else {}
        chosen.encoders.append(
            fit_encoder(side, forms, torch.arange(len(rows)), options.text_encoder)
        )
        chosen.dates[name] = dates
        chosen.left_out.update(
            {f"{name}.{x}": why for x, why in found.left_out.items() if x != table.time}
        )
    choosing.check_text(chosen.encoders, options)
    _warn_of_timeless(database, [*sampled], options)
    return chosen


def _for_table(table: Table, options: Options) -> Options:
    """Return the options with their lists as the table's own columns."""
    lists = {}
    for field in ("use", "ignore", "text"):
        lists[field] = [
            x for x in table.side.kinds if is_named(getattr(options, field), table.name, x)
        ]
    return dataclasses.replace(options, **lists)  # type: ignore[arg-type]


def _only(side: Side, names: set[str]) -> Side:
    kinds = {name: kind for name, kind in side.kinds.items() if name in names}
    return Side(side.what, side.title, side.count, kinds, side.columns, side.names)


def _seen(table: Table, rows: Tensor, options: Options) -> Side:
    """Return ``rows`` (K,) as a table of their own, whose categories have no other names."""
    barred = (options.label, options.split) if table.name == options.of else ()
    kinds = {x: kind for x, kind in table.side.kinds.items() if x not in barred}
    columns, names = {name: table.columns[name][rows] for name in kinds}, {}
    for name in kinds:
        if (words := table.side.names(name)) is not None:
            codes = columns[name].long()
            met = codes[codes >= 0].unique()
            names[name] = words.take(met.numpy())
            columns[name] = torch.searchsorted(met, codes).where(codes >= 0, -1)
    return Side("", table.side.title, len(rows), kinds, columns, names.__getitem__)


def _drop_giveaways(
    table: Table, found: choosing.Chosen, options: Options, targets: Targets, seeds: Tensor
) -> None:
    items = targets.rows(TRAIN)
    items = items[table.times[seeds[items, 0]] <= seeds[items, 2]]
    items = items[shuffled_sample(items)]
    for name in [
        x
        for x in found.forms
        if x not in options.use
        and table.side.kinds[x] in ("number", "boolean", "category", "label")
    ]:
        if choosing.gives_away(
            table.side, name, seeds[items, 0], targets.label, targets.values[items]
        ):
            del found.forms[name]
            found.left_out[name] = choosing.GIVES_AWAY


def _warn_of_timeless(database: Database, tables: list[str], options: Options) -> None:
    for link in followed(database, tables, options):
        if database.tables[link.parent].time and not database.tables[link.table].time:
            warnings.warn(
                f"{link.table!r} has no time, so its rows are seen at all times. If they come with "
                f"those of {link.parent!r}, give it the time {link.column}."
                f"{database.tables[link.parent].time} in the schema.",
                DGLWarning,
                1,
            )

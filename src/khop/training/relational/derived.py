"""Labels that khop derives: the count, sum, mean or existence of linked rows in the next days."""

import re
from typing import NamedTuple

import torch
from torch import Tensor

from khop import rng
from khop.errors import DGLError
from khop.tables.naming import normal_name
from khop.training.columns import as_numbers
from khop.training.database import DAY, Database, Link, Table, as_text, present
from khop.training.messages import ranges
from khop.training.relational.examples import Examples, side_of
from khop.training.report import listed
from khop.training.source import Side
from khop.training.splits import TRAIN

_FORM = re.compile(
    r"\s*(count|exists|sum|mean)\s*\(\s*(.+?)(?:\s+via\s+(.+?))?\s*\)\s*", re.IGNORECASE
)
_MOST_PERIODS = 26
# For training, and for each of validation and testing. More would take minutes, for little gain.
_MOST_TRAINED, _MOST_SCORED = 200_000, 50_000
_STREAM = 7


class Question(NamedTuple):
    """A ``function`` of the rows that ``link`` to one, or of their ``column``, over a ``span``."""

    function: str
    link: Link
    column: str | None
    span: int

    @property
    def label_kind(self) -> str:
        """The kind of its label."""
        return "class" if self.function == "exists" else "number"

    @property
    def metric(self) -> str | None:
        """Totals are mostly nil, and so is their median; what is wanted is their expectation."""
        return "rmse" if self.function in ("count", "sum") else None


def is_derived(label: str | None) -> bool:
    """Say whether a label is written like ``sum(orders.amount)``."""
    return bool(label and _FORM.fullmatch(label))


def question_of(database: Database, table: Table, label: str, days: float | None) -> Question:
    """Read a label that ``is_derived``, about the rows of ``table``."""
    parts = _FORM.fullmatch(label)
    assert parts is not None
    function, name, column = parts[1].lower(), parts[2], None
    if days is None:
        raise DGLError(f"Say with --days how far ahead {label} looks.")
    if function in ("sum", "mean"):
        starts = [x for x in database.tables if name.lower().startswith(f"{x.lower()}.")]
        if not starts:
            raise DGLError(
                f"{label} must name a table and a column, as in {function}(orders.price)."
            )
        name, column = (start := max(starts, key=len)), name[len(start) + 1 :]
    linked = database.find(name)
    if column is not None:
        kind = linked.side.kinds[column := linked.side.find(column)]
        if kind not in ("number", "boolean") and _truths(linked.side, column) is None:
            raise DGLError(f"{label} needs numbers, but {column!r} is a {kind}.")
    links = [x for x in database.links if (x.table, x.parent) == (linked.name, table.name)]
    named = [x for x in links if parts[3] is None or x.column == normal_name(parts[3])]
    if len(named) != 1:
        example = f"{function}({parts[2]} via {links[0].column})" if links else ""
        raise DGLError(
            f"{label} needs one link from {linked.name!r} to {table.name!r}. Its links there: "
            f"{listed([x.column for x in links])}." + f" Name one, as in {example}." * bool(links)
        )
    if linked.time is None:
        raise DGLError(
            f"{label} looks ahead in time, but the schema gives {linked.name!r} no time."
        )
    return Question(function, named[0], column, round(days * DAY))


def _truths(side: Side, column: str) -> Tensor | None:
    """Return the number (C + 1,) for each code of a category of true and false, and NaN for -1."""
    if (names := side.names(column)) is None or len(names) > 2:
        return None
    words = [str(name).lower() for name in names.to_pylist()]
    is_boolean = {*words} <= {"true", "false"}
    return torch.tensor([*(word == "true" for word in words), torch.nan]) if is_boolean else None


def answers(
    database: Database, question: Question, rows: Tensor, times: Tensor, until: int
) -> Tensor:
    """Return the label (K,) of ``rows`` (K,) over the span from ``times`` (K,) on, or NaN."""
    timeline = database.timeline(question.link)
    starts, stops = timeline.spans(rows, (times + question.span).clamp(max=until + 1), times - 1)
    if question.column is None:
        return (stops - starts if question.function == "count" else stops > starts).long()
    owners, places = ranges(starts, stops - starts)
    side = database.tables[question.link.table].side
    values = side.columns[question.column][timeline.relation.csc().indices[places].long()]
    if (truths := _truths(side, question.column)) is not None:
        values = truths[values.long()]
    values = as_numbers(values)[:, 0].double()
    sums = owners.bincount(values.nan_to_num(0, 0, 0), len(rows)).double()
    if question.function == "sum":
        return sums
    return sums / owners.bincount(values.isfinite().double(), len(rows))


def past_examples(
    database: Database, question: Question, label: str, until: int, seed: int
) -> Examples:
    """Return the rows that existed at the starts of the latest whole spans, with their labels.

    The last span is for testing, and the one before for validation.
    """
    table, linked = (database.tables[x] for x in (question.link.parent, question.link.table))
    now = present([linked], until)
    first = int(linked.times.min()) if linked.count else now
    count = min((now - first - 1) // question.span, _MOST_PERIODS)
    if count < 3:
        raise DGLError(
            f"{linked.name!r} covers {max(now - first, 0) / DAY:,.4g} days, but learning to look "
            f"{question.span / DAY:,.4g} ahead takes over three times as many."
        )
    parts = []
    for back in range(count, 0, -1):
        rows = (table.times < (time := now - back * question.span)).nonzero()[:, 0]
        most = _MOST_TRAINED // (count - 2) if back > 2 else _MOST_SCORED
        draws = rng.random_bits(rng.derive_key(0, seed, _STREAM, back), torch.arange(len(rows)))
        rows = rows[draws.topk(min(most, len(rows))).indices.sort().values]
        split = max(3 - back, 0)
        parts.append(torch.stack([rows, *(torch.full_like(rows, x) for x in (time, split))]))
    rows, times, splits = torch.cat(parts, 1)
    trained = (rows[splits == TRAIN], times[splits == TRAIN])
    if not answers(
        database, question._replace(function="count", column=None), *trained, until
    ).any():
        raise DGLError(
            f"No row of {linked.name!r} from {as_text(now - count * question.span)} to "
            f"{as_text(now - 2 * question.span)} links to {table.name!r}, so there is nothing to "
            f"learn. Its rows end by {as_text(now)}; if that is a slip, see --until."
        )
    columns = {label: answers(database, question, rows, times, until)}
    return Examples(rows, times, side_of(columns, {label: "number"}, {}), splits=splits)

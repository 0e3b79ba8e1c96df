"""Guess what dates the rows of each table: a column of its own, or one of a linked table."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from khop.tables import cells as convert
from khop.tables import terms
from khop.tables.guessed_links import Link
from khop.tables.surveying import Survey, Surveyed
from khop.tables.times import LEAST_UNIX, TimeReader, digit_format

_DAYS = ("%d/%m/", "%m/%d/", "%d.%m.", "%d-%m-", "%m-%d-", "%d %b ", "%d-%b-")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


class Time(NamedTuple):
    """A column that may date a table's rows."""

    name: str
    rank: int
    middle: float
    """The median of its times, or infinity if they cannot be read."""
    formats: list[str]
    """Each format that fits all its values, unless they need none."""


def guess_times(
    tables: dict[str, Survey], links: list[Link], time_format: str | None, notes: list[str]
) -> dict[str, Time]:
    """Return the time of each table that seems to have one. Doubts are added to ``notes``."""
    own = {}
    for name, table in tables.items():
        found = (_as_time(table, column, time_format) for column in table.columns)
        if usable := [time for time in found if time]:
            own[name] = min(usable, key=lambda time: (time.rank, time.middle))
            continue
        notes += [
            f"{name}.{column.name} is named like a date, but too few of its values are dates."
            for column in table.columns
            if terms.names_date(column.name)
            and terms.time_rank(column.name, table.noun) is not None
            if column.kind != "time" or 2 * column.filled < table.count
        ]
    # Rows that others refer to were there before they were closed or changed.
    referred = {link.target for link in links if link.table != link.target}
    own = {
        name: time for name, time in own.items() if time.rank < terms.LATE or name not in referred
    }
    usable_links = [
        link
        for link in links
        if 2 * link.column.filled * link.share >= tables[link.table].count
        and not terms.looks_back(link.column.name)
    ]
    times = {}
    for name in tables:
        if time := _own_or_borrowed(name, own, usable_links, ()):
            times[name] = time
            ends = (
                link.target
                for link in links
                if link.table == name and time.name.startswith(f"{link.column.name}.")
            )
            if any(terms.are_people(tables[target].noun) for target in ends):
                notes.append(
                    f"{name} is dated by {time.name}, though its rows may be much later. "
                    "If so, they show the future: give the table a time of its own."
                )
            if len(time.formats) > 1:
                notes.append(
                    f"{name}.{time.name} may be in {' or '.join(time.formats)}: "
                    'say which with "time_format".'
                )
    return times


def _own_or_borrowed(
    name: str, own: dict[str, Time], links: list[Link], askers: tuple[str, ...]
) -> Time | None:
    if name in own and own[name].rank < terms.CHANGED:
        return own[name]
    askers, offers = (*askers, name), []
    for link in links:
        is_open = link.table == name and link.target not in askers and len(askers) < 5
        if is_open and (time := _own_or_borrowed(link.target, own, links, askers)):
            offers.append(time._replace(name=f"{link.column.name}.{time.name}", formats=[]))
    # A row is no older than the youngest of the rows that it links to.
    return max(offers, key=lambda time: time.middle, default=own.get(name))


def _as_time(table: Survey, column: Surveyed, time_format: str | None) -> Time | None:
    rank, sample = terms.time_rank(column.name, table.noun), column.sample
    if rank is None or not len(sample) or 2 * column.filled < table.count:
        return None
    if column.kind == "time" or (column.kind == "category" and time_format):
        if (middle := _middle(sample, time_format)) is not None:
            return Time(column.name, rank, middle, [])
        if column.kind != "time":
            return None
        fits = {} if time_format else _formats(sample)
        return Time(column.name, rank, min(fits.values(), default=np.inf), list(fits))
    if column.kind != "number" or not terms.names_time(column.name):
        return None
    try:
        numbers = convert.as_numbers(sample, ".")
    except convert.BadCellError:
        return None
    if digit_format(numbers) == "%Y" or not (
        digit_format(numbers) or np.median(numbers) > LEAST_UNIX
    ):
        return None
    middle = _middle(sample, time_format)
    return None if middle is None else Time(column.name, rank, middle, [])


def _formats(sample: Any) -> dict[str, float]:
    """Return the usual formats that fit all values, each with the median that it gives."""
    year = "%Y" if pc.match_substring_regex(sample, r"\d{4}").true_count else "%y"
    spelled = (f"{day}{year}{clock}" for day, clock in itertools.product(_DAYS, _CLOCKS))
    fits = {one: _middle(sample, one) for one in spelled if _middle(sample[:1], one) is not None}
    return {one: middle for one, middle in fits.items() if middle is not None}


def _middle(sample: Any, time_format: str | None) -> float | None:
    try:
        return float(np.median(TimeReader(time_format).read(sample)))
    except convert.BadCellError:
        return None

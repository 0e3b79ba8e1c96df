"""Guess the keys of tables and the links between them, from names and from values."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from khop.tables import keys, terms
from khop.tables.sqlite import Declared
from khop.tables.surveying import Survey, Surveyed, integers

# What speaks for a link, from the weakest to the strongest.
_VALUES, _ROLE, _PART_OF_NAME, _NAME, _DECLARED = range(5)
# The share of a column's values that must be keys, by what else speaks for the link.
_LEAST_SHARE = {_VALUES: 0.95, _ROLE: 0.9, _PART_OF_NAME: 0.8, _NAME: 0.3}


class Link(NamedTuple):
    """A column of ``table`` that holds values of the column ``key`` of ``target``."""

    table: str
    column: Surveyed
    target: str
    key: Surveyed
    evidence: int
    share: float = 1.0
    """Of the column's values that the key has."""
    reach: float = 1.0
    """The share of the keys that lie between its least and its greatest value."""

    def reason(self) -> str:
        """Say in a few words why it is proposed, unless name and values plainly agree."""
        if self.evidence == _DECLARED:
            return " (declared)"
        if self.evidence <= _ROLE:
            return " (by its values)"
        return f" ({self.share:.0%} of its values match)" if self.share < 0.99 else ""


def guess_links(
    tables: dict[str, Survey], declared: dict[str, Declared], notes: list[str]
) -> tuple[dict[str, Surveyed], list[Link]]:
    """Return the key of each table that has one, and the links. Doubts are added to ``notes``."""
    stated = list(_declared_links(tables, declared, notes))
    taken = {link.column for link in stated}
    # Where a file declares links, one that it lacks is more likely to be none.
    least = _NAME if stated else _VALUES
    possible = stated + [
        link
        for name, table in tables.items()
        for column in table.columns
        if column not in taken
        for link in _possible_links(tables, name, column)
        if link.evidence >= least
    ]
    best = _best_of_each(possible)
    chosen = {}
    for name, table in tables.items():
        if key := _key(table, declared.get(name), best, name):
            chosen[name] = key
    links = _best_of_each([link for link in possible if chosen.get(link.target) is link.key])
    for link in stated:
        if link not in links:
            notes.append(
                f"{link.table}.{link.column.name} is no link, since it refers to "
                f"{link.target}.{link.key.name}, which is not that table's key."
            )
    notes += _leftovers(tables, chosen, {link.column for link in links} | taken)
    return chosen, links


def _declared_links(
    tables: dict[str, Survey], declared: dict[str, Declared], notes: list[str]
) -> Iterator[Link]:
    by_lower = {name.lower(): name for name in tables}
    for name, stated in declared.items():
        for columns, wanted, targets in stated.links:
            place, target = f"{name}.{'+'.join(columns)}", by_lower.get(wanted.lower())
            if target not in declared:
                notes.append(f"{place} refers to the table {wanted!r}, which is not there.")
                continue
            targets = targets or declared[target].key
            column = tables[name].column(columns[0])
            key = tables[target].column(targets[0]) if len(targets) == 1 else None
            if column and key:
                yield Link(name, column, target, key, _DECLARED)
            else:
                notes.append(f"{place} is no link, since it refers to no single column.")


def _possible_links(tables: dict[str, Survey], name: str, column: Surveyed) -> Iterator[Link]:
    if column.kind in ("boolean", "vector"):
        return
    for target, table in tables.items():
        for key in table.columns:
            if (
                key.values is None
                or key is column
                or not _may_refer(tables, name, column, target, key)
            ):
                continue
            link = Link(name, column, target, key, _by_name(name, column, target, table, key))
            if not len(column.sample):
                if link.evidence == _NAME and terms.is_id(column.name, surely=True):
                    yield link
            elif link.evidence > _VALUES or key.values.type == column.sample.type:
                yield from _if_values_agree(link)


def _may_refer(
    tables: dict[str, Survey], name: str, column: Surveyed, target: str, key: Surveyed
) -> bool:
    """Rule out a table's own numbering, and columns that are free of repeats by chance."""
    source, table = tables[name], tables[target]
    is_primary = key.position == 0 or table.is_own_id(key.name)
    if not is_primary and (name == target or key.kind != "category") and not terms.is_id(key.name):
        return False
    # A key that is itself named after another table passes links on to that one.
    if not table.is_own_id(key.name) and any(
        terms.stem(key.name) == other.noun and other.column(key.name)
        for other in tables.values()
        if other is not table and terms.is_id(key.name)
    ):
        return False
    if not column.is_unique or not column.filled:
        return not terms.is_bare_id(column.name)
    numbers = integers(column.values)
    counts_rows = numbers is not None and 0 <= numbers.min() <= numbers.max() <= len(numbers)
    is_smaller = (source.count, target) < (table.count, name)
    if source.is_own_id(column.name):
        # "id" of user_profiles may repeat that of users, but hardly one of order_items.
        is_part = source.noun[:-1] == table.noun and source.count == table.count
        return terms.is_bare_id(column.name) and (is_part or (numbers is None and is_smaller))
    if terms.stem(column.name) == source.noun[-1:] and counts_rows:
        return False  # As "result_id" of sprint_results, beside results.
    if column.name.lower() == key.name.lower() and not table.is_own_id(key.name):
        return is_smaller  # One way only.
    return True


def _by_name(name: str, column: Surveyed, target: str, table: Survey, key: Surveyed) -> int:
    stem, is_id = terms.stem(column.name), terms.is_id(column.name)
    if terms.is_bare_id(column.name):
        return (
            _ROLE
            if column.sample.type != "int64" or name.lower().startswith(target.lower()[:-1])
            else _VALUES
        )
    if terms.is_plural(column.name) and not is_id:
        return _ROLE if name == target and terms.names_own_table(column.name) else _VALUES
    is_primary = table.is_own_id(key.name) or (
        key.position == 0 and not any(table.is_own_id(one.name) for one in table.columns)
    )
    if column.name.lower() == key.name.lower():
        return _NAME if is_primary and (is_id or stem == table.noun) else _PART_OF_NAME
    if stem == table.noun or "".join(stem) == "".join(table.noun):
        return _NAME if is_primary and is_id else _PART_OF_NAME
    for noun in (table.noun, terms.stem(key.name) if is_primary else ()):
        ends = (stem[-len(noun) :], stem[: len(noun)] if stem[-1:] in (("from",), ("to",)) else ())
        if noun and is_primary and (noun in ends or (is_id and terms.are_alike(ends[0], noun))):
            return _PART_OF_NAME if is_id else _ROLE
    if is_primary and is_id and stem == table.noun[-len(stem) :]:
        return _ROLE  # As "category_id" beside product_categories.
    if is_primary and name == target and terms.names_own_table(column.name):
        return _PART_OF_NAME
    return _ROLE if is_primary and terms.names_person(column.name, table.noun) else _VALUES


def _if_values_agree(link: Link) -> Iterator[Link]:
    column, key = link.column, link.key
    # Files that cannot leave a number out put 0 or -1 for "none".
    sample, numbers = column.sample, integers(column.sample)
    if numbers is not None and link.evidence > _VALUES and numbers.max() > 0:
        sample = sample.filter(numbers > 0)
    found = keys.find_rows(sample, key.values) >= 0
    link = link._replace(share=float(found.mean()))
    if link.share < _LEAST_SHARE[link.evidence]:
        return
    matched = pc.unique(sample.filter(found))
    used, known = integers(matched), integers(key.values)
    if used is None or known is None:
        # Beside the key, a column with the same values once each is another spelling of it.
        is_alias = link.table == link.target and len(matched) > 0.9 * len(sample)
        is_telling = len(matched) > 2 and column.kind == "category" and not is_alias
        if link.evidence > _VALUES or is_telling:
            yield link
        return
    # Any small count is among the keys 1 to N, so integers must show more than that.
    between = np.count_nonzero((known >= used.min()) & (known <= used.max()))
    link, is_id = link._replace(reach=between / len(known)), terms.is_id(column.name, surely=True)
    if link.evidence > _VALUES:
        if link.reach >= 0.1 or (is_id and link.evidence > _ROLE) or link.table == link.target:
            yield link
        return
    is_sparse = (between / (int(used.max()) - int(used.min()) + 1)) ** len(used) < 1e-9
    is_exact = len(used) >= 10 and link.reach > 0.95 and link.share == 1
    is_end = terms.is_id(column.name) or terms.names_end(column.name)
    if (is_sparse and link.reach >= 0.1) or (is_exact and is_end and not column.is_unique):
        yield link


def _best_of_each(links: list[Link]) -> list[Link]:
    best: dict[Surveyed, Link] = {}
    for link in links:
        best[link.column] = max(best.get(link.column, link), link, key=_strength)
    return list(best.values())


def _strength(link: Link) -> tuple[float, ...]:
    return link.evidence, round(link.share, 2), link.reach, -link.key.position


def _key(table: Survey, declared: Declared | None, links: list[Link], name: str) -> Surveyed | None:
    """Return the column that links lead to, or else the one that is declared or named as a key."""
    primary = table.column(declared.key[0]) if declared and len(declared.key) == 1 else None
    incoming = [link for link in links if link.target == name and not _is_chance(link, primary)]
    if incoming:
        uses = collections.Counter(link.key for link in incoming)
        best = max(incoming, key=lambda link: (link.evidence, link.key is primary, uses[link.key]))
        return best.key
    if declared and declared.key:
        return primary if primary and primary.is_unique else None
    outgoing = {link.column for link in links if link.table == name}
    unique = [column for column in table.columns if column.is_unique]
    for column in unique:
        if table.is_own_id(column.name):
            return column
    for column in unique:
        if column in outgoing:
            # A table of details has the key of the table that it adds to.
            if column.position == 0 and len(outgoing) == 1 and table.count > 1:
                return column
        elif (column.position == 0 and (terms.is_id(column.name) or column.kind == "category")) or (
            terms.is_id(column.name, surely=True) and terms.stem(column.name) == table.noun[-1:]
        ):
            return column
    return None


def _is_chance(link: Link, primary: Surveyed | None) -> bool:
    """Say whether a guess would displace a declared key."""
    return primary is not None and link.key is not primary and link.evidence < _DECLARED


def _leftovers(
    tables: dict[str, Survey], chosen: dict[str, Surveyed], linked: set[Surveyed]
) -> Iterator[str]:
    unmatched = []
    for name, table in tables.items():
        for column in table.columns:
            if column in linked or column is chosen.get(name) or not column.filled:
                continue
            if table.is_own_id(column.name):
                if name not in chosen:
                    yield f"{name}.{column.name} is no key, since it has repeats or gaps."
            elif terms.is_id(column.name, surely=True):
                unmatched.append(f"{name}.{column.name}")
    if unmatched:
        yield f"Named like links, but with values of no table's key: {', '.join(unmatched)}."

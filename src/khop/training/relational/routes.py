"""The ways from a target's row along the links: up to the row that it names, or down to those
that name it.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from khop.training.database import Link
from khop.training.plan import Relations

# In a schema with more ways than this, the shortest are taken.
_MOST_ROUTES = 64
SUMMED_ROWS, JOINED_ROWS = 64, 10


class Route(NamedTuple):
    """A step along ``link`` to ``table``, and the steps ``below`` that go on from there.

    Attributes:
        most: Downwards, how many of the latest rows are taken. Upwards it is 0.
    """

    table: str
    link: Link | None
    most: int
    below: list["Route"]


def _steps(relations: Relations, route: Route, most: int) -> list[Route]:
    """List the steps from the end of ``route``. Back up its own link there is nothing new."""
    links = [Link(*link) for link in relations.links]
    came_by = route.link if route.most else None
    up = [Route(x.parent, x, 0, []) for x in links if x.table == route.table and x != came_by]
    return up + [Route(x.table, x, most, []) for x in links if x.parent == route.table and most]


def network_routes(relations: Relations, hops: int, fanout: int) -> Route:
    """Return all ways of at most ``hops`` steps. Each further step down takes a quarter as many."""
    root, count = Route(relations.tables[0], None, 0, []), 0
    waiting = collections.deque([(root, hops, fanout)])
    while waiting:
        route, left, most = waiting.popleft()
        route.below.extend(_steps(relations, route, most)[: (_MOST_ROUTES - count) * (left > 0)])
        count += len(route.below)
        waiting += [(x, left - 1, max(most // 4, 1) if x.most else most) for x in route.below]
    return root


def tree_routes(relations: Relations) -> Route:
    """Return the ways that trees aggregate over, from the target's row and from those it names.

    Each link down is taken for many rows by themselves, for the latest few with all that they are
    linked to, and for the very latest with the other rows of the entities that it names.
    """
    root = Route(relations.tables[0], None, 0, [])
    root.below.extend(_steps(relations, root, 0))
    starts: Sequence[Route] = [root, *root.below]
    for parent in starts[1:]:
        parent.below.extend(_steps(relations, parent, 0))
    downs = [(x, y) for x in starts for y in _steps(relations, x, SUMMED_ROWS) if y.most]
    for start, down in downs[: _MOST_ROUTES // 4]:
        onward = _steps(relations, down, JOINED_ROWS)
        entities = [x for x in onward if not x.most and x.table not in relations.times]
        peers = [x._replace(below=[Route(down.table, x.link, JOINED_ROWS, [])]) for x in entities]
        start.below.append(down)
        for most, below in ((JOINED_ROWS, onward), (1, peers * (down.table in relations.times))):
            start.below.extend([down._replace(most=most, below=below)] * bool(below))
    return root


def all_of(route: Route) -> list[Route]:
    """List a route and all below it."""
    return [route, *(each for below in route.below for each in all_of(below))]

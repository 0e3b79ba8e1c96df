"""What the engine asks of a neighbour source, and what it gets back.

A list here has an entry for each node type or for each relation, in the order of their ids.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from khop import kernels, rng
from khop.core.column import Column, deferred, leading
from khop.storage import take_rows
from khop.structure.ids import cast, vouched

ALL_EDGES = -1


class Seeds(NamedTuple):
    """The nodes that one hop picks edges for. They are in range, and no caller holds them.

    Attributes:
        nodes: The ids (R,) of each node type. They may repeat.
        times: A time (R,) for each. A seed sees only the edges that are earlier.
        windows: With ``times``, how far back (R,) each seed sees, if not as ``TimeRule`` says.
        unrepeated: The node types whose seeds are known to be distinct, which saves looking.
    """

    nodes: list[Tensor]
    times: list[Tensor] | None = None
    windows: list[Tensor] | None = None
    unrepeated: frozenset[int] = frozenset()


class Variates(NamedTuple):
    """A random number for each node: from ``key``, or with chance ``drift`` from ``next_key``."""

    key: int
    next_key: int = 0
    drift: float = 0.0

    @classmethod
    def at_step(cls, root: int, step: int, period: int) -> "Variates":
        """Return variates that are all redrawn within ``period`` steps, or never if that is 0."""
        turn, offset = divmod(step, period) if period else (0, 0)
        return cls(
            rng.derive_key(root, turn), rng.derive_key(root, turn + 1), offset / max(period, 1)
        )

    def derive(self, part: int) -> "Variates":
        """Return independent variates that drift in step with these."""
        return Variates(
            rng.derive_key(self.key, part), rng.derive_key(self.next_key, part), self.drift
        )


class TimeRule(NamedTuple):
    """Which edges a seed with a time sees, and which of them it prefers.

    An edge's time is the later of its own and its neighbour's. One that has neither is always seen.

    Attributes:
        edge_time: The edge feature that holds times.
        node_time: The node feature that holds times.
        window: An edge that is earlier than the seed by this much, or more, is not seen.
        latest: Take the latest edges, rather than random ones.
    """

    edge_time: str | None = None
    node_time: str | None = None
    window: float | None = None
    latest: bool = False


class Hop(NamedTuple):
    """How one hop picks.

    Attributes:
        fanouts: For each relation the most edges that a seed gets, or ``ALL_EDGES``.
        key: The random stream.
        replace: Pick with replacement.
        outgoing: Pick among the seeds' out-edges, not their in-edges.
        weight: The edge feature that holds weights or a mask.
        variates: Pick by LABOR, with these random numbers for the neighbours.
        rounds: With ``variates``, how often to fit the chances to the batch.
        time: What the seeds' times mean, if they have any.
        may_pad: The picks may end in spare entries, whose neighbours are -1, so that the host need
            not wait for a GPU to count them.
    """

    fanouts: Sequence[int]
    key: int = 0
    replace: bool = False
    outgoing: bool = False
    weight: str | None = None
    variates: Variates | None = None
    rounds: int = 0
    time: TimeRule = TimeRule()
    may_pad: bool = False


class Request(NamedTuple):
    """One relation's part of a hop, in plain values that can cross a network.

    Attributes:
        etype: The relation's id.
        seeds: Node ids (R,), in range. Copies that have the same time get the same edges.
        fanout, key, replace, outgoing, weight: As in ``Hop``.
        excluded: Ids (X,) of edges that count as absent, in range, in any order.
        labor: Draw for each neighbour rather than each seed, and pick ``fanout`` edges on average.
        next_key, drift: With ``labor``, as in ``Variates``.
        before: A time (R,) for each seed, which sees only earlier edges.
        after: With ``before``, a time (R,) for each seed, which sees only later edges.
        edge_time, node_time, latest: As in ``TimeRule``.
    """

    etype: int
    seeds: Tensor
    fanout: int
    key: int
    replace: bool = False
    outgoing: bool = False
    weight: str | None = None
    excluded: Tensor | None = None
    labor: bool = False
    next_key: int = 0
    drift: float = 0.0
    before: Tensor | None = None
    after: Tensor | None = None
    edge_time: str | None = None
    node_time: str | None = None
    latest: bool = False

    def narrowed(self, seeds: Tensor, positions: Tensor) -> "Request":
        """Return the request for just ``seeds`` (K,), which stand at ``positions`` (K,) in this."""
        before, after = (
            None if times is None else times[positions] for times in (self.before, self.after)
        )
        return self._replace(seeds=seeds, before=before, after=after)


class Picks(NamedTuple):
    """Edges grouped by seed: seed r owns ``indptr[r]:indptr[r + 1]``. All arrays are new.

    Attributes:
        indptr: Offsets (R + 1,).
        neighbors: The far end (E,) of each edge.
        eids: The id (E,) of each edge. Few programs read them, so they may be left ungathered.
        importances: The factor (E,) that each edge's message needs, if LABOR favoured some edges.
    """

    indptr: Tensor
    neighbors: Tensor
    eids: Column
    importances: Tensor | None = None

    def edge_ids(self) -> Tensor:
        """Return the id (E,) of each edge."""
        return self.eids if isinstance(self.eids, Tensor) else self.eids.read()

    def select(self, indptr: Tensor, entries: Tensor) -> "Picks":
        """Return the edges at the positions ``entries`` (E',), grouped by ``indptr``."""
        entries = vouched(entries, self.neighbors.shape[0])
        return Picks(indptr, take_rows(self.neighbors, entries), deferred(self.eids, entries))

    def unpadded(self, count: int) -> "Picks":
        """Return the first ``count`` edges, which are all that ``indptr`` covers."""
        if count == self.neighbors.shape[0]:
            return self
        return Picks(self.indptr, self.neighbors[:count], leading(self.eids, count))

    def for_each_edge(self, values: Tensor) -> Tensor:
        """Return the ``values`` (R,) of the seeds as those (E,) of their edges."""
        indptr = cast(self.indptr, self.neighbors.dtype)
        rows, _ = kernels.expand_edges(indptr, self.neighbors, None)
        return kernels.gather_rows(values.contiguous(), rows)

"""The loop over hops, behind every sampler of layers: on one graph or many parts, alone or not.

Each hop asks its source once, for all relations together, and then numbers the nodes that it
reached. Ids are checked before they get here, and never again.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from khop.collectives import Steps, carried_out
from khop.core.schema import Schema
from khop.sampling.numbering import number_every_edge, number_nodes
from khop.sampling.request import Hop, Picks, Seeds
from khop.sampling.routes import Routes
from khop.sampling.team import Team

Excluded = Sequence[Tensor | None]
"""For each relation, the ids (X,) of the edges that count as absent. It may be empty."""


class HopSource(Protocol):
    """Where a hop's edges come from: a ``NeighborSource``, or GraphBolt's picker.

    Several threads may call it at once.
    """

    schema: Schema
    num_nodes: Sequence[int]

    def pick_hop(self, seeds: Seeds, hop: Hop, excluded: Excluded = ()) -> list[Picks]:
        """Return the edges that each relation gives to ``seeds``."""


class Plan(NamedTuple):
    """What to sample for one batch.

    Attributes:
        hops: From the seeds outwards.
        excluded: The edges that no hop may pick.
        deduplicate: Give a node one row in a layer, or with times one for each of its times.
            Otherwise every edge has a row of its own.
        merges_seeds: In a team, sample a seed once, however many ranks ask for it.
        pools_excluded: In a team, exclude what any rank excludes.
    """

    hops: Sequence[Hop]
    excluded: Excluded = ()
    deduplicate: bool = True
    merges_seeds: bool = False
    pools_excluded: bool = False


class Layer(NamedTuple):
    """The result of one hop.

    Attributes:
        seeds: The nodes that edges were picked for.
        reached: The seeds as they are, and then their other neighbours by first appearance.
        picks: Each relation's edges, whose neighbours are positions in ``reached``.
    """

    seeds: Seeds
    reached: Seeds
    picks: list[Picks]


class Sample(NamedTuple):
    """One rank's layers of a batch.

    Attributes:
        layers: Input layer first.
        inputs: The nodes whose features this rank is to read.
        routes: How the rows of each layer's ``reached``, and last of the seeds, come from their
            owners. A rank that samples alone has none.
    """

    layers: list[Layer]
    inputs: Seeds
    routes: list[Routes]


def sample_hops(source: HopSource, seeds: Seeds, plan: Plan, team: Team) -> Steps[Sample]:
    """Sample ``plan`` around ``seeds``. In a team, each node's edges are picked by its owner."""
    seeds, seed_routes = yield from team.hand_over_seeds(seeds, plan.merges_seeds)
    if plan.pools_excluded:
        plan = plan._replace(excluded=(yield from team.pool(plan.excluded, seeds.nodes[0])))
    layers, routes = [], [seed_routes]
    for count, hop in enumerate(plan.hops, 1):
        layer = yield from team.attempt(_take_hop, source, seeds, hop, plan)
        seeds = layer.reached
        if count == len(plan.hops) and not plan.deduplicate:
            # Only features are read for these nodes, and those are the same at all times.
            seeds = Seeds(seeds.nodes)
        seeds, onward = yield from team.hand_over(seeds, repeating=not plan.deduplicate)
        layers.append(layer)
        routes.append(onward)
    return Sample(layers[::-1], seeds, [found for found in routes[::-1] if found is not None])


def sample_alone(source: HopSource, seeds: Seeds, plan: Plan) -> Sample:
    """Do as ``sample_hops``, in a team of one."""
    return carried_out(sample_hops(source, seeds, plan, Team()))


def _take_hop(source: HopSource, seeds: Seeds, hop: Hop, plan: Plan) -> Layer:
    if plan.deduplicate and seeds.nodes[0].is_cuda:
        hop = hop._replace(may_pad=True)
    picks = source.pick_hop(seeds, hop, plan.excluded)
    ends = [(src, dst) if hop.outgoing else (dst, src) for src, dst in source.schema.ends]
    if plan.deduplicate:
        return Layer(seeds, *number_nodes(seeds, picks, ends, source.num_nodes))
    return Layer(seeds, *number_every_edge(seeds, picks, ends))

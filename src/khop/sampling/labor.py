"""Layer-neighbour sampling (Balin and Catalyurek, NeurIPS 2023)."""

from typing import Any

import torch
from torch import Tensor

from khop import rng
from khop.core import DGLGraph, contents
from khop.core.zero_copy import seen_from
from khop.errors import DGLError
from khop.sampling import arguments
from khop.sampling.graphs import frontier_of
from khop.sampling.neighbors import distinct_seeds
from khop.sampling.request import Hop, Seeds, Variates
from khop.sampling.source import SampledGraph, source_of
from khop.structure.ids import to_integers


def sample_labors(
    g: SampledGraph,
    nodes: Any,
    fanout: Any,
    edge_dir: str = "in",
    prob: str | None = None,
    importance_sampling: int = 0,
    random_seed: Any = None,
    seed2_contribution: float = 0,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    exclude_edges: Any = None,
    output_device: Any = None,
) -> tuple[DGLGraph, list[Tensor]]:
    """Do as ``sample_neighbors``, but with far fewer distinct neighbours for the same variance.

    Each neighbour has one random number for all of ``nodes`` (R,), and each of those gets
    ``fanout`` edges on average. The other arguments are those of ``sample_neighbors``.

    Args:
        importance_sampling: Rounds of fitting the chances to the batch; negative, to convergence.
        random_seed: One or two integers. Calls with the same seed share their random numbers.
        seed2_contribution: The share of neighbours whose number comes from the second seed.

    Returns:
        The graph, and for each relation the factors (E,) that messages need before their mean is
        taken. They average 1 for each node, and are empty where all would be 1 by construction.
    """
    g = seen_from(g, nodes)
    seeds, outgoing = distinct_seeds(g, nodes), arguments.is_outgoing(edge_dir)
    arguments.check_weight(g, prob, "prob")
    hop = Hop(
        arguments.fanouts_of(contents(g).schema, fanout),
        outgoing=outgoing,
        weight=prob,
        variates=given_variates(random_seed, seed2_contribution),
        rounds=arguments.as_integer(importance_sampling, "importance_sampling"),
    )
    excluded = arguments.edge_ids(g, exclude_edges, "exclude_edges")
    picks = source_of(g).pick_hop(Seeds(seeds), hop, excluded)
    frontier = frontier_of(g, seeds, picks, outgoing, copy_ndata, copy_edata).to(output_device)
    factors = [torch.empty(0) if own.importances is None else own.importances for own in picks]
    return frontier, [values.to(frontier.device) for values in factors]


def given_variates(random_seed: Any, share: float) -> Variates:
    """Return the variates of one or two random keys, or without any, fresh ones."""
    keys = [rng.next_key()] if random_seed is None else to_integers(random_seed, "random_seed")
    if len(keys) not in (1, 2):
        raise DGLError(f'"random_seed" must hold one or two integers, not {len(keys)}.')
    if not 0 <= share <= 1 or (share and len(keys) == 1):
        raise DGLError(f'"seed2_contribution" must be in [0, 1] and needs two seeds: {share}.')
    return Variates(int(keys[0]), int(keys[-1]), float(share))

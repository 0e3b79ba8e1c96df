"""One batch of a pipeline, sampled by all ranks together."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from khop.collectives import Steps
from khop.graphbolt.errors import CheckError
from khop.graphbolt.minibatch import MiniBatch
from khop.graphbolt.names import etype_str_to_tuple
from khop.graphbolt.records import first_tensor, per_type
from khop.graphbolt.sources import GraphSource
from khop.graphbolt.subgraph import SampledSubgraph
from khop.kernels import count_ids
from khop.sampling.activations import fetch_rows
from khop.sampling.hops import Plan, sample_hops
from khop.sampling.request import Seeds
from khop.sampling.routes import Routes, summed_over_ranks
from khop.sampling.team import Team, from_all


class CooperativeConvFunction:
    """``CooperativeConv`` as a function: ``CooperativeConvFunction.apply(subgraph, x)``."""

    @staticmethod
    def apply(subgraph: SampledSubgraph | MiniBatch, tensor: Any) -> Any:
        """Return the rows (S, ...) that ``subgraph`` reads, from the owned rows (U, ...)."""
        return fetch_rows(route_of(subgraph), tensor)


class CooperativeConv(torch.nn.Module):
    """Bring each rank the activations that it needs from their owners. All ranks must call it.

    Given a layer of a cooperative batch, it maps the rows (U, ...) of the nodes that this rank
    owns to the layer's rows (S, ...). Given the ``MiniBatch``, it maps the last layer's results to
    the rows that ``compacted_seeds`` index. With types, the rows are a dict by node type.

    Example:
        >>> gb = khop.graphbolt
        >>> graph = gb.from_dglgraph(khop.graph(([1, 2], [0, 0])), is_homogeneous=True)
        >>> seeds = gb.ItemSampler(gb.ItemSet(1, "seeds"), 1)
        >>> (batch,) = seeds.sample_neighbor(graph, [5], cooperative=True)
        >>> gb.CooperativeConv()(batch.sampled_subgraphs[0], torch.ones(3, 8)).shape
        torch.Size([3, 8])
    """

    def forward(self, subgraph: SampledSubgraph | MiniBatch, x: Any) -> Any:
        """Exchange ``x``; the backward pass sums the gradients at the owners."""
        return CooperativeConvFunction.apply(subgraph, x)


def route_of(sample: Any) -> Routes:
    """Return how the rows of a layer or of a batch's seeds arrive."""
    if (route := getattr(sample, "_route", None)) is None:
        raise CheckError(f"This {type(sample).__name__} was not sampled with cooperative=True.")
    return route


def sample_together(
    batch: MiniBatch, source: GraphSource, seeds: Seeds, plan: Plan, team: Team
) -> Steps[MiniBatch]:
    """Fill in ``batch``, whose seed nodes are ``seeds``, with this rank's part of each layer."""
    sample = yield from sample_hops(source, seeds, plan, team)
    batch.sampled_subgraphs = [source.layer(layer) for layer in sample.layers]
    for layer, routes in zip(batch.sampled_subgraphs, sample.routes, strict=False):
        layer._route, layer._has_shared_rows = routes, plan.deduplicate
    batch.input_nodes, batch._route = source.by_node_type(sample.inputs.nodes), sample.routes[-1]
    if batch.compacted_seeds is None:
        batch.compacted_seeds = per_type(_places, batch.seeds)
    elif first_tensor(batch.seeds).shape[1] == 2:  # type: ignore[union-attr]
        batch._all_pairs = yield from _all_pairs(batch.seeds, source.relation_keys or [])
    return (yield from with_out_degrees(batch))


def _all_pairs(pairs: Any, relation_keys: list[str]) -> Steps[Any]:
    """Return every rank's seed pairs, which must all stay out of this rank's layers."""
    if not isinstance(pairs, Mapping):
        return (yield from from_all([pairs.long()]))[0]
    nothing = next(iter(pairs.values()))[:0]
    joined = yield from from_all([pairs.get(key, nothing).long() for key in relation_keys])
    return dict(zip(relation_keys, joined, strict=True))


def _places(seeds: Tensor) -> Tensor:
    return torch.arange(len(seeds), device=seeds.device)


def with_out_degrees(batch: MiniBatch) -> Steps[MiniBatch]:
    """Tell each layer how many edges its rows have on all ranks together."""
    slots, chosen, counts = [], [], []
    for layer in batch.sampled_subgraphs:
        if layer._has_shared_rows:
            layer._out_degrees, route = {}, route_of(layer)
            matrices, rows = layer.sampled_csc, layer.original_row_node_ids
            for key in sorted(matrices) if isinstance(matrices, Mapping) else [None]:
                ntype = next(iter(route)) if key is None else etype_str_to_tuple(key)[0]
                matrix, ids = (matrices, rows) if key is None else (matrices[key], rows[ntype])
                slots.append((layer._out_degrees, key))
                chosen.append(route[ntype])
                counts.append(count_ids(matrix._checked().indices, len(ids)).long())
    totals = yield from summed_over_ranks(chosen, counts)
    for (table, key), total in zip(slots, totals, strict=True):
        table[key] = total
    return batch

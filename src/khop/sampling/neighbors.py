"""Sample one hop of neighbours."""

from typing import Any

from torch import Tensor

from khop import kernels, rng
from khop.core import DGLGraph, contents
from khop.core.zero_copy import seen_from
from khop.sampling import arguments
from khop.sampling.graphs import block_of, frontier_of
from khop.sampling.hops import Plan, sample_alone
from khop.sampling.request import Hop, Seeds
from khop.sampling.source import SampledGraph, source_of


def sample_neighbors(
    g: SampledGraph,
    nodes: Any,
    fanout: Any,
    edge_dir: str = "in",
    prob: str | None = None,
    replace: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    _dist_training: bool = False,
    exclude_edges: Any = None,
    output_device: Any = None,
) -> DGLGraph:
    """Pick edges of some nodes at random; return a graph of all nodes and just those edges.

    The edges' ids in ``g`` are in ``edata[EID]``.

    Args:
        nodes: Ids (R,), or a dict of them by node type. A node that repeats is sampled once.
        fanout: The most edges for each node and relation, or a dict by relation; -1 takes all.
        edge_dir: "in" or "out".
        prob: An edge feature (E,) of weights, or a mask. An edge of weight 0 is never picked, and
            a relation without the feature is sampled uniformly.
        replace: Pick with replacement: a node with any eligible edge gets exactly ``fanout``.
        copy_ndata: Give the result the node features.
        copy_edata: Give the result the edge features.
        _dist_training: Copy no features at all.
        exclude_edges: Ids (X,), or a dict by relation, of edges that count as absent.
        output_device: Where the result goes.

    Example:
        >>> g = khop.graph(([1, 2, 3, 0], [0, 0, 0, 1]))
        >>> khop.sampling.sample_neighbors(g, [0, 1], 2).in_degrees()
        tensor([2, 1, 0, 0])
    """
    g = seen_from(g, nodes)
    seeds = distinct_seeds(g, nodes)
    hop = neighbor_hop(g, fanout, "fanout", edge_dir, prob, replace)
    excluded = arguments.edge_ids(g, exclude_edges, "exclude_edges")
    picks = source_of(g).pick_hop(Seeds(seeds), hop, excluded)
    copies = (copy_ndata and not _dist_training, copy_edata and not _dist_training)
    return frontier_of(g, seeds, picks, hop.outgoing, *copies).to(output_device)


def sample_neighbors_fused(
    g: SampledGraph,
    nodes: Any,
    fanout: Any,
    edge_dir: str = "in",
    prob: str | None = None,
    replace: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    exclude_edges: Any = None,
    mapping: Any = None,
) -> DGLGraph:
    """Do as ``sample_neighbors``, but return a block whose destinations are ``nodes`` (R,).

    ``mapping`` is a tuning hint without effect.
    """
    g = seen_from(g, nodes)
    seeds = Seeds(arguments.node_ids(g, nodes, "nodes"))
    hop = neighbor_hop(g, fanout, "fanout", edge_dir, prob, replace)
    plan = Plan([hop], arguments.edge_ids(g, exclude_edges, "exclude_edges"))
    (layer,) = sample_alone(source_of(g), seeds, plan).layers
    return block_of(g, layer, hop.outgoing, copy_ndata, copy_edata)


def neighbor_hop(
    g: SampledGraph, fanout: Any, name: str, edge_dir: str, prob: str | None, replace: bool
) -> Hop:
    """Check the arguments of ``sample_neighbors``, and return them as a hop with a fresh key."""
    outgoing = arguments.is_outgoing(edge_dir)
    arguments.check_weight(g, prob, "prob")
    fanouts = arguments.fanouts_of(contents(g).schema, fanout, name)
    return Hop(fanouts, rng.next_key(), bool(replace), outgoing, prob)


def distinct_seeds(g: SampledGraph, nodes: Any) -> list[Tensor]:
    """Return each type's ids (R,) in ``nodes``, checked and without repeats."""
    listed = zip(arguments.node_ids(g, nodes, "nodes"), contents(g).num_nodes, strict=True)
    return [
        kernels.relabel_ids(ids, [], bound)[0] if len(ids) > 1 else ids for ids, bound in listed
    ]

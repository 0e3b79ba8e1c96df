"""Neighbours chosen by the value, the tag or the type of their edges."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from khop import kernels, rng
from khop.core import DGLGraph, contents
from khop.errors import DGLError
from khop.kernels.dispatch import dispatched
from khop.kernels.reference import weighted
from khop.sampling import arguments
from khop.sampling.graphs import frontier_of
from khop.sampling.neighbors import distinct_seeds
from khop.sampling.picking import pick_among
from khop.sampling.request import ALL_EDGES, Hop, Picks, Request, Seeds
from khop.sampling.source import SampledGraph, hop_requests, source_of
from khop.sampling.weights import as_scalars, scalars_at
from khop.storage import take_rows
from khop.structure import Compressed
from khop.structure.ids import to_integers

pick_least = dispatched(weighted.pick_least)


def select_topk(
    g: SampledGraph,
    k: Any,
    weight: str,
    nodes: Any = None,
    edge_dir: str = "in",
    ascending: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    output_device: Any = None,
) -> DGLGraph:
    """Keep each node's ``k`` edges of largest ``weight`` (E,), or with ``ascending`` of least.

    ``nodes`` (R,) are by default all, and ``k`` and the rest are as in ``sample_neighbors``.

    Example:
        >>> g = khop.graph(([1, 2, 3], [0, 0, 0]))
        >>> g.edata["w"] = torch.tensor([0.5, 2.0, 1.0])
        >>> khop.sampling.select_topk(g, 2, "w").edata[khop.EID]
        tensor([1, 2])
    """
    schema, outgoing = contents(g).schema, arguments.is_outgoing(edge_dir)
    if nodes is None:
        seeds = [
            torch.arange(count, dtype=g.idtype, device=g.device) for count in contents(g).num_nodes
        ]
    else:
        seeds = distinct_seeds(g, nodes)
    hop = Hop(arguments.fanouts_of(schema, k, "k"), outgoing=outgoing)
    requests = hop_requests(schema, Seeds(seeds), hop)
    picks = []
    for request, edges in zip(requests, source_of(g).eligible_edges(requests), strict=True):
        values = scalars_at(contents(g).edge_frames[request.etype], weight, edges.edge_ids())
        if values is None:
            raise DGLError(f"{schema.etypes[request.etype]} has no edge feature {weight!r}.")
        scores = _exact_doubles(values, weight)
        count = len(scores) if request.fanout == ALL_EDGES else request.fanout
        picks.append(
            edges.select(*pick_least(edges.indptr, scores if ascending else -scores, count))
        )
    return frontier_of(g, seeds, picks, outgoing, copy_ndata, copy_edata).to(output_device)


def _exact_doubles(values: Tensor, name: str) -> Tensor:
    scores = values.double()
    if scores.isnan().any():
        raise DGLError(f"The weights in {name!r} hold nan, which has no rank.")
    if values.dtype == torch.int64 and (scores.abs() >= 2**53).any():
        return values.unique(return_inverse=True)[1].double()
    return scores


def sample_neighbors_biased(
    g: DGLGraph,
    nodes: Any,
    fanout: int,
    bias: Any,
    edge_dir: str = "in",
    tag_offset_name: str = "_TAG_OFFSET",
    replace: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    output_device: Any = None,
) -> DGLGraph:
    """Do as ``sample_neighbors``, weighting each edge by the ``bias`` (T,) of its tag.

    The graph has one relation and comes from ``sort_csc_by_tag``, or for out-edges from
    ``sort_csr_by_tag``, which left the feature ``tag_offset_name`` (N, T + 1).
    """
    outgoing = arguments.is_outgoing(edge_dir)
    near = contents(g).schema.ends[contents(g).schema.etype_id(None)][not outgoing]
    seeds = distinct_seeds(g, {contents(g).schema.ntypes[near]: nodes})
    rule = (arguments.as_fanout(fanout, "fanout"), rng.next_key(), bool(replace), outgoing, "bias")
    request = Request(0, seeds[near], *rule)
    (edges,) = source_of(g).eligible_edges([request._replace(fanout=ALL_EDGES)])
    if tag_offset_name not in contents(g).node_frames[near]:
        raise DGLError(f"There is no feature {tag_offset_name!r}; sort the graph by tag first.")
    sizes = take_rows(contents(g).node_frames[near][tag_offset_name], seeds[near]).diff()
    bias = torch.as_tensor(bias, dtype=torch.float64, device=g.device).detach()
    if bias.ndim != 1 or bias.shape != sizes.shape[1:]:
        raise DGLError(f'"bias" needs the shape {tuple(sizes.shape[1:])}: {tuple(bias.shape)}.')
    if (sizes < 0).any() or (sizes.sum(1) != edges.indptr.diff()).any():
        raise DGLError(f"The offsets in {tag_offset_name!r} do not fit the {edge_dir}-edges.")
    weights = bias.repeat(len(sizes)).repeat_interleave(sizes.flatten())
    picks = [pick_among(edges, weights, request)]
    return frontier_of(g, seeds, picks, outgoing, copy_ndata, copy_edata).to(output_device)


def sample_etype_neighbors(
    g: DGLGraph,
    nodes: Any,
    etype_offset: Sequence[int],
    fanout: Any,
    edge_dir: str = "in",
    prob: Any = None,
    exclude_edges: Any = None,
    replace: bool = False,
    copy_ndata: bool = True,
    copy_edata: bool = True,
    etype_sorted: bool = False,
    _dist_training: bool = False,
    output_device: Any = None,
) -> DGLGraph:
    """Do as ``sample_neighbors`` in a graph from ``to_homogeneous``, for each former relation.

    Args:
        etype_offset: The first edge id of each of the T relations, and optionally the edge count.
        fanout: One (T,) for each relation.
        prob: An edge feature (E,), or for each relation the weights of its edges or ``None``.
        etype_sorted: A tuning hint without effect.
    """
    if not g.is_homogeneous:
        raise DGLError("sample_etype_neighbors needs a graph with one node type and one relation.")
    fanouts = [
        arguments.as_fanout(count, "fanout") for count in to_integers(fanout, "fanout").tolist()
    ]
    starts = _relation_starts(etype_offset, len(fanouts), g.num_edges())
    (seeds,), outgoing = distinct_seeds(g, nodes), arguments.is_outgoing(edge_dir)
    (excluded,) = arguments.edge_ids(g, exclude_edges, "exclude_edges")
    request = Request(0, seeds, ALL_EDGES, 0, bool(replace), outgoing, "prob", excluded)
    parts = _split_by_relation(source_of(g).eligible_edges([request])[0], starts)
    picks = [
        pick_among(edges, weights, request._replace(fanout=count, key=rng.next_key()))
        for edges, weights, count in zip(
            parts, _weights_of(g, prob, parts, starts), fanouts, strict=True
        )
    ]
    indptr = torch.cat([picks[0].indptr[:1], *[part.indptr.diff() for part in picks]]).cumsum(0)
    neighbors = torch.cat([part.neighbors for part in picks])
    joined = Picks(indptr, neighbors, torch.cat([part.edge_ids() for part in picks]))
    copies = (copy_ndata and not _dist_training, copy_edata and not _dist_training)
    return frontier_of(g, [seeds.repeat(len(picks))], [joined], outgoing, *copies).to(output_device)


def _relation_starts(etype_offset: Any, count: int, num_edges: int) -> list[int]:
    given = to_integers(etype_offset, "etype_offset").tolist()
    starts = given if len(given) > count else [*given, num_edges]
    if (
        not count
        or len(starts) != count + 1
        or starts != sorted(starts)
        or (starts[0], starts[-1]) != (0, num_edges)
    ):
        raise DGLError(f'"etype_offset" must cut {num_edges} edges into {count} runs: {given}.')
    return starts


def _split_by_relation(edges: Picks, starts: list[int]) -> list[Picks]:
    eids, count = edges.edge_ids(), len(edges.indptr) - 1
    kinds = torch.bucketize(eids, torch.tensor(starts[1:], device=eids.device), right=True)
    rows = Compressed(edges.indptr, edges.neighbors.long(), None).rows()
    grouped = Compressed(
        *kernels.compress_edges(kinds * count + rows, rows, count * (len(starts) - 1))
    )
    spans = [
        grouped.indptr[kind * count : (kind + 1) * count + 1] for kind in range(len(starts) - 1)
    ]
    order = grouped.edge_ids()
    return [edges.select(span - span[0], order[span[0] : span[-1]]) for span in spans]


def _weights_of(g: DGLGraph, prob: Any, parts: list[Picks], starts: list[int]) -> list[Tensor]:
    if prob is None or isinstance(prob, str):
        arguments.check_weight(g, prob, "prob")
        prob = [None if prob is None else g.edata[prob][a:b] for a, b in itertools.pairwise(starts)]
    if len(prob) != len(parts):
        raise DGLError(
            f'"prob" needs an entry for each of {len(parts)} relations, not {len(prob)}.'
        )
    return [
        torch.ones_like(edges.neighbors, dtype=torch.float32)
        if table is None or not len(table)
        else take_rows(_of_length(table, stop - start), edges.edge_ids() - start)
        for edges, table, (start, stop) in zip(parts, prob, itertools.pairwise(starts), strict=True)
    ]


def _of_length(table: Tensor, count: int) -> Tensor:
    if len(table) != count:
        raise DGLError(f'"prob" has {len(table)} weights for a relation of {count} edges.')
    return as_scalars(table, "prob")

"""Random walks, taken on the GPU that has the graph or the starts, and otherwise on the CPU."""

import importlib
import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from khop import kernels, rng
from khop.core import DGLGraph, contents
from khop.core.zero_copy import seen_from
from khop.errors import DGLError
from khop.kernels.dispatch import has_triton
from khop.runtime.limits import require_memory
from khop.sampling import arguments
from khop.sampling.weights import as_real, edge_scalars, refuse_weights
from khop.structure import Relation
from khop.structure.checked import as_count
from khop.structure.ids import cast


def random_walk(
    g: DGLGraph,
    nodes: Any,
    *,
    metapath: Sequence[Any] | None = None,
    length: int | None = None,
    prob: str | None = None,
    restart_prob: float | Tensor | None = None,
    return_eids: bool = False,
) -> tuple[Tensor, ...]:
    """Walk along out-edges from each of ``nodes`` (W,), which may repeat.

    Args:
        metapath: The relation of each of the L steps. It takes precedence over ``length``.
        length: The number of steps L, in a graph with one relation.
        prob: An edge feature (E,) of weights.
        restart_prob: The chance of ending before each step: one number, or one for each (L,).
        return_eids: Also return the edges taken.

    Returns:
        The nodes (W, L + 1), the edges (W, L) if asked for, and the node type id of each column
        (L + 1,). A walk that has ended is padded with -1.

    Example:
        >>> khop.sampling.random_walk(khop.graph(([0, 1], [1, 2])), [0, 1], length=3)[0]
        tensor([[ 0,  1,  2, -1],
                [ 1,  2, -1, -1]])
    """
    g = seen_from(g, nodes)
    path, types = _checked_path(g, metapath, length)
    starts = arguments.checked_ids(g, nodes, "nodes", contents(g).num_nodes[types[0]])
    used = sorted(set(path))
    steps = torch.tensor([used.index(etype) for etype in path], dtype=torch.int64, device="cpu")
    stops = _stop_chances(restart_prob, len(path))
    edges = _out_edges(g, used, prob)
    plan = (steps, stops, starts.to(_walker(g.device)), rng.next_key(), return_eids)
    traces, eids, valid = _kernels(g.device).walk_paths(edges, *plan)
    if not valid:
        refuse_weights(torch.cat([weights for *_, weights in edges if weights is not None]), prob)
    results = (traces, eids, torch.tensor(types, dtype=g.idtype, device="cpu"))
    return tuple(x.to(g.device, non_blocking=True) for x in results if x is not None)


def _walker(device: torch.device) -> torch.device:
    """Return the device that walks in a graph on ``device``."""
    return device if has_triton(device) else torch.device("cpu")


def _kernels(device: torch.device) -> Any:
    return importlib.import_module(f"khop.kernels.{'gpu' if has_triton(device) else 'cpu'}.walk")


def _checked_path(g: DGLGraph, metapath: Any, length: Any) -> tuple[list[int], list[int]]:
    """Return the relation id of each step, and the node type id before and after each."""
    ends = contents(g).schema.ends
    if metapath is not None:
        path = [contents(g).schema.etype_id(etype) for etype in metapath]
    elif not g.is_homogeneous:
        raise DGLError('A walk in a graph with several types needs a "metapath".')
    else:
        steps = as_count(length, "length")
        require_memory(64 * steps, "steps", steps)
        path = [0] * steps
    types = [ends[path[0]][0] if path else contents(g).schema.ntype_id(None)]
    for step, etype in enumerate(path):
        if ends[etype][0] != types[-1]:
            raise DGLError(
                f'Step {step} of "metapath", {contents(g).schema.etypes[etype]}, does not start at '
                f"{contents(g).schema.ntypes[types[-1]]!r}, where the step before it ends."
            )
        types.append(ends[etype][1])
    return path, types


def _stop_chances(restart_prob: Any, length: int) -> Tensor:
    given = 0.0 if restart_prob is None else restart_prob
    if not isinstance(given, numbers.Real | Tensor):
        raise DGLError(f'"restart_prob" must be a number or a tensor, not {restart_prob!r}.')
    chances = torch.as_tensor(given, dtype=torch.float64, device="cpu").detach()
    if chances.shape not in ((), (length,)) or not ((chances >= 0) & (chances <= 1)).all():
        raise DGLError(f'"restart_prob" must be 1 or {length} chances in [0, 1], not {given}.')
    return chances.expand(length).contiguous()


def _out_edges(g: DGLGraph, etypes: list[int], prob: str | None) -> list[Any]:
    """Return the arrays that the kernels take for each relation, in dtypes common to all."""
    arguments.check_weight(g, prob, "prob")
    grouped = [_walked(contents(g).relations[etype]).csr() for etype in etypes]
    given = [edge_scalars(contents(g).edge_frames[etype], prob) for etype in etypes]
    weights = [
        None if values is None else as_real(values.to(_walker(g.device))) for values in given
    ]
    if any(values is not None and values.dtype == torch.float64 for values in weights):
        weights = [None if values is None else values.double() for values in weights]
    is_wide = any(edges.indices.dtype == torch.int64 for edges in grouped)
    dtype = torch.int64 if is_wide else torch.int32
    return [
        (*[None if ids is None else cast(ids, dtype) for ids in edges], values)
        for edges, values in zip(grouped, weights, strict=True)
    ]


def _walked(relation: Relation) -> Relation:
    if relation.device == _walker(relation.device):
        return relation
    return relation.cached("host", lambda: relation.only(("csr",)).mapped(Tensor.cpu))


def node2vec_random_walk(
    g: DGLGraph,
    nodes: Any,
    p: float,
    q: float,
    walk_length: int,
    prob: str | None = None,
    return_eids: bool = False,
) -> Any:
    """Take node2vec's walks (Grover and Leskovec, 2016) from ``nodes`` (W,).

    An edge's weight, 1 or its ``prob``, is divided by ``p`` if it leads back to the previous node,
    and by ``q`` if it leads to another node that has no edge to the previous one.

    Returns:
        The nodes (W, walk_length + 1), padded with -1; with ``return_eids``, a pair of those and
        the edges (W, walk_length).
    """
    g = seen_from(g, nodes)
    if not g.is_homogeneous:
        raise DGLError("node2vec needs a graph with one node type and one relation.")
    if not all(0 < value < math.inf and 1 / value < math.inf for value in (p, q)):
        raise DGLError(f'"p" and "q" must be positive and finite, not {p} and {q}.')
    starts = arguments.checked_ids(g, nodes, "nodes", contents(g).num_nodes[0]).to(
        _walker(g.device)
    )
    (edges,), relation = _out_edges(g, [0], prob), _walked(contents(g).relations[0])
    incoming = relation.cached("ascending sources", lambda: _ascending_sources(relation))
    rule = (as_count(walk_length, "walk_length"), float(p), float(q), rng.next_key())
    traces, eids, valid = _kernels(g.device).walk_second_order(edges, incoming, starts, *rule)
    if not valid:
        refuse_weights(edges[3], prob)
    return (traces.to(g.device), eids.to(g.device)) if return_eids else traces.to(g.device)


def _ascending_sources(relation: Relation) -> tuple[Tensor, Tensor]:
    # Grouping is stable, so edges that come ordered by source stay so within each target.
    by_source = relation.csr()
    return kernels.compress_edges(by_source.indices, by_source.rows(), relation.num_dst)[:2]


def pack_traces(traces: Tensor, types: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Join the walks in ``traces`` (W, L), whose columns have ``types`` (L,), without padding.

    Returns:
        The nodes (K,), their types (K,), and each walk's length (W,) and offset (W,) in those.
    """
    if traces.ndim != 2 or types.shape != traces.shape[1:]:
        raise DGLError(
            f'"traces" and "types" must have the shapes (W, L) and (L,), '
            f"not {tuple(traces.shape)} and {tuple(types.shape)}."
        )
    present = (traces != -1).cummin(1).values
    lengths = present.sum(1, dtype=traces.dtype)
    offsets = lengths.cumsum(0, dtype=traces.dtype) - lengths
    return traces[present], types.expand_as(traces)[present], lengths, offsets

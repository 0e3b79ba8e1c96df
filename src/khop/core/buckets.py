"""Run a user-defined reducer once for each distinct in-degree."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from khop import kernels
from khop.autograd.dealing import collect_rows, deal_rows
from khop.core.frame import Frame, as_column
from khop.core.udf import NodeBatch
from khop.errors import DGLError
from khop.fusion import mailbox
from khop.structure import Relation


class _Buckets(NamedTuple):
    """For each degree D, ascending: the nodes (B,), and their in-edges (B, D), ascending too."""

    nodes: list[Tensor]
    eids: list[Tensor]
    without_edges: Tensor


def call_udf(function: Callable[..., Any], batch: Any, role: str) -> Mapping[str, Tensor]:
    """Call a user's function, which must return a dict of tensors (B, ...) for its batch of B."""
    if not callable(function):
        raise DGLError(f"The {role} function cannot be {function!r}.")
    result = function(batch)
    if not isinstance(result, Mapping):
        raise DGLError(f"The {role} function must return a dict, not {type(result).__name__}.")
    return result


def reduce_by_degree(
    relation: Relation,
    messages: Mapping[str, Tensor],
    reducer: Callable[[NodeBatch], Any],
    frame: Frame,
    ntype: str,
    node_ids: Tensor,
    owner: Any,
) -> dict[str, Tensor]:
    """Reduce ``messages`` (E, ...) to values (num_dst, ...); nodes without any are initialized."""
    relation.require_known_edges(
        f"The reducer {getattr(reducer, '__name__', reducer)!r} is called once for each in-degree",
        "Use a built-in reducer, after edge_softmax if need be.",
    )
    plan = relation.cached("buckets", lambda: _plan(relation))
    if not plan.nodes:
        return {}
    for key, values in messages.items():
        as_column(key, values, relation.num_edges)
    mail = {key: deal_rows(values, plan.eids) for key, values in messages.items()}
    wrap, results = mailbox.wrapper_for(reducer), []
    for index, nodes in enumerate(plan.nodes):
        boxes = {key: wrap(parts[index]) for key, parts in mail.items()}
        batch = NodeBatch(ntype, node_ids[nodes], frame.take(nodes), boxes, owner)
        results.append(call_udf(reducer, batch, "reduce"))
    return {key: _collected(key, results, plan, frame) for key in results[0]}


def _collected(
    key: str, results: list[Mapping[str, Tensor]], plan: _Buckets, frame: Frame
) -> Tensor:
    for result, nodes in zip(results, plan.nodes, strict=True):
        as_column(key, result.get(key), len(nodes))
    parts = [result[key] for result in results]
    shapes = sorted({tuple(map(int, part.shape[1:])) for part in parts})
    if len(shapes) > 1:
        raise DGLError(f"The reducer gives {key!r} rows of shape {shapes[0]} and {shapes[1]}.")
    dtype = functools.reduce(torch.promote_types, (part.dtype for part in parts))
    parts = [part.to(plan.without_edges.device, dtype) for part in parts]
    if not len(plan.without_edges):
        return collect_rows(parts, plan.nodes)
    if frame.initializers:
        rows = frame.initial(key, parts[0], 0, frame.num_rows)
        initial = rows.index_select(0, plan.without_edges).to(parts[0])
        if initial.shape[1:] != shapes[0]:
            raise DGLError(
                f"The initializer of {key!r} gives rows of another shape than {shapes[0]}."
            )
    else:
        initial = parts[0].new_zeros(len(plan.without_edges), *shapes[0])
    return collect_rows([*parts, initial], [*plan.nodes, plan.without_edges])


def _plan(relation: Relation) -> _Buckets:
    degrees, nodes = relation.degrees(False).sort(stable=True)
    distinct, sizes = (x.tolist() for x in degrees.unique_consecutive(return_counts=True))
    # A relation that was given as CSC may hold a row's edges in any order.
    by_edge_id = Relation.from_coo(*relation.coo(), relation.num_src, relation.num_dst)
    rows = (by_edge_id if relation.layout == "csc" else relation).csc()
    lengths = [size * degree for size, degree in zip(sizes, distinct, strict=True)]
    runs = kernels.slice_rows(*rows, nodes)[2].split(lengths)
    eids = [run.view(size, -1) for run, size in zip(runs, sizes, strict=True) if len(run)]
    groups, skipped = list(nodes.split(sizes)), len(sizes) - len(eids)
    return _Buckets(groups[skipped:], eids, groups[0] if skipped else nodes[:0])

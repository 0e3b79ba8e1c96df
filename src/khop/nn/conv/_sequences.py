"""Run a recurrent network over each node's messages."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from khop.autograd import sddmm
from khop.nn._precision import run_recurrent
from khop.nn._uncompiled import uncompiled
from khop.storage import take_rows
from khop.structure import Relation


class _Plan(NamedTuple):
    """Nodes of similar degree form a group, whose sequences are padded to one length."""

    eids: Tensor  # every group's (nodes, length) table of edge ids, flattened
    shapes: list[tuple[int, int]]
    last_steps: list[Tensor]  # per group, each node's last real step
    rank: Tensor  # each node's place once the nodes are sorted by degree
    num_empty: int


@uncompiled
def last_state(
    relation: Relation, lstm: nn.Module, values: Tensor, weights: Tensor | None
) -> Tensor:
    """Return the output (num_dst, D) of ``lstm`` after each node's messages, in edge-id order.

    A message is a source's ``values`` (num_src, D), times ``weights`` (E, ...) if given. A node
    without messages gets 0.
    """
    relation.require_known_edges('The aggregator "lstm" groups the nodes by in-degree')
    plan = relation.cached("padded_in_edges", lambda: _plan(relation))
    if weights is None:
        steps = take_rows(values, relation.coo()[0][plan.eids])
    else:
        steps = take_rows(sddmm(relation, "mul", values, weights, "u", "e"), plan.eids)
    if not plan.shapes:
        # One step that counts for nothing, so that the inputs and the weights get zero gradients.
        outputs, _ = run_recurrent(lstm, steps.sum(0)[None, None])
        return outputs[0, :0].sum(0).repeat(plan.num_empty, 1)
    results = [steps.new_zeros((plan.num_empty, steps.shape[1]))]
    groups = steps.split([count * length for count, length in plan.shapes])
    for group, shape, last in zip(groups, plan.shapes, plan.last_steps, strict=True):
        # Padding follows the last real step, so it cannot affect the output there.
        outputs, _ = run_recurrent(lstm, group.unflatten(0, shape))
        results.append(outputs[torch.arange(shape[0], device=last.device), last])
    return take_rows(torch.cat(results), plan.rank)


def _plan(relation: Relation) -> _Plan:
    degrees = relation.degrees(False).long()
    starts, by_destination = degrees.cumsum(0) - degrees, relation.coo()[1].argsort(stable=True)
    ascending, nodes = degrees.sort(stable=True)
    num_empty = int((ascending == 0).sum())
    # Degrees within a group differ by a factor below the square root of 2.
    _, sizes = ascending[num_empty:].square().float().log2().int().unique(return_counts=True)
    eids, shapes, last_steps = [by_destination[:0]], [], []
    for group in nodes[num_empty:].split_with_sizes(sizes.tolist()):
        last = degrees[group] - 1
        steps = torch.arange(int(last[-1]) + 1, device=last.device)
        eids.append(by_destination[starts[group, None] + steps.minimum(last[:, None])].flatten())
        shapes.append((len(group), len(steps)))
        last_steps.append(last)
    return _Plan(torch.cat(eids), shapes, last_steps, nodes.argsort(), num_empty)

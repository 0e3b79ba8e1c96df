"""What a model does when ranks cooperate: pass activations on, and average the loss."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from khop.collectives import carried_out, step_group, summed, world_size
from khop.core import DGLGraph, contents
from khop.errors import DGLError
from khop.sampling.routes import Route, Routes, from_owners, to_owners


@torch.compiler.disable
def exchange(block: DGLGraph, h: Any) -> Any:
    """Send a layer's result on ``block`` to the ranks that need it next. All must call it.

    Args:
        h: A row (num_dst, ...) for each destination, or a dict of such tensors by node type.

    Returns:
        In the same form, the rows of the next block's sources. After the last block, those of
        the pair graph's nodes, or else of the seeds. Without cooperation, that is ``h`` itself.

    Example:
        >>> g, sampler = khop.graph(([1, 2], [0, 1])), khop.dataloading.NeighborSampler([5, 5])
        >>> ((_, _, blocks),) = khop.dataloading.DataLoader(g, [0], sampler, cooperative=True)
        >>> khop.dataloading.exchange(blocks[0], torch.ones(2, 8)).shape
        torch.Size([2, 8])
    """
    if not isinstance(block, DGLGraph):
        raise DGLError(f"exchange() takes a block first, not a {type(block).__name__}.")
    if not hasattr(block, "_onward") and any(
        edges.is_partial for edges in contents(block).relations
    ):
        raise DGLError("exchange() takes a whole block, not some of its relations.")
    by_type = getattr(block, "_onward", None)
    return h if by_type is None else fetch_rows(by_type, h)


def set_onward_routes(block: DGLGraph, by_type: Routes | None) -> None:
    """Set the routes on which ``exchange`` sends a block's results."""
    block._onward = by_type  # type: ignore[attr-defined]


@torch.compiler.disable
def fetch_rows(by_type: Routes, h: Any) -> Any:
    """Return the rows that this rank asked for, given its owned rows ``h``; differentiable."""
    if not isinstance(h, Mapping):
        if len(by_type) > 1:
            raise DGLError(
                f"The rows to exchange must be a dict, by the node types {list(by_type)}."
            )
        (rows,) = fetch_rows(by_type, dict.fromkeys(by_type, h)).values()
        return rows
    for ntype, rows in h.items():
        if ntype not in by_type:
            raise DGLError(f"There is no node type {ntype!r} to exchange, only {list(by_type)}.")
        count = by_type[ntype].num_owned
        if not isinstance(rows, Tensor) or rows.shape[:1] != (count,):
            found = tuple(rows.shape) if isinstance(rows, Tensor) else type(rows).__name__
            raise DGLError(f"This rank owns {count} rows of {ntype!r} to exchange, not {found}.")
    ntypes = sorted(h)
    moved = (
        _Exchange.apply([by_type[t] for t in ntypes], False, *[h[t] for t in ntypes]) if h else ()
    )
    return {ntype: moved[ntypes.index(ntype)] for ntype in h}


class _Exchange(torch.autograd.Function):
    """One autograd step for all node types, or ranks could exchange them in different orders."""

    @staticmethod
    def forward(ctx: Any, routes: Sequence[Route], back: bool, *values: Tensor) -> Any:
        ctx.routes, ctx.back = routes, back
        results = carried_out((to_owners if back else from_owners)(routes, values), step_group())
        needed = ctx.needs_input_grad[2:]
        ctx.mark_non_differentiable(
            *[x for x, need in zip(results, needed, strict=True) if not need]
        )
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        needed = ctx.needs_input_grad[2:]
        places = [place for place, need in enumerate(needed) if need]
        routes, wanted = [ctx.routes[at] for at in places], [grads[at] for at in places]
        results = iter(_Exchange.apply(routes, not ctx.back, *wanted))
        return None, None, *[next(results) if need else None for need in needed]


@torch.compiler.disable
def batch_mean(losses: Tensor) -> Tensor:
    """Return the mean () of all ranks' ``losses`` (...), or 0 if none has any. All must call it.

    Gradients are those of that mean once they are averaged over the ranks, as
    ``DistributedDataParallel`` does. A rank may have any number of losses.

    Example:
        >>> khop.dataloading.batch_mean(torch.tensor([1.0, 2.0]))
        tensor(1.5000)
    """
    if not isinstance(losses, Tensor) or not losses.ndim or not losses.is_floating_point():
        raise DGLError('batch_mean() takes a float for each item: use reduction="none".')
    own = losses.sum(dtype=torch.promote_types(losses.dtype, torch.float32))
    total, count = summed(torch.stack([own.detach(), own.new_full((), losses.numel())]))
    return (total + (own - own.detach()) * world_size()) / count.clamp(min=1)

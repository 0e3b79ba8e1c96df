"""Sums and products of weighted adjacency matrices, differentiable in the weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from khop.core import DGLGraph, Frame, assemble, contents
from khop.errors import DGLError
from khop.kernels.dispatch import dispatched
from khop.kernels.reference._shared import sum_by
from khop.kernels.reference.product import contract_triangles
from khop.structure import Relation
from khop.transforms._graphs import typed_graph
from khop.transforms._matrices import count_matrix, edge_weights, pattern_of, product
from khop.transforms._pairs import joined, merge_parallel

_contract_triangles = dispatched(contract_triangles)


def adj_product_graph(A: DGLGraph, B: DGLGraph, weight_name: str, etype: str = "_E") -> DGLGraph:
    """Return the graph whose weighted adjacency matrix is that of ``A`` times that of ``B``.

    Both have one relation, with weights (E,) under ``weight_name``. The result leads from the
    source type of ``A`` to the destination type of ``B``, by a relation named ``etype``. It is
    simple, ordered by source and then by destination, and has no other features.

    Example:
        >>> g = khop.graph(([0, 1], [1, 2]))
        >>> g.edata["w"] = torch.tensor([2.0, 3.0])
        >>> khop.adj_product_graph(g, g, "w").edata["w"]
        tensor([6.])
    """
    weights = _weights_of([A, B], weight_name)
    left, right = contents(A).relations[0], contents(B).relations[0]
    src, dst = contents(A).schema.etypes[0][0], contents(B).schema.etypes[0][2]
    if src == dst and left.num_src != right.num_dst:
        raise DGLError(f"Type {src!r} has {left.num_src} nodes in A, but {right.num_dst} in B.")
    result = pattern_of(product(count_matrix(left, bool), count_matrix(right, bool)), A.device)
    rows = left.csr(), right.csr(), result.csr()
    dtype = weights[0].dtype
    first, second = (
        (values if eids is None else values[eids]).to(torch.promote_types(dtype, torch.float32))
        for values, (_, _, eids) in zip(weights, rows[:2], strict=True)
    )
    values = _Contraction.apply(first, second, tuple(r[:2] for r in rows), result.num_dst, 2)
    nodes = {src: Frame(result.num_src), dst: Frame(result.num_dst)}
    frame = Frame(result.num_edges, {weight_name: values.to(dtype)})
    return typed_graph(nodes, {(src, etype, dst): (result, frame)}, A.idtype)


def adj_sum_graph(graphs: Sequence[DGLGraph], weight_name: str) -> DGLGraph:
    """Return the graph whose weighted adjacency matrix is the sum of those of ``graphs``.

    Each has one relation between the same numbers of nodes, with weights (E,) under
    ``weight_name``. The result has the types of the first, and is as in ``adj_product_graph``.
    """
    if not len(graphs):
        raise DGLError('"graphs" must hold at least one graph.')
    weights = torch.cat(_weights_of(graphs, weight_name))
    relations = [contents(g).relations[0] for g in graphs]
    shapes = {(relation.num_src, relation.num_dst) for relation in relations}
    if len(shapes) > 1:
        raise DGLError(f'"graphs" must have matrices of one shape, not {sorted(shapes)}.')
    src, dst = map(joined, zip(*(relation.coo() for relation in relations), strict=True))
    merged = merge_parallel(Relation.from_coo(src, dst, *shapes.pop()))
    count, first = merged.relation.num_edges, graphs[0]
    frame = Frame(count, {weight_name: sum_by(merged.new_ids(), weights, count)})
    return assemble(
        contents(first).schema,
        contents(first).num_nodes,
        [merged.relation],
        first.idtype,
        None,
        [frame],
    )


def _weights_of(graphs: Sequence[DGLGraph], name: str) -> list[Tensor]:
    for g in graphs:
        if len(contents(g).relations) != 1:
            raise DGLError(f"Each graph must have one relation, not {g.canonical_etypes}.")
    weights = [edge_weights(contents(g).edge_frames[0], name) for g in graphs]
    kinds = {(values.dtype, values.device) for values in weights}
    if len(kinds) > 1 or not weights[0].is_floating_point():
        raise DGLError(f"Weights {name!r} must be floats of one dtype and device, not {kinds}.")
    return weights


class _Contraction(torch.autograd.Function):
    """``contract_triangles``, whose gradients are contractions too."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, *structure: Any) -> Tensor:
        ctx.save_for_backward(first, second)
        ctx.structure = structure
        return _contract_triangles(first.contiguous(), second.contiguous(), *structure)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        patterns, width, wanted = ctx.structure
        values = list(ctx.saved_tensors)
        values.insert(wanted, grad)
        given = [index for index in range(3) if index != wanted]
        grads = [
            _Contraction.apply(*values[:index], *values[index + 1 :], patterns, width, index)
            if needed
            else None
            for index, needed in zip(given, ctx.needs_input_grad[:2], strict=True)
        ]
        return (*grads, None, None, None)

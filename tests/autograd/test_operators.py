import itertools

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from khop import DGLError, autograd
from khop.structure import Relation

SRC = torch.tensor([0, 3, 1, 1, 2, 0, 0])
DST = torch.tensor([2, 0, 2, 2, 0, 3, 0])
COUNTS = {"u": 5, "v": 4, "e": 7}
SHAPES = [
    ((), ()),
    ((3,), ()),
    ((), (2,)),
    ((2, 3), (2, 3)),
    ((2, 3), (2, 1)),
    ((2, 3), (3,)),
    ((2, 1), (1, 3)),
    ((2, 1, 2), (1, 2, 2)),
    ((2, 2, 2), (2, 1, 1)),
]
OPS = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "copy_lhs": lambda a, b: a,
    "copy_rhs": lambda a, b: b,
    "dot": lambda a, b: (a * b).sum(-1, keepdim=True) if (a * b).ndim else a * b,
}
REDUCERS = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}


@pytest.fixture(params=["coo", "csc"])
def relation(request):
    return Relation.from_coo(SRC, DST, 5, 4).only((request.param,))


def operand(at, shape):
    return (torch.rand(COUNTS[at], *shape, dtype=torch.float64) + 0.5).requires_grad_()


def edge_by_edge(op, lhs, lhs_at, rhs, rhs_at):
    ids = {"u": SRC, "v": DST, "e": torch.arange(7)}
    pairs = zip(ids[lhs_at], ids[rhs_at], strict=True)
    return torch.stack([OPS[op](lhs[i], rhs[j]) for i, j in pairs])


def assert_differentiable_twice(function, *inputs):
    assert gradcheck(function, inputs, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("reduce", REDUCERS)
@pytest.mark.parametrize("op", [op for op in OPS if op != "dot"])
def test_spmm_values_and_derivatives(relation, op, reduce):
    for node_shape, edge_shape in SHAPES:
        node, edge = operand("u", node_shape), operand("e", edge_shape)
        sent = edge_by_edge(op, node, "u", edge, "e")
        empty = torch.zeros_like(sent[0])
        expected = [REDUCERS[reduce](sent[v == DST], 0) if v != 1 else empty for v in range(4)]

        def run(node, edge):
            return autograd.spmm(relation, op, reduce, node, edge, finite=True)

        torch.testing.assert_close(run(node, edge), torch.stack(expected))
        assert_differentiable_twice(run, node, edge)


@pytest.mark.parametrize(("lhs_at", "rhs_at"), list(itertools.product("uve", repeat=2)))
@pytest.mark.parametrize("op", OPS)
def test_sddmm_values_and_derivatives(relation, op, lhs_at, rhs_at):
    for lhs_shape, rhs_shape in SHAPES:
        if op == "dot" and lhs_shape[-1:] != rhs_shape[-1:]:
            continue
        lhs, rhs = operand(lhs_at, lhs_shape), operand(rhs_at, rhs_shape)

        def run(lhs, rhs):
            return autograd.sddmm(relation, op, lhs, rhs, lhs_at, rhs_at)

        torch.testing.assert_close(run(lhs, rhs), edge_by_edge(op, lhs, lhs_at, rhs, rhs_at))
        assert_differentiable_twice(run, lhs, rhs)


@pytest.mark.parametrize(("over", "ends"), [("u", SRC), ("v", DST)])
@pytest.mark.parametrize("shape", [(), (2, 1)])
def test_edge_softmax_values_and_derivatives(relation, over, ends, shape):
    scores = operand("e", shape)
    weights = autograd.edge_softmax(relation, scores, over)
    for node in ends:
        torch.testing.assert_close(weights[ends == node], scores[ends == node].softmax(0))
    assert_differentiable_twice(lambda s: autograd.edge_softmax(relation, s, over), scores)


def test_a_node_without_in_edges_sends_no_gradient(relation):
    node = operand("u", ())
    out = autograd.spmm(relation, "copy_lhs", "max", node, None)
    assert out[1] == -torch.inf
    out[1].backward()
    assert not node.grad.any()


def test_results_can_be_changed_in_place(relation):
    node = operand("u", (3,))
    out = autograd.spmm(relation, "copy_lhs", "sum", node, None)
    out *= 2
    out.sum().backward()
    assert node.grad[:, 0].tolist() == [6, 4, 2, 2, 0]


@pytest.mark.parametrize(
    ("node", "edge", "message"),
    [
        (torch.ones(4, 2), torch.ones(7, 2), r"\(4, 2\).*5 source nodes"),
        (torch.ones(5, 2), torch.ones(7, 3), r"\(2,\) and \(3,\)"),
        (torch.ones(5, 2), torch.ones(7, 2).double(), "float32 and torch.float64"),
        (torch.ones(5, 2).long(), torch.ones(7, 2), "int64"),
        (torch.ones(5, 2), None, "must be a tensor"),
    ],
)
def test_bad_operands_are_refused(relation, node, edge, message):
    with pytest.raises(DGLError, match=message):
        autograd.spmm(relation, "mul", "sum", node, edge)


@pytest.mark.slow
def test_operators_compile_whole_and_serve_new_relations():
    def model(relation, x, w):
        scores = (
            autograd.sddmm(relation, "dot", x, x) + autograd.sddmm(relation, "add", x, x)[:, :1]
        )
        weights = autograd.edge_softmax(relation, scores)
        mean = autograd.spmm(relation, "mul", "mean", x, weights)
        return mean + autograd.spmm(relation, "mul", "max", x, w, finite=True)

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for step, (nodes, edges) in enumerate([(6, 20), (9, 31), (12, 17)]):
        relation = Relation.from_coo(*torch.randint(nodes, (2, edges)), nodes, nodes)
        x, w = torch.randn(nodes, 4, requires_grad=True), torch.randn(edges, 1, requires_grad=True)
        with torch._dynamo.config.patch(error_on_recompile=step > 0):
            outputs = [compiled(relation, x, w), model(relation, x, w)]
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(
            *(torch.autograd.grad(y.square().sum(), (x, w)) for y in outputs)
        )


def test_a_gradient_that_is_only_marked_as_zero_reaches_the_kernels(relation):
    node = operand("u", (3,))
    autograd.spmm(relation, "copy_lhs", "sum", node, None).sgn().sum().backward()
    assert node.grad.count_nonzero() == 0


@pytest.mark.parametrize("shapes", [((), ()), ((3,), (3,)), ((2, 3), (1,)), ((1,), (3,))])
def test_rectified_sums_and_derivatives(relation, shapes):
    def summed(node, edge):
        return autograd.operators.sum_rectified(relation, node, edge - 2)

    node, edge = operand("u", shapes[0]), operand("e", shapes[1])
    sent = edge_by_edge("add", node, "u", edge - 2, "e").relu()
    expected = torch.stack([sent[row == DST].sum(0) for row in range(4)])
    torch.testing.assert_close(summed(node, edge), expected)
    assert_differentiable_twice(summed, node, edge)
    assert_differentiable_twice(lambda x: summed(x, edge.detach()), node)
    assert gradcheck(summed, (node, edge), check_batched_grad=True, check_forward_ad=True)

"""Sums over one node's edges keep float32's precision, however many there are."""

import pytest
import torch
from torch.testing import assert_close

import khop
from khop import ops
from khop.kernels.cpu._long_sums import RUN
from watched import Marked

# A plain float32 sum of this many equal terms is off by about a thousandth.
MANY = 300_000


def star(count):
    return khop.heterograph({("a", "r", "b"): (torch.arange(count), torch.zeros(count).long())})


OPERATORS = {
    "sum": ops.copy_u_sum,
    "narrow mean": lambda g, x: ops.copy_u_mean(g, x[:, 0, 0]),
    "weighted": lambda g, x: ops.u_mul_e_sum(g, x, x[..., :1]),
    "softmax": lambda g, x: ops.edge_softmax(g, x) * len(x),
    "gradient at a hub": lambda g, x: ops.u_mul_v(g, x, x[:1]),
    "gradient of max": lambda g, x: ops.copy_u_max(g.reverse(), x[:1]),
    "dot attention": lambda g, x: ops.dot_attention(g, x[:1], x),
    "additive attention": lambda g, x: ops.additive_attention(g, x[..., 0], x[:1, :, 1], x),
    "gatv2 attention": lambda g, x: ops.gatv2_attention(g, x, x[:1], x[1]),
}


def results(operator, g, x):
    x = x.detach().requires_grad_()
    y = operator(g, x)
    (grad,) = torch.autograd.grad(y, x, torch.full_like(y, 0.1) + y.detach())
    return [torch.Tensor(part.detach()).double() for part in (y, grad)]


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * ("attention" in name)) for name in OPERATORS],
)
def test_many_edges_agree_with_float64(name):
    g, x = star(MANY), torch.full((MANY, 2, 3), 0.1)
    x[::2] += 0.6
    exact = results(OPERATORS[name], g, x.double().as_subclass(Marked))
    for found, wanted in zip(results(OPERATORS[name], g, x), exact, strict=True):
        assert_close(found, wanted, rtol=5e-5, atol=5e-5)
    found = torch.Tensor(OPERATORS[name](g, x.as_subclass(Marked)))
    assert_close(found.double(), exact[0], rtol=1e-5, atol=0)


@pytest.mark.parametrize("count", [RUN - 1, RUN, RUN + 1, 2 * RUN])
def test_no_term_is_lost_between_runs(count):
    x = torch.ones(count, 4)
    x[0] = torch.tensor([1, torch.inf, -torch.inf, torch.nan])
    expected = torch.tensor([[count, torch.inf, -torch.inf, torch.nan]])
    assert_close(ops.copy_u_sum(star(count), x), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.slow
def test_a_softmax_over_twenty_million_edges_sums_to_one():
    ends = torch.zeros(20_000_000, dtype=torch.int32)
    g = khop.graph((ends, ends))
    assert ops.edge_softmax(g, torch.zeros(len(ends))).double().sum() == pytest.approx(1, 1e-6)
    assert ops.copy_u_mean(g, torch.ones(1, 2)).tolist() == [[1, 1]]


def test_parallel_edges_are_merged_before_they_are_rounded():
    g = khop.graph(([0] * 4096, [1] * 4096))
    g.edata["w"] = torch.full((4096,), 20.0).half()
    assert khop.to_simple(g, copy_edata=True, aggregator="mean").edata["w"].item() == 20
    g.edata["w"] = ones = torch.ones(4096).bfloat16()
    assert khop.to_simple(g, copy_edata=True, aggregator="sum").edata["w"].item() == 4096
    assert khop.adj_sum_graph([g], "w").edata["w"].item() == 4096
    assert khop.sparse.from_coo(*g.edges(), ones).coalesce().val.item() == 4096

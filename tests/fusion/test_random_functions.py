"""Random message functions give the same values and derivatives whether or not they are fused."""

import contextlib

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

import khop
from fusing import EDGES, WIDTH, Case


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def linear(c, x, bias=True):
    return F.linear(x, c.weight[:, : x.shape[-1]] / 2, c.bias if bias else None)


def without_gradient(x):
    with torch.no_grad():
        return x * 3


def edited(tensor, result):
    with torch.no_grad():
        tensor.mul_(0.5)
    return result


def edited_part(x):
    x[..., :1].add_(1)
    return x


def assigned(x, y):
    x[3:7] = y[3:7]
    return x


def below_torch_function(x):
    with torch._C.DisableTorchFunctionSubclass():
        return x.sin()


READS = [
    lambda c, edges: edges.src["h"],
    lambda c, edges: edges.dst["h"],
    lambda c, edges: edges.data["e"],
    lambda c, edges: c.table[edges.data["kind"]],
    lambda c, edges: edges.data["w"],
    lambda c, edges: edges.src["n"],
    lambda c, edges: edges.dst["n"],
    lambda c, edges: F.embedding(edges.data["kind"].flip(0), c.table),
    lambda c, edges: c.h.index_select(0, edges.edges()[0]),
]
# Each takes the case, the edges and two earlier results. One that fails on its shapes is skipped.
WITH_RULES = [
    *[lambda c, edges, x, y: x * y] * 4,
    *[lambda c, edges, x, y: x + y] * 2,
    lambda c, edges, x, y: x - y,
    lambda c, edges, x, y: x / (y.square() + 1),
    lambda c, edges, x, y: 1 - x / 3,
    lambda c, edges, x, y: -x,
    lambda c, edges, x, y: x * c.bias,
    lambda c, edges, x, y: x + c.bias[None],
    lambda c, edges, x, y: c.bias[0] * x,
    lambda c, edges, x, y: x * (edges.data["kind"] > 0)[:, None],
    *[lambda c, edges, x, y: linear(c, x)] * 3,
    lambda c, edges, x, y: linear(c, x, bias=False),
    lambda c, edges, x, y: x @ c.square,
    lambda c, edges, x, y: (x @ c.bias)[..., None],
    lambda c, edges, x, y: torch.cat([x, y], -1),
    lambda c, edges, x, y: linear(c, torch.cat([x, y, edges.data["e"]], 1)),
    lambda c, edges, x, y: x.tanh(),
    *[lambda c, edges, x, y: (edges.src["h"] + x).relu()] * 2,
    lambda c, edges, x, y: F.softplus(x),
    lambda c, edges, x, y: x.softmax(-1),
    lambda c, edges, x, y: F.layer_norm(x, (WIDTH,), c.bias),
    lambda c, edges, x, y: x.sum(-1, keepdim=True),
    lambda c, edges, x, y: (x * y).sum(-1, keepdim=True),
    lambda c, edges, x, y: (x * y).mean(-1),
    lambda c, edges, x, y: x.view(EDGES, 2, -1),
    lambda c, edges, x, y: x.reshape(EDGES, -1),
    lambda c, edges, x, y: x.unsqueeze(1),
    lambda c, edges, x, y: x.unsqueeze(-1),
    lambda c, edges, x, y: x[..., 1:4],
    lambda c, edges, x, y: x[:, ::2],
    lambda c, edges, x, y: x.chunk(2, -1)[1],
    lambda c, edges, x, y: x.expand_as(y),
    lambda c, edges, x, y: x.transpose(1, -1),
    lambda c, edges, x, y: x.transpose(1, -1).contiguous(),
    lambda c, edges, x, y: x.detach(),
    lambda c, edges, x, y: x.clone(),
    lambda c, edges, x, y: torch.bmm(x[:, None], c.matrices[edges.data["kind"]])[:, 0],
    lambda c, edges, x, y: torch.bmm(x[:, None], y[..., None])[:, 0],
]
WITHOUT_RULES = [
    lambda c, edges, x, y: F.dropout(x, 0.5),
    lambda c, edges, x, y: x.flip(0),
    lambda c, edges, x, y: x - x.mean(0),
    lambda c, edges, x, y: x.t().t(),
    lambda c, edges, x, y: torch.where(x > 0, x, y),
    lambda c, edges, x, y: Doubled.apply(x),
    lambda c, edges, x, y: below_torch_function(x),
    lambda c, edges, x, y: without_gradient(x),
    lambda c, edges, x, y: x.add_(y),
    lambda c, edges, x, y: x.mul_(0.5),
    lambda c, edges, x, y: edited_part(x),
    lambda c, edges, x, y: assigned(x, y),
    lambda c, edges, x, y: edited(edges.data["w"], x),
    lambda c, edges, x, y: edited(edges.data["e"], x),
    lambda c, edges, x, y: edited(c.source_table, x),
    lambda c, edges, x, y: edited(c.table, x),
    lambda c, edges, x, y: edited(c.bias, x),
    lambda c, edges, x, y: (edges.data["kind"].clamp_(max=1), x)[1],
]
EARLIER = st.integers(1, 4)
STEPS = st.tuples(
    st.one_of(*[st.sampled_from(WITH_RULES)] * 3, st.sampled_from(WITHOUT_RULES)), EARLIER, EARLIER
)


def run(shape, reads, steps, reducer):
    """Return the result, the case, and which steps their operands did not suit."""
    c, refused = Case(shape=shape), []
    g = c.graph()
    c.source_table = g.srcdata["h"]

    def message(edges):
        made = [read(c, edges) for read in reads]
        for index, (step, first, second) in enumerate(steps):
            try:
                result = step(c, edges, made[-first], made[-second])
            except (RuntimeError, IndexError):
                refused.append(index)
                continue
            if result.shape[:1] == (EDGES,) and 0 < result.numel() < 5000:
                made.append(result)
        return made[-1]

    return c.run(message, reducer, g), c, refused


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "edges", "mailbox"])
@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(
    shape=st.sampled_from(["graph", "block", "typed"]),
    reads=st.lists(st.sampled_from(READS), min_size=4, max_size=4),
    steps=st.lists(STEPS, min_size=1, max_size=8),
)
def test_fused_equals_unfused(reducer, shape, reads, steps):
    with khop.fusion.set_enabled(False):
        plain, c, plainly_refused = run(shape, reads, steps, reducer)
    fused, twin, refused = run(shape, reads, steps, reducer)
    assert refused == plainly_refused
    assert (type(fused), fused.requires_grad) == (torch.Tensor, plain.requires_grad)
    torch.testing.assert_close(fused, plain, rtol=1e-9, atol=1e-9)
    # PyTorch itself refuses a gradient after some edits in place.
    expected = None
    with contextlib.suppress(RuntimeError):
        expected = c.derivatives(plain)
    if expected is not None:
        torch.testing.assert_close(twin.derivatives(fused), expected, rtol=1e-6, atol=1e-6)

"""Layers under ``torch.func`` and the tracers, where they read values or keep something."""

import warnings

import pytest
import torch
from torch.func import functional_call
from torch.testing import assert_close

import khop
import watched
from khop import nn as knn

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:.*torch.jit"),
]
EDGES = ([0, 3, 1, 1, 2, 0, 4], [2, 0, 2, 1, 4, 3, 0])
NTYPES, ETYPES = torch.tensor([1, 0, 1, 1, 0]), torch.tensor([1, 0, 2, 2, 0, 1, 1])


def by_mailbox(_, g, x):
    with g.local_scope():
        g.ndata["x"] = x
        g.update_all(khop.function.copy_u("x", "m"), lambda v: {"y": v.mailbox["m"].sin().sum(1)})
        return g.ndata["y"]


LAYERS = {
    "hgt": (lambda: knn.HGTConv(4, 2, 2, 2, 3), lambda f, g, x: f(g, x, NTYPES, ETYPES)),
    "rgcn": (lambda: knn.RelGraphConv(4, 2, 3), lambda f, g, x: f(g, x, ETYPES)),
    "gated": (lambda: knn.GatedGraphConv(4, 4, 1, 3), lambda f, g, x: f(g, x, ETYPES)),
    "weighted": (lambda: knn.TAGConv(4, 2), lambda f, g, x: f(g, x, x.flatten()[:7].exp())),
    "reversible": (lambda: knn.GroupRevRes(knn.GraphConv(2, 2)), lambda f, g, x: f(g, x)),
    "points": (lambda: knn.SpatialEncoder3d(2), lambda f, g, x: f(x[None, :, :3])),
    "reducer": (torch.nn.Identity, by_mailbox),
    "sets": (lambda: knn.SetTransformerEncoder(4, 2, 2, 3), lambda f, g, x: f(g, x)),
}


@pytest.mark.parametrize(
    "watcher",
    [watched.func_jvp, watched.func_grad, watched.func_vmap, watched.jit_trace, watched.exported],
)
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, watcher):
    build, call = LAYERS[name]
    layer, g = build().double().eval().requires_grad_(False), khop.graph(EDGES)
    watcher(lambda x: call(layer, g, x), torch.randn(5, 4, dtype=torch.float64))


def test_gradients_for_each_triple():
    layer, heads = knn.TransE(3, 4), torch.randn(7, 1, 4)

    def score(weights, head, relation):
        return functional_call(layer, weights, (head, head.sin(), relation)).sum()

    weights, each = dict(layer.named_parameters()), torch.vmap(torch.func.grad(score), (None, 0, 0))
    (wanted,) = torch.autograd.grad(score(weights, heads[2], ETYPES[2:3]), [*weights.values()])
    assert_close(each(weights, heads, ETYPES[:, None])["rel_emb.weight"][2], wanted)
    with pytest.raises(khop.DGLError, match="but got 3"):
        each(weights, heads, ETYPES[:, None] + 1)


def test_a_reversible_block_recomputes_with_the_weights_that_it_was_lent():
    layer, g, x = knn.GroupRevRes(knn.GraphConv(2, 2)), khop.graph(EDGES), torch.randn(5, 4)
    lent = {name: torch.randn_like(w).requires_grad_() for name, w in layer.named_parameters()}

    def loss(weights):
        return functional_call(layer, weights, (g, x)).sin().sum()

    found = torch.autograd.grad(loss(lent), list(lent.values()))
    assert_close(list(found), list(torch.func.grad(loss)(lent).values()), rtol=1e-4, atol=1e-4)


def test_nothing_of_a_transform_is_cached():
    layer, g, x = knn.SGConv(4, 2, cached=True), khop.graph(EDGES), torch.randn(2, 5, 4)
    assert_close(torch.vmap(lambda x: layer(g, x))(x)[1], layer(g, x[1]))


class FromEdges(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = knn.RelGraphConv(4, 2, 3)

    def forward(self, src, dst, types, x):
        g = khop.graph((src, dst), num_nodes=x.shape[0])
        return khop.ops.copy_u_mean(g, self.conv(g, x, types))


@pytest.mark.parametrize("tracer", ["jit", "export"])
def test_a_graph_that_is_built_in_a_trace_is_not_fixed(tracer):
    def inputs(nodes, edges):
        ends = [torch.randint(nodes, (edges,)) for _ in range(2)]
        return *ends, torch.randint(3, (edges,)), torch.randn(nodes, 4)

    model, other = FromEdges(), inputs(20, 50)
    if tracer == "export":
        axes = ({0: torch.export.Dim.AUTO},) * 4
        traced = torch.export.export(
            model, inputs(5, 9), dynamic_shapes=axes, strict=False
        ).module()
    else:
        watched.need_torchscript()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            traced = torch.jit.trace(model, inputs(5, 9))
    assert_close(traced(*other), model(*other))

"""What the recorded results do not reach: shortcuts, replaced modules, dropout and compilation."""

import pytest
import torch
from torch import nn
from torch.autograd import gradgradcheck

import khop
from khop import nn as knn
from khop.nn import _products
from nn.oracle import Data

LAYERS = {
    "gat": (lambda: knn.GATConv(5, 3, 2, residual=True), lambda d: [d.feat(5)]),
    "gatv2": (lambda: knn.GATv2Conv(5, 3, 2), lambda d: [d.feat(5)]),
    "dot": (lambda: knn.DotGatConv(5, 3, 2), lambda d: [d.feat(5)]),
    "edge_gat": (lambda: knn.EdgeGATConv(5, 4, 3, 2), lambda d: [d.feat(5), d.edge(4)]),
}


def results(layer, name, kind):
    data = Data(kind)
    out, attention = layer(data.graph, *LAYERS[name][1](data), get_attention=True)
    loss = out.sin().sum() + attention.square().sum()
    return out, attention, torch.autograd.grad(loss, [*data.leaves, *layer.parameters()])


@pytest.mark.parametrize("kind", ["graph", "block", "pair"])
@pytest.mark.parametrize("name", LAYERS)
def test_the_shortcuts_for_large_inputs_change_nothing(name, kind, monkeypatch):
    layer = LAYERS[name][0]()
    expected = results(layer, name, kind)
    monkeypatch.setattr(_products, "_LARGE", 0)
    torch.testing.assert_close(results(layer, name, kind), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_hooked_modules_are_called(name, monkeypatch):
    monkeypatch.setattr(_products, "_LARGE", 0)
    layer, called = LAYERS[name][0](), set()
    expected = results(layer, name, "graph")
    for child in layer.children():
        child.register_forward_hook(lambda module, *_: called.add(module))
    torch.testing.assert_close(results(layer, name, "graph"), expected, rtol=1e-4, atol=1e-4)
    assert called == set(layer.children())


@pytest.mark.parametrize("name", ["gat", "gatv2"])
def test_second_derivatives_on_large_inputs(name, monkeypatch):
    monkeypatch.setattr(_products, "_LARGE", 0)
    layer, g = LAYERS[name][0]().double(), Data("graph").graph
    x = torch.randn(7, 5, dtype=torch.float64, requires_grad=True)
    # The check nudges the parameters in place.
    assert gradgradcheck(lambda x, *_: layer(g, x), (x, *layer.parameters()), fast_mode=True)


@pytest.mark.parametrize("kind", [knn.GATConv, knn.GATv2Conv])
def test_attention_dropout_is_only_for_training(kind):
    layer, data = kind(5, 3, 2, attn_drop=0.5), Data("graph")
    x = data.src(5)
    dropped, whole = (layer.train(on)(data.graph, x, get_attention=True)[1] for on in (True, False))
    assert whole.all()
    assert 0 < dropped.count_nonzero() < dropped.numel()
    torch.testing.assert_close(dropped, 2 * whole * (dropped != 0))


@pytest.mark.parametrize("name", LAYERS)
def test_nodes_without_in_edges_are_refused_until_allowed(name):
    layer = LAYERS[name][0]()
    with pytest.raises(khop.DGLError, match="0-in-degree"):
        results(layer, name, "holes")
    layer.set_allow_zero_in_degree(True)
    assert results(layer, name, "holes")[0].isfinite().all()


def test_egat_without_a_bias_on_a_block():
    data, layer = Data("block"), knn.EGATConv(5, 4, 3, 2, 2, bias=False)
    x, edges = data.src(5), data.edge(4)
    torch.testing.assert_close(layer(data.graph, x, edges), layer(data.graph, (x, x[:4]), edges))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = knn.GATConv(5, 3, 2, attn_drop=0.3)
        self.last = knn.GATConv(6, 3, 2, residual=True)

    def forward(self, blocks, x):
        return self.last(blocks[1], self.first(blocks[0], x).flatten(1).tanh()).mean(1)


def random_block(num_src, num_dst):
    dst = torch.arange(num_dst).repeat(5)
    return khop.create_block((torch.randint(num_src, dst.shape), dst), num_src, num_dst)


@pytest.mark.slow
def test_gat_compiles_once_for_all_blocks():
    torch.compiler.reset()
    model = Model()
    # With PyTorch's own generator, the compiled model drops the same edges.
    compiled = torch.compile(model, fullgraph=True, dynamic=True, options={"fallback_random": True})
    for step in range(3):
        sizes = [47 + 9 * step, 31 + 4 * step, 13 + step]
        blocks = [random_block(*sizes[:2]), random_block(*sizes[1:])]
        x, found = torch.randn(sizes[0], 5, requires_grad=True), []
        for each in (compiled, model):
            torch.manual_seed(step)
            with torch._dynamo.config.patch(error_on_recompile=step > 0):
                out = each(blocks, x)
            found.append((out, torch.autograd.grad(out.square().sum(), [x, *model.parameters()])))
        torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)

"""Layers reorder and merge their linear maps. That must show neither in results nor to hooks."""

import pytest
import torch
from torch import nn

import khop
from khop import nn as knn
from khop.nn import _products
from nn import oracle
from nn.oracle import Data
from watched import WATCHERS

NAMES = [
    "sage_mean",
    "sage_gcn",
    "sage_pool",
    "sage_widening",
    "sage_mean_weighted",
    "sage_two_widths",
    "gcn",
    "gcn2",
    "tag",
    "nn_mean",
    "nn_sum",
    "egnn",
    "edge",
    "edge_normed",
    "edge_normed_eval",
    "pna",
    "pna_edge_features",
    "dgn",
]
CASES = [case for case in oracle.cases_of("conv") if case.name in NAMES]


def assert_as_recorded(case, layer, kind):
    data = Data(kind)
    results = oracle.backward(oracle.forward(case, layer, data), layer, data)
    expected = oracle.load("conv")[f"{case.name}/{kind}"]
    torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_hooks_see_every_module(case):
    layer, called = oracle.perturb(oracle.build(case)), set()
    watched = {module for module in layer.modules() if type(module) in (nn.Linear, nn.BatchNorm1d)}
    for module in watched:
        module.register_forward_hook(lambda module, *_: called.add(module))
    assert_as_recorded(case, layer, case.on[0])
    assert called == watched


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_route_of_large_inputs(case, monkeypatch):
    monkeypatch.setattr(_products, "_LARGE", 0)
    for kind in case.on:
        assert_as_recorded(case, oracle.perturb(oracle.build(case)), kind)


@pytest.mark.parametrize(
    "build", [lambda: knn.SAGEConv(2, 3, "mean"), lambda: knn.GraphConv(2, 3), knn.GINConv]
)
def test_second_derivatives(build, monkeypatch):
    monkeypatch.setattr(_products, "_LARGE", 0)
    block, layer = Data("block").graph, build().double()
    x = torch.randn(8, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: layer(block, x).sin(), [x])
    assert torch.autograd.gradgradcheck(lambda x: layer(block, x).sin(), [x])


@pytest.mark.parametrize("width", [1, 8], ids=["scaled_nodes", "scaled_edges"])
@pytest.mark.parametrize("norm", ["both", "left"])
def test_graph_conv_is_a_normalised_matrix_product(width, norm):
    g = Data("holes").graph
    matrix = torch.zeros(7, 7).index_put_(g.edges()[::-1], torch.tensor(1.0), accumulate=True)
    out_degrees, in_degrees = matrix.sum(0).clamp(min=1), matrix.sum(1, keepdim=True).clamp(min=1)
    matrix /= (out_degrees * in_degrees).sqrt() if norm == "both" else out_degrees
    layer = knn.GraphConv(width, width, norm, False, False, allow_zero_in_degree=True)
    x = torch.randn(7, width, requires_grad=True)
    with torch.inference_mode():
        layer(g, x)
    results = [layer(g, x), matrix @ x]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*[torch.autograd.grad(y.square().sum(), x) for y in results])


def test_graph_conv_takes_sparse_features():
    g, layer, x = Data("graph").graph, knn.GraphConv(5, 3), torch.randn(7, 5).relu()
    torch.testing.assert_close(layer(g, x.to_sparse()), layer(g, x))


def test_lstm_reads_each_node_s_neighbours_in_edge_order():
    degrees = torch.tensor([0, 1, 2, 3, 4, 5, 6, 7, 9, 11, 30])
    dst = torch.arange(11).repeat_interleave(degrees)[torch.randperm(78)]
    src, x, layer = torch.randint(11, (78,)), torch.randn(11, 4), knn.SAGEConv(4, 3, "lstm")
    states = [layer.lstm(x[src[dst == v]])[0][-1] if v else torch.zeros(4) for v in range(11)]
    expected = layer.fc_self(x) + layer.fc_neigh(torch.stack(states))
    g = khop.graph((src, dst), num_nodes=11)
    torch.testing.assert_close(layer(g, x), expected)
    g.ndata["h"] = x
    g.update_all(khop.function.copy_u("h", "m"), layer._lstm_reducer)
    torch.testing.assert_close(g.ndata["neigh"], torch.stack(states))


def test_the_input_may_be_changed_in_place_afterwards():
    g, x = Data("graph").graph, torch.randn(7, 3, requires_grad=True)
    hidden = x.clone()
    hidden += knn.GINConv()(g, hidden)
    results = [hidden, x + knn.GINConv()(g, x)]
    torch.testing.assert_close(*[torch.autograd.grad(y.square().sum(), x) for y in results])


def test_edge_conv_with_negative_scales_takes_the_maximum_after_scaling():
    data, layer = Data("graph"), knn.EdgeConv(5, 3, batch_norm=True)
    layer.bn.weight.data = torch.tensor([-1.0, 0.5, -2.0])
    x, (src, dst) = data.src(5), data.graph.edges()
    sent = layer.bn(layer.theta(x[dst] - x[src]) + layer.phi(x[dst]))
    expected = torch.stack([sent[dst == v].amax(0) for v in range(7)])
    torch.testing.assert_close(layer(data.graph, x), expected)


def test_a_subclass_s_message_function_is_used():
    class Silent(knn.GINEConv):
        def message(self, edges):
            return {"m": 0 * super().message(edges)["m"]}

    class Still(knn.EGNNConv):
        def message(self, edges):
            return {**super().message(edges), "msg_x": 0 * edges.src["x"]}

    data = Data("graph")
    x = data.src(5)
    torch.testing.assert_close(Silent()(data.graph, x, data.edge(5)), x)
    torch.testing.assert_close(Still(5, 4, 3)(data.graph, x, x)[1], x)
    assert not data.graph.ndata and not data.graph.edata


@pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:.*torch.jit")
@pytest.mark.parametrize("watcher", WATCHERS)
@pytest.mark.parametrize("large", [0, _products._LARGE], ids=["large", "small"])
@pytest.mark.parametrize(
    "build",
    [
        lambda: knn.SAGEConv(4, 4, "mean"),
        lambda: knn.GraphConv(4, 4),
        lambda: knn.GATConv(4, 2, 2),
        lambda: knn.GATv2Conv(4, 2, 2),
    ],
    ids=["sage", "gcn", "gat", "gatv2"],
)
def test_shortcuts_under_watchers(build, large, watcher, monkeypatch):
    monkeypatch.setattr(_products, "_LARGE", large)
    block, layer = Data("block").graph, build().double().requires_grad_(False)
    watcher(lambda x: layer(block, x), torch.randn(8, 4, dtype=torch.float64))

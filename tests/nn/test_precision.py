import copy

import pytest
import torch
from torch.testing import assert_close

import khop
from khop import nn as knn

CALLS = {
    "features": lambda layer, g, x: layer(g, x),
    "weights": lambda layer, g, x: layer(g, x, edge_weight=x.new_full((g.num_edges(),), 20)),
    "weights alone": lambda layer, g, x: layer(g, x.new_full((g.num_edges(),), 20)),
    "edges": lambda layer, g, x: layer(g, x, x.new_ones(g.num_edges(), 4))[0],
    "initial": lambda layer, g, x: layer(g, x, x),
    "spectrum": lambda layer, g, x: layer(g, x, [2.0]),
}
LAYERS = {
    "sage gcn": (lambda: knn.SAGEConv(4, 4, "gcn"), "features"),
    "sage mean": (lambda: knn.SAGEConv(4, 4, "mean"), "features"),
    "gcn": (lambda: knn.GraphConv(4, 4), "features"),
    "weighted gcn": (lambda: knn.GraphConv(4, 4), "weights"),
    "weight norm": (knn.EdgeWeightNorm, "weights alone"),
    "sgc": (lambda: knn.SGConv(4, 4, 2), "weights"),
    "appnp": (lambda: knn.APPNPConv(2, 0.1), "features"),
    "gcn2": (lambda: knn.GCN2Conv(4, 1), "initial"),
    "cheb": (lambda: knn.ChebConv(4, 4, 3, None), "spectrum"),
    "gated": (lambda: knn.GatedGCNConv(4, 4, 4, batch_norm=False), "edges"),
    "twirls": (lambda: knn.TWIRLSConv(4, 4, 4, 2), "features"),
    "pna": (lambda: knn.PNAConv(4, 4, ["mean", "std"], ["amplification"], 9).eval(), "features"),
}


def star(count):
    spokes, hub = torch.arange(1, count), torch.zeros(count - 1, dtype=torch.int64)
    return khop.graph((torch.cat([spokes, hub]), torch.cat([hub, spokes])))


def assert_half_agrees(layer, call, x):
    found = call(copy.deepcopy(layer).half(), x.half())
    wanted = call(layer.half().float(), x)
    assert found.dtype == torch.float16
    assert (found.float() - wanted).abs().max() <= 0.005 * wanted.abs().max()


@pytest.mark.parametrize("count", [5_000, 70_000], ids=["large sum", "large degree"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_hub_does_not_overflow_float16(name, count):
    (build, call), g = LAYERS[name], star(count)
    x = torch.full((count, 4), 20.0 if count == 5_000 else 1.0)
    assert_half_agrees(build(), lambda layer, x: CALLS[call](layer, g, x), x)


@pytest.mark.parametrize("kind", [knn.DenseSAGEConv, knn.DenseGraphConv])
def test_a_dense_hub_does_not_overflow_float16(kind):
    adj, x = torch.ones(400, 400), torch.full((400, 4), 4000.0)
    assert_half_agrees(kind(4, 4), lambda layer, x: layer(adj, x), x)


def test_means_of_large_halves_are_finite():
    g = khop.heterograph({("a", name, "a"): ([0], [0]) for name in "rs"})
    g.ndata["x"] = x = torch.tensor([[60000.0]]).half()
    sums = (khop.function.copy_u("x", "m"), khop.function.sum("m", "y"))
    g.multi_update_all(dict.fromkeys("rs", sums), "mean")
    layer = knn.HeteroGraphConv(
        {name: knn.GraphConv(1, 1, "none", False, False) for name in "rs"}, "mean"
    )
    assert g.ndata["y"] == layer(g, {"a": x})["a"] == x
    g = khop.graph(([0], [1]))
    g.ndata["x"] = torch.tensor([300.0, 0.0]).half()
    assert khop.mean_nodes(g, "x", "x") == torch.tensor(45000.0).half()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("build", "call"),
    [
        (lambda: knn.SAGEConv(4, 4, "lstm"), CALLS["features"]),
        (lambda: knn.Set2Set(4, 2, 1), CALLS["features"]),
        (lambda: knn.JumpingKnowledge("lstm", 4, 2), lambda layer, g, x: layer([x, x.sin()])),
    ],
)
def test_autocast_on_the_cpu_leaves_an_lstm_in_float32(build, call, dtype):
    g, layer, x, seen = star(5), build(), torch.randn(5, 4), set()
    wanted = call(layer, g, x)
    layer.lstm.register_forward_hook(lambda module, args, result: seen.add(result[0].dtype))
    with torch.autocast("cpu", dtype):
        found = call(layer, g, x.to(dtype))
    found.sum().backward()
    assert seen == {torch.float32}
    assert_close(found.float(), wanted, rtol=0.05, atol=0.05)

"""Inputs on which DGL fails, so that there is nothing to record."""

import pytest
import torch

import khop
from khop import nn as knn
from nn.oracle import Data


def test_egnn_is_equivariant_and_differentiable_with_self_loops():
    g, layer = khop.graph(([0, 0, 1, 2], [0, 1, 2, 0])), knn.EGNNConv(2, 4, 3)
    x, positions = torch.randn(3, 2), torch.randn(3, 3, requires_grad=True)
    rotation = torch.linalg.qr(torch.randn(3, 3)).Q
    features, moved = layer(g, x, positions)
    torch.testing.assert_close(
        layer(g, x, positions @ rotation + 1), (features, moved @ rotation + 1)
    )
    assert torch.autograd.grad(moved.sum(), positions)[0].abs().max() < 10


def test_dense_cheb_conv_finds_the_largest_eigenvalue():
    triangle, layer, x = 1 - torch.eye(3), knn.DenseChebConv(2, 2, 3), torch.randn(3, 2)
    torch.testing.assert_close(layer(triangle, x), layer(triangle, x, 1.5))


def test_odd_moments_of_two_messages_are_zero():
    g, x = khop.graph(([1, 2, 0, 2, 0, 1], [0, 0, 1, 1, 2, 2])), torch.randn(3, 4)
    layer = knn.PNAConv(4, 4, ["moment3", "moment5"], ["identity"], 1)
    layer(g, x).square().sum().backward()
    assert not layer.towers[0].U.weight.grad[:, 4:].any()


def test_pool_on_a_graph_without_edges_sends_no_gradient():
    layer, x = knn.SAGEConv(4, 2, "pool"), torch.randn(7, 4, requires_grad=True)
    layer(Data("edgeless").graph, x).sum().backward()
    torch.testing.assert_close(x.grad, layer.fc_self.weight.sum(0).expand(7, 4))


def test_unfolding_leaves_the_graph_s_features_alone():
    g = Data("holes").graph
    layer = knn.TWIRLSUnfoldingAndAttention(3, 0, 1, 4, attn_aft=2)
    assert layer(g, torch.randn(7, 3)).isfinite().all()
    assert not g.ndata and not g.edata


@pytest.mark.parametrize(
    "build", [lambda: knn.SGConv(3, 2, cached=True), lambda: knn.TWIRLSConv(3, 2, 4, 2, 0)]
)
def test_cached_propagation_is_reused(build):
    g, layer = Data("graph").graph, build()
    torch.testing.assert_close(layer(g, torch.randn(7, 3)), layer(g, torch.zeros(7, 3)))


def test_cheb_conv_warns_without_lambda_max():
    g, layer, x = Data("graph").graph, knn.ChebConv(3, 2, 3), torch.randn(7, 3)
    with pytest.warns(khop.DGLWarning, match="lambda_max"):
        torch.testing.assert_close(layer(g, x), layer(g, x, torch.tensor([2.0])))


def test_an_lstm_without_messages_gets_zero_gradients():
    g, layer, x = Data("edgeless").graph, knn.SAGEConv(8, 8, "lstm"), torch.randn(7, 8)
    torch.testing.assert_close(result := layer(g, x), layer.fc_self(x))
    result.sum().backward()
    assert not any(weight.grad.any() for weight in layer.lstm.parameters())


def test_an_edge_type_without_edges_gets_zero_gradients():
    layer = knn.GatedGraphConv(2, 2, 1, 3)
    layer(khop.graph(([0], [1])), torch.ones(2, 2), torch.tensor([1])).sum().backward()
    assert [bool(linear.weight.grad.any()) for linear in layer.linears] == [False, True, False]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "build", [lambda: knn.SGConv(3, 2, cached=True), lambda: knn.TWIRLSConv(3, 2, 4, 2, 0)]
)
def test_propagation_that_was_cached_in_inference_serves_training(build, mode):
    g, layer, x = Data("graph").graph, build(), torch.randn(7, 3)
    with mode():
        layer(g, x)
    layer(g, x).sum().backward()
    assert all(weight.grad.any() for weight in layer.parameters())

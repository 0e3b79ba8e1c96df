"""Whole models under ``torch.compile(fullgraph=True)``, on a stream of blocks."""

import itertools

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

import khop
import khop.function as fn
from khop import nn as knn

pytestmark = pytest.mark.slow


class OwnLayer(nn.Module):
    """A layer as users write one."""

    def __init__(self, in_width, out_width):
        super().__init__()
        self.linear = nn.Linear(in_width, out_width)

    def forward(self, g, x):
        with g.local_scope():
            g.srcdata["h"], g.dstdata["h"] = khop.utils.expand_as_pair(self.linear(x), g)
            g.apply_edges(fn.u_dot_v("h", "h", "score"))
            g.edata["a"] = knn.functional.edge_softmax(g, g.edata["score"])
            g.update_all(fn.u_mul_e("h", "a", "m"), fn.sum("m", "y"))
            return g.dstdata["y"] / g.in_degrees().clamp(min=1)[:, None]


class Model(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, blocks, x):
        for layer, block in zip(self.layers, blocks, strict=True):
            x = layer(block, x).tanh()
        return x


def random_blocks(depth, step, skip_first_node=False):
    sizes = [20 + 13 * hop + 3 * step * (hop + 1) for hop in range(depth, -1, -1)]
    blocks = []
    for num_src, num_dst in itertools.pairwise(sizes):
        dst = torch.arange(int(skip_first_node), num_dst).repeat(5)
        blocks.append(khop.create_block((torch.randint(num_src, dst.shape), dst), num_src, num_dst))
    return blocks


def outputs_and_gradients(model, blocks, x):
    result = model(blocks, x)
    return result, torch.autograd.grad(result.square().sum(), [x, *model.parameters()])


def library_model():
    return Model(knn.SAGEConv(5, 6, "mean"), knn.GraphConv(6, 4), knn.GINConv(nn.Linear(4, 3)))


def assert_matches_eager(compiled, model, step):
    blocks = random_blocks(len(model.layers), step)
    x = torch.randn(blocks[0].num_src_nodes(), 5, requires_grad=True)
    results = [outputs_and_gradients(each, blocks, x) for each in (compiled, model)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "build",
    [library_model, lambda: Model(OwnLayer(5, 4), knn.SAGEConv(4, 3, "pool"))],
    ids=["library", "own"],
)
def test_new_blocks_need_no_new_compilation(build):
    torch.compiler.reset()
    model, counter = build(), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, fullgraph=True, backend=counter)
    for step in range(5):
        assert_matches_eager(compiled, model, step)
    # PyTorch first assumes fixed sizes, and generalises when they change.
    assert counter.frame_count <= 2


def test_the_default_backend_keeps_results_and_checks():
    torch.compiler.reset()
    model = library_model()
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    assert_matches_eager(compiled, model, 0)
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_matches_eager(compiled, model, 1)
        blocks = random_blocks(3, 2, skip_first_node=True)
        with pytest.raises(khop.DGLError, match="GraphConv .* 0-in-degree"):
            compiled(blocks, torch.randn(blocks[0].num_src_nodes(), 5, requires_grad=True))

"""When and how a feature is first read must not show afterwards."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import khop
from khop import dataloading
from khop.storage import feature
from watched import WATCHERS

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:.*torch.jit")


def ring(x):
    g = khop.graph((torch.arange(len(x)), torch.arange(len(x)).roll(1)))
    g.ndata["x"] = g.edata["x"] = x
    return g


def under(mode):
    def run(read):
        with mode():
            assert not read().requires_grad

    return run


def checkpointed(use_reentrant):
    def run(read):
        scale = torch.ones((), requires_grad=True)
        checkpoint(lambda s: (s * read()).sum(), scale, use_reentrant=use_reentrant).backward()

    return run


FIRST_READS = {
    "no_grad": under(torch.no_grad),
    "inference_mode": under(torch.inference_mode),
    "checkpoint": checkpointed(False),
    "reentrant checkpoint": checkpointed(True),
    "func.grad": lambda read: torch.func.grad(lambda s: (s * read()).sum())(torch.ones(())),
    "make_fx": lambda read: make_fx(lambda s: s * read())(torch.ones(())),
}
PARTS = {
    "subgraph": lambda g: g.subgraph([3, 1]).ndata,
    "subgraph of one": lambda g: g.subgraph([0, 1, 3]).subgraph([2, 1]).ndata,
    "edges": lambda g: g.edge_subgraph([3, 1]).edata,
    "block": lambda g: dataloading.NeighborSampler([1]).sample(g, [3, 1])[2][0].dstdata,
    "prefetched": lambda g: (
        dataloading.NeighborSampler([1], prefetch_labels=["x"]).sample(g, [3, 1])[2][0].dstdata
    ),
    "cast": lambda g: khop.to_double(g.subgraph([3, 1])).ndata,
}


@pytest.mark.parametrize("is_trained", [True, False])
@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("first_read", FIRST_READS)
def test_the_first_read_leaves_no_mark(first_read, part, is_trained):
    x, scale = torch.arange(5.0, requires_grad=is_trained), torch.ones((), requires_grad=True)
    data = PARTS[part](ring(x))
    FIRST_READS[first_read](lambda: data["x"])
    x.grad = None
    (scale * data["x"]).sum().backward()
    assert scale.grad == 4
    assert not is_trained or x.grad.tolist() == [0, 1, 0, 1, 0]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_edit_without_gradients_stays(mode):
    x = torch.arange(5.0, requires_grad=True)
    with mode():
        part = ring(x).subgraph([3, 1])
        part.ndata["x"][0] = 7
        part.materialize_data()
    assert part.ndata["x"].tolist() == [7, 1]
    assert torch.autograd.grad(part.ndata["x"][1], x)[0].tolist() == [0, 1, 0, 0, 0]


@pytest.mark.parametrize("few", [0, feature._FEW], ids=["kernel", "pytorch"])
@pytest.mark.parametrize("watcher", WATCHERS)
def test_gathers_under_watchers(watcher, few, monkeypatch):
    def gathered(x):
        with g.local_scope():
            g.ndata["x"] = x
            g.apply_edges(lambda edges: {"y": edges.src["x"] * edges.dst["x"].sin()})
            return g.edata["y"]

    monkeypatch.setattr(feature, "_FEW", few)
    g = ring(torch.zeros(5))
    watcher(gathered, torch.randn(5, 3, dtype=torch.float64))


def test_second_derivatives_of_a_gather():
    x = torch.randn(5, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: ring(x).subgraph([3, 1]).ndata["x"].sin(), [x])


def test_the_gradient_of_a_gather_is_summed_before_it_is_rounded():
    g, x = khop.graph(([0] * 512, [0] * 512)), torch.ones(1, 2).bfloat16().requires_grad_()
    g.ndata["x"] = x
    g.nodes[[0] * 512].data["x"].sum().backward()
    assert x.grad.tolist() == [[512, 512]]


@pytest.mark.parametrize("part", PARTS)
def test_stored_ids_may_be_changed_in_place_before_the_first_read(part):
    data = PARTS[part](ring(torch.arange(5.0)))
    data[khop.NID].zero_()
    assert data["x"].tolist() == [3, 1]

import pytest
import torch

import khop

SIZES = [3, 0, 1, 4]


def batch_of(sizes):
    g = khop.batch([khop.graph((range(n), range(n)), num_nodes=n) for n in sizes])
    g.ndata["x"] = g.edata["x"] = torch.randn(sum(sizes), 2, dtype=torch.float64)
    return g


@pytest.mark.parametrize("what", ["nodes", "edges"])
def test_values(what):
    g = batch_of(SIZES)
    parts = g.ndata["x"].split(SIZES)
    for op, reduce in {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}.items():
        expected = torch.stack([reduce(x * x, 0) if len(x) else x.sum(0) for x in parts])
        torch.testing.assert_close(getattr(khop, f"{op}_{what}")(g, "x", "x"), expected)
    expected = torch.cat([x.softmax(0) for x in parts])
    torch.testing.assert_close(getattr(khop, f"softmax_{what}")(g, "x"), expected)
    for rows in (torch.arange(4), torch.arange(4).double()):
        assert getattr(khop, f"broadcast_{what}")(g, rows).tolist() == [0, 0, 0, 2, 3, 3, 3, 3]


def pooled(g, x):
    with g.local_scope():
        g.ndata["x"] = x
        g.ndata["x"] = khop.softmax_nodes(g, "x") * khop.broadcast_nodes(g, khop.max_nodes(g, "x"))
        return khop.mean_nodes(g, "x")


def test_second_derivatives():
    g = batch_of(SIZES)
    x = g.ndata["x"].requires_grad_()
    assert torch.autograd.gradcheck(lambda x: pooled(g, x), x)
    assert torch.autograd.gradgradcheck(lambda x: pooled(g, x), x)


@pytest.mark.skipif(torch.__version__ < "2.7", reason="Dynamo cannot make a MutableMapping")
def test_compiles_whole():
    compiled = torch.compile(pooled, backend="aot_eager", fullgraph=True)
    for g in (batch_of(SIZES), batch_of(SIZES[::-1])):
        torch.testing.assert_close(compiled(g, g.ndata["x"]), pooled(g, g.ndata["x"]))


def test_sizes_changed_in_place_are_noticed():
    g = batch_of([1, 1])
    khop.sum_nodes(g, "x")
    g.batch_num_nodes()[0] = 9
    with pytest.raises(khop.DGLError, match="10"):
        khop.sum_nodes(g, "x")


@pytest.mark.parametrize("sizes", [SIZES, [1] * 20 + [0, 60]])
@pytest.mark.parametrize("sortby", [None, -1])
@pytest.mark.parametrize("descending", [True, False])
def test_topk(sizes, sortby, descending):
    g = batch_of(sizes)
    values, ids = khop.topk_nodes(g, "x", 2, sortby=sortby, descending=descending)
    for x, top, found in zip(g.ndata["x"].split(sizes), values, ids, strict=True):
        order = (x if sortby is None else x[:, sortby]).argsort(0, descending)[:2]
        assert torch.equal(found[: len(x)], order)
        assert torch.equal(top[: len(x)], x.gather(0, order) if sortby is None else x[order])
        assert not top[len(x) :].any()

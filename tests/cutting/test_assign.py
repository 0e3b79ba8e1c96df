import pytest
import torch

import khop
from partitioned import plain_graph, real_graph


def imbalance(parts, k):
    return float((torch.bincount(parts, minlength=k) * k / len(parts) - 1).abs().max())


def cut(g, parts):
    src, dst = g.edges()
    return float((parts[src] != parts[dst]).float().mean())


@pytest.mark.parametrize("options", [{}, {"mode": "recursive"}, {"objtype": "vol"}])
def test_communities_are_found(options):
    g = plain_graph()
    parts = khop.metis_partition_assignment(g.int(), 3, **options)
    assert parts.dtype == torch.int64
    assert cut(g, parts) < 0.15
    assert imbalance(parts, 3) < 0.05


@pytest.mark.parametrize("k", [2, 5])
def test_all_loads_are_balanced_against_the_communities(k):
    ids = torch.arange(2000)
    src = ids.repeat_interleave(torch.where(ids < 300, 30, 3))
    g = khop.graph(((src + torch.randint(-20, 20, src.shape)) % 2000, src))
    train = ids >= 1600
    assert imbalance(khop.metis_partition_assignment(g, k)[train], k) > 0.3
    parts = khop.metis_partition_assignment(g, k, train, balance_edges=True)
    for load in (parts, parts[train], parts[~train], parts[src]):
        assert imbalance(load, k) <= 0.05
    assert cut(g, parts) < 0.25
    assert torch.equal(parts, khop.metis_partition_assignment(g, k, train.numpy(), True))


@pytest.mark.parametrize("edges", [([], []), ([0, 1], [0, 1]), ([1, 2, 3], [0, 0, 0])])
@pytest.mark.parametrize("count", [4, 9])
@pytest.mark.parametrize("k", [1, 3, 8])
def test_degenerate_graphs(edges, count, k):
    g = khop.graph(edges, num_nodes=count)
    for balance in ((), (torch.full((count,), torch.nan), True)):
        parts = khop.metis_partition_assignment(g, k, *balance)
        assert parts.shape == (count,)
        assert 0 <= parts.min() <= parts.max() < k


@pytest.mark.parametrize(
    "options",
    [{"k": 0}, {"k": 1.5}, {"mode": "x"}, {"objtype": "x"}, {"balance_ntypes": [1, 2]}, {"g": 3}],
)
def test_bad_arguments(options):
    with pytest.raises(khop.DGLError, match=next(iter(options))):
        khop.metis_partition_assignment(**{"g": plain_graph(), "k": 2, **options})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dgl_cut"), [("musae_facebook", 0.130), ("tolokers", 0.355), ("slashdot", 0.437)]
)
def test_real_graphs_are_cut_no_worse_than_by_dgl(real_data, name, dgl_cut):
    g = real_graph(real_data, name)
    train = g.ndata["train_mask"]
    parts = khop.metis_partition_assignment(g, 4, train, True)
    assert max(imbalance(load, 4) for load in (parts, parts[train], parts[g.edges()[1]])) <= 0.05
    assert cut(g, parts) <= dgl_cut

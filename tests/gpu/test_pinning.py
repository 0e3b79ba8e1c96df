"""Pinned memory, zero-copy views and the cache on a GPU."""

import gc
import os
import pickle
import types

import pytest
import torch
from torch.utils._pytree import tree_map_only

import khop
from khop import DGLError, sampling
from khop import dataloading as dl
from khop.storage import CachedFeature, PinnedFeature, TensorFeature
from khop.storage.pinning import mapped
from khop.utils import gather_pinned_tensor_rows, pin_memory_inplace


def test_memory_is_locked_in_place_until_its_last_user_goes(gpu):
    table = torch.arange(24.0).view(4, 6)
    address, pin = table.data_ptr(), pin_memory_inplace(table)
    assert table.is_pinned() and table.data_ptr() == address
    column = mapped(table[1:].T, gpu)[2].detach()
    pin.unpin_memory_()
    gc.collect()
    assert table.is_pinned() and column.device == gpu
    table[3, 2] = -1
    assert column.tolist() == [8, 14, -1]
    del column
    assert not table.is_pinned()


def test_a_view_keeps_its_memory_alive(gpu):
    view = mapped(torch.arange(1 << 20), gpu)
    gc.collect()
    torch.zeros(1 << 20, dtype=torch.int64)
    assert view[-2:].tolist() == [(1 << 20) - 2, (1 << 20) - 1]


def test_readers_are_waited_for_before_unlocking(gpu):
    table = torch.ones(5)
    views = [mapped(table, gpu), mapped(table[2:], gpu), mapped(torch.ones(0, 3), gpu)]
    torch.cuda._sleep(10**8)
    total = views[0].sum() + views[1].sum()
    views.clear()
    assert not table.is_pinned() and total.item() == 8


def test_a_refusal_by_cuda_is_reported(gpu, monkeypatch):
    runtime = types.SimpleNamespace(cudaHostRegister=lambda *_: 2)
    with monkeypatch.context() as patch, pytest.raises(DGLError, match="20 bytes"):
        patch.setattr(torch.cuda, "cudart", lambda: runtime)
        pin_memory_inplace(torch.ones(5))


def test_what_cannot_be_pinned_is_refused(gpu):
    array = torch.ones(9000).numpy()
    pin = pin_memory_inplace(torch.from_numpy(array[:5000]))
    for text, call in {
        "dense": lambda: pin_memory_inplace(torch.eye(2).to_sparse()),
        "a part": lambda: pin_memory_inplace(torch.from_numpy(array)),
        "pinned memory": lambda: gather_pinned_tensor_rows(torch.eye(2), torch.tensor([0]).to(gpu)),
    }.items():
        with pytest.raises(DGLError, match=text):
            call()
    pin.unpin_memory_()
    with pytest.raises(DGLError, match="CUDA"):
        PinnedFeature(torch.eye(2), "cpu")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool])
@pytest.mark.parametrize("count", [0, 3, 330])
def test_rows_are_gathered_from_pinned_memory(gpu, dtype, count):
    table, rows = torch.randn(50, 101).relu().to(dtype)[1:], torch.randint(49, (count,))
    pin = pin_memory_inplace(table)
    gathered = gather_pinned_tensor_rows(table, rows.to(gpu))
    assert gathered.device == gpu and gathered.cpu().equal(table[rows])
    with pytest.raises(DGLError, match="49"):
        gather_pinned_tensor_rows(table, torch.tensor([49], device=gpu))
    pin.unpin_memory_()


def test_a_pinned_feature_writes_through_and_pickles(gpu):
    table, ids = torch.zeros(3, 2), torch.tensor([1], device=gpu)
    feature = PinnedFeature(table, gpu)
    feature.write(ids, torch.ones(1, 2, device=gpu))
    assert feature.read(ids).tolist() == [[1, 1]] == table[1:2].tolist()
    assert pickle.loads(pickle.dumps(feature)).read(ids).tolist() == [[1, 1]]


def test_a_pinned_graph_is_sampled_where_it_is(gpu):
    g = khop.graph(([0, 1, 2, 3], [2, 0, 2, 1]))
    x = g.ndata["x"] = torch.arange(4.0)
    assert g.pin_memory_().is_pinned() and g.ndata["x"] is x and x.is_pinned()
    frontier = g.sample_neighbors(torch.tensor([2], device=gpu), -1)
    assert frontier.device == gpu and frontier.edges()[0].tolist() == [0, 2]
    assert frontier.ndata["x"].data_ptr() == x.data_ptr()
    # The format that sampling needed was built on the host.
    indices = g._contents.relations[0].csc().indices
    assert indices.is_cpu and indices.is_pinned()
    assert not pickle.loads(pickle.dumps(g)).is_pinned()
    with pytest.raises(DGLError, match="unpin"):
        g.add_nodes(1)
    assert not g.unpin_memory_().is_pinned()
    gc.collect()
    assert frontier.ndata["x"].tolist() == [0, 1, 2, 3] and not indices.is_pinned()
    del frontier
    gc.collect()
    assert not x.is_pinned()


def test_ranks_pin_one_shared_copy_of_a_graph(gpu):
    name = f"pinned-{os.getpid()}"
    owner = khop.graph(([0, 1], [1, 2])).shared_memory(name, ["csc"])
    opened = khop.hetero_from_shared_memory(name).pin_memory_()
    seeds = torch.tensor([2], device=gpu)
    assert opened.sample_neighbors(seeds, 1).edges()[0].tolist() == [1]
    # A write in either direction shows that no page became private.
    opened._contents.relations[0].csc().indices[1] = 0
    assert owner.edges()[0].tolist() == [0, 0]


def test_the_cache_counts_hits_and_is_kept_right_by_writes(gpu):
    table = torch.randn(200, 5)
    cache = CachedFeature(TensorFeature(table), 64 * (20 + 16), gpu)
    for _ in range(8):
        ids = (200 * torch.rand(40) ** 3).long()
        rows = cache.read(ids.to(gpu))
        assert rows.device == gpu and rows.cpu().equal(table[ids])
        cache.write(ids[:3].unique(), torch.randn(len(ids[:3].unique()), 5, device=gpu))
    assert cache.hits + cache.misses == 320 and 0.2 < cache.hit_rate < 0.8


QUESTIONS = {
    "find_edges": lambda g, ids: g.find_edges(ids),
    "in_degrees": lambda g, ids: g.in_degrees(ids),
    "out_degrees": lambda g, ids: g.out_degrees(ids),
    "in_edges": lambda g, ids: g.in_edges(ids, "all"),
    "out_edges": lambda g, ids: g.out_edges(ids, "all"),
    "successors": lambda g, ids: g.successors(ids[0]),
    "has_nodes": lambda g, ids: g.has_nodes(ids),
    "has_edges_between": lambda g, ids: g.has_edges_between(ids, ids.flip(0)),
    "edge_ids": lambda g, ids: g.edge_ids(ids, ids),
    "all edge_ids": lambda g, ids: g.edge_ids(ids, ids, return_uv=True),
    "walks": lambda g, ids: sampling.random_walk(g, ids, length=3, return_eids=True),
    "node2vec": lambda g, ids: sampling.node2vec_random_walk(g, ids, 2, 0.5, 3),
    "PinSAGE": lambda g, ids: sampling.RandomWalkNeighborSampler(g, 2, 0.2, 3, 2)(ids).edges(),
    "negatives": lambda g, ids: dl.negative_sampler.Uniform(2)(g, ids),
    "global negatives": lambda g, ids: dl.negative_sampler.GlobalUniform(1)(g, ids),
    "SpotTarget": lambda g, ids: dl.SpotTarget(g, "self", 99)(ids),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_pinned_graph_answers_on_the_device_of_the_ids(gpu, name):
    g, ids = khop.add_self_loop(khop.rand_graph(9, 20)), torch.tensor([4, 0, 7])
    khop.seed(1)
    expected = tree_map_only(torch.Tensor, lambda x: x.to(gpu), QUESTIONS[name](g, ids))
    khop.seed(1)
    torch.testing.assert_close(QUESTIONS[name](g.pin_memory_(), ids.to(gpu)), expected)


def test_spot_target_serves_a_loader_with_uva(gpu):
    g, found = khop.rand_graph(9, 30), []
    nodes = dl.NeighborSampler([-1])
    sampler = dl.as_edge_prediction_sampler(nodes, dl.SpotTarget(g, "self", 4))
    for options in ({}, {"device": gpu, "use_uva": True}):
        ((_, _, (block,)),) = dl.DataLoader(g, range(8), sampler, batch_size=8, **options)
        found.append(block.edata[khop.EID].tolist())
    assert found[0] == found[1]

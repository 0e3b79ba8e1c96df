import gc
import multiprocessing
import os
import pathlib
import sys
import threading
import time

import pytest
import torch

import khop
from khop import dataloading
from khop.dataloading import DataLoader, NeighborSampler
from khop.loading.prefetcher import prefetched
from sampled import plain, random_graph, typed_graph
from user_samplers import Blocks, Echo, Failing

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
FORKED = {"multiprocessing_context": "fork"}
NEGATIVES = {"negative_sampler": dataloading.negative_sampler.Uniform(2)}
SAMPLERS = {
    "neighbours": NeighborSampler([3, 3], prefetch_node_feats=["x"]),
    "labor": dataloading.LaborSampler([3, 3], batch_dependency=3),
    "links": dataloading.as_edge_prediction_sampler(NeighborSampler([3]), "self", **NEGATIVES),
    "saint": dataloading.SAINTSampler("edge", 5),
    "user's": Blocks(),
    "user's links": dataloading.as_edge_prediction_sampler(Blocks(), "self", **NEGATIVES),
}


def two_epochs(g, ids, sampler, **options):
    khop.seed(5)
    loader = DataLoader(g, ids, sampler, batch_size=6, shuffle=True, **options)
    return plain([list(loader), list(loader)])


@pytest.mark.parametrize("name", SAMPLERS)
def test_batches_are_the_same_for_any_workers(name):
    job = (random_graph(), range(40), SAMPLERS[name])
    expected = two_epochs(*job, use_prefetch_thread=False)
    for count in (0, 1, 4):
        assert two_epochs(*job, num_workers=count, persistent_workers=count == 4) == expected
    assert two_epochs(*job, num_workers=1, persistent_workers=True, **FORKED) == expected


@pytest.mark.slow
def test_spawned_workers_give_the_same_typed_batches():
    job = (typed_graph(), {"user": range(20), "item": range(9)}, Blocks())
    options = {"multiprocessing_context": "spawn", "persistent_workers": True}
    assert two_epochs(*job, num_workers=1, **options) == two_epochs(*job)


class Reading(Blocks):
    def sample_blocks(self, g, seed_nodes, exclude_eids=None):
        # One read replaces the graph's own lazy column, and one goes through a copy of its table.
        assert len(g.ndata["y"]) and len(g.local_var().edata["w"])
        return super().sample_blocks(g, seed_nodes)


def test_lazy_features_are_right_whichever_process_reads_them_first():
    graphs = [random_graph().subgraph(range(59, 9, -1)) for _ in range(2)]
    loader = DataLoader(graphs[0], range(4), Reading(), num_workers=1, persistent_workers=True)
    for _ in range(2):
        for inputs, seeds, (block,) in loader:
            for name in ("x", "y"):
                assert torch.equal(block.srcdata[name], graphs[1].ndata[name][inputs])
            eids = graphs[1].in_edges(seeds, "eid")
            assert torch.isin(block.edata["w"], graphs[1].edata["w"][eids]).all()
        assert torch.equal(graphs[0].ndata["x"], graphs[1].ndata["x"])


def test_workers_leave_a_cached_feature_to_the_main_process():
    g = random_graph()
    x = g.ndata["x"]
    g.ndata["x"] = cached = khop.storage.CachedFeature(khop.storage.TensorFeature(x), 1 << 20)
    batches = list(DataLoader(g, range(4), Blocks(), num_workers=1))
    assert cached.hits + cached.misses == sum(len(inputs) for inputs, *_ in batches)
    assert all(torch.equal(blocks[0].srcdata["x"], x[inputs]) for inputs, _, blocks in batches)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_an_exception_arrives_where_its_batch_was_due(num_workers):
    batches = iter(DataLoader(random_graph(), range(9), Failing(), num_workers=num_workers))
    assert [int(next(batches)) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(ZeroDivisionError, match="id 3"):
        next(batches)


@pytest.mark.parametrize("options", [{}, FORKED])
def test_a_wrong_id_is_a_dgl_error_from_threads_and_processes(options):
    loader = DataLoader(random_graph(), [1, 60], NeighborSampler([2]), num_workers=1, **options)
    with pytest.raises(khop.DGLError, match="60"):
        list(loader)


@pytest.mark.slow
def test_a_killed_worker_is_an_error():
    with pytest.raises(RuntimeError, match="worker"):
        list(DataLoader(random_graph(), range(9), Failing(kills=True), num_workers=2))


def held():
    """Count this process's threads, children, descriptors and mappings of shared memory."""
    maps = pathlib.Path("/proc/self/maps").read_text()
    counts = [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]
    return [*counts, len(multiprocessing.active_children()), maps.count("/dev/shm/")]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="counts what /proc lists")
@pytest.mark.parametrize(
    ("sampler", "options", "times"),
    [
        (NeighborSampler([2]), {"use_prefetch_thread": True}, 1000),
        (Echo(), {"num_workers": 1, "persistent_workers": True}, 100),
        (Echo(), {"num_workers": 2}, 10),
    ],
)
def test_leaving_a_loop_early_leaks_nothing(sampler, options, times):
    def leave_early(times):
        loader = DataLoader(random_graph(), range(60), sampler, **options)
        for _ in range(times):
            for _ in loader:
                break
        return held()

    leave_early(1)
    gc.collect()
    before = held()
    assert all(now <= then + 30 for now, then in zip(leave_early(times), before, strict=True))
    # A queue's feeder thread ends, and closes its pipe, a moment after the queue.
    deadline = time.monotonic() + 60
    while any(now > then for now, then in zip(held(), before, strict=True)):
        assert time.monotonic() < deadline, (before, held())
        time.sleep(0.05)


def test_the_prefetcher_keeps_order_and_runs_a_bounded_way_ahead():
    items = iter(range(100))
    results = prefetched(lambda item: item * 2, items, 3, 4)
    assert [next(results) for _ in range(5)] == [0, 2, 4, 6, 8]
    assert next(items) == 9
    results.close()
    assert not any(thread.name.startswith("khop-loader") for thread in threading.enumerate())


@pytest.mark.skipif(sys.platform != "linux", reason="needs PyTorch's OpenMP")
def test_operators_on_a_loaders_thread_start_no_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert list(prefetched(lambda _: torch.get_num_threads(), range(2), 1, 1)) == [1, 1]
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)

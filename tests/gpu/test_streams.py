"""The order of a loader's side stream and the loop's own.

On a card a race shows as a wrong value. The pretend devices fail a test for the chance of one.
"""

import functools
import threading

import pytest
import torch

import khop
from gpu.harness import DEVICE, HAS_CUDA, needs_pretence, pretend_log
from khop import dataloading as dl
from khop.loading.prefetcher import prefetched
from khop.loading.transfer import overlapped
from khop.storage import CachedFeature, TensorFeature

AHEAD = functools.partial(prefetched, num_threads=1, depth=2)
RUNS = pytest.mark.parametrize("run", [{}, {"run": AHEAD}], ids=["in the loop", "ahead"])
# Several milliseconds of a GPU's clock.
LONG = 20_000_000


pytestmark = pytest.mark.usefixtures("gpu")


@needs_pretence
@RUNS
def test_work_on_the_hosts_data_never_waits_for_training(run):
    main = torch.cuda.current_stream()

    def work(item):
        return torch.full((2,), item, device=DEVICE), torch.cuda.current_stream()

    for item, (batch, side) in enumerate(overlapped(work, range(6), DEVICE, **run)):
        assert side is not main and not side.clock[main]
        assert (batch + 1).numel() == 2 and main.clock[side] > item


@RUNS
def test_work_follows_what_the_loop_has_written(run):
    counts = torch.zeros(5, device=DEVICE)

    def items():
        for step in range(5):
            tables.append(counts + step)
            yield step

    tables = []
    batches = overlapped(lambda step: tables[step] * 2, items(), DEVICE, reads_device=True, **run)
    assert torch.stack(list(batches))[:, 0].tolist() == [0, 2, 4, 6, 8]


@needs_pretence
def test_work_ahead_does_not_wait_for_the_step_before_its_own():
    main = torch.cuda.current_stream()

    def work(_):
        return torch.cuda.current_stream().clock[main]

    for step, waited_for in enumerate(overlapped(work, range(7), DEVICE, AHEAD, reads_device=True)):
        assert waited_for == max(step - 2, 0)
        main.queue()


def test_leaving_early_waits_for_work_that_was_never_received():
    table, is_ahead = torch.ones(9, device=DEVICE), threading.Event()

    def work(item):
        torch.cuda._sleep(LONG)
        seen.append(table[item].clone())
        if item:
            is_ahead.set()

    seen, batches = [], overlapped(work, range(9), DEVICE, AHEAD, reads_device=True)
    next(batches)
    is_ahead.wait()
    batches.close()
    table.zero_()
    assert all(torch.stack(seen).tolist())


def numbered_graph(count=3000, width=64):
    g = khop.rand_graph(count, 10 * count)
    g.ndata["x"] = torch.arange(count).float()[:, None].repeat(1, width)
    return g


def loader_of(g, count, device, **options):
    sampler = dl.NeighborSampler([5, 5], prefetch_node_feats=["x"])
    return dl.DataLoader(g, torch.arange(count), sampler, device, batch_size=count // 6, **options)


class CurrentDeviceSampler(dl.NeighborSampler):
    thread_safe = True

    def sample(self, g, seeds):
        return *super().sample(g, seeds), torch.ones(1, device="cuda")


@needs_pretence
@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("is_current", [False, True])
def test_a_loader_opens_no_context_on_another_gpu(threaded, is_current):
    if is_current:
        torch.cuda.set_device(1)
    g, options = numbered_graph(60, 3), {"use_prefetch_thread": threaded, "batch_size": 4}
    sampler = (CurrentDeviceSampler if is_current else dl.NeighborSampler)([2])
    assert len(list(dl.DataLoader(g, range(8), sampler, "cuda:1", **options))) == 2
    assert pretend_log().contexts == {1}


@needs_pretence
def test_loader_threads_start_on_the_loops_gpu():
    torch.cuda.set_device(1)
    assert list(AHEAD(lambda _: torch.cuda.current_device(), range(2))) == [1, 1]


@RUNS
def test_slow_streams_neither_overtake_nor_reuse_memory(run):
    def items():
        for step in range(8):
            torch.cuda._sleep(LONG * (step % 2))
            yield torch.full((1 << 18,), step, device=DEVICE)

    def work(item):
        early = item + 1
        torch.cuda._sleep(LONG // 2)
        return early * 2

    seen = []
    for batch in overlapped(work, items(), DEVICE, **run):
        torch.cuda._sleep(LONG * (len(seen) % 3))
        seen.append(batch.float().mean())
    assert torch.stack(seen).tolist() == [2 * step + 2 for step in range(8)]


@pytest.mark.parametrize("place", ["host", "pinned", "cached", "gpu"])
def test_batches_outlast_a_slow_step_without_a_device_wide_wait(place, monkeypatch):
    size = 3000 if HAS_CUDA else 60
    g = numbered_graph(size).to(DEVICE if place == "gpu" else "cpu")
    cache = {"node": {"x": size // 6}} if place == "cached" else None
    loader = loader_of(g, size // 5, DEVICE, use_uva=place == "pinned", gpu_cache=cache)
    wrong = torch.zeros((), dtype=torch.int64, device=DEVICE)
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "synchronize", lambda *_: pytest.fail("waited for the device"))
        for inputs, _, blocks in loader:
            torch.cuda._sleep(LONG)
            wrong += (blocks[0].srcdata["x"] != inputs[:, None]).sum()
    assert int(wrong) == 0


def test_streams_take_turns_at_a_cache():
    table, ids = torch.randn(512, 64), torch.arange(256, device=DEVICE)
    cache, side = CachedFeature(TensorFeature(table), 1 << 20, DEVICE), torch.cuda.Stream(DEVICE)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        first = cache.read(ids)
    assert cache.read(ids).cpu().equal(table[:256])
    with torch.cuda.stream(side):
        assert first.cpu().equal(table[:256])
        cache.write(ids[:1], first[:1])
    assert cache.hit_rate == 0.5
    del cache

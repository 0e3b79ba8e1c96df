"""The order of a loader's side stream and the loop's own: with stand-ins, and on a GPU."""

import contextlib
import functools

import pytest
import torch

import khop
from gpu.harness import DEVICE, needs_cuda
from gpu.stand_ins import Streams
from khop import dataloading as dl
from khop.loading.prefetcher import prefetched
from khop.loading.transfer import overlapped
from khop.storage import CachedFeature, TensorFeature

CPU = torch.device("cpu")
AHEAD = functools.partial(prefetched, num_threads=1, depth=2)
RUNS = pytest.mark.parametrize("run", [{}, {"run": AHEAD}], ids=["in the loop", "ahead"])
# Several milliseconds of a GPU's clock.
LONG = 20_000_000


@pytest.fixture
def streams():
    with Streams().installed() as streams:
        yield streams


@RUNS
def test_a_batch_is_made_aside_and_finished_before_it_is_used(streams, run):
    def work(item):
        return streams.current().queue(), {"rows": [torch.tensor([item])]}

    for _ in range(2):
        for item, (made, batch) in enumerate(overlapped(work, range(6), CPU, **run)):
            assert made[0] == "side" and streams.main.follows(made)
            assert streams.is_shared(batch["rows"][0], streams.main) and batch["rows"][0] == item
            streams.main.queue()
    # Work on the host's data never waits for training.
    assert streams.side.clock == {"main": 0, "side": 12}


@RUNS
@pytest.mark.parametrize("reads_device", [False, True])
def test_work_follows_what_made_its_input(streams, run, reads_device):
    def work(item):
        made, seeds = item
        assert reads_device or streams.is_shared(seeds, streams.side)
        return streams.current().follows(made)

    items = ((streams.main.queue(), None if reads_device else torch.ones(1)) for _ in range(5))
    assert list(overlapped(work, items, CPU, reads_device=reads_device, **run)) == [True] * 5


def test_work_ahead_does_not_wait_for_the_step_before_its_own(streams):
    def work(_):
        return streams.side.clock["main"]

    for step, waited_for in enumerate(overlapped(work, range(7), CPU, AHEAD, reads_device=True)):
        assert waited_for == max(step - 2, 0)
        streams.main.queue()


def test_leaving_early_waits_for_work_that_was_never_received(streams):
    batches = overlapped(lambda _: streams.side.queue(), range(9), CPU, AHEAD)
    next(batches)
    batches.close()
    assert streams.main.clock["side"] == streams.side.clock["side"]


def numbered_graph(count=3000, width=64):
    g = khop.rand_graph(count, 10 * count)
    g.ndata["x"] = torch.arange(count).float()[:, None].repeat(1, width)
    return g


def loader_of(g, count, device, **options):
    sampler = dl.NeighborSampler([5, 5], prefetch_node_feats=["x"])
    return dl.DataLoader(g, torch.arange(count), sampler, device, batch_size=count // 6, **options)


@pytest.mark.parametrize("threaded", [False, True])
def test_a_loader_stages_structure_ids_and_features(streams, threaded):
    g = numbered_graph(60, 3)
    for inputs, outputs, blocks in loader_of(g, 12, CPU, use_prefetch_thread=threaded):
        x, ids = blocks[0].srcdata["x"], blocks[0].srcdata[khop.NID]
        assert x.equal(g.ndata["x"][inputs]) and ids.equal(inputs)
        staged = {buffer.data_ptr(): stream for buffer, stream in streams.buffers}
        for array in (x, ids, inputs, outputs, *blocks[1]._contents.relations[0].arrays[:2]):
            assert staged[array.data_ptr()] is streams.side
            assert streams.is_shared(array, streams.main)


@needs_cuda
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


@needs_cuda
@pytest.mark.parametrize("place", ["host", "pinned", "cached", "gpu"])
def test_batches_outlast_a_slow_step_without_a_device_wide_wait(place, monkeypatch):
    g = numbered_graph().to(DEVICE if place == "gpu" else "cpu")
    cache = {"node": {"x": 500}} if place == "cached" else None
    loader = loader_of(g, 1200, DEVICE, use_uva=place == "pinned", gpu_cache=cache)
    wrong = torch.zeros((), dtype=torch.int64, device=DEVICE)
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "synchronize", lambda *_: pytest.fail("waited for the device"))
        for inputs, _, blocks in loader:
            torch.cuda._sleep(LONG)
            wrong += (blocks[0].srcdata["x"] != inputs[:, None]).sum()
    assert int(wrong) == 0


@needs_cuda
def test_streams_take_turns_at_a_cache():
    table, ids = torch.randn(512, 64), torch.arange(256, device=DEVICE)
    cache, side = CachedFeature(TensorFeature(table), 1 << 20, DEVICE), torch.cuda.Stream(DEVICE)
    torch.cuda.synchronize()
    for context in (torch.cuda.stream(side), contextlib.nullcontext()):
        with context:
            assert cache.read(ids).cpu().equal(table[:256])
    assert cache.hit_rate == 0.5

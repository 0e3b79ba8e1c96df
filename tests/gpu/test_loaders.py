"""Whole mini-batches made on the GPU equal the CPU's, and never pass through the host."""

import pytest
import torch

import khop
from gpu.compiling import recorded_launches
from gpu.harness import counted_waits, needs_pretence
from khop import DGLError, DGLGraph
from khop import dataloading as dl
from khop.storage import CachedFeature, PinnedFeature, TensorFeature

NODES, EDGES = 60, 500
FEATURES = {"prefetch_node_feats": ["x"], "prefetch_labels": ["y"]}
REVERSES = torch.arange(EDGES).roll(EDGES // 2)


def graph(typed=False):
    generator = torch.Generator().manual_seed(1)
    src, dst = torch.randint(NODES, (2, EDGES // 2), generator=generator)
    if typed:
        edges = {("a", "to", "b"): (src, dst), ("b", "back", "a"): (dst, src)}
        g = khop.heterograph(edges, {"a": NODES, "b": NODES}, idtype=torch.int32)
    else:
        g = khop.graph((torch.cat([src, dst]), torch.cat([dst, src])), num_nodes=NODES)
    for ntype in g.ntypes:
        g.nodes[ntype].data["x"] = torch.randn(NODES, 3, generator=generator)
        g.nodes[ntype].data["y"] = torch.arange(NODES) % 3
    for etype in g.etypes:
        weights = torch.rand(g.num_edges(etype), generator=generator)
        g.edges[etype].data["w"] = weights * (weights > 0.2)
    return g


def plain(batch, device):
    """Return all of a batch, which must be on ``device``, as CPU tensors in containers."""
    if isinstance(batch, DGLGraph):
        frames = [
            dict(frame) for frame in (*batch._contents.node_frames, *batch._contents.edge_frames)
        ]
        batch = [frames, [batch.edges(etype=etype) for etype in batch.canonical_etypes]]
    if isinstance(batch, dict):
        return {key: plain(value, device) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        return [plain(value, device) for value in batch]
    assert batch.device == device
    return batch.cpu()


def links(negatives, exclude="reverse_id", **options):
    options = options or {"reverse_eids": REVERSES}
    nodes = dl.NeighborSampler([3, 2], prefetch_node_feats=["x"])
    return dl.as_edge_prediction_sampler(nodes, exclude, negative_sampler=negatives, **options)


SAMPLERS = {
    "uniform": lambda: dl.NeighborSampler([4, 3], **FEATURES),
    "full": lambda: dl.MultiLayerFullNeighborSampler(1, edge_dir="out"),
    "weighted": lambda: dl.NeighborSampler([3], prob="w", prefetch_edge_feats=["w"]),
    "labor": lambda: dl.LaborSampler([3, 3], batch_dependency=3),
    "importance": lambda: dl.LaborSampler([3], prob="w", importance_sampling=2),
    "links": lambda: links(dl.negative_sampler.Uniform(2)),
    "global negatives": lambda: links(dl.negative_sampler.GlobalUniform(2)),
    "typed links": lambda: links(
        dl.negative_sampler.Uniform(2), "reverse_types", reverse_etypes={"to": "back"}
    ),
}


def batches(g, name, **options):
    khop.seed(3)
    ids = torch.arange(3, 15, dtype=g.idtype)
    ids = {"to": ids} if name == "typed links" else ids
    loader = dl.DataLoader(g, ids, SAMPLERS[name](), batch_size=7, shuffle=True, **options)
    return plain(list(loader), loader.device)


@pytest.mark.parametrize("name", SAMPLERS)
def test_batches_equal_the_cpus(gpu, name):
    typed = name == "typed links"
    torch.testing.assert_close(batches(graph(typed).to(gpu), name), batches(graph(typed), name))


@pytest.mark.parametrize("name", ["uniform", "weighted", "labor", "links", "typed links"])
def test_zero_copy_batches_equal_the_cpus(gpu, name):
    g = graph(name == "typed links")
    expected = batches(graph(name == "typed links"), name)
    torch.testing.assert_close(batches(g, name, use_uva=True, device=gpu), expected)
    assert g.is_pinned() and g.device.type == "cpu"


@pytest.mark.parametrize("kind", ["pinned", "cached"])
def test_a_graph_on_the_gpu_may_keep_its_features_on_the_host(gpu, kind):
    g, rows = graph().to(gpu), graph().ndata["x"]
    pinned = kind == "pinned"
    g.ndata["x"] = (
        PinnedFeature(rows, gpu) if pinned else CachedFeature(TensorFeature(rows), 999, gpu)
    )
    torch.testing.assert_close(batches(g, "links"), batches(graph(), "links"))


@pytest.mark.parametrize("use_uva", [False, True])
def test_the_loaders_cache_follows_changes(gpu, use_uva):
    g, sampler = graph(), dl.NeighborSampler([-1], **FEATURES)
    options = {"use_uva": use_uva, "gpu_cache": {"node": {"x": 64}}, "batch_size": 4}
    loader = dl.DataLoader(g, [5, 9], sampler, gpu, **options)
    changes = [int, int, g.ndata["x"].neg_, lambda: g.ndata.update(x=torch.ones(NODES, 3))]
    for change, hit_rate in zip(changes, [0, 0.5, 0, 0], strict=True):
        change()
        ((inputs, _, (block,)),) = loader
        assert block.srcdata["x"].cpu().equal(g.ndata["x"][inputs.cpu()])
        assert [cache.hit_rate for cache in loader._to.caches.values()] == [hit_rate]


def test_refused_options(gpu):
    sampler = dl.NeighborSampler([2])
    for text, options in {
        "must be like": {"gpu_cache": {"x": 5}},
        "'z'": {"gpu_cache": {"node": {"z": 5}}},
        "worker processes": {"use_uva": True, "num_workers": 1, "timeout": 9},
    }.items():
        with pytest.raises(DGLError, match=text):
            list(dl.DataLoader(graph(), [0], sampler, gpu, **options))
    with pytest.raises(DGLError, match="CUDA"):
        dl.DataLoader(graph(), [0], sampler, "cpu", use_uva=True)


def by_hand(g, ids):
    """A step as users write it from the graph functions."""
    pairs = g.edge_subgraph(ids, relabel_nodes=False)
    src, dst = khop.sampling.global_uniform_negative_sampling(g, 5)
    pairs, negatives = khop.compact_graphs([pairs, khop.graph((src, dst), num_nodes=NODES)])
    seeds = pairs.ndata[khop.NID]
    frontier = khop.sampling.sample_neighbors(g, seeds, 3, exclude_edges=ids)
    block = khop.to_block(frontier, seeds)
    block.create_formats_()
    return pairs, negatives, block, g.edge_subgraph(ids), g.in_subgraph(seeds), g.subgraph(seeds)


@needs_pretence
@pytest.mark.parametrize("name", [*SAMPLERS, "by hand"])
def test_no_array_passes_through_the_host(gpu, name, monkeypatch):
    monkeypatch.setitem(globals(), "REVERSES", REVERSES.to(gpu))
    g = graph(name == "typed links").to(gpu).materialize_data()
    ids = torch.arange(3, 10, dtype=g.idtype, device=gpu)
    sample = by_hand if name == "by hand" else SAMPLERS[name]().sample
    with counted_waits() as waits:
        sample(g, {"to": ids} if name == "typed links" else ids)
    copies = [where for where in waits.training if "a copy to" in where]
    # Only sizes and the range of ids come back.
    assert all("readback.py" in where or "at structure/ids.py" in where for where in copies), copies


def test_a_step_by_hand_equals_the_cpus(gpu):
    ids = torch.arange(3, 10)
    result = plain(by_hand(graph().to(gpu), ids.to(gpu)), gpu)
    khop.seed(0)
    torch.testing.assert_close(result, plain(by_hand(graph(), ids), ids.device))


def test_a_hop_launches_five_kernels(gpu):
    g, seeds = graph().to(gpu), torch.arange(7, device=gpu)
    g.create_formats_()
    g.edata.clear()
    with recorded_launches() as launches:
        dl.NeighborSampler([15, 10, 5]).sample_blocks(g, seeds)
    assert len(launches) == 3 * 5


@pytest.mark.parametrize("fanout", [2, 40])
def test_repeated_seeds_and_exclusions_equal_the_cpus(gpu, fanout):
    def blocks(device):
        khop.seed(1)
        seeds, excluded = (torch.tensor(x, device=device) for x in ([5, 2, 5], [*range(200)] * 2))
        return dl.NeighborSampler([2, fanout]).sample(graph().to(device), seeds, excluded)

    torch.testing.assert_close(plain(blocks(gpu), gpu), plain(blocks("cpu"), torch.device("cpu")))


def test_ids_that_khop_made_are_checked_again_once_they_change(gpu):
    g, seeds = graph().to(gpu), torch.arange(3, device=gpu)
    loader = dl.DataLoader(g, seeds, dl.NeighborSampler([2]), batch_size=3)
    ((inputs, _, _),) = loader
    with counted_waits() as waits:
        g.in_degrees(inputs)
    assert not waits.training
    inputs[0], seeds[0] = NODES, -4
    with pytest.raises(DGLError, match=str(NODES)):
        g.in_degrees(inputs)
    with pytest.raises(DGLError, match="-4"):
        list(loader)


@pytest.mark.parametrize("bad", [-1, EDGES, 2**40])
@pytest.mark.parametrize("is_pinned", [False, True])
def test_bad_ids_are_refused_and_leave_the_device_usable(gpu, bad, is_pinned):
    g = graph().pin_memory_() if is_pinned else graph().to(gpu)
    ids, good = torch.tensor([0, bad], device=gpu), torch.tensor([1], device=gpu)
    rows = TensorFeature(torch.ones(NODES, 2, device=gpu))
    for call in (
        lambda: g.sample_neighbors(ids, 2),
        lambda: g.sample_neighbors(good, 2, exclude_edges=ids),
        lambda: g.sample_labors(ids, 2),
        lambda: g.edge_subgraph(ids),
        lambda: g.in_subgraph(ids),
        lambda: khop.to_block(g, ids),
        lambda: khop.compact_graphs(g, ids),
        lambda: dl.negative_sampler.Uniform(1)(g, ids),
        lambda: links(None).sample(g, ids),
        lambda: links(None, reverse_eids=REVERSES * 0 + bad).sample(g, good),
        lambda: links(lambda *_: (ids, ids)).sample(g, good),
        lambda: list(dl.DataLoader(g, ids, dl.NeighborSampler([2]), gpu, use_uva=is_pinned)),
        lambda: rows.read(ids),
        lambda: CachedFeature(rows, 999, gpu).read(ids),
        lambda: PinnedFeature(torch.ones(NODES, 2), gpu).read(ids),
        lambda: khop.nn.NodeEmbedding(NODES, 2, "table", device=gpu)(ids),
    ):
        with pytest.raises(DGLError, match=str(bad)):
            call()
    assert g.sample_neighbors(good, 2).num_edges() == 2


def test_nothing_is_noted_about_a_callers_ids(gpu):
    g, ids = graph().to(gpu), torch.arange(3, device=gpu)
    g.apply_nodes(lambda nodes: {"x": nodes.data["x"] + 1}, ids)
    ids.data[0] = NODES
    with pytest.raises(DGLError, match=str(NODES)):
        g.in_degrees(ids)


def test_pinned_ids_may_be_reused_at_once(gpu):
    rows, ids = TensorFeature(torch.arange(9.0, device=gpu)), torch.arange(3).pin_memory()
    torch.cuda._sleep(10**8)
    found = rows.read(ids)
    ids.fill_(8)
    assert found.tolist() == [0, 1, 2]

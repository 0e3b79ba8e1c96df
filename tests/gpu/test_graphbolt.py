"""GraphBolt's pipelines on the GPU, on pinned memory, and through the side stream."""

import pytest
import torch

import khop
from gpu.harness import counted_waits
from khop import graphbolt as gb

NODES = 40


def parts(typed):
    generator = torch.Generator().manual_seed(2)
    ends = [tuple(torch.randint(NODES, (2, 150), generator=generator)) for _ in range(2)]
    g = khop.heterograph({("n", "a", "n"): ends[0], ("n", "b", "n"): ends[1]})
    graph = gb.from_dglgraph(g if typed else khop.graph(ends[0]), not typed, True)
    graph.add_edge_attribute("w", torch.rand(graph.total_num_edges, generator=generator))
    return graph, gb.TorchBasedFeature(torch.randn(NODES, 3, generator=generator))


def batches(graph, feature, device, sample):
    khop.seed(1)
    typed, seeds = graph.type_per_edge is not None, gb.ItemSet(9, "seeds")
    store = gb.BasicFeatureStore({("node", "n" if typed else None, "x"): feature})
    stages = gb.ItemSampler(gb.HeteroItemSet({"n": seeds}) if typed else seeds, 5).copy_to(device)
    stages = sample(stages, graph).fetch_feature(store, {"n": ["x"]} if typed else ["x"])
    found = []
    for batch in list(gb.DataLoader(stages, num_workers=1)):
        found += batch.node_features.values()
        for block in batch.blocks:
            for etype in block.canonical_etypes:
                found += [*block.edges(etype=etype), block.edges[etype].data[khop.EID]]
    assert {array.device for array in found} == {device}
    return [array.cpu() for array in found]


@pytest.mark.parametrize(
    ("typed", "sample"),
    [
        (False, lambda stages, graph: stages.sample_neighbor(graph, [2], prob_name="w")),
        (True, lambda stages, graph: stages.sample_neighbor(graph, [torch.tensor([1, 2])])),
        (True, lambda stages, graph: stages.sample_layer_neighbor(graph, [3])),
    ],
)
@pytest.mark.parametrize("place", ["gpu", "pinned"])
def test_batches_equal_the_cpus(gpu, typed, sample, place):
    expected = batches(*parts(typed), torch.device("cpu"), sample)
    graph, feature = (x.to(gpu) if place == "gpu" else x.pin_memory_() for x in parts(typed))
    torch.testing.assert_close(batches(graph, feature, gpu, sample), expected)
    if place == "pinned":
        assert graph.indices.is_pinned() and feature.read().is_pinned()
        assert gpu in graph._topology().views and gpu in feature._pins


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_cached_feature_counts_misses_and_follows_updates(gpu, is_pinned):
    feature, ids = gb.TorchBasedFeature(torch.eye(4)), torch.tensor([1, 3], device=gpu)
    cached = gb.gpu_cached_feature({"x": feature.pin_memory_() if is_pinned else feature}, 999)["x"]
    for _ in range(4):
        rows = cached.read(ids)
    assert rows.device == gpu and rows.cpu().equal(torch.eye(4)[[1, 3]])
    assert (cached.miss_rate, cached.cache_size_in_bytes) == (0.25, 999)
    cached.update(torch.full((1, 4), 7.0, device=gpu), ids[:1])
    assert cached.read(ids)[:, 3].tolist() == [7, 1]
    cached.update(torch.zeros(5, 2))
    assert cached.read(ids).tolist() == [[0, 0]] * 2 and cached.count() == 5
    with pytest.raises(khop.DGLError, match="id 5"):
        cached.read(ids + 2)


@pytest.mark.parametrize("front", [iter, gb.DataLoader])
def test_copy_to_stages_on_the_side_stream(gpu, front):
    graph, _ = parts(False)
    stages = gb.ItemSampler(gb.ItemSet(9, "seeds"), 5).sample_neighbor(graph, [2]).copy_to(gpu)
    with counted_waits() as waits:
        sums = [
            batch.input_nodes.sum() + batch.blocks[0].edges()[0].sum() for batch in front(stages)
        ]
    assert len(sums) == 2 and not waits.training and not waits.loading


@pytest.mark.parametrize(("typed", "fanout"), [(False, [2]), (True, [2]), (True, [1, 2])])
def test_a_hop_waits_at_most_twice(gpu, typed, fanout):
    graph, seeds = parts(typed)[0].to(gpu), gb.ItemSet(5, "seeds")
    stages = gb.ItemSampler(gb.HeteroItemSet({"n": seeds}) if typed else seeds, 5).copy_to(gpu)
    loader = gb.DataLoader(stages.sample_neighbor(graph, [torch.tensor(fanout)] * 2))
    for _ in range(2):
        with counted_waits() as waits:
            sums = [block.in_degrees(etype=block.etypes[0]) for x in loader for block in x.blocks]
    assert len(sums) == 2 and not waits.training and len(waits.loading) <= 4, waits

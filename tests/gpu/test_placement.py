"""Calls whose arguments are on different devices, or that name one. The mirror makes none."""

import networkx
import pytest
import scipy.sparse
import torch

import khop
from gpu.harness import gpu_path
from gpu.mirror.comparing import tensors_in
from khop import dataloading as dl
from khop import graphbolt as gb
from khop import nn, sampling
from khop.sampling.links import find_exclude_eids
from khop.storage import CachedFeature, TensorFeature

IDS, GPU = torch.tensor([1, 3]), "cuda:0"
THERE = {"output_device": GPU}
ON_GPU = {"device": GPU}


def graph(device="cpu"):
    g = khop.graph((torch.arange(12) % 6, (torch.arange(12) * 5 + torch.arange(12) // 6 + 1) % 6))
    g.ndata["x"], g.edata["w"] = torch.randn(6, 2), torch.rand(12)
    return g.to(device)


def ones(*shape):
    return torch.ones(shape, device=GPU)


def biased():
    g = khop.sort_csc_by_tag(graph(), torch.arange(6) % 2)
    return g.sample_neighbors_biased(IDS, 1, torch.ones(2), **THERE)


def by_relation():
    g = graph()
    g.edata[khop.ETYPE] = torch.arange(12) // 6
    return sampling.sample_etype_neighbors(g, IDS, [0, 6, 12], torch.tensor([1, 1]), **THERE)


def written():
    rows = TensorFeature(ones(4))
    rows.write(IDS.to(GPU), 2 * ones(2))
    host = TensorFeature(torch.ones(4))
    host.write(IDS.to(GPU), torch.zeros(2))
    return rows.read(IDS)


def stepped():
    table = nn.NodeEmbedding(4, 2, "table")
    optimizer = khop.optim.SparseAdam([table], 0.1)
    (rows := table(IDS.to(GPU), GPU)).sum().backward()
    optimizer.step()
    optimizer.update(IDS.to(GPU), ones(2, 2), table)
    return rows


def batch_of(g, sampler, seeds=IDS, **options):
    return next(iter(dl.DataLoader(g, seeds, sampler, GPU, batch_size=2, **options)))


def timed():
    g = graph(GPU)
    seeds = dl.TimedSeeds(IDS.to(GPU), ones(2))
    return batch_of(g, dl.TemporalNeighborSampler([2], "w"), seeds)[2]


def from_networkx():
    source = networkx.path_graph(3)
    networkx.set_node_attributes(source, 1.0, "x")
    return khop.from_networkx(source, ["x"], **ON_GPU)


def stored():
    store = gb.TorchBasedFeatureStore([])
    store["node", None, "x"] = gb.TorchBasedFeature(torch.ones(4, 2))
    return store.to(GPU).read("node", None, "x")


def links(**options):
    return dl.as_edge_prediction_sampler(dl.NeighborSampler([2], **options), "self")


CALLS = {
    "csr": lambda: khop.graph(("csr", ([0, 1, 2], [1, 0], [1, 0])), **ON_GPU),
    "scipy": lambda: khop.from_scipy(scipy.sparse.eye(3), "w", **ON_GPU),
    "networkx": from_networkx,
    "adjacency": lambda: graph().adj_external(ctx=GPU),
    "neighbors": lambda: graph().sample_neighbors(IDS, 1, **THERE),
    "labors": lambda: graph().sample_labors(IDS, 1, **THERE)[0],
    "topk": lambda: sampling.select_topk(graph(), 1, "w", **THERE),
    "biased": biased,
    "by relation": by_relation,
    "blocks": lambda: dl.NeighborSampler([2], **THERE).sample(graph(), IDS)[::2],
    "links": lambda: links(**THERE).sample(graph(), IDS),
    "excluded": lambda: find_exclude_eids(graph(), IDS, "self", **THERE),
    "excluded by type": lambda: find_exclude_eids(graph(), {"_E": IDS}, "self", **THERE),
    "shadow": lambda: dl.ShaDowKHopSampler([1], **THERE).sample(graph(), IDS)[2],
    "saint": lambda: dl.SAINTSampler("node", 2, **THERE).sample(graph(), IDS),
    "subgraph": lambda: graph().subgraph(IDS, **THERE),
    "masked": lambda: graph(GPU).subgraph(torch.arange(6) < 3),
    "edge_subgraph": lambda: graph().edge_subgraph(IDS, **THERE),
    "in_subgraph": lambda: graph().in_subgraph(IDS, **THERE),
    "out_subgraph": lambda: graph().out_subgraph(IDS, **THERE),
    "khop_subgraph": lambda: graph().khop_in_subgraph(IDS, 1, **THERE),
    "type_subgraph": lambda: graph().edge_type_subgraph(["_E"], **THERE),
    "reorder": lambda: khop.reorder_graph(
        graph(GPU),
        "custom",
        "custom",
        permute_config={"nodes_perm": torch.arange(6), "edges_perm": torch.arange(12)},
    ),
    "RandomWalkPE": lambda: khop.RandomWalkPE(2)(graph(GPU)),
    "LapPE": lambda: khop.LapPE(2, eigval_name="values")(khop.to_bidirected(graph()).to(GPU)),
    "SVDPE": lambda: khop.SVDPE(2)(graph(GPU)),
    "TypedLinear": lambda: nn.TypedLinear(2, 2, 4).to(GPU)(ones(2, 2), IDS),
    "GatedGraphConv": lambda: nn.GatedGraphConv(2, 2, 1, 2).to(GPU)(
        graph(GPU), ones(6, 2), torch.arange(12) % 2
    ),
    "gather_mm": lambda: khop.ops.gather_mm(ones(2, 2), ones(4, 2, 2), idx_b=IDS),
    "segment_mm": lambda: khop.ops.segment_mm(ones(4, 2), ones(2, 2, 2), IDS),
    "segment_reduce": lambda: khop.ops.segment_reduce(IDS, ones(4)),
    "DeepWalk": lambda: nn.DeepWalk(graph(GPU), 2, 3, 1).to(GPU).sample(IDS),
    "NodeEmbedding": stepped,
    "homophily": lambda: ones(1) * khop.edge_homophily(graph(GPU), torch.arange(6) % 2),
    "features": written,
    "cache": lambda: CachedFeature(TensorFeature(torch.ones(3)), 999, GPU).read(),
    "store": stored,
    "unpinned": lambda: batch_of(
        graph(), dl.NeighborSampler([2], prefetch_node_feats=["x"]), pin_prefetcher=False
    ),
    "timed": timed,
}


@pytest.mark.parametrize("name", CALLS)
def test_results_are_on_the_gpu(name):
    with gpu_path(interpreted=False) as device:
        assert {x.device for x in tensors_in(CALLS[name]())} == {device}


def test_a_reducer_may_answer_on_the_host():
    with gpu_path(interpreted=False):
        g = graph(GPU)
        g.update_all(khop.function.copy_u("x", "m"), lambda x: {"h": x.mailbox["m"].sum(1).cpu()})
        assert g.ndata["h"].is_cuda

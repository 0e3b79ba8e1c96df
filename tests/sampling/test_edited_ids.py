"""A sample stays as it is when the caller edits, in place, the ids that it gave or got."""

import pytest
import torch

import khop
from khop import dataloading as dl
from khop import graphbolt as gb


@pytest.fixture(params=[torch.int32, torch.int64])
def g(request):
    g = khop.rand_graph(30, 200, idtype=request.param)
    g.ndata["x"], g.edata["x"] = torch.arange(30), torch.arange(200)
    return g


def of_edges(g, ids):
    return dl.as_edge_prediction_sampler(dl.NeighborSampler([2]), "self").sample(g, ids)


def of_stages(g, ids, stage, *fanouts):
    items = gb.ItemSampler(gb.ItemSet(1, "seeds"), 1, lambda *_: gb.MiniBatch(seeds=ids))
    (batch,) = getattr(items, stage)(gb.from_dglgraph(g, is_homogeneous=True), *fanouts)
    return [batch.blocks]


SAMPLERS = {
    "one hop": lambda g, ids: [khop.sampling.sample_neighbors(g, ids, 2)],
    "fused": lambda g, ids: [khop.sampling.sample_neighbors_fused(g, ids, 2)],
    "to_block": lambda g, ids: [khop.to_block(g.sample_neighbors(ids, 2), ids)],
    "neighbors": dl.NeighborSampler([2, 2]).sample,
    "no edges": dl.NeighborSampler([0]).sample,
    "labor": dl.LaborSampler([2, 2]).sample,
    "shadow": dl.ShaDowKHopSampler([2]).sample,
    "edges": of_edges,
    "loader": lambda g, ids: next(iter(dl.DataLoader(g, iter([ids]), dl.NeighborSampler([2])))),
    "cooperative": lambda g, ids: next(
        iter(dl.DataLoader(g, ids, dl.NeighborSampler([2]), batch_size=3, cooperative=True))
    ),
    "stage": lambda g, ids: of_stages(g, ids, "sample_neighbor", [2]),
    "in-edge stage": lambda g, ids: of_stages(g, ids, "sample_in_subgraph"),
}


def features_of(sample):
    graphs = [x for part in sample for x in (part if isinstance(part, list) else [part])]
    return [
        {name: rows.tolist() for name, rows in data.items()}
        for graph in graphs
        if isinstance(graph, khop.DGLGraph)
        for data in (graph.srcdata, graph.dstdata, graph.edata)
    ]


@pytest.mark.parametrize("name", SAMPLERS)
def test_samples_keep_their_rows(g, name):
    khop.seed(0)
    expected = features_of(SAMPLERS[name](g, torch.tensor([5, 9, 20], dtype=g.idtype)))
    khop.seed(0)
    sample = SAMPLERS[name](g, ids := torch.tensor([5, 9, 20], dtype=g.idtype))
    for edited in (ids, *sample):
        if isinstance(edited, torch.Tensor):
            edited.fill_(1)
    assert expected and features_of(sample) == expected

"""A training step never makes the host wait for its stream, and a hop of a loader at most twice."""

import pytest
import torch
from torch import nn

import khop
from gpu.harness import counted_waits
from khop import dataloading as dl

NODES, HOPS, BATCHES = 40, 2, 2
FEATURES = {"prefetch_node_feats": ["x"], "prefetch_labels": ["y"]}
LAYERS = {
    "sage": lambda: khop.nn.SAGEConv(4, 4, "mean"),
    "gat": lambda: khop.nn.GATConv(4, 2, 2, attn_drop=0.3),
    "gcn": lambda: khop.nn.GraphConv(4, 4),
    "gin": lambda: khop.nn.GINConv(nn.Linear(4, 4), "max"),
}
PLACES = {
    "gpu": {},
    "pinned": {"use_uva": True},
    "host": {},
    "cached": {"gpu_cache": {"node": {"x": 16}}},
    "pinned and cached": {"use_uva": True, "gpu_cache": {"node": {"x": 16}}},
}


def graph(nodes=NODES):
    g = khop.add_self_loop(khop.rand_graph(nodes, 3 * nodes))
    g.ndata.update(x=torch.randn(nodes, 4), y=torch.randint(4, (nodes,)))
    g.edata["w"] = torch.rand(g.num_edges())
    return g


def second_epoch(loader, step):
    """The first one builds formats, which stay."""
    next(iter(loader))
    with counted_waits() as waits:
        for batch in loader:
            step(batch)
    return waits


def trainer(model, loss_of):
    optimizer = torch.optim.Adam(model.parameters())

    def step(batch):
        loss_of(batch).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


@pytest.mark.parametrize(
    ("kind", "place", "features"),
    [
        *[("sage", place, FEATURES) for place in PLACES],
        *[("gat", place, {}) for place in ("gpu", "pinned", "host")],
        ("gcn", "gpu", {}),
    ],
)
def test_steps_on_blocks(gpu, kind, place, features):
    g = graph().to(gpu if place == "gpu" else "cpu")
    layers = nn.ModuleList(LAYERS[kind]() for _ in range(HOPS)).to(gpu)
    seeds, sampler = torch.arange(6, device=g.device), dl.NeighborSampler([2] * HOPS, **features)
    loader = dl.DataLoader(g, seeds, sampler, gpu, batch_size=3, shuffle=True, **PLACES[place])

    def loss_of(batch):
        blocks = batch[2]
        h = blocks[0].srcdata["x"]
        for layer, block in zip(layers, blocks, strict=True):
            h = layer(block, h).flatten(1)
        return nn.functional.cross_entropy(h, blocks[-1].dstdata["y"])

    waits = second_epoch(loader, trainer(layers, loss_of))
    assert not waits.training
    most = {"gpu": HOPS, "pinned": HOPS, "host": 0}.get(place, 2 * HOPS)
    assert len(waits.loading) <= most * BATCHES, waits.loading


@pytest.mark.parametrize("kind", ["gcn", "gat", "gin"])
@pytest.mark.parametrize("is_batched_there", [False, True])
def test_steps_on_molecules(gpu, kind, is_batched_there):
    molecules = [graph(3 + size) for size in range(4)]
    if is_batched_there:
        molecules = [g.to(gpu).materialize_data() for g in molecules]
    layer, gate = LAYERS[kind]().to(gpu), khop.nn.GlobalAttentionPooling(nn.Linear(4, 1)).to(gpu)

    def loss_of(g):
        g = g.to(gpu, non_blocking=True)
        g.ndata["h"] = h = layer(g, g.ndata["x"]).flatten(1)
        pooled = khop.nn.AvgPooling()(g, h) + khop.max_nodes(g, "h") + gate(g, h)
        pooled = pooled + khop.ops.segment_reduce(g.batch_num_nodes(), h)
        return khop.broadcast_nodes(g, pooled).sum() + khop.sum_edges(g, "w").sum()

    waits = second_epoch(dl.GraphDataLoader(molecules, batch_size=2), trainer(layer, loss_of))
    assert not waits.training and not waits.loading


@pytest.mark.parametrize("place", ["gpu", "sampled", "moved", "batched"])
def test_a_node_without_in_edges_is_still_refused(gpu, place):
    g = khop.graph(([0, 0], [1, 2]), device=gpu if place == "gpu" else "cpu").to(gpu)
    if place == "sampled":
        (g,) = dl.NeighborSampler([2]).sample(g, [1, 0])[2]
    elif place == "batched":
        g = khop.batch([khop.graph(([0], [0])).to(gpu), g])
    with pytest.raises(khop.DGLError, match="0-in-degree"):
        LAYERS["gcn"]().to(gpu)(g, torch.ones(g.num_src_nodes(), 4, device=gpu))


def test_batch_sizes_that_were_changed_in_place_are_read_again(gpu):
    g = khop.batch([khop.graph(([0], [1])), khop.graph(([0], [1]))]).to(gpu)
    g.ndata["x"] = torch.ones(4, device=gpu)
    assert khop.sum_nodes(g, "x").tolist() == [2, 2]
    g.batch_num_nodes().copy_(torch.tensor([1, 3]))
    assert khop.sum_nodes(g, "x").tolist() == [1, 3]


def typed_graph(relations):
    ends = {
        ("ab"[n % 2], f"r{n}", "ab"[n // 2 % 2]): torch.randint(9, (2, 20))
        for n in range(relations)
    }
    g = khop.heterograph({etype: tuple(both) for etype, both in ends.items()}, {"a": 9, "b": 9})
    for etype in g.etypes:
        g.edges[etype].data["w"], g.edges[etype].data["t"] = torch.rand(20), torch.arange(20)
    return g


def links(sampler):
    negatives = dl.negative_sampler.Uniform(1)
    return dl.as_edge_prediction_sampler(sampler, "self", negative_sampler=negatives)


@pytest.mark.parametrize(
    ("sampler", "seeds", "most"),
    [
        (dl.NeighborSampler([2, 2]), {"a": [0, 1], "b": [2]}, 2),
        (dl.NeighborSampler([-1, 40]), {"a": [0, 1], "b": [2]}, 4),
        (links(dl.NeighborSampler([2, 2])), {"r0": [0, 1], "r3": [2]}, 3),
        (dl.TemporalNeighborSampler([2, 2], "t"), dl.TimedSeeds({"a": [0, 1]}, {"a": [9, 15]}), 4),
        (dl.NeighborSampler([2, 2], prob="w"), {"a": [0, 1], "b": [2]}, 6),
        (dl.LaborSampler([2, 2]), {"a": [0, 1], "b": [2]}, 4),
    ],
    ids=["few", "all", "links", "by time", "by weight", "labor"],
)
def test_all_relations_of_a_hop_share_their_waits(gpu, sampler, seeds, most):
    loader = dl.DataLoader(typed_graph(8).to(gpu), seeds, sampler, batch_size=3)
    waits = second_epoch(loader, len)
    assert not waits.training and 0 < len(waits.loading) <= most, waits.loading


def test_features_move_without_a_wait_only_if_asked_to(gpu):
    counts = []
    for non_blocking in (False, True):
        g = graph().to(gpu, non_blocking=non_blocking).local_var()
        with counted_waits() as waits:
            assert g.ndata["x"].device == gpu
        counts.append(len(waits.training))
    assert counts == [1, 0]

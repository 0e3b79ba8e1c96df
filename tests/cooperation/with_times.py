"""What each rank checks of sampling by time."""

import functools

import pytest
import torch
import torch.distributed as dist

import khop
from cooperation.comparing import Stack, compare, plain_graph, shares, typed_graph
from cooperation.with_loaders import PREFETCH, link_losses
from khop import dataloading as dl
from khop.dataloading import DataLoader, TemporalNeighborSampler, TimedSeeds
from timed import seeds_for, timed_edges, with_times


def labelled_losses(model, batch):
    _, seeds, blocks = batch
    h = model(blocks, blocks[0].srcdata["x"])
    if isinstance(h, dict):
        h, seeds = h["item"], TimedSeeds(*(field["item"] for field in seeds))
    assert seeds.labels.equal(seeds.ids * 100 + seeds.times.long())
    return h.sum(1) * seeds.labels.double().cos(), blocks


def compare_by_time(g, seeds, sampler, model, losses_of, ntype=None):
    def cut(places):
        fields = [None if field is None else field[places] for field in seeds]
        return TimedSeeds(*[{ntype: field} for field in fields] if ntype else fields)

    own, whole = shares(torch.arange(len(seeds.ids)))
    compare(
        model,
        losses_of,
        lambda: DataLoader(g, cut(own), sampler, batch_size=5, cooperative=True),
        lambda: DataLoader(g, dict(enumerate(map(cut, whole))).values(), sampler),
    )


def check_nodes(**rule):
    seeds = seeds_for(40, 62, labels=True)
    sampler = TemporalNeighborSampler([3, 2], "t", **rule, **PREFETCH)
    g, seeds = with_times(plain_graph()), seeds._replace(times=seeds.times.float())
    compare_by_time(g, seeds, sampler, Stack("gcn", "sage"), labelled_losses)


def check_types():
    g = with_times(typed_graph())
    features = dict.fromkeys(g.ntypes, ("x",))
    sampler = TemporalNeighborSampler([2, 2], "t", "born", prefetch_node_feats=features)
    model = Stack("sage", "sage", etypes=g.etypes)
    compare_by_time(g, seeds_for(40, 24, labels=True), sampler, model, labelled_losses, "item")


def check_links():
    def negatives(graph, eids):
        return graph.find_edges(eids)[0], eids * 7 % 62

    blocks = TemporalNeighborSampler([3, 3], "t", strategy="latest", **PREFETCH)
    sampler = dl.as_edge_prediction_sampler(blocks, "self", negative_sampler=negatives)
    g = with_times(plain_graph())
    compare_by_time(g, seeds_for(40, 500), sampler, Stack("gcn", "sage"), link_losses)


def timed_parts(config):
    """Return the graph in parts with times that are written at run time."""
    g, rank = khop.distributed.DistGraph("plain", part_config=config), dist.get_rank()
    for data, count, name in ((g.edata, g.num_edges(), "t"), (g.ndata, g.num_nodes(), "born")):
        data[name] = khop.distributed.DistTensor((count,), torch.int64, part_policy=data.policy)
        if not rank:
            data[name][torch.arange(count)] = torch.arange(count) * 11 % 17
    g.barrier()
    return g


def in_memory(g):
    twin = khop.graph(g.find_edges(torch.arange(g.num_edges())), num_nodes=g.num_nodes())
    twin.edata["t"] = g.edata["t"][torch.arange(g.num_edges())]
    twin.ndata["born"] = g.ndata["born"][twin.nodes()]
    return twin


def check_partition(config):
    g = timed_parts(config)

    def check():
        for rule in ({"window": 9}, {"strategy": "latest", "edge_dir": "out"}):
            sampler, found = TemporalNeighborSampler([2, 3], "t", "born", **rule), []
            for graph in (g, in_memory(g)):
                khop.seed(dist.get_rank())
                found.append(timed_edges(sampler.sample(graph, seeds_for(40, 124))[2]))
            assert found[0] == found[1] and all(found[0])
        g.barrier()

    check()
    # Each owner has sorted its edges by times that it read from other ranks, and must hear of this.
    for data, name in ((g.ndata, "born"), (g.edata, "t")):
        if dist.get_rank() + 1 == dist.get_world_size():
            data[name][torch.arange(20)] = torch.arange(20) % 5
        g.barrier()
        check()
    sampler = TemporalNeighborSampler([3, 2], "t", "born", **PREFETCH)
    compare_by_time(g, seeds_for(40, 124, True), sampler, Stack("sage", "gat"), labelled_losses)
    g.barrier()
    if not dist.get_rank():
        assert len(g.edata["t"].local_partition)
    g.barrier()
    with pytest.raises(khop.DGLError, match="local_partition"):
        sampler.sample(g, seeds_for(40, 124))
    g.barrier()


CHECKS = {
    "nodes": functools.partial(check_nodes, window=8),
    "latest": functools.partial(check_nodes, node_time="born", strategy="latest"),
    "types": check_types,
    "links": check_links,
}

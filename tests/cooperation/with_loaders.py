"""What each rank checks of khop's own loaders."""

import functools

import pytest
import torch
import torch.distributed as dist

import khop
from cooperation.comparing import LAYERS, Stack, compare, plain_graph, shares, typed_graph
from khop.dataloading import (
    DataLoader,
    LaborSampler,
    NeighborSampler,
    as_edge_prediction_sampler,
    exchange,
)

PREFETCH = {"prefetch_node_feats": ["x"]}


def node_losses(model, batch):
    _, outputs, blocks = batch
    h = model(blocks, blocks[0].srcdata["x"])
    if isinstance(h, dict):
        return h["item"].sum(1) * outputs["item"].double().cos(), blocks
    return h.sum(1) * outputs.double().cos(), blocks


def link_losses(model, batch):
    _, *graphs, blocks = batch
    h = model(blocks, blocks[0].srcdata["x"])
    positive, negative = (khop.ops.u_dot_v(pairs, h, h)[:, 0] for pairs in graphs)
    return torch.cat([-positive, negative]).exp(), blocks


def compare_loaders(g, ids, sampler, model, losses_of, ntype=None, **options):
    own, whole = shares(ids)
    if ntype:
        own, whole = {ntype: own}, [{ntype: batch} for batch in whole]
    compare(
        model,
        losses_of,
        lambda: DataLoader(g, own, sampler, batch_size=5, cooperative=True, **options),
        lambda: DataLoader(g, dict(enumerate(whole)).values(), sampler),
    )


def check_layer(kind):
    g, sampler = plain_graph(), NeighborSampler([3, 2], **PREFETCH)
    compare_loaders(g, g.nodes().flip(0), sampler, Stack(kind, kind), node_losses)


def check_labor(**options):
    g = plain_graph()
    sampler = LaborSampler([2, 2, 2], layer_dependency=True, batch_dependency=2, **PREFETCH)
    compare_loaders(g, g.nodes(), sampler, Stack("gcn", "sage", "gcn"), node_losses, **options)


def check_types():
    g = typed_graph()
    sampler = NeighborSampler([2, 2], prefetch_node_feats=dict.fromkeys(g.ntypes, ("x",)))
    model = Stack("gcn", "sage", etypes=g.etypes)
    compare_loaders(g, torch.arange(40) % 12, sampler, model, node_losses, "item")


def check_links():
    g = plain_graph()

    def negatives(graph, eids):
        return graph.find_edges(eids)[0], eids * 7 % 62

    blocks = NeighborSampler([4, 4], **PREFETCH)
    sampler = as_edge_prediction_sampler(blocks, "self", negative_sampler=negatives)
    compare_loaders(g, torch.arange(100, 140), sampler, Stack("gcn", "sage"), link_losses)


def check_partition(config):
    g = khop.distributed.DistGraph("plain", part_config=config)
    sampler = NeighborSampler([3, 3], **PREFETCH)
    compare_loaders(g, torch.arange(62).flip(0), sampler, Stack("gcn", "gat"), node_losses)
    if dist.get_world_size() == g.get_partition_book().num_partitions():
        ((_, outputs, _),) = DataLoader(g, range(62), sampler, batch_size=62, cooperative=True)
        assert outputs.unique().equal(g.get_partition_book().partid2nids(g.rank()))
    g.barrier()


class CountedFeature(khop.storage.TensorFeature):
    def read(self, ids=None):
        self.asked = ids
        return super().read(ids)


def check_that_a_row_is_read_once():
    g = plain_graph()
    g.ndata["x"] = feature = CountedFeature(g.ndata["x"])
    sampler = NeighborSampler([-1], **PREFETCH)
    seeds = g.nodes()[dist.get_rank() :: dist.get_world_size()]
    ((inputs, _, blocks),) = DataLoader(g, seeds, sampler, batch_size=62, cooperative=True)
    dist.all_gather_object(asked := [None] * dist.get_world_size(), feature.asked)
    assert torch.cat(asked).sort().values.equal(g.nodes())
    assert blocks[0].srcdata["x"].equal(feature.tensor[inputs])


def is_last():
    return dist.get_rank() + 1 == dist.get_world_size()


def check_that_norms_over_sources_are_refused():
    g, sampler = plain_graph(), NeighborSampler([3])
    ((_, _, (block,)),) = DataLoader(g, [dist.get_rank()], sampler, cooperative=True)
    weights = torch.ones(block.num_edges())
    with pytest.raises(khop.DGLError, match="EdgeWeightNorm.*cooperating"):
        khop.nn.EdgeWeightNorm()(block, weights)
    with pytest.raises(khop.DGLError, match="edge_softmax.*cooperating"):
        khop.ops.edge_softmax(block, weights, norm_by="src")
    assert exchange(block, weights) is weights


def check_that_one_ranks_bad_id_reaches_all():
    g, sampler = plain_graph(), NeighborSampler([3])
    with pytest.raises(khop.DGLError, match="99" if is_last() else "failed to sample"):
        list(DataLoader(g, [99 if is_last() else 0], sampler, cooperative=True))


def check_that_ranks_must_agree_on_the_layers():
    g, sampler = plain_graph(), NeighborSampler([3] * (1 + is_last()))
    if dist.get_world_size() == 1:
        assert len(DataLoader(g, [0], sampler, cooperative=True)) == 1
        return
    with pytest.raises(khop.DGLError, match="differ in the number of layers"):
        DataLoader(g, [0], sampler, cooperative=True)


CHECKS = {
    **{kind: functools.partial(check_layer, kind) for kind in LAYERS},
    "labor_without_threads": lambda: check_labor(use_prefetch_thread=False),
    "labor_with_unequal_workers": lambda: check_labor(num_workers=1 + dist.get_rank()),
    "types": check_types,
    "links": check_links,
    "a_row_is_read_once": check_that_a_row_is_read_once,
    "norms_over_sources": check_that_norms_over_sources_are_refused,
    "a_bad_id": check_that_one_ranks_bad_id_reaches_all,
    "unequal_layers": check_that_ranks_must_agree_on_the_layers,
}

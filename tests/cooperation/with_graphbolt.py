"""What each rank checks of graphbolt's stages."""

import functools

import pytest
import torch

import khop
import khop.graphbolt as gb
from cooperation.comparing import Stack, compare, plain_graph, shares, typed_graph


def fused(g):
    graph = gb.from_dglgraph(g, g.is_homogeneous, include_original_edge_id=True)
    graph.add_edge_attribute("time", torch.arange(g.num_edges()) * 7 % 50)
    rows = {("node", None if g.is_homogeneous else t, "x"): g.nodes[t].data["x"] for t in g.ntypes}
    return graph, gb.BasicFeatureStore({key: gb.TorchBasedFeature(rows[key]) for key in rows})


def losses_of(model, batch):
    features, seeds, places = batch.node_features, batch.seeds, batch.compacted_seeds
    if not isinstance(seeds, dict):
        h = model(batch.blocks, features["x"])
        rows = h if places is None else h[places]
        return (rows.sum(1) * seeds.cos() if seeds.ndim == 1 else rows.prod(1).sum(1)), batch.blocks
    h = model(batch.blocks, {ntype: rows for (ntype, _), rows in features.items()})
    pairs = places["user:buys:item"]
    return (h["user"][pairs[:, 0]] * h["item"][pairs[:, 1]]).sum(1), batch.blocks


def compare_pipelines(g, seeds, stage, model, times=None, key=None, after=None, **options):
    graph, store = fused(g)
    own, whole = shares(torch.arange(len(seeds)))
    keys = ["x"] if key is None else {ntype: ["x"] for ntype in g.ntypes}
    names, columns = ("seeds", "timestamp")[: 1 + (times is not None)], (seeds, times)

    def items(places):
        chosen = gb.ItemSet(tuple(column[places] for column in columns[: len(names)]), names)
        return chosen if key is None else gb.HeteroItemSet({key: chosen})

    def pipeline(source, cooperative):
        sampled = stage(source, graph, [3, 2], cooperative=cooperative, **options)
        sampled = after(sampled) if after else sampled
        return gb.DataLoader(sampled.fetch_feature(store, keys, cooperative=cooperative))

    ready = [gb.minibatcher_default(items(places)[:], names) for places in whole]
    sampler = gb.ItemSampler(items(own), 5)
    repeats = times is not None or options.get("deduplicate") is False
    compare(
        model, losses_of, lambda: pipeline(sampler, True), lambda: pipeline(ready, False), repeats
    )


def check_nodes():
    g = plain_graph()
    compare_pipelines(g, g.nodes().flip(0), gb.NeighborSampler, Stack("gcn", "sage"))


def check_repeated_nodes():
    g = plain_graph()
    compare_pipelines(g, g.nodes() % 7, gb.NeighborSampler, Stack("gcn", "gat"), deduplicate=False)


def check_layer_neighbors():
    g, options = plain_graph(), {"layer_dependency": True, "batch_dependency": 2}
    compare_pipelines(g, g.nodes(), gb.LayerNeighborSampler, Stack("gin", "gcn"), **options)


def timed(g):
    return {"times": 20 + g.nodes() % 3 * 10, "edge_timestamp_attr_name": "time"}


def check_timed_nodes(stage):
    g = plain_graph()
    compare_pipelines(g, g.nodes() % 8, stage, Stack("sage", "gcn"), **timed(g))


def check_timed_links():
    g = plain_graph()
    pairs = torch.stack(g.edges(), 1)[:62]
    compare_pipelines(g, pairs, gb.TemporalNeighborSampler, Stack("sage", "sage"), **timed(g))


def exclude_by_stage(sampled):
    return sampled.exclude_seed_edges()


def exclude_by_function(sampled):
    return sampled.transform(gb.exclude_seed_edges)


def check_links(exclude, *layers):
    g = plain_graph()
    pairs = torch.stack(g.edges(), 1)
    compare_pipelines(g, pairs, gb.NeighborSampler, Stack(*layers), after=exclude)


def check_that_out_degrees_are_refused_after_exclusion():
    g = plain_graph()
    seeds = gb.ItemSampler(gb.ItemSet(torch.stack(g.edges(), 1)[:4], "seeds"), 4)
    with pytest.raises(khop.DGLError, match="out-degrees of a cooperative layer are unknown"):
        (batch,) = exclude_by_function(seeds.sample_neighbor(fused(g)[0], [2], cooperative=True))
        batch.blocks[0].out_degrees()


def check_types():
    g = typed_graph()
    pairs, model = torch.stack(g.edges(etype="buys"), 1), Stack("gcn", "sage", etypes=g.etypes)
    options = {"key": "user:buys:item", "after": exclude_by_stage}
    compare_pipelines(g, pairs, gb.NeighborSampler, model, **options)


def check_conv():
    """The rows that arrive are those of the nodes that each layer names."""
    g, conv = plain_graph(), gb.CooperativeConv()
    seeds = gb.ItemSampler(gb.ItemSet(shares(g.nodes())[0], "seeds"), 5)
    for batch in seeds.sample_neighbor(fused(g)[0], [3, 3], cooperative=True):
        owned = batch.input_nodes
        for layer in batch.sampled_subgraphs:
            assert conv(layer, owned).equal(layer.original_row_node_ids)
            owned = layer.original_column_node_ids
        assert conv(batch, owned)[batch.compacted_seeds].equal(batch.seeds)
    with pytest.raises(khop.DGLError, match="not sampled with cooperative=True"):
        conv(gb.MiniBatch(), g.nodes())


CHECKS = {
    "nodes": check_nodes,
    "repeated_nodes": check_repeated_nodes,
    "layer_neighbors": check_layer_neighbors,
    "timed_nodes": functools.partial(check_timed_nodes, gb.TemporalNeighborSampler),
    "timed_layer_neighbors": functools.partial(check_timed_nodes, gb.TemporalLayerNeighborSampler),
    "timed_links": check_timed_links,
    "links_excluded_by_stage": functools.partial(check_links, exclude_by_stage, "gcn", "gcn"),
    "links_excluded_by_function": functools.partial(
        check_links, exclude_by_function, "sage", "gat"
    ),
    "out_degrees_after_exclusion": check_that_out_degrees_are_refused_after_exclusion,
    "types": check_types,
    "conv": check_conv,
}

import itertools
import random
import threading

import pytest
import torch

import khop
from khop import EID, NID
from khop import graphbolt as gb
from sampled import assert_edges_are_the_parents, plain, random_graph, stars, typed_graph


def fused(g):
    return gb.from_dglgraph(g, g.is_homogeneous, include_original_edge_id=True)


def items(count=60, size=16, **options):
    return gb.ItemSampler(gb.ItemSet(count, "seeds"), size, **options)


def store_of(g):
    tables = {("node", None, "x"): g.ndata["x"], ("edge", None, "w"): g.edata["w"][:, None]}
    return gb.BasicFeatureStore({key: gb.TorchBasedFeature(rows) for key, rows in tables.items()})


@pytest.mark.parametrize("stage", ["sample_neighbor", "sample_layer_neighbor"])
@pytest.mark.parametrize("deduplicate", [False, True])
def test_blocks_and_features_chain_from_the_inputs_to_the_seeds(stage, deduplicate):
    g = random_graph()
    stages = getattr(items(), stage)(fused(g), [2, 7], deduplicate=deduplicate)
    batches = list(gb.DataLoader(stages.fetch_feature(store_of(g), ["x"], ["w"]).copy_to("cpu")))
    assert len(batches) == len(stages) == 4
    for batch in batches:
        first, last = batch.blocks
        chain = [batch.input_nodes, first.dstdata[NID], batch.seeds]
        assert plain(chain) == plain([first.srcdata[NID], last.srcdata[NID], last.dstdata[NID]])
        assert (len(batch.input_nodes.unique()) == len(batch.input_nodes)) == deduplicate
        assert torch.equal(batch.node_features["x"], g.ndata["x"][batch.input_nodes])
        for block, fanout, rows in zip(batch.blocks, [2, 7], batch.edge_features, strict=True):
            assert_edges_are_the_parents(block, g)
            degrees = g.in_degrees(block.dstdata[NID])
            assert plain(block.in_degrees()) == plain(degrees.clamp(max=fanout))
            assert torch.equal(rows["w"][:, 0], g.edata["w"][block.edata[EID]])


def test_all_in_edges_give_the_results_of_the_whole_graph():
    g, layer = random_graph(), khop.nn.SAGEConv(3, 2, "mean")
    stages = items().sample_in_subgraph(fused(g)).fetch_feature(store_of(g), ["x"])
    parts = [layer(batch.blocks[0], batch.node_features["x"]) for batch in stages]
    torch.testing.assert_close(torch.cat(parts), layer(g, g.ndata["x"]))


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("fanout", [3, torch.tensor([1, 2, 0])])
def test_typed_blocks_and_features(fanout, idtype):
    g = typed_graph(idtype)
    tables = {("node", "user", "x"): g.nodes["user"].data["x"]}
    tables["edge", "user:buys:item", "id"] = torch.arange(120)[:, None]
    store = gb.BasicFeatureStore({key: gb.TorchBasedFeature(rows) for key, rows in tables.items()})
    stages = gb.ItemSampler(gb.HeteroItemSet({"item": gb.ItemSet(9, "seeds")}), 9)
    stages = stages.sample_neighbor(fused(g), [fanout] * 2)
    (batch,) = stages.fetch_feature(store, {"user": ["x"]}, {"user:buys:item": ["id"]})
    assert plain(batch.blocks[0].dstdata[NID]) == plain(batch.blocks[1].srcdata[NID])
    rows = tables["node", "user", "x"][batch.blocks[0].srcdata[NID]["user"]]
    assert plain(batch.node_features) == {("user", "x"): plain(rows)}
    for block, rows in zip(batch.blocks, batch.edge_features, strict=True):
        assert_edges_are_the_parents(block.astype(idtype), g)
        assert block.num_edges("buys") >= 18
        assert plain(rows["user:buys:item", "id"][:, 0]) == plain(block.edges["buys"].data[EID])


@pytest.mark.parametrize("stage", ["temporal_sample_neighbor", "temporal_sample_layer_neighbor"])
def test_every_layer_keeps_to_the_time_of_its_seed(stage):
    g = khop.graph(([1, 2, 3, 4], [0, 0, 1, 1]))
    g.edata["t"] = torch.tensor([1, 5, 2, 6])
    seeds = gb.ItemSet((torch.tensor([0, 0]), torch.tensor([3, 6])), ("seeds", "timestamp"))
    stages = getattr(gb.ItemSampler(seeds, 2), stage)
    (batch,) = stages(fused(g), [5, 5], edge_timestamp_attr_name="t")
    found = [sorted(block.edata[EID].tolist()) for block in batch.blocks]
    assert found == [[0, 0, 1, 2, 2], [0, 0, 1]]


class Delegating(gb.FusedCSCSamplingGraph):
    def in_subgraph(self, *args):
        return super().in_subgraph(*args)

    def sample_layer_neighbors(self, *args, **kwargs):
        return super().sample_layer_neighbors(*args, **kwargs)

    def temporal_sample_neighbors(self, *args):
        return super().temporal_sample_neighbors(*args)


@pytest.mark.parametrize(
    ("stage", "arguments"),
    [
        ("sample_in_subgraph", ()),
        ("sample_layer_neighbor", ([2, [1, 2, 0]],)),
        ("temporal_sample_neighbor", ([2, [1, 2, 3]], False, None, None, "t")),
    ],
)
def test_a_graphs_own_method_gives_the_same_layers_of_the_right_time(stage, arguments):
    g, found = typed_graph(), []
    g.edata["t"] = dict.fromkeys(g.canonical_etypes, torch.arange(120) % 9)
    seeds = gb.ItemSet((torch.arange(9), torch.full((9,), 5)), ("seeds", "timestamp"))
    for graph in (fused(g), Delegating(**fused(g)._fields())):
        khop.seed(1)
        stages = gb.ItemSampler(gb.HeteroItemSet({"item": seeds}), 9)
        (batch,) = getattr(stages, stage)(graph, *arguments)
        found.append(plain(batch.blocks))
    assert found[0] == found[1]
    assert_edges_are_the_parents(batch.blocks[0].long(), g)
    latest = max(int((eids % 9).max()) for eids in batch.edge_ids(0).values() if len(eids))
    assert (latest == 4) == ("temporal" in stage)


@pytest.mark.parametrize("dependent", [False, True])
def test_dependent_layers_repeat_their_picks(dependent):
    graph = fused(stars(50, 9))
    (batch,) = items(50, 50).sample_layer_neighbor(graph, [2, 2], layer_dependency=dependent)
    assert torch.equal(batch.edge_ids(0), batch.edge_ids(1)) == dependent


@pytest.mark.parametrize(("period", "kept"), [(0, 1), (1, 0.25), (4, 1 - 0.75 / 4)])
def test_dependent_batches_redraw_a_share_of_the_variates_across_passes(period, kept):
    stages = items(1).sample_layer_neighbor(fused(stars(1, 20000)), [5000], batch_dependency=period)
    loader = gb.DataLoader(stages)
    picked = torch.stack([batch.edge_ids(0) for _ in range(6) for batch in loader])
    for before, after in itertools.pairwise(picked):
        assert gb.isin(after, before).float().mean() == pytest.approx(kept, abs=0.03)


def relabel_at_random(batch):
    batch.labels = torch.rand(2) + random.random()
    return batch


def test_batches_are_the_same_alone_and_for_any_workers():
    g, results = random_graph(), []
    for workers in (None, 0, 1, 4):
        khop.seed(5)
        stages = items(size=6, shuffle=True).sample_layer_neighbor(fused(g), [2, 2])
        stages = stages.transform(relabel_at_random).fetch_feature(store_of(g), ["x"])
        loader = stages if workers is None else gb.DataLoader(stages, workers)
        epochs = [[(b.blocks, b.labels, b.node_features) for b in loader] for _ in range(2)]
        results.append(plain(epochs))
    assert results[0] == results[1] == results[2] == results[3]
    assert results[0][0] != results[0][1]


def test_a_users_stages_run_in_order_on_the_loops_thread():
    calls = []

    class Sampler(gb.SubgraphSampler):
        def sample_subgraphs(self, seeds, seeds_timestamp, seeds_pre_time_window=None):
            calls.append((int(seeds), threading.current_thread()))
            return seeds + 1, []

    inputs = [int(batch.input_nodes) for batch in gb.DataLoader(Sampler(items(5, 1)), 3)]
    assert inputs == [1, 2, 3, 4, 5]
    assert calls == [(seed, threading.current_thread()) for seed in range(5)]


def test_without_overlap_each_batch_shows_the_latest_update():
    g = random_graph()
    store = store_of(g)
    stages = items(size=6).sample_neighbor(fused(g), [2])
    store.update("node", None, "x", torch.zeros(60, 3))
    loader = gb.DataLoader(stages.fetch_feature(store, ["x"], overlap_fetch=False), 2)
    for step, batch in enumerate(loader):
        assert (batch.node_features["x"] == step).all()
        store.update("node", None, "x", torch.full((60, 3), step + 1.0), torch.arange(60))
    assert step == 9


def loader_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("khop-loader")}


def test_an_exception_arrives_where_its_batch_was_due():
    before = loader_threads()
    batches = iter(gb.DataLoader(items(90, 20).sample_neighbor(fused(random_graph()), [2]), 4))
    assert [int(next(batches).seeds[0]) for _ in range(3)] == [0, 20, 40]
    with pytest.raises(khop.DGLError, match="below 60"):
        next(batches)
    assert loader_threads() <= before


def test_leaving_a_loop_early_leaves_no_thread():
    before = loader_threads()
    loader = gb.DataLoader(items(size=1).sample_neighbor(fused(random_graph()), [2]), 2)
    for _ in range(50):
        for _ in loader:
            assert loader_threads() - before
            break
    assert loader_threads() <= before


def test_copy_to_moves_what_users_add_as_well():
    def add(batch):
        batch.extra = {"ones": [torch.ones(2)]}
        return batch

    (batch,) = items(3).transform(add).copy_to("meta")
    assert batch.seeds.is_meta and batch.extra["ones"][0].is_meta


def test_a_changed_matrix_is_checked_before_it_becomes_a_block():
    (batch,) = items(3).sample_neighbor(fused(random_graph()), [2])
    batch.sampled_subgraphs[0].sampled_csc.indices[0] = 10**6
    with pytest.raises(khop.DGLError, match="original id"):
        batch.compute_blocks()


@pytest.mark.parametrize(
    ("chain", "cause"),
    [
        (lambda g: items().sample_neighbor(g, [2]), "from_dglgraph"),
        (lambda g: items().transform(lambda batch: None), "MiniBatch"),
        (lambda g: items().temporal_sample_neighbor(fused(g), [2]), "timestamp"),
        (lambda g: items().sample_uniform_negative(fused(g), 1), "N\\*2"),
        (lambda g: items().sample_in_subgraph(fused(g)).fetch_feature(store_of(g), ["z"]), "'z'"),
        (lambda g: items().sample_in_subgraph(fused(g)).fetch_feature(store_of(g), "x"), "list"),
    ],
)
def test_a_pipeline_that_cannot_work_names_the_cause(chain, cause):
    with pytest.raises(khop.DGLError, match=cause):
        list(chain(random_graph()))

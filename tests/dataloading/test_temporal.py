import math

import pytest
import torch

import khop
from khop import EID, NID
from khop import dataloading as dl
from khop.dataloading import SEED_TIME, TemporalNeighborSampler, TimedSeeds
from partitioned import write_parts
from sampled import assert_follows, plain, random_graph, stars, subset_law, subsets, typed_graph
from timed import assert_follow_the_definition, rows_of, seeds_for, timed_edges, with_times

HUBS = 3000
RULES = {
    "edges": {"edge_time": "t"},
    "nodes": {"node_time": "born", "window": 6},
    "both": {"edge_time": "t", "node_time": "born", "window": 7.5},
    "latest": {"edge_time": "t", "node_time": "born", "strategy": "latest"},
    "latest out": {"edge_time": "t", "strategy": "latest", "window": 9, "edge_dir": "out"},
    "replace": {"edge_time": "t", "replace": True},
}
each_rule = pytest.mark.parametrize("rule", RULES.values(), ids=RULES)


def timed_case(typed, dtype=torch.int64):
    if not typed:
        return with_times(random_graph(), dtype), seeds_for(40, 60)
    users, items = seeds_for(20, 20), seeds_for(9, 9)
    ids = {"user": users.ids.int(), "item": items.ids.int()}
    seeds = TimedSeeds(ids, {"user": users.times, "item": items.times})
    return with_times(typed_graph(torch.int32), dtype), seeds


@each_rule
@pytest.mark.parametrize(
    ("typed", "dtype"), [(False, torch.int64), (False, torch.float32), (True, torch.int32)]
)
def test_picks_follow_their_definition(rule, typed, dtype):
    g, seeds = timed_case(typed, dtype)
    sampler = TemporalNeighborSampler([2, 3] if "replace" in rule else [2, -1, 3], **rule)
    inputs, outputs, blocks = sampler.sample(g, seeds)
    assert_follow_the_definition(blocks, g, sampler)
    assert outputs is seeds and plain(inputs) == plain(blocks[0].srcdata[NID])
    assert plain([blocks[-1].dstdata[name] for name in (NID, SEED_TIME)]) == plain(seeds[:2])
    for ntype in g.ntypes:
        rows, count = rows_of(blocks[0].srcnodes[ntype].data), blocks[0].num_dst_nodes(ntype)
        assert rows[:count] == rows_of(blocks[1].srcnodes[ntype].data)
        assert len(set(rows[count:]) - set(rows[:count])) == len(rows) - count


@pytest.mark.parametrize("name", ["edges", "latest", "latest out"])
def test_excluded_edges_leave_room_for_others(name):
    (g, seeds), sampler = timed_case(False), TemporalNeighborSampler([2, 2], **RULES[name])
    blocks = sampler.sample(g, seeds, range(0, 600, 3))[2]
    hidden = {(g.canonical_etypes[0], eid) for eid in range(0, 600, 3)}
    assert_follow_the_definition(blocks, g, sampler, hidden)


@pytest.mark.parametrize(("prob", "weights"), [(None, [1, 1, 1, 1]), ("w", [1, 0, 2, 5])])
def test_picks_are_random_inside_the_window(prob, weights):
    g = stars(HUBS, 7, t=[0, 3, 1, 4, 2, 5, 9], w=[9.0, *weights, 9, 9])
    sampler = TemporalNeighborSampler([2], "t", window=5, prob=prob)
    (block,) = sampler.sample(g, TimedSeeds(range(HUBS), [5] * HUBS))[2]
    assert_follows(subsets(block.edata[EID], 7), subset_law([0, *weights, 0, 0], 2))


@pytest.mark.parametrize("name", ["edges", "latest"])
def test_deleting_the_future_changes_no_sample(name):
    g, sampler = with_times(random_graph()), TemporalNeighborSampler([2, 2], **RULES[name])
    g.edata["id"] = torch.arange(600)
    past = khop.remove_edges(g, (g.edata["t"] >= 11).nonzero()[:, 0])
    found = []
    for graph in (g, past):
        khop.seed(1)
        blocks = sampler.sample(graph, TimedSeeds(range(60), [11, 8] * 30))[2]
        found.append(plain([(block.edges(), block.edata["id"]) for block in blocks]))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("times", "now", "window", "seen"),
    [
        ([1, 2, 3], 2.5, None, [0, 1]),
        ([1, 2, 3], 3.0, 1.5, [1]),
        ([1, 2, 3], math.inf, None, [0, 1, 2]),
        ([1, 2, 3], 4, math.inf, [0, 1, 2]),
        ([1, 2, 3], -(2**63) + 1, 5, []),
        ([0.5, math.nan, -math.inf], 9, None, [0, 2]),
        ([2**62, 2**62 + 1, 2**62 + 2], 2**62 + 2, 2, [1]),
    ],
)
def test_unusual_times(times, now, window, seen):
    sampler = TemporalNeighborSampler([-1], "t", window=window)
    (block,) = sampler.sample(stars(1, 3, t=times), TimedSeeds([0], [now]))[2]
    assert sorted(block.edata[EID].tolist()) == seen


def test_changed_times_are_noticed():
    g, sampler = stars(1, 3, t=[1, 2, 3]), TemporalNeighborSampler([-1], "t")

    def seen():
        return sampler.sample(g, TimedSeeds([0], [3]))[2][0].edata[EID].tolist()

    assert seen() == [1, 0]
    g.edata["t"][1] = 7
    assert seen() == [0]
    g.edata["t"] = torch.tensor([9, 9, 0])
    assert seen() == [2]
    with torch.inference_mode():
        g.edata["t"] = torch.tensor([0, 9, 9])
        assert seen() == [0]
        g.edata["t"][0] = 5
        assert seen() == []


def test_plain_ids_take_their_own_times():
    g, sampler = with_times(random_graph()), TemporalNeighborSampler([2], "t", "born")
    (block,) = sampler.sample(g, [3, 9])[2]
    assert block.dstdata[SEED_TIME].equal(g.ndata["born"][[3, 9]])


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("typed", [False, True])
def test_links_and_their_negatives_are_seen_from_the_time_of_the_link(typed, given):
    g, nodes = timed_case(typed)[0], TemporalNeighborSampler([2, 3], "t", "born")
    etype, eids = g.canonical_etypes[0], torch.arange(5, 25, dtype=g.idtype)
    times = g.edges[etype].data["t"][eids] + given
    seeds = TimedSeeds({etype: eids}, {etype: times}) if given else {etype: eids}
    links = dl.as_edge_prediction_sampler(nodes, "self", None, None, dl.negative_sampler.Uniform(2))
    ((_, *graphs, blocks),) = dl.DataLoader(g, seeds, links, batch_size=20)
    assert_follow_the_definition(blocks, g, nodes, {(etype, eid) for eid in range(5, 25)})
    for pairs, ratio in zip(graphs, (1, 2), strict=True):
        for ntype, ends in zip(etype[::2], pairs.edges(etype=etype), strict=True):
            assert rows_of(pairs.nodes[ntype].data) == rows_of(blocks[-1].dstnodes[ntype].data)
            assert pairs.nodes[ntype].data[SEED_TIME][ends].equal(times.repeat_interleave(ratio))


@pytest.mark.parametrize("typed", [False, True])
def test_the_loader_keeps_ids_times_and_labels_together_on_any_threads(typed):
    (g, seeds), found = timed_case(typed), []
    ids, times = (x if typed else {"_N": x} for x in seeds[:2])
    labels = {kind: torch.stack([ids[kind], times[kind]], 1) for kind in ids}
    seeds = TimedSeeds(ids, times, labels) if typed else seeds._replace(labels=labels["_N"])
    sampler = TemporalNeighborSampler([2, 2], "t", prefetch_node_feats=["x"])
    for options in ({"use_prefetch_thread": False}, {"num_workers": 3}):
        khop.seed(2)
        batches = list(dl.DataLoader(g, seeds, sampler, batch_size=8, shuffle=True, **options))
        found.append(plain(batches))
    assert found[0] == found[1] and len(batches) == (4 if typed else 5)
    for _, batch, blocks in batches:
        for kind, rows in (batch.labels if typed else {"_N": batch.labels}).items():
            assert list(map(tuple, rows.tolist())) == rows_of(blocks[-1].dstnodes[kind].data)


@each_rule
@pytest.mark.parametrize("typed", [False, True])
def test_parts_give_what_the_whole_graph_does(rule, typed, tmp_path):
    g, seeds = timed_case(typed)
    config, twin = write_parts(g.long(), "g", 3, tmp_path, part_method="random")
    seeds = seeds._replace(ids=plain(seeds.ids))
    found = []
    for graph in (twin, khop.distributed.DistGraph("g", part_config=config)):
        khop.seed(4)
        found.append(timed_edges(TemporalNeighborSampler([2, 3], **rule).sample(graph, seeds)[2]))
    assert found[0] == found[1] and all(found[0])


@pytest.mark.parametrize("name", ["both", "latest out"])
@pytest.mark.parametrize("typed", [False, True])
def test_the_gpu_picks_what_the_cpu_does(name, typed, gpu):
    (g, seeds), sampler = timed_case(typed), TemporalNeighborSampler([2, 2], **RULES[name])
    khop.seed(1)
    expected = plain(sampler.sample(g, seeds)[2])
    khop.seed(1)
    g, seeds = timed_case(typed)[0].to(gpu), seeds._replace(ids=plain(seeds.ids))
    assert plain(sampler.sample(g, seeds)[2]) == expected


def three_negatives(g, eids):
    return [0, 1, 2], [1, 2, 3]


def links_of(sampler, negatives=None):
    return dl.as_edge_prediction_sampler(sampler, negative_sampler=negatives)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "edge_time"),
        ({"edge_time": "t", "strategy": "last"}, "latest"),
        ({"edge_time": "t", "strategy": "latest", "replace": True}, "replace"),
        ({"edge_time": "t", "window": 0}, "positive"),
        ({"edge_time": "t", "window": "7d"}, "positive"),
        ({"edge_time": "when"}, "no 'when'"),
        ({"node_time": "t"}, "node feature"),
        ({"node_time": "x"}, "one real number"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(khop.DGLError, match=cause):
        TemporalNeighborSampler([2], **options).sample(timed_case(False)[0], TimedSeeds([0], [1]))


BY_TIME = TemporalNeighborSampler([2], "t")


@pytest.mark.parametrize(
    ("sampler", "seeds", "cause"),
    [
        (BY_TIME, [0], "TimedSeeds"),
        (BY_TIME, TimedSeeds([0, 1], [1]), "times.*2"),
        (BY_TIME, TimedSeeds([0], [1], [1, 2]), "labels"),
        (BY_TIME, TimedSeeds([0], {"user": [1]}), "types"),
        (BY_TIME, TimedSeeds([0], [math.nan]), "nan"),
        (BY_TIME, TimedSeeds([0], ["2024"]), "numbers"),
        (BY_TIME, TimedSeeds([60], [1]), "below 60"),
        (dl.NeighborSampler([2]), TimedSeeds([0], [1]), "TemporalNeighborSampler"),
        (links_of(dl.NeighborSampler([2])), TimedSeeds([0], [1]), "TemporalNeighborSampler"),
        (links_of(BY_TIME), TimedSeeds([0], [1], [1]), "labels"),
        (links_of(BY_TIME, three_negatives), [0, 1], "equally many"),
    ],
)
def test_bad_seeds_are_refused(sampler, seeds, cause):
    with pytest.raises(khop.DGLError, match=cause):
        list(dl.DataLoader(timed_case(False)[0], seeds, sampler, batch_size=2))

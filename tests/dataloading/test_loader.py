import itertools
import json

import pytest
import torch

import khop
from khop import NID
from khop.dataloading import DataLoader, LaborSampler, NeighborSampler
from sampled import assert_edges_are_the_parents, plain, random_graph, typed_graph
from user_samplers import Blocks, Echo

SAMPLERS = [NeighborSampler([3, 3]), LaborSampler([3], batch_dependency=4), Blocks()]


def shuffled(sampler, **options):
    return DataLoader(random_graph(), range(50), sampler, batch_size=8, shuffle=True, **options)


@pytest.mark.parametrize("drop_last", [False, True])
def test_each_epoch_takes_every_id_once_in_a_new_order(drop_last):
    loader = shuffled(Echo(), drop_last=drop_last)
    first, second = list(loader), list(loader)
    assert [len(ids) for ids in first] == [8] * 6 + [2] * (not drop_last)
    assert len(loader) == len(first)
    assert len(torch.cat(first).unique()) == (48 if drop_last else 50)
    assert plain(first) != plain(second)


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_typed_blocks_chain_from_the_inputs_to_the_seeds(idtype):
    g, ids, seen = typed_graph(idtype), {"user": range(20), "item": [8, 1]}, []
    sampler = NeighborSampler([{"buys": 1, "sold": 2, "knows": 0}, 3])
    for inputs, seeds, blocks in DataLoader(g, ids, sampler, batch_size=5, shuffle=True):
        assert plain(inputs) == plain(blocks[0].srcdata[NID])
        assert plain(blocks[0].dstdata[NID]) == plain(blocks[1].srcdata[NID])
        assert plain(seeds).items() <= plain(blocks[1].dstdata[NID]).items()
        assert not blocks[0].num_edges("knows")
        for block in blocks:
            assert_edges_are_the_parents(block, g)
        seen += [(ntype, node) for ntype, nodes in plain(seeds).items() for node in nodes]
    assert sorted(seen) == sorted((ntype, node) for ntype in ids for node in ids[ntype])


def test_seeding_again_repeats_the_batches():
    loader, epochs = shuffled(SAMPLERS[0]), []
    for seed in (1, 2, 1):
        khop.seed(seed)
        epochs.append(plain(list(loader)))
    assert epochs[0] == epochs[2] != epochs[1]


def test_a_restarted_program_gets_the_epoch_that_it_names():
    loader = shuffled(SAMPLERS[0])
    epochs = [plain(list(loader)) for _ in range(3)]
    khop.seed(0)
    loader = shuffled(SAMPLERS[0])
    loader.set_epoch(2)
    assert plain(list(loader)) == epochs[2]


def test_a_users_sampler_leaves_the_global_generator_alone():
    loader, before = shuffled(Blocks()), torch.get_rng_state()
    list(loader)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("done", [0, 3, 7])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_new_loader_resumes_with_the_same_batches(sampler, done):
    loader = shuffled(sampler)
    list(loader)
    batches = iter(loader)
    list(itertools.islice(batches, done))
    state = json.loads(json.dumps(loader.state_dict()))
    expected = plain([list(batches), list(loader)])
    khop.seed(99)
    resumed = shuffled(sampler, use_prefetch_thread=False)
    resumed.load_state_dict(state)
    resumed.set_epoch(1)
    assert plain([list(resumed), list(resumed)]) == expected
    assert len(expected[0]) == 7 - done


def test_a_state_of_version_1_loads_if_it_fits():
    state = {"version": 1, "root": 5, "root_epoch": 0, "epoch": 2, "batch": 6}
    loader = shuffled(Echo())
    loader.load_state_dict(state | {"num_ids": 50, "batch_size": 8, "ranks": 1})
    assert [len(ids) for ids in loader] == [2]
    with pytest.raises(khop.DGLError, match="batch_size=4"):
        loader.load_state_dict(state | {"num_ids": 50, "batch_size": 4, "ranks": 1})
    with pytest.raises(khop.DGLError, match="version"):
        loader.load_state_dict(state | {"version": 2})


@pytest.mark.parametrize("flag", ["shuffle", "drop_last"])
def test_a_position_is_refused_where_batches_are_cut_otherwise(flag):
    saved = DataLoader(random_graph(), range(50), Echo(), batch_size=8, **{flag: True})
    next(iter(saved))
    other = DataLoader(random_graph(), range(50), Echo(), batch_size=8)
    with pytest.raises(khop.DGLError, match=f"{flag}=1"):
        other.load_state_dict(saved.state_dict())


@pytest.mark.parametrize("ahead", [None, True])
def test_a_change_to_the_graph_shows_in_the_very_next_batch(ahead):
    loader = shuffled(NeighborSampler([2], prefetch_node_feats=["x"]), use_prefetch_thread=ahead)
    loader.graph.ndata["x"].zero_()
    for step, (*_, blocks) in enumerate(loader):
        assert (blocks[0].srcdata["x"] == step).all()
        loader.graph.ndata["x"] += 1
    assert step == 6


@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_get_equal_shares_of_one_shuffle(as_rank, drop_last):
    orders = []
    for epoch in (0, 1):
        shares = []
        for rank in range(3):
            as_rank(rank, 3)
            khop.seed(rank)
            loader = shuffled(Echo(), use_ddp=True, ddp_seed=4, drop_last=drop_last)
            loader.set_epoch(epoch)
            shares.append(torch.cat(list(loader)))
        assert [len(share) for share in shares] == [16 if drop_last else 17] * 3
        assert len(torch.cat(shares).unique()) == (48 if drop_last else 50)
        orders.append(plain(shares))
    assert orders[0] != orders[1]


def test_ranks_with_one_seed_sample_independently(as_rank):
    samples = []
    for rank in range(2):
        as_rank(rank, 2)
        khop.seed(0)
        samples += DataLoader(random_graph(), [5, 5], SAMPLERS[0], use_ddp=True)
    assert plain(samples[0]) != plain(samples[1])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("batch_size", 0),
        ("use_ddp", True),
        ("collate_fn", list),
        ("graph_sampler", len),
        ("indices", torch.ones(60, dtype=torch.bool)),
    ],
)
def test_bad_arguments_are_named(name, value):
    with pytest.raises(khop.DGLError, match=name):
        DataLoader(random_graph(), **{"indices": [0], "graph_sampler": Echo(), name: value})

"""Arguments and refusals, in one process. ``checks.py`` has the values, for any number of ranks."""

import pickle

import numpy as np
import pytest
import torch

import khop
from distributed import scenarios
from distributed.launching import run_ranks
from khop import DGLError, distributed
from khop.distributed import DistGraph, DistTensor, node_split, shards
from partitioned import assert_same, plain_graph, typed_graph, write_parts


@pytest.fixture
def config(tmp_path):
    return write_parts(plain_graph(), "plain", 2, tmp_path)[0]


@pytest.fixture
def g(config):
    return DistGraph("plain", part_config=config)


def test_a_graph_is_found_by_name_or_environment(config, monkeypatch):
    with pytest.raises(DGLError, match="DGL_CONF_PATH"):
        DistGraph("plain")
    monkeypatch.setenv("DGL_CONF_PATH", str(config))
    with pytest.raises(DGLError, match="not 'other'"):
        DistGraph("other")
    g = DistGraph("plain")
    g.ndata["labels"][3] = 9
    assert DistGraph("plain", g.get_partition_book()).ndata["labels"][3].tolist() == [9]
    assert DistTensor((300,), torch.float32, "labels", attach=False)[3].tolist() == [9]
    assert int(g.local_partition.ndata["inner_node"].sum()) == len(
        g.ndata["labels"].local_partition
    )
    distributed.exit_client()
    with pytest.raises(DGLError, match="left the job"):
        g.ndata["labels"][3]


def test_large_reads_and_writes_go_in_pieces(g, monkeypatch):
    monkeypatch.setattr(shards, "_PIECE_BYTES", 500)
    ids, values = torch.randperm(300), torch.rand(8, 300).T
    g.ndata["features"][ids] = values.double()
    assert_same(g.ndata["features"][ids], values)


def test_a_pickled_tensor_has_rows_of_its_own_and_outlasts_the_job(g, monkeypatch):
    labels, pickled = g.ndata["labels"][:], pickle.dumps(g.ndata["labels"])
    distributed.exit_client()
    monkeypatch.setenv("WORLD_SIZE", "4")
    restored = pickle.loads(pickled)
    restored[[299]] = labels[299] = 7.0
    assert_same(restored[:], labels)
    assert restored.name == "node~_N~labels"


@pytest.mark.slow
def test_a_tensor_can_be_given_to_a_new_process(g):
    run_ranks(1, scenarios.compare_rows, g.ndata["features"], g.ndata["features"][:])


def test_policies_choose_among_types_of_one_size(tmp_path):
    typed = typed_graph()
    typed.add_nodes(15, ntype="item")
    g = DistGraph("typed", part_config=write_parts(typed, "typed", 2, tmp_path)[0])
    with pytest.raises(DGLError, match="part_policy"):
        DistTensor((40,), torch.int64)
    tensor = DistTensor((40,), torch.int64, "n", part_policy=g.get_node_partition_policy("item"))
    tensor[[1, 5]] = 2**62 + 1
    g.nodes["item"].data["n"] = tensor
    assert (tensor.name, tensor[5].item()) == ("node~item~n", 2**62 + 1)
    assert g.node_attr_schemes("item")["n"] == ((), torch.int64)
    assert node_split(tensor).tolist() == [1, 5]
    with pytest.raises(DGLError, match="node type"):
        g.ndata  # noqa: B018


def test_trainer_ids_order_a_split_and_global_generators_are_left_alone(config, monkeypatch):
    book = distributed.load_partition_book(config, 0)[0]
    monkeypatch.setenv("WORLD_SIZE", "4")
    state, trainers = np.random.get_state()[1].copy(), torch.arange(300) % 4
    share = node_split(torch.ones(300), book, rank=2, node_trainer_ids=trainers)
    assert share.tolist() == [*range(2, 300, 4)]
    assert np.array_equal(np.random.get_state()[1], state)


@pytest.mark.parametrize(
    "call",
    [
        lambda g: DistTensor((7,), torch.float32),
        lambda g: DistTensor(300, torch.float32),
        lambda g: DistTensor((300,), "float"),
        lambda g: DistTensor((300,), torch.float32, persistent=True),
        lambda g: DistTensor((300, 2), torch.float32, "labels", attach=False),
        lambda g: DistTensor((300, 10**12), torch.float32),
        lambda g: g.ndata["features"][0, 1],
        lambda g: g.ndata["features"].__setitem__([0, 1], torch.ones(8)),
        lambda g: g.ndata["labels"].__setitem__([300], torch.ones(1)),
        lambda g: g.ndata["train_mask"].__setitem__([0], 0.5),
        lambda g: g.ndata.__setitem__("x", torch.ones(299)),
        lambda g: g.ndata.__setitem__("x", [1] * 300),
        lambda g: g.ndata.__setitem__("x", g.edata["weight"]),
        lambda g: g.in_degrees([300]),
        lambda g: g.find_edges([2400]),
        lambda g: g.edge_subgraph([2400]),
        lambda g: g.sample_neighbors([0], 1, "out", prob="weight"),
        lambda g: g.sample_neighbors([0], 1, prob="absent"),
        lambda g: list(
            distributed.DistNodeDataLoader(g, [-2], khop.dataloading.NeighborSampler([1]))
        ),
        lambda g: node_split(torch.ones(300)),
        lambda g: node_split(torch.ones(5), g.get_partition_book()),
        lambda g: node_split(g.ndata["train_mask"], rank=1),
        lambda g: pickle.dumps(g),
    ],
)
def test_bad_input(g, call):
    with pytest.raises(DGLError):
        call(g)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("KHOP_TIMEOUT", "soon"),
        ("KHOP_SHARE_PARTS", "no"),
        ("KHOP_ADDRESS", "0.0.0.0"),
        ("KHOP_CACHE_MB", "-1"),
        ("KHOP_TLS_KEY", "key.pem"),
        ("RANK", "1"),
        ("DGL_ROLE", "server"),
    ],
)
def test_bad_settings(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(DGLError, match=name):
        distributed.initialize()

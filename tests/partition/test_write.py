import json

import pytest
import torch

import khop
from khop import EID, ETYPE, NID
from khop.cutting.assign import method_in_memory
from khop.partition import (
    load_partition,
    load_partition_book,
    load_partition_feats,
    partition_graph,
    partition_graph_with_halo,
)
from partitioned import assert_same, plain_graph, typed_graph, write_parts


@pytest.mark.parametrize("make", [plain_graph, typed_graph])
@pytest.mark.parametrize(("num_parts", "method"), [(1, "metis"), (4, "metis"), (3, "random")])
def test_the_parts_add_up_to_the_graph(tmp_path, make, num_parts, method):
    config, twin = write_parts(make(), "g", num_parts, tmp_path, part_method=method, num_hops=2)
    loaded = [load_partition(config, part) for part in range(num_parts)]
    book = loaded[0][3]
    assert loaded[0][4:] == ("g", twin.ntypes, twin.canonical_etypes)
    for ntype in twin.ntypes:
        for key, values in twin.nodes[ntype].data.items():
            assert_same(torch.cat([part[1][f"{ntype}/{key}"] for part in loaded]), values)
    whole = torch.empty(2, twin.num_edges(), dtype=torch.int64)
    for etype in twin.canonical_etypes:
        for key, values in twin.edges[etype].data.items():
            assert_same(torch.cat([part[2][f"{':'.join(etype)}/{key}"] for part in loaded]), values)
        ends = map(book.map_to_homo_nid, twin.edges(etype=etype), etype[::2])
        whole[:, book.map_to_homo_eid(range(twin.num_edges(etype)), etype)] = torch.stack([*ends])
    flat = khop.graph(tuple(whole), num_nodes=twin.num_nodes())
    expected = partition_graph_with_halo(flat, book.nid2partid(flat.nodes()), 2)[0]
    for part, (graph, *_) in enumerate(loaded):
        nodes, eids = graph.ndata[NID], graph.edata[EID]
        assert_same(nodes[torch.stack(graph.edges())], whole[:, eids])
        assert_same(eids.sort().values, expected[part].edata[EID].sort().values)
        assert_same(nodes[graph.ndata["inner_node"].bool()], book.partid2nids(part))
        assert_same(eids[graph.edata["inner_edge"].bool()], book.partid2eids(part))
        assert (ETYPE in graph.edata) == (make is typed_graph)


def test_one_part_keeps_the_ids(tmp_path):
    nodes, edges = partition_graph(plain_graph(), "g", 1, tmp_path, return_mapping=True)
    assert (nodes.tolist(), edges.tolist()) == ([*range(300)], [*range(2400)])


def test_the_json_file_has_dgls_keys_and_the_folder_can_move(tmp_path):
    g = khop.heterograph({("a", "r", "b"): ([0, 1, 2, 3], [0, 1, 2, 3])})
    assert partition_graph(g, "g", 2, str(tmp_path / "new" / "here")) is None
    config = (tmp_path / "new" / "here").rename(tmp_path / "there") / "g.json"
    expected = {
        "graph_name": "g",
        "num_nodes": 8,
        "num_edges": 4,
        "part_method": method_in_memory(),
        "num_parts": 2,
        "halo_hops": 1,
        "node_map": {"a": [[0, 2], [4, 6]], "b": [[2, 4], [6, 8]]},
        "edge_map": {"a:r:b": [[0, 2], [2, 4]]},
        "ntypes": {"a": 0, "b": 1},
        "etypes": {"a:r:b": 0},
    }
    assert expected.items() <= json.loads(config.read_text()).items()
    assert load_partition(config, 1)[0].num_edges() == 2
    assert load_partition_book(config, 1)[1:] == ("g", {"a": 0, "b": 1}, {("a", "r", "b"): 0})


@pytest.mark.parametrize("method", ["metis", "random"])
def test_trainers_and_classes_are_balanced(tmp_path, method):
    g = plain_graph()
    keys, options = set(g.ndata), {"part_method": method, "num_trainers_per_machine": 2}
    partition_graph(g, "g", 2, tmp_path, balance_ntypes={"_N": g.ndata["train_mask"]}, **options)
    assert set(g.ndata) == keys
    for part in range(2):
        nodes, edges = load_partition_feats(tmp_path / "g.json", part)
        trainers, counts = nodes["_N/trainer_id"][nodes["_N/train_mask"]].unique(return_counts=True)
        assert trainers.tolist() == [2 * part, 2 * part + 1]
        assert set(counts.tolist()) <= {37, 38}
        assert_same(edges["_N:_E:_N/trainer_id"].unique(), trainers)


def test_features_that_are_strided_lazy_or_learned(tmp_path):
    g = plain_graph().subgraph(torch.arange(299, 100, -1))
    g.ndata["strided"] = torch.rand(4, 199).T
    g.ndata["learned"] = torch.nn.Parameter(torch.rand(199, 2))
    g.ndata["empty"] = torch.empty(199, 0)
    config, twin = write_parts(g, "g", 2, tmp_path)
    assert torch.is_grad_enabled()
    parts = [load_partition_feats(config, part)[0] for part in range(2)]
    for key, values in twin.ndata.items():
        assert_same(torch.cat([part[f"_N/{key}"] for part in parts]), values)


@pytest.mark.parametrize(
    "options",
    [
        {"num_parts": 0},
        {"num_hops": 0},
        {"graph_name": "../g"},
        {"part_method": "best"},
        {"graph_formats": ["dense"]},
        {"balance_ntypes": torch.ones(3)},
        {"colour": 1},
    ],
)
def test_bad_arguments_write_nothing(tmp_path, options):
    arguments = {"graph_name": "g", "num_parts": 2, "out_path": tmp_path, **options}
    with pytest.raises(khop.DGLError, match=next(iter(options))):
        partition_graph(plain_graph(), **arguments)
    assert not list(tmp_path.iterdir())

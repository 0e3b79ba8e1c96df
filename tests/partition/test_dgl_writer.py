"""Partitions that khop writes in DGL's layout."""

import itertools
import json
import os
import pathlib
import shutil

import pytest
import torch

import dgl
import khop
from khop.distributed import DistGraph
from khop.io import load_tensors, save_tensors
from khop.partition import dgl_parts, load_partition, partition_graph
from partitioned import assert_same, plain_graph, typed_graph, write_parts

STORED = pathlib.Path(__file__).parent / "files" / "dgl" / "2.1.0"


@pytest.fixture(autouse=True)
def _alone():
    yield
    khop.distributed.exit_client()


def write(g, name, num_parts, folder):
    return write_parts(g, name, num_parts, folder, dgl_files=True, part_method="random")


def assert_opens_as(config, twin):
    g = DistGraph(config.stem, part_config=config)
    for etype in twin.canonical_etypes:
        assert_same(g.find_edges(range(twin.num_edges(etype)), etype), twin.edges(etype=etype))
        assert_same(g.out_degrees(etype=etype), twin.out_degrees(etype=etype))
    spaces = [(g.nodes[t], twin.nodes[t]) for t in twin.ntypes]
    for found, expected in spaces + [(g.edges[t], twin.edges[t]) for t in twin.canonical_etypes]:
        rows = {k: v.byte() if v.dtype == torch.bool else v for k, v in expected.data.items()}
        assert_same({key: tensor[:] for key, tensor in found.data.items()}, rows)
    return g


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(("make", "parts"), [(plain_graph, 1), (plain_graph, 2), (typed_graph, 3)])
def test_it_opens_with_or_without_khops_arrays(tmp_path, monkeypatch, make, parts):
    config, twin = write(make(), "g", parts, tmp_path)
    assert names(tmp_path) == ["g.json", *(f"part{part}" for part in range(parts))]
    with monkeypatch.context() as patch:
        patch.delattr(dgl_parts, "read_edges")
        assert_opens_as(config, twin)
    for arrays in tmp_path.glob("part*/khop_edges"):
        shutil.rmtree(arrays)
    assert_opens_as(config, twin)


def test_the_files_have_what_those_of_dgl_have(tmp_path):
    ours, theirs = write(typed_graph(), "g", 2, tmp_path)[0], STORED / "g.json"
    found, expected = (json.loads(config.read_text()) for config in (ours, theirs))
    assert found.keys() - expected.keys() == {"khop_edges_version"}
    assert expected.keys() <= found.keys()
    assert expected["part-1"].items() <= found["part-1"].items()
    part, stored = (load_partition(config, 1)[0] for config in (ours, theirs))
    assert stored.ndata.keys() <= part.ndata.keys()
    assert stored.edata.keys() <= part.edata.keys()
    assert sorted(load_tensors(tmp_path / "part1" / "node_feat.dgl")) == ["shop/x", "user/x"]
    assert list(load_tensors(tmp_path / "part1" / "edge_feat.dgl")) == ["item:sold by:shop/price"]


def test_a_program_may_replace_the_features(tmp_path):
    g, late = typed_graph(), torch.rand(25, 2)
    g.nodes["item"].data["old"] = torch.arange(25)
    old = dgl.distributed.partition_graph(g, "g", 2, tmp_path, return_mapping=True)[0]["item"]
    for path in tmp_path.glob("part*/node_feat.dgl"):
        save_tensors(path, {"item/late": late[load_tensors(path)["item/old"]]})
    opened = DistGraph("g", part_config=tmp_path / "g.json")
    assert (list(opened.nodes["item"].data), list(opened.nodes["user"].data)) == (["late"], [])
    assert_same(opened.nodes["item"].data["late"][:], late[old])


def test_unaligned_weights_and_masks_steer_sampling(tmp_path):
    g = plain_graph()
    g.edata["mask"] = g.edata["weight"] > 0.2
    config, twin = write(g, "g", 2, tmp_path)
    for name in ("weight", "mask"):
        picked = []
        for graph in (DistGraph("g", part_config=config), twin):
            khop.seed(0)
            picked.append(graph.sample_neighbors(twin.nodes(), 2, prob=name).edata[khop.EID])
        assert_same(*picked)


def test_one_part_takes_any_method(tmp_path):
    dgl.distributed.partition_graph(typed_graph(), "g", 1, tmp_path, part_method="None")
    assert_opens_as(tmp_path / "g.json", typed_graph())
    with pytest.raises(khop.DGLError, match="part_method"):
        dgl.distributed.partition_graph(typed_graph(), "g", 2, tmp_path, part_method="None")


def test_dtypes_that_dgls_files_lack_get_khops_folder(tmp_path):
    g = plain_graph()
    g.ndata["wave"] = torch.ones(300, dtype=torch.complex64)
    with pytest.raises(khop.DGLError, match="wave"):
        partition_graph(g, "g", 1, tmp_path, dgl_files=True)
    dgl.distributed.partition_graph(g, "g", 1, tmp_path)
    assert_same(load_partition(tmp_path / "g.json", 0)[1]["_N/wave"], g.ndata["wave"])


def test_other_graphs_and_files_in_the_folder_survive(tmp_path):
    first = write(typed_graph(), "first", 3, tmp_path)
    (tmp_path / "part0" / "notes").write_text("mine")
    (tmp_path / "list.json").write_text("[1]")
    write_parts(plain_graph(), "second", 2, tmp_path)
    write(typed_graph(), "second", 2, tmp_path)
    second = write(plain_graph(), "second", 1, tmp_path)
    assert names(tmp_path) == ["first.json", "first.parts0", "list.json", "part0", "second.json"]
    assert (tmp_path / "part0" / "notes").read_text() == "mine"
    assert_opens_as(*first)
    assert_opens_as(*second)


@pytest.mark.slow
def test_a_write_that_stops_at_any_rename_leaves_one_whole_graph(tmp_path, monkeypatch):
    old, new, replace = typed_graph(), plain_graph(30, 90), os.replace
    for count in itertools.count():
        folder, calls = tmp_path / str(count), itertools.count()
        write(old, "g", 1, folder)

        def failing(*paths, calls=calls, count=count):
            if next(calls) >= count:
                raise KeyboardInterrupt
            replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", failing)
            patch.setattr(os, "rename", failing)
            try:
                write(new, "g", 1, folder)
                break
            except KeyboardInterrupt:
                pass
        twin = new if "_N" in json.loads((folder / "g.json").read_text())["ntypes"] else old
        assert_opens_as(folder / "g.json", twin)
        other = write(plain_graph(20, 50), "other", 1, folder)
        assert_opens_as(folder / "g.json", twin)
        assert_opens_as(*other)
    assert count > 10

"""Partitioning where pymetis is missing."""

import json
import sys
import warnings

import numpy as np
import pytest
import torch

import khop
from khop.cli import main
from khop.cutting import multilevel
from khop.cutting.assign import link_counts
from partitioned import plain_graph, real_graph

pytestmark = pytest.mark.filterwarnings("ignore:Partitioning by khop's own")


@pytest.fixture(autouse=True)
def _without_pymetis(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)


def says_so(more=""):
    return pytest.warns(khop.DGLWarning, match=f"khop's own multilevel method.*pymetis.*{more}")


def cut(g, parts):
    src, dst = g.edges()
    return float((parts[src] != parts[dst]).float().mean())


def imbalance(parts, k):
    return float((torch.bincount(parts, minlength=k) * k / len(parts) - 1).abs().max())


def grid(side):
    ids = torch.randperm(side * side).view(side, side)
    ends = ((ids[1:], ids[:, 1:]), (ids[:-1], ids[:, :-1]))
    return khop.graph(tuple(torch.cat([a.flatten(), b.flatten()]) for a, b in ends))


# The first is split as it is, the second tried from the top, and the third from a coarser level.
@pytest.mark.parametrize(("side", "across"), [(16, 4), (30, 2), (90, 3)])
def test_a_grid_is_cut_nearly_as_by_straight_lines(side, across):
    g, k = grid(side), across**2
    parts = khop.metis_partition_assignment(g, k)
    assert parts.dtype == torch.int64
    assert cut(g, parts) <= 1.45 * (across - 1) / (side - 1)
    assert imbalance(parts, k) <= 0.03
    assert torch.equal(parts, khop.metis_partition_assignment(g.int(), k))


@pytest.mark.parametrize("k", [2, 7, 200])
@pytest.mark.parametrize("shape", ["star", "pairs", "one edge"])
def test_graphs_that_hardly_merge_are_balanced(shape, k):
    ids = torch.arange(7000)
    edges = {"star": (ids, ids * 0), "pairs": (ids, ids ^ 1), "one edge": ([0], [1])}[shape]
    parts = khop.metis_partition_assignment(khop.graph(edges, num_nodes=7000), k)
    assert imbalance(parts, k) <= 0.0301


@pytest.mark.parametrize("count", [3, 4, 9])
def test_tiny_graphs_leave_no_part_empty(count):
    g = khop.graph((torch.arange(count - 1), torch.arange(1, count)))
    assert set(khop.metis_partition_assignment(g, count - 1).tolist()) == set(range(count - 1))


def test_nodes_count_by_their_sizes():
    ids = np.arange(400)
    sizes = np.where(ids < 100, 9, 1)
    parts = multilevel.split_by_levels(link_counts(ids[1:], ids[:-1], 400), sizes, 3)
    assert np.abs(np.bincount(parts, sizes) / 400 - 1).max() <= 0.03


def test_all_loads_are_balanced():
    g = plain_graph(900, 7000)
    train = g.ndata["train_mask"]
    parts = khop.metis_partition_assignment(g, 3, train, balance_edges=True)
    assert max(imbalance(load, 3) for load in (parts, parts[train], parts[g.edges()[1]])) <= 0.05
    assert cut(g, parts) < 0.15


@pytest.mark.parametrize(
    "call",
    [
        lambda g, _: khop.metis_partition_assignment(g, 3),
        lambda g, _: khop.partition.metis_partition(g, 3),
        lambda g, _: khop.reorder_graph(g, "metis", permute_config={"k": 3}),
        lambda g, folder: khop.dataloading.ClusterGCNSampler(g, 3, str(folder / "parts.pkl")),
    ],
    ids=["assignment", "subgraphs", "reorder", "sampler"],
)
def test_each_function_says_so(call, tmp_path):
    with says_so():
        call(plain_graph(), tmp_path)


@pytest.mark.parametrize("option", [{"mode": "recursive"}, {"objtype": "vol"}])
def test_the_warning_names_the_options_of_metis(option):
    with says_so(next(iter(option))):
        khop.metis_partition_assignment(plain_graph(), 3, **option)


def test_a_folder_records_the_method(tmp_path):
    with says_so():
        khop.partition.partition_graph(plain_graph(), "g", 3, tmp_path)
    assert json.loads((tmp_path / "g.json").read_text())["part_method"] == "multilevel"
    assert khop.partition.load_partition(tmp_path / "g.json", 2)[0].num_edges()


@pytest.mark.parametrize(
    ("method", "used"), [("auto", "multilevel"), ("metis", "multilevel"), ("stream", "stream")]
)
def test_the_command_says_so(tmp_path, monkeypatch, capsys, method, used):
    monkeypatch.chdir(tmp_path)
    np.savetxt("edges.txt", torch.stack(plain_graph().edges(), 1).numpy(), "%d")
    khop.tables.import_tables("graph", "edges.txt")
    warnings.simplefilter("always", khop.DGLWarning)
    with pytest.raises(SystemExit, match="0"):
        main(["partition", "graph", "--parts=3", "--out=parts", f"--method={method}"])
    out, err = capsys.readouterr()
    assert float(out.partition(f"; {used} cut ")[2].partition("%")[0]) < 20
    assert "khop: warning: Partitioning by khop's own" in err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dgl_cut"), [("musae_facebook", 0.130), ("tolokers", 0.355), ("slashdot", 0.437)]
)
def test_real_graphs_are_cut_no_worse_than_by_dgl(real_data, name, dgl_cut):
    g = real_graph(real_data, name)
    train = g.ndata["train_mask"]
    parts = khop.metis_partition_assignment(g, 4, train, True)
    assert max(imbalance(load, 4) for load in (parts, parts[train], parts[g.edges()[1]])) <= 0.05
    assert cut(g, parts) <= dgl_cut

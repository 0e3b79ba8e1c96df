import pytest
import torch

import khop
from khop.core import Frame


@pytest.fixture
def g():
    graph = khop.graph(([0, 1, 2], [1, 2, 0]))
    graph.ndata["x"] = torch.arange(3.0)
    return graph


def test_rows_are_gathered_on_first_read_only():
    parent = torch.arange(4.0)
    rows = Frame(4, {"x": parent}).take(torch.tensor([3, 1, 2])).take(torch.tensor([1, 0]))
    assert rows.schemes["x"] == ((), torch.float32)
    parent += 10
    twin = rows.clone()
    assert rows["x"].tolist() == [11, 13]
    parent += 10
    assert rows["x"].tolist() == [11, 13]
    assert twin["x"] is rows["x"]


def test_writing_rows_replaces_the_column(g):
    before = g.ndata["x"]
    g.set_n_initializer(lambda shape, dtype, device, rows: torch.full(shape, 7.0), "y")
    g.nodes[[1]].data["x"] = g.nodes[[1]].data["y"] = torch.tensor([5.0])
    assert (before.tolist(), g.ndata["x"].tolist()) == ([0, 1, 2], [0, 5, 2])
    assert g.ndata["y"].tolist() == [7, 5, 7]
    g.edges[[2], [0]].data["w"] = torch.ones(1)
    assert g.edata["w"].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (torch.ones(2), r"3 rows.*\(2,\)"),
        (torch.tensor(1.0), "3 rows"),
        ([1, 2, 3], "must be a tensor"),
        (torch.ones(3, device="meta"), "on meta"),
    ],
)
def test_a_bad_feature_is_refused(g, value, message):
    with pytest.raises(khop.DGLError, match=message):
        g.ndata["x"] = value


def test_a_local_scope_ends_also_on_an_exception(g):
    with pytest.raises(RuntimeError), g.local_scope():
        g.ndata["y"] = g.ndata.pop("x")
        raise RuntimeError
    assert list(g.ndata) == ["x"]


def test_features_still_fit_after_a_scope_that_added_nodes(g):
    with g.local_scope():
        g.add_nodes(1, {"y": torch.ones(1)})
    assert {key: x.tolist() for key, x in g.ndata.items()} == {"x": [0, 1, 2, 0]}


def test_features_follow_edges_that_a_scope_reordered():
    g = khop.graph(([1, 0], [0, 1]), num_nodes=3)
    g.edata["source"] = g.edges()[0]
    with g.local_scope(), g.local_scope():
        g.remove_nodes([2])
    assert g.edata["source"].tolist() == g.edges()[0].tolist() == [0, 1]


def test_features_follow_nodes_that_a_scope_replaced(g):
    with g.local_scope():
        g.remove_nodes([0])
        g.add_nodes(1)
    assert g.ndata["x"].tolist() == [1, 2, 0]


def test_a_refused_write_of_rows_changes_nothing(g):
    g.ndata["y"] = torch.zeros(3, dtype=torch.bool)
    with pytest.raises(khop.DGLError, match="new rows"):
        g.apply_nodes(lambda nodes: {"x": nodes.data["x"] + 5, "y": nodes.data["x"]}, [0])
    assert g.ndata["x"].tolist() == [0, 1, 2]


def test_which_copies_share_their_keys(g):
    g.note = "kept"
    sharing, apart = [g.int(), g.formats("csr"), g["_E"]], [g.clone(), g.local_var()]
    g.ndata["y"] = torch.ones(3)
    assert all("y" in copy.ndata for copy in sharing)
    assert all("y" not in copy.ndata and copy.ndata["x"] is g.ndata["x"] for copy in apart)
    assert g.int().note == g.clone().note == g.to("meta").note == "kept"
    assert g.to("cpu") is g
    assert g.to("meta").ndata["x"].is_meta


def test_several_types_give_dicts():
    g = khop.heterograph({("a", "r", "b"): ([0], [1]), ("b", "s", "a"): ([0], [0])})
    g.ndata["x"] = {"b": torch.ones(2)}
    assert (list(g.ndata["x"]), g.ndata["y"], "y" in g.ndata) == (["b"], {}, False)
    with pytest.raises(khop.DGLError, match="needs a dict"):
        g.edata["w"] = torch.ones(1)


def test_formats_are_built_on_demand_and_restrict(g):
    assert g.formats() == {"created": ["coo"], "not created": ["csr", "csc"]}
    g.in_edges(0)
    assert g.formats(["csr", "csc"]).formats() == {"created": ["csc"], "not created": ["csr"]}
    with pytest.raises(khop.DGLError, match="restricted"):
        g.formats("csr").edges()
    with pytest.raises(khop.DGLError, match="restricted"):
        g.formats("csc").out_degrees()


def test_a_copy_from_formats_builds_its_own(g):
    g.formats(["coo", "csr"]).create_formats_()
    assert g.formats()["created"] == ["coo"]


def test_a_graph_too_large_for_int32_is_refused():
    with pytest.raises(khop.DGLError, match=str(2**31)):
        khop.graph(([0], [1]), num_nodes=2**31).int()

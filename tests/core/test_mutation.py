import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import khop
from edge_lists import edge_lists
from watched import Observer


def labelled(edges, count):
    g = khop.graph(edges, num_nodes=count)
    g.ndata["id"], g.edata["id"] = g.nodes(), g.edges("eid")
    return g


def original_edges(g):
    return list(zip(*(g.ndata["id"][ends].tolist() for ends in g.edges()), strict=True))


@given(edge_lists(square=True), st.data())
def test_removal_keeps_the_rest_with_its_features(drawn, data):
    edges, count, _ = drawn
    gone = data.draw(st.lists(st.integers(0, count - 1), min_size=1))
    g = labelled(edges, count)
    g.remove_nodes(gone)
    left = [e for e, edge in enumerate(edges) if not set(edge) & set(gone)]
    assert g.edata["id"].tolist() == sorted(left, key=lambda e: edges[e][0])
    assert original_edges(g) == [edges[e] for e in g.edata["id"]]

    g = labelled(edges, count)
    g.remove_edges([e for e in range(len(edges)) if e not in left])
    assert original_edges(g) == [edges[e] for e in left]


def test_added_edges_go_last_and_bring_their_nodes():
    g = labelled([(0, 1)], 2)
    twin = g.clone()
    g.add_edges(3, [0, 1], {"w": torch.ones(2)})
    assert [ends.tolist() for ends in g.edges()] == [[0, 3, 3], [1, 0, 1]]
    assert (g.ndata["id"].tolist(), g.edata["w"].tolist()) == ([0, 1, 0, 0], [0, 1, 1])
    assert (twin.num_nodes(), twin.num_edges()) == (2, 1)


def test_batch_sizes_follow_removal_and_reset_on_addition():
    g = labelled([(0, 1), (1, 0), (2, 3)], 4)
    g.set_batch_num_nodes([2, 2])
    g.set_batch_num_edges([2, 1])
    g.remove_nodes([3])
    assert (g.batch_num_nodes().tolist(), g.batch_num_edges().tolist()) == ([2, 1], [2, 0])
    g.add_nodes(1)
    assert (g.batch_size, g.batch_num_nodes().tolist()) == (1, [4])


@pytest.mark.parametrize(
    "change",
    [
        lambda g: g.add_edges([5], [0], {"id": torch.ones(1, 2)}),
        lambda g: g.add_edges([0, 1], [0, 1, 1]),
        lambda g: g.add_edges([-1], [0]),
        lambda g: g.add_edges([2**50], [0]),
        lambda g: g.add_nodes(-1),
        lambda g: g.remove_edges([1]),
        lambda g: g.remove_nodes([2]),
    ],
)
def test_a_refused_change_leaves_the_graph_whole(change):
    g = labelled([(0, 1)], 2)
    with pytest.raises(khop.DGLError):
        change(g)
    assert (g.num_nodes(), len(g.ndata["id"]), original_edges(g)) == (2, 2, [(0, 1)])


@pytest.mark.parametrize(
    "change",
    [
        lambda g: khop.remove_edges(g, [0], "few"),
        lambda g: khop.remove_self_loop(g, "few"),
        lambda g: khop.remove_nodes(g, [0], "a"),
        lambda g: khop.add_edges(g, [0], [5], etype="few"),
        lambda g: khop.add_nodes(g, 1, ntype="a"),
        lambda g: khop.add_self_loop(g, etype="few"),
        lambda g: khop.node_subgraph(g, {"a": [0, 1]}),
        lambda g: khop.edge_subgraph(g, {"few": [0]}),
    ],
)
def test_a_small_relation_is_changed_without_a_pass_over_a_large_one(change):
    class Sizes(Observer):
        def __torch_dispatch__(self, *args, **kwargs):
            result = super().__torch_dispatch__(*args, **kwargs)
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    many, sizes = torch.arange(1000), []
    g = khop.heterograph({("a", "few", "a"): ([0, 1], [1, 1]), ("b", "many", "b"): (many, many)})
    g.edges["many"].data["w"] = g.nodes["b"].data["x"] = many
    g = khop.batch([g])
    with Sizes():
        change(g)
    assert max(sizes) < 10


def test_a_subgraph_does_not_index_a_relation_that_it_leaves_out():
    g = khop.heterograph({("a", "few", "a"): ([0], [1]), ("b", "many", "b"): ([1, 0], [0, 1])})
    khop.khop_in_subgraph(g, {"a": [1]}, 2)
    assert g["many"].formats()["created"] == ["coo"]


def test_stored_ids_and_batch_sizes_cover_the_types_that_lose_nothing():
    edges = {("a", "r", "a"): ([0, 1], [1, 1]), ("b", "s", "b"): ([0, 1], [1, 0])}
    g = khop.batch([khop.heterograph({**edges, ("b", "t", "b"): ([1, 0], [0, 0])})] * 2)
    fewer = khop.remove_nodes(g, [0], "a", store_ids=True)
    assert [ids.tolist() for ids in fewer.edata[khop.EID].values()] == [
        [1, 2, 3],
        [0, 1, 2, 3],
        [1, 0, 3, 2],
    ]
    assert fewer.nodes["b"].data[khop.NID].tolist() == [0, 1, 2, 3]
    assert [fewer.batch_num_edges(name).tolist() for name in "rst"] == [[1, 2], [2, 2], [2, 2]]
    assert khop.remove_edges(g, [0], "r", True).edges["t"].data[khop.EID].tolist() == [0, 1, 2, 3]

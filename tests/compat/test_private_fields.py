import copy
import pickle

import dgl.function as fn
import pytest
import torch
from dgl._sparse_ops import _gsddmm, _gspmm
from dgl.heterograph import DGLBlock
from dgl.heterograph_index import HeteroGraphIndex, create_unitgraph_from_coo

import dgl


def shop():
    g = dgl.heterograph(
        {("user", "buys", "item"): ([0, 2, 2], [1, 0, 1]), ("user", "knows", "user"): ([0], [1])}
    )
    g.nodes["user"].data["x"] = torch.tensor([1.0, 2, 4])
    return g


def lists(tensors):
    return [part.tolist() for part in tensors]


@pytest.mark.parametrize("edges", [3, 2000], ids=["plain", "fused"])
def test_a_message_function_reaches_the_batched_graph(edges):
    g = dgl.batch([dgl.rand_graph(50, 2), dgl.rand_graph(50, edges)])
    g.ndata["x"] = torch.ones(100, 64)

    def message(batch):
        assert batch._graph is g
        sizes = batch._graph.batch_num_edges()
        return {"m": batch._src_data["x"] / sizes.repeat_interleave(sizes)[:, None]}

    g.update_all(message, fn.sum("m", "share"))
    assert torch.allclose(dgl.sum_nodes(g, "share"), torch.ones(2, 64), atol=1e-4)


def test_batches_have_the_fields_of_dgl():
    g, seen = shop(), []

    def message(edges):
        seen.append((edges._graph.etypes, edges._eid.tolist(), list(edges._dst_data)))
        edges._eid = None  # Programs also overwrite them.
        return {"m": edges.src["x"], **edges._edge_data}

    def reduce(nodes):
        seen.append((nodes._graph.etypes, nodes._nodes.tolist(), nodes._msgs["m"].tolist()))
        return {}

    g.send_and_recv([2, 0], message, reduce, etype="buys")
    g.apply_nodes(lambda nodes: seen.append(nodes._graph) or {}, ntype="item")
    assert seen == [(["buys"], [2, 0], []), (["buys"], [1], [[4, 1]]), g]


def test_the_index_answers_by_type_id():
    index = shop().int()._graph
    assert isinstance(index, HeteroGraphIndex)
    assert (index.number_of_ntypes(), index.number_of_etypes(), index.dtype) == (2, 2, "int32")
    assert (index.metagraph.find_edge(0), index.num_nodes(1), index.num_edges(1)) == ((1, 0), 3, 1)
    assert lists(index.edges(0)) == [[0, 2, 2], [1, 0, 1], [0, 1, 2]]
    assert lists(index.in_edges(0, [1])) == [[0, 2], [1, 1], [0, 2]]
    assert lists(index.reverse().find_edges(0, torch.tensor([1]).int())) == [[0], [2], [1]]
    rows, columns, *arrays = index.adjacency_matrix_tensors(etype=0, transpose=True, fmt="csr")
    assert (rows, columns, lists(arrays)) == (2, 3, [[0, 1, 3], [2, 0, 2], [1, 0, 2]])
    part = index.edge_subgraph([[2], []], False)
    assert (lists(part.induced_nodes), lists(part.induced_edges)) == ([[1], [2]], [[2], []])
    assert index.node_subgraph([[1], [0, 1]]).graph.num_edges(0) == 1
    for twin in (copy.deepcopy(index), pickle.loads(pickle.dumps(index))):
        assert lists(twin.get_relation_graph(1).edges(0)) == [[0], [1], [0]]


def test_the_index_lasts_as_long_as_the_edges():
    g = dgl.graph(([0], [1]))
    before = g._graph
    with g.local_scope():
        assert g._graph is before
    g.add_edges(1, 0)
    assert (before.num_edges(0), g._graph.num_edges(0)) == (1, 2)


def test_a_graph_is_made_of_an_index_and_new_names():
    g = shop()
    renamed = dgl.DGLHeteroGraph(g._graph, ["b", "a"], ["r", "s"], g._node_frames)
    assert renamed.canonical_etypes == [("a", "r", "b"), ("a", "s", "a")]
    assert renamed.nodes["a"].data["x"].tolist() == [1, 2, 4]
    assert dgl.DGLGraph(([0], [1]), ["n"], ["e"]).canonical_etypes == [("n", "e", "n")]
    assert dgl.DGLGraph(graph_data=[(0, 4)]).num_nodes() == 5
    with pytest.raises(dgl.DGLError, match="2 node types and 2 relations"):
        dgl.DGLGraph(g._graph)
    with pytest.raises(dgl.DGLError, match="do not fit"):
        dgl.DGLGraph(g._graph, ["a", "a"], ["r", "s"])
    with pytest.raises(dgl.DGLError, match="'x' needs 2 rows"):
        dgl.DGLGraph(g._graph, g.ntypes, g.etypes, g._node_frames[::-1])


def test_a_block_becomes_a_graph_whose_unused_types_share_a_name():
    block = dgl.to_block(shop()["buys"], {"item": [1, 0]})
    g = dgl.DGLGraph(block._graph, ["user", "_", "_", "item"], block.etypes).reverse()
    assert (g.canonical_etypes, g.is_block) == ([("item", "buys", "user")], False)
    assert lists(g.edges()) == [[0, 1, 0], [0, 1, 1]]
    block = dgl.to_block(shop(), {"item": [1, 0]})
    again = DGLBlock(block._graph, (block.srctypes, block.dsttypes), block.etypes)
    assert (again.is_block, again.num_dst_nodes("item"), again.num_src_nodes("user")) == (
        True,
        2,
        2,
    )


def test_private_fields_can_be_set():
    g = dgl.batch([dgl.graph(([0], [1])), dgl.graph(([0], [2]))])
    g.ndata["x"] = torch.arange(5)
    assert g._batch_num_nodes["_N"].tolist() == [2, 3]
    assert g._batch_num_edges["_N", "_E", "_N"].tolist() == [1, 1]
    g._graph = g._graph.reverse()
    assert (g.edges()[0].tolist(), g.batch_size, len(g.ndata), g._idtype_str) == (
        [1, 4],
        2,
        1,
        "int64",
    )
    with pytest.raises(dgl.DGLError, match="'x' needs 2 rows"):
        g._graph = create_unitgraph_from_coo(1, 2, 2, [0], [1], "coo")
    other = dgl.graph(([], []), num_nodes=5)
    other._node_frames, other._batch_num_nodes = g._node_frames, g._batch_num_nodes
    g._batch_num_nodes = g._batch_num_edges = None
    assert (g.batch_size, other.batch_size, list(other.ndata)) == (1, 2, ["x"])


def test_operators_take_an_index():
    index = create_unitgraph_from_coo(2, 3, 3, [0, 2, 1], [1, 1, 2], ["coo", "csc"])
    u = torch.tensor([[1.0, 8], [2, 2], [4, 4]], requires_grad=True)
    e = torch.tensor([1.0, 3, 7])
    largest, winners = _gspmm(index, "div", "max", u, e)
    assert torch.allclose(largest[1:], torch.tensor([[4 / 3, 8], [2 / 7, 2 / 7]]))
    assert lists(winners) == [[[0, 0], [2, 0], [1, 1]], [[0, 0], [1, 0], [2, 2]]]
    total, winners = _gspmm(index, "copy_rhs", "sum", None, e)
    assert (total.tolist(), winners) == ([0, 4, 7], (None, None))
    assert _gsddmm(index, "sub", e, total, "e", "v").tolist() == [-3, -1, 0]
    assert not largest.requires_grad
    dgl.backend.gspmm(index, "mul", "sum", u, e).sum().backward()
    assert u.grad[:, 0].tolist() == [1, 7, 3]


def test_old_message_functions_take_their_old_keywords():
    assert fn.copy_src(src="h", out="m") == fn.copy_u("h", "m")
    assert fn.copy_edge(edge="w", out="m") == fn.copy_e("w", "m")
    assert fn.src_mul_edge(edge="w", src="h", out="m") == fn.u_mul_e("h", "w", "m")

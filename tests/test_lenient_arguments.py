"""Loose arguments that DGL takes with a sensible result, and that programs therefore pass."""

import numpy as np
import pytest
import torch

import khop
from khop import DGLError, DGLWarning


def typed():
    g = khop.heterograph({("a", "r", "b"): ([0, 1], [1, 1]), ("b", "s", "a"): ([1], [0])})
    g.ndata["feat"] = {"a": torch.ones(2), "b": torch.zeros(2)}
    g.edata["w"] = {"r": torch.tensor([1.0, 2]), "s": torch.tensor([3.0])}
    return g


def test_to_homogeneous_takes_a_single_key():
    g = khop.to_homogeneous(typed(), ndata="feat", edata="w")
    assert (g.ndata["feat"].tolist(), g.edata["w"].tolist()) == ([1, 1, 0, 0], [1, 2, 3])


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_with_an_idtype_tensors_of_any_dtype_are_converted(dtype):
    ends = torch.tensor([0, 2], dtype=dtype), torch.tensor([1, 1])
    for g in (
        khop.graph(ends, idtype=torch.int32),
        khop.heterograph({("a", "r", "b"): ends}, idtype=torch.int32),
        khop.create_block(ends, idtype=torch.int32),
    ):
        assert (g.idtype, g.edges()[0].tolist()) == (torch.int32, [0, 2])


def test_fractions_are_still_no_ids():
    with pytest.raises(DGLError, match="0.5"):
        khop.graph((torch.tensor([0.5]), torch.tensor([1.0])), idtype=torch.int64)
    with pytest.raises(DGLError, match="num_nodes"):
        khop.graph(([], []), num_nodes=torch.tensor(2.5))


def test_the_sources_decide_the_idtype():
    assert khop.graph(([0], torch.tensor([1]).int())).idtype == torch.int64


@pytest.mark.parametrize("count", [np.float32(3), torch.tensor(3.0)])
def test_a_count_may_be_any_whole_scalar(count):
    assert khop.graph(([], []), num_nodes=count).num_nodes() == 3


def test_ids_may_be_a_list_of_tensors_of_one_element():
    ids = list(torch.tensor([False, True, True]).nonzero())
    assert khop.graph((ids, [0, 2])).out_degrees(ids).tolist() == [1, 1]


@pytest.mark.parametrize(
    "call",
    [
        khop.node_subgraph,
        khop.in_subgraph,
        khop.to_block,
        lambda g, nodes: khop.sampling.sample_neighbors(g, nodes, -1),
    ],
)
def test_node_types_of_a_larger_graph_are_left_out_with_a_warning(call):
    nodes = {"a": [0], "b": [1]}
    with pytest.warns(DGLWarning, match="no node types .'c'"):
        assert repr(call(typed(), {**nodes, "c": [7]})) == repr(call(typed(), nodes))
    with pytest.raises(DGLError, match="'c' does not exist"):
        call(typed(), {"c": [0], "d": [0]})


def test_self_loops_without_fill_data_are_initialized():
    g = khop.graph(([0], [1]))
    g.edata["w"] = torch.tensor([5.0])
    assert khop.add_self_loop(g, fill_data=None).edata["w"].tolist() == [5, 0, 0]


def test_a_metapath_may_be_text():
    path = khop.metapath_reachable_graph(typed(), "rs")
    assert torch.stack(path.edges()).tolist() == [[0, 1], [0, 0]]
    g = khop.heterograph({("a", "likes", "b"): ([0, 0], [1, 1])})
    assert khop.metapath_reachable_graph(g, "likes").num_edges() == 1


def test_masking_skips_a_missing_feature_with_a_warning():
    g = khop.graph(([0], [1]))
    g.ndata["x"] = torch.ones(2, 3)
    with pytest.warns(DGLWarning, match="no feature 'w'"):
        assert not khop.FeatMask(1, ["x"], ["w"])(g).ndata["x"].any()


def test_an_apply_function_pops_from_its_batch_alone():
    g = typed()
    g.apply_nodes(lambda nodes: {"twice": 2 * nodes.data.pop("feat")}, ntype="a")
    assert list(g.nodes["a"][0]) == ["feat", "twice"]

import inspect
import pathlib
import runpy

import pytest
import torch

import khop
from khop.core import contents, derive

CHECK = runpy.run_path(pathlib.Path(__file__).parents[2] / "tools/check_privacy.py")


def test_a_derived_graph_keeps_its_class_attributes_and_batch():
    g = khop.batch([khop.rand_graph(3, 4), khop.rand_graph(2, 1)])
    g.name, g.ndata["x"] = "two", torch.ones(5)
    other = derive(g, idtype=torch.int32)
    other.ndata["y"] = other.ndata["x"]
    assert (other.name, list(g.ndata)) == ("two", ["x"])
    assert other.batch_num_nodes().tolist() == [3, 2]
    assert (other.batch_num_edges().dtype, g.batch_num_edges().dtype) == (torch.int32, torch.int64)
    assert contents(other).relations == contents(g).relations


def test_what_is_no_graph_is_named():
    with pytest.raises(khop.DGLError, match="Expected a graph, not Tensor"):
        khop.ops.copy_u_sum(torch.ones(3), torch.ones(3))


def test_methods_of_later_layers_show_their_signature_and_docstring():
    g = khop.rand_graph(3, 4)
    assert list(inspect.signature(g.subgraph).parameters)[:2] == ["nodes", "relabel_nodes"]
    assert g.sample_neighbors.__doc__ == khop.sampling.sample_neighbors.__doc__


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("g._contents.schema", ["_contents"]),
        ("self._contents = 1", ["_contents"]),
        ("getattr(g, '_contents')", ["_contents"]),
        ("g._edge_flow(0, edges)", ["_edge_flow"]),
        ("contents(g).schema; self._degrees; other._private", []),
    ],
)
def test_the_check_of_privacy(source, found):
    assert [name for _, name in CHECK["uses"](source, CHECK["private_names"]())] == found

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import exported as models
import khop
import khop.function as fn
from exported import Calling, graph, with_features
from khop import DGLError
from khop import nn as knn

slow = pytest.mark.slow
LOADER = """
import sys, torch
sys.modules["khop"] = sys.modules["dgl"] = None
inputs, wanted = torch.load(sys.argv[2])
torch.testing.assert_close(torch.export.load(sys.argv[1]).module()(**inputs), wanted)
"""


def assert_serves(exported, model, *args):
    found = exported.program.module()(**exported.inputs(*args))
    assert_close(found, model.eval()(*args), rtol=1e-4, atol=1e-4)


@slow
def test_a_saved_program_of_blocks_runs_without_khop(tmp_path):
    def sampled(g, seeds):
        blocks = khop.dataloading.NeighborSampler([3, 3]).sample(g, torch.arange(seeds))[2]
        return blocks, blocks[0].srcdata["x"]

    model, path, case = models.sage(), tmp_path / "model.pt2", tmp_path / "case.pt"
    model.layers[0].eval()
    example, other = sampled(graph(30, 90), 1), sampled(graph(200, 900), 17)
    state = torch.get_rng_state()
    exported = khop.export(model, example, path)
    assert torch.equal(state, torch.get_rng_state())
    assert [module.training for module in model.layers] == [False, True]
    assert exported.input_names == (
        *("g_0_dst_nodes", "g_0_src", "g_0_dst", "g_1_dst_nodes", "g_1_src", "g_1_dst", "x"),
    )
    assert not any(row.numpy().tobytes() in path.read_bytes() for row in example[1])
    torch.save((exported.inputs(*other), model.eval()(*other)), case)
    subprocess.run([sys.executable, "-c", LOADER, path, case], check=True, timeout=100)


@slow
def test_types_of_edges_are_inputs_and_are_checked():
    def call(nodes, edges, num_types):
        return *with_features(graph(nodes, edges)), torch.randint(num_types, (edges,))

    layer = knn.RelGraphConv(4, 6, 3, "bdd", 2)
    exported = khop.export(layer, call(6, 6, 1), kwargs={"presorted": False})
    run = exported.program.module()
    for args in (call(20, 90, 3), call(4, 0, 3)):
        assert_close(run(**exported.inputs(*args, presorted=False)), layer(*args))
    with pytest.raises(RuntimeError, match='"etypes" holds an id that is out of range'):
        run(**exported.inputs(*call(20, 90, 4), presorted=False))
    with pytest.raises(DGLError, match='"presorted" as False, not True'):
        exported.inputs(*call(6, 6, 1), presorted=True)


@slow
def test_nodes_without_features_and_without_in_edges():
    def by_degree(g, _, conv):
        return conv(g, g.out_degrees().float()[:, None])

    model = Calling(by_degree, conv=knn.GraphConv(1, 2))
    exported = khop.export(model, (graph(4, 5).add_self_loop().int(), None))
    assert exported.input_names == ("nodes", "src", "dst")
    assert_serves(exported, model, graph(9, 3).add_self_loop(), None)
    with pytest.raises(RuntimeError, match="GraphConv has no valid result for 0-in-degree"):
        exported.program.module()(**exported.inputs(graph(9, 3), None))


def summed(g, x):
    return khop.ops.copy_u_sum(g, x)


def by_mailbox(g, x):
    def total(nodes):
        return {"h": nodes.mailbox["m"].sum(1)}

    g.update_all(fn.copy_u("x", "m"), total)
    return g.ndata["h"]


def cached():
    layer = knn.SGConv(4, 2, cached=True, allow_zero_in_degree=True)
    layer(*with_features(graph(5, 9)))
    return layer


KEPT = torch.ones(5, 4)
REFUSED = {
    "reducer": (lambda: Calling(by_mailbox), "test_exported.py.*update_all.*reducer 'total'"),
    "lstm": (lambda: models.Stack(knn.SAGEConv(4, 2, "lstm")), r'"layers.0" \(SAGEConv\).*"lstm"'),
    "cache": (cached, "SGConv with cached=True"),
    "constant": (lambda: Calling(lambda g, x: KEPT + 1), "does not depend on its arguments"),
    "kept size": (lambda: Calling(lambda g, x: summed(g, x) * KEPT), 'as many "nodes"'),
    "len": (lambda: Calling(lambda g, x: summed(g, x) / len(x)), 'test_exported.py.*many "nodes"'),
    "size": (
        lambda: Calling(lambda g, x: summed(g, x) if g.num_edges() < 10**6 else x),
        r"test_exported.py.*only if len\(src\) < 1000000",
    ),
    "no edges": (
        lambda: Calling(lambda g, x: summed(g, x) if g.num_edges() else x),
        "with no edges, the program gives other results",
    ),
    "value": (lambda: Calling(lambda g, x: x if x.sum() > 0 else -x), "test_exported.py.*values"),
    "subgraph": (lambda: Calling(lambda g, x: summed(khop.to_simple(g), x)), "to_simple"),
    "graph": (lambda: Calling(lambda g, x: g), "returns a DGLGraph"),
}


@slow
@pytest.mark.parametrize("name", REFUSED)
def test_what_holds_only_for_the_example_is_refused(name, tmp_path):
    build, message = REFUSED[name]
    with pytest.raises(DGLError, match=f"Cannot export .*{message}"):
        khop.export(build(), with_features(graph(5, 9)), tmp_path / "model.pt2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "args", "path", "message"),
    [
        (summed, (), None, "must be a torch.nn.Module"),
        (nn.Identity(), torch.ones(2), None, '"args" must be a tuple'),
        (nn.Identity(), (), None, "cannot take the arguments"),
        (nn.Identity(), (3,), None, "no graph and no tensor"),
        (nn.Identity(), ({"a": np.ones(2)},), None, '"input_a", a ndarray'),
        (nn.Identity(), (torch.ones(2, device="meta"),), None, '"input" is on meta'),
        (nn.Identity(), (torch.ones(2),), "model.pt", 'end in ".pt2" or ".onnx"'),
    ],
)
def test_wrong_arguments(model, args, path, message):
    with pytest.raises(DGLError, match=message):
        khop.export(model, args, path)

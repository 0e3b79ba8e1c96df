import pytest
import torch
from hypothesis import given

import khop
import khop.function as fn
from edge_lists import edge_lists

BINARY = [name for name in fn.__all__ if name.count("_") == 2]
OPS = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "div": torch.div}


@pytest.fixture
def g():
    graph = khop.graph(([3, 0, 1, 0], [2, 2, 2, 1]))
    graph.ndata["x"] = torch.tensor([1.0, 2.0, 4.0, 8.0])
    return graph


@pytest.fixture
def typed():
    graph = khop.heterograph(
        {("a", "r", "c"): ([0, 1], [0, 0]), ("b", "s", "c"): ([0], [0])}, {"a": 2, "b": 1, "c": 2}
    )
    graph.ndata["x"] = {"a": torch.tensor([-1.0, -2.0]), "b": torch.tensor([-4.0])}
    return graph


@pytest.mark.parametrize("name", BINARY)
def test_built_ins_equal_user_functions(g, name):
    g.ndata["x"], g.edata["x"] = torch.rand(2, 4, 2, 3, dtype=torch.float64) + 1
    lhs_at, op, rhs_at = name.split("_")

    def message(edges):
        lhs, rhs = ({"u": edges.src, "v": edges.dst, "e": edges.data}[at]["x"] for at in name[::6])
        return {"m": (lhs * rhs).sum(-1, keepdim=True) if op == "dot" else OPS[op](lhs, rhs)}

    for reducer, reduce in [("mean", torch.mean), ("min", torch.amin)]:
        g.update_all(getattr(fn, name)("x", "x", "m"), getattr(fn, reducer)("m", "fused"))
        g.update_all(message, lambda nodes, reduce=reduce: {"y": reduce(nodes.mailbox["m"], 1)})
        torch.testing.assert_close(g.ndata["fused"], g.ndata["y"])
    assert getattr(fn, name)("x", "x", "m").name == f"{lhs_at}_{op}_{rhs_at}"


@given(edge_lists(square=True))
def test_a_reducer_sees_each_degree_once_with_messages_by_edge_id(drawn):
    edges, count, _ = drawn
    g, calls = khop.graph(edges, num_nodes=count), []

    def reducer(nodes):
        calls.append(dict(zip(nodes.nodes().tolist(), nodes.mailbox["e"].tolist(), strict=True)))
        return {"y": torch.ones(len(nodes))}

    g.update_all(lambda batch: {"e": batch.edges()[2]}, reducer)
    inboxes = {v: [e for e, edge in enumerate(edges) if edge[1] == v] for _, v in edges}
    degrees = sorted({len(inbox) for inbox in inboxes.values()})
    assert calls == [{v: box for v, box in inboxes.items() if len(box) == d} for d in degrees]
    assert ("y" in g.ndata) == bool(edges)


def test_a_reducer_may_change_its_mailbox_and_has_second_derivatives(g):
    def run(x):
        g.ndata["x"] = x
        g.update_all(fn.copy_u("x", "m"), lambda n: {"y": n.mailbox["m"].mul_(2).logsumexp(1)})
        return g.ndata["y"]

    assert torch.autograd.gradgradcheck(run, torch.rand(4, dtype=torch.float64, requires_grad=True))


def test_partial_passes_write_only_their_receivers(g):
    g.send_and_recv([2, 0], fn.copy_u("x", "m"), lambda nodes: {"x": nodes.mailbox["m"][:, 0]})
    assert g.ndata["x"].tolist() == [1, 2, 2, 8]
    g.pull([1, 0], fn.copy_u("x", "m"), fn.max("m", "x"))
    assert g.ndata["x"].tolist() == [-torch.inf, 1, 2, 8]
    g.push(3, fn.copy_u("x", "m"), fn.sum("m", "y"), lambda nodes: {"x": nodes.data["y"] + 1})
    assert g.ndata["x"].tolist() == [-torch.inf, 1, 9, 8]


def test_apply_and_filter_on_chosen_edges(g):
    g.apply_edges(fn.u_add_v("x", "x", "s"), ([0, 3], [1, 2]))
    assert g.edata["s"].tolist() == [12, 0, 0, 3]
    assert g.filter_edges(lambda edges: edges.src["x"] < 2).tolist() == [1, 3]
    assert g.filter_nodes(lambda nodes: nodes.data["x"] > 1, [3, 0]).tolist() == [3]


@pytest.mark.parametrize(("reducer", "expected"), [(fn.sum, [-7, 0]), (fn.max, [-1, 0])])
def test_update_all_reduces_across_more_node_types_than_relations(typed, reducer, expected):
    typed.update_all(fn.copy_u("x", "m"), reducer("m", "y"))
    assert typed.nodes["c"].data["y"].tolist() == expected


def test_stacking_follows_relation_ids(typed):
    functions = (fn.copy_u("x", "m"), fn.min("m", "y"))
    typed.multi_update_all({"s": functions, "r": functions}, "stack")
    assert typed.nodes["c"].data["y"].tolist() == [[-2, -4], [0, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.update_all(fn.copy_u("x", "m"), fn.mean("m", "y")), "multi_update_all"),
        (lambda g: g.update_all(fn.copy_u("z", "m"), fn.sum("m", "y")), "No relation has"),
        (lambda g: g["r"].update_all(fn.copy_u("x", "m"), fn.sum("n", "y")), "reads 'n'"),
        (lambda g: g["r"].apply_edges(lambda edges: edges.src["x"]), "must return a dict"),
        (lambda g: g["r"].apply_edges(lambda edges: {"w": torch.ones(5)}), "needs 2 rows"),
        (lambda g: g.multi_update_all({}, "median"), "cross reducer"),
    ],
)
def test_misuse_is_explained(typed, call, message):
    with pytest.raises(khop.DGLError, match=message):
        call(typed)


@pytest.mark.slow
def test_a_users_layer_compiles_whole_and_serves_new_blocks():
    def layer(block, x):
        with block.local_scope():
            block.srcdata["h"], block.dstdata["h"] = khop.utils.expand_as_pair(x, block)
            block.apply_edges(fn.u_dot_v("h", "h", "s"))
            block.edata["a"] = khop.ops.edge_softmax(block, block.edata["s"])
            block.update_all(fn.u_mul_e("h", "a", "m"), fn.sum("m", "y"))
            block.update_all(lambda e: {"m": e.src["h"] - e.dst["h"]}, fn.max("m", "z"))
            return (block.dstdata["y"] + block.dstdata["z"]) * block.in_degrees()[:, None]

    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for step, (sources, targets, edges) in enumerate([(9, 5, 20), (12, 7, 31), (8, 6, 17)]):
        ends = (torch.randint(sources, (edges,)), torch.randint(targets, (edges,)))
        block = khop.create_block(ends, sources, targets)
        x = torch.randn(sources, 4, requires_grad=True)
        with torch._dynamo.config.patch(error_on_recompile=step > 0):
            outputs = [compiled(block, x), layer(block, x)]
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in outputs))
        assert not block.srcdata


@pytest.mark.parametrize(
    "ends",
    [([0, 1, 2], [1, 2, 0]), ([0, 1, 2], [1, 2, 1]), ([0, 0, 1, 2], [1, 1, 2, 0])],
    ids=["whole", "a node without in-edges", "parallel edges"],
)
def test_sending_along_all_pairs_equals_sending_along_a_list_of_them(ends):
    def message(edges):
        edges.edges()[2].zero_()
        return {"m": edges.src["x"] * edges.data["w"]}

    g = khop.graph(ends)
    g.ndata["x"], g.edata["w"] = torch.randn(3, 2), torch.randn(g.num_edges(), 1)
    results = []
    for edges in (ends, g.edges(), g.edges()):
        g.ndata["y"] = torch.ones(3, 2)
        g.send_and_recv(edges, message, fn.sum("m", "y"))
        results.append(g.ndata["y"])
    torch.testing.assert_close(results[1:], results[:1] * 2)

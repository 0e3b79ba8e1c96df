"""Where a size chooses between two paths, both must give the same result.

Each case runs with its threshold at two values, and must then run different lines. Thresholds that
are compiled into a kernel, or that change the result, are tested beside their code.
"""

import collections
import importlib
import sys
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

import khop
from khop import nn as knn
from khop import ops
from khop.core.schema import graph_schema
from khop.data.adapters import _non_edges
from khop.distributed.split import _selected
from khop.graphbolt.fusing import fuse
from khop.models import LatentDirichletAllocation
from khop.nn.pooling.padding import attend_within_sets
from khop.partition import adjacency

NEVER = 1 << 40
PACKAGE = khop.__path__[0]


def graph(nodes=40, edges=300):
    return khop.graph(tuple(torch.randint(nodes, (2, edges))), num_nodes=nodes)


def with_gradient(function, *shape):
    x = torch.randn(shape, requires_grad=True)
    y = function(x)
    return y, torch.autograd.grad(y.sin().sum(), x)


def structure():
    g = graph()
    g.ndata["x"], nodes = torch.randn(40, 3), torch.tensor([7, 0, 39])
    part, block = g.subgraph(nodes), khop.to_block(g.in_subgraph(nodes), nodes)
    queries = [g.in_degrees(nodes), g.out_edges(nodes, "all"), g.adj_tensors("csr")]
    return queries, part.edges(), part.ndata["x"], block.edges(), block.srcdata["x"]


def merging():
    simple, places = khop.to_simple(graph(), writeback_mapping=True)
    others = [khop.to_bidirected(graph()), khop.add_self_loop(graph())]
    others.append(khop.reorder_graph(graph(), edge_permute_algo="dst"))
    return [g.edges() for g in (simple, *others)], simple.edata["count"], places


def dots():
    g = graph()
    g.create_formats_()
    return with_gradient(lambda x: ops.u_dot_v(g, x, x.cos()), 40, 2, 8)


def layer(build, *more):
    def run():
        module, g = build(), graph()
        return with_gradient(lambda x: module(g, x, *more), 40, 6)

    return run


def maxima():
    return with_gradient(lambda x: ops.copy_u_max(graph(), x), 40, 3)


def traced_sums():
    g = graph()
    return torch.vmap(lambda x: ops.copy_u_sum(g, x))(torch.randn(2, 40, 3))


def typed_products():
    weights, types = torch.randn(3, 6, 4), torch.randint(3, (200,))
    return with_gradient(lambda x: ops.gather_mm(x, weights, idx_b=types), 200, 6)


def set_attention():
    sizes = torch.tensor([1, 2, 30, 0, 7])
    return with_gradient(
        lambda x: attend_within_sets(x, x, x, 2, sizes, sizes, torch.nn.Dropout(0)), 40, 6
    )


def spectra():
    g = khop.to_bidirected(graph())
    vectors, values = khop.lap_pe(g, 3, return_eigval=True)
    return vectors.abs(), values, torch.tensor(khop.laplacian_lambda_max(g))


def returns():
    return khop.random_walk_pe(graph(70), 4)


def nearest():
    return khop.knn_graph(torch.randn(60, 3), 4).edges()[0].view(-1, 4).sort().values


def topics():
    edges = torch.randint(20, (2, 200))
    g = khop.heterograph({("doc", "has", "word"): tuple(edges)}, {"doc": 20, "word": 20})
    model = LatentDirichletAllocation(20, 3)
    model.fit(g, 2)
    return model.word_topics, model.perplexity(g)


def absent_pairs():
    g = khop.to_simple(khop.remove_self_loop(graph(6, 20)))
    return sorted(_non_edges(g, 30 - g.num_edges()).tolist())


def masked_ids():
    return _selected(torch.rand(50) < 0.5, 3, 47, None)


CASES = [
    ("structure.ids._FEW", 0, NEVER, structure),
    ("storage.feature._FEW", 0, NEVER, structure),
    ("runtime.buffers._LEAST_BYTES", 1, NEVER, dots),
    (
        "kernels.cpu.relabel._ALWAYS_DENSE",
        0,
        NEVER,
        lambda: khop.compact_graphs(graph(9999, 9)).edges(),
    ),
    ("kernels.cpu.relabel._MOST_KEPT_SLOTS", 0, NEVER, structure),
    ("kernels.cpu.relabel._LARGEST_STAMP", 0, 2**31 - 1, structure),
    (
        "structure.lookup._ALWAYS_INDEXED_NODES",
        0,
        NEVER,
        lambda: graph(999, 9).in_edges(range(999)),
    ),
    ("transforms._pairs._FEW_EDGES", 0, NEVER, merging),
    ("autograd.launch._MOST_NARROW", 0, NEVER, dots),
    ("autograd.launch._MOST_PLAIN_TERMS", 0, NEVER, maxima),
    ("kernels.reference._shared._PIECE_ROWS", 7, NEVER, traced_sums),
    ("kernels.cpu.typed_matmul._LARGE_MATRIX", 0, NEVER, typed_products),
    ("nn._products._LARGE", 0, NEVER, layer(lambda: knn.GATConv(6, 2, 2))),
    (
        "autograd.softplus._FEWEST_VALUES",
        0,
        NEVER,
        layer(lambda: knn.CFConv(6, 1, 4, 2), torch.linspace(0, 1, 300)[:, None]),
    ),
    ("nn._products.EDGE_COST", 0, NEVER, layer(lambda: knn.GraphConv(6, 2))),
    (
        "nn.typed.rgcn._EDGE_COST",
        0,
        NEVER,
        layer(lambda: knn.RelGraphConv(6, 4, 3, "basis", 2), torch.arange(300) % 3),
    ),
    ("nn.pooling.padding._NEGLIGIBLE_PAIRS", 0, NEVER, set_attention),
    ("transforms._spectra._MOST_DENSE_NODES", 0, NEVER, spectra),
    ("transforms.encodings._DENSE_CELLS_PER_EDGE", 0, NEVER, returns),
    ("geometry.points._TREE_LEAST_POINTS", 0, NEVER, nearest),
    ("models.topic_table._CHUNK_VALUES", 12, NEVER, topics),
    ("data.adapters._MOST_PAIRS_TO_LIST", 0, NEVER, absent_pairs),
    ("distributed.split._PIECE_ROWS", 8, NEVER, masked_ids),
]


def result_and_lines(work):
    def count(frame, event, arg):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        lines[frame.f_code, frame.f_lineno] += 1
        return count

    lines, before = collections.Counter(), sys.gettrace()
    for tracer in (before, count):  # The first run fills the caches.
        torch.manual_seed(0)
        khop.seed(0)
        sys.settrace(tracer)
        try:
            result = work()
        finally:
            sys.settrace(before)
    return result, lines


@pytest.mark.parametrize(("name", "low", "high", "work"), CASES, ids=[case[0] for case in CASES])
def test_both_sides_agree(name, low, high, work, monkeypatch):
    module, constant = f"khop.{name}".rsplit(".", 1)
    sides = []
    for value in (low, high):
        monkeypatch.setattr(importlib.import_module(module), constant, value)
        sides.append(result_and_lines(work))
    (first, first_lines), (second, second_lines) = sides
    assert first_lines != second_lines
    assert_close(first, second, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("count", [256, 257])
def test_relations_on_both_sides_of_a_byte(count):
    schema = graph_schema(["a"], [("a", f"r{index}", "a") for index in range(count)])
    edges = [(torch.tensor([0]), torch.tensor([1]))] * count
    fused = fuse(schema, [2], edges, {"node": {}, "edge": {}}, True, False, None)
    assert fused.type_per_edge.tolist() == list(range(count))


@pytest.mark.parametrize("count", [256, 257])
def test_buckets_on_both_sides_of_a_byte(count, tmp_path, monkeypatch):
    monkeypatch.setattr(adjacency, "row_ranges", lambda *_: [(n, n + 1) for n in range(count)])
    nodes = torch.arange(count)
    g = khop.graph((nodes, nodes.roll(1)))
    layout = SimpleNamespace(nodes=[SimpleNamespace(total=count)], schema=g._contents.schema)
    with (tmp_path / "scratch").open("w+b") as scratch:
        found, _ = adjacency.sort_neighbors(layout, g._contents.relations, scratch, lambda *_: None)
    assert (
        found.neighbors.tolist()
        == torch.stack([nodes.roll(1), nodes.roll(-1)], 1).flatten().tolist()
    )


@pytest.mark.parametrize("k", [128, 129])
def test_parts_on_both_sides_of_a_byte(k):
    parts = khop.metis_partition_assignment(graph(4 * k, 16 * k), k, balance_edges=True)
    assert parts.unique().tolist() == list(range(k))

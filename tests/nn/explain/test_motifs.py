"""Each explainer must find a planted triangle, on which alone the model's verdict rests."""

import numpy as np
import pytest
import torch

import khop
from khop import DGLError, nn

RING, MOTIF = 10, [3, 4, 10]
both_forms = pytest.mark.parametrize("typed", [False, True])


class MarkedEdges(torch.nn.Module):
    """Says 1 if enough edges join two nodes whose first feature is set."""

    def __init__(self, pooled):
        super().__init__()
        self.pooled, self.gain = pooled, torch.nn.Parameter(torch.tensor(1.0))

    def forward(self, graph, feat, embed=False, edge_weight=None, eweight=None):
        if embed:
            return feat
        weights, typed = edge_weight if eweight is None else eweight, isinstance(feat, dict)
        marks = {t: (feat[t] if typed else feat)[:, 0] for t in graph.ntypes}
        counts = {t: x.new_zeros(len(x)) for t, x in marks.items()}
        for etype in graph.canonical_etypes:
            src, dst = graph.edges(etype=etype)
            weight = 1 if weights is None else weights[etype] if typed else weights
            joint = marks[etype[0]][src] * marks[etype[2]][dst] * weight
            counts[etype[2]] = counts[etype[2]].index_add(0, dst, joint)
        if self.pooled:
            return self.logits(sum(x.sum() for x in counts.values())[None])
        results = {t: self.logits(3 * x) for t, x in counts.items()}
        return results if typed else results["_N"]

    def logits(self, count):
        return torch.stack([torch.zeros_like(count), self.gain * count - 4], 1)


def planted(typed):
    """A two-way ring with a triangle on it. In the typed form the triangle's tip is of type "z"."""
    src, dst = [*range(RING), 3, 4], [*range(1, RING), 0, 10, 10]
    feat = torch.stack([torch.zeros(RING + 1), torch.rand(RING + 1)], 1)
    feat[MOTIF, 0] = 1
    if not typed:
        return khop.graph((src + dst, dst + src)), feat
    edges = {
        ("a", "ring", "a"): (src[:RING] + dst[:RING], dst[:RING] + src[:RING]),
        ("a", "up", "z"): ([3, 4], [0, 0]),
        ("z", "down", "a"): ([0, 0], [3, 4]),
    }
    return khop.heterograph(edges), {"a": feat[:RING], "z": feat[RING:]}


def by_type(values, key):
    return values if isinstance(values, dict) else {key: values}


def strong_edges(graph, masks):
    """Return the edges whose mask is above a half, with the ids of the untyped form."""

    def original(ntype, ids):
        known = graph.nodes[ntype].data.get(khop.NID, graph.nodes(ntype))
        return (known[ids] + RING * (ntype == "z")).tolist()

    found = set()
    for etype, mask in by_type(masks, graph.canonical_etypes[0]).items():
        src, dst = (ends[mask > 0.5] for ends in graph.edges(etype=etype))
        found |= set(zip(original(etype[0], src), original(etype[2], dst), strict=True))
    return found


TRIANGLE = {(u, v) for u in MOTIF for v in MOTIF if u != v}
INTO_TIP = {(3, 10), (4, 10)}


@both_forms
def test_gnnexplainer(typed):
    explainer_class = nn.HeteroGNNExplainer if typed else nn.GNNExplainer
    graph, feat = planted(typed)
    options = {"lr": 0.1, "num_epochs": 50, "alpha1": 0.02, "alpha2": 0, "beta1": 0.1, "log": False}
    model = MarkedEdges(pooled=True)
    feature_masks, masks = explainer_class(model, 1, **options).explain_graph(graph, feat)
    assert strong_edges(graph, masks) == TRIANGLE
    assert all(mask[0] > 0.5 > mask[1] for mask in by_type(feature_masks, "_N").values())
    assert model.gain.grad is None
    assert model.gain.requires_grad
    explainer = explainer_class(MarkedEdges(pooled=False), 2, **options)
    _, field, _, masks = explainer.explain_node(*(("z", 0) if typed else (10,)), graph, feat)
    assert strong_edges(field, masks) == INTO_TIP


def train(explainer, loss):
    optimizer = torch.optim.Adam(explainer.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


@both_forms
def test_pgexplainer_on_a_graph(typed):
    graph, feat = planted(typed)
    explainer = (nn.HeteroPGExplainer if typed else nn.PGExplainer)(
        MarkedEdges(True), 2, coff_budget=0.05
    )
    train(explainer, lambda: explainer.train_step(graph, feat, 1.0))
    probs, masks = explainer.explain_graph(graph, feat)
    assert strong_edges(graph, masks) == TRIANGLE
    assert probs[0, 1] > 0.8
    assert explainer.model.gain.grad is None


@both_forms
def test_pgexplainer_on_nodes(typed):
    graph, feat = planted(typed)
    explainer_class = nn.HeteroPGExplainer if typed else nn.PGExplainer
    explainer = explainer_class(MarkedEdges(False), 2, 2, explain_graph=False, coff_budget=0.02)
    nodes, tip = ({"z": [0], "a": [3, 4]}, {"z": 0}) if typed else (MOTIF, 10)
    train(explainer, lambda: explainer.train_step_node(nodes, graph, feat, 1.0))
    _, masks, field, _ = explainer.explain_node(tip, graph, feat)
    assert INTO_TIP <= strong_edges(field, masks) <= TRIANGLE


def test_typed_nodes_in_a_batch_get_the_masks_that_they_get_alone():
    graph, feat = planted(True)
    explainer = nn.HeteroPGExplainer(MarkedEdges(False), 2, 2, explain_graph=False)
    together = explainer.explain_node({"z": [0], "a": [5]}, graph, feat)[1]
    first, second = (explainer.explain_node(one, graph, feat)[1] for one in ({"z": 0}, {"a": 5}))
    torch.testing.assert_close(together, {e: torch.cat([first[e], second[e]]) for e in first})


def test_an_edge_without_a_reverse_keeps_its_own_value():
    feat, explainer = torch.rand(2, 2), nn.PGExplainer(MarkedEdges(True), 2)
    mask = explainer.explain_graph(khop.graph(([0], [1])), feat)[1]
    torch.testing.assert_close(mask, explainer.elayers(feat.flatten()).sigmoid())


@both_forms
@pytest.mark.parametrize("num_hops", [1, 2])
def test_subgraphx(typed, num_hops):
    np.random.seed(0)
    explainer_class = nn.HeteroSubgraphX if typed else nn.SubgraphX
    explainer = explainer_class(MarkedEdges(True), num_hops, high2low=False, shapley_steps=10)
    nodes = {
        t: ids.tolist()
        for t, ids in by_type(explainer.explain_graph(*planted(typed), 1), 0).items()
    }
    assert nodes == ({"a": [3, 4], "z": [0]} if typed else {0: MOTIF})


def test_empty_graph():
    inputs, model = (khop.graph(([], [])), torch.ones(0, 2)), MarkedEdges(True)
    features, edges = nn.GNNExplainer(model, 1, num_epochs=2).explain_graph(*inputs)
    assert features.isfinite().all()
    assert edges.shape == (0,)
    assert nn.PGExplainer(model, 2).train_step(*inputs, 1.0).isfinite()
    assert nn.SubgraphX(model, 1).explain_graph(*inputs, 0).shape == (0,)


def test_autocast_and_a_compiled_model():
    graph, feat = planted(False)
    explainer = nn.PGExplainer(MarkedEdges(True), 2)
    expected = explainer.explain_graph(graph, feat)
    explainer.model = torch.compile(explainer.model, backend="eager")
    with torch.autocast("cpu", torch.bfloat16):
        actual = explainer.explain_graph(graph, feat)
        assert explainer.train_step(graph, feat, 1.0).isfinite()
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0, check_dtype=False)


def test_refusals():
    (graph, feat), model = planted(False), MarkedEdges(True)
    for attempt, text in [
        (
            lambda: nn.GNNExplainer(model, 1).explain_graph(graph, feat[1:]),
            r"\(11, \*\).*\(10, 2\)",
        ),
        (lambda: nn.GNNExplainer(model, 1).explain_node(11, graph, feat), "11"),
        (lambda: nn.GNNExplainer(model, 1).explain_graph(*planted(True)), "HeteroGNNExplainer"),
        (lambda: nn.HeteroSubgraphX(model, 1).explain_graph(graph, feat, 0), "dict"),
        (lambda: nn.SubgraphX(model, 1).explain_graph(graph, feat, 2), "target_class"),
        (lambda: nn.PGExplainer(model, 3).explain_graph(graph, feat), r"\(11, 3\).*\(11, 2\)"),
        (lambda: nn.PGExplainer(model, 2).explain_node(0, graph, feat), "explain_graph=False"),
        (lambda: nn.PGExplainer(model, 2, None, False).explain_node(0, graph, feat), "num_hops"),
    ]:
        with pytest.raises(DGLError, match=text):
            attempt()

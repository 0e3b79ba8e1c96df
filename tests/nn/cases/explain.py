"""Explainers, wherever PyTorch's seed settles their results."""

import dgl.function as fn
import dgl.nn as dglnn
import torch
from torch import nn

import dgl
from nn.oracle import Case


class Classifier(nn.Module):
    """One round of weighted sums on any graph, callable as each explainer calls it."""

    def __init__(self, pooled):
        super().__init__()
        self.pooled, self.first, self.last = pooled, nn.Linear(4, 4), nn.Linear(4, 3)

    def forward(self, graph, feat, embed=False, edge_weight=None, eweight=None):
        weights, typed = edge_weight if eweight is None else eweight, isinstance(feat, dict)
        own = {t: self.first(feat[t] if typed else feat) for t in graph.ntypes}
        sums = dict(own)
        for etype in graph.canonical_etypes:
            with graph.local_scope():
                weight = weights[etype] if typed and weights else weights
                graph.nodes[etype[0]].data["x"] = own[etype[0]]
                ones = torch.ones(graph.num_edges(etype), device=graph.device)
                graph.edges[etype].data["w"] = ones if weight is None else weight
                graph.update_all(fn.u_mul_e("x", "w", "m"), fn.sum("m", "y"), etype=etype)
                sums[etype[2]] = sums[etype[2]] + graph.nodes[etype[2]].data.get("y", 0)
        results = {t: x.tanh() if embed else self.last(x.tanh()) for t, x in sums.items()}
        if self.pooled and not embed:
            return torch.cat(list(results.values())).mean(0, keepdim=True)
        return results if typed else results["_N"]


def features(d):
    feat = d.feat(4)
    return {t: x.detach() for t, x in feat.items()} if isinstance(feat, dict) else feat.detach()


def two_way(d):
    """PGExplainer in DGL needs the reverse of every edge, also within each node's subgraph."""
    src, dst = [0, 0, 1, 1, 2, 3], [1, 2, 2, 3, 4, 4]
    if d.kind == "graph":
        return dgl.graph((src + dst, dst + src), num_nodes=7)
    edges = {("a", "ab", "b"): (src, dst), ("b", "ba", "a"): (dst, src)}
    return dgl.heterograph(edges, {"a": 6, "b": 5})


def detached(values):
    """DGL leaves its explainer's gradients in the model, so only values are compared."""
    if isinstance(values, dict):
        return {key: detached(value) for key, value in values.items()}
    if isinstance(values, dgl.DGLGraph):
        return {t: values.nodes[t].data[dgl.NID] for t in values.ntypes}
    return values.detach() if torch.is_tensor(values) else [detached(one) for one in values]


def case(name, kind, build, explain):
    def call(layer, d):
        result = detached(explain(layer, d))
        layer.zero_grad()
        return result

    skip = ("empty", "shape", "autocast", "compile")
    return Case(f"{name}_{kind}", build, call, on=(kind,), skip=skip)


def cases_on(kind, prefix):
    masks, parametric = (getattr(dglnn, prefix + name) for name in ("GNNExplainer", "PGExplainer"))
    node = ("a", 2) if prefix else (2,)
    return [
        case(
            "masks_of_graph",
            kind,
            lambda: masks(Classifier(True), 1, 0.1, 5, log=False),
            lambda layer, d: layer.explain_graph(d.graph, features(d)),
        ),
        case(
            "masks_of_node",
            kind,
            lambda: masks(Classifier(False), 1, 0.1, 5, log=False),
            lambda layer, d: layer.explain_node(*node, d.graph, features(d)),
        ),
        case(
            "parametric_of_graph",
            kind,
            lambda: parametric(Classifier(True), 4, sample_bias=0.1),
            lambda layer, d: (
                layer.train_step(two_way(d), features(d), 2.0),
                layer.explain_graph(two_way(d), features(d)),
            ),
        ),
        case(
            "parametric_of_nodes",
            kind,
            lambda: parametric(Classifier(False), 4, 2, explain_graph=False),
            lambda layer, d: (
                layer.train_step_node({"a": [1]} if prefix else [1, 4], two_way(d), features(d), 2),
                layer.explain_node({"a": [3, 0]} if prefix else [3, 0], two_way(d), features(d)),
            ),
        ),
    ]


CASES = [
    *cases_on("graph", ""),
    *cases_on("typed", "Hetero"),
    # With one hop there are no coalitions to draw.
    case(
        "subgraph",
        "graph",
        lambda: dglnn.SubgraphX(Classifier(True), 1, num_child=3, num_rollouts=4, shapley_steps=1),
        lambda layer, d: layer.explain_graph(d.graph, features(d), 1),
    ),
]

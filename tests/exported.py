"""Models to export, and graphs of many shapes to run them on."""

import torch
from torch import nn

import khop
import khop.function as fn
from khop import nn as knn

RELATIONS = [("user", "buys", "item"), ("item", "sold to", "user"), ("user", "knows", "user")]


def graph(nodes, edges, receivers=None):
    """Return a graph with features whose edges all end among the first ``receivers`` nodes."""
    ends = torch.randint(nodes, (edges,)), torch.randint(receivers or nodes, (edges,))
    g = khop.graph(ends, num_nodes=nodes)
    g.ndata["x"], g.ndata["label"] = torch.randn(nodes, 4), torch.zeros(nodes, dtype=torch.int64)
    g.edata["w"] = torch.rand(edges, 2)
    return g


def other_graphs():
    """Larger, with hubs and isolated nodes, without edges, of one node, and in batches."""
    single = [graph(300, 2000), graph(50, 20_000, 3), graph(6, 0), graph(1, 0), graph(1, 1)]
    return [*single, khop.batch([graph(1 + i % 7, i % 5 * 3) for i in range(40)])]


def typed_graph(users, items, *edges):
    counts = {"user": users, "item": items}
    ends = {
        etype: tuple(torch.randint(counts[ntype] or 1, (count,)) for ntype in etype[::2])
        for etype, count in zip(RELATIONS, edges, strict=True)
    }
    g = khop.heterograph(ends, counts)
    g.ndata["x"] = {ntype: torch.randn(count, 4) for ntype, count in counts.items()}
    return g


def other_typed_graphs():
    sizes = [(40, 9, 300, 70, 5), (3, 8, 0, 4, 1), (2, 2, 0, 0, 0), (5, 0, 0, 0, 7)]
    return [typed_graph(*each) for each in sizes]


def with_features(g):
    return g, g.ndata["x"]


class Stack(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers, self.dropout = nn.ModuleList(layers), nn.Dropout()

    def forward(self, g, x):
        for index, layer in enumerate(self.layers):
            x = self.dropout(layer(g[index] if isinstance(g, list) else g, x).flatten(1).tanh())
        return x


class GCN(Stack):
    def __init__(self):
        super().__init__(knn.GraphConv(4, 8))

    def forward(self, g, x):
        return super().forward(khop.add_self_loop(g), x)


def sage():
    return Stack(knn.SAGEConv(4, 8, "mean"), knn.SAGEConv(8, 3, "pool"))


def gat():
    return Stack(knn.GATConv(4, 4, 2, 0.5, 0.5, residual=True, allow_zero_in_degree=True))


class Three(nn.ModuleDict):
    """GCN, GraphSAGE and GAT side by side, since each export takes seconds."""

    def __init__(self):
        super().__init__({"gcn": GCN(), "sage": sage(), "gat": gat()})

    def forward(self, g, x):
        return {name: model(g, x) for name, model in self.items()}


class GIN(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = knn.GINConv(nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh()))
        self.conv.apply_func(torch.randn(3, 4) + 2)
        self.pool = knn.SumPooling()

    def forward(self, g, x):
        g.ndata["h"] = self.conv(g, x)
        return self.pool(g, g.ndata["h"]), khop.max_nodes(g, "h")


class Typed(nn.Module):
    def __init__(self):
        super().__init__()
        layers = knn.GraphConv(4, 8), knn.SAGEConv(4, 8, "mean"), knn.GINConv(nn.Linear(4, 8))
        self.conv = knn.HeteroGraphConv(dict(zip(RELATIONS, layers, strict=True)))

    def forward(self, g, x):
        g.ndata["h"] = self.conv(g, x)
        g.update_all(fn.copy_u("h", "m"), fn.max("m", "y"))
        return g.ndata["y"]


class OwnMessage(nn.Module):
    """It finds its features on the graph."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(10, 8)

    def message(self, edges):
        both = torch.cat([edges.src["x"], edges.dst["x"], edges.data["w"]], 1)
        return {"m": self.linear(both).tanh()}

    def forward(self, g):
        g.update_all(self.message, fn.mean("m", "h"))
        return g.ndata["h"], (0 * g.ndata["x"][:, :2]).index_add(
            0, g.edges()[1], g.edata["w"].round()
        )


class Calling(nn.Module):
    def __init__(self, function, **modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleDict(modules)

    def forward(self, g, x):
        return self.function(g, x, **self.parts)

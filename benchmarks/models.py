"""Whole models for `run.py`, written as their users write them, for DGL's API and for PyG.

Each entry returns a call that runs training steps: forward, backward and Adam. This file runs under
other interpreters too, so it needs nothing of khop's.
"""

import functools

import torch
from torch import nn
from workloads import BATCH, CLASSES, FANOUTS, WIDTH, Problem

NARROW, HEADS, RELATIONS = 64, 4, 200
MOLECULES, MOLECULES_A_STEP, ATOMS = 1024, 128, 26


def train(layers, batches, forward):
    optimizer = torch.optim.Adam(layers.parameters())

    def epoch():
        for batch in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(*forward(batch)).backward()
            optimizer.step()

    return epoch


class Stack(nn.ModuleList):
    def forward(self, h, call):
        for layer in self[:-1]:
            h = call(layer, h).flatten(1).relu()
        return call(self[-1], h).flatten(1)


def on_nodes(problem, layers, call, width, wrap=lambda model: model):
    """One step of node classification on the whole graph."""
    model, x = Stack(layers), problem.x[:, :width].contiguous()
    run = wrap(model)
    return train(model, [None], lambda _: (run(x, call), problem.labels))


class Recommender(nn.Module):
    """LightGCN: a node's vector is the mean of its embedding and three smoothings of that."""

    def __init__(self, nodes, smooth):
        super().__init__()
        self.table, self.smooth = nn.Parameter(torch.randn(nodes, NARROW) / 10), smooth

    def forward(self, triples):
        layers = [self.table]
        for _ in range(3):
            layers.append(self.smooth(layers[-1]))
        vectors = (sum(layers[1:], layers[0]) / 4)[triples]
        scores = (vectors[:, :1] * vectors[:, 1:]).sum(-1)
        return scores, triples.new_zeros(len(triples))


def recommend(problem, smooth, wrap=lambda model: model):
    model = Recommender(problem.nodes, smooth)
    return train(model, [torch.randint(problem.nodes, (4096, 3))], wrap(model))


def molecules():
    """Chains of atoms with a few more bonds, as (sources, destinations, atoms, bonds, class)."""
    torch.manual_seed(0)
    for size in torch.randint(ATOMS // 2, ATOMS * 3 // 2, (MOLECULES,)).tolist():
        chain = torch.stack([torch.arange(size - 1), torch.arange(1, size)])
        ends = torch.cat([chain, torch.randint(size, (2, 3))], 1)
        src, dst = torch.cat([ends, ends.flip(0)], 1)
        yield src, dst, torch.randn(size, 16), torch.randn(len(src), 4), torch.randint(2, ())


class Readout(nn.Module):
    def __init__(self, make_layer):
        super().__init__()
        self.atoms, self.bonds = nn.Linear(16, NARROW), nn.Linear(4, NARROW)
        self.layers, self.head = nn.ModuleList(make_layer() for _ in range(4)), nn.Linear(NARROW, 2)

    def forward(self, atoms, bonds, call, pool):
        h, e = self.atoms(atoms), self.bonds(bonds)
        for layer in self.layers:
            h = call(layer, h, e).relu()
        return self.head(pool(h))


def perceptron():
    return nn.Sequential(nn.Linear(NARROW, NARROW), nn.ReLU(), nn.Linear(NARROW, NARROW))


def smaller(problem):
    """A third of the graph, for models that store edges by features in the other libraries."""
    return Problem(problem.nodes // 3, problem.edges // 3)


def dgl_workloads(problem):
    import dgl.nn

    import dgl

    fn = dgl.function

    def graph(problem):
        return dgl.graph(tuple(problem.ends), num_nodes=problem.nodes)

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.maps = nn.ModuleDict({name: nn.Linear(NARROW, NARROW) for name in "qkvs"})

        def score(self, edges):
            dots = (edges.dst["q"] * edges.src["k"]).sum(-1, keepdim=True)
            return {"score": dots / (NARROW // HEADS) ** 0.5}

        def message(self, edges):
            return {"m": edges.data["weight"] * edges.src["v"]}

        def forward(self, g, h):
            g = g.local_var()
            for name in "qkv":
                g.ndata[name] = self.maps[name](h).view(len(h), HEADS, -1)
            g.apply_edges(self.score)
            g.edata["weight"] = dgl.ops.edge_softmax(g, g.edata["score"])
            g.update_all(self.message, fn.sum("m", "y"))
            return g.ndata["y"].flatten(1) + self.maps["s"](h)

    class Composition(nn.Module):
        def __init__(self):
            super().__init__()
            self.relations, self.map = nn.Embedding(RELATIONS, NARROW), nn.Linear(NARROW, NARROW)

        def message(self, edges):
            return {"m": self.map(edges.src["h"] * self.relations(edges.data["type"]))}

        def forward(self, g, h):
            g = g.local_var()
            g.ndata["h"] = h
            g.update_all(self.message, fn.mean("m", "y"))
            return g.ndata["y"]

    def whole(problem, layers, width, g=None):
        g = graph(problem).add_self_loop() if g is None else g
        return on_nodes(problem, layers, lambda layer, h: layer(g, h), width)

    def gcn():
        return whole(problem, [dgl.nn.GraphConv(WIDTH, n) for n in (WIDTH, WIDTH, CLASSES)], WIDTH)

    def gat():
        layers = [dgl.nn.GATConv(WIDTH, WIDTH // HEADS, HEADS), dgl.nn.GATConv(WIDTH, CLASSES, 1)]
        return whole(smaller(problem), layers, WIDTH)

    def transformer():
        part = smaller(problem)
        return whole(part, [Attention(), Attention()], NARROW, graph(part))

    def compgcn():
        part = smaller(problem)
        g = graph(part)
        g.edata["type"] = torch.randint(RELATIONS, (part.edges,))
        return whole(part, [Composition(), Composition()], NARROW, g)

    def lightgcn():
        g, weights = graph(problem), problem.weights.detach()
        return recommend(problem, lambda h: dgl.ops.u_mul_e_sum(g, h, weights))

    def gine():
        pairs = []
        for src, dst, atoms, bonds, label in molecules():
            g = dgl.graph((src, dst), num_nodes=len(atoms))
            g.ndata["x"], g.edata["x"] = atoms, bonds
            pairs.append((g, label))
        model = Readout(lambda: dgl.nn.GINEConv(perceptron()))

        def forward(batch):
            g, labels = batch

            def pool(h):
                g.ndata["h"] = h
                return dgl.mean_nodes(g, "h")

            return model(g.ndata["x"], g.edata["x"], lambda f, h, e: f(g, h, e), pool), labels

        loader = dgl.dataloading.GraphDataLoader(pairs, batch_size=MOLECULES_A_STEP)
        return train(model, loader, forward)

    def sage():
        g = graph(problem)
        g.ndata["x"], g.ndata["y"] = problem.x, problem.labels
        layers = nn.ModuleList(dgl.nn.SAGEConv(WIDTH, n, "mean") for n in (WIDTH, CLASSES))
        sampler = dgl.dataloading.NeighborSampler(
            FANOUTS, prefetch_node_feats=["x"], prefetch_labels=["y"]
        )

        def forward(batch):
            outer, inner = batch[2]
            return layers[1](inner, layers[0](outer, outer.srcdata["x"]).relu()), inner.dstdata["y"]

        loader = dgl.dataloading.DataLoader(g, problem.seeds, sampler, batch_size=BATCH)
        return train(layers, loader, forward)

    return {
        "Graph transformer": transformer,
        "CompGCN": compgcn,
        "LightGCN": lightgcn,
        "GAT": gat,
        "GCN": gcn,
        "GINE on molecules": gine,
        "Sampled GraphSAGE": sage,
    }


def pyg_workloads(problem):
    """Each model has several ways to run, of which `run.py` takes the fastest."""
    import torch_geometric as pyg

    def adjacency(problem, weights=None):
        size = (problem.nodes, problem.nodes)
        return pyg.utils.to_torch_csr_tensor(problem.ends.flip(0), weights, size)

    def plain(model):
        return model

    def ways(prepare, *more):
        return [functools.partial(prepare, wrap) for wrap in (plain, torch.compile)] + list(more)

    class Composition(pyg.nn.MessagePassing):
        def __init__(self):
            super().__init__("mean")
            self.relations, self.map = nn.Embedding(RELATIONS, NARROW), nn.Linear(NARROW, NARROW)

        def message(self, h_j, types):
            return self.map(h_j * self.relations(types))

        def forward(self, h, ends, types):
            return self.propagate(ends, h=h, types=types)

    def gcn(wrap, is_sparse=False):
        edges = adjacency(problem) if is_sparse else problem.ends
        edges, weights = pyg.nn.conv.gcn_conv.gcn_norm(edges, num_nodes=problem.nodes)
        layers = [pyg.nn.GCNConv(WIDTH, n, normalize=False) for n in (WIDTH, WIDTH, CLASSES)]
        return on_nodes(problem, layers, lambda layer, h: layer(h, edges, weights), WIDTH, wrap)

    def gat(wrap):
        part, conv = smaller(problem), functools.partial(pyg.nn.GATConv, add_self_loops=False)
        ends = pyg.utils.add_self_loops(part.ends, num_nodes=part.nodes)[0]
        layers = [conv(WIDTH, WIDTH // HEADS, HEADS), conv(WIDTH, CLASSES)]
        return on_nodes(part, layers, lambda layer, h: layer(h, ends), WIDTH, wrap)

    def transformer(wrap):
        part = smaller(problem)
        layers = [pyg.nn.TransformerConv(NARROW, NARROW // HEADS, HEADS) for _ in range(2)]
        return on_nodes(part, layers, lambda layer, h: layer(h, part.ends), NARROW, wrap)

    def compgcn(wrap):
        part = smaller(problem)
        types, layers = torch.randint(RELATIONS, (part.edges,)), [Composition(), Composition()]
        return on_nodes(part, layers, lambda layer, h: layer(h, part.ends, types), NARROW, wrap)

    def lightgcn(wrap, is_sparse=False):
        layer, weights = pyg.nn.LGConv(normalize=False), problem.weights.detach()[:, 0]
        edges = (adjacency(problem, weights),) if is_sparse else (problem.ends, weights)
        return recommend(problem, lambda h: layer(h, *edges), wrap)

    def gine(wrap):
        graphs = [
            pyg.data.Data(atoms, torch.stack([src, dst]), bonds, label)
            for src, dst, atoms, bonds, label in molecules()
        ]
        model = Readout(lambda: pyg.nn.GINEConv(perceptron()))

        @wrap
        def scores(atoms, bonds, ends, owners):
            def pool(h):
                return pyg.nn.global_mean_pool(h, owners, MOLECULES_A_STEP)

            return model(atoms, bonds, lambda layer, h, e: layer(h, ends, e), pool)

        def forward(batch):
            return scores(batch.x, batch.edge_attr, batch.edge_index, batch.batch), batch.y

        return train(model, pyg.loader.DataLoader(graphs, MOLECULES_A_STEP), forward)

    def sage():
        data = pyg.data.Data(x=problem.x, y=problem.labels, edge_index=problem.ends)
        model = pyg.nn.GraphSAGE(WIDTH, WIDTH, 2, CLASSES)

        def forward(batch):
            trim = (None, None, None, None, batch.num_sampled_nodes, batch.num_sampled_edges)
            scores = model(batch.x, batch.edge_index, *trim)
            return scores[: batch.batch_size], batch.y[: batch.batch_size]

        loader = pyg.loader.NeighborLoader(data, FANOUTS, problem.seeds, batch_size=BATCH)
        return train(model, loader, forward)

    return {
        "Graph transformer": ways(transformer),
        "CompGCN": ways(compgcn),
        "LightGCN": ways(lightgcn, lambda: lightgcn(plain, True)),
        "GAT": ways(gat),
        "GCN": ways(gcn, lambda: gcn(plain, True)),
        "GINE on molecules": ways(gine),
        "Sampled GraphSAGE": sage,
    }

"""The operators that `run.py` times, written once for DGL's API and once for PyTorch Geometric.

A workload takes a `Problem` and returns the call to time. This file runs under other
interpreters too, so it needs nothing of khop's.
"""

import numpy as np
import torch

WIDTH, HEADS, CLASSES = 128, 8, 40
BATCH, BATCHES, FANOUTS = 1024, 8, [10, 10]


class Problem:
    """A directed graph whose degrees have a heavy tail, with features and labels."""

    def __init__(self, nodes, edges):
        random = np.random.default_rng(0)
        popularity = random.pareto(2.0, nodes) + 1
        ends = random.choice(nodes, (2, edges), p=popularity / popularity.sum())
        torch.manual_seed(0)
        self.nodes, self.edges, self.ends = nodes, edges, torch.from_numpy(ends)
        self.x, self.weights = torch.randn(nodes, WIDTH), torch.rand(edges, 1)
        self.labels = torch.randint(CLASSES, (nodes,))
        self.seeds = torch.randperm(nodes)[: BATCH * BATCHES]

    def least_bytes(self, name):
        """The bytes that a workload must move if no row is found in a cache, or None."""
        row = 4 * WIDTH
        one_pass = self.edges * (row + 4) + self.nodes * row
        passes = {"sum": 1, "max": 1, "edge dot": 1, "weighted sum + grad": 3}
        return passes[name] * one_pass if name in passes else None


def with_gradients(forward, *inputs):
    upstream = torch.ones_like(forward())
    return lambda: torch.autograd.grad(forward(), inputs, upstream)


def dgl_workloads(problem):
    import dgl.nn

    import dgl

    g = dgl.graph(tuple(problem.ends), num_nodes=problem.nodes)
    g.create_formats_()
    g.ndata["x"], g.ndata["y"] = problem.x, problem.labels
    x, w = problem.x.detach().requires_grad_(), problem.weights.requires_grad_()

    def loader():
        sampler = dgl.dataloading.NeighborSampler(
            FANOUTS, prefetch_node_feats=["x"], prefetch_labels=["y"]
        )
        return dgl.dataloading.DataLoader(g, problem.seeds, sampler, batch_size=BATCH)

    def sampling():
        batches = loader()
        return lambda: [len(blocks[0].srcdata["x"]) for _, _, blocks in batches]

    def attention():
        layer = dgl.nn.GATv2Conv(WIDTH, WIDTH // HEADS, HEADS, allow_zero_in_degree=True)
        return with_gradients(lambda: layer(g, x), x)

    def build():
        return dgl.graph(tuple(problem.ends), num_nodes=problem.nodes).create_formats_()

    return {
        "sum": lambda: lambda: dgl.ops.copy_u_sum(g, problem.x),
        "max": lambda: lambda: dgl.ops.copy_u_max(g, problem.x),
        "edge dot": lambda: lambda: dgl.ops.u_dot_v(g, problem.x, problem.x),
        "weighted sum + grad": lambda: with_gradients(lambda: dgl.ops.u_mul_e_sum(g, x, w), x, w),
        "GATv2 + grad": attention,
        "build CSR and CSC": lambda: build,
        "sample and fetch": sampling,
    }


def pyg_workloads(problem):
    import torch_geometric as pyg

    (src, dst), nodes = problem.ends, problem.nodes
    x, w = problem.x.detach().requires_grad_(), problem.weights.requires_grad_()

    def reduction(how):
        adjacency = pyg.utils.to_torch_csr_tensor(problem.ends.flip(0), size=(nodes, nodes))
        return lambda: pyg.utils.spmm(adjacency, problem.x, how)

    def weighted():
        return with_gradients(lambda: pyg.utils.scatter(x[src] * w, dst, dim_size=nodes), x, w)

    def attention():
        layer = pyg.nn.GATv2Conv(WIDTH, WIDTH // HEADS, HEADS, add_self_loops=False)
        return with_gradients(lambda: layer(x, problem.ends), x)

    def build():
        index = pyg.EdgeIndex(problem.ends, sparse_size=(nodes, nodes)).sort_by("row").values
        return index.get_csr(), index.get_csc()

    def loader():
        data = pyg.data.Data(x=problem.x, y=problem.labels, edge_index=problem.ends)
        return pyg.loader.NeighborLoader(data, FANOUTS, problem.seeds, batch_size=BATCH)

    def sampling():
        batches = loader()
        return lambda: [len(batch.x) for batch in batches]

    return {
        "sum": lambda: reduction("sum"),
        "max": lambda: reduction("max"),
        "edge dot": lambda: lambda: (problem.x[src] * problem.x[dst]).sum(1),
        "weighted sum + grad": weighted,
        "GATv2 + grad": attention,
        "build CSR and CSC": lambda: build,
        "sample and fetch": sampling,
    }
